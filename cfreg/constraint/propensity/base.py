"""What every estimate of P(S | F) provides."""

from typing import Any, NamedTuple

import numpy as np

from ...data import Batch, Schema
from ...data.ranks import Scale
from ...storage.stateful import Stateful, padded
from ..options import Options
from ..samples import GroupShares, PointSample
from ..schedule import Processes
from . import constants as c


class PropensitySums(NamedTuple):
    totals: np.ndarray  # (groups,) weight
    scale: tuple[np.ndarray, ...] | None
    distance: np.ndarray
    coverage: np.ndarray
    model: Any


class Propensity(Stateful):
    """A subclass gives `_predict` and `_fit`, and to learn from batches `_measure` and `_learn`.

    Probabilities are laid out as (groups, n).
    """

    saved: tuple[str, ...] = ("scale", "steps", "rows", "totals", "distance", "coverage", "by_stratum", "frozen")
    name: str  # in a saved state
    LOWEST_OVERLAP = c.OVERLAP
    READS_CONTINUOUS = True

    def __init__(self, schema: Schema, options: Options) -> None:
        self.schema, self.scale = schema, Scale(len(schema.continuous))
        self.steps, self.rows, self.totals = 0, 0.0, np.zeros(0)
        self.distance = np.zeros(0)  # E|S − π| of each group against the rest: the mean of equation 23's weights
        self.coverage = 0.0  # the share of rows whose F is also found in another group
        self.by_stratum = GroupShares(np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0))  # for a categorical F
        self.frozen = False  # by `fit`
        self._kept: tuple[Any, tuple[np.ndarray, ...]] = None, ()

    def _predict(self, scores: np.ndarray, stratum: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _fit(self, batch: Batch) -> None:
        raise NotImplementedError

    def _measure(self, sample: PointSample) -> Any:
        """Sums over the rows for `_learn`."""

    def _learn(self, sums: Any, count: float) -> None:
        raise NotImplementedError

    def resize(self, schema: Schema) -> None:
        self.schema, groups = schema, schema.groups.size
        self.totals, self.distance = padded(self.totals, groups), padded(self.distance, groups)
        strata = 0 if schema.continuous and self.READS_CONTINUOUS else schema.strata.size
        *tables, marginal = self.by_stratum
        self.by_stratum = GroupShares._make(
            [*(padded(table, groups, strata) for table in tables), padded(marginal, groups)]
        )

    def marginal(self) -> np.ndarray:
        return self._overall()[0]

    def _overall(self) -> tuple[np.ndarray, ...]:
        """P(S) and the two limits on π (1 − π), then the same in float32. They are kept until the totals change."""
        if self._kept[0] is not self.totals:
            marginal = self.totals / (self.totals.sum() or 1)
            overall = (marginal * (1 - marginal))[:, None]
            limits = marginal, self.LOWEST_OVERLAP * overall, c.CLIP * overall + 1e-12
            self._kept = self.totals, (*limits, *(part.astype(np.float32) for part in limits))
        return self._kept[1]

    def at(self, batch: Batch) -> np.ndarray:
        """π at each row."""
        if self.by_stratum.probability.size:
            return self.by_stratum.probability.take(batch.stratum, axis=1)
        return self._predict(self.scale(batch.continuous), batch.stratum)

    def at_points(self, batch: Batch) -> PointSample:
        scores = self.scale(batch.continuous)
        if not self.by_stratum.probability.size:
            mix = self._odds(self._predict(scores, batch.stratum))
        else:
            probability, inverse, marginal = self.by_stratum
            mix = GroupShares(probability.take(batch.stratum, axis=1), inverse.take(batch.stratum, axis=1), marginal)
        member = batch.membership(len(self.totals))
        return PointSample(batch.weight, batch.total_rows, batch.total_weight, mix, member, batch.stratum, scores)

    def _odds(self, probability: np.ndarray) -> GroupShares:
        """Only the denominator is clipped: a clipped S − π would invent a gap where F holds a single group."""
        marginal, overlap, least = self._overall()[3 * (probability.dtype == np.float32) :][:3]
        variance = probability * (1 - probability)
        return GroupShares(probability, (variance > overlap) / np.maximum(variance, least), marginal)

    def _tabulate(self) -> None:
        if not (self.schema.continuous and self.READS_CONTINUOUS):
            strata = np.arange(self.schema.strata.size)
            probability = self._predict(np.zeros((0, len(strata)), np.float32), strata)
            self.by_stratum = self._odds(probability.astype(np.float64, order="C"))

    def start(self, batch: Batch, processes: Processes) -> None:
        """Take in the very first batch. There is no estimate yet to measure it with, so this takes a few rounds."""
        whole = Batch.join(processes.gather(batch)).counted()
        self._observe(whole)
        self._learn(self._measure(self.at_points(whole)), whole.total_rows)
        self._conclude(whole)
        self.steps = 1

    def fit(self, batch: Batch) -> None:
        self._observe(batch)
        self._fit(batch)
        self._conclude(batch)
        self.frozen = self.scale.frozen = True

    def _observe(self, batch: Batch) -> None:
        self.rows, self.totals = batch.total_rows, batch.totals(len(self.totals))
        self._start_scale(batch)

    def _start_scale(self, batch: Batch) -> None:
        if len(batch.continuous) and not self.scale.frozen:
            self.scale.add(self.scale.count(batch.continuous, batch.weights()))
            self.scale.refine(batch.continuous, batch.weights())

    def _conclude(self, batch: Batch) -> None:
        self._tabulate()
        self.distance, coverage = _summaries(self.at_points(batch))
        self.coverage = float(coverage[0])

    def measure(self, batch: Batch, sample: PointSample | None = None) -> Any:
        """Sums over this batch for `learn`, or None to skip it. `sample` is `at_points(batch)`, if that is at hand."""
        if self.steps >= c.EAGER_STEPS and self.rows > c.EAGER_ROWS and self.steps % c.LAZY_EVERY:
            return None
        sample = sample or self.at_points(batch)
        counts = self.scale.count(batch.continuous, batch.weights())
        return PropensitySums(batch.totals(len(self.totals)), counts, *_summaries(sample), self._measure(sample))

    def learn(self, batch: Batch, sums: Any, processes: Processes) -> None:
        self.steps += 1
        if sums is None:
            return
        self.rows, self.totals = self.rows + batch.total_rows, self.totals + sums.totals
        rate = min(1.0, batch.total_rows / min(self.rows, c.SUMMARY_ROWS))
        self.distance = self.distance + rate * (sums.distance - self.distance)
        self.coverage += rate * (float(sums.coverage[0]) - self.coverage)
        self.learn_scale(batch, sums.scale, processes)
        self._learn(sums.model, batch.total_rows)
        self._tabulate()

    def learn_scale(self, batch: Batch, counts: Any, processes: Processes) -> None:
        self.scale.add(counts)
        if self.steps > c.FIRST_KNOTS and self.scale.coarse():
            whole = Batch.join(processes.gather(batch))
            self.scale.refine(whole.continuous, whole.weights())


def _summaries(sample: PointSample) -> tuple[np.ndarray, np.ndarray]:
    share = sample.share()
    distance = (np.abs(sample.member - sample.mix.probability) * share).sum(1, dtype=np.float64)
    return distance, (sample.mix.inverse.any(0) * share).sum(keepdims=True)
