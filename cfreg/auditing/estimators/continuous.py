"""The gap given a continuous or mixed F, from cross-fitted doubly robust scores.

No two rows share an F, so models must say who is comparable. The result is sound if they can learn P(S | F) or the
groups' outcomes given F; its upper end also needs the gap not to change sign on a finer scale than they see.
"""

from typing import NamedTuple

import numpy as np

from ...alerts import progress
from ...gaps import divide
from ..constants import ERRORS_CORRELATION, FEWEST_TO_LEARN, OVERLAP
from .cells import Cells, ClusterTerms, Grid, sure_deviation, tails_of
from .coverage import Coverage
from .design import Design
from .findings import Bounds, Findings, Learnt, curves, overlap_histogram
from .gap import Gap, PlugIn, contrast, missed, noise_floor
from .learners import Features, calibrated, in_turn, neighbourhoods, splits, subsampled
from .noise import Noise
from .pairs import Pairs


class _Scores(NamedTuple):
    """For every row, the outcome that each group has at its F is estimated by mean + departure + correction."""

    outcome: np.ndarray  # (outputs, n)
    mean: np.ndarray  # (outputs, n) of everyone
    departure: np.ndarray  # (groups, outputs, n)
    second_fit: np.ndarray  # the departure as a model of other rows has it
    correction: np.ndarray  # (groups, outputs, n): a row's residual over its propensity, in its own group
    error: np.ndarray  # (outputs,) of the mean, as far as a refit on fewer rows shows it
    tails: tuple[float, float] | None


class Modelled:
    def __init__(self, design: Design) -> None:
        self.design, self.features, self.splits = design, Features(design), splits(design)
        self.rows, member = design.independent_rows(), design.membership()
        self.propensity = np.zeros(member.shape)
        for split in progress(self.splits, "learning S from F"):
            self.propensity[:, split.test] = self.features.propensity(member, split)[:, split.test]

        self.strata = self._grid(design.stratum)
        floor = OVERLAP * self.strata.total.sum(1, keepdims=True) / design.weight.sum()
        found = (self.propensity > floor) & (self.strata.rows > 0)[:, design.stratum]
        # A model seldom says 0, even where a group never is. So it must also be seen among rows with such a propensity.
        found &= (
            np.array([calibrated(*pair, design.weight) for pair in zip(self.propensity, member, strict=True)]) > floor
        )
        found &= (found & member & (found.sum(0) > 1)).sum(1, keepdims=True) >= FEWEST_TO_LEARN
        self.found = found & (found.sum(0) > 1)
        self.member = member & self.found
        self.coverage = Coverage.of(design, self.found, np.arange(len(design.group)))
        self.subsample = subsampled(self.splits[0])
        shift = self.features.propensity(member, self.subsample) - self.propensity
        self.propensity_error = self.subsample.size(divide(shift * self.found, self.propensity), design.weight)
        self.neighbourhoods = self._grid(neighbourhoods(design, self.features.ranks))

    def bounds(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Bounds:
        return self._bounds(self._scores(outcome, learnt), output)

    def findings(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Findings:
        design, scores = self.design, self._scores(outcome, learnt)
        bounds, generator = self._bounds(scores, output), design.generator("floor")
        return Findings(
            bounds,
            noise_floor(self._cells(scores, self.neighbourhoods), generator) if bounds.gap else np.nan,
            self._shown(scores, self.strata),
            curves(design, self.features.ranks, lambda place: self._shown(scores, self._grid(place))),
            overlap_histogram(design, self.propensity[design.groups.argmax()]),
        )

    def _grid(self, place: np.ndarray) -> Grid:
        design = self.design
        return Grid(design.group, place, (len(design.groups), place.max() + 1), design.weight, design.cluster)

    def learn(self, outcome: np.ndarray) -> Learnt:
        outcome, group = outcome[:, self.design.order], self.design.group
        mean, learnt = np.zeros(outcome.shape), np.zeros((2, len(self.found), *outcome.shape))
        turns = in_turn(self.splits) if self.found.any() else []
        for split, other in progress(turns, "learning the outcome from F"):
            for output, values in enumerate(outcome):
                # A shared mean first, then each group's departure from it, so that they differ only with evidence.
                shared = self.features.predict(values, split, network=True)
                mean[output, split.test] = shared[split.test]
                for number in np.flatnonzero(self.found.any(1)):
                    self.features.departure(values - shared, split, other, group == number, learnt[:, number, output])
        error = np.zeros(len(outcome))
        if turns:
            subsample = [self.features.predict(values, self.subsample, network=True) for values in outcome]
            error = self.subsample.size(subsample - mean, self.design.weight)
        return mean, *learnt, error

    def _scores(self, outcome: np.ndarray, learnt: Learnt) -> _Scores:
        outcome, (mean, departure, second_fit, error) = outcome[:, self.design.order], learnt
        correction = (outcome - mean - departure) * divide(self.member, self.propensity)[:, None]
        tails = None if outcome.dtype == bool else tails_of(outcome - mean)
        return _Scores(outcome, mean, departure, second_fit, correction, error, tails)

    def _bounds(self, scores: _Scores, output: int) -> Bounds:
        rows, ends = self._rows(scores), (float(scores.outcome.min()), float(scores.outcome.max()))
        bias = ERRORS_CORRELATION * np.outer(self.propensity_error, scores.error)
        gap = self._gap(scores, rows).allowing(rows.scale * bias.sum(1)) if self.found.any() else None

        def pairs(at: int) -> Pairs:
            return Pairs.of(rows, at, self.rows, ends, scores.mean[at] + scores.departure[:, at]).allowing(bias[:, at])

        residual = (scores.outcome - scores.mean)[0] if scores.tails else None
        return Bounds.of(self.design, scores.outcome, gap, rows, pairs, output, self.member.any(0), residual)

    def _rows(self, scores: _Scores) -> Cells:
        """Every row as a slice of its own, in which each group has the expected number of rows."""
        design, weight = self.design, self.design.weight
        share, at = weight / weight.sum(), np.arange(len(weight))
        moved, linked = share, None
        if design.cluster is not None:
            moved = np.bincount(design.cluster, share)[design.cluster]
            linked = ClusterTerms(design.group, at, design.cluster, scores.correction.sum(0))
        rates, variance = scores.mean + scores.departure + scores.correction, np.square(scores.correction)
        effective = self.propensity * self.found * share / moved
        none = np.broadcast_to(0.0, rates.shape)
        return Cells(
            self.member, effective, self.found, share, share * moved, rates, variance, none, scores.tails, linked
        )

    def _gap(self, scores: _Scores, rows: Cells) -> Gap:
        cluster, share = self.design.cluster, rows.share * self.found.any(0)
        share /= share.sum()
        # Each row's direction comes from models that never saw it.
        direction = contrast(scores.departure, self.found)
        values = (direction * (scores.departure + scores.correction)).sum((0, 1))
        estimate = float(share @ values)
        terms = share * (values - estimate)
        variance = max(terms @ terms, 0 if cluster is None else np.square(np.bincount(cluster, terms)).sum())
        reach = rows._replace(rates=scores.mean + scores.departure).side_reach()
        noise = Noise.of(variance, share * direction.any(1) * reach, rows.effective)
        # Where the models cannot tell the direction that estimate leans low, so the upper end also needs a plug-in.
        plug_in = PlugIn.of(self._cells(scores, self.neighbourhoods))
        hidden = missed(direction, scores.second_fit, self.found, share)
        return Gap(estimate, noise, plug_in, int(self.rows.sum()), np.inf if scores.tails else 1.0, True, hidden)

    def _cells(self, scores: _Scores, grid: Grid) -> Cells:
        """Average each group's scores over all rows of a slice, so that the groups are compared at the same F."""
        weight, group, at = grid.weight, self.design.group, np.arange(len(grid.weight))

        def sums(values: np.ndarray) -> np.ndarray:
            flat = [np.bincount(grid.place, row, grid.shape[1]) for row in values.reshape(-1, len(weight))]
            return np.reshape(flat, (*values.shape[:-1], grid.shape[1]))

        compared = weight * self.found.any(0)
        mass, total = sums(compared), sums(weight * self.found)
        part = divide(weight * self.found, total[:, grid.place])
        mean = divide(sums(compared * scores.mean), mass)
        rates = mean + sums(part[:, None] * (scores.departure + scores.correction))
        influence = grid.by_unit(part[group, at] * scores.correction.sum(0))
        variance = grid.by_cell(np.square(influence))
        moved = 1 if grid.unit is None else grid.unit_weight[grid.unit] / weight
        effective = divide(1, sums(divide(np.square(part) * moved, self.propensity)))
        others = divide((total[:, None] * rates).sum(0) - total[:, None] * rates, (total.sum(0) - total)[:, None])
        # The square root of a variance that rests on few rows says little of the mean distance.
        deviation = np.sqrt(variance * (1 - divide(1, grid.effective, 1)).clip(0)[:, None])
        return Cells(
            grid.rows,
            effective,
            total > 0,
            mass / weight.sum(),
            grid.share_variance,
            rates,
            variance,
            sure_deviation(deviation, others, *grid.ends(scores.outcome)),
            scores.tails,
            grid.linked(influence),
        )

    def _shown(self, scores: _Scores, grid: Grid) -> Cells:
        """A table gives a rate only to a group with rows of its own there, and keeps it within 0 to 1."""
        cells, seen = self._cells(scores, grid), grid.by_cell(self.member.any(0)[None], grid.cell)[:, 0] > 0
        return cells._replace(
            present=seen, share=grid.share, rates=cells.rates if cells.tails else cells.rates.clip(0, 1)
        )
