"""When a model's decisions are fair in a way that the user cannot want, or only on the rows it trains on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..inputs import Options
from . import constants as c
from .base import Concern


class Tally(NamedTuple):
    """Sums rather than extremes, so that one collective keeps the ranks alike."""

    counts: np.ndarray  # (labels, choices) of each decision
    unpriced: np.ndarray  # the same as it would be without the penalty
    spread: np.ndarray  # values of z outside 0 to 1, near 0, and near 1; and passes that ended in a squash
    margins: np.ndarray  # (2, 3), lately and before: decisions, those near the cut-off, and their distance from it

    @classmethod
    def empty(cls, labels: int, choices: int) -> "Tally":
        return cls(np.zeros((labels, choices)), np.zeros((labels, choices)), np.zeros(4), np.zeros((2, 3)))

    @classmethod
    def of(
        cls, z: np.ndarray, margin: np.ndarray, outcome: np.ndarray, unpriced: np.ndarray | None, squashed: bool
    ) -> "Tally":
        """`margin` is from the cut-off. `unpriced` is None for classes."""
        spread = np.array([((z < 0) | (z > 1)).sum(), (z < 0.1).sum(), (z > 0.9).sum(), squashed * z.size])
        margins = np.array([[margin.size, (np.abs(margin) < c.NEAR).sum(), np.abs(margin).sum(dtype=float)]] * 2)
        if unpriced is None:
            return cls(outcome.sum(1)[None], outcome.sum(1)[None], spread, margins)
        made, natural = (np.column_stack([(1 - yes).sum(1), yes.sum(1)]) for yes in (1.0 * outcome, unpriced))
        return cls(made, natural, spread, margins)

    def followed_by(self, new: "Tally") -> "Tally":
        kept = 1 - 2 * c.WATCH_EVERY / c.PATIENCE
        margins = self.margins * np.array([[kept**4], [kept]]) + new.margins
        return Tally(
            kept * self.counts + new.counts, kept * self.unpriced + new.unpriced, self.spread + new.spread, margins
        )

    def concerns(self, options: Options) -> Iterator[Concern]:
        outside, near_zero, near_one, squashed = self.spread
        if options.from_logits and not outside:
            yield Concern(
                "probabilities",
                "z has never left the range 0 to 1, so it looks like probabilities, but is being read as logits and "
                "the decisions are wrong. Pass from_logits=False, or hook the layer before the sigmoid or softmax.",
                0 if squashed or min(near_zero, near_one) >= 3 else c.PATIENCE,
            )
        others = 1 - self.counts.max(1) / max(self.counts[0].sum(), 1)
        if others.max() < c.CONSTANT:
            yield Concern(
                "constant",
                "The decisions have collapsed: they stay nearly constant, which is fair but useless. "
                "Lower weight or set max_gap, and check the threshold and that a plain model learns.",
                c.PATIENCE,
            )
            return
        (near, distance), (_, before) = self.margins[:, 1:] / np.maximum(self.margins[:, :1], 1)
        if options.positive_rate is None and distance <= c.LEARNING * before:
            yield from self._starved(options.target == "labels")
        # A rare decision also leaves few rows near the cut-off, but not few beside those that get it.
        if options.weight and near < c.UNSURE * others.mean() and distance > before:
            yield Concern(
                "memorised",
                f"The model seems to know its training rows by heart: {1 - near:.0%} of its logits lie far from the "
                "threshold, and they keep growing. The gap on those rows says little about new ones. Call "
                "reg.validate(f=..., s=...) on held-out rows each epoch, so that their gap is the one that closes.",
                c.BRIEF_PATIENCE,
            )

    def _starved(self, labels: bool) -> Iterator[Concern]:
        made, natural = (counts / self.counts[0].sum() for counts in (self.counts, self.unpriced))
        for label, choice in np.argwhere(made < np.minimum(c.RARE, natural / c.STARVED))[:1]:
            which = f"Label {label}, which is rare," if labels else "A rare decision"
            remedy = "Move its threshold until the volume is right" if labels else "Fix the volume with positive_rate="
            yield Concern(
                "rare",
                f"{which} is being made fair by {('refusing', 'accepting')[choice]} almost nobody: "
                f"{made[label, choice]:.2%} of rows, where about {natural[label, choice]:.1%} would be without the "
                f"penalty. {remedy}, or allow some gap with min_ratio= or max_gap=.",
                c.PATIENCE // 2,
            )
