"""How far a weighted sum of rates may lie from its estimate, also when a cell has shown no spread.

A cell with no events has an estimated variance of 0. So, as in Wilson's score interval, the variance is taken at the
bound and not at the estimate. Moving the rate of a cell of n rows by d adds (reach × d − d²) / n to its variance, where
`reach` is 1 − 2 × rate for decisions, and the farthest residual seen for regression. A sum's variance grows fastest
when the move is shared out to the cells where it adds most. That growth is concave in the move, so it lies below each
of its tangents, and each tangent gives a bound in closed form.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ...gaps import divide
from ...storage.records import recorded

_TANGENTS = np.linspace(0, 1, 16) ** 2  # The slopes of the tangents, as shares of the steepest.


@recorded
class Noise(NamedTuple):
    """At a distance d from the estimate, the variance is at most `variance + gains[j] + slopes[j] * d` for every j."""

    variance: np.ndarray
    slopes: np.ndarray  # (tangents, ...)
    gains: np.ndarray
    bias: np.ndarray  # allowed for on top, where the estimate rests on models

    @classmethod
    def of(
        cls, variance: Any, leverage: np.ndarray, rows: np.ndarray, total: Callable[[np.ndarray], Any] = np.sum
    ) -> "Noise":
        """`leverage` is each cell's coefficient times its reach, and `total` sums over the cells."""
        slope = divide(leverage, rows)
        slopes = _TANGENTS * slope.max(initial=0)
        gains = np.array([total(rows * np.square(np.maximum(slope - tangent, 0))) / 4 for tangent in slopes])
        return cls(np.asarray(variance), np.broadcast_to(slopes, gains.T.shape).T, gains, np.zeros_like(gains[0]))

    def margin(self, z: Any) -> np.ndarray:
        """The distance that is z standard errors, each taken at that distance."""
        half = z * self.slopes / 2
        return (z * (half + np.sqrt(self.variance + self.gains + np.square(half)))).min(0) + self.bias

    def score(self, distance: float) -> float:
        """The inverse of `margin`."""
        distance = max(distance - float(self.bias), 0.0)
        return float(divide(distance, np.sqrt(self.variance + self.gains + self.slopes * distance)).max())

    def grown(self, times: float) -> "Noise":
        """With that many times the rows."""
        return Noise(self.variance / times, self.slopes / times, self.gains / times, self.bias / np.sqrt(times))


def quantile(confidence: float, rows: Any) -> Any:
    """Student's, for one end of a two-sided interval from that many independent rows."""
    return stdtrit(np.maximum(rows - 1, 1), (1 + confidence) / 2)


def shared(confidence: float, count: int) -> float:
    """The confidence of each of that many intervals, for all to hold at once however they are correlated."""
    return confidence if count <= 1 else 1 - (1 - confidence) / count


def has_heavy_tails(residual: np.ndarray, distinct: np.ndarray, index: float) -> bool:
    """Whether Hill's estimate of the tail index, from the √n largest residuals, is below `index`.

    Equal ones count once, or a rare second value would look like a tail, unless they stand in for `distinct` ones.
    """
    sizes, at = np.unique(-np.abs(residual[residual != 0]), return_inverse=True)
    ends = np.maximum(np.bincount(at, distinct[residual != 0]), 1).cumsum()
    if not len(ends) or ends[-1] < 100:
        return False
    taken = np.diff(ends.clip(max=(top := int(np.sqrt(ends[-1])))), prepend=0)
    return bool(taken @ np.log(sizes / sizes[ends.searchsorted(top + 1)]) / top * index > 1)
