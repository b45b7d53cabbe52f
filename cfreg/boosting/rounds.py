"""A link's own loss plus the penalty, on a booster's margins. Each round is one step, and sees every row."""

import math

import numpy as np

from ..alerts import warn
from ..constraint import Monitor, Penalty, diagnostics
from ..data import Batches
from ..repairing.links import Link, derivative, response

_APPLY = ("overlap", "faint")  # The concerns that make sense for trees.
# The concerns that also do after a number of rounds, and that number.
_TALLIED, _TALLY_ROUNDS = ("budget", "constant", "rare"), 50
_OPEN = 0.05  # The gap beyond its noise that no longer counts as closed.


class Rounds:
    def __init__(self, penalty: Penalty, batches: Batches, link: Link, labels: np.ndarray) -> None:
        """`labels` is (outputs, n) on the scale of the predictions. It has every row, those of weight 0 too."""
        self.penalty, self.batches, self.link, self.labels = penalty, batches, link, labels
        self.options, self.monitor = penalty.options, Monitor(penalty)

    def derivatives(self, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the second, as (outputs, n). Both libraries leave the rows' weights to this."""
        predicted, weight = response(self.link, margin), self.batches.weight
        gradient, curvature = predicted - self.labels, np.maximum(derivative(self.link, predicted), 1e-7)
        slope = self._slope(predicted if self.options.target == "mean" else margin)
        if self.options.target == "mean":  # a weight of 1 suits a squared error of the predictions, of curvature 2
            slope = slope * curvature / (2 * curvature.mean())
        elif self.link == "identity":  # it resists a score's prices more than a cross-entropy, and rounds are few
            slope = 2 * slope
        if weight is not None:
            gradient, curvature = gradient * weight, curvature * weight
        if self.options.target != "mean" and self.link != "identity":
            curvature += np.abs(slope) / 2  # about the sigmoid's on its slope. Without it, sure rows' leaves would leap
        return gradient + slope, curvature

    def _slope(self, z: np.ndarray) -> np.ndarray:
        """The penalty's, on the scale of a loss that is summed over the rows. Then a step."""
        pricing = self.penalty.price_batch(z, self.batches, self.penalty.weight() * self.batches.total_weight)
        slope = self.penalty.slope(z, pricing)[1]
        self.monitor.update(self.monitor.sums(z, pricing))
        self.penalty.step(z, pricing)
        return slope

    def review(self, slack: float | None = 1.0) -> None:
        """After the last round, since nothing that is amiss before it need last. With no slack, no gap is judged."""
        names = _APPLY + _TALLIED * (self.penalty.steps >= _TALLY_ROUNDS and slack is not None)
        found = [concern for concern in self.monitor.concerns() if concern.name in names and self.options.weight]
        for concern in found:
            self.monitor.tell(concern)
        if self.options.weight and not found and slack and (missed := self.missed(slack)):
            warn(
                f"After {self.penalty.steps} rounds {missed}. Closing a gap takes about 100 rounds at a learning rate "
                "of 0.1, and inputs that say something of S and are not held by a monotone constraint."
            )

    def missed(self, slack: float, closed: float = _OPEN) -> str:
        budget, unit = self.options.budget, self.penalty.target.unit
        for name, constraint in self.penalty.constraints.items():
            found, noise = constraint.summary(), constraint.table().noise().max() * (not constraint.cells.tiled)
            gap = float(found.gaps.max())
            beyond = math.sqrt(max(gap**2 - 2 * noise**2, 0))  # less what luck adds
            missed = diagnostics.unmet(beyond * unit, found.ratio(), budget, slack)
            if not budget and self.penalty.weight() >= 1 and gap > closed + noise:
                missed = f"the gap is still {gap * unit:.3g}"
            if missed:
                return f"{missed} for {name}" if name else missed
        return ""
