"""What the two adversaries share."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ..constraint import Options
from ..constraint.propensity.network import Inputs
from ..constraint.samples import PointSample
from . import constants as c

PullBack = Callable[[Tensor], Tensor]


def steps(options: Options) -> int:
    return options.adversary_steps or c.USUAL_STEPS


def learning_rate(options: Options) -> float:
    return c.RATE * max(1.0, c.USUAL_STEPS / steps(options))


@dataclass(slots=True)
class Task:
    """One batch as the adversary meets it. The tensors are on z's device."""

    sample: PointSample
    shown: PointSample  # as far as the adversary may see it
    z: Tensor  # (n, width) float32, finite
    finite: Tensor | None  # (n,) the rows that were finite; None for all
    s: Tensor  # (groups, n)
    weight: Tensor  # (groups, n) equation 23's |S − π|, scaled to sum to 1 on average
    signed: Tensor  # weight × (s − ½)
    forward: tuple[Inputs, Tensor, Tensor] | None = None  # the built-in network's pass, once it has been made
    entropy: bool = False  # the game is played on the cross-entropy, and not on the squared error
