"""One attribute's constraint: outcomes, F and S in, and a price for each row out."""

from typing import Any

import numpy as np

from ..data import Batch, Schema
from ..gaps import check_cells
from ..storage.stateful import Stateful
from . import constants as c
from .controller import Controller, Goal, Prices
from .options import Options
from .pace import Pace
from .propensity import Propensity
from .samples import Sample
from .space import Chance, OutcomeKind, Space, Summary
from .stand_in import StandIn
from .strata import Strata

_SMOOTH_CELL = 80  # the numbers that a mixed F keeps for one cell, where a categorical F keeps a few


class Constraint(Stateful):
    """A step is `price`, `sums`, `update`. Processes that share a batch add up their sums in between."""

    saved = ("controller", "stand_in")

    def __init__(self, propensity: Propensity, kind: OutcomeKind, options: Options, pace: Pace) -> None:
        self.propensity, schema = propensity, propensity.schema
        space: Space = Strata(kind, pace)
        if schema.continuous:
            from .smooth import Smooth  # it needs torch

            space = Smooth(kind, pace, len(schema.continuous), bool(schema.categorical), options.seed)
        self.controller = Controller(space, options.goal)
        self.stand_in = StandIn() if schema.probable else None
        self._latest: tuple[Batch, Sample] | None = None  # boosting brings the same batch again and again

    @staticmethod
    def check_size(outputs: int, schema: Schema) -> None:
        each = outputs * (_SMOOTH_CELL if schema.continuous else 1)
        check_cells(schema.groups.size, max(each, schema.probable * 4 * schema.groups.size), schema.strata.size)

    def resize(self, schema: Schema) -> None:
        """Make room for new groups and strata."""
        self.controller.resize(schema.groups.size, schema.strata.size)
        self._latest = None
        if self.stand_in:
            self.stand_in.resize(schema.groups.size, schema.strata.size)

    def sample(self, batch: Batch) -> Any:
        propensity = self.propensity
        sample = propensity.at_points(batch) if propensity.schema.continuous else propensity.in_strata(batch)
        return self.stand_in.apply(sample) if self.stand_in else sample

    def calibrate(self, batch: Batch) -> None:
        """Learn how much probabilities of S say from a whole set of rows, unless batches have shown it."""
        if self.stand_in and not self.stand_in.seen:
            self.stand_in.learn(self.stand_in.measure(self.sample(batch)), batch.total_rows)

    def price(self, batch: Batch, weight: float) -> Prices:
        if not self.propensity.frozen:
            return self.controller.price(self.sample(batch), weight)
        if self._latest is None or self._latest[0] is not batch:
            self._latest = batch, self.sample(batch)
        return self.controller.price(self._latest[1], weight)

    def sums(self, prices: Prices, outcome: np.ndarray, weight: np.ndarray | None) -> tuple[Any, Any]:
        """Of the real outcomes, (outputs, n). Changes no state."""
        steps, stand_in = self.controller.steps, self.stand_in
        due = steps < c.STAND_IN_EVERY or steps % c.STAND_IN_EVERY == 0
        return (
            self.controller.measure(prices, outcome, weight),
            stand_in.measure(prices.sample) if stand_in and due else None,
        )

    def update(self, prices: Prices, sums: tuple[Any, Any], goal: Goal, gain: Any, headroom: float) -> None:
        self.controller.ascend(prices.sample, sums[0], goal, gain, headroom)
        if self.stand_in and sums[1] is not None:
            self.stand_in.learn(sums[1], prices.sample.count)
            self._latest = None

    def noise(self, rows: float | None = None) -> np.ndarray:
        """(groups, outputs): the gap that chance alone would show in so many rows, or in the recent ones."""
        return self.controller.space.noise(self.propensity.marginal(), rows) * self._blur()

    def _blur(self) -> Any:
        return np.sqrt(self.stand_in.blur)[:, None] if self.stand_in else 1.0

    def beyond_chance(self, noises: float = c.NOISES) -> np.ndarray:
        """For each gap, the part of the recent one that chance cannot explain: in each place, or over all F."""
        space, (shared, error) = self.controller.space, self.controller.space.shared_gap()
        local = np.nan_to_num(space.summary(shifted=True).gaps()) - noises * space.by_gap(self.noise())
        error = np.hypot(error * self._blur(), self.controller.chance.error)
        return np.maximum(local, space.by_gap(np.abs(shared) - noises * error))

    def rest(self) -> None:
        """Evening out the luck of the training rows opens a gap on new ones, so a gap that may be luck has no price.

        Luck's prices have no common sign. A gap that then opens beyond chance is real, and never rests again.
        """
        controller, space, (now, ever) = self.controller, self.controller.space, self.controller.resting
        low = ~ever & (space.by_gap(np.abs(space.average(controller.integral))) < c.RESTING)
        if controller.steps >= c.REST_STEPS and (now | low).any():
            low &= ~space.binding(controller.a) & (c.NOISES * space.by_gap(self.noise()) < c.WIDEST_REST)
            controller.rest((now | low) & (self.beyond_chance() <= c.WAKING * space.by_gap(space.variance())))

    def needs(self, goal: Goal, slack: float, boost: float) -> float:
        """1 if the penalty is too weak, as a is at its bound and the gap still open. Below 0 if it is too strong.

        `boost` is the weight over the loss's scale, or 0 if that is unknown.
        """
        controller = self.controller
        binding = controller.space.binding(controller.a) & ~controller.resting[0]
        if goal:
            return float((controller.multiplier.value[binding] >= c.CAP / 2).any())
        if binding.any():
            space = controller.space
            overshot = (space.shared_gap()[0] * space.average(controller.integral)).sum() < 0
            return float(not (overshot or controller.torn(boost)) and (self.beyond_chance()[binding] > c.FINEST).any())
        return -0.5 * bool(np.abs(controller.integral).max(initial=0) < slack and not controller.resting[0].all())

    def hold_out(self, batch: Batch, outcome: np.ndarray, steer: bool) -> tuple[Summary, Chance]:
        """The gap on a whole held-out set. With `steer`, it is the one to close from now on."""
        self.calibrate(batch)
        blur = float(np.max(self._blur()))
        found, chance = self.controller.hold_out(self.sample(batch), outcome, steer)
        chance = Chance(chance.error * blur, chance.bias * blur)
        if steer:
            self.controller.chance = chance
        return found, chance
