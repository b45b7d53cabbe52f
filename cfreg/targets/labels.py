"""target="labels": each column of z is a yes-or-no decision of its own, and each one's gap is closed."""

from typing import Any

import numpy as np
from torch import Tensor

from ..core import Outcomes, Rows
from ..inputs import Options
from ..inputs.outcomes import MAX_CLASSES
from . import logits
from .decision import Decision


class Labels(Decision):
    uses = ("max_gap", "threshold", "from_logits", "min_ratio", "favourable")

    @staticmethod
    def outcomes(width: int) -> Outcomes:
        return Outcomes(width, "each")

    @staticmethod
    def check_options(options: Options) -> None:
        logits.check_rate(options)
        if options.favourable > 1:
            raise ValueError(f"favourable is {options.favourable}, but each label is 0 or 1.")

    @staticmethod
    def check_z(z: Tensor, width: int, options: Options) -> None:
        if width > MAX_CLASSES or (width > 1 and width not in z.shape[1:]):
            raise ValueError(
                f'target="labels" needs z of shape (n, labels) with labels ≤ {MAX_CLASSES:,}, but received '
                f"{tuple(z.shape)}. Pick each row's logits with select=."
            )
        Labels.check_width(width, options)
        logits.check_range(z, options)

    @staticmethod
    def check_width(width: int, options: Options) -> None:
        if isinstance(options.threshold, tuple) and len(options.threshold) != width:
            raise ValueError(f"threshold has {len(options.threshold)} values, but z has {width} labels.")

    def _rarity(self) -> Any:
        counts = self.tally.counts
        return logits.gain((counts[:, 1:] + 1) / (counts.sum(1, keepdims=True) + 2)).astype(np.float32)

    def absorb(self, sums: Any, rows: Rows) -> None:
        super().absorb(sums, rows)
        self.game.gain = self._gain()
