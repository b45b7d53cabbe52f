"""target="mean": z is a regression output, and the gap between the groups' means is closed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .._runtime.ranks import Ranks
from ..core import Outcomes, Quote, Rows
from ..core.space import limited
from ..inputs import Options
from ..propensity import Propensity
from . import constants as c
from .base import Concern
from .logits import like
from .outcome import OutcomeTarget

MAX_OUTPUTS = 1_000
OFF_SCALE = (
    'target="mean" expects a squared error of z itself, averaged over the batch. If z is a log rate or a logit, or the '
    "loss is another one, z is not on the loss's scale: pick the prediction with select=, and scale weight to the loss."
)


class Moments(NamedTuple):
    """Weighted sums of z less the running mean."""

    weight: np.ndarray  # (1,)
    shift: np.ndarray  # (width,)
    square: np.ndarray  # (1,) over all outputs


class Mean(OutcomeTarget):
    """The adversary sees z standardised. The penalty is in z's units squared, like the squared-error loss beside it."""

    uses = ("max_gap",)
    saved = (*OutcomeTarget.saved, "seen", "mean", "variance")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        super().__init__(width, propensity, options, ranks, Outcomes(width, rates=False))
        self.seen, self.mean, self.variance = 0.0, np.zeros((width, 1)), 0.0

    @classmethod
    def check_z(cls, z: Tensor, width: int, options: Options) -> None:
        if width > MAX_OUTPUTS:
            raise ValueError(
                f'target="mean" takes at most {MAX_OUTPUTS:,} outputs per row, but z has shape {tuple(z.shape)}. '
                "Pick the prediction with select=."
            )

    def unit(self) -> float:
        return math.sqrt(self.variance)

    def soft(self, z: Tensor, view: Quote) -> Tensor:
        return z - like(z, self.mean)

    def hard(self, z: np.ndarray) -> np.ndarray:
        return limited((z - self.mean) / (self.unit() or math.inf), c.WILDEST)

    @property
    def started(self) -> bool:
        return self.variance > 0

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: Rows) -> None:
        """Twice, as the variance of a z far from 0 is lost to rounding until the mean is known."""
        for _ in range(2):
            self.ranks.add_up(moments := self._moments(z, weight))
            self.seen = 0.0
            self.absorb(moments, rows)

    def observe(self, z: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None, view: Quote) -> Moments:
        return self._moments(z, weight)

    def _moments(self, z: np.ndarray, weight: np.ndarray | None) -> Moments:
        centred = z - self.mean
        weighted, total = (centred, z.shape[1]) if weight is None else (centred * weight, weight.sum())
        return Moments(np.array([float(total)]), np.add.reduce(weighted, 1), np.array([(weighted * centred).sum()]))

    def absorb(self, sums: Moments, rows: Rows) -> None:
        if total := float(sums.weight[0]):
            rate = rows.count / (rows.count + min(self.seen, c.MOMENT_ROWS))
            shift = sums.shift * (rate / total)
            square, moved = float(sums.square[0]) / total / self.width, float(shift @ shift) / self.width
            self.seen, self.mean = self.seen + rows.count, self.mean + shift[:, None]
            self.variance = max(self.variance + rate * (square - self.variance) - moved, 0.0)

    def concerns(self) -> Iterator[Concern]:
        yield from super().concerns()
        closing = self.options.max_gap is None and self.options.weight >= 1 and not self.steered
        if closing and (gap := self.progress()["gap"]) > (c.OPEN + self.noise()) * self.unit():
            message = f"The gap in means stays at {gap:.3g}, so the penalty is too weak. {OFF_SCALE}"
            yield Concern("scale", message, c.LONG_PATIENCE)
