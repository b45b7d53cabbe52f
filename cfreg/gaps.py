"""The definition of the gap, shared by the metrics, the audit and the budget.

Outcomes are laid out as (outputs, rows), and tables as (groups, outputs, strata): numpy is fastest when the long
axis comes last. A binary decision is one output, and k classes are k indicators.
"""

from typing import NamedTuple

import numpy as np

from .inputs import Batch

MAX_CELLS = 20_000_000


class Table(NamedTuple):
    total: np.ndarray  # (groups, strata) weight
    sums: np.ndarray  # (groups, outputs, strata) weighted sum of the outcome

    @classmethod
    def of(cls, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None, groups: int, strata: int) -> "Table":
        cell = batch.cells(strata)
        if weight is None and len(outcome) == 1 and outcome.dtype == bool:  # the commonest case, in one pass
            counts = np.bincount(cell + cell + outcome[0], minlength=2 * groups * strata).astype(np.float64)
            accepted = counts[1::2].reshape(groups, 1, strata)
            return cls(counts[::2].reshape(groups, strata) + accepted[:, 0], accepted)
        total = np.bincount(cell, weight, groups * strata).reshape(groups, strata).astype(np.float64, copy=False)
        sums = np.empty((groups, len(outcome), strata))
        for output, values in enumerate(outcome if weight is None else outcome * weight):
            sums[:, output] = np.bincount(cell, values, groups * strata).reshape(groups, strata)
        return cls(total, sums)

    def rates(self) -> np.ndarray:
        """Each group's mean outcome in each stratum, and 0 where it is absent."""
        return self.sums / np.where(self.total > 0, self.total, 1)[:, None]

    def shares(self) -> np.ndarray:
        """Each stratum's weight, or 0 if it holds a single group and so nobody to compare."""
        return self.total.sum(0) * ((self.total > 0).sum(0) > 1)

    def gap(self, classes: bool) -> float:
        """Equation 8 over the strata that hold two groups, or NaN if none does."""
        shares = self.shares()
        if not shares.any():
            return float("nan")
        return float((largest_gap(self.rates(), self.total > 0, classes) * shares).sum() / shares.sum())


def output_scale(outputs: int, classes: bool) -> float:
    """What turns a sum of absolute differences into total variation for classes, and into a mean otherwise."""
    return 0.5 if classes else 1 / outputs


def largest_gap(rates: np.ndarray, present: np.ndarray, classes: bool) -> np.ndarray:
    """The largest distance between two present groups: (groups, outputs, n) and (groups, n) give (n,)."""
    groups, outputs, n = rates.shape
    if outputs == 1:
        spread = np.where(present, rates[:, 0], -np.inf).max(0) - np.where(present, rates[:, 0], np.inf).min(0)
        return np.maximum(spread, 0)
    largest = np.zeros(n)
    for group in range(groups - 1):
        distance = np.abs(rates[group + 1 :] - rates[group]).sum(1) * (present[group + 1 :] & present[group])
        largest = np.maximum(largest, distance.max(0))
    return largest * output_scale(outputs, classes)


def check_cells(groups: int, outputs: int, strata: int) -> None:
    if groups * outputs * strata > MAX_CELLS:
        raise ValueError(
            f"{groups:,} groups of s × {outputs:,} outputs × {strata:,} strata of f is more than the limit of "
            f"{MAX_CELLS:,} cells. Merge rare groups or levels."
        )
