"""Each group's outcome in each slice of F, with what is known of its error. A cell is one group in one slice."""

from typing import Any, NamedTuple

import numpy as np

from ...gaps import Distance, divide, largest_gaps, output_scale


def distance(outputs: int) -> Distance:
    """An estimator's outputs are classes if there are several. Labels and cut-offs come to it one at a time."""
    return "classes" if outputs > 1 else "mean"


def scale(outputs: int) -> float:
    return output_scale(outputs, distance(outputs))


def largest_gap(rates: np.ndarray, present: np.ndarray) -> np.ndarray:
    """From (groups, outputs, n) and (groups, n) to (n,)."""
    return largest_gaps(rates, present, distance(rates.shape[1]))[0]


class ClusterTerms(NamedTuple):
    """How clusters tie cells together. A unit is one cluster's rows in one cell."""

    group: np.ndarray  # (units,)
    place: np.ndarray  # (units,) the slice
    cluster: np.ndarray  # (units,)
    influence: np.ndarray  # (outputs, units) on its cell's rate

    def excess(self, coefficients: np.ndarray) -> float:
        """What the ties add to the variance of Σ coefficients × rates. They are never let lower it."""
        terms = (coefficients[self.group, :, self.place].T * self.influence).sum(0)
        return max(float(np.square(np.bincount(self.cluster, terms)).sum() - terms @ terms), 0.0)


class Cells(NamedTuple):
    rows: np.ndarray  # (groups, slices)
    effective: np.ndarray  # (groups, slices): what the rows are worth if each cluster acts as one
    present: np.ndarray  # (groups, slices): the rate is known
    share: np.ndarray  # (slices,) of the total weight
    share_variance: np.ndarray  # (slices,): the shares add Σ share_variance × (value − mean)² to a mean's variance
    rates: np.ndarray  # (groups, outputs, slices)
    variance: np.ndarray  # like rates
    deviation: np.ndarray  # like rates: a standard error that leans low, for noise that is sure to be there
    tails: tuple[float, float] | None  # regression: the farthest residuals below and above
    linked: ClusterTerms | None

    @property
    def classes(self) -> bool:
        return self.rates.shape[1] > 1

    @property
    def scale(self) -> float:
        return scale(self.rates.shape[1])

    def gaps(self) -> np.ndarray:
        return largest_gap(self.rates, self.present)

    def side_variance(self) -> np.ndarray:
        """(groups, slices): at most this, for the group's side of any gap."""
        return self.scale * self.variance.sum(1) * self.present

    def side_reach(self) -> np.ndarray:
        """(groups, slices): the `reach` of noise.py, in whichever direction it is larger."""
        if self.tails:
            return max(self.tails) * self.present
        rates = self.rates.clip(0, 1)
        return np.sqrt(np.maximum(1 - 4 * self.scale * (rates * (1 - rates)).sum(1), 0)) * self.present


def reaches(rates: np.ndarray, tails: tuple[float, float] | None) -> tuple[np.ndarray, np.ndarray]:
    """The `reach` of noise.py downward and upward."""
    if tails:
        return np.full_like(rates, tails[0]), np.full_like(rates, tails[1])
    return (2 * rates - 1).clip(0, 1), (1 - 2 * rates).clip(0, 1)


def tails_of(residual: np.ndarray) -> tuple[float, float]:
    return -float(residual.min(initial=0)), float(residual.max(initial=0))


def sure_deviation(deviation: np.ndarray, others: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Noise inflates a gap by carrying one rate past another, and nothing can pass a rate at the outcome's end."""
    return np.minimum(deviation, np.minimum(others - low, high - others).clip(0))


class Grid:
    """Rows sorted into cells, and into units within them. It does not depend on the outcome."""

    def __init__(
        self,
        group: np.ndarray,
        place: np.ndarray,
        shape: tuple[int, int],
        weight: np.ndarray,
        cluster: np.ndarray | None,
        count: np.ndarray | None = None,
    ) -> None:
        """A row stands for `count` people, who then have no clusters."""
        self.shape, self.place, self.weight, self.count = shape, place, weight, count
        self.each: Any = 1 if count is None else count
        self.cell = self.unit_cell = group * shape[1] + place
        self.unit = self.unit_cluster = None
        # Each row's weight times that of the rows it moves with: its whole cluster, and those of them in its group.
        moved = moved_in_group = np.square(weight)
        if cluster is not None:
            key = (place * shape[0] + group) * (cluster.max() + 1) + cluster
            _, first, self.unit = np.unique(key, return_index=True, return_inverse=True)
            self.unit_cell, self.unit_cluster = self.cell[first], cluster[first]
            part = np.unique(cluster * shape[0] + group, return_inverse=True)[1]
            moved, moved_in_group = (weight * np.bincount(ids, weight)[ids] for ids in (cluster, part))
        self.unit_weight = self.by_unit(weight[None])[0]
        self.rows = np.bincount(self.cell, count, shape[0] * shape[1]).reshape(shape).astype(np.int64)
        self.total, squares = self.by_cell(np.array([weight, moved_in_group]), self.cell).swapaxes(0, 1)
        self.effective = divide(np.square(self.total), squares)
        self.share = self.total.sum(0) / self.total.sum()
        self.share_variance = np.bincount(place, moved * self.each, shape[1]) / self.total.sum() ** 2
        self.part = self.unit_weight / self.total.ravel()[self.unit_cell]  # of its cell

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        """Sums of (outputs, n) as (outputs, units)."""
        return values if self.unit is None else np.array([np.bincount(self.unit, row) for row in values])

    def by_cell(self, values: np.ndarray, cell: np.ndarray | None = None) -> np.ndarray:
        """Sums of (outputs, units) as (groups, outputs, slices)."""
        cell, size = self.unit_cell if cell is None else cell, self.shape[0] * self.shape[1]
        values = values if self.count is None else values * self.count
        return np.stack([np.bincount(cell, row, size).reshape(self.shape) for row in values], axis=1)

    def at_units(self, table: np.ndarray) -> np.ndarray:
        """(groups, outputs, slices) looked up as (outputs, units)."""
        return table.swapaxes(0, 1).reshape(table.shape[1], -1)[:, self.unit_cell]

    def linked(self, influence: np.ndarray) -> ClusterTerms | None:
        if self.unit_cluster is None:
            return None
        return ClusterTerms(
            self.unit_cell // self.shape[1], self.unit_cell % self.shape[1], self.unit_cluster, influence
        )

    def ends(self, outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest outcome in each slice."""
        if outcome.dtype == bool:
            return np.zeros(self.shape[1]), np.ones(self.shape[1])
        low, high = np.full(self.shape[1], outcome.max()), np.full(self.shape[1], outcome.min())
        np.minimum.at(low, self.place, outcome[0])
        np.maximum.at(high, self.place, outcome[0])
        return low, high

    def residuals(self, outcome: np.ndarray) -> np.ndarray:
        """(n,) a regression's outputs less the mean of their slice; exactly 0 where the slice is constant."""
        above = outcome[0] - self.ends(outcome)[0][self.place]
        sums = np.bincount(self.place, self.weight * self.each * above, self.shape[1])
        return above - divide(sums, self.total.sum(0))[self.place]

    def cells(self, outcome: np.ndarray) -> Cells:
        """`outcome` is (outputs, n): bool for decisions, float for regression."""
        low, high = self.ends(outcome)
        # From the slice's least value, so that equal outputs give equal rates to the last bit.
        values = self.by_unit((outcome - low[self.place]) * self.weight) / self.unit_weight
        total = self.total[:, None]
        sums = self.by_cell(self.unit_weight * values)
        rates, others = divide(sums, total), divide(sums.sum(0) - sums, total.sum(0) - total)
        own = self.part * (values - self.at_units(rates))

        # A unit pulls its cell's rate toward itself, which the divisors undo. One that is alone in its cell shows no
        # spread, so it is measured from the other groups.
        concentration = self.at_units(self.by_cell(np.square(self.part)[None]))[0]
        alone = np.isclose(concentration, 1)
        residual = np.where(alone, values - self.at_units(others), own)
        squares = np.square(residual) / np.where(alone, 1, 1 - 2 * self.part + concentration)
        return Cells(
            self.rows,
            self.effective,
            self.rows > 0,
            self.share,
            self.share_variance,
            rates + low,
            self.by_cell(squares),
            sure_deviation(np.sqrt(self.by_cell(squares * ~alone)), others, np.zeros(1), high - low),
            None if outcome.dtype == bool else tails_of(self.residuals(outcome)),
            self.linked(residual / np.where(alone, 1, 1 - self.part)),
        )
