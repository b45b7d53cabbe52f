"""The worst of several gaps, those of labels or of cut-offs, with intervals that hold for all of them at once."""

import math
from typing import NamedTuple

from .gap import Gap


def shared(confidence: float, count: int) -> float:
    """The confidence of each of that many intervals, for all to hold at once however they are correlated."""
    return confidence if count == 1 else 1 - (1 - confidence) / count


class Worst(NamedTuple):
    """It answers as a `Gap` does."""

    gaps: list[Gap]

    @property
    def number(self) -> int:
        return max(range(len(self.gaps)), key=lambda at: (self.gaps[at].value, self.gaps[at].uncorrected))

    @property
    def value(self) -> float:
        return max(gap.value for gap in self.gaps)

    @property
    def uncorrected(self) -> float:
        return max(gap.uncorrected for gap in self.gaps)

    @property
    def largest(self) -> float:
        return self.gaps[0].largest

    @property
    def p_value(self) -> float:
        return min(len(self.gaps) * min(gap.p_value for gap in self.gaps), 1.0)

    def band(self, confidence: float) -> list[tuple[float, float]]:
        return [gap.interval(shared(confidence, len(self.gaps))) for gap in self.gaps]

    def interval(self, confidence: float) -> tuple[float, float]:
        low, high = zip(*self.band(confidence), strict=True)
        return max(low), max(high)

    def chance(self, limit: float, confidence: float, times: float) -> float:
        return math.prod(gap.chance(limit, shared(confidence, len(self.gaps)), times) for gap in self.gaps)
