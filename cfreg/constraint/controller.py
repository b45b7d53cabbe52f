"""The method: a price for each row's outcome, steered until the gap is closed or within its budget.

With r = (S − π) / (π (1 − π)), the gap at F between a group and the rest is E[r Ŷ | F]. So

    ΔCF = the largest E[r a(F) Ŷ] over functions with |a| ≤ 1,

and r a(F) is the *price* that a row pays for its outcome Ŷ. The model descends on price × a smooth surrogate of Ŷ.
The dual variable a ascends on the real Ŷ, so the real gap is what closes. With more groups, each has its own a.

One step is `price`, `measure`, `ascend`. A `Space` holds functions of F: one number a stratum, or a smooth curve.
Once it has seen held-out rows, it shifts each batch's gap by how far theirs was from the training rows'.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..gaps import output_scale
from ..storage.stateful import Stateful, padded
from . import constants as c
from .samples import Sample
from .space import ONE_SIDED, BatchGap, Chance, Dual, Space, Summary, limited

_sum = np.add.reduce  # without the Python frame of ndarray.sum


@dataclass(slots=True)
class Prices:
    sample: Sample
    price: np.ndarray  # (outputs, n) each row's r a(F)
    charge: np.ndarray  # the same as it enters the loss: times the weight, and the row's share of the batch
    view: Any  # what the space worked out on the way, and needs again to measure


class Goal(NamedTuple):
    """What is allowed. With neither limit, the gap is closed as far as it will go."""

    max_gap: float | None = None
    min_ratio: float | None = None

    def __bool__(self) -> bool:
        return self.max_gap is not None or self.min_ratio is not None

    def over(self, found: Summary, chance: Chance) -> np.ndarray:
        """For each gap, how many times the tighter limit's aim has been used up.

        The aim lies inside the limit, since the model wanders and held-out rows have a sampling error.
        """
        excess = []
        if (most := self.max_gap) is not None:
            aim = np.minimum(np.hypot(most - _room(most, chance.error), chance.bias), (1 - c.ROOM) * most)
            excess.append((found.gaps() - aim) / np.maximum(aim, c.FINEST))
        if (least := self.min_ratio) is not None:
            room = _room(1 - least, chance.error / np.maximum(found.highest(), 1e-9))
            excess.append((least + room - found.ratios()) / c.RATIO_UNIT)
        return 1 + np.nan_to_num(np.max(excess, axis=0))


def _room(allowed: float, error: np.ndarray) -> np.ndarray:
    return np.minimum(np.hypot(c.ROOM * allowed, ONE_SIDED * error), c.MOST_ROOM * allowed)


class Multiplier(Stateful):
    """The bound on |a| is a Lagrange multiplier: it rises while the gap is over the budget, and falls while under.

    A PI controller moves it on the logarithm of gap / budget, so no scale of the loss is built in.
    """

    saved = ("value", "excess")

    def __init__(self, gaps: int, goal: Goal) -> None:
        self.value, self.excess = np.full((gaps, 1), c.START if goal else 1.0), np.zeros((gaps, 1))

    def update(self, over: np.ndarray, rate: float, proportional: float, binding: np.ndarray) -> None:
        """It does not rise unless it is `binding`, or it would be far too high by the time that a has reached it."""
        excess = np.log(np.clip(over, 1 / c.STEEPEST, c.STEEPEST))[:, None]
        step = rate * np.where(binding[:, None], excess, np.minimum(excess, 0))
        self.value = np.clip(self.value * np.exp(step + proportional * (excess - self.excess)), c.FLOOR, c.CAP)
        self.excess = excess


class Controller(Stateful):
    """A PI controller: a = integral + recent, within the bound.

    The gap in one batch is mostly noise, so a integrates it over batches. An integrator alone overshoots, so a
    multiple of the recent gap is added. That never holds the batch being priced, whose own noise would turn into a
    penalty on the outcome's variance.

    A model soon follows a price that all strata share, and only slowly one stratum's own. So each has its own gains.
    """

    saved = ("space", "multiplier", "integral", "recent", "recent_own", "bound", "steps", "chance", "resting")

    def __init__(self, space: Space, goal: Goal) -> None:
        gaps = space.gaps_count
        self.space, self.multiplier = space, Multiplier(gaps, goal)
        self.integral: np.ndarray = np.zeros((0, space.outputs, 0), space.dtype)  # (groups, outputs, coefficients)
        self.recent = self.recent_own = self.integral
        self.bound, self.steps = self.multiplier.value, 0
        self.chance = Chance(np.zeros(gaps), np.zeros(gaps))  # of the held-out rows that steer
        self.resting = np.zeros((2, gaps), bool)  # the gap may be chance alone, so it has no price: now, and ever
        self.scale = 0.5 * output_scale(space.outputs, space.distance)  # two groups count one gap twice

    def resize(self, groups: int, strata: int) -> None:
        shape = groups, self.space.outputs, self.space.resize(groups, strata)
        self.integral, self.recent, self.recent_own = (
            padded(part, *shape) for part in (self.integral, self.recent, self.recent_own)
        )
        self._set_a()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._set_a()

    def _set_a(self) -> None:
        whole, self._rests = self.integral + self.recent + self.recent_own, True in self.resting[0].tolist()
        self.a = Dual(whole * ~self.resting[0, :, None] if self._rests else whole, self.integral, self.bound)

    def rest(self, which: np.ndarray) -> None:
        self.resting = np.array([which, which | self.resting[1]])
        self._set_a()

    def price(self, sample: Sample, weight: float = 1.0) -> Prices:
        """Changes no state."""
        price, view = self.space.price(self.a, sample)
        return Prices(sample, price, price * (sample.share() * (weight * self.scale)), view)

    def measure(self, prices: Prices, outcome: np.ndarray, weight: np.ndarray | None) -> Any:
        """Sums over the rows of their real outcomes, (outputs, n). Processes that share a batch add theirs up."""
        return self.space.measure(prices.view, outcome, weight, self.steps + 1)

    def ascend(self, sample: Sample, sums: Any, goal: Goal, gain: Any = 1.0, headroom: float = 1.0) -> None:
        """Move a along the measured gap, and its bound towards the goal. With no goal, the bound is `headroom`."""
        space, pace = self.space, self.space.pace
        self.steps += 1
        fullness = min(1.0, sample.count / c.FULL_BATCH)
        if (measured := space.learn(sample, sums, self.steps)) is not None:
            self.bound = self.multiplier.value * (1 if goal else headroom)
            gain = gain * ~self.resting[0, :, None] if self._rests else gain
            self._move(measured, gain, fullness)
        if goal and self.steps % pace.read_every == 0:
            # The running gap is `lag` steps old, and an integral that moved faster than it can see would swing.
            rate = min(pace.budget * math.sqrt(pace.haste(self.steps) * fullness), c.BUDGET_GAIN / space.lag(sample))
            over = goal.over(space.summary(shifted=True), self.chance)
            binding, usual = space.binding(self.a), self.multiplier.value[:, 0] < 1
            if not usual.all() and self.torn():
                binding &= usual
            self.multiplier.update(over, pace.read_every * rate, pace.budget_proportional, binding)

    def torn(self, times: float = 1.0) -> bool:
        """The prices, times this, pull a group both ways as hard as is safe. Their bound must then stop rising.

        A model that cannot tell the strata apart, as with F = y, can follow such prices only by ranking that group
        worse. In the end they cancel the loss: the group's logits all fall on the cut-off, and its rate swings.
        """
        return bool(times * self.space.sides(self.a).min(0).mean() > self.space.pace.opposed)

    def _move(self, measured: BatchGap, gain: Any, fullness: float) -> None:
        """Each gap is shrunk by the rows that have built up behind it: a stratum's towards the one that all share."""
        (excess, amount, steps, rows, strata), pace = measured, self.space.pace
        haste = pace.haste(self.steps)
        prior = c.PRIOR / min(self.steps, pace.horizon)
        if strata:
            free = np.abs(self.integral) < c.FREE * self.bound  # the others' gaps stay open, and are not shared
            gap = _sum(excess * free, 2, keepdims=True) / (_sum(amount * free, 2, keepdims=True) + prior)
            own = (excess - amount * gap) / (amount + pace.own_prior / min(self.steps, pace.own_horizon(rows)))
            rate = min(1.0, steps * math.sqrt(fullness) / pace.own_steps)
            recent = self.recent_own + rate * (pace.own_proportional * own - self.recent_own)
            self.recent_own = limited(self.integral + recent, c.WINDUP * self.bound) - self.integral
            step = gap + pace.own_integral * own
        else:
            step = gap = excess / (amount + prior)
        self.integral = self.space.confine(
            self.integral + np.asarray(steps * pace.integral * haste * gain, step.dtype) * step, self.bound
        )
        proportional = pace.proportional * max(haste, pace.damping)
        self.recent = self.recent + min(1.0, steps * fullness) * (proportional * gap - self.recent)
        self._set_a()

    def hold_out(self, sample: Sample, outcome: np.ndarray, steer: bool) -> tuple[Summary, Chance]:
        """The gap on a whole held-out set. With `steer`, it is the one to close from now on."""
        found, bias = self.space.hold_out(sample, outcome, steer)
        counts = sample.effective_rows() * sample.mix.marginal[sample.mix.marginal > 0]
        error = outcome.std(1, dtype=np.float64) * math.sqrt(1 / max(counts.min(), 1) + 1 / max(counts.max(), 1))
        return found, Chance(self.space.by_gap(error), self.space.by_gap(bias))
