"""The gap given a continuous or mixed F, from cross-fitted doubly robust scores.

No two rows share an F, so models must say who is comparable. The result is sound if boosted trees can learn P(S | F)
or the groups' outcomes given F; its upper end also needs the gap not to change sign on a finer scale than they see.
"""

import math

import numpy as np

from ..gaps import Table, largest_gap
from ..inputs import Batch
from .estimate import Z95, Cells, Curve, Findings, Sample, contrast, overlap_histogram, two_largest
from .learners import Features, splits

CELLS = 30
CURVE_BINS = 10
# A group is found at F if it is at least this part as common there as overall. It also bounds each row's 1 / π.
OVERLAP = 0.05
_FEWEST_ROWS = 10  # of a group, for any model of it


class _Scores:
    """For every row and group, an estimate of the outcome that the group has at that row's F."""

    def __init__(self, sample: Sample, features: Features, generator: np.random.Generator) -> None:
        batch, groups, outcome = sample.batch, len(sample.groups), sample.outcome
        self.sample, n = sample, len(batch)
        self.propensity, self.fitted = np.zeros((groups, n)), np.zeros((groups, len(outcome), n))
        for train, test, seed in splits(batch.group, generator):
            self.propensity[:, test] = features.propensity(batch.group, groups, train, test, seed)
            both = np.concatenate([train, test])
            for output, values in enumerate(outcome):
                # A shared mean first, then each group's departure from it, so that they differ only with evidence.
                mean = features.predict(values[train], train, both, seed, binary=not sample.regression)
                residual = values[train] - mean[: len(train)]
                for group in range(groups):
                    own = batch.group[train] == group
                    departure = features.predict(residual[own], train[own], test, seed, binary=False, leaves=6)
                    self.fitted[group, output, test] = mean[len(train) :] + departure

        total = sample.table().total
        floor = OVERLAP * total.sum(1, keepdims=True) / total.sum()
        found = (self.propensity > floor) & (total > 0)[:, batch.stratum]
        member = batch.group == np.arange(groups)[:, None]
        found &= (found & member).sum(1, keepdims=True) >= _FEWEST_ROWS
        self.found = found & (found.sum(0) > 1)
        self.member = member & self.found
        self.correction = (outcome - self.fitted) * (member / np.maximum(self.propensity, floor))[:, None]

    def cells(self, cell: np.ndarray, count: int) -> Cells:
        """Average each group's scores over all rows of a cell, so that the groups are compared at the same F."""
        batch, weight = self.sample.batch, self.sample.batch.weights()
        groups = len(self.found)
        rates, variance = np.zeros((groups, len(self.sample.outcome), count)), np.zeros((groups, count))
        for group in range(groups):
            share = weight * self.found[group]
            share = share / np.maximum(np.bincount(cell, share, count), 1e-300)[cell]
            for output, (fitted, correction) in enumerate(zip(self.fitted[group], self.correction[group], strict=True)):
                rates[group, output] = np.bincount(cell, share * (fitted + correction), count)
                variance[group] += self.sample.scale * np.bincount(cell, np.square(share * correction), count)
        located = Batch(batch.group, cell, batch.continuous)
        rows, compared = Table.of(located, self.member.any(0)[None], None, groups, count)
        if not self.sample.regression:  # as for strata: a few rows that all agree are no certainty
            variance += 1 / np.square(compared[:, 0] + 2)
        return Cells(rows, np.bincount(cell, weight, count) / weight.sum(), compared[:, 0] > 0, rates, variance)


def estimate(sample: Sample, features: Features, generator: np.random.Generator) -> Findings:
    scores, batch = _Scores(sample, features, generator), sample.batch
    findings = Findings(
        strata=scores.cells(batch.stratum, len(sample.strata)),
        curves=[
            _curve(scores, column, ranks) for column, ranks in zip(batch.continuous, features.ranks.T, strict=True)
        ],
        overlap=overlap_histogram(sample, scores.propensity[sample.groups.argmax()]),
    )
    weight = batch.weights() * scores.found.any(0)
    if not weight.any():
        return findings

    # Each row's direction comes from models that never saw it.
    direction = contrast(scores.fitted, scores.found, sample.classes)
    values = (direction * (scores.fitted + scores.correction)).sum((0, 1))
    share = weight / weight.sum()
    gap = float(share @ values)
    error = math.sqrt(np.square(share) @ np.square(values - gap))

    # Where the models cannot tell the direction that estimate leans low, so the upper end also looks at a plug-in.
    cell, count = _cells(sample, features.ranks, generator)
    cells = scores.cells(cell, count)
    cell_share = np.bincount(cell, share, count)
    plug_in = float(cell_share @ largest_gap(cells.rates, cells.present, sample.classes))
    cell_error = math.sqrt(np.square(cell_share) @ two_largest(cells.variance, cells.present))
    noise = np.sqrt(cells.variance / sample.scale / len(sample.outcome))[:, None]
    draws = (generator.normal(size=cells.rates.shape) * noise for _ in range(20))
    floor = np.mean([cell_share @ largest_gap(draw, cells.present, sample.classes) for draw in draws])

    # Under independence each fold's direction is noise from the others, which can double the variance.
    p_value = math.erfc(gap / (2 * max(error, cell_error / 2))) / 2 if error else float(gap <= 0)
    findings = findings._replace(coverage=float(weight.sum() / len(weight)), plug_in=plug_in, noise_floor=float(floor))
    high = max(gap, plug_in) + Z95 * max(error, cell_error)
    return findings.with_interval(gap, error, high, p_value, np.inf if sample.regression else 1.0)


def _cells(sample: Sample, ranks: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, int]:
    """About CELLS neighbourhoods of F: k-means on the ranks, within each stratum."""
    from sklearn.cluster import KMeans

    some = ranks[generator.permutation(len(ranks))[:20_000]]
    count = min(math.ceil(CELLS / len(sample.strata)), len(np.unique(some, axis=0)))
    clusters = KMeans(count, n_init=1, random_state=int(generator.integers(2**31))).fit(some).predict(ranks)
    return sample.batch.stratum * count + clusters, len(sample.strata) * count


def _curve(scores: _Scores, column: np.ndarray, ranks: np.ndarray) -> Curve:
    _, cell = np.unique((ranks * CURVE_BINS).astype(int), return_inverse=True)
    sizes, ordered = np.bincount(cell), np.sort(column)
    ends = sizes.cumsum()
    return Curve(
        ordered[ends - sizes], ordered[ends - 1], ordered[ends - 1 - sizes // 2], scores.cells(cell, len(sizes))
    )
