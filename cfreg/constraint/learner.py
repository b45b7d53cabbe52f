"""What the penalty on outcomes and the representation's game share: the labels, the propensities and the step."""

import math
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..data import Batch, Batches, Schema
from ..data.each import described
from ..storage.stateful import Stateful
from . import propensity
from .auto_weight import AutoWeight
from .equalized_odds import LabelCheck
from .options import Options
from .schedule import SINGLE_PROCESS, Processes, Schedule
from .summary import Budget

Stats = dict[str, float]
Z_LIMIT = 1e15  # The size from which z counts as non-finite, since its square soon would be.


@dataclass(slots=True)
class Pricing:
    """A batch's prices, and the intermediate results that its step needs again."""

    batches: Batches
    parts: dict[str, Any]  # for each attribute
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

    def within(self, budget: Budget) -> bool:
        gap, ratio = self.bounds or (math.nan, math.nan)
        return (budget.max_gap is None or gap <= budget.max_gap) and (
            budget.min_ratio is None or ratio >= budget.min_ratio
        )

    def named(self) -> Stats:
        return {f"validation_{name}": value for name, value in self.stats.items()}


class Learner(Stateful):
    """Keeps each attribute's labels and propensity. A subclass supplies the penalty."""

    saved = ("names", "steps", "rows", "strength", "label_check")
    statistic: str  # the name of its main figure
    corrects_propensity = False  # along continuous columns, so that counting the strata will do

    def __init__(
        self, options: Options, schedule: Schedule | None = None, processes: Processes = SINGLE_PROCESS
    ) -> None:
        self.options, self.schedule, self.processes = options, schedule or Schedule.batches(), processes
        self.names: list[str] = []  # of all the attributes. The two dicts have those that were known for some row
        self.propensities: dict[str, propensity.Propensity] = {}
        self.constraints: dict[str, Any] = {}
        self.width = self.steps = 0  # the width of z is known from the first batch on
        self.rows, self.strength, self.label_check = 0.0, AutoWeight(), LabelCheck()

    @property
    def schemas(self) -> dict[str, Schema]:
        return {name: found.schema for name, found in self.propensities.items()}

    @property
    def active_schemas(self) -> dict[str, Schema]:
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
        return self.strength.boost * (
            scale / reference_scale if scale and (reference_scale := self._reference_scale()) else 1.0
        )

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
                model = propensity.chosen(schema, self.options, self.corrects_propensity)
                self.propensities[name] = propensity.build(model, schema, self.options)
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
        fitted = {
            name: propensity.build(propensity.chosen(schemas[name], options), schemas[name], options)
            for name, options in zip(names, own, strict=True)
        }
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

    def start(self, batches: Batches) -> list[str]:
        """Give an attribute that has no propensity yet that of its first batch. Returns the names of those."""
        new = [name for name in batches.parts if not self.propensities[name].rows]
        for name in new:
            self.propensities[name].start(batches.parts[name], self.processes)
        return new

    def overlap(self, name: str) -> tuple[float, np.ndarray]:
        """The share of rows whose F is also found in another group, and each group's mean of |S − π|."""
        return self.propensities[name].coverage, self.propensities[name].distance

    def stats(self) -> Stats:
        found: dict[str, Stats] = {name: {"coverage": self.overlap(name)[0]} for name in self.propensities}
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
                "model": found.name,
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
                saved["model"], Schema.from_state(saved["schema"]), self.options
            )
            found.restore(saved["propensity"])
        if state["width"]:
            self.prepare(self.names, self.schemas, state["width"])
            for saved in state["attributes"]:
                if saved["constraint"] is not None:
                    self.constraints[saved["name"]].restore(saved["constraint"])

    def threshold(self) -> Any:
        return self.options.threshold

    def price_batch(self, z: Any, batches: Batches, factor: float) -> Pricing:
        """Price these rows, for a penalty times `factor`. Changes no state."""
        raise NotImplementedError

    def step(self, z: Any, pricing: Pricing, also: Any = None) -> None:
        """Learn from a batch, whose z may hold non-finite rows. `also` holds more sums to add up in its collective."""
        raise NotImplementedError

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> HeldOut:
        """With `steer`, its figures are the ones to improve from now on."""
        raise NotImplementedError

    def centred(self, z: Any) -> Any:
        """A copy of a tensor of (n, width), as `gradient_sizes` needs it."""
        return z.clone()

    def gradient_sizes(self, xp: Any, z: Any, gradient: Any) -> tuple[Any, Any, Any]:
        """For each row of (width, n): the size of a loss's gradient, its signed part, and the usual loss's size."""
        raise NotImplementedError

    def _reference_scale(self) -> float:
        """The scale of the loss that a weight of 1 suits."""
        raise NotImplementedError

    def _constraint(self, found: propensity.Propensity) -> Any:
        raise NotImplementedError

    def _progress(self, name: str) -> Stats:
        """One attribute's figures over recent batches."""
        raise NotImplementedError
