"""From the user's z to a matrix with a row for each person, and the target that it calls for."""

import math
from collections.abc import Sized
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..constraint import Options
from ..constraint.options import USES
from ..constraint.targets import TARGETS
from ..data.containers import length
from ..data.each import attributes
from ..data.outcomes import MAX_CLASSES
from ..representation import Representation
from . import constants as c
from .devices import mapped
from .gradients import made_by
from .hooks import unwrapped

LABELS = (
    'target="decision" takes several columns for classes, of which one is chosen, so the gap of each label would stay '
    'open. Pass target="labels". If you do choose one class, pass select=lambda z: z.log_softmax(1).'
)


def rows_of(s: Any) -> int:
    """Or -1 for an `s` that has no length, which is refused later and by name."""
    s = next(iter(attributes(s).values()))
    return length(s) if isinstance(s, Sized) and getattr(s, "shape", None) != () else -1


def unsqueezed(z: Any, s: Any, width: int) -> Any:
    """A model that ends in squeeze() drops the first dimension of a batch of one row."""
    one_row = isinstance(z, Tensor) and z.dim() < 2 and z.numel() == (width or 1) and rows_of(s) == 1
    return z.reshape(1, -1) if one_row else z


def lists(z: Any, s: Any, options: Options) -> tuple[int, ...] | None:
    """(batch, list), if z holds a ranker's scores. Then `s` has that shape too."""
    if not isinstance(z, Tensor) or z.dim() < 2 or z.shape[1] < 2:
        return None
    shape = tuple(getattr(next(iter(attributes(s).values())), "shape", ()))
    if z.shape not in (shape[:2], (*shape[:2], 1)) or shape[2:] not in ((), (1,)) or len(shape) < 2:
        return None
    if options.target == "score" or (options.target is None and z.dim() == 3):
        return shape[:2]
    if shape[1] > c.MOST_COLUMNS or (shape[0] == 1 and shape[1] > 2):
        raise ValueError(
            f"z has shape {tuple(z.shape)} and s has shape {shape}, which reads as {shape[0]} row(s) with {shape[1]} "
            f"outputs and {shape[1]} attributes each. If each value is a person, flatten z, f and s, or for a ranker's "
            'lists pass target="score". Otherwise pass s as a dict of columns.'
        )
    return None


def unlisted(data: Any, shape: tuple[int, ...]) -> Any:
    """One row for each item. What is given for each list holds for all its items."""

    def flat(values: Any) -> Any:
        found = tuple(getattr(values, "shape", ()))
        if found == shape[:1] and hasattr(values, "reshape"):
            return values[[row for row in range(shape[0]) for _ in range(shape[1])]]
        return values.reshape(math.prod(shape), *found[2:]) if found[:2] == shape else values

    return mapped(data, flat)


def as_matrix(z: Any, known_width: int, options: Options, needs_grad: bool, inner: bool) -> tuple[Tensor, Options]:
    """As (n, width), in float32 or wider. The target stays open if z may be class logits, as no `inner` layer's are."""
    if not isinstance(z, Tensor):
        raise TypeError(f"z must be a tensor, not a {type(z).__name__}. Pick one from a hooked output with select=.")
    if z.layout is not torch.strided:
        raise TypeError(f"z must be a dense tensor, but has the layout {z.layout}. Pass z.to_dense().")
    shape, dtype = tuple(z.shape), z.dtype
    width = math.prod(shape[1:])
    if not (shape and width and dtype.is_floating_point):
        raise ValueError(f"z must hold floats, with rows first, but is {z.dtype} of shape {shape}.")
    options = options.resolved(width)
    if options.target is None and (inner or len(shape) > 2 or width > MAX_CLASSES):
        options = replace(options, target="representation")
    TARGETS.get(str(options.target), Representation).check_shape(shape, width, options)
    if shape[0] and known_width not in (0, width):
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
    return z if shape == matrix else z.reshape(matrix), options


def with_probabilities_detected(options: Options, source: Tensor, layer: torch.nn.Module | None) -> Options:
    """What a sigmoid or a softmax has made is no logit. A compiled graph hides its operations, but not its layers."""
    if not options.from_logits or "from_logits" not in USES.get(str(options.target), ()):
        return options
    while layer is not None and isinstance(layer := unwrapped(layer), torch.nn.Sequential) and len(layer):
        layer = layer[-1]
    activated = made_by(source, "Sigmoid", "Softmax") or isinstance(layer, torch.nn.Sigmoid | torch.nn.Softmax)
    return replace(options, from_logits=False) if activated else options


def check_probabilities(z: Tensor, options: Options) -> None:
    if ((z < 0) | (z > 1)).any():
        raise ValueError(
            "z was probabilities, from a sigmoid, a softmax or by from_logits=False, but has values outside 0 to 1."
        )
    if options.target != "labels" and z.shape[1] > 1 and (off := (z.sum(1) - 1).abs() > c.OFF_ONE).any():
        raise ValueError(
            f"A row of z sums to {float(z[off][0].sum()):.3g}, so these are no class probabilities. They may be those "
            f"of independent labels. {LABELS}"
        )
