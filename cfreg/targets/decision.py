"""target="decision": z holds class scores, and the gap of the hard decisions is closed."""

import math

import numpy as np
import torch
from torch import Tensor

from ..inputs import Batch
from ..inputs.outcomes import MAX_CLASSES
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from .outcome import OutcomeTarget

_PATIENCE = 200  # steps; an untrained model is often constant, or within [0, 1], for a while
_CONSTANT = 0.9995
_WATCH_EVERY = 12


class Decision(OutcomeTarget):
    uses = ("max_gap", "threshold", "from_logits")
    saved = (*OutcomeTarget.saved, "steps", "varied_at", "counts", "spread")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        super().__init__(width, propensity, options, ranks, outputs=width if width > 2 else 1, classes=width > 2)
        self.cut = math.log(options.threshold / (1 - options.threshold))
        self.steps = self.varied_at = 0
        self.counts = np.zeros(max(width, 2))  # of each decision, lately
        self.spread = np.zeros(3)  # values of z outside 0 to 1, near 0, and near 1
        self.squashed = False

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
        if width > 2 and options.threshold != 0.5:
            raise ValueError(f"threshold applies to binary decisions, but z has {width} classes, decided by argmax.")
        if not options.from_logits and ((z < 0) | (z > 1)).any():
            raise ValueError("from_logits=False promises probabilities, but z has values outside 0 to 1.")

    def soft(self, z: Tensor) -> Tensor:
        if self.steps < _WATCH_EVERY:
            self.squashed = _ends_in_a_squash(z)
        if not self.options.from_logits:
            tiny = torch.finfo(z.dtype).eps
            z = z.logit(tiny) if self.width == 1 else z.clamp_min(tiny).log()
        if self.width > 2:
            return z.softmax(1)
        margin = z if self.width == 1 else z.diff()
        return (margin - self.cut if self.cut else margin).sigmoid()  # steepest where the decision flips

    def hard(self, z: np.ndarray, weight: np.ndarray | None, batch: Batch) -> np.ndarray:
        if self.width > 2:
            decisions = z.argmax(0) == np.arange(self.width)[:, None]
        elif self.options.from_logits:
            decisions = (z if self.width == 1 else z[1:] - z[:1]) > self.cut
        else:
            decisions = z[-1:] > self.options.threshold
        self.steps += 1
        if self.steps <= _WATCH_EVERY or self.steps % _WATCH_EVERY == 0:
            self._watch(z, decisions)
        return decisions

    def _watch(self, z: np.ndarray, decisions: np.ndarray) -> None:
        counts = decisions.sum(1) if self.width > 2 else np.bincount(decisions[0], minlength=2)
        # Sums rather than extremes, so that one collective keeps the ranks alike.
        spread = np.array([((z < 0) | (z > 1)).sum(), (z < 0.1).sum(), (z > 0.9).sum()])
        counts, spread = self.ranks.sum(counts, spread)
        self.counts, self.spread = self.counts + counts, self.spread + spread

    def concerns(self) -> dict[str, str]:
        found = super().concerns()
        outside, near_zero, near_one = self.spread
        telling = self.squashed or min(near_zero, near_one) >= 3 or self.steps >= _PATIENCE
        if self.options.from_logits and not outside and telling:
            found["probabilities"] = (
                "z has never left the range 0 to 1, so it looks like probabilities, but is being read as logits and "
                "the decisions are wrong. Pass from_logits=False, or hook the layer before the sigmoid or softmax."
            )
        if not self.counts.any() or self.counts.max() < _CONSTANT * self.counts.sum():
            self.varied_at = self.steps
        elif self.steps - self.varied_at >= _PATIENCE:
            found["constant"] = (
                f"The decisions have collapsed: for {_PATIENCE} steps they were nearly constant, which is fair but "
                "useless. Lower weight or set max_gap, and check the threshold and that a plain model learns."
            )
        self.counts = self.counts * 0
        return found


def _ends_in_a_squash(z: Tensor) -> bool:
    """Whether the last real operation behind z was a sigmoid or a softmax."""
    node = z.grad_fn
    while node is not None and node.name().startswith(("Clone", "View", "Reshape", "Squeeze", "Select", "ToCopy")):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith(("Sigmoid", "Softmax"))
