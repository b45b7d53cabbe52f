"""Functions of a categorical F: one number for each stratum."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..gaps import CellSums, SoftIndex
from ..storage.stateful import padded
from . import constants as c
from .samples import Mix, StratumSample
from .shrinkage import shrinkage, sign_flips
from .space import BatchGap, Dual, Space, Summary, both_sides, divided, limited

_sum = np.add.reduce  # over the groups, without the Python frame of ndarray.sum


class Shift(NamedTuple):
    """Each cell's rate on the held-out rows, less that in recent batches."""

    rows: np.ndarray  # (groups, strata) held out
    measured: np.ndarray  # (groups, outputs, strata)
    likely: np.ndarray  # the same between the groups of a stratum, less what may be chance


class Strata(Space):
    saved = ("seen", "window", "table", "pending", "pending_rows", "mean", "shift", "shifted_at", "fewest")
    dtype = np.float64

    table = CellSums(np.zeros((0, 0)), np.zeros((0, 0, 0)))  # of recent batches, fading
    window = 0.0  # the rows that it holds
    pending, pending_rows = table, 0.0  # the batches that are being saved up
    mean = np.zeros((0, 0))  # m(F), as (outputs, strata)
    shift = Shift(table.total, table.sums, table.sums)  # empty until held-out rows steer
    fewest = 0.0  # rows that a cell must hold to be compared. With probabilities, each holds a trace of every group
    _priced: tuple[Dual, Mix, np.ndarray] | None = None  # the last table of prices, and what it came from

    def resize(self, groups: int, strata: int) -> int:
        self.table, self.pending = (
            CellSums(padded(total, groups, strata), padded(sums, groups, self.outputs, strata))
            for total, sums in (self.table, self.pending)
        )
        self.mean, self._before = padded(self.mean, self.outputs, strata), None
        if self.shift.rows.size:
            rows, *rates = self.shift
            self.shift = Shift(padded(rows, groups, strata), *(padded(r, groups, self.outputs, strata) for r in rates))
        return strata

    def price(self, a: Dual, sample: StratumSample) -> tuple[np.ndarray, StratumSample]:
        priced, mix = self._priced, sample.mix
        if priced is None or priced[0] is not a or priced[1] is not mix:
            scaled = limited(a.whole, a.bound) * mix.inverse[:, None]
            priced = self._priced = a, mix, scaled - _sum(scaled * mix.probability[:, None])
        return sample.cells.look_up(priced[2]), sample

    def measure(self, view: StratumSample, outcome: np.ndarray, weight: np.ndarray | None, step: int) -> CellSums:
        return self._tabulate(view, outcome, weight, self.mean)

    @staticmethod
    def _tabulate(sample: StratumSample, outcome: np.ndarray, weight: np.ndarray | None, mean: np.ndarray) -> CellSums:
        table, cells = CellSums.of(sample.cells, outcome, weight), sample.cells
        if sample.chances is None or not isinstance(cells, SoftIndex):
            return table
        total = cells._replace(member=sample.chances).add_up(weight)  # a stand-in's own total may be 0 or less
        return CellSums(total, table.sums + (total - table.total)[:, None] * mean)

    def learn(self, sample: StratumSample, sums: CellSums, step: int) -> BatchGap | None:
        if self.pending_rows:
            sums = CellSums(self.pending.total + sums.total, self.pending.sums + sums.sums)
        count, steps = self.pending_rows + sample.count, self.pace.batches_in(step)
        if step % steps:
            self.pending, self.pending_rows = sums, count
            return None
        self.pending_rows, self.fewest = 0.0, 0.0 if sample.chances is None else c.FEWEST_PROBABLE
        self._remember(sums, count, steps)
        self.mean = divided(_sum(self.table.sums), mass := _sum(self.table.total))

        total, probability = sums.total[:, None], sample.mix.probability[:, None]
        centred = sums.sums - total * self.mean
        if self.shift.rows.size:
            centred += total * self.shift.likely
        rows = count / steps
        per_step = rows / (_sum(total, None) or 1)  # from weight to rows
        excess = (centred - probability * _sum(centred)) * per_step
        amount = probability * (1 - probability) * (mass * (rows / (_sum(mass) or 1)))
        return BatchGap(excess, amount * self._response(), steps, rows, strata=True)

    def _response(self) -> Any:
        """How far each stratum's rate moves when all logits do, over the average: about in step with its variance.

        A gap that all strata share is then one in log-odds. In rates, part of it would pass for a stratum's own.
        Trees have the same gains for both. Where held-out rows steer, the training rows' variance may be all gone.
        """
        if not (self.rates and self.pace.memory) or self.shift.rows.size:
            return 1.0
        variance = _variance(self.mean) + c.STILLEST
        return variance / (variance @ self._shares())[:, None]

    def _remember(self, batches: CellSums, count: float, steps: int) -> None:
        """The window must hold many rows per cell, or noise passes for a gap."""
        longest = max(c.WINDOW_ROWS, c.WINDOW_STEPS * count / steps, c.WINDOW_PER_CELL * batches.total.size)
        kept = self._kept(count, longest)
        self.seen, self.window = self.seen + count, kept * self.window + count
        self.table = CellSums(kept * self.table.total + batches.total, kept * self.table.sums + batches.sums)

    def confine(self, integral: np.ndarray, bound: np.ndarray) -> np.ndarray:
        return limited(integral, bound)

    def summary(self, shifted: bool = False) -> Summary:
        rates, rows = self.table.rates(), self._recent_rows()
        if shifted and self.shift.rows.size:
            rates, rows = rates + self.shift.measured, self.shift.rows
        return self._summarise(rates, rows > self.fewest, _sum(rows))

    def _recent_rows(self) -> np.ndarray:
        return self.table.total * (self.window / (self.table.total.sum() or 1))

    def table_of(self, sample: StratumSample, outcome: np.ndarray) -> CellSums:
        """Of a whole set."""
        plain = CellSums.of(sample.cells, outcome, sample.weight)
        if sample.chances is None:
            return plain
        return self._tabulate(sample, outcome, sample.weight, divided(_sum(plain.sums), _sum(plain.total)))

    def hold_out(self, sample: StratumSample, outcome: np.ndarray, steer: bool) -> tuple[Summary, np.ndarray]:
        held = self.table_of(sample, outcome)
        mean = divided(_sum(held.sums), _sum(held.total))
        counts = held.total * (sample.count / sample.total_weight)
        if steer:
            both = counts * (self.table.total > 0)

            def between(rates: np.ndarray) -> np.ndarray:
                return rates - divided(_sum(rates * both[:, None]), _sum(both))

            def noise(residual: np.ndarray) -> np.ndarray:
                return between(held._replace(sums=CellSums.of(sample.cells, residual, sample.weight).sums).rates())

            measured = (held.rates() - self.table.rates()) * (both > 0)[:, None]
            residual = outcome - sample.cells.look_up(np.broadcast_to(mean, held.sums.shape))
            compared = both * ((both > 0).sum(0) > 1)
            shared, in_shared, in_rest = shrinkage(found := between(measured), sign_flips(noise, residual), compared)
            new = np.array([measured, shared * in_shared + (found - shared) * in_rest * (compared > 0)[:, None]])
            self.shift = Shift(both, *self._blended(np.array(self.shift[1:]), new, self.window))
        fewest = 0 if sample.chances is None else c.FEWEST_PROBABLE
        bias = self._noise(held, counts * (sample.effective_rows() / sample.count), mean)
        return self._summarise(held.rates(), counts > fewest, _sum(counts)), bias

    def _shares(self) -> np.ndarray:
        mass = _sum(self.table.total)
        return divided(mass, mass.sum())

    def average(self, functions: np.ndarray) -> np.ndarray:
        return functions @ self._shares()

    def sides(self, a: Dual) -> np.ndarray:
        return self.average(both_sides(a.integral))

    def shared_gap(self) -> tuple[np.ndarray, np.ndarray]:
        rows, rates = self._recent_rows(), self.table.rates()
        if self.shift.rows.size:
            rates = rates + self.shift.likely
        everyone = _sum(rows)
        excess = rows[:, None] * (rates - divided(_sum(rates * rows[:, None]), everyone))
        amount = divided(rows * (everyone - rows), everyone).sum(1, keepdims=True)
        return divided(excess.sum(2), amount), np.sqrt(self.variance() / (amount + 1e-12))

    def variance(self) -> np.ndarray:
        return _variance(self.mean) @ self._shares() if self.rates else np.maximum(1 - self.explained(), 0)

    def explained(self) -> np.ndarray:
        shares = self._shares()
        return np.square(self.mean) @ shares - np.square(self.mean @ shares)

    def _reached(self, a: Dual) -> np.ndarray:
        mass = self.table.shares()
        return (np.abs(a.integral) >= a.bound).any(0) @ divided(mass, mass.sum())

    def lag(self, sample: StratumSample) -> float:
        return max(1.0, self.window / sample.count)

    def noise(self, marginal: np.ndarray, rows: float | None = None) -> np.ndarray:
        total = self.table.total
        counts = divided(total, total.sum()) * (rows or 2 * self.window)  # a fading window is worth twice its rows
        if rows is None and self.shift.rows.size:
            counts = np.minimum(counts, self.shift.rows)
        return self._noise(self.table, counts, self.mean)

    def _noise(self, table: CellSums, counts: np.ndarray, mean: np.ndarray) -> np.ndarray:
        shares, rest = table.shares(), _sum(counts) - counts
        spread = np.sqrt(_variance(mean)) if self.rates else np.ones_like(mean)
        error = np.sqrt(1 / np.maximum(counts, 1) + 1 / np.maximum(rest, 1)) * (table.total > 0)
        return math.sqrt(2 / math.pi) * divided((error[:, None] * spread) @ shares, shares.sum())

    def own_gaps(self) -> np.ndarray:
        total, sums = self.table
        rest = CellSums(_sum(total) - total, _sum(sums) - sums)
        compared = total * ((total > 0).sum(0) > 1)
        return divided((np.abs(self.table.rates() - rest.rates()).max(1) * compared).sum(1), compared.sum(1))


def _variance(rate: np.ndarray) -> np.ndarray:
    """Of a yes or no. With probabilities of S, an estimated rate may lie outside 0 to 1."""
    return np.maximum(rate * (1 - rate), 0)
