"""What every estimate of P(S | F) provides, and the running summaries of F and S that the adversaries share."""

import numpy as np

from ..inputs import Batch, Schema
from ..options import Options
from ..ranks import Ranks
from ..state import Stateful, padded

# A group has company at F if its π (1 − π) there is at least this part of what it is overall.
OVERLAP = 0.02
_SUMMARY_ROWS = 10_000
# P(S | F) does not move as the model trains, so once it has had this much, one batch in a few keeps it up.
_EAGER_STEPS, _EAGER_ROWS, _LAZY_EVERY = 300, 50_000, 5


class Scaler(Stateful):
    """Standardises the continuous columns by their running weighted moments."""

    saved = ("weight", "mean", "variance")

    def __init__(self, columns: int) -> None:
        self.weight, self.mean, self.variance = 0.0, np.zeros((columns, 1)), np.zeros((columns, 1))

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """(columns, n) in the user's units to (n, columns) float32, with wild values cut off."""
        deviation = np.sqrt(self.variance)
        constant = deviation <= 1e-12 * np.abs(self.mean)
        standard = (columns - self.mean) / np.where(constant, np.inf, deviation)
        return np.minimum(np.maximum(standard, -10), 10).T.astype(np.float32, order="C")

    def update(self, batch: Batch, ranks: Ranks) -> None:
        share = batch.share()
        if not self.weight:  # centre first, or a timestamp's variance is lost to rounding
            (self.mean,) = ranks.sum((batch.continuous * share).sum(1, keepdims=True))
        centred = batch.continuous - self.mean
        weighted = centred * share
        shift, square = ranks.sum(weighted.sum(1, keepdims=True), (weighted * centred).sum(1, keepdims=True))
        self.weight += batch.total_weight
        rate = batch.total_weight / self.weight
        self.mean = self.mean + rate * shift
        self.variance = np.maximum(self.variance + rate * (square - self.variance) - (rate * shift) ** 2, 0)


class Propensity(Stateful):
    """A subclass gives `_predict`, and `_learn` or `_fit` or both. Probabilities are laid out as (groups, n)."""

    saved: tuple[str, ...] = ("scaler", "steps", "rows", "_totals", "_distance", "_coverage")

    def __init__(self, schema: Schema, options: Options) -> None:
        self.schema = schema
        self.scaler = Scaler(len(schema.continuous))
        self.steps, self.rows = 0, 0.0
        self._totals, self._distance, self._coverage = np.zeros(0), np.zeros(0), 0.0

    def _predict(self, batch: Batch) -> np.ndarray:
        raise NotImplementedError

    def _learn(self, batch: Batch, ranks: Ranks) -> None:
        raise NotImplementedError

    def _fit(self, batch: Batch) -> None:
        raise NotImplementedError

    def resize(self, schema: Schema) -> None:
        self.schema = schema
        self._totals, self._distance = (padded(a, schema.groups.size) for a in (self._totals, self._distance))

    def __call__(self, batch: Batch) -> np.ndarray:
        if "propensity" not in batch.cache:
            batch.cache["propensity"] = self._predict(batch)
        return batch.cache["propensity"]

    def by_stratum(self) -> np.ndarray:
        """For a categorical F: (groups, strata)."""
        strata = np.arange(self.schema.strata.size)
        return self._predict(Batch(strata * 0, strata, np.empty((0, len(strata)))))

    def standardised(self, batch: Batch) -> np.ndarray:
        """The continuous columns, (n, columns)."""
        if "standardised" not in batch.cache:
            batch.cache["standardised"] = self.scaler(batch.continuous)
        return batch.cache["standardised"]

    def levels(self, batch: Batch) -> np.ndarray:
        """The categorical columns as level numbers, (n, columns)."""
        return self.schema.strata.members[batch.stratum]

    def design_matrix(self, batch: Batch) -> np.ndarray:
        """F for the user's own models: the standardised continuous columns, then one column per level."""
        one_hot = np.zeros((len(batch), self.schema.strata.levels), np.float32)
        np.put_along_axis(one_hot, self.levels(batch), 1, axis=1)
        return np.concatenate([self.standardised(batch), one_hot], axis=1)

    def membership(self, batch: Batch) -> np.ndarray:
        """S as one indicator per group, (groups, n)."""
        if "membership" not in batch.cache:
            batch.cache["membership"] = (batch.group == np.arange(self.schema.groups.size)[:, None]).astype(np.float32)
        return batch.cache["membership"]

    def marginal(self) -> np.ndarray:
        """P(S), (groups,)."""
        return self._totals / (self._totals.sum() or 1)

    def distance(self) -> np.ndarray:
        """E|S − π| of each group against the rest: the mean of equation 23's weights."""
        return self._distance

    def coverage(self) -> float:
        """The share of rows whose F is also found in another group."""
        return self._coverage

    def overlap(self, probability: np.ndarray) -> np.ndarray:
        """Where each group can be compared with the rest, (groups, n)."""
        marginal = self.marginal()[:, None]
        return probability * (1 - probability) > OVERLAP * marginal * (1 - marginal)

    def update(self, batch: Batch, ranks: Ranks) -> None:
        self.steps += 1
        if self.steps > _EAGER_STEPS and self.rows > _EAGER_ROWS and self.steps % _LAZY_EVERY:
            return
        self._observe(batch, ranks)
        self._learn(batch, ranks)
        self._summarise(batch, ranks)

    def fit(self, batch: Batch) -> None:
        self._observe(batch, Ranks.local())
        self._fit(batch)
        self._summarise(batch, Ranks.local())

    def _observe(self, batch: Batch, ranks: Ranks) -> None:
        (totals,) = ranks.sum(np.bincount(batch.group, batch.weight, len(self._totals)))
        self._totals = self._totals + totals
        self.rows += batch.total_rows
        if len(batch.continuous):
            self.scaler.update(batch, ranks)

    def _summarise(self, batch: Batch, ranks: Ranks) -> None:
        probability, share = self(batch), batch.share()
        distance, coverage = ranks.sum(
            (np.abs(self.membership(batch) - probability) * share).sum(1, dtype=np.float64),
            (self.overlap(probability).any(0) * share).sum(keepdims=True),
        )
        rate = min(1.0, batch.total_rows / min(self.rows, _SUMMARY_ROWS))
        self._distance = self._distance + rate * (distance - self._distance)
        self._coverage += rate * (float(coverage[0]) - self._coverage)
