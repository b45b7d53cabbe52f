"""Functions of a continuous or mixed F: running regressions on a smooth basis."""

import math
from typing import NamedTuple

import numpy as np

from .._runtime.state import padded
from . import constants as c
from .basis import Basis
from .gap import Distance, largest_gaps
from .rows import PointRows
from .space import Evidence, Function, Space, divided, limited


class View(NamedTuple):
    """The running regressions at each row."""

    rows: PointRows
    overshoot: np.ndarray  # (groups, outputs, n) of a's integral beyond its bound
    offset: np.ndarray  # (groups, outputs, n)
    mean: np.ndarray  # (outputs, n)
    residual: np.ndarray  # (groups, n) S − π, less the misfit
    r: np.ndarray  # (groups, 1, n)


class Reading(NamedTuple):
    """Sums over the rows that have anyone to be compared with."""

    gaps: np.ndarray
    compared: np.ndarray  # (1,) their share of the batch
    own_gaps: np.ndarray  # (groups,) over each group's own rows
    own_compared: np.ndarray
    variance: np.ndarray  # (outputs,) of the outcome given F
    reached: np.ndarray  # (outputs,) where a is at its bound


class Sums(NamedTuple):
    correlations: np.ndarray  # of the basis with the gap, a's overshoot, and the errors of offset, mean and misfit
    mass: np.ndarray | None
    second_moments: np.ndarray | None
    reading: Reading | None


class Smooth(Space):
    saved = ("seen", "basis", "mean", "offset", "misfit", "reading")
    dtype = np.float32

    def __init__(self, outputs: int, distance: Distance, rates: bool, basis: Basis) -> None:
        super().__init__(outputs, distance, rates)
        self.basis = basis
        self.mean = np.zeros((0, 0), np.float32)  # m = E[Ŷ | F]
        # E[Ŷ | F, S] − m. A wrong π distorts the size of E[r Ŷ | F], so the running gap is read from these.
        self.offset = np.zeros((0, 0, 0), np.float32)
        self.misfit = self.mean  # E[S − π | F]. Left in r, it would push everyone at that F the same way
        self.reading = Reading(*map(np.zeros, (self.gaps_count, 1, 0, 0, outputs, outputs)))
        self._overshoot = self.offset

    def resize(self, groups: int, strata: int) -> int:
        size, reading = self.basis.resize(strata), self.reading
        self.mean, self.misfit = padded(self.mean, self.outputs, size), padded(self.misfit, groups, size)
        self.offset = padded(self.offset, groups, self.outputs, size)
        self.reading = reading._replace(
            own_gaps=padded(reading.own_gaps, groups), own_compared=padded(reading.own_compared, groups)
        )
        return size

    def _split(self, functions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Views of three functions for each group and output, one for each output, and one for each group."""
        groups, outputs = len(self.misfit), self.outputs
        end = 3 * groups * outputs
        first, second, third = functions[:end].reshape(3, groups, outputs, functions.shape[1])
        return first, second, third, functions[end : end + outputs], functions[end + outputs :]

    def price(self, a: Function, rows: PointRows) -> tuple[np.ndarray, View]:
        functions = np.concatenate([a.whole, a.integral, self.offset, self.mean, self.misfit], axis=None)
        values = self.basis.evaluate(functions.reshape(-1, self.mean.shape[1]), rows)
        whole, integral, offset, mean, misfit = self._split(values)
        residual, bound = rows.member - rows.odds.probability - limited(misfit, 1), a.bound.astype(np.float32)
        r = (residual * rows.odds.inverse)[:, None]
        view = View(rows, integral - limited(integral, bound), offset, mean, residual, r)
        return np.add.reduce(r * limited(whole, bound)), view

    def measure(self, view: View, outcome: np.ndarray, weight: np.ndarray | None, step: int) -> Sums:
        rows, basis = view.rows, self.basis
        share = (1.0 if weight is None else weight) / rows.total_weight
        groups = len(self.misfit)
        values = np.empty(((3 * groups + 1) * self.outputs + groups, len(rows.stratum)), np.float32)
        gap, overshoot, offset_error, centred, misfit_error = self._split(values)
        centred[:], misfit_error[:] = limited(outcome - view.mean, c.WILDEST), view.residual
        np.multiply(view.r, centred, out=gap)
        overshoot[:] = limited(view.overshoot, 1)
        # A group's rows stand for everyone at their F, but for no more than the group's overall share allows.
        density = np.maximum(rows.odds.probability, np.maximum(rows.odds.marginal, 1e-30)[:, None])
        np.multiply(limited(centred - view.offset, c.WILDEST), (rows.member / density)[:, None], out=offset_error)
        reading = self._read(view, centred, share) if step < c.READ_EVERY or step % c.READ_EVERY == 0 else None
        values *= share
        settled = basis.seen >= c.BASIS_ROWS
        return Sums(
            basis.correlate(values, rows),
            np.bincount(rows.stratum, rows.weight, basis.strata) / rows.total_weight if basis.mixed else None,
            None if settled and step % c.WHITEN_EVERY else basis.second_moments(rows),
            reading,
        )

    def _read(self, view: View, centred: np.ndarray, share: np.ndarray | float) -> Reading:
        present, probability = view.rows.odds.inverse > 0, view.rows.odds.probability[:, None]
        compared = (present.sum(0) > 1) * share
        own = view.rows.member * present * share
        rest = (np.add.reduce(probability * view.offset) - probability * view.offset) / np.maximum(
            1 - probability, 1e-6
        )
        return Reading(
            (largest_gaps(view.offset, present, self.distance) * compared).sum(1),
            compared.sum(keepdims=True),
            (np.abs(view.offset - rest).max(1) * own).sum(1),
            own.sum(1),
            (np.square(centred) * compared).sum(1),
            (view.overshoot.any(0) * compared).sum(1),
        )

    def learn(self, rows: PointRows, sums: Sums, step: int) -> Evidence:
        count, marginal = rows.count, rows.odds.marginal[:, None, None]
        if sums.second_moments is not None:
            self.basis.whiten(sums.second_moments, count)
        if sums.reading is not None:
            kept = 0.5 if self.seen else 0.0
            self.reading = Reading(*(kept * old + new for old, new in zip(self.reading, sums.reading, strict=True)))
        gap, overshoot, offset, mean, misfit = self._split(self.basis.solve(sums.correlations, sums.mass, count))

        # At first a plain mean of the rows so far, which is quicker. The basis counts as so many rows of doubt.
        own, doubt = count * marginal, 2 * len(self.basis.phases)
        self.offset = self.offset + offset * (own / (own + np.minimum(self.seen * marginal + doubt, c.MEMORY_ROWS)))
        rate = count / (count + min(self.seen + doubt, c.MEMORY_ROWS))
        self.mean, self.misfit = self.mean + rate * mean, self.misfit + count / (count + c.MEMORY_ROWS) * misfit
        self._overshoot = overshoot * (c.UNWIND * count / (count + doubt))
        self.seen += count
        amount = own * (1 - marginal)
        return Evidence(gap * amount, amount)

    def confine(self, integral: np.ndarray, bound: np.ndarray) -> np.ndarray:
        return integral - self._overshoot

    def gaps(self) -> np.ndarray:
        return self.reading.gaps / (self.reading.compared[0] or np.nan)

    def _reached(self, a: Function) -> np.ndarray:
        return divided(self.reading.reached, self.reading.compared)

    def lag(self, rows: PointRows) -> float:
        minority = max(1 - float(rows.odds.marginal.max()), 1e-6)
        return max(1.0, min(self.seen / 2, c.MEMORY_ROWS / minority) / rows.count)

    def noise(self, marginal: np.ndarray, rows: float | None = None) -> np.ndarray:
        counts = np.array([marginal, 1 - marginal]) * (rows or self.seen)
        if rows is None:
            counts = np.minimum(counts, 2 * c.MEMORY_ROWS)  # a fading memory is worth twice its rows
        variance = divided(self.reading.variance, self.reading.compared).max() * self.basis.freedom()
        return np.sqrt(2 / math.pi * variance * (1 / np.maximum(counts, 1)).sum(0))

    def own_gaps(self) -> np.ndarray:
        return divided(self.reading.own_gaps, self.reading.own_compared)
