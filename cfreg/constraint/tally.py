"""Running counts of the decisions, which show a constant model, probabilities read as logits, and memorisation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import thresholds as c
from .options import Options
from .targets import Decision

Finding = tuple[str, str, int, bool]  # a concern's name, message and patience, and whether it is fatal


class Tally(NamedTuple):
    """Sums rather than extremes, so that one collective keeps the ranks alike."""

    counts: np.ndarray  # (labels, choices) of each decision
    spread: np.ndarray  # values of z outside 0 to 1, near 0, and near 1
    margins: np.ndarray  # (2, 3), lately and before: decisions, those near the cut-off, and their distance from it

    @classmethod
    def of(cls, target: Decision, z: np.ndarray, weight: np.ndarray | None) -> "Tally":
        z = z if weight is None else z[:, weight > 0]
        yes, margin = target.hard(z).sum(1), np.abs(target.margin(z) - target.cut)
        spread = np.array([((z < 0) | (z > 1)).sum(), (z < 0.1).sum(), (z > 0.9).sum()])
        margins = np.array([[margin.size, (margin < c.NEAR).sum(), margin.sum(dtype=float)]] * 2)
        return cls(yes[None] if target.classes else np.column_stack([z.shape[1] - yes, yes]), spread, margins)

    def followed_by(self, new: "Tally") -> "Tally":
        kept = 1 - 2 * c.TALLY_EVERY / c.PATIENCE
        margins = self.margins * np.array([[kept**4], [kept]]) + new.margins
        return Tally(kept * self.counts + new.counts, self.spread + new.spread, margins)

    def concerns(self, options: Options) -> Iterator[Finding]:
        outside, near_zero, near_one = self.spread
        if options.from_logits and not outside:
            yield (
                "probabilities",
                "z has never left the range 0 to 1, so it looks like probabilities, but is being read as logits and "
                "the decisions are wrong. Pass from_logits=False, or hook the layer before the sigmoid or softmax.",
                0 if (spans := bool(min(near_zero, near_one) >= 3)) else c.PATIENCE,
                spans,
            )
        others = 1 - self.counts.max(1) / max(self.counts[0].sum(), 1)
        if others.max() < c.CONSTANT:
            yield (
                "constant",
                "The decisions have collapsed: they stay nearly constant, which is fair but useless. "
                "Lower weight or set max_gap, and check the threshold and that a plain model learns.",
                c.PATIENCE,
                False,
            )

    def sure(self) -> float:
        """The share of logits far from the cut-off, if they are nearly all and keep growing."""
        (near, distance), (_, before) = self.margins[:, 1:] / np.maximum(self.margins[:, :1], 1)
        others = 1 - self.counts.max(1) / max(self.counts[0].sum(), 1)
        # A rare decision also leaves few rows near the cut-off, but not few beside those that get it.
        return float(1 - near) * bool(near < c.LEAST_NEAR * others.mean() and distance > before)
