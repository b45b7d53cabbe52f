"""The one driver of a step. It holds a list of constraints, one for each attribute."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data import Batch, Batches, Cohort, Declared, Schema, encode_all
from ..data.each import described
from ..storage.stateful import Stateful
from . import propensity
from .constraint import Constraint
from .controller import Goal, Multiplier
from .options import Options
from .pace import ALONE, Pace, Processes
from .space import Summary
from .targets import TARGETS, Target

Stats = dict[str, float]
Z_LIMIT = 1e15  # a larger z counts as non-finite, since its square soon would be


@dataclass(slots=True)
class Quote:
    """What pricing a batch worked out, and its step needs again."""

    batches: Batches
    parts: dict[str, Any]  # for each attribute. Each has the `sample` that it was made from
    terms: tuple[Any, ...] = ()  # of the target's surrogate


class Learner(Stateful):
    """Keeps each attribute's labels and propensity. A subclass says what plays against the model."""

    saved = ("names", "steps", "rows")
    statistic: str  # the name of its main figure

    def __init__(self, options: Options, pace: Pace | None = None, processes: Processes = ALONE) -> None:
        self.options, self.pace, self.processes = options, pace or Pace.batches(), processes
        self.names: list[str] = []  # of all the attributes. The two dicts have those that were known for some row
        self.propensities: dict[str, propensity.Propensity] = {}
        self.constraints: dict[str, Any] = {}
        self.width = self.steps = 0  # the width of z is known from the first batch on
        self.rows = 0.0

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
        if new := [name for name in batches if not self.propensities[name].rows]:  # there was no propensity to use
            for name in new:
                self.propensities[name].start(batches[name], processes)
            quote = self.quote(z, quote.batches, 0.0)
        learning = {
            name: found.measure(batch, quote.parts[name].sample)
            for name, batch in batches.items()
            if not ((found := self.propensities[name]).frozen or name in new)
        }
        sums = self._sums(z, quote)
        processes.add_up(sums, tuple(learning.values()), also)
        self._update(quote, sums)
        for name, own in learning.items():
            self.propensities[name].learn(batches[name], own, processes)
        self.steps, self.rows = self.steps + 1, self.rows + quote.batches.total_rows

    def stats(self) -> Stats:
        found: dict[str, Stats] = {name: {"coverage": p.coverage} for name, p in self.propensities.items()}
        for name in self.constraints:
            found[name] |= self._progress(name)
        return self.worst(found, {"weight": self.options.weight, "coverage": math.nan})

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

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> Stats:
        """The figures of a whole held-out set. With `steer`, they are the ones to improve from now on."""
        raise NotImplementedError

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
    def on(cls, cohort: Cohort, declared: Declared, options: Options, pace: Pace) -> "tuple[Penalty, Batches]":
        """For one score of each row of a set that is all at hand."""
        cohort.require_groups()
        encoded = {name: encode_all(rows, declared) for name, rows in cohort.attributes.items()}
        schemas, batches = {name: e[0] for name, e in encoded.items()}, {name: e[1] for name, e in encoded.items()}
        (penalty := cls(options, pace)).fit(list(schemas), schemas, batches)
        whole = Batches.of(batches, cohort.everyone)
        return penalty.restarted(options, whole), whole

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
            Constraint.check_size(TARGETS[self.options.target].kind_of(width).outputs, schema)

    def prepare(self, names: list[str], schemas: Mapping[str, Schema], width: int) -> None:
        if not self.width:
            self.target = TARGETS[self.options.target](width, self.options, self.pace)
        super().prepare(names, schemas, width)

    def _constraint(self, found: propensity.Propensity) -> Constraint:
        return Constraint(found, self.target.kind, self.options, self.pace)

    def retune(self, options: Options) -> None:
        if self.width:
            self.target.retune(options)
        for controller in (constraint.controller for constraint in self.constraints.values()):
            if options.threshold != self.options.threshold:
                controller.space.seen = 0.0
            if bool(options.goal()) != bool(self.options.goal()):
                controller.multiplier = Multiplier(controller.space.gaps_count, options.goal())
        self.options = options

    def quote(self, z: Any, batches: Batches, factor: float) -> Quote:
        factor *= self.target.unit
        parts = {name: self.constraints[name].price(batch, factor) for name, batch in batches.parts.items()}
        charge = self.total(batches, [prices.charge for prices in parts.values()])
        price = self.total(batches, [prices.price for prices in parts.values()])
        return Quote(batches, parts, self.target.terms(price, charge))

    def total(self, batches: Batches, values: list[np.ndarray]) -> np.ndarray:
        """Each attribute's (outputs, its rows), added up over all the rows."""
        if len(values) == 1 and values[0].shape[1] == batches.size:
            return values[0]
        total = np.zeros((self.target.kind.outputs, batches.size))
        for batch, part in zip(batches.parts.values(), values, strict=True):
            total[:, slice(None) if batch.keep is None else batch.keep] += part
        return total

    def slope(self, z: np.ndarray, quote: Quote) -> tuple[Any, np.ndarray]:
        """The penalty, and its derivative by z."""
        terms = [term if isinstance(term, float) else term.astype(z.dtype, copy=False) for term in quote.terms]
        with np.errstate(all="ignore"):  # a z that has overflowed gives NaN, and a GradScaler then skips the step
            return self.target.surrogate(np, z, *terms)

    def _sums(self, z: np.ndarray, quote: Quote) -> tuple[Any, Any]:
        z, weight = finite(z, quote.batches.weight)
        if not self.target.started:
            self.target.start(z, weight, quote.batches.total_rows, self.processes)
        outcome, sums = self.target.hard(z), []
        for name, batch in quote.batches.parts.items():
            theirs = (outcome, weight) if batch.keep is None else _kept(outcome, weight, batch.keep)
            sums.append(self.constraints[name].sums(quote.parts[name], *theirs))
        return tuple(sums), self.target.sums(z, outcome, weight, self.steps)

    def _update(self, quote: Quote, sums: tuple[Any, Any]) -> None:
        target, goal = self.target, self.options.goal()
        if not (target.unit and self.options.weight):  # at weight 0 the multiplier would only wind up
            goal = Goal()
        elif target.unit != 1 and goal.max_gap:
            goal = goal._replace(max_gap=goal.max_gap / target.unit)
        for (name, prices), own in zip(quote.parts.items(), sums[0], strict=True):
            self.constraints[name].update(prices, own, goal, target.gain, target.headroom)
        if sums[1] is not None:
            target.update(sums[1], quote.batches.total_rows)

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> Stats:
        if not self.target.started:
            self.target.start(z, batches.weight, batches.total_rows, ALONE)
        if steer:
            self.target.follow(z, batches.weight)
        outcome, found = self.target.hard(z), {}
        for name, batch in batches.parts.items():
            theirs = outcome if batch.keep is None else outcome[:, batch.keep]
            found[name] = self._figures(self.constraints[name].hold_out(batch, theirs, steer))
        return self.worst(found)

    def _progress(self, name: str) -> Stats:
        controller = self.constraints[name].controller
        weight = self.options.weight * float(controller.multiplier.value.max())
        return self._figures(controller.space.summary()) | {"weight": weight}

    def _figures(self, found: Summary) -> Stats:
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


def held_out(stats: Stats) -> Stats:
    return {f"validation_{name}": value for name, value in stats.items()}


def finite(z: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Rows that have overflowed get a weight of 0, so that nothing is learnt from them."""
    if float(np.vdot(z, z)) < Z_LIMIT**2:
        return z, weight
    good = (np.abs(z) < Z_LIMIT).all(0)
    return np.where(good, z, 0), good * (1.0 if weight is None else weight)


def _kept(outcome: np.ndarray, weight: np.ndarray | None, keep: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return outcome.take(keep, axis=1), None if weight is None else weight[keep]
