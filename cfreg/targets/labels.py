"""target="labels": each column of z is a yes-or-no decision of its own, and each one's gap is closed."""

from typing import Any

import numpy as np

from ..core import Outcomes
from ..inputs import Options
from . import logits
from .decision import Decision


class Labels(Decision):
    uses = ("max_gap", "threshold", "from_logits", "min_ratio", "favourable")
    shapes, columns = "(n, labels)", "labels"

    @staticmethod
    def outcomes(width: int) -> Outcomes:
        return Outcomes(width, "each")

    @staticmethod
    def check_options(options: Options) -> None:
        logits.check_rate(options)
        if options.favourable > 1:
            raise ValueError(f"favourable is {options.favourable}, but each label is 0 or 1.")

    @staticmethod
    def check_width(width: int, options: Options) -> None:
        if isinstance(options.threshold, tuple) and len(options.threshold) != width:
            raise ValueError(f"threshold has {len(options.threshold)} values, but z has {width} labels.")

    def _rarity(self) -> Any:
        counts = self.tally.counts
        return logits.gain((counts[:, 1:] + 1) / (counts.sum(1, keepdims=True) + 2)).astype(np.float32)
