"""The worst of the gaps of some labels or cut-offs, with intervals that hold for all of them at once."""

import math

from .findings import Bounds
from .noise import shared


class Worst:
    """A single decision is its simplest case. Each part must have a gap."""

    def __init__(self, parts: list[Bounds]) -> None:
        self.parts, self.gaps = parts, [part.gap for part in parts if part.gap]
        self.number = max(range(len(parts)), key=lambda at: (self.gaps[at].value, self.gaps[at].uncorrected))
        self.value, self.largest = self.gaps[self.number].value, self.gaps[0].largest
        self.uncorrected = max(gap.uncorrected for gap in self.gaps)

    @property
    def p_value(self) -> float:
        return min(len(self.gaps) * min(gap.p_value for gap in self.gaps), 1.0)

    def band(self, confidence: float) -> list[tuple[float, float]]:
        return [part.interval(shared(confidence, len(self.parts))) for part in self.parts]

    def interval(self, confidence: float) -> tuple[float, float]:
        low, high = zip(*self.band(confidence), strict=True)
        return max(low), max(high)

    def chance(self, limit: float, confidence: float, times: float) -> float:
        return math.prod(part.chance(limit, shared(confidence, len(self.parts)), times) for part in self.parts)
