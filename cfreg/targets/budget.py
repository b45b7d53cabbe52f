"""`max_gap`: the bound on |a| is a Lagrange multiplier, which rises while the running gap is over the budget."""

import math

from ..state import Stateful

START, FLOOR, CAP = 0.3, 1e-3, 4.0
RATE = 0.01
_PATIENCE_AT_CAP, _PATIENCE_FAR_OVER = 100, 500  # steps


class Budget(Stateful):
    saved = ("bound", "steps_at_cap", "steps_far_over")

    def __init__(self, max_gap: float | None) -> None:
        self.max_gap = max_gap
        self.bound = 1.0 if max_gap is None else START
        self.steps_at_cap = self.steps_far_over = 0

    def update(self, gap: float, unit: float, rows: float, steps: int) -> None:
        """Steps are relative, in the bound and in the excess, so no scale of loss or outcome is built in."""
        if self.max_gap is None or math.isnan(gap) or not unit:
            return
        excess = (gap - self.max_gap) / max(self.max_gap, 0.02 * unit)
        rate = steps * RATE * min(1.0, math.sqrt(rows / 512))
        self.bound = min(max(self.bound * math.exp(rate * min(excess, 2.0)), FLOOR), CAP)
        self.steps_at_cap = self.steps_at_cap + steps if self.bound == CAP else 0
        self.steps_far_over = self.steps_far_over + steps if excess > 1 else 0

    @property
    def stuck(self) -> bool:
        return self.steps_at_cap >= _PATIENCE_AT_CAP or self.steps_far_over >= _PATIENCE_FAR_OVER
