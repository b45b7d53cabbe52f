"""target="mean": z is a regression output, and the gap between the groups' means is closed."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..controller import limited
from ..options import Options
from ..schedule import Processes, Schedule
from ..summary import OutcomeKind
from . import constants as c
from .base import Priced, Target

MAX_OUTPUTS = 1_000  # The limit on a regression's outputs.


class Moments(NamedTuple):
    """Weighted sums of z less the running mean."""

    weight: np.ndarray  # (1,)
    shift: np.ndarray  # (width,)
    square: np.ndarray  # (1,) over all outputs


class Mean(Target):
    """The outcome is z standardised. The penalty is in z's units squared, like the squared-error loss beside it."""

    saved = (*Target.saved, "seen", "mean", "variance")

    def __init__(self, width: int, options: Options, schedule: Schedule) -> None:
        super().__init__(width, options, schedule)
        self.seen, self.mean, self.variance = 0.0, np.zeros((width, 1)), 0.0
        self.refresh()

    @staticmethod
    def kind_of(width: int) -> OutcomeKind:
        return OutcomeKind(width, rates=False)

    @classmethod
    def check_shape(cls, shape: tuple[int, ...], width: int, options: Options) -> None:
        if width > MAX_OUTPUTS:
            raise ValueError(
                f'target="mean" takes at most {MAX_OUTPUTS:,} outputs per row, but z has shape {shape}. '
                "Pick the prediction with select=."
            )

    def refresh(self) -> None:
        self.unit = math.sqrt(self.variance)
        self.reference_scale = c.MEAN_GRADIENT * self.unit

    def terms(self, price: np.ndarray, coefficient: np.ndarray) -> tuple[np.ndarray, ...]:
        return coefficient, self.mean

    def surrogate(self, xp: Any, z: Any, *terms: Any) -> tuple[Any, Any]:
        coefficient, mean = terms
        return (coefficient * (z - mean)).sum(), coefficient

    def hard(self, z: np.ndarray) -> np.ndarray:
        return limited((z - self.mean) / (self.unit or math.inf), c.MOST_DEVIATIONS)

    @property
    def started(self) -> bool:
        return self.seen > 0

    def start(self, z: np.ndarray, weight: np.ndarray | None, rows: float, processes: Processes) -> None:
        """Twice, as the variance of a z far from 0 is lost to rounding until the mean is known."""
        for _ in range(2):
            processes.add_up(moments := self.sums(z, weight))
            self.seen = 0.0
            self.update(moments, rows)

    def sums(self, z: np.ndarray, weight: np.ndarray | None, priced: Priced | None = None) -> Moments:
        centred = z - self.mean
        weighted, total = (centred, z.shape[1]) if weight is None else (centred * weight, weight.sum())
        return Moments(np.array([float(total)]), np.add.reduce(weighted, 1), np.array([(weighted * centred).sum()]))

    def update(self, sums: Moments, rows: float) -> None:
        if total := float(sums.weight[0]):
            rate = rows / (rows + min(self.seen, c.MOMENT_ROWS))
            shift = sums.shift * (rate / total)
            square, moved = float(sums.square[0]) / total / self.width, float(shift @ shift) / self.width
            self.seen, self.mean = self.seen + rows, self.mean + shift[:, None]
            self.variance = max(self.variance + rate * (square - self.variance) - moved, 0.0)
            self.refresh()
