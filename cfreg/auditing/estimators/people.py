"""Who stands behind each row, and which rows may be added up.

Given a categorical F, the audit needs only sums over alike rows: those of one cell, decision and weight. Beyond
EXACT_ROWS people, a regression's outputs and the weights are alike if they share a narrow bin. Each bin keeps its exact
weight, mean and variance. An engine can add up the same bins, and so gets the same audit as the rows do.
"""

from typing import Any, NamedTuple

import numpy as np

from ...data import Rows
from ..constants import EXACT_ROWS, OUTPUT_BIN, WEIGHT_BIN

_OFF = 2**-0.5  # An offset that keeps round numbers off the bins' edges, where rounding would decide.


def output_bins(log: Any, distance: Any) -> Any:
    """To be rounded down. `distance` is from the mean, over the mean distance. `log` is NumPy's or an engine's."""
    return log(1 + distance) / OUTPUT_BIN + _OFF


def weight_bins(log: Any, relative: Any) -> Any:
    """The same for a weight over the mean weight."""
    return log(relative) / WEIGHT_BIN + _OFF


class People(NamedTuple):
    counts: np.ndarray  # (n,) that each row stands for
    weight: np.ndarray  # (n,) of each of them
    spread: np.ndarray  # (n,) the variance of a regression's outputs among them

    @classmethod
    def of(cls, rows: Rows) -> "People":
        count, spread = (
            rows.columns[name][0].values * 1.0 if name in rows.columns else np.broadcast_to(usual, rows.size)
            for name, usual in (("count", 1.0), ("spread", 0.0))
        )
        return cls(count, np.broadcast_to(1.0, rows.size) if rows.weight is None else rows.weight, spread)

    def take(self, rows: np.ndarray) -> "People":
        return People(*(part[rows] for part in self))

    @property
    def total(self) -> int:
        return round(self.counts.sum())

    @property
    def mass(self) -> np.ndarray:
        return self.counts * self.weight

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.mass))

    def deviation(self, values: np.ndarray) -> float:
        return self.mean(np.square(values - self.mean(values)) + self.spread) ** 0.5

    def alike_weights(self) -> np.ndarray:
        """A key that is equal for them."""
        if self.total <= EXACT_ROWS or not np.ptp(self.weight):
            return self.weight
        return np.floor(weight_bins(np.log, self.weight / np.average(self.weight, weights=self.counts)))

    def alike_outcomes(self, outcome: np.ndarray) -> np.ndarray:
        """The same for (outputs, n). Decisions go by how common they are, so that their coding is moot."""
        if outcome.dtype == bool:
            label = outcome[0].astype(int) if len(outcome) == 1 else outcome.argmax(0)
            return np.argsort(np.argsort(-np.bincount(label, self.counts), kind="stable"))[label]
        if self.total <= EXACT_ROWS or not np.ptp(outcome[0]):
            return outcome[0]
        distance = np.abs(centred := outcome[0] - self.mean(outcome[0]))
        return (1 + np.floor(output_bins(np.log, distance / self.mean(distance)))) * np.where(centred < 0, -1, 1)
