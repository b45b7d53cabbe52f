"""Functions of a continuous or mixed F: running regressions on a smooth basis."""

import math
from typing import NamedTuple

import numpy as np

from ..storage.stateful import padded
from . import constants as c
from .basis import Basis
from .pace import Pace
from .samples import PointSample
from .shrinkage import shrinkage, sign_flips
from .space import BatchGap, Dual, OutcomeKind, Space, Summary, both_sides, divided, limited


class View(NamedTuple):
    """The running regressions at each row."""

    sample: PointSample
    integral: np.ndarray  # (groups, outputs, n) of a
    bound: np.ndarray
    offset: np.ndarray  # (groups, outputs, n)
    mean: np.ndarray  # (outputs, n)
    residual: np.ndarray  # (groups, n) S − π, less the misfit
    r: np.ndarray  # (groups, 1, n)
    shift: np.ndarray | None  # (groups, outputs, n)


class RecentSums(NamedTuple):
    """Sums over the rows that have anyone to be compared with."""

    distances: np.ndarray  # a `Summary`, with a first axis for the batches as they are, and shifted
    compared: np.ndarray
    adjusted: np.ndarray
    own_gaps: np.ndarray  # (groups,) over each group's own rows
    own_compared: np.ndarray
    variance: np.ndarray  # (outputs,) of the outcome given F
    reached: np.ndarray  # (outputs,) where a is at its bound
    sides: np.ndarray  # (2, groups, outputs) a's positive and negative parts


class Correlations(NamedTuple):
    correlations: np.ndarray  # of the basis with the gap, a's overshoot, and the errors of offset, mean and misfit
    mass: np.ndarray | None
    second_moments: np.ndarray | None
    reading: RecentSums | None


class Pending(NamedTuple):
    """The batches that are being saved up, each times its rows."""

    correlations: np.ndarray
    mass: np.ndarray
    rows: float


class Smooth(Space):
    saved = ("seen", "basis", "mean", "offset", "misfit", "shift", "shifted_at", "held", "reading", "pending", "shared")
    dtype = np.float32

    def __init__(self, kind: OutcomeKind, pace: Pace, columns: int, mixed: bool, seed: int) -> None:
        super().__init__(kind, pace)
        self.basis, gaps, outputs = Basis(columns, mixed, seed), self.gaps_count, self.outputs
        self.mean = np.zeros((0, 0), np.float32)  # m = E[Ŷ | F]
        # E[Ŷ | F, S] − m. A wrong π distorts the size of E[r Ŷ | F], so the running gap is read from these.
        self.offset = np.zeros((0, 0, 0), np.float32)
        self.misfit = self.mean  # E[S − π | F]. Left in r, it would push everyone at that F the same way
        self.shift, self.held = self.offset, 0.0  # the held-out rows' offset less this one, and their number
        shapes = (2, gaps), (2, 1), (2, 0, 0, gaps), (0,), (0,), (outputs,), (outputs,), (2, 0, outputs)
        self.reading = RecentSums(*map(np.zeros, shapes))
        self.pending = Pending(self.mean, np.zeros(0), 0.0)
        self.shared = np.zeros((0, outputs, 2))  # running sums of a `BatchGap` over all F
        self._overshoot = self.offset
        self._priced: tuple[Dual, np.ndarray, np.ndarray] | None = None  # the functions to evaluate, and their bound

    def resize(self, groups: int, strata: int) -> int:
        size, reading, self._before = self.basis.resize(strata), self.reading, None
        self.mean, self.misfit = padded(self.mean, self.outputs, size), padded(self.misfit, groups, size)
        self.offset, self.shift = (padded(part, groups, self.outputs, size) for part in (self.offset, self.shift))
        self.shared = padded(self.shared, groups, self.outputs, 2)
        functions = (3 * groups + 1) * self.outputs + groups
        if self.pending.correlations.shape != (functions, size):  # a new label: the few batches saved up are let go
            self.pending = Pending(np.zeros((functions, size), np.float32), np.zeros(self.basis.strata), 0.0)
        self.reading = reading._replace(
            adjusted=padded(reading.adjusted, 2, groups, groups, self.gaps_count),
            own_gaps=padded(reading.own_gaps, groups),
            own_compared=padded(reading.own_compared, groups),
            sides=padded(reading.sides, 2, groups, self.outputs),
        )
        return size

    def _split(self, functions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Views of three functions for each group and output, one for each output, and one for each group."""
        groups, outputs = len(self.misfit), self.outputs
        end = 3 * groups * outputs
        each = functions[:end].reshape(3, groups, outputs, functions.shape[1])
        return each[0], each[1], each[2], functions[end : end + outputs], functions[end + outputs :]

    def price(self, a: Dual, sample: PointSample) -> tuple[np.ndarray, View]:
        if self._priced is None or self._priced[0] is not a:  # all of them change together
            functions = np.concatenate([a.whole, a.integral, self.offset, self.mean, self.misfit], axis=None)
            self._priced = a, functions.reshape(-1, self.mean.shape[1]), a.bound.astype(np.float32)
        _, functions, bound = self._priced
        whole, integral, offset, mean, misfit = self._split(self.basis.evaluate(functions, sample))
        residual = sample.member - sample.mix.probability - limited(misfit, 1)
        r = (residual * sample.mix.inverse)[:, None]
        shift = self._evaluate(self.shift, sample) if self.held else None
        view = View(sample, integral, bound, offset, mean, residual, r, shift)
        return np.add.reduce(r * limited(whole, bound)), view

    def _evaluate(self, functions: np.ndarray, sample: PointSample) -> np.ndarray:
        """From (groups, outputs, coefficients) to (groups, outputs, n)."""
        return self.basis.evaluate(functions.reshape(-1, functions.shape[2]), sample).reshape(*functions.shape[:2], -1)

    def measure(self, view: View, outcome: np.ndarray, weight: np.ndarray | None, step: int) -> Correlations:
        sample, basis = view.sample, self.basis
        share = (1.0 if weight is None else weight) / sample.total_weight
        groups = len(self.misfit)
        values = np.empty(((3 * groups + 1) * self.outputs + groups, len(sample.stratum)), np.float32)
        gap, overshoot, offset_error, centred, misfit_error = self._split(values)
        centred[:], misfit_error[:] = limited(outcome - view.mean, c.WILDEST), view.residual
        np.multiply(view.r, centred, out=gap)
        if view.shift is not None:
            gap += _from_the_rest(view.shift, sample) * (sample.mix.inverse > 0)[:, None]
        steps = self.pace.batches_in(step)  # a's overshoot is no noisy thing, so one batch stands for them all
        overshoot[:] = 0 if step % steps else steps * limited(view.integral - limited(view.integral, view.bound), 1)
        emphasis = (sample.member / _density(sample))[:, None]
        np.multiply(limited(centred - view.offset, c.WILDEST), emphasis, out=offset_error)
        reading = self._read(view, centred, share) if step < c.READ_EVERY or step % self.pace.read_every == 0 else None
        if weight is not None:
            values *= weight
        settled = basis.seen >= c.BASIS_ROWS
        return Correlations(
            basis.correlate(values, sample) * np.float32(sample.count / sample.total_weight),
            np.bincount(sample.stratum, sample.weight, basis.strata) / sample.total_weight if basis.mixed else None,
            None if settled and step % c.WHITEN_EVERY else basis.second_moments(sample),
            reading,
        )

    def _read(self, view: View, centred: np.ndarray, share: np.ndarray | float) -> RecentSums:
        sample, rates = view.sample, view.mean + view.offset
        present = sample.mix.inverse > 0
        compared, plain = (present.sum(0) > 1) * share, self._summarise(rates, present, share)
        shifted = plain if view.shift is None else self._summarise(rates + view.shift, present, share)
        own = (sample.member if sample.chances is None else sample.chances) * present * share
        distances, weight, adjusted = map(np.array, zip(plain, shifted, strict=True))
        return RecentSums(
            distances,
            weight,
            adjusted,
            (np.abs(_from_the_rest(view.offset, sample)).max(1) * own).sum(1),
            own.sum(1),
            (np.square(centred) * compared).sum(1),
            ((np.abs(view.integral) > view.bound).any(0) * compared).sum(1),
            (both_sides(view.integral) * compared).sum(3),
        )

    def learn(self, sample: PointSample, sums: Correlations, step: int) -> BatchGap | None:
        count, steps, before = sample.count, self.pace.batches_in(step), self.pending
        if sums.second_moments is not None:
            self.basis.whiten(sums.second_moments, count)
        if sums.reading is not None:
            kept = 0.5 if self.seen and self.pace.memory else 0.0
            self.reading = RecentSums(*(kept * old + new for old, new in zip(self.reading, sums.reading, strict=True)))
        mass = before.mass if sums.mass is None else before.mass + count * sums.mass
        self.pending = Pending(before.correlations + sums.correlations, mass, before.rows + count)
        if step % steps:
            return None
        count, marginal = self.pending.rows, sample.mix.marginal[:, None, None]
        correlations, self.pending = self.pending.correlations / count, Pending(0 * sums.correlations, 0 * mass, 0.0)
        solved = self.basis.solve(correlations, None if sums.mass is None else mass / count, count)
        gap, overshoot, offset, mean, misfit = self._split(solved)

        # At first a plain mean of the rows so far, which is quicker. The basis counts as so many rows of doubt.
        own, doubt = count * marginal, 2 * len(self.basis.phases)
        self.offset = self.offset + offset * (own / (own + np.minimum(self.seen * marginal + doubt, c.MEMORY_ROWS)))
        rate = count / (count + min(self.seen + doubt, c.MEMORY_ROWS))
        self.mean, self.misfit = self.mean + rate * mean, self.misfit + count / (count + c.MEMORY_ROWS) * misfit
        self._overshoot = overshoot * (min(1.0, c.UNWIND * steps) * count / (count + doubt * steps))
        amount, shared = own * (1 - marginal), self._split(correlations[:, :1])[0]  # the first feature is the constant
        self.shared = (
            self._kept(count, c.WINDOW_ROWS) * self.shared + np.concatenate([shared, 0 * shared + 1], 2) * amount
        )
        self.seen += count
        return BatchGap(gap * (amount / steps), amount / steps, steps, count / steps)

    def confine(self, integral: np.ndarray, bound: np.ndarray) -> np.ndarray:
        return integral - self._overshoot

    def summary(self, shifted: bool = False) -> Summary:
        return Summary(*(part[int(shifted)] for part in self.reading[:3]))

    def hold_out(self, sample: PointSample, outcome: np.ndarray, steer: bool) -> tuple[Summary, np.ndarray]:
        basis, everyone, density = self.basis, np.ones(len(sample.stratum)), _density(sample)
        if not basis.seen:
            basis.whiten(basis.second_moments(sample), sample.count)
        level = (outcome * sample.share()).sum(1, keepdims=True)
        mean = level + basis.evaluate(basis.regress(outcome - level, everyone, everyone, sample), sample)
        centred, expected = (
            limited(outcome - mean, c.WILDEST),
            sample.member if sample.chances is None else sample.chances,
        )
        weight, present = expected * sample.share(), sample.mix.inverse > 0

        def fitted(values: np.ndarray) -> np.ndarray:
            """Each group's own function, on its own rows."""
            each = zip(
                np.broadcast_to(values, (len(density), *centred.shape)), sample.member, expected, density, strict=True
            )
            return np.array([basis.regress(v, member / d, mean / d, sample) for v, member, mean, d in each])

        draws = sign_flips(lambda residual: self._evaluate(fitted(residual), sample), centred)
        if steer:
            shift = fitted(centred - self._evaluate(self.offset, sample))
            shared, in_shared, in_rest = shrinkage(self._evaluate(shift, sample), draws, weight)
            shift = (shift * in_rest).astype(np.float32)
            shift[..., :1] += shared * (in_shared - in_rest)  # the first feature is the constant
            self.shift, self.held = (
                self._blended(self.shift, shift, min(self.seen / 2, 2 * c.MEMORY_ROWS)),
                sample.count,
            )
        # Scaled to the size that the true function has. The likeliest one is smaller, and would flatter.
        shared, _, in_rest = shrinkage(offset := self._evaluate(fitted(centred), sample), draws, weight)
        rates = mean + shared + (offset - shared) * np.sqrt(in_rest)
        return self._summarise(rates, present, sample.share()), np.zeros(self.outputs)

    def average(self, functions: np.ndarray) -> np.ndarray:
        return (functions[..., : self.basis.size] * self.basis.covariance[0]).sum(-1)

    def sides(self, a: Dual) -> np.ndarray:
        return divided(self.reading.sides, self.reading.compared[0])

    def shared_gap(self) -> tuple[np.ndarray, np.ndarray]:
        excess, amount = np.moveaxis(self.shared, 2, 0)
        return divided(excess, amount), np.sqrt(self.variance() / (amount + 1e-12))

    def variance(self) -> np.ndarray:
        return divided(self.reading.variance, self.reading.compared[0])

    def explained(self) -> np.ndarray:
        shared = self.mean[:, : self.basis.size]
        return np.einsum("oi,ij,oj->o", shared, self.basis.covariance, shared) - np.square(self.average(self.mean))

    def _reached(self, a: Dual) -> np.ndarray:
        return divided(self.reading.reached, self.reading.compared[0])

    def lag(self, sample: PointSample) -> float:
        minority = max(1 - float(sample.mix.marginal.max()), 1e-6)
        return max(1.0, min(self.seen / 2, c.MEMORY_ROWS / minority) / sample.count)

    def noise(self, marginal: np.ndarray, rows: float | None = None) -> np.ndarray:
        counts = np.array([marginal, 1 - marginal]) * (rows or self.seen)
        if rows is None:
            counts = np.minimum(counts, 2 * c.MEMORY_ROWS)  # a fading memory is worth twice its rows
            counts = np.minimum(counts, np.array([marginal, 1 - marginal]) * (self.held or self.seen))
        variance = self.variance() * self.basis.freedom()
        return np.sqrt(2 / math.pi * variance * (1 / np.maximum(counts, 1)).sum(0)[:, None])

    def own_gaps(self) -> np.ndarray:
        return divided(self.reading.own_gaps, self.reading.own_compared)


def _density(sample: PointSample) -> np.ndarray:
    """A group's rows stand for everyone at their F, but for no more than the group's overall share allows."""
    return np.maximum(sample.mix.probability, np.maximum(sample.mix.marginal, 1e-30)[:, None])


def _from_the_rest(values: np.ndarray, sample: PointSample) -> np.ndarray:
    """Each group's value, less the mean of the other groups' at that F."""
    probability = sample.mix.probability[:, None]
    return (values - np.add.reduce(probability * values)) / np.maximum(1 - probability, 1e-6)
