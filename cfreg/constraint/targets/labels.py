"""target="labels": each column of z is a yes-or-no decision of its own, and each one's gap is closed."""

from typing import Any

import numpy as np

from ..options import Options
from ..pace import Pace
from ..space import OutcomeKind
from . import constants as c
from .base import rarity_gain
from .decision import Decision


class Labels(Decision):
    saved = (*Decision.saved, "counts")
    shapes, columns = "(n, labels)", "labels"

    def __init__(self, width: int, options: Options, pace: Pace) -> None:
        self.counts = np.zeros((width, 2))  # of recent noes and yeses
        super().__init__(width, options, pace)

    @staticmethod
    def kind_of(width: int) -> OutcomeKind:
        return OutcomeKind(width, "each")

    @staticmethod
    def _check_options(width: int, options: Options) -> None:
        if isinstance(options.threshold, tuple) and len(options.threshold) != width:
            raise ValueError(f"threshold has {len(options.threshold)} values, but z has {width} labels.")

    def _rarity(self) -> Any:
        return rarity_gain((self.counts[:, 1:] + 1) / (self.counts.sum(1, keepdims=True) + 2)).astype(np.float32)

    def sums(self, z: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None, step: int) -> Any:
        if step > c.COUNT_EVERY and step % c.COUNT_EVERY:
            return None
        counted = outcome if weight is None else outcome[:, weight > 0]
        return np.column_stack([(~counted).sum(1), counted.sum(1)]).astype(np.float64)

    def update(self, sums: Any, rows: float) -> None:
        self.counts = c.COUNTS_KEPT * self.counts + sums
        self.refresh()
