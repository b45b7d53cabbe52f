"""What the regularizer asks of a target."""

import math
from typing import Any

import torch
from torch import Tensor

from ..inputs import Batch, Schema
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from ..state import Stateful

Z_LIMIT = 1e15  # a larger z counts as non-finite, since its square soon would be


class Target(Stateful):
    """An adversary for one kind of z. Here z is always (n, width), in float32 or wider, with autocast off."""

    uses: tuple[str, ...] = ()  # the options that only some targets take
    statistic: str  # the name under which `stats` reports `progress`
    strength = 1.0  # the weight in force, as a multiple of the user's

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        self.width, self.propensity, self.options, self.ranks = width, propensity, options, ranks

    @classmethod
    def read_z(cls, z: Any, known_width: int | None, options: Options, needs_grad: bool) -> Tensor:
        """The user's z as the other methods take it."""
        if not isinstance(z, Tensor):
            raise TypeError(
                f"z must be a tensor, not a {type(z).__name__}. Pick one from a hooked output with select=."
            )
        shape = z.shape
        width = math.prod(shape[1:])
        if not (shape and width and z.is_floating_point()):
            raise ValueError(f"z must hold floats, with rows first, but is {z.dtype} of shape {tuple(shape)}.")
        cls.check_z(z, width, options)
        if shape[0] and known_width not in (None, width):
            raise ValueError(f"z changed: it has {width} value(s) per row, but had {known_width} at first use.")
        if shape[0] and needs_grad and not z.requires_grad:
            raise RuntimeError(
                "z does not require grad, so the penalty could not train anything. Do not detach it, compute it under "
                "no_grad, or freeze every layer before it; with activation checkpointing, pass use_reentrant=False. "
                "To train only the adversary, call adversary_step(z, f, s)."
            )
        if z.dtype not in (torch.float32, torch.float64):
            z = z.float()
        matrix = (shape[0], known_width or width)
        return z if shape == matrix else z.reshape(matrix)

    @staticmethod
    def check_options(options: Options) -> None:
        """Refuse values that this target cannot use."""

    @staticmethod
    def check_z(z: Tensor, width: int, options: Options) -> None:
        """Refuse a z, still in the user's shape, that this target cannot use."""

    @staticmethod
    def check_size(width: int, schema: Schema) -> None:
        """Refuse more levels and groups than this target can hold."""

    def resize(self, schema: Schema) -> None:
        """Make room for new levels and groups."""
        raise NotImplementedError

    def penalty(self, z: Tensor, batch: Batch, factor: float) -> Tensor:
        """This rank's part of the penalty, times `factor`. Changes no state, and stays differentiable after `step`."""
        raise NotImplementedError

    def step(self, z: Tensor, batch: Batch, penalised: bool) -> None:
        """Train the adversary on a detached z, which may hold non-finite rows. `penalised`: the weight is not 0."""
        raise NotImplementedError

    def progress(self) -> float:
        raise NotImplementedError

    def concerns(self) -> dict[str, str]:
        """A message, under a name of its own, for each thing that has gone wrong without the user seeing it."""
        return {}
