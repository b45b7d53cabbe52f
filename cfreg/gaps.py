"""The definition of the gap, shared by the metrics, the audit and the budget."""

from typing import Any, Literal, NamedTuple

import numpy as np

MAX_CELLS = 20_000_000  # The limit on groups × outputs × strata.

# How the differences in several outputs make a gap: by total variation, as their mean, or as one gap each.
Distance = Literal["classes", "mean", "each"]


class CellIndex(NamedTuple):
    """The way from rows to a table of (groups, strata)."""

    position: np.ndarray  # (n,) in the flattened table
    shape: tuple[int, int]

    def add_up(self, values: np.ndarray | None) -> np.ndarray:
        """Sum (n,) values, or count the rows, into the table."""
        sums = np.bincount(self.position, values, self.shape[0] * self.shape[1])
        return sums.astype(np.float64, copy=False).reshape(self.shape)


class SoftIndex(NamedTuple):
    """`CellIndex` for rows that count in every group, each by some share."""

    stratum: np.ndarray  # (n,)
    member: np.ndarray  # (groups, n), each row summing to 1
    shape: tuple[int, int]

    def add_up(self, values: np.ndarray | None) -> np.ndarray:
        parts = self.member if values is None else self.member * values
        return np.array([np.bincount(self.stratum, part, self.shape[1]) for part in parts], np.float64)


class CellSums(NamedTuple):
    total: np.ndarray  # (groups, strata) weight
    sums: np.ndarray  # (groups, outputs, strata) weighted sum of the outcome

    @classmethod
    def of(cls, cells: CellIndex | SoftIndex, outcome: np.ndarray, weight: np.ndarray | None) -> "CellSums":
        if weight is None and len(outcome) == 1 and outcome.dtype.kind == "b" and isinstance(cells, CellIndex):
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

    def signed_gaps(self, guide: "CellSums", distance: Distance) -> np.ndarray:
        """`gaps`, between the groups and in the direction that other rows show in each stratum. Noise adds nothing."""
        overall = guide.sums.sum(2, keepdims=True) / np.maximum(guide.total.sum(1), 1e-300)[:, None, None]
        row = guide.total.mean() * 1e-6  # so that where the guide has no rows, each group has its overall rate
        present, rates, theirs = (
            self.total > 0,
            self.rates(),
            (guide.sums + row * overall) / (guide.total + row)[:, None],
        )
        if distance == "classes":
            largest, found = np.zeros(present.shape[1]), np.zeros((1, present.shape[1]))
            for group, other in zip(*np.triu_indices(len(present), 1), strict=True):
                lead = (theirs[group] - theirs[other]) * (present[group] & present[other])
                wider = np.abs(lead).sum(0) > largest
                largest[wider] = np.abs(lead).sum(0)[wider]
                found[0, wider] = (np.sign(lead) * (rates[group] - rates[other])).sum(0)[wider] / 2
        else:
            high, low = (np.where(present[:, None], sign * theirs, -np.inf).argmax(0)[None] for sign in (1, -1))
            found = (np.take_along_axis(rates, high, 0) - np.take_along_axis(rates, low, 0))[0]
        shares = self.shares()
        return found @ shares / (shares.sum() or 1)


def divide(top: Any, bottom: Any, otherwise: float = 0.0) -> np.ndarray:
    """`otherwise` where the bottom is not positive."""
    out = np.full(np.broadcast(top, bottom).shape, otherwise, np.float64)
    return np.divide(top, bottom, out=out, where=np.greater(bottom, 0))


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
