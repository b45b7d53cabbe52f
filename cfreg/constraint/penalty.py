"""The one driver of a step. It holds a list of constraints, one for each attribute."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..data import Batch, Batches, Cohort, Declared, Schema, encode_all
from ..data.each import described
from ..storage.stateful import Stateful
from . import constants as c
from . import propensity
from .constraint import Constraint
from .controller import Goal, Multiplier, Prices
from .options import Options
from .pace import ALONE, Pace, Processes
from .space import Summary
from .strength import Strength
from .targets import TARGETS, Target
from .targets.base import Priced

Stats = dict[str, float]
Z_LIMIT = 1e15  # a larger z counts as non-finite, since its square soon would be


@dataclass(slots=True)
class Quote:
    """What pricing a batch worked out, and its step needs again."""

    batches: Batches
    parts: dict[str, Any]  # for each attribute. Each has the `sample` that it was made from
    terms: tuple[Any, ...] = ()  # of the target's surrogate
    price: Any = None  # (outputs, n) all the attributes' together
    checked: bool | None = None

    def finite(self, z: np.ndarray) -> bool:
        """Of the z that is being priced."""
        if self.checked is None:
            self.checked = float(np.vdot(z, z)) < Z_LIMIT**2
        return self.checked

    def usable(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """z and the rows' weights. Rows that have overflowed get a weight of 0, so nothing is learnt from them."""
        if self.finite(z):
            return z, self.batches.weight
        good = (np.abs(z) < Z_LIMIT).all(0)
        return np.where(good, z, 0), good * (1.0 if self.batches.weight is None else self.batches.weight)


class HeldOut(NamedTuple):
    """The figures of a whole held-out set."""

    stats: Stats
    bounds: tuple[float, ...] = ()  # the most gap and the least ratio, with room for their sampling error

    def within(self, goal: Goal) -> bool:
        gap, ratio = self.bounds or (math.nan, math.nan)
        return (goal.max_gap is None or gap <= goal.max_gap) and (goal.min_ratio is None or ratio >= goal.min_ratio)

    def named(self) -> Stats:
        return {f"validation_{name}": value for name, value in self.stats.items()}


class Learner(Stateful):
    """Keeps each attribute's labels and propensity. A subclass says what plays against the model."""

    saved = ("names", "steps", "rows", "strength")
    statistic: str  # the name of its main figure

    def __init__(self, options: Options, pace: Pace | None = None, processes: Processes = ALONE) -> None:
        self.options, self.pace, self.processes = options, pace or Pace.loop(), processes
        self.names: list[str] = []  # of all the attributes. The two dicts have those that were known for some row
        self.propensities: dict[str, propensity.Propensity] = {}
        self.constraints: dict[str, Any] = {}
        self.width = self.steps = 0  # the width of z is known from the first batch on
        self.rows, self.strength = 0.0, Strength()

    @property
    def schemas(self) -> dict[str, Schema]:
        return {name: found.schema for name, found in self.propensities.items()}

    @property
    def playing(self) -> dict[str, Schema]:
        """The schemas of the attributes whose constraints can price a row."""
        return {name: found.propensity.schema for name, found in self.constraints.items() if found.propensity.rows}

    @property
    def fitted(self) -> bool:
        return any(found.frozen for found in self.propensities.values())

    def weight(self) -> float:
        """The one in force."""
        if self.options.weight is not None:
            return self.options.weight
        scale = self.strength.scale
        return self.strength.boost * (scale / force if scale and (force := self._force()) else 1.0)

    def reads(self) -> bool:
        """This step reads sums that may be on a device."""
        return True

    def check_size(self, width: int, schemas: Mapping[str, Schema]) -> None:
        """Refuse more levels and groups than can be held."""

    def prepare(self, names: list[str], schemas: Mapping[str, Schema], width: int) -> None:
        """Make room for these labels, and for a z of this width."""
        self.check_size(width, schemas)
        self.names, self.width = self.names or names, width
        for name, schema in schemas.items():
            if name not in self.propensities:
                self.propensities[name] = propensity.build(schema, self.options)
            if name not in self.constraints or schema is not self.propensities[name].schema:
                self.propensities[name].frozen &= schema is self.propensities[name].schema  # new labels are learnt
                self.propensities[name].resize(schema)
                if name not in self.constraints:
                    self.constraints[name] = self._constraint(self.propensities[name])
                self.constraints[name].resize(schema)

    def fit(self, names: list[str], schemas: Mapping[str, Schema], batches: Mapping[str, Batch]) -> None:
        """Estimate each propensity from a whole set and freeze it. What the constraints have learnt is kept."""
        for name in names:
            if name not in batches or not batches[name].comparable(schemas[name].groups.size):
                held = "a single group" if name in batches else "no known group"
                raise ValueError(
                    f"{described(name)} holds {held}, so there is nobody to compare. It needs two or more."
                )
        self.check_size(self.width, schemas)
        # Each attribute needs an estimator of its own. A single one's is the user's, and is fitted in place.
        own = (
            [self.options]
            if len(names) == 1
            else [replace(self.options, propensity=deepcopy(self.options.propensity)) for _ in names]
        )
        fitted = {name: propensity.build(schemas[name], options) for name, options in zip(names, own, strict=True)}
        for name, found in fitted.items():
            if self.steps and name in self.propensities:  # the adversary has learnt its functions of F on that scale
                found.scale = self.propensities[name].scale
            found.fit(batches[name])
        self.names, self.propensities = self.names or names, fitted
        for name, constraint in self.constraints.items():
            constraint.propensity = fitted[name]
            constraint.resize(schemas[name])

    def retune(self, options: Options) -> None:
        """The user has assigned an option. Refuse it, or take it up."""
        self.options = options

    def step(self, z: Any, quote: Quote, also: Any = None) -> None:
        """The constraints move first, against the propensity that priced the batch. All share one collective.

        `also` holds more sums to add up in it.
        """
        batches, processes = quote.batches.parts, self.processes
        learning, new = {}, False
        for name, batch in batches.items():
            if not (found := self.propensities[name]).rows:  # there was no propensity to use
                found.start(batch, processes)
                new = True
            elif not found.frozen:
                learning[name] = found.measure(batch, quote.parts[name].sample)
        if new:
            quote = self.quote(z, quote.batches, 0.0)
        sums = self._sums(z, quote)
        processes.add_up(sums, tuple(learning.values()), also)
        self._update(quote, sums)
        for name, own in learning.items():
            self.propensities[name].learn(batches[name], own, processes)
        self.steps, self.rows = self.steps + 1, self.rows + quote.batches.total_rows
        self._adapt()

    def stats(self) -> Stats:
        found: dict[str, Stats] = {name: {"coverage": p.coverage} for name, p in self.propensities.items()}
        for name in self.constraints:
            found[name] |= self._progress(name)
        return self.worst(found, {"weight": self.weight(), "coverage": math.nan})

    def worst(self, found: Mapping[str, Stats], unknown: Stats | None = None) -> Stats:
        """The worst attribute's figures, and under `Each` every attribute's own."""
        ratio = {} if self.options.min_ratio is None else {"ratio": math.nan}
        unknown = {self.statistic: math.nan, **(unknown or {}), **ratio}
        each = {name: unknown | found.get(name, {}) for name in self.names or [""]}
        worst = {
            key: float((np.min if key in ("ratio", "coverage") else np.max)([own[key] for own in each.values()]))
            for key in unknown
        }
        return worst | {f"{key}/{name}": value for name, own in each.items() if name for key, value in own.items()}

    def state(self) -> dict[str, Any]:
        attributes = [
            {
                "name": name,
                "schema": found.schema.state(),
                "propensity": found.state(),
                "constraint": self.constraints[name].state() if name in self.constraints else None,
            }
            for name, found in sorted(self.propensities.items())
        ]
        return super().state() | {"width": self.width, "attributes": attributes}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        for saved in state["attributes"]:
            found = self.propensities[saved["name"]] = propensity.build(
                Schema.from_state(saved["schema"]), self.options
            )
            found.restore(saved["propensity"])
        if state["width"]:
            self.prepare(self.names, self.schemas, state["width"])
            for saved in state["attributes"]:
                if saved["constraint"] is not None:
                    self.constraints[saved["name"]].restore(saved["constraint"])

    def threshold(self) -> Any:
        return self.options.threshold

    def quote(self, z: Any, batches: Batches, factor: float) -> Quote:
        """Price these rows, for a penalty times `factor`. Changes no state."""
        raise NotImplementedError

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> HeldOut:
        """With `steer`, its figures are the ones to improve from now on."""
        raise NotImplementedError

    def centred(self, z: Any) -> Any:
        """A copy of a tensor of (n, width), as `pull` needs it."""
        return z.clone()

    def pull(self, xp: Any, z: Any, gradient: Any) -> tuple[Any, Any, Any]:
        """For each row of (width, n): the size of a loss's gradient, its signed part, and the usual loss's size."""
        raise NotImplementedError

    def _force(self) -> float:
        """The scale of the loss that a weight of 1 suits."""
        raise NotImplementedError

    def _adapt(self) -> None:
        """After a step, find the strength that the penalty needs."""

    def _constraint(self, found: propensity.Propensity) -> Any:
        raise NotImplementedError

    def _sums(self, z: Any, quote: Quote) -> Any:
        """Arrays of sums over the rows of z, which may hold non-finite ones."""

    def _update(self, quote: Quote, sums: Any) -> None:
        raise NotImplementedError

    def _progress(self, name: str) -> Stats:
        """One attribute's figures over recent batches."""
        raise NotImplementedError


class Penalty(Learner):
    """Each row pays the sum of the constraints' prices for its outcome. z is (width, n)."""

    statistic = "gap"
    constraints: dict[str, Constraint]
    target: Target

    @classmethod
    def on(
        cls, cohort: Cohort, declared: Declared, options: Options, pace: Pace, width: int = 1
    ) -> "tuple[Penalty, Batches]":
        """For a set of rows that is all at hand."""
        cohort.require_groups()
        encoded = {name: encode_all(rows, declared) for name, rows in cohort.attributes.items()}
        schemas, batches = {name: e[0] for name, e in encoded.items()}, {name: e[1] for name, e in encoded.items()}
        (penalty := cls(options, pace)).fit(list(schemas), schemas, batches)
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
        (grown := Penalty(self.options, self.pace)).width = self.width
        grown.fit(self.names, schemas, {name: Batch.join([own.parts[name], parts[name]]) for name in parts})
        return grown.restarted(self.options, batches), batches

    def new_target(self, z: np.ndarray, batches: Batches) -> Target:
        """One whose running figures are those of this z alone."""
        target = type(self.target)(self.width, self.options, self.pace)
        if not target.started:
            target.start(z, batches.weight, batches.total_rows, ALONE)
        return target

    def restarted(self, options: Options, batches: Batches) -> "Penalty":
        """With these fitted propensities, and constraints that have learnt nothing."""
        penalty = Penalty(options, self.pace)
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
            self.target = TARGETS[str(self.options.target)](width, self.options, self.pace)
        super().prepare(names, schemas, width)

    def _constraint(self, found: propensity.Propensity) -> Constraint:
        pace = self.target.paced(self.pace) if self.pace.memory else self.pace
        return Constraint(found, self.target.kind, self.options, pace)

    def retune(self, options: Options) -> None:
        if self.width:
            self.target.retune(options)
        for controller in (constraint.controller for constraint in self.constraints.values()):
            if options.threshold != self.options.threshold:
                controller.space.seen = 0.0
            controller.rest(controller.resting[0] & (options.weight is None and not options.goal))
            if bool(options.goal) != bool(self.options.goal):
                controller.multiplier = Multiplier(controller.space.gaps_count, options.goal)
        self.options = options

    def quote(self, z: Any, batches: Batches, factor: float) -> Quote:
        factor *= self.target.unit
        parts = {name: self.constraints[name].price(batch, factor) for name, batch in batches.parts.items()}
        price, charge = self._totals(batches, list(parts.values()))
        if (common := self.target.common) is not None:
            charge = charge + common * (factor / (self._relative() or 1) * batches.share())
        return Quote(batches, parts, self.target.terms(price, charge, self.steps), price)

    def _totals(self, batches: Batches, parts: list[Prices]) -> Any:
        """Each attribute's prices and charges, added up over all the rows."""
        if len(parts) == 1 and parts[0].price.shape[1] == batches.size:
            return parts[0].price, parts[0].charge
        totals = np.zeros((2, self.target.kind.outputs, batches.size))
        for batch, part in zip(batches.parts.values(), parts, strict=True):
            totals[..., slice(None) if batch.keep is None else batch.keep] += part.price, part.charge
        return totals

    def slope(self, z: np.ndarray, quote: Quote) -> tuple[Any, np.ndarray]:
        """The penalty, and its derivative by z."""
        terms = [term if isinstance(term, float) else term.astype(z.dtype, copy=False) for term in quote.terms]
        if quote.finite(z):
            return self.target.surrogate(np, z, *terms)
        with np.errstate(all="ignore"):  # a z that has overflowed gives NaN, and a GradScaler then skips the step
            return self.target.surrogate(np, z, *terms)

    def _sums(self, z: np.ndarray, quote: Quote) -> tuple[Any, Any]:
        z, weight = quote.usable(z)
        if not self.target.started:
            self.target.start(z, weight, quote.batches.total_rows, self.processes)
        outcome, sums = self.target.hard(z), []
        for name, batch in quote.batches.parts.items():
            theirs = (outcome, weight) if batch.keep is None else _kept(outcome, weight, batch.keep)
            sums.append(self.constraints[name].sums(quote.parts[name], *theirs))
        return tuple(sums), self.target.sums(z, weight, Priced(self.steps, quote.price, self._push))

    def _push(self) -> float:
        """Two groups' prices each count the gap, so together they push twice as hard as one."""
        return self._relative() * self.strength.followed() / 2

    def _relative(self) -> float:
        """The weight in force, over the scale of the loss."""
        return self.weight() / (self.strength.scale or self.strength.boost)

    def _update(self, quote: Quote, sums: tuple[Any, Any]) -> None:
        target, goal = self.target, self.options.goal
        if not target.unit or self.options.weight == 0:  # at weight 0 the multiplier would only wind up
            goal = Goal()
        elif target.unit != 1 and goal.max_gap:
            goal = goal._replace(max_gap=goal.max_gap / target.unit)
        for (name, prices), own in zip(quote.parts.items(), sums[0], strict=True):
            self.constraints[name].update(prices, own, goal, target.gain, target.headroom)
        if sums[1] is not None:
            target.update(sums[1], quote.batches.total_rows)

    def pull(self, xp: Any, z: Any, gradient: Any) -> tuple[Any, Any, Any]:
        return self.target.pull(xp, z, gradient)

    def _force(self) -> float:
        return self.target.force

    def _adapt(self) -> None:
        if self.steps % c.PRESS_EVERY or self.options.weight is not None or not self.strength.trains:
            return
        if self.strength.peak and self.strength.boost == 1 and not self.pace.due(self.steps, c.PRESS_EVERY):
            return
        goal, seen = self.options.goal, bool(self.strength.peak)
        for constraint in () if goal else self.constraints.values():
            constraint.rest()
        most = 1.0 if goal else c.CAP / self.target.headroom
        if most > 1 or not seen or self.strength.boost != 1:
            slack = c.CAP if seen and not self.target.keeps_boost else c.SLACK
            needs = max(each.needs(goal, slack, seen * self.strength.boost) for each in self.constraints.values())
            self.strength.press((c.PRESS if seen else c.SEARCH) ** (needs * c.PRESS_EVERY), 1.0, most)

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> HeldOut:
        if not self.target.started:
            self.target.start(z, batches.weight, batches.total_rows, ALONE)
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
        controller = self.constraints[name].controller
        weight = self.weight() * float(controller.multiplier.value.max())
        return self.figures(controller.space.summary()) | {"weight": weight}

    def figures(self, found: Summary) -> Stats:
        ratio = {} if self.options.min_ratio is None else {"ratio": float(found.ratios().min())}
        return {"gap": float(found.gaps().max()) * self.target.unit, **ratio}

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
