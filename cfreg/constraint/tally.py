"""When a model's decisions are fair in a way that the user cannot want, or only on the rows it trains on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from . import thresholds as c
from .options import Options
from .targets import Decision

Finding = tuple[str, str, int]  # a concern's name, message and patience


class Tally(NamedTuple):
    """Sums rather than extremes, so that one collective keeps the ranks alike."""

    counts: np.ndarray  # (labels, choices) of each decision
    unpriced: np.ndarray  # the same as it would be without the penalty
    spread: np.ndarray  # values of z outside 0 to 1, near 0, and near 1; and passes that ended in a squash
    margins: np.ndarray  # (2, 3), lately and before: decisions, those near the cut-off, and their distance from it

    @classmethod
    def of(
        cls,
        target: Decision,
        z: np.ndarray,
        weight: np.ndarray | None,
        price: np.ndarray,
        steepness: np.ndarray | float,
        squashed: bool,
    ) -> "Tally":
        """A cross-entropy settles where the model's probability falls short of the truth by price × slope.

        That tells the decisions that the rows would get without the penalty. Prices that the model cannot follow would
        seem to do as much with their signs turned round, so that is taken off.
        """
        outcome, margin = target.hard(z), target.margin(z)
        soft, short = expit((margin - target.cut) * steepness), target.chance - expit(margin)
        push, counts = price * soft * (1 - soft) * steepness, slice(None) if weight is None else weight > 0
        unpriced = None if target.classes else (outcome + (1.0 * (push > short) - (-push > short)) / 2)[:, counts]
        z, outcome, margin = z[:, counts], outcome[:, counts], (margin - target.cut)[:, counts]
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

    def concerns(self, options: Options) -> Iterator[Finding]:
        outside, near_zero, near_one, squashed = self.spread
        if options.from_logits and not outside:
            yield (
                "probabilities",
                "z has never left the range 0 to 1, so it looks like probabilities, but is being read as logits and "
                "the decisions are wrong. Pass from_logits=False, or hook the layer before the sigmoid or softmax.",
                0 if squashed or min(near_zero, near_one) >= 3 else c.PATIENCE,
            )
        others = 1 - self.counts.max(1) / max(self.counts[0].sum(), 1)
        if others.max() < c.CONSTANT:
            yield (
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
            yield (
                "memorised",
                f"The model seems to know its training rows by heart: {1 - near:.0%} of its logits lie far from the "
                "threshold, and they keep growing. The gap on those rows says little about new ones. Call "
                "reg.validate(f=..., s=...) on held-out rows each epoch, so that their gap is the one that closes.",
                c.BRIEF_PATIENCE,
            )

    def _starved(self, labels: bool) -> Iterator[Finding]:
        made, natural = (counts / self.counts[0].sum() for counts in (self.counts, self.unpriced))
        for label, choice in np.argwhere(made < np.minimum(c.RARE, natural / c.STARVED))[:1]:
            which = f"Label {label}, which is rare," if labels else "A rare decision"
            remedy = "Move its threshold until the volume is right" if labels else "Fix the volume with positive_rate="
            yield (
                "rare",
                f"{which} is being made fair by {('refusing', 'accepting')[choice]} almost nobody: "
                f"{made[label, choice]:.2%} of rows, where about {natural[label, choice]:.1%} would be without the "
                f"penalty. {remedy}, or allow some gap with min_ratio= or max_gap=.",
                c.PATIENCE // 2,
            )
