"""A correction on the rows that it is fitted on, at any strength. Trees and networks differ only in how they learn."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from ..constraint import Options, Pace, Penalty
from ..constraint.targets.quantiles import exact
from ..data import Cohort, Declared
from .constants import RARE, STARVED
from .links import Link, keeping_mean, response


class Adjustment:
    """A strength of 1 is the correction as it was trained, towards `aim` times the budget. At 0 it closes the gap."""

    sums: np.ndarray  # what it adds to the `margins` at that strength, (outputs, n). A subclass learns it
    memorised = False  # the `margins` are of the frozen model's own training rows, and so lean to their labels

    def __init__(
        self,
        margins: np.ndarray,
        link: Link,
        cohort: Cohort,
        declared: Declared,
        options: Options,
        aim: float,
        pace: Pace,
    ) -> None:
        self.link, self.margins, self.weight, self.options = link, margins, cohort.everyone.weight, options
        self.mean = float(np.average(response(link, margins)[0], weights=self.weight))
        self.cut, self.volume = float(logit(options.threshold)), options.positive_rate
        if options.target == "decision" and len(margins) == 1 and self.volume is None:
            rate = self._rate(margins)
            self.volume = rate if 0 < min(rate, 1 - rate) < RARE else None
        elif self.volume is not None:
            self.cut = self._quantile(margins)
        aimed = replace(
            options,
            max_gap=aim * options.max_gap if aim and options.max_gap else None,
            min_ratio=1 - aim * (1 - options.min_ratio) if aim and options.min_ratio else None,
            positive_rate=self.volume,
            threshold=Options.threshold if self.volume else options.threshold,
        )
        self.penalty, self.batches = Penalty.on(cohort.alone(), declared, aimed, pace, len(margins))

    def _rate(self, margins: np.ndarray) -> float:
        return float(np.average(margins[0] > self.cut, weights=self.weight))

    def starves(self, strength: float) -> bool:
        """Where x says too little of S, the only way to close the gap is to give nearly everyone one decision."""
        if self.options.target != "decision" or len(self.margins) > 1 or self.volume is not None:
            return False
        before, after = self._rate(self.margins), self._rate(self.margins + strength * self.sums)
        return after < STARVED * before or 1 - after < STARVED * (1 - before)

    def keep_volume(self) -> None:
        self.volume = self._rate(self.margins)

    def _quantile(self, margins: np.ndarray) -> float:
        assert self.volume is not None
        return float(exact(margins[0], self.weight, np.array([1 - self.volume]))[0])

    def bias(self, strength: float) -> float:
        """What keeps the overall mean, or the volume."""
        moved = self.margins + strength * self.sums
        if strength and self.options.target == "mean":
            return keeping_mean(self.link, moved, self.mean, self.weight)
        return self.cut - self._quantile(moved) if strength and self.volume else 0.0

    def outcome(self, margins: np.ndarray, sums: np.ndarray, strength: float) -> np.ndarray:
        """z, for `judge`."""
        moved = margins + strength * sums + self.bias(strength)
        if self.options.target == "decision":
            return moved if len(moved) > 1 else moved - self.cut
        return response(self.link, moved) if self.options.target == "mean" else moved

    def judge(self) -> Penalty:
        """With these rows' propensities and the user's budget, for other rows to be held out to."""
        options = replace(self.options, positive_rate=None, threshold=Options.threshold)
        return self.penalty.restarted(options, self.batches)
