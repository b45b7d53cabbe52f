"""What every estimate of P(S | F) provides. It turns an encoded batch into the rows that the adversaries play on."""

from typing import Any, NamedTuple

import numpy as np

from .._runtime.ranks import Ranks
from .._runtime.state import Stateful, padded
from ..core import Odds, PointRows, StratumRows
from ..inputs import Batch, Options, Schema
from . import constants as c
from .scale import Scale


class Sums(NamedTuple):
    totals: np.ndarray  # (groups,) weight
    scale: tuple[np.ndarray, ...] | None
    distance: np.ndarray
    coverage: np.ndarray
    model: Any


class Propensity(Stateful):
    """A subclass gives `_predict` and `_fit`, and to learn from batches `_measure` and `_learn`.

    Probabilities are laid out as (groups, n).
    """

    saved: tuple[str, ...] = ("scale", "steps", "rows", "totals", "distance", "coverage", "by_stratum")
    LOWEST_OVERLAP = c.OVERLAP
    portable = True  # it can predict from its saved state alone

    def __init__(self, schema: Schema, options: Options) -> None:
        self.schema, self.scale = schema, Scale(len(schema.continuous))
        self.steps, self.rows, self.totals = 0, 0.0, np.zeros(0)
        self.distance = np.zeros(0)  # E|S − π| of each group against the rest: the mean of equation 23's weights
        self.coverage = 0.0  # the share of rows whose F is also found in another group
        self.by_stratum = Odds(np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0))  # for a categorical F

    def _predict(self, scores: np.ndarray, stratum: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _fit(self, batch: Batch) -> None:
        raise NotImplementedError

    def _measure(self, rows: PointRows) -> Any:
        """Sums over the rows for `_learn`."""

    def _learn(self, sums: Any, count: float) -> None:
        raise NotImplementedError

    def resize(self, schema: Schema) -> None:
        self.schema, groups = schema, schema.groups.size
        self.totals, self.distance = padded(self.totals, groups), padded(self.distance, groups)
        strata = 0 if schema.continuous else schema.strata.size
        *tables, marginal = self.by_stratum
        self.by_stratum = Odds._make([*(padded(table, groups, strata) for table in tables), padded(marginal, groups)])

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if self.rows and not self.by_stratum.probability.size and self.portable:  # release 1 saved no table
            self._tabulate()

    def marginal(self) -> np.ndarray:
        return self.totals / (self.totals.sum() or 1)

    def in_strata(self, batch: Batch) -> StratumRows:
        odds = self.by_stratum
        cells = batch.cells(*odds.probability.shape)
        return StratumRows(batch.weight, batch.total_rows, batch.total_weight, odds, cells)

    def at_points(self, batch: Batch) -> PointRows:
        scores = self.scale(batch.continuous)
        if len(scores):
            odds = self._odds(self._predict(scores, batch.stratum))
        else:
            probability, inverse, marginal = self.by_stratum
            odds = Odds(probability.take(batch.stratum, axis=1), inverse.take(batch.stratum, axis=1), marginal)
        member = batch.membership(len(self.totals))
        return PointRows(batch.weight, batch.total_rows, batch.total_weight, odds, member, batch.stratum, scores)

    def _odds(self, probability: np.ndarray) -> Odds:
        """Only the denominator is clipped: a clipped S − π would invent a gap where F holds a single group."""
        marginal = self.marginal().astype(probability.dtype)
        overall, variance = (marginal * (1 - marginal))[:, None], probability * (1 - probability)
        overlap = variance > self.LOWEST_OVERLAP * overall
        return Odds(probability, overlap / np.maximum(variance, c.CLIP * overall + 1e-12), marginal)

    def _tabulate(self) -> None:
        if not self.schema.continuous:
            strata = np.arange(self.schema.strata.size)
            probability = self._predict(np.zeros((0, len(strata)), np.float32), strata)
            self.by_stratum = self._odds(probability.astype(np.float64, order="C"))

    def start(self, batch: Batch, ranks: Ranks) -> None:
        """Take in the very first batch. There is no estimate yet to measure it with, so this takes a few rounds."""
        whole = Batch.join(ranks.gather(batch)).counted()
        self._observe(whole)
        rows = self.at_points(whole)
        self._learn(self._measure(rows), whole.total_rows)
        self._conclude(whole)
        self.steps = 1

    def fit(self, batch: Batch) -> None:
        self._observe(batch)
        self._fit(batch)
        self._conclude(batch)

    def _observe(self, batch: Batch) -> None:
        self.rows, self.totals = batch.total_rows, batch.totals(len(self.totals))
        if len(batch.continuous) and not self.scale.linear:
            self.scale.add(self.scale.count(batch.continuous, batch.weights()))
            self.scale.refine(batch.continuous, batch.weights())

    def _conclude(self, batch: Batch) -> None:
        self._tabulate()
        self.distance, coverage = _summaries(self.at_points(batch))
        self.coverage = float(coverage[0])

    def measure(self, batch: Batch, rows: Any) -> Any:
        """Sums over this batch for `learn`, or None to skip it. `rows` is what the target made of the batch."""
        if self.steps >= c.EAGER_STEPS and self.rows > c.EAGER_ROWS and self.steps % c.LAZY_EVERY:
            return None
        rows = rows if isinstance(rows, PointRows) and rows.chances is None else self.at_points(batch)
        counts = self.scale.count(batch.continuous, batch.weights())
        return Sums(batch.totals(len(self.totals)), counts, *_summaries(rows), self._measure(rows))

    def learn(self, batch: Batch, sums: Any, ranks: Ranks) -> None:
        self.steps += 1
        if sums is None:
            return
        self.rows, self.totals = self.rows + batch.total_rows, self.totals + sums.totals
        rate = min(1.0, batch.total_rows / min(self.rows, c.SUMMARY_ROWS))
        self.distance = self.distance + rate * (sums.distance - self.distance)
        self.coverage += rate * (float(sums.coverage[0]) - self.coverage)
        self.scale.add(sums.scale)
        if self.steps > c.FIRST_KNOTS and self.scale.coarse():
            whole = Batch.join(ranks.gather(batch))
            self.scale.refine(whole.continuous, whole.weights())
        self._learn(sums.model, batch.total_rows)
        self._tabulate()


def _summaries(rows: PointRows) -> tuple[np.ndarray, np.ndarray]:
    share = rows.share()
    distance = (np.abs(rows.member - rows.odds.probability) * share).sum(1, dtype=np.float64)
    return distance, (rows.odds.inverse.any(0) * share).sum(keepdims=True)
