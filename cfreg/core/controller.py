"""The method: a price for each row's outcome, steered until the gap is closed or within its budget.

With r = (S − π) / (π (1 − π)), the gap at F between a group and the rest is E[r Ŷ | F]. So

    ΔCF = the largest E[r a(F) Ŷ] over functions with |a| ≤ 1,

and r a(F) is the *price* that a row pays for its outcome Ŷ. The model descends on price × a smooth stand-in for Ŷ.
The function a ascends on the real Ŷ, so the real gap is what closes. With more groups, each has its own a.

One step is `quote`, `measure`, `ascend`. A `Space` holds functions of F: one number a stratum, or a smooth curve.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._runtime.state import Stateful, padded
from . import constants as c
from .gap import output_scale
from .rows import Rows
from .space import Evidence, Function, Space


@dataclass(slots=True)
class Quote:
    rows: Rows
    price: np.ndarray  # (outputs, n) each row's r a(F), times its share of the batch
    view: Any  # what the space worked out on the way, and needs again to measure


class Budget(Stateful):
    """The bound on |a| is a Lagrange multiplier: it rises while the gap is over the budget, and falls while under.

    It follows the logarithm of gap / budget, so no scale of the loss is built in. Like a, it is an integral plus a
    proportional part.
    """

    saved = ("multiplier", "excess")

    def __init__(self, gaps: int, limited: bool) -> None:
        self.multiplier, self.excess = np.full((gaps, 1), c.START if limited else 1.0), np.zeros((gaps, 1))

    def update(self, gap: np.ndarray, allowed: float, fullness: float, lag: float, binding: np.ndarray) -> None:
        """The running gap is `lag` steps old, and an integral that moved faster than it can see would swing.

        Nor does it rise unless it is `binding`, or it would be far too high by the time that a has reached it.
        """
        over = 1 + np.nan_to_num(gap - allowed) / max(allowed, c.FINEST)
        excess = np.log(np.clip(over, 1 / c.STEEPEST, c.STEEPEST))[:, None]
        rate = c.READ_EVERY * min(c.BUDGET_INTEGRAL * math.sqrt(fullness), c.BUDGET_GAIN / lag)
        step = rate * np.where(binding[:, None], excess, np.minimum(excess, 0))
        change = excess - self.excess if self.excess.size else 0.0
        self.multiplier = np.clip(self.multiplier * np.exp(step + c.BUDGET_PROPORTIONAL * change), c.FLOOR, c.CAP)
        self.excess = excess


class Game(Stateful):
    """a = integral + PROPORTIONAL × recent, within the bound.

    The gap in one batch is mostly noise, so a integrates it over batches. An integrator alone overshoots, so a
    multiple of the recent gap is added. That never holds the batch being priced, whose own noise would turn into a
    penalty on the outcome's variance.
    """

    saved = ("space", "budget", "integral", "recent", "bound", "steps")

    def __init__(self, space: Space, max_gap: float | None) -> None:
        self.space, self.budget = space, Budget(space.gaps_count, max_gap is not None)
        self.integral: np.ndarray = np.zeros((0, space.outputs, 0), space.dtype)  # (groups, outputs, coefficients)
        self.recent = self.integral
        self.bound, self.steps = self.budget.multiplier, 0
        self._scale = 0.5 * output_scale(space.outputs, space.distance)  # two groups count one gap twice

    def resize(self, groups: int, strata: int) -> None:
        shape = groups, self.space.outputs, self.space.resize(groups, strata)
        self.integral, self.recent = padded(self.integral, *shape), padded(self.recent, *shape)
        self._set_a()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._set_a()

    def _set_a(self) -> None:
        self.a = Function(self.integral + c.PROPORTIONAL * self.recent, self.integral, self.bound)

    def quote(self, rows: Rows, weight: float = 1.0) -> Quote:
        """The prices of these rows. Changes no state."""
        price, view = self.space.price(self.a, rows)
        return Quote(rows, price * (rows.share() * (weight * self._scale)), view)

    def measure(self, quote: Quote, outcome: np.ndarray, weight: np.ndarray | None) -> Any:
        """Sums over the rows of their real outcomes, (outputs, n). Processes that share a batch add theirs up."""
        return self.space.measure(quote.view, outcome, weight, self.steps + 1)

    def ascend(self, rows: Rows, sums: Any, max_gap: float | None) -> None:
        """Move a along the measured gap, and its bound towards the budget, if one is given."""
        self.steps, fullness = self.steps + 1, rows.count / c.FULL_BATCH
        if (evidence := self.space.learn(rows, sums, self.steps)) is not None:
            gap = _shrunk(evidence)
            self.bound = self.budget.multiplier
            self.integral = self.space.confine(self.integral + evidence.steps * c.INTEGRAL * gap, self.bound)
            self.recent = self.recent + min(1.0, evidence.steps * fullness) * (gap - self.recent)
            self._set_a()
        if max_gap is not None and self.steps % c.READ_EVERY == 0:
            space = self.space
            self.budget.update(space.gaps(), max_gap, min(1.0, fullness), space.lag(rows), space.binding(self.a))


def _shrunk(evidence: Evidence) -> np.ndarray:
    """The gap, pulled towards 0 where it rests on few rows. That keeps thousands of sparse strata calm."""
    excess, amount, _, tiny = evidence
    gap = excess / (amount + c.PRIOR)
    if tiny is None:
        return gap
    # Alone, a tiny stratum would chase the luck of its few rows. Together they show the gap that they share.
    return gap + tiny * (excess * tiny).sum(2, keepdims=True) / ((amount * tiny).sum(2, keepdims=True) + c.PRIOR)
