"""target="decision": z holds class scores, and the gap of the hard decisions is closed."""

import math
from collections.abc import Iterator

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


class Decision(OutcomeTarget):
    uses = ("max_gap", "threshold", "from_logits")
    saved = (*OutcomeTarget.saved, "steps", "constant_steps", "lowest", "highest")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        super().__init__(width, propensity, options, ranks, outputs=width if width > 2 else 1, classes=width > 2)
        self.cut = math.log(options.threshold / (1 - options.threshold))
        self.steps = self.constant_steps = 0
        self.lowest, self.highest = 1.0, 0.0

    @staticmethod
    def check_options(options: Options) -> None:
        if options.max_gap is not None and options.max_gap >= 1:
            raise ValueError(
                f"max_gap is a difference of rates, below 1 (0.05 for 5 points), but is {options.max_gap}."
            )

    @staticmethod
    def check_z(z: Tensor, options: Options) -> None:
        width = math.prod(z.shape[1:])
        if width > MAX_CLASSES or width != max(z.shape[1:], default=1):
            raise ValueError(
                f'target="decision" needs z of shape (n,), (n, 1) or (n, classes) with at most {MAX_CLASSES:,} classes, '
                f"but received {tuple(z.shape)}. Pick each row's class scores with select=."
            )
        if width > 2 and options.threshold != 0.5:
            raise ValueError(f"threshold applies to binary decisions, but z has {width} classes, decided by argmax.")
        if not options.from_logits and ((z < 0) | (z > 1)).any():
            raise ValueError("from_logits=False promises probabilities, but z has values outside 0 to 1.")

    def soft(self, z: Tensor) -> Tensor:
        if not self.options.from_logits:
            tiny = torch.finfo(z.dtype).eps
            z = z.logit(tiny) if self.width == 1 else z.clamp_min(tiny).log()
        if self.width > 2:
            return z.softmax(1)
        margin = z if self.width == 1 else z.diff()
        return (margin - self.cut if self.cut else margin).sigmoid()  # steepest where the decision flips

    def hard(self, z: np.ndarray, weight: np.ndarray | None, batch: Batch) -> np.ndarray:
        self.steps += 1
        if self.options.from_logits and z.size and self.lowest >= 0 and self.highest <= 1:
            self.lowest, self.highest = min(self.lowest, float(z.min())), max(self.highest, float(z.max()))
        if self.width > 2:
            return z.argmax(0) == np.arange(self.width)[:, None]
        if self.options.from_logits:
            return (z if self.width == 1 else z[1:] - z[:1]) > self.cut
        return z[-1:] > self.options.threshold

    def concerns(self) -> Iterator[tuple[str, str]]:
        yield from super().concerns()
