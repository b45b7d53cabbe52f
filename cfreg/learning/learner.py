"""Everything a regularizer has learnt: the schema, the propensity, and the target's adversary."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from torch import Tensor

from .. import propensity, targets
from .._runtime.alerts import warn
from .._runtime.ranks import Ranks
from .._runtime.state import Stateful
from ..inputs import Batch, Options, Schema
from ..targets import Concern
from . import constants as c


def unknown_stats(options: Options) -> dict[str, float]:
    first, ratio = targets.TARGETS[options.target].statistic, {} if options.min_ratio is None else {"ratio": math.nan}
    return {first: math.nan, "weight": options.weight, "coverage": math.nan, **ratio}


class Learner(Stateful):
    saved = ("propensity", "fitted", "steps", "rows", "warned", "suspected", "validated")

    def __init__(self, schema: Schema, options: Options, ranks: Ranks) -> None:
        self.schema, self.options, self.ranks = schema, options, ranks
        self.propensity = propensity.build(schema, options)
        self.target: targets.Target | None = None  # built once the width of z is known
        self.fitted = self.validated = False
        self.steps, self.rows = 0, 0.0
        self.warned: list[str] = []
        self.suspected: dict[str, int] = {}  # each present concern, and the step since which it has lasted

    def prepare(self, schema: Schema, width: int) -> targets.Target:
        """Make room for this schema, and build the adversary if this is the first z."""
        if self.target is None or schema is not self.schema:
            kind = targets.TARGETS[self.options.target]
            kind.check_size(width, schema)
            self.schema = schema
            self.propensity.resize(schema)
            self.target = self.target or kind(width, self.propensity, self.options, self.ranks)
            self.target.resize(schema)
        return self.target

    def retune(self, options: Options) -> None:
        if self.target is not None:
            self.target.retune(options)
        self.options = options

    def fit(self, schema: Schema, batch: Batch) -> None:
        """Replace the propensity, and keep the adversary."""
        if self.target is not None:
            self.target.check_size(self.target.width, schema)
        fitted = propensity.build(schema, self.options)
        if self.steps and self.propensity.scale.linear:
            fitted.scale = self.propensity.scale
        fitted.fit(batch)
        self.schema, self.propensity, self.fitted = schema, fitted, True
        if self.target is not None:
            self.target.propensity = fitted
            self.target.resize(schema)

    def step(self, z: Tensor, batch: Batch, view: Any, alone: bool = False) -> None:
        """The adversary moves first, against the propensity that the penalty used. The two share one collective."""
        target, odds = self.target, self.propensity
        assert target is not None
        learning = not self.fitted
        if not odds.rows:  # there was none to use
            odds.start(batch, self.ranks)
            view, learning = None, False
        view = view or target.look(z, batch)
        sums, own = target.measure(z, view), odds.measure(batch, view.rows) if learning else None
        if not alone:
            self.ranks.add_up(sums, own)
        target.learn(view, sums)
        if learning:
            odds.learn(batch, own, self.ranks)
        self.steps += 1
        self.rows += batch.total_rows
        if self.steps % c.REVIEW_EVERY == 0 and not self.options.whole:
            self._review(chain(self.concerns(batch), target.concerns()))

    def stats(self) -> dict[str, float]:
        found = unknown_stats(self.options) | {"coverage": self.propensity.coverage}
        if self.target is not None:
            found |= self.target.progress() | {"weight": self.options.weight * self.target.strength()}
        return found

    def warn_once(self, name: str, message: str) -> None:
        if name not in self.warned:
            self.warned.append(name)
            warn(message)

    def _review(self, found: Iterator[Concern]) -> None:
        concerns = [concern for concern in found if not (self.validated and concern.name == "memorised")]
        self.suspected = {concern.name: self.suspected.get(concern.name, self.steps) for concern in concerns}
        for name, message, patience in concerns:
            if self.steps - self.suspected[name] >= patience:
                self.warn_once(name, message)

    def concerns(self, batch: Batch) -> Iterator[Concern]:
        odds = self.propensity
        if odds.scale.linear and "squeezed" not in self.warned and self.steps % (4 * c.REVIEW_EVERY) == 0:
            yield from self._squeezed(Batch.join(self.ranks.gather(batch)).continuous)
        enough = max(c.REVIEW_ROWS, c.REVIEW_ROWS_PER_STRATUM * self.schema.strata.size)
        if self.steps < c.REVIEW_STEPS or self.rows < enough:
            return
        marginal = odds.marginal()
        if (marginal > 0).sum() < 2:
            yield Concern("groups", f"s has held a single group in {self.rows:,.0f} rows, so the penalty is 0.")
            return
        if self.schema.probable:  # the target judges how much they say
            return
        unexplained = odds.distance.sum() / (2 * marginal * (1 - marginal)).sum()
        if odds.coverage < c.LEAST_COVERAGE or unexplained < c.LEAST_UNEXPLAINED:
            yield Concern(
                "overlap",
                f"F nearly determines S: it explains {1 - unexplained:.0%} of it, and {odds.coverage:.0%} of rows "
                "have anyone to be compared with (coverage). With so little overlap, fairness given F constrains "
                "almost nothing. Check that f holds no proxy for s, or use fewer or coarser columns.",
            )

    def _squeezed(self, columns: np.ndarray) -> Iterator[Concern]:
        """Release 1 scaled F by its mean and variance, which an outlier ruins."""
        for field, values, scores in zip(self.schema.continuous, columns, self.propensity.scale(columns), strict=True):
            distinct = scores[np.unique(values, return_index=True)[1]]
            if len(distinct) >= c.REVIEW_EVERY and np.ptp(np.quantile(distinct, [0.25, 0.75])) < c.SQUEEZED:
                yield Concern(
                    "squeezed",
                    f"This run comes from an earlier cfreg, whose scale for {field.title} was ruined by outliers. The "
                    "column is all but ignored, so stats() understates the gap. Carry on with a new regularizer.",
                )

    def state(self) -> dict[str, Any]:
        target = self.target and {"width": self.target.width, **self.target.state()}
        return {"schema": self.schema.state(), "target": target, **super().state()}

    @classmethod
    def from_state(cls, state: dict[str, Any], options: Options, ranks: Ranks) -> "Learner":
        learner = cls(Schema.from_state(state["schema"]), options, ranks)
        learner.restore(state)
        if state["target"] is not None:
            learner.prepare(learner.schema, state["target"]["width"]).restore(state["target"])
        return learner
