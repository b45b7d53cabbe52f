"""The gap and the ratio that a table of cells shows, what chance does to them, and what a budget allows."""

import math
from typing import NamedTuple

import numpy as np

from ..gaps import CellSums, Distance, divide, largest_gaps
from . import constants as c

ONE_SIDED = 1.65  # The standard errors that chance exceeds in one run of 20.
FINEST = 0.02  # The smallest gap that another is measured against.
RATIO_UNIT = 0.5  # A ratio moves about in step with the bound, so missing it by this counts as twice a gap's budget.


class OutcomeKind(NamedTuple):
    """What kind of outcome is priced."""

    outputs: int = 1
    distance: Distance = "mean"
    rates: bool = True  # They are 0 or 1. Otherwise they have a variance of 1.

    @property
    def gaps(self) -> int:
        return self.outputs if self.distance == "each" else 1

    def by_gap(self, values: np.ndarray) -> np.ndarray:
        """From (..., outputs) to the largest for each gap."""
        values = values.reshape(-1, self.outputs).max(0, initial=0)
        return values if self.distance == "each" else values.max(keepdims=True)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """With probabilities of S, an estimated rate may lie outside 0 to 1."""
        return np.maximum(mean * (1 - mean), 0) if self.rates else np.ones_like(mean)


class Summary(NamedTuple):
    gaps: np.ndarray  # (gaps,) NaN if there is nobody to compare.
    # (groups, groups, decisions, gaps) The first group's rate of each decision that the ratio is about, adjusted to
    # the cells in which both are found. It is empty if no ratio is asked for.
    adjusted: np.ndarray

    def shortfall(self, error: np.ndarray | float = 0.0, reference: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """For each decision and gap, 1 less the least ratio. Also its standard error, given that of the gap."""
        ratios = divide(self.adjusted, self.adjusted.swapaxes(0, 1), 1)
        least = (ratios if reference is None else ratios[:, [reference]]).min((0, 1), initial=1)
        return 1 - least + 0 * self.gaps, error / np.maximum(self.adjusted.max((0, 1), initial=0), 1e-9)

    def ratio(self) -> float:
        return 1 - float(self.shortfall()[0].max(initial=0))


class SamplingError(NamedTuple):
    """What sampling does to each gap on a set of held-out rows."""

    error: np.ndarray  # (gaps,) Its standard error.
    bias: np.ndarray  # The gap that a fair model would show. A true gap g shows as about √(g² + bias²).

    def bounds(self, found: Summary) -> tuple[float, float]:
        """The most that the gap may be, and the least that the ratio may be."""
        most = np.maximum(found.gaps, np.sqrt(np.maximum(found.gaps**2 - self.bias**2, 0)) + ONE_SIDED * self.error)
        return float(most.max()), 1 - float(np.add(*found.shortfall(ONE_SIDED * self.error)).max(initial=0))


class Budget(NamedTuple):
    """What is allowed. With neither limit, the gap is closed as far as it will go."""

    max_gap: float | None = None
    min_ratio: float | None = None
    favourable: int | None = None  # The decision that the ratio is about. With none, it is about each.

    def __bool__(self) -> bool:
        return self.max_gap is not None or self.min_ratio is not None

    def used(self, found: Summary, chance: SamplingError) -> np.ndarray:
        """For each gap, the share of the tighter limit's aim that it uses.

        The aim lies inside the limit, since the model wanders and held-out rows have a sampling error.
        """
        excess = []
        if (most := self.max_gap) is not None:
            aim = np.minimum(np.hypot(most - _room(most, chance.error), chance.bias), (1 - c.ROOM) * most)
            excess.append((found.gaps - aim) / np.maximum(aim, FINEST))
        if self.min_ratio is not None:
            (shortfall, error), allowed = found.shortfall(chance.error), 1 - self.min_ratio
            excess.append((shortfall + _room(allowed, error) - allowed).max(0) / RATIO_UNIT)
        return 1 + np.nan_to_num(np.max(excess, axis=0))


def _room(allowed: float, error: np.ndarray) -> np.ndarray:
    return np.minimum(np.hypot(c.ROOM * allowed, ONE_SIDED * error), c.MOST_ROOM * allowed)


class CellRates(NamedTuple):
    """Each group's rows and rates in each cell."""

    rows: np.ndarray  # (groups, cells)
    rates: np.ndarray  # (groups, outputs, cells)
    worth: np.ndarray  # (groups, 1) The independent rows of known group that each of those rows is worth.
    grid: np.ndarray  # (cells,) The first grid is the strata, if there are any.
    kind: OutcomeKind
    fewest: float  # The rows that a group needs in a cell to be compared. With probabilities, it has a trace in each.

    @property
    def present(self) -> np.ndarray:
        return self.rows > self.fewest

    @property
    def mean(self) -> np.ndarray:
        return divide((self.rates * self.rows[:, None]).sum(0), self.rows.sum(0))

    def mass(self) -> np.ndarray:
        """Each cell's share of its grid's rows, among the cells that hold two groups."""
        rows = self.rows.sum(0) * (self.present.sum(0) > 1)
        return divide(rows, np.bincount(self.grid, rows)[self.grid])

    def first_grid(self) -> "CellRates":
        own = self.grid == 0
        return (
            self
            if own.all()
            else self._replace(rows=self.rows[:, own], rates=self.rates[..., own], grid=self.grid[own])
        )

    def sums(self) -> CellSums:
        return CellSums(self.rows, self.rates * self.rows[:, None])

    def summary(self, budget: Budget) -> Summary:
        """With one grid, the gap is counted as the metrics count it.

        With more, it is that of the worst grid, less what chance shows there. A grid that chance explains is left out.
        """
        rates, mass = self.rates.clip(0, 1) if self.kind.rates else self.rates, self.mass()
        each = largest_gaps(rates, self.present, self.kind.distance) * mass
        if not self.grid.any():
            gaps = each.sum(1)
        else:
            grids, noise = self._by_grid(each), self._by_grid(self._noise() * mass).max(0)
            floor = math.sqrt(len(self.rows) - 1) * (noise if self.kind.distance == "each" else noise.max(0))
            beyond_chance = grids > floor * (1 + 2 * np.sqrt(self._by_grid(mass * mass) * (math.pi / 2 - 1)))
            gaps = np.sqrt(np.maximum(grids**2 - floor**2, 0) * beyond_chance).max(1)
            overall = self.overall()[0] * (1 - divide(self.rows.sum(1), self.rows.sum()))[:, None]
            gaps = np.maximum(
                gaps, largest_gaps(overall[..., None], self.rows.sum(1, keepdims=True) > 0, self.kind.distance)[:, 0]
            )
        return Summary(gaps if mass.any() else gaps * np.nan, self.first_grid()._adjusted(budget))

    def _by_grid(self, values: np.ndarray) -> np.ndarray:
        sums = [np.bincount(self.grid, row) for row in values.reshape(-1, len(self.grid))]
        return np.array(sums).reshape(*values.shape[:-1], -1)

    def _adjusted(self, budget: Budget) -> np.ndarray:
        if budget.min_ratio is None:
            return np.zeros((0, 0, 0, self.kind.gaps))
        rates, present = self.rates.clip(0, 1), self.present
        decisions = rates[:, :, None] if self.kind.distance == "classes" else np.stack([1 - rates, rates], 1)
        decisions = decisions if budget.favourable is None else decisions[:, [budget.favourable]]
        return np.einsum("gdoc,hc->ghdo", decisions * (present * self.mass())[:, None, None], present)

    def _noise(self) -> np.ndarray:
        """In each cell, the mean size of the gap that chance shows between each group and the rest."""
        rows = self.rows * self.worth
        variance = (1 / np.maximum(rows, 1) + 1 / np.maximum(rows.sum(0) - rows, 1)) * self.present
        return np.sqrt(2 / math.pi * variance[:, None] * self.kind.variance(self.mean))

    def noise(self) -> np.ndarray:
        """(groups, outputs) The same over the first grid."""
        table = self.first_grid()
        return table._noise() @ table.mass()

    def variance(self) -> np.ndarray:
        """(outputs,) Of the outcome within a cell of the first grid."""
        table = self.first_grid()
        return self.kind.variance(table.mean) @ divide(table.rows.sum(0), table.rows.sum())

    def extreme_sizes(self) -> tuple[float, float]:
        """The independent rows of the smallest group that has any, and of the largest."""
        counts = self.first_grid().rows.sum(1) * self.worth[:, 0]
        counts = np.maximum(counts[counts > 0], 1) if counts.any() else np.ones(1)
        return counts.min(), counts.max()

    def error(self) -> np.ndarray:
        """(outputs,) The standard error of the gap between the smallest group and the largest."""
        table, (fewest, most) = self.first_grid(), self.extreme_sizes()
        rows = table.rows.sum(0)
        variance = self.kind.variance(table.mean @ divide(rows, rows.sum()))
        return np.sqrt((variance + 1 / fewest) * (1 / fewest + 1 / most))

    def overall(self) -> tuple[np.ndarray, np.ndarray]:
        """(groups, outputs) Each group's signed gap from the rest, pooled over F, and its standard error."""
        rows, rates, *_ = table = self.first_grid()
        amount = divide(rows * (rows.sum(0) - rows), rows.sum(0)).sum(1, keepdims=True)
        excess = (rows[:, None] * (rates - table.mean)).sum(2)
        return divide(excess, amount), np.sqrt(table.variance() / (amount * self.worth + 1e-12))

    def opposed(self) -> bool:
        """The groups' gaps mostly cancel between the cells of the first grid."""
        table = self.first_grid()
        excess = table.rows[:, None] * (table.rates - table.mean)
        return bool(np.abs(excess.sum(2)).sum() < np.abs(excess).sum() / 2)

    def beyond_chance(self, errors: float = 3.0) -> np.ndarray:
        """For each gap, the part that so many standard errors cannot explain: in each cell, or over all F."""
        local = np.nan_to_num(self.summary(Budget()).gaps) - errors * self.kind.by_gap(self.noise())
        overall, error = self.overall()
        return np.maximum(local, self.kind.by_gap(np.abs(overall) - errors * error)).clip(0)

    def own_gaps(self) -> np.ndarray:
        """Each group's gap from the rest, averaged over its own rows."""
        rows, sums = (table := self.first_grid()).sums()
        rest = CellSums(rows.sum(0) - rows, sums.sum(0) - sums)
        compared = rows * (table.present.sum(0) > 1)
        return divide((np.abs(table.rates - rest.rates()).max(1) * compared).sum(1), compared.sum(1))
