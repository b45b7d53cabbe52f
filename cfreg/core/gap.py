"""The definition of the gap, shared by the metrics, the audit and the budget."""

from typing import Literal, NamedTuple

import numpy as np

from .rows import Cells, Shares

MAX_CELLS = 20_000_000

# How the differences in several outputs make a gap: by total variation, as their mean, or as one gap each.
Distance = Literal["classes", "mean", "each"]


class Table(NamedTuple):
    total: np.ndarray  # (groups, strata) weight
    sums: np.ndarray  # (groups, outputs, strata) weighted sum of the outcome

    @classmethod
    def of(cls, cells: Cells | Shares, outcome: np.ndarray, weight: np.ndarray | None) -> "Table":
        if weight is None and len(outcome) == 1 and outcome.dtype.kind == "b" and isinstance(cells, Cells):
            (groups, strata), position = cells.shape, cells.position  # the commonest case, in one pass
            counts = np.bincount(position + position + outcome[0], None, 2 * groups * strata).astype(np.float64)
            return cls((counts[::2] + counts[1::2]).reshape(groups, strata), counts[1::2].reshape(groups, 1, strata))
        sums = np.array([cells.add_up(values) for values in (outcome if weight is None else outcome * weight)])
        return cls(cells.add_up(weight), sums.swapaxes(0, 1).copy())

    def rates(self) -> np.ndarray:
        """Each group's mean outcome in each stratum, and 0 where it is absent."""
        return self.sums / np.where(self.total > 0, self.total, 1)[:, None]

    def shares(self) -> np.ndarray:
        """Each stratum's weight, or 0 if it holds a single group and so nobody to compare."""
        return self.total.sum(0) * ((self.total > 0).sum(0) > 1)

    def gaps(self, distance: Distance) -> np.ndarray:
        """Equation 8 over the strata that hold two groups, or NaN if none does."""
        shares = self.shares()
        return largest_gaps(self.rates(), self.total > 0, distance) @ shares / (shares.sum() or np.nan)


class Summary(NamedTuple):
    """Sums over places in F, each by its weight. Only places that hold two groups count."""

    distances: np.ndarray  # (gaps,)
    compared: np.ndarray  # (1,)
    adjusted: np.ndarray  # (groups, groups, gaps): the first group's favourable rate, where both are found

    def gaps(self) -> np.ndarray:
        return self.distances / (self.compared[0] or np.nan)

    def highest(self) -> np.ndarray:
        return self.adjusted.max((0, 1), initial=0) / (self.compared[0] or 1)

    def ratios(self) -> np.ndarray:
        """For each gap, the least ratio of two groups' adjusted rates."""
        above, below = self.adjusted, self.adjusted.swapaxes(0, 1)
        ratios = np.where(below > 0, above / np.where(below > 0, below, 1), 1)
        return ratios.min((0, 1), initial=1) * (1 if self.compared[0] else np.nan)


def output_scale(outputs: int, distance: Distance) -> float:
    """What each output's absolute difference counts for."""
    return {"classes": 0.5, "mean": 1 / outputs, "each": 1.0}[distance]


def largest_gaps(rates: np.ndarray, present: np.ndarray, distance: Distance) -> np.ndarray:
    """The largest distance between two present groups.

    Rates (groups, outputs, n) and presence (groups, n) give (1, n), or (outputs, n) for a gap each.
    """
    groups, outputs, n = rates.shape
    if outputs == 1 or distance == "each":
        there = present[:, None]
        return np.maximum(np.where(there, rates, -np.inf).max(0) - np.where(there, rates, np.inf).min(0), 0)
    largest = np.zeros(n)
    for group in range(groups - 1):
        apart = np.abs(rates[group + 1 :] - rates[group]).sum(1) * (present[group + 1 :] & present[group])
        largest = np.maximum(largest, apart.max(0))
    return largest[None] * output_scale(outputs, distance)


def check_cells(groups: int, outputs: int, strata: int) -> None:
    if groups * outputs * strata > MAX_CELLS:
        raise ValueError(
            f"{groups:,} groups of s × {outputs:,} outputs × {strata:,} strata of f is more than the limit of "
            f"{MAX_CELLS:,} cells. Merge rare groups or levels."
        )
