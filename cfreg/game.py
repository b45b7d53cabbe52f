"""Everything a regularizer has learnt: the schema, the propensity, and the target's adversary."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from . import propensity, targets
from ._runtime.alerts import warn
from .inputs import Batch, Schema
from .options import Options
from .ranks import Ranks
from .state import Stateful

_REVIEW_EVERY = 25  # steps between looks for things to warn about


class Game(Stateful):
    saved = ("propensity", "fitted", "steps", "rows", "warned")

    def __init__(self, schema: Schema, options: Options, ranks: Ranks) -> None:
        self.schema, self.options, self.ranks = schema, options, ranks
        self.propensity = propensity.build(schema, options)
        self.target: targets.Target | None = None  # built once the width of z is known
        self.fitted = False
        self.steps, self.rows = 0, 0.0
        self.warned: list[str] = []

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

    def fit(self, schema: Schema, batch: Batch) -> None:
        """Replace the propensity, and keep the adversary."""
        if self.target is not None:
            self.target.check_size(self.target.width, schema)
        fitted = propensity.build(schema, self.options)
        fitted.fit(batch)
        vars(self.propensity).update(vars(fitted))  # in place, because the target holds it too
        self.schema, self.fitted = schema, True
        if self.target is not None:
            self.target.resize(schema)

    def step(self, z: Tensor, batch: Batch, penalised: bool) -> None:
        """The adversary moves first, against the propensity that the penalty used."""
        assert self.target is not None
        if not batch.total_rows:
            return
        first = not self.propensity.rows
        if first:  # there was none to use
            self.propensity.update(replace(batch, cache={}), self.ranks)
            batch.cache.clear()
        self.target.step(z, batch, penalised)
        if not (first or self.fitted):
            self.propensity.update(batch, self.ranks)
        self.steps += 1
        self.rows += batch.total_rows
        if self.steps % _REVIEW_EVERY == 0:
            for name, message in (self._concerns() | self.target.concerns()).items():
                self.warn_once(name, message)

    def warn_once(self, name: str, message: str) -> None:
        if name not in self.warned:
            self.warned.append(name)
            warn(message)

    def _concerns(self) -> dict[str, str]:
        if self.steps < 50 or self.rows < max(2_000, 10 * self.schema.strata.size):
            return {}
        marginal = self.propensity.marginal()
        if (marginal > 0).sum() < 2:
            return {"groups": f"s has held a single group in {self.rows:,.0f} rows, so the penalty is 0."}
        coverage = self.propensity.coverage()
        unexplained = self.propensity.distance().sum() / (2 * marginal * (1 - marginal)).sum()
        if coverage >= 0.5 and unexplained >= 0.15:
            return {}
        return {
            "overlap": f"F nearly determines S: it explains {1 - unexplained:.0%} of it, and {coverage:.0%} of rows "
            "have anyone to be compared with (coverage). With so little overlap, fairness given F constrains almost "
            "nothing. Check that f holds no proxy for s, or use fewer or coarser columns."
        }

    def state(self) -> dict[str, Any]:
        target = self.target and {"width": self.target.width, **self.target.state()}
        return {"schema": self.schema.state(), "target": target, **super().state()}

    @classmethod
    def from_state(cls, state: dict[str, Any], options: Options, ranks: Ranks) -> "Game":
        game = cls(Schema.from_state(state["schema"]), options, ranks)
        game.restore(state)
        if state["target"] is not None:
            game.prepare(game.schema, state["target"]["width"]).restore(state["target"])
        return game
