"""The penalty on a model's outcomes. It steps one constraint for each attribute."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data import Batch, Batches, Cohort, Declared, Schema, encode_all
from ..data.each import described
from ..gaps import output_scale
from . import constants as c
from .constraint import Constraint
from .learner import HeldOut, Learner, Pricing, Stats
from .options import Options
from .propensity import Propensity
from .schedule import SINGLE_PROCESS, Schedule
from .summary import Summary
from .targets import TARGETS, Target
from .targets.base import Priced
from .thresholds import PATIENCE

SEARCH_EVERY, SEARCH_FACTOR = 32, 2.5  # Where the loss's scale cannot be seen: a factor of 1,000 in some 200 steps.


class Penalty(Learner):
    """Each row pays the sum of the constraints' prices for its outcome. z is (width, n)."""

    statistic, corrects_propensity = "gap", True
    constraints: dict[str, Constraint]
    target: Target

    @classmethod
    def on(
        cls, cohort: Cohort, declared: Declared, options: Options, schedule: Schedule, width: int = 1
    ) -> "tuple[Penalty, Batches]":
        """For a set of rows that is all at hand."""
        cohort.require_groups()
        encoded = {name: encode_all(rows, declared) for name, rows in cohort.attributes.items()}
        schemas, batches = {name: e[0] for name, e in encoded.items()}, {name: e[1] for name, e in encoded.items()}
        (penalty := cls(options, schedule)).fit(list(schemas), schemas, batches)
        penalty.width, whole = width, Batches.of(batches, cohort.everyone)
        return penalty.restarted(options, whole), whole

    def with_rows(self, own: Batches, cohort: Cohort) -> "tuple[Penalty, Batches]":
        """Other rows, encoded, and a penalty that knows their labels too. `own` are those that it was fitted on."""
        schemas, parts = self.schemas, {}
        for name in self.names:
            if name not in cohort.attributes:
                raise ValueError(f"The held-out rows lack {described(name)}.")
            schemas[name], parts[name] = encode_all(cohort.attributes[name], Declared(), schemas[name])
            if not parts[name].comparable(schemas[name].groups.size):
                raise ValueError(f"The held-out rows must hold two or more groups of {described(name)}.")
        batches, sizes = Batches.of(parts, cohort.everyone), [(s.groups.size, s.strata.size) for s in schemas.values()]
        if sizes == [(s.groups.size, s.strata.size) for s in self.schemas.values()]:
            return self, batches
        (grown := Penalty(self.options, self.schedule)).width = self.width
        grown.fit(self.names, schemas, {name: Batch.join([own.parts[name], parts[name]]) for name in parts})
        return grown.restarted(self.options, batches), batches

    def new_target(self, z: np.ndarray, batches: Batches) -> Target:
        """One whose running figures are those of this z alone."""
        target = type(self.target)(self.width, self.options, self.schedule)
        if not target.started:
            target.start(z, batches.weight, batches.total_rows, SINGLE_PROCESS)
        return target

    def restarted(self, options: Options, batches: Batches) -> "Penalty":
        """With these fitted propensities, and constraints that have learnt nothing."""
        penalty = Penalty(options, self.schedule)
        penalty.propensities = self.propensities
        penalty.prepare(self.names, self.schemas, self.width or 1)
        for name, batch in batches.parts.items():
            penalty.constraints[name].calibrate(batch)
        return penalty

    def check_size(self, width: int, schemas: Mapping[str, Schema]) -> None:
        for schema in schemas.values() if width else ():
            Constraint.check_size(TARGETS[str(self.options.target)].kind_of(width).outputs, schema)

    def prepare(self, names: list[str], schemas: Mapping[str, Schema], width: int) -> None:
        if not self.width:
            self.target = TARGETS[str(self.options.target)](width, self.options, self.schedule)
            self._scale = output_scale(self.target.kind.outputs, self.target.kind.distance)
        super().prepare(names, schemas, width)

    def _constraint(self, found: Propensity) -> Constraint:
        return Constraint(found, self.target.kind, self.options, self.schedule)

    def retune(self, options: Options) -> None:
        if self.width:
            self.target.retune(options)
        for constraint in self.constraints.values():
            constraint.retune(options.budget)
            if options.threshold != self.options.threshold:
                constraint.recent.forget()
        self.options = options

    def price_batch(self, z: Any, batches: Batches, factor: float) -> Pricing:
        """Each attribute's gap is a mean over the rows whose group it knows, so each has its own share of a row."""
        target, parts = self.target, {}
        factor *= target.unit
        price: Any = None
        coefficient: Any = None
        for name, batch in batches.parts.items():
            constraint = self.constraints[name]
            own, parts[name] = constraint.tabulator.price(batch, constraint.controller)
            weighted = own * (factor * self._scale * batch.share())
            if batch.keep is not None:
                own, weighted = _spread(np.array([own, weighted]), batch.keep, batches.size)
            price, coefficient = (own, weighted) if price is None else (price + own, coefficient + weighted)
        if price is None:
            price = coefficient = np.zeros((target.kind.outputs, batches.size))
        if target.common is not None:
            coefficient = coefficient + target.common * (factor / (self._relative() or 1) * batches.share())
        return Pricing(batches, parts, target.terms(price, coefficient), price)

    def slope(self, z: np.ndarray, pricing: Pricing) -> tuple[Any, np.ndarray]:
        """The penalty, and its derivative by z."""
        terms = [term if isinstance(term, float) else term.astype(z.dtype, copy=False) for term in pricing.terms]
        if pricing.finite(z):
            return self.target.surrogate(np, z, *terms)
        with np.errstate(all="ignore"):  # a z that has overflowed gives NaN, and a GradScaler then skips the step
            return self.target.surrogate(np, z, *terms)

    def step(self, z: np.ndarray, pricing: Pricing, also: Any = None) -> None:
        batches, target, processes, constraints = pricing.batches, self.target, self.processes, self.constraints
        if self.start(batches):
            pricing = self.price_batch(z, batches, 0.0)
        z, weight = pricing.usable(z)
        if not target.started:
            target.start(z, weight, batches.total_rows, processes)
        outcome, learns, alone = target.hard(z), self.schedule.learns(self.steps), processes.size == 1
        sums, slow = {}, {}
        for name, batch in batches.parts.items():
            own, own_weight = (outcome, weight) if batch.keep is None else _kept(outcome, weight, batch.keep)
            due = learns or constraints[name].overdue
            if alone and weight is None:
                constraints[name].add(batch, (*pricing.parts[name], own))
            else:
                sums[name] = constraints[name].sums(batch, pricing.parts[name], own, own_weight)
            if due:
                slow[name] = constraints[name].measure(batch, self.steps)
        figures = target.sums(z, weight, Priced(self.steps, pricing.price, self._price_effect))
        if not alone:
            processes.add_up(*sums.values(), *slow.values(), figures, also)
        for name, own_sums in sums.items():
            constraints[name].add(batches.parts[name], sums=own_sums)
        if slow:
            self._learn(batches, slow)
        if figures is not None:
            target.update(figures, batches.total_rows)
        self.steps, self.rows = self.steps + 1, self.rows + batches.total_rows

    def _price_effect(self) -> float:
        return self._relative() * self.strength.followed()

    def _relative(self) -> float:
        """The weight in force, over the scale of the loss."""
        return self.weight() / (self.strength.scale or self.strength.boost)

    def _learn(self, batches: Batches, sums: dict[str, Any]) -> None:
        target, options = self.target, self.options
        bound: float | None = c.BOUND if target.common is None else c.RARE_BOUND
        if options.budget and target.unit and options.weight != 0:
            bound = None
        for name, own in sums.items():
            self.constraints[name].controller.given_label = self.label_check.holds_label
            self.constraints[name].learn(batches.parts[name], own, bound, target.unit, self.processes)
        if options.weight is None and (self.steps + 1) % SEARCH_EVERY == 0:
            self._search()

    def _search(self) -> None:
        """Move the weight, in the two cases in which the loss's scale does not settle it.

        A compiled step hides the loss's gradient. The weight is then right if the prices are of about one logit.
        And where F holds the label, the prices are kept low. That must not leave a wide gap open, as it would if S all
        but gives the label away. Gaps that are opposed do not count, since closing those costs the ranking.
        """
        each, hidden = self.constraints.values(), self.strength.hidden
        if hidden and self.options.budget:
            strong, weak = False, any(own.controller.bound.max() > c.HIGHEST / 2 for own in each)
        elif hidden:
            largest = max(own.controller.largest() for own in each)
            strong, weak = largest < 0.2, largest > 1 and any(own.table(True).beyond_chance().any() for own in each)
        elif self.label_check.holds_label and self.steps > PATIENCE:
            tables = [table for own in each if not (table := own.table()).opposed()]
            gap = max((table.beyond_chance().max() for table in tables), default=0) - (self.options.max_gap or 0)
            strong, weak = gap <= 0, gap * self.strength.boost > c.WIDE_GAP and not self.options.min_ratio
        else:
            return
        self.strength.multiply_boost(SEARCH_FACTOR ** (weak - strong / 2), 1.0, c.MOST_BOOST)

    def gradient_sizes(self, xp: Any, z: Any, gradient: Any) -> tuple[Any, Any, Any]:
        return self.target.gradient_sizes(xp, z, gradient)

    def _reference_scale(self) -> float:
        return self.target.reference_scale

    def overlap(self, name: str) -> tuple[float, np.ndarray]:
        return self.constraints[name].tabulator.overlap() if name in self.constraints else super().overlap(name)

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> HeldOut:
        if not self.target.started:
            self.target.start(z, batches.weight, batches.total_rows, SINGLE_PROCESS)
        if steer:
            self.target.follow(z, batches.weight)
        outcome, found, bounds = self.target.hard(z), {}, dict.fromkeys(self.names, (math.nan, math.nan))
        for name, batch in batches.parts.items():
            theirs = outcome if batch.keep is None else outcome[:, batch.keep]
            summary, chance = self.constraints[name].hold_out(batch, theirs, steer)
            found[name], bounds[name] = self.figures(summary), chance.bounds(summary)
        gaps, ratios = np.array(list(bounds.values())).T
        return HeldOut(self.worst(found), (float(gaps.max()) * self.target.unit, float(ratios.min())))

    def _progress(self, name: str) -> Stats:
        constraint = self.constraints[name]
        weight = self.weight() * (float(constraint.controller.bound.max()) if self.options.budget else 1.0)
        return self.figures(constraint.summary()) | {"weight": weight}

    def figures(self, found: Summary) -> Stats:
        ratio = {} if self.options.min_ratio is None else {"ratio": found.ratio()}
        return {"gap": float(found.gaps.max()) * self.target.unit, **ratio}

    def threshold(self) -> Any:
        return self.target.threshold() if self.width else self.options.threshold

    def state(self) -> dict[str, Any]:
        return super().state() | {"target": self.target.state() if self.width else None}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if self.width:
            self.target.restore(state["target"])


def _kept(outcome: np.ndarray, weight: np.ndarray | None, keep: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return outcome.take(keep, axis=1), None if weight is None else weight[keep]


def _spread(values: np.ndarray, keep: np.ndarray, size: int) -> np.ndarray:
    """With zeros for the rows that were not kept."""
    spread = np.zeros((*values.shape[:-1], size))
    spread[..., keep] = values
    return spread
