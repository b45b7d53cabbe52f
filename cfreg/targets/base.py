"""What the regularizer asks of a target."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._runtime.ranks import Ranks
from .._runtime.state import Stateful
from ..inputs import Batch, Options, Schema
from ..propensity import Propensity


class Concern(NamedTuple):
    """Something that seems to have gone wrong without the user seeing it."""

    name: str
    message: str
    patience: int = 0  # steps for which it must last before they are told


class Target(Stateful):
    """An adversary for one kind of z. Here z is always (n, width), in float32 or wider, with autocast off.

    A training step is `penalty`, `measure`, `learn`. The first gives a *view* of the batch, which holds what the
    others need again, and has the core's `rows`.
    """

    uses: tuple[str, ...] = ()  # the options that only some targets take
    statistic: str  # the name of the first figure in `progress`
    probable = False  # it takes S as probabilities

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        self.width, self.propensity, self.options, self.ranks = width, propensity, options, ranks

    @classmethod
    def read_z(cls, z: Any, known_width: int | None, options: Options, needs_grad: bool) -> Tensor:
        """The user's z as the other methods take it."""
        if not isinstance(z, Tensor):
            raise TypeError(
                f"z must be a tensor, not a {type(z).__name__}. Pick one from a hooked output with select=."
            )
        if z.layout is not torch.strided:
            raise TypeError(f"z must be a dense tensor, but has the layout {z.layout}. Pass z.to_dense().")
        shape, dtype = z.shape, z.dtype
        width = math.prod(shape[1:])
        if not (shape and width and dtype.is_floating_point):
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
        if dtype is not torch.float32 and dtype is not torch.float64:
            z = z.float()
        matrix = (shape[0], known_width or width)
        return z if shape == matrix else z.reshape(matrix)

    @staticmethod
    def check_options(options: Options) -> None:
        """Refuse values that this target cannot use."""

    @classmethod
    def check_z(cls, z: Tensor, width: int, options: Options) -> None:
        """Refuse a z, still in the user's shape, that this target cannot use."""

    @staticmethod
    def check_width(width: int, options: Options) -> None:
        """Refuse options that do not suit this many values a row."""

    @staticmethod
    def check_size(width: int, schema: Schema) -> None:
        """Refuse more levels and groups than this target can hold."""

    @property
    def started(self) -> bool:
        """It has the running figures of z that it needs."""
        return True

    def resize(self, schema: Schema) -> None:
        """Make room for new levels and groups."""
        raise NotImplementedError

    def retune(self, options: Options) -> None:
        """The user has assigned an option. Refuse it, or take it up."""
        self.options = options

    def penalty(self, z: Tensor, batch: Batch, factor: float) -> tuple[Tensor, Any]:
        """This rank's part of the penalty times `factor`, and the view. Changes no state."""
        raise NotImplementedError

    def look(self, z: Tensor, batch: Batch) -> Any:
        """The view alone."""
        raise NotImplementedError

    def measure(self, z: Tensor, view: Any) -> Any:
        """Arrays of sums over the rows of z, which may hold non-finite ones. The ranks add theirs up."""

    def learn(self, view: Any, sums: Any) -> None:
        raise NotImplementedError

    def digest(self, z: Tensor, batch: Batch) -> np.ndarray:
        """What `hold_out` needs of these rows, (values, n), if that is not z itself. Changes no state."""
        raise NotImplementedError

    def hold_out(self, digest: np.ndarray, batch: Batch, steer: bool) -> dict[str, float]:
        """`progress` on a whole held-out set. With `steer`, that is the one to improve from now on."""
        raise NotImplementedError

    def progress(self) -> dict[str, float]:
        """Figures of recent batches."""
        raise NotImplementedError

    def threshold(self) -> Any:
        return self.options.threshold

    def strength(self) -> float:
        """The weight in force, as a multiple of the user's."""
        return 1.0

    def concerns(self) -> Iterator[Concern]:
        return iter(())
