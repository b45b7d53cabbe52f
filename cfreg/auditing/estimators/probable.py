"""The gap when S is only probable. The rates come from unmixing.py, and their bounds are those of any other rates."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...alerts import progress
from ...gaps import divide
from ..constants import (
    ERRORS_CORRELATION,
    FOLDS,
    LEAST_INFORMATION,
    MOST_MODEL_ERROR,
    MOST_REPEATS,
    PRIOR_EFFECTIVE_ROWS,
    WORK,
)
from .cells import Cells
from .coverage import Coverage
from .design import Design
from .findings import Bounds, Curve, Findings, Learnt, curves, overlap_histogram
from .gap import Gap, PlugIn, contrast, missed, noise_floor
from .learners import Features, in_turn, neighbourhoods, splits, subsampled
from .noise import Noise
from .pairs import Pairs
from .unmixing import Unmixed, Unmixing


class _Trial(NamedTuple):
    direction: np.ndarray  # (groups, outputs, n): for each row, one that its own outcome had no part in
    values: np.ndarray  # (outputs, n) to be measured in it
    missed: float = 0.0


class Probable:
    """For a categorical F."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.slices = self._unmixing(design.stratum)
        self.coverage = Coverage.of(design, self.slices.present, design.stratum)

    def learn(self, outcome: np.ndarray) -> Learnt:
        """With models: what F explains within a slice, the bias that this may leave, and each group's departure."""
        return ()

    def bounds(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Bounds:
        outcome = outcome[:, self.design.order]
        return self._bounds(outcome, self.slices.unmix(outcome, learnt[0] if learnt else None), learnt, output)

    def findings(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Findings:
        design, outcome, expected = self.design, outcome[:, self.design.order], learnt[0] if learnt else None
        unmixed = self.slices.unmix(outcome, expected)
        bounds = self._bounds(outcome, unmixed, learnt, output)
        return Findings(
            bounds,
            noise_floor(unmixed.for_gap, design.generator("floor")) if bounds.gap else np.nan,
            self._shown(design.stratum, outcome, expected),
            self._curves(outcome, expected),
            overlap_histogram(design, self._propensity()[design.groups.argmax()]),
        )

    def _unmixing(self, place: np.ndarray) -> Unmixing:
        return Unmixing(self.design.membership(), place, self.design.weight, self.design.cluster)

    def _propensity(self) -> np.ndarray:
        return (self.slices.mass / self.slices.grid.total)[:, self.design.stratum]

    def _curves(self, outcome: np.ndarray, expected: np.ndarray | None) -> list[Curve]:
        return []

    def _shown(self, place: np.ndarray, outcome: np.ndarray, expected: np.ndarray | None) -> Cells:
        slices = self._unmixing(place)
        cells = slices.unmix(outcome, expected).for_gap
        return cells._replace(rows=slices.rows, rates=cells.rates if cells.tails else cells.rates.clip(0, 1))

    def _bounds(self, outcome: np.ndarray, unmixed: Unmixed, learnt: Learnt, output: int) -> Bounds:
        bias = learnt[1] if learnt else np.zeros((len(self.design.groups), len(outcome)))
        slices, cells, ends = self.slices, unmixed.for_gap, (float(outcome.min()), float(outcome.max()))
        worth = np.floor((slices.effective * slices.present).sum(1) + 1e-6).astype(int)

        def pairs(at: int) -> Pairs:
            return Pairs.of(unmixed.for_pairs, at, worth, ends).allowing(bias[:, at])

        gap = None
        if slices.compared.any():
            gap = self._gap(unmixed, learnt, int(worth.sum())).allowing(cells.scale * bias.sum(1))
        known = (slices.mass * slices.present)[:, None]
        raw = divide((known * cells.rates).sum(2), known.sum(2), np.nan).clip(*ends)
        residual = unmixed.centred[0] if cells.tails else None
        return Bounds.of(
            self.design, outcome, gap, cells, pairs, output, slices.compared[:, slices.grid.place], residual, raw=raw
        )

    def _gap(self, unmixed: Unmixed, learnt: Learnt, rows: int) -> Gap:
        slices, cells, cluster = self.slices, unmixed.for_gap, self.design.cluster
        compared = slices.compared.any(0)
        mass = cells.share @ compared
        share, found = cells.share * compared / mass, []
        for direction, values, hidden in self._trials(unmixed.centred, learnt):
            terms = np.einsum("gon,gn,on->n", direction, slices.part, values)
            gaps, terms = slices.sums(terms), share[slices.grid.place] * terms
            variance = max(terms @ terms, 0 if cluster is None else np.square(np.bincount(cluster, terms)).sum())
            variance += (cells.share_variance * compared) @ np.square(gaps - terms.sum()) / mass**2
            found.append((terms.sum(), variance, slices.sums(np.abs(direction).max(1) > 0) / slices.grid.rows, hidden))
        estimate, variance, usage, hidden = (np.mean(part, axis=0) for part in zip(*found, strict=True))
        noise = Noise.of(variance, share * usage * cells.side_reach(), cells.effective)
        plug_in, coarse = PlugIn.of(cells), len(self.design.continuous) > 0
        return Gap(float(estimate), noise, plug_in, rows, np.inf if cells.tails else 1.0, coarse, float(hidden))

    def _trials(self, centred: np.ndarray, learnt: Learnt) -> Iterator[_Trial]:
        """Each fold of a stratum takes its direction, and the mean that it is measured from, from the other folds."""
        design, slices, generator = self.design, self.slices, self.design.generator("folds")
        weighted, size = slices.part[:, None] * centred, FOLDS * len(design.strata)
        departure = slices.sums(weighted) * (slices.effective * slices.compared)[:, None]
        elsewhere = divide(departure.sum(2, keepdims=True) - departure, slices.effective.sum(1)[:, None, None])
        trust = (slices.effective / (slices.effective + PRIOR_EFFECTIVE_ROWS))[:, None]
        trust, elsewhere, eligible = (table.repeat(FOLDS, -1) for table in (trust, elsewhere, slices.compared))

        def rest(values: np.ndarray, cell: np.ndarray) -> np.ndarray:
            return slices.sums(values).repeat(FOLDS, -1) - slices.sums(values, cell, size)

        for _ in range(np.clip(WORK // (FOLDS * weighted.size), 1, MOST_REPEATS)):
            cell = design.stratum * FOLDS + design.folds(design.stratum, FOLDS, generator)
            mean = divide(rest(design.weight * centred, cell), rest(design.weight, cell))
            seen = rest(weighted, cell) - rest(slices.part, cell)[:, None] * mean
            direction = contrast(trust * seen + 1e-6 * elsewhere, eligible)[..., cell]
            # A row lies farther from the others' mean than from everyone's, which the last factor undoes.
            yield _Trial(direction, (centred - mean[:, cell]) * slices.others)


class ProbableModelled(Probable):
    """For a continuous or mixed F. Models take F out of the chances and the outcome, and neighbourhoods are the slices.

    A neighbourhood's rates lean toward its rows whose chances tell most. Its rows have a like P(S | F), to limit that.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.features, self.splits = design, Features(design), splits(design)
        self.subsample, chances = subsampled(self.splits[0]), design.membership()
        self.propensity = np.zeros_like(chances)
        for split in progress(self.splits, "learning S from F"):
            self.propensity[:, split.test] = self.features.propensity(chances, split)[:, split.test]
        self.seen = np.isin(np.arange(len(design.group)), self.subsample.test)
        self.shift = (self.features.propensity(chances, self.subsample) - self.propensity) * self.seen
        ranks = self.features.ranks
        points = np.column_stack([ranks / np.sqrt(ranks.shape[1]), np.sqrt(self.propensity.T)])
        self.slices = slices = self._unmixing(neighbourhoods(design, points))
        self.coverage = Coverage.of(design, slices.present, slices.grid.place)
        error = slices.solve(self.shift) * (slices.compared * slices.grid.total)[:, slices.grid.place]
        self.propensity_error = self.subsample.size(error, design.weight)

    def _unmixing(self, place: np.ndarray) -> Unmixing:
        design = self.design
        slices = Unmixing(design.membership(), place, design.weight, design.cluster, self.propensity)
        # Chances that follow from F leave only the model's error, which must not pass for knowledge of S.
        information, model_error = (
            slices.sums(np.square(design.weight * slices.solve(values)))
            for values in ((design.membership() - self.propensity) * self.seen, self.shift)
        )
        worth = divide(1, slices.sums(np.square(slices.part)))
        if_known = divide(np.square(slices.mass), slices.sums(np.square(design.weight) * design.membership()))
        slices.present &= (model_error <= MOST_MODEL_ERROR * information) & (worth >= LEAST_INFORMATION * if_known)
        slices.present &= ((worth * slices.present).sum(1) >= LEAST_INFORMATION * if_known.sum(1))[:, None]
        return slices

    def _propensity(self) -> np.ndarray:
        return self.propensity

    def learn(self, outcome: np.ndarray) -> Learnt:
        if not self.slices.compared.any():
            return ()
        outcome, mean = outcome[:, self.design.order], np.zeros(outcome.shape)
        for split in progress(self.splits, "learning the outcome from F"):
            mean[:, split.test] = [self.features.predict(row, split, network=True)[split.test] for row in outcome]
        subsample = [self.features.predict(row, self.subsample, network=True) for row in outcome]
        error = self.subsample.size(subsample - mean, self.design.weight)
        bias = ERRORS_CORRELATION * np.outer(self.propensity_error, error)
        return mean, bias, self._departures(self.slices.unmix(outcome, mean).centred)

    def _curves(self, outcome: np.ndarray, expected: np.ndarray | None) -> list[Curve]:
        return curves(self.design, self.features.ranks, lambda place: self._shown(place, outcome, expected))

    def _departures(self, centred: np.ndarray) -> np.ndarray:
        """Trees learn each group's departure from the mean, which may change sign within a neighbourhood."""
        slices, place = self.slices, self.slices.grid.place
        found, learnt = slices.compared[:, place], np.zeros((2, len(slices.part), *centred.shape))
        for group in np.flatnonzero(found.any(1)):
            scores = slices.part[group] * slices.grid.total[0, place] / self.design.weight * centred
            for split, other in in_turn(self.splits):
                for output, values in enumerate(scores):
                    self.features.departure(values, split, other, found[group], learnt[:, group, output])
        return learnt

    def _trials(self, centred: np.ndarray, learnt: Learnt) -> Iterator[_Trial]:
        (departure, second_fit), found = learnt[2], self.slices.compared[:, self.slices.grid.place]
        direction = contrast(departure, found)
        yield _Trial(direction, centred, missed(direction, second_fit, found, self.design.weight))
