"""The interval for ΔCF.

The lower end comes from an estimate that takes each gap's direction from some rows and its size from others, and so
leans low. The upper end comes from the plug-in, which leans high: it is the largest true gap under which a plug-in this
small is still plausible. Each stratum's |difference| is a folded normal, whose mean is convex in the gap. So the gaps
that hide best are proportional to the standard errors, and all strata together act as one folded normal.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ...gaps import CellSums, divide
from ...storage.records import recorded
from ..constants import MOST_REPEATS, NOISIEST_GROUPS, NOT_NORMAL
from .cells import Cells, Grid, distance, largest_gap, scale
from .design import Design
from .noise import Noise, quantile

_FOLDED = math.sqrt(2 / math.pi)  # The mean of |Z| for a standard normal Z.


def folded_mean(gap: float, deviation: float) -> float:
    """The mean of |gap + deviation × Z|."""
    if not deviation:
        return gap
    t = gap / deviation
    return deviation * _FOLDED * math.exp(-t * t / 2) + gap * math.erf(t / math.sqrt(2))


def joint_deviation(deviation: np.ndarray) -> np.ndarray:
    """For each slice of (groups, outputs, slices), the deviation of a folded normal that stands for the largest gap."""
    groups, outputs, _ = deviation.shape
    if outputs > 1 or groups == 2:
        noisiest = np.argsort(deviation.sum(1), axis=0)[-2:, None]
        pair = np.sqrt(np.square(np.take_along_axis(deviation, noisiest, 0)).sum(0))
        return pair.sum(0) * scale(outputs)
    # The mean range of independent normals is 2 ∫ P(max > x) − P(max < −x) over x > 0, here with x = 5 u² deviations.
    top = np.sort(deviation[:, 0], axis=0)[-NOISIEST_GROUPS:]
    sharpness, mean = divide(top[-1], top, np.inf), np.zeros(top.shape[1])
    nodes, weights = np.polynomial.legendre.leggauss(24)
    for u, weight in zip((nodes + 1) / 2, weights, strict=True):
        below = ndtr(5 * u * u * sharpness)
        mean += 10 * u * weight * (1 - below.prod(0) - (1 - below).prod(0))
    return mean * top[-1] / _FOLDED


@recorded
class PlugIn(NamedTuple):
    """The uncorrected gap, and how it would be distributed under any true gap."""

    value: float
    noise: Noise
    sure: float  # the deviation of the folded normal, counting only noise that is sure to be there
    likely: float  # and counting all of it
    foldable: float  # the part of the variance that folding shrinks
    uneven: bool = False  # the strata are so many that their gaps are taken to be of unlike sizes

    @classmethod
    def of(cls, cells: Cells) -> "PlugIn":
        compared = cells.present.sum(0) > 1
        mass = cells.share @ compared
        share = cells.share * compared / mass
        gaps = cells.gaps()
        value = float(share @ gaps)
        variance = np.square(share) @ two_largest(cells.side_variance())
        variance += (cells.share_variance * compared) @ np.square(gaps - value) / mass**2
        if cells.linked:
            # Clusters add most if all gaps point one way, or else the way that they were seen to.
            seen = contrast(cells.rates, cells.present)
            aligned = np.abs(seen) * np.sign(seen.sum(2, keepdims=True))
            variance += max(cells.linked.excess(share * direction) for direction in (seen, aligned, np.abs(seen)))
        deviation = cells.deviation * cells.present[:, None]
        # A cell that shows no spread yet will, with more rows, show that of its stratum.
        per_row = (cells.variance * np.square(cells.rows)[:, None]).sum(0) / np.maximum(cells.rows.sum(0), 1)
        likely = np.sqrt(np.maximum(cells.variance, divide(per_row, cells.rows[:, None])) * cells.present[:, None])
        sure = float(share @ joint_deviation(deviation))
        return cls(
            value,
            Noise.of(variance + (NOT_NORMAL * sure) ** 2, share * cells.side_reach(), cells.effective),
            sure,
            float(share @ joint_deviation(likely)),
            0.0 if cells.classes else float(np.square(share) @ two_largest(np.square(deviation[:, 0]))),
        )

    def variance(self, gap: float, deviation: float) -> float:
        folded = (folded_mean(gap, deviation) ** 2 - gap**2) / deviation**2 if deviation**2 else 0.0
        return max(float(self.noise.variance - self.foldable * folded), 0.0)

    def least(self, gap: float, z: float) -> float:
        """The least plug-in that is plausible under a true gap."""
        noise = self.noise._replace(variance=np.array(self.variance(gap, self.sure)))
        return folded_mean(gap, self.sure) - float(noise.margin(z))

    def high(self, z: float) -> float:
        # A plug-in that is low by luck must not claim more than rows with known directions could show.
        low = float(self.noise.margin(z))
        high = self.value + low
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (middle, high) if self.least(middle, z) < self.value else (low, middle)
        return high

    def plausible(self, limit: float) -> float:
        """The median of the true gaps within the limit, each weighted by its likelihood of giving this plug-in.

        Gaps of unlike sizes add to the noise in squares, so few rows cannot tell a small gap from none. The likeliest
        gap would then jump between 0 and the limit by chance, where this stays midway.
        """
        gaps = np.linspace(0, limit, 500)
        variance = max(float(self.noise.variance), float(gaps[1]) ** 2)  # no sharper than the grid
        misfit = np.square(np.hypot(gaps, _FOLDED * self.likely) - self.value) / variance
        weight = np.exp((misfit.min() - misfit) / 2).cumsum()
        return float(gaps[weight.searchsorted(weight[-1] / 2)])

    def chance(self, gap: float, limit: float, z: float, times: float) -> float:
        """That with `times` the rows, and this true gap, the upper end is within the limit."""
        likely = self.likely / math.sqrt(times)
        sure = likely * (1 - (1 - float(divide(self.sure, self.likely))) / max(times, 1))
        grown = PlugIn(self.value, self.noise.grown(times), sure, likely, self.foldable / times)
        if grown.noise.margin(z) > limit:
            return 0.0
        slack = grown.least(limit, z) - (math.hypot(gap, _FOLDED * likely) if self.uneven else folded_mean(gap, likely))
        return float(ndtr(divide(slack, math.sqrt(grown.variance(gap, likely)), np.inf)))


@recorded
class Gap(NamedTuple):
    estimate: float  # cross-fitted, and so maybe negative
    noise: Noise
    plug_in: PlugIn
    rows: float  # independent ones, or the effective number of clusters
    largest: float  # that a gap can be
    coarse: bool  # the plug-in's slices are neighbourhoods, within which gaps may cancel
    missed: float = 0.0  # what wrong directions may hide from the estimate, as a part of it
    tested: float | None = None  # the p-value of a resampling test, if one was run
    pooled: float = 0.0  # what one pair's difference over all strata shows of the gap

    @property
    def value(self) -> float:
        return min(max(self.estimate, self.pooled), self.largest)

    @property
    def uncorrected(self) -> float:
        return min(self.plug_in.value, self.largest)

    @property
    def p_value(self) -> float:
        if self.tested is not None:
            return self.tested
        # Under independence each fold's direction is noise from the others, which can double the variance.
        score = self.noise._replace(variance=2 * self.noise.variance).score(abs(self.estimate))
        return float(ndtr(-math.copysign(score, self.estimate)))

    def allowing(self, bias: np.ndarray) -> "Gap":
        """For a bias of each group's side of the gap, (groups,)."""
        own, plug_in = (
            noise._replace(bias=noise.bias + two_largest(bias)) for noise in (self.noise, self.plug_in.noise)
        )
        return self._replace(noise=own, plug_in=self.plug_in._replace(noise=plug_in))

    def low(self, confidence: float) -> float:
        margin = float(self.noise.margin(quantile(confidence, self.rows)))
        return min(max(self.estimate - margin, 0.0), self.value) if self.p_value <= (1 - confidence) / 2 else 0.0

    def interval(self, confidence: float) -> tuple[float, float]:
        z = quantile(confidence, self.rows)
        hidden = (float(self.noise.margin(z)) + self.missed * self.value) * self.coarse
        return self.low(confidence), min(max(self.plug_in.high(z), self.estimate + hidden, self.pooled), self.largest)

    def chance(self, limit: float, confidence: float, times: float) -> float:
        """That with `times` the rows the interval lies within the limit, if the estimate less its noise is true."""
        gap, z = math.sqrt(max(self.value**2 - self.noise.variance, 0)), quantile(confidence, self.rows * times)
        if self.plug_in.uneven:  # many small strata pull the estimate down
            gap = max(gap, self.plug_in.plausible(limit))
        chance, noise = self.plug_in.chance(gap, limit, z, times), self.noise.grown(times)
        if not self.coarse:
            return chance
        slack = limit - gap * (1 + self.missed / max(times, 1)) - noise.margin(z)
        return min(chance, float(ndtr(divide(slack, np.sqrt(noise.variance), np.inf))))


def contrast(rates: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Coefficients c, like `rates` (groups, outputs, n), with Σ c × rates the largest gap of two eligible groups.

    Chosen on some rows and applied to others, they give a gap that noise cannot inflate. Ties give all 0.
    """
    groups, outputs, n = rates.shape
    if outputs == 1:
        first = np.where(eligible, rates[:, 0], -np.inf).argmax(0)
        second = np.where(eligible, rates[:, 0], np.inf).argmin(0)
    else:
        first, second, largest = np.zeros(n, int), np.zeros(n, int), np.zeros(n)
        for group in range(groups - 1):
            apart = np.abs(rates[group + 1 :] - rates[group]).sum(1) * (eligible[group + 1 :] & eligible[group])
            better = apart.max(0) > largest
            first[better], second[better] = group, group + 1 + apart.argmax(0)[better]
            largest = np.maximum(largest, apart.max(0))
    at = np.arange(n)
    sign = np.sign(rates[first, :, at] - rates[second, :, at]) * scale(outputs)
    coefficients = np.zeros_like(rates)
    coefficients[first, :, at], coefficients[second, :, at] = sign, -sign
    return coefficients


def missed(direction: np.ndarray, second_fit: np.ndarray, eligible: np.ndarray, weight: np.ndarray) -> float:
    """The part of a second model's gap that these directions fail to see. Arrays are laid out as for `contrast`."""
    seen, whole = ((way * second_fit).sum((0, 1)) @ weight for way in (direction, contrast(second_fit, eligible)))
    return float(np.clip(1 - divide(seen, whole, 1), 0, 1))


def two_largest(variance: np.ndarray) -> np.ndarray:
    """The variance of the noisiest gap between two groups, for each slice of (groups, slices)."""
    return np.sort(variance, axis=0)[-2:].sum(0)


def noise_floor(cells: Cells, generator: np.random.Generator) -> float:
    """The plug-in of a fair model, if the rates' errors are normal."""
    draws = (generator.normal(size=cells.rates.shape) * np.sqrt(cells.variance) for _ in range(MOST_REPEATS))
    gaps = np.mean([largest_gap(draw, cells.present) for draw in draws], axis=0)
    return float(np.average(gaps, weights=cells.share * (cells.present.sum(0) > 1)))


def slice_margins(cells: Cells, confidence: float) -> np.ndarray:
    """The margin of each slice's gap, taken alone: the score bounds of its two noisiest groups, in quadrature."""
    z, variance = quantile(confidence, np.inf), cells.side_variance()
    slope, shrink = divide(cells.side_reach(), cells.effective), 1 + divide(z * z, cells.effective)
    # The root d of d² = z² × (variance + slope × d − d² / rows).
    root = z * (z * slope / 2 + np.sqrt(np.square(z * slope / 2) + shrink * variance)) / shrink
    return np.minimum(np.sqrt(two_largest(np.maximum(np.square(root), z * z * variance))), np.inf if cells.tails else 1)


def plain_gap(design: Design, outcome: np.ndarray, stratum: np.ndarray) -> float:
    """The uncorrected gap given other strata than F's. The arrays are in the user's order."""
    shape = len(design.groups), stratum.max() + 1
    grid = Grid(design.group, stratum[design.order], shape, design.weight, None, design.counts)
    table = CellSums(grid.total, grid.by_cell(outcome[:, design.order] * design.weight))
    return table.gaps(distance(len(outcome))).item()
