"""Every group against every other: adjusted rates, and intervals for their differences and ratios.

Each side of a pair gets its own score bounds (noise.py), which are then joined in quadrature. For a ratio that is
Fieller's interval with unequal margins.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from ...gaps import divide
from ...storage.records import recorded
from .cells import Cells, ClusterTerms, reaches
from .noise import Noise, quantile, shared


@recorded
class Pairs(NamedTuple):
    """Entry [g, h] is about g's rate, averaged over everyone's F where both g and h are found."""

    rate: np.ndarray  # NaN where they never meet
    fall: Noise  # toward a lower rate
    rise: Noise
    covariance: np.ndarray  # of [g, h] and [h, g], which share their F
    rows: np.ndarray  # (groups,) independent ones, or the effective number of clusters
    share: np.ndarray | None = None  # of the compared rows, at whose F the pair meets. Audits before 0.4 lack it

    @classmethod
    def of(
        cls, cells: Cells, output: int, rows: np.ndarray, ends: tuple[float, float], expected: np.ndarray | None = None
    ) -> "Pairs":
        """`ends` is the outcome's range. `expected` is (groups, slices): a model's rates, without their noise."""
        found, rates = cells.present.astype(float), cells.rates[:, output]
        expected = rates if expected is None else expected
        mass = (found * cells.share) @ found.T

        def total(values: np.ndarray, power: int) -> np.ndarray:
            return divide((found * values) @ found.T, mass**power)

        origin = float(rates[cells.present].mean()) if cells.tails and cells.present.any() else 0.0
        rate = total(cells.share * rates, 1).clip(*ends)
        # The shares of F are estimates too, and move both sides of a pair together.
        centred = (expected - origin) * found
        mean, unit = total(cells.share * centred, 1), total(cells.share_variance, 2)
        first = total(cells.share_variance * centred, 2)
        between = total(cells.share_variance * np.square(centred), 2) - 2 * mean * first + np.square(mean) * unit
        covariance = divide((cells.share_variance * centred) @ centred.T, np.square(mass))
        covariance += mean * mean.T * unit - mean * first.T - mean.T * first
        variance = total(np.square(cells.share) * cells.variance[:, output], 2) + between.clip(0)
        if cells.linked:
            excess, opposed = (divide(part, np.square(mass)) for part in _tied(cells, cells.linked, output))
            variance, covariance = variance + excess, covariance + opposed

        def noise(reach: np.ndarray) -> Noise:
            sides = [
                Noise.of(0, leverage, effective, lambda gain: found @ gain)
                for leverage, effective in zip(cells.share * reach * found, cells.effective, strict=True)
            ]
            _, slopes, gains, _ = zip(*sides, strict=True)
            slope, gain = divide(np.stack(slopes, 1), mass), divide(np.stack(gains, 1), np.square(mass))
            return Noise(variance, slope, gain, np.zeros_like(mass))

        fall, rise = map(noise, reaches(expected, cells.tails))
        share = divide(mass, cells.share @ (found.sum(0) > 1))
        return cls(np.where(mass > 0, rate, np.nan), fall, rise, covariance, rows, share)

    def allowing(self, bias: np.ndarray) -> "Pairs":
        """For a bias of each group's rate, (groups,)."""
        fall, rise = (noise._replace(bias=noise.bias + bias[:, None]) for noise in (self.fall, self.rise))
        return self._replace(fall=fall, rise=rise)

    def take(self, groups: np.ndarray) -> "Pairs":
        def both(matrix: np.ndarray) -> np.ndarray:
            return matrix[..., groups, :][..., groups]

        fall, rise = (Noise(*map(both, noise)) for noise in (self.fall, self.rise))
        share = None if self.share is None else both(self.share)
        return Pairs(both(self.rate), fall, rise, both(self.covariance), self.rows[groups], share)

    def opposite(self) -> "Pairs":
        """Of the other of two decisions."""
        return self._replace(rate=1 - self.rate, fall=self.rise, rise=self.fall)

    def without(self, hidden: np.ndarray) -> "Pairs":
        """As if these pairs had never met."""
        fall, rise = (Noise(*(part * ~hidden for part in noise)) for noise in (self.fall, self.rise))
        return self._replace(
            rate=np.where(hidden, np.nan, self.rate), fall=fall, rise=rise, covariance=self.covariance * ~hidden
        )

    @property
    def met(self) -> np.ndarray:
        return ~np.isnan(self.rate) & ~np.eye(len(self.rate), dtype=bool)

    @property
    def ratio(self) -> np.ndarray:
        """Infinite over a rate of 0, and NaN if both are 0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.rate / self.rate.T

    def _terms(self, confidence: float, times: float = 1.0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The squared margins of [g, h] downward and of [h, g] upward, and the covariance on their scale."""
        z = quantile(confidence, self.rows * times)[:, None]
        fall, rise = (np.square(noise.grown(times).margin(z)) for noise in (self.fall, self.rise))
        return fall, rise.T, quantile(confidence, np.inf) ** 2 * self.covariance / times

    def difference_interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        fall, rise, common = self._terms(confidence)
        low = self.rate - self.rate.T - np.sqrt(np.maximum(fall + rise - 2 * common, 0))
        return low, -low.T

    def least_gap(self, confidence: float) -> tuple[float, float]:
        """The highest bound on ΔCF from below that any pair gives, and that pair's estimate of the same figure.

        A pair's difference is pooled over all the strata where it meets, so it is well measured even when none of them
        is. ΔCF is at least that difference times those strata's share of the rows.
        """
        low = np.where(self.met, self.difference_interval(shared(confidence, self.met.sum()))[0] * self.share, -np.inf)
        return float(low.max()), float(((self.rate - self.rate.T) * self.share).flat[low.argmax()])

    def ratio_interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """The lower end is the smaller root r of (top − r × bottom)² = fall + r² × rise − 2 r × common."""
        fall, rise, common = self._terms(confidence)
        top, bottom = self.rate, self.rate.T
        a, b, c = np.square(bottom) - rise, top * bottom - common, np.square(top) - fall
        low = divide(c.clip(0), b + np.sqrt(np.maximum(np.square(b) - a * c, 0))) * (top > 0)
        return np.where(np.isnan(top), np.nan, low), np.where(np.isnan(top), np.nan, divide(1, low.T, np.inf))

    def least_ratio(self, confidence: float, judged: np.ndarray) -> float:
        return float(self.ratio_interval(confidence)[0][self.met & judged].min())

    def chance(self, limit: float, confidence: float, times: float, judged: Any = True, gap: float = 0.0) -> float:
        """That with `times` the rows, each rate is shown to be at least `limit` times another's, less `gap`.

        It takes the estimates less their noise to be true.
        """
        variance, middle, difference = self.fall.variance, (self.rate + self.rate.T) / 2, self.rate - self.rate.T
        size = np.sqrt(np.maximum(np.square(difference) - (variance + variance.T - 2 * self.covariance), 0))
        rate = middle + np.sign(difference) * size / 2
        fall, rise, common = self._terms(confidence, times)
        slack = rate + gap - limit * rate.T - np.sqrt(np.maximum(fall + limit**2 * rise - 2 * limit * common, 0))
        error = np.sqrt(np.maximum(variance + limit**2 * variance.T - 2 * limit * self.covariance, 0) / times)
        return float(np.where(error > 0, ndtr(divide(slack, error)), slack >= 0)[self.met & judged].prod())


def _tied(cells: Cells, linked: ClusterTerms, output: int) -> tuple[np.ndarray, np.ndarray]:
    """What clusters add to each side's variance, and to the sides' covariance where that widens the interval."""
    groups, clusters = len(cells.present), linked.cluster.max() + 1
    terms = cells.share[linked.place] * linked.influence[output] * cells.present[linked.group, linked.place]
    units = [np.flatnonzero(linked.group == group) for group in range(groups)]
    excess, opposed = np.zeros((2, groups, groups))
    for pair in combinations(range(groups), 2):
        sums = []
        for group, other in (pair, pair[::-1]):
            own = terms[units[group]] * cells.present[other, linked.place[units[group]]]
            sums.append(np.bincount(linked.cluster[units[group]], own, clusters))
            excess[group, other] = sums[-1] @ sums[-1] - own @ own
        opposed[pair] = opposed[pair[::-1]] = sums[0] @ sums[1]
    return np.maximum(excess, 0), np.minimum(opposed, 0)
