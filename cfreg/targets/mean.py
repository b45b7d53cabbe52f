"""target="mean": z is a regression output, and the gap between the groups' means is closed."""

import math

import numpy as np
import torch
from torch import Tensor

from ..inputs import Batch
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from .outcome import OutcomeTarget

MAX_OUTPUTS = 1_000
_MEMORY_ROWS = 2_048  # short, because the outputs' scale changes by orders of magnitude early in training


class Mean(OutcomeTarget):
    """The adversary sees z standardised. The penalty is in z's units squared, like the squared-error loss beside it."""

    uses = ("max_gap",)
    saved = (*OutcomeTarget.saved, "rows", "mean", "variance")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        super().__init__(width, propensity, options, ranks, outputs=width, classes=False)
        self.rows, self.mean, self.variance = 0.0, np.zeros((width, 1)), 0.0

    @staticmethod
    def check_z(z: Tensor, width: int, options: Options) -> None:
        if width > MAX_OUTPUTS:
            raise ValueError(
                f'target="mean" takes at most {MAX_OUTPUTS:,} outputs per row, but z has shape {tuple(z.shape)}. '
                "Pick the prediction with select=."
            )

    def unit(self) -> float:
        return math.sqrt(self.variance)

    def soft(self, z: Tensor) -> Tensor:
        return (z - torch.from_numpy(self.mean.T).to(z.device, z.dtype)) * self.unit()

    def hard(self, z: np.ndarray, weight: np.ndarray | None, batch: Batch) -> np.ndarray:
        share = (np.ones(len(batch)) if weight is None else weight) / batch.total_weight
        sums, finite = self.ranks.sum((z * share).sum(1, keepdims=True), share.sum(keepdims=True))
        if finite[0]:
            self.rows += batch.total_rows
            rate = batch.total_rows / min(self.rows, batch.total_rows + _MEMORY_ROWS)
            self.mean = self.mean + rate * (sums / finite - self.mean)
            (square,) = self.ranks.sum((np.square(z - self.mean).mean(0) * share).sum(keepdims=True))
            self.variance += rate * (float(square[0] / finite[0]) - self.variance)
        return (z - self.mean) / (self.unit() or math.inf)
