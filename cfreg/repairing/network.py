"""A correction that is a small network on the frozen score and x."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..loops.modes import own_arithmetic
from . import constants as c
from . import features, population
from .correction import layers, weights
from .scores import FrozenScores


class NetworkCorrection(NamedTuple):
    encodings: list[features.Encoding]
    centre: float  # of the logits
    deviation: float
    module: nn.Sequential
    from_logits: bool
    threshold: float
    bands: list[population.Band]

    def inputs(self, logits: np.ndarray, table: features.Gappy) -> Tensor:
        first = np.clip((logits - self.centre) / self.deviation, -c.FARTHEST, c.FARTHEST).astype(np.float32)
        return torch.from_numpy(np.column_stack([first, features.encode(self.encodings, table)]))

    def shift(self, logits: np.ndarray, table: features.Gappy) -> np.ndarray:
        """What is added to each logit."""
        shift, most = np.zeros(len(logits)), c.MAX_VALUES // 10 // weights(self.module)[0][0].shape[1]
        for start in range(0, len(logits), most):
            rows = np.arange(start, min(start + most, len(logits)))
            inputs = self.inputs(logits[rows], table if len(logits) <= most else features.taken(table, rows))
            with torch.no_grad(), own_arithmetic():
                shift[rows] = self.module(inputs.to(next(self.module.parameters())))[:, 0].double().numpy(force=True)
        return shift

    def read(self, scores: Any, x: Any, strict: bool) -> tuple[FrozenScores, features.Gappy]:
        frozen = FrozenScores.read(scores, self.from_logits)
        table = features.aligned(self.encodings, features.read_table(x))
        population.check_batch(frozen, x, self.bands, 1, strict)
        if strict and len(frozen.values) >= c.FEWEST_SERVED:
            for encoding, column in zip(self.encodings, table, strict=True):
                encoding.check(*column)
        return frozen, table

    def corrected(self, scores: Any, x: Any, strict: bool) -> FrozenScores:
        frozen, table = self.read(scores, x, strict)
        return frozen.moved(self.shift(frozen.logits(), table))

    def parts(self) -> dict[str, Any]:
        return self._asdict() | {"module": weights(self.module)}

    @classmethod
    def from_parts(cls, parts: dict[str, Any]) -> "NetworkCorrection":
        built: dict[str, Any] = {
            "module": layers(*parts["module"]).requires_grad_(False).eval(),
            "encodings": [features.Encoding(*each) for each in parts["encodings"]],
            "bands": [population.Band(*each) for each in parts["bands"]],
        }
        return cls(**parts | built)
