"""What the two estimators share: the rows they read, the findings they give, and the choice of a gap's direction."""

from typing import NamedTuple

import numpy as np

from ..gaps import Table, output_scale
from ..inputs import Batch, Outcome, Schema

Z95 = 1.959964
_OVERLAP_BINS = 20


class Sample(NamedTuple):
    """The audited rows, sorted and renumbered by their content alone.

    Folds and permutations are random, so this is what keeps a report the same under any row order and coding.
    """

    batch: Batch  # with weights of mean 1
    outcome: np.ndarray  # (outputs, n)
    classes: bool
    regression: bool
    groups: np.ndarray  # the schema's number for each group
    strata: np.ndarray

    @classmethod
    def of(cls, schema: Schema, batch: Batch, outcome: Outcome) -> "Sample":
        weight = None if batch.weight is None else batch.weight / batch.weight.mean()
        values = outcome.values
        ranks = np.array([_ranks(column) for column in batch.continuous]).reshape(-1, len(batch))
        # Whole numbers, so that no rounding depends on the order of the sums.
        content = np.unique(values[0], return_inverse=True)[1] if len(values) == 1 else values.argmax(0)
        traits = np.array([content, *ranks], np.float64)
        by_group = Table.of(batch, traits, None, schema.groups.size, schema.strata.size)
        groups = np.lexsort([*np.square(by_group.sums).sum(2).T, *by_group.sums.sum(2).T, by_group.total.sum(1)])
        strata = np.lexsort([*by_group.sums[groups].reshape(-1, schema.strata.size), *by_group.total[groups]])
        group, stratum = np.argsort(groups)[batch.group], np.argsort(strata)[batch.stratum]
        order = np.lexsort([*([] if weight is None else [weight]), content, *ranks, group, stratum])
        batch = Batch(group, stratum, batch.continuous, weight).take(order)
        return cls(batch, values[:, order].astype(np.float64), outcome.classes, not outcome.labels, groups, strata)

    def table(self, outcome: np.ndarray | None = None, weight: np.ndarray | None = None) -> Table:
        outcome, weight = self.outcome if outcome is None else outcome, self.batch.weight if weight is None else weight
        return Table.of(self.batch, outcome, weight, len(self.groups), len(self.strata))

    @property
    def scale(self) -> float:
        return output_scale(len(self.outcome), self.classes)


def _ranks(column: np.ndarray) -> np.ndarray:
    return np.unique(column, return_inverse=True)[1]


class Cells(NamedTuple):
    """Each group's outcome in each of some slices of F."""

    rows: np.ndarray  # (groups, cells)
    share: np.ndarray  # (cells,) of the total weight
    present: np.ndarray  # (groups, cells): the rate is known
    rates: np.ndarray  # (groups, outputs, cells)
    variance: np.ndarray  # (groups, cells): at most this, for the group's side of any contrast


class Curve(NamedTuple):
    """Cells along one continuous variable."""

    low: np.ndarray
    high: np.ndarray
    middle: np.ndarray
    cells: Cells


class Findings(NamedTuple):
    strata: Cells
    curves: list[Curve]
    overlap: np.ndarray  # (groups, bins): each group's histogram of the propensity for the reference group
    coverage: float = 0.0
    gap: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    plug_in: float = np.nan
    noise_floor: float = np.nan

    def with_interval(self, estimate: float, error: float, high: float, p_value: float, limit: float) -> "Findings":
        """The cross-fitted estimate leans low, so it gives the lower end only, and that only once the test rejects."""
        gap = min(max(estimate, 0.0), limit)
        low = min(max(estimate - Z95 * error, 0.0), gap) if p_value <= 0.025 else 0.0
        return self._replace(gap=gap, low=low, high=min(max(high, gap), limit), p_value=p_value)


def contrast(rates: np.ndarray, eligible: np.ndarray, classes: bool) -> np.ndarray:
    """Coefficients c, like `rates` (groups, outputs, n), with Σ c × rates the largest gap of two eligible groups.

    Chosen on some rows and applied to others, they give a gap that noise cannot inflate. Ties give all 0.
    """
    groups, outputs, n = rates.shape
    if outputs == 1:
        first = np.where(eligible, rates[:, 0], -np.inf).argmax(0)
        second = np.where(eligible, rates[:, 0], np.inf).argmin(0)
    else:
        first, second, largest = np.zeros(n, int), np.zeros(n, int), np.zeros(n)
        for group in range(groups - 1):
            distance = np.abs(rates[group + 1 :] - rates[group]).sum(1) * (eligible[group + 1 :] & eligible[group])
            better = distance.max(0) > largest
            first[better], second[better] = group, group + 1 + distance.argmax(0)[better]
            largest = np.maximum(largest, distance.max(0))
    at = np.arange(n)
    sign = np.sign(rates[first, :, at] - rates[second, :, at]) * output_scale(outputs, classes)
    coefficients = np.zeros_like(rates)
    coefficients[first, :, at], coefficients[second, :, at] = sign, -sign
    return coefficients


def two_largest(variance: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The variance of the noisiest gap between two groups, per cell."""
    return np.sort(variance * present, axis=0)[-2:].sum(0)


def overlap_histogram(sample: Sample, probability: np.ndarray) -> np.ndarray:
    """`probability` is each row's propensity for the reference group, the last in the schema."""
    bins = np.minimum(probability * _OVERLAP_BINS, _OVERLAP_BINS - 1).astype(int)
    batch, groups = sample.batch, len(sample.groups)
    counts = np.bincount(batch.group * _OVERLAP_BINS + bins, batch.weight, groups * _OVERLAP_BINS).reshape(groups, -1)
    return counts / counts.sum(1, keepdims=True)


def folds(cell: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """A fold for each row, dealt in turn within each cell from fold 0, so that small cells meet in the same folds."""
    order = np.argsort(cell + generator.random(len(cell)))
    sizes = np.bincount(cell)
    fold = np.empty(len(cell), int)
    fold[order] = (np.arange(len(cell)) - np.repeat(sizes.cumsum() - sizes, sizes)) % count
    return fold
