"""What a correction is asked to do, checked once for every entry point."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..auditing.check import Limits
from ..auditing.constants import CONFIDENCE
from ..constraint import Options
from ..constraint.options import share
from ..constraint.targets import TARGETS as _CLASSES
from .adjustment import Part

TARGETS = ("decision", "score", "mean")  # that trees and repairs take


class Terms(NamedTuple):
    options: Options  # A ratio of means is not among them, since the penalty knows only ratios of rates.
    limits: Limits | None  # None where there is no budget
    threshold: float
    confidence: float

    @classmethod
    def of(
        cls,
        target: str,
        width: int = 1,
        *,
        max_gap: Any,
        min_ratio: Any,
        favourable: Any,
        threshold: Any,
        pairs: str = "all",
        reference: Any = None,
        confidence: Any = CONFIDENCE,
        **more: Any,
    ) -> "Terms":
        """`width` is the number of margins in a row. `more` goes to the penalty's `Options`."""
        if target not in TARGETS:
            raise ValueError(f'target must be "decision", "score" or "mean" for trees and repairs, but is {target!r}.')
        if isinstance(favourable, str):
            raise ValueError(
                f"Scores carry no labels, so favourable cannot be {favourable!r}. Pass 1 if a high score is the good "
                "decision, and 0 if a low one is. For predict_proba's columns, it is the label's place in classes_."
            )
        if width > 1 and (target != "decision" or threshold not in (None, Options.threshold)):
            raise ValueError(
                f'There are {width} classes, decided by argmax, so they take target="decision" and no threshold.'
            )
        if width > 1 and min_ratio is not None and favourable is None:
            raise ValueError(f"min_ratio needs favourable=, the number of the good one of the {width} classes.")
        if pairs == "reference" and reference is None:
            raise ValueError('pairs="reference" needs to be told which group that is. Pass reference=.')
        options = Options.given(
            target=target,
            max_gap=max_gap,
            min_ratio=None if target == "mean" else min_ratio,
            favourable=favourable if target == "decision" else None,
            threshold=threshold if target == "decision" else None,
            **more,
        )
        _CLASSES[target].check_shape((0, width), width, options)
        min_ratio = None if min_ratio is None else share("min_ratio", min_ratio, "the lowest rate over the highest")
        limits = None if max_gap is None and min_ratio is None else Limits(options.max_gap, min_ratio, pairs=pairs)
        threshold = Options.threshold if threshold is None else share("threshold", threshold, "a probability")
        return cls(options, limits, threshold, share("confidence", confidence, "a probability"))

    @property
    def approval(self) -> int:
        """The decision whose rates a record shows."""
        return 1 if self.options.favourable is None else self.options.favourable

    def aimed(self, part: Part) -> Options:
        """The penalty's options. A ratio of means becomes a gap."""
        options, weight = self.options, part.reading.rows.weight
        if self.limits is None or self.limits.min_ratio is None or options.target != "mean":
            return options
        if (predictions := part.scores().predictions()).min() < 0:
            raise ValueError("min_ratio needs predictions that are positive, but some are negative. Use max_gap.")
        allowed = (1 - self.limits.min_ratio) * float(np.average(predictions, weights=weight))
        return replace(options, max_gap=min(allowed, options.max_gap or allowed))
