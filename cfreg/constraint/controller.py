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
from .space import BatchGap, Dual, Space, Summary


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
        return self != (None, None)

    def over(self, found: Summary, error: np.ndarray) -> np.ndarray:
        """For each gap, how many times the tighter limit has been used up.

        Held-out rows measure a gap with a standard `error`, so they are kept about that far inside the limit.
        """
        excess = []
        if (most := self.max_gap) is not None:
            excess.append((found.gaps() + np.minimum(error, c.ROOM * most) - most) / max(most, c.FINEST))
        if (least := self.min_ratio) is not None:
            room = np.clip(error / np.maximum(found.highest(), 1e-9), c.RATIO_ROOM * (1 - least), c.ROOM * (1 - least))
            excess.append((least + room - found.ratios()) / c.RATIO_UNIT)
        return 1 + np.nan_to_num(np.max(excess, axis=0))


class Multiplier(Stateful):
    """The bound on |a| is a Lagrange multiplier: it rises while the gap is over the budget, and falls while under.

    A PI controller moves it on the logarithm of gap / budget, so no scale of the loss is built in.
    """

    saved = ("value", "excess")

    def __init__(self, gaps: int, goal: Goal) -> None:
        self.value, self.excess = np.full((gaps, 1), c.START if goal else 1.0), np.zeros((gaps, 1))

    def update(self, over: np.ndarray, rate: float, binding: np.ndarray) -> None:
        """It does not rise unless it is `binding`, or it would be far too high by the time that a has reached it."""
        excess = np.log(np.clip(over, 1 / c.STEEPEST, c.STEEPEST))[:, None]
        step = rate * np.where(binding[:, None], excess, np.minimum(excess, 0))
        self.value = np.clip(self.value * np.exp(step + c.BUDGET_PROPORTIONAL * (excess - self.excess)), c.FLOOR, c.CAP)
        self.excess = excess


class Controller(Stateful):
    """A PI controller: a = integral + PROPORTIONAL × recent, within the bound.

    The gap in one batch is mostly noise, so a integrates it over batches. An integrator alone overshoots, so a
    multiple of the recent gap is added. That never holds the batch being priced, whose own noise would turn into a
    penalty on the outcome's variance.
    """

    saved = ("space", "multiplier", "integral", "recent", "bound", "steps", "error")

    def __init__(self, space: Space, goal: Goal) -> None:
        self.space, self.multiplier = space, Multiplier(space.gaps_count, goal)
        self.integral: np.ndarray = np.zeros((0, space.outputs, 0), space.dtype)  # (groups, outputs, coefficients)
        self.recent = self.integral
        self.bound, self.steps = self.multiplier.value, 0
        self.error = np.zeros(space.gaps_count)  # of each gap on the held-out rows that steer
        self.scale = 0.5 * output_scale(space.outputs, space.distance)  # two groups count one gap twice

    def resize(self, groups: int, strata: int) -> None:
        shape = groups, self.space.outputs, self.space.resize(groups, strata)
        self.integral, self.recent = padded(self.integral, *shape), padded(self.recent, *shape)
        self._set_a()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._set_a()

    def _set_a(self) -> None:
        self.a = Dual(self.integral + c.PROPORTIONAL * self.recent, self.integral, self.bound)

    def price(self, sample: Sample, weight: float = 1.0) -> Prices:
        """Changes no state."""
        price, view = self.space.price(self.a, sample)
        return Prices(sample, price, price * (sample.share() * (weight * self.scale)), view)

    def lasting_price(self, sample: Sample) -> np.ndarray:
        """That of the integral alone. The rest changes from step to step, faster than a model can follow."""
        return self.space.price(self.a._replace(whole=self.integral), sample)[0] * self.scale

    def measure(self, prices: Prices, outcome: np.ndarray, weight: np.ndarray | None) -> Any:
        """Sums over the rows of their real outcomes, (outputs, n). Processes that share a batch add theirs up."""
        return self.space.measure(prices.view, outcome, weight, self.steps + 1)

    def ascend(self, sample: Sample, sums: Any, goal: Goal, gain: Any = 1.0, headroom: float = 1.0) -> None:
        """Move a along the measured gap, and its bound towards the goal. With no goal, the bound is `headroom`."""
        space, pace, fullness = self.space, self.space.pace, sample.count / c.FULL_BATCH
        self.steps += 1
        if (measured := space.learn(sample, sums, self.steps)) is not None:
            gap = _shrunk(measured)
            self.bound = self.multiplier.value * (1 if goal else headroom)
            step = pace.speed * measured.steps * c.INTEGRAL * gain * gap
            self.integral = space.confine(self.integral + step, self.bound)
            self.recent = self.recent + min(1.0, measured.steps * fullness) * (gap - self.recent)
            self._set_a()
        if goal and self.steps % pace.read_every == 0:
            # The running gap is `lag` steps old, and an integral that moved faster than it can see would swing.
            rate = min(
                pace.speed * c.BUDGET_INTEGRAL * math.sqrt(min(1.0, fullness)), c.BUDGET_GAIN / space.lag(sample)
            )
            over = goal.over(space.summary(shifted=True), self.error)
            self.multiplier.update(over, pace.read_every * rate, space.binding(self.a))

    def hold_out(self, sample: Sample, outcome: np.ndarray, steer: bool) -> Summary:
        """The gap on a whole held-out set. With `steer`, it is the one to close from now on."""
        if steer:
            counts = np.maximum(sample.count * sample.mix.marginal, 1)
            error = outcome.std(1) * math.sqrt(1 / counts.min() + 1 / counts.max()) * self.space.pace.room
            self.error = (error if self.space.distance == "each" else error.max(keepdims=True)).astype(np.float64)
        return self.space.hold_out(sample, outcome, steer)


def _shrunk(measured: BatchGap) -> np.ndarray:
    """The gap, shrunk towards 0 where it rests on few rows. That keeps thousands of sparse strata calm."""
    excess, amount, _, tiny = measured
    gap = excess / (amount + c.PRIOR)
    if tiny is None:
        return gap
    # Alone, a tiny stratum would chase the luck of its few rows. Together they show the gap that they share.
    return gap + tiny * (excess * tiny).sum(2, keepdims=True) / ((amount * tiny).sum(2, keepdims=True) + c.PRIOR)
