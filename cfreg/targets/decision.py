"""target="decision": z holds class scores, and the gap of the hard decisions is closed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._runtime.gradients import made_by
from .._runtime.ranks import Ranks
from ..core import Quote, Rows
from ..inputs import Options
from ..inputs.outcomes import MAX_CLASSES
from ..propensity import Propensity
from . import constants as c
from .base import Concern
from .outcome import OutcomeTarget


class Tally(NamedTuple):
    """Sums rather than extremes, so that one collective keeps the ranks alike."""

    counts: np.ndarray  # of each decision
    unpriced: np.ndarray  # of each binary decision, as it would be without the penalty
    spread: np.ndarray  # values of z outside 0 to 1, near 0, and near 1; and passes that ended in a squash


class Decision(OutcomeTarget):
    uses = ("max_gap", "threshold", "from_logits")
    saved = (*OutcomeTarget.saved, "tally")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        outputs = width if width > 2 else 1
        super().__init__(
            width, propensity, options, ranks, outputs=outputs, distance="classes" if width > 2 else "mean"
        )
        self.tally = Tally(np.zeros(max(width, 2)), np.zeros(2), np.zeros(4))
        self.cut, self.squashed = _logit(options.threshold), False

    @staticmethod
    def check_options(options: Options) -> None:
        if options.max_gap is not None and options.max_gap >= 1:
            raise ValueError(
                f"max_gap is a difference of rates, below 1 (0.05 for 5 points), but is {options.max_gap}."
            )

    @staticmethod
    def check_z(z: Tensor, width: int, options: Options) -> None:
        if width > MAX_CLASSES or (width > 1 and width not in z.shape[1:]):
            raise ValueError(
                f'target="decision" needs z of shape (n,), (n, 1) or (n, classes) with classes ≤ {MAX_CLASSES:,}, '
                f"but received {tuple(z.shape)}. Pick each row's class scores with select=."
            )
        if width > 2:
            _check_threshold(width, options)
        if not options.from_logits and ((z < 0) | (z > 1)).any():
            raise ValueError("from_logits=False promises probabilities, but z has values outside 0 to 1.")

    def retune(self, options: Options) -> None:
        _check_threshold(self.width, options)
        if options.threshold != self.options.threshold:
            self.cut, self.game.space.seen = _logit(options.threshold), 0.0
        super().retune(options)

    def soft(self, z: Tensor) -> Tensor:
        if self.game.steps < c.WATCH_EVERY:
            self.squashed = made_by(z, "Sigmoid", "Softmax")
        if not self.options.from_logits:
            tiny = torch.finfo(z.dtype).eps
            z = z.logit(tiny) if self.width == 1 else z.clamp_min(tiny).log()
        if self.width > 2:
            return z.softmax(1)
        margin = z if self.width == 1 else z.diff()
        return (margin - self.cut if self.cut else margin).sigmoid()  # steepest where the decision flips

    def hard(self, z: np.ndarray) -> np.ndarray:
        if self.width > 2:
            return z.argmax(0) == np.arange(self.width)[:, None]
        if self.options.from_logits:
            return (z if self.width == 1 else z[1:] - z[:1]) > self.cut
        return z[-1:] > self.options.threshold

    def observe(self, z: np.ndarray, outcome: np.ndarray, weight: np.ndarray | None, view: Quote) -> Tally | None:
        if self.game.steps > c.WATCH_EVERY and self.game.steps % c.WATCH_EVERY:
            return None
        spread = np.array([((z < 0) | (z > 1)).sum(), (z < 0.1).sum(), (z > 0.9).sum(), self.squashed * z.size])
        if self.width > 2:
            return Tally(outcome.sum(1), np.zeros(2), spread)
        counts, unpriced = (np.bincount(made, minlength=2) for made in (outcome[0], self._unpriced(z, view)))
        return Tally(counts, unpriced, spread)

    def _unpriced(self, z: np.ndarray, view: Quote) -> np.ndarray:
        """A cross-entropy settles where the model's probability falls short of the truth by price × slope."""
        chance, threshold = z[-1], self.options.threshold
        if self.options.from_logits:
            chance = 0.5 + 0.5 * np.tanh((z[0] if self.width == 1 else z[1] - z[0]) / 2)
        soft = chance * (1 - threshold) / (chance * (1 - threshold) + (1 - chance) * threshold)
        price = self.game.quote(view.rows, self.options.weight).price[0] / view.rows.share()
        return chance + price * soft * (1 - soft) > threshold

    def absorb(self, sums: Tally, rows: Rows) -> None:
        kept, (counts, unpriced, spread) = 1 - 2 * c.WATCH_EVERY / c.PATIENCE, self.tally
        self.tally = Tally(kept * counts + sums.counts, kept * unpriced + sums.unpriced, spread + sums.spread)

    def concerns(self) -> Iterator[Concern]:
        yield from super().concerns()
        counts, unpriced, (outside, near_zero, near_one, squashed) = self.tally
        if self.options.from_logits and not outside:
            yield Concern(
                "probabilities",
                "z has never left the range 0 to 1, so it looks like probabilities, but is being read as logits and "
                "the decisions are wrong. Pass from_logits=False, or hook the layer before the sigmoid or softmax.",
                0 if squashed or min(near_zero, near_one) >= 3 else c.PATIENCE,
            )
        rarer, rows = counts.argmin(), counts.sum()
        if rows - counts.max() < c.CONSTANT * rows:
            yield Concern(
                "constant",
                f"The decisions have collapsed: for {c.PATIENCE} steps they were nearly constant, which is fair but "
                "useless. Lower weight or set max_gap, and check the threshold and that a plain model learns.",
                c.PATIENCE,
            )
        elif self.width <= 2 and counts[rarer] < min(c.RARE * rows, unpriced[rarer] / c.STARVED):
            yield Concern(
                "rare",
                f"A rare decision is being made fair by {('refusing', 'accepting')[rarer]} almost nobody: "
                f"{counts[rarer] / rows:.2%} of rows, where {unpriced[rarer] / rows:.2%} or more would be without the "
                "penalty. Move threshold until the volume is right, or set max_gap.",
                c.PATIENCE,
            )


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def _check_threshold(width: int, options: Options) -> None:
    if width > 2 and options.threshold != 0.5:
        raise ValueError(f"threshold applies to binary decisions, but z has {width} classes, decided by argmax.")
