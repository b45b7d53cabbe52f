"""The gap given a categorical F. It assumes only that rows are independent."""

import numpy as np

from ..gaps import Table, largest_gap
from .estimate import Z95, Cells, Findings, Sample, contrast, folds, overlap_histogram, two_largest

FOLDS = 5


def estimate(sample: Sample, generator: np.random.Generator) -> Findings:
    table = sample.table()
    weight, covered = sample.batch.weights(), table.shares()
    rows = sample.table(weight=np.ones(len(weight))).total
    effective = np.maximum(np.square(table.total) / np.maximum(sample.table(weight=np.square(weight)).total, 1e-300), 1)
    variance = _variance(sample, table, sample.outcome, effective)
    cells = Cells(rows, table.total.sum(0) / table.total.sum(), rows > 0, table.rates(), variance)
    reference = table.total[sample.groups.argmax()] / table.total.sum(0)
    findings = Findings(cells, [], overlap_histogram(sample, reference[sample.batch.stratum]))
    if not covered.any():
        return findings

    share = covered / covered.sum()
    gaps = largest_gap(cells.rates, cells.present, sample.classes)
    plug_in = float(share @ gaps)
    # The rates are uncertain, and so are the strata's shares.
    between = share @ np.square(gaps - plug_in) / cells.rows[:, share > 0].sum()
    error = float(np.sqrt(np.square(share) @ two_largest(cells.variance, cells.present) + between))

    work = len(sample.batch) * len(sample.outcome) + table.sums.size
    spread = _spread(sample, table, sample.outcome, effective)
    shuffles = (_shuffled(sample, effective, generator) for _ in range(np.clip(50_000_000 // work, 99, 999)))
    null, floors = np.transpose([(share @ shuffled, (share * spread) @ shuffled) for shuffled in shuffles])
    p_value = (1 + (null >= share @ (gaps / spread) * (1 - 1e-9)).sum()) / (1 + len(null))
    repeats = np.clip(2_000_000 // work, 1, 20)
    gap = np.mean([share @ _cross_fitted(sample, table, generator) for _ in range(repeats)])

    findings = findings._replace(
        coverage=float(covered.sum() / table.total.sum()), plug_in=plug_in, noise_floor=float(floors.mean())
    )
    # The plug-in leans high, which makes it the safe anchor for the upper end.
    return findings.with_interval(
        float(gap), error, plug_in + Z95 * error, float(p_value), np.inf if sample.regression else 1.0
    )


def _variance(sample: Sample, table: Table, outcome: np.ndarray, effective: np.ndarray) -> np.ndarray:
    """Of each cell's rate, whatever the weights depend on. `effective` is the number of rows that the cell is worth."""
    batch = sample.batch
    squares = np.square(outcome - table.rates()[batch.group, :, batch.stratum].T).sum(0, keepdims=True)
    observed = sample.scale * sample.table(squares, np.square(batch.weights())).rates()[:, 0]
    # A cell of few rows can show no spread by luck, so each borrows two rows' worth.
    borrowed = 2 * (sample.outcome.var() if sample.regression else 0.25)
    return (observed * effective + borrowed) / (effective + 1) / effective


def _spread(sample: Sample, table: Table, outcome: np.ndarray, effective: np.ndarray) -> np.ndarray | float:
    """What each stratum's gap is divided by before it is compared with its shuffles.

    Shuffling is exact for unweighted decisions. It is not if the groups' outputs differ only in spread, or if weights
    go with outcomes; a studentised gap keeps the test honest there too.
    """
    if sample.batch.weight is None and not sample.regression:
        return 1.0
    present = table.total > 0
    variance = two_largest(_variance(sample, table, outcome, effective), present)
    return np.sqrt(variance / two_largest(1 / effective, present)) + 1e-150


def _shuffled(sample: Sample, effective: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Each stratum's gap over its spread, with the outcomes shuffled within strata."""
    order = np.argsort(sample.batch.stratum + generator.random(len(sample.batch)))  # the rows are sorted by stratum
    table = sample.table(outcome := sample.outcome.take(order, axis=1))
    return largest_gap(table.rates(), table.total > 0, sample.classes) / _spread(sample, table, outcome, effective)


def _cross_fitted(sample: Sample, table: Table, generator: np.random.Generator) -> np.ndarray:
    """Each stratum's gap, measured on one fold in the direction that the other folds show."""
    batch, present = sample.batch, table.total > 0
    fold = folds(batch.stratum * len(sample.groups) + batch.group, FOLDS, generator)
    # How each group departs from its strata's means in all *other* strata. It breaks ties, and stands in for the other
    # folds where a group has too few rows to be split.
    departure = table.sums - table.total[:, None] * table.sums.sum(0) / table.total.sum(0)
    elsewhere = (departure.sum(2, keepdims=True) - departure) / table.total.sum(1)[:, None, None]

    sums, counts = np.zeros(len(sample.strata)), np.zeros(len(sample.strata))
    for number in range(FOLDS):
        held, rest = (sample.table(weight=batch.weights() * rows) for rows in (fold == number, fold != number))
        eligible = (held.total > 0) & (rest.total > 0)
        weight = held.total.sum(0) * (eligible.sum(0) > 1)
        sums += weight * (contrast(rest.rates() + 1e-6 * elsewhere, eligible, sample.classes) * held.rates()).sum(
            (0, 1)
        )
        counts += weight
    unsplit = (contrast(elsewhere, present, sample.classes) * table.rates()).sum((0, 1))
    return np.where(counts > 0, sums / np.maximum(counts, 1e-300), unsplit)
