"""Functions of a categorical F: one number for each stratum."""

import math

import numpy as np

from .._runtime.state import padded
from . import constants as c
from .gap import Table
from .rows import Odds, StratumRows
from .space import Evidence, Function, Space, divided, limited

_sum = np.add.reduce  # over the groups, without the Python frame of ndarray.sum


class Strata(Space):
    saved = ("seen", "window", "table", "pending", "pending_rows", "mean")
    dtype = np.float64

    table = Table(np.zeros((0, 0)), np.zeros((0, 0, 0)))  # of recent batches, fading
    window = 0.0  # the rows that it holds
    pending, pending_rows = table, 0.0  # the batches that are being saved up
    mean = np.zeros((0, 0))  # m(F), as (outputs, strata)
    _priced: tuple[Function, Odds, np.ndarray] | None = None  # the last table of prices, and what it came from

    def resize(self, groups: int, strata: int) -> int:
        self.table, self.pending = (
            Table(padded(total, groups, strata), padded(sums, groups, self.outputs, strata))
            for total, sums in (self.table, self.pending)
        )
        self.mean = padded(self.mean, self.outputs, strata)
        return strata

    def price(self, a: Function, rows: StratumRows) -> tuple[np.ndarray, StratumRows]:
        priced, odds = self._priced, rows.odds
        if priced is None or priced[0] is not a or priced[1] is not odds:
            scaled = limited(a.whole, a.bound) * odds.inverse[:, None]
            priced = self._priced = a, odds, scaled - _sum(scaled * odds.probability[:, None])
        return rows.cells.look_up(priced[2]), rows

    def measure(self, view: StratumRows, outcome: np.ndarray, weight: np.ndarray | None, step: int) -> Table:
        return Table.of(view.cells, outcome, weight)

    def learn(self, rows: StratumRows, sums: Table, step: int) -> Evidence | None:
        if self.pending_rows:
            sums = Table(self.pending.total + sums.total, self.pending.sums + sums.sums)
        count, steps = self.pending_rows + rows.count, 1 if step <= c.EAGER_STEPS * c.STRIDE else c.STRIDE
        if step % steps:
            self.pending, self.pending_rows = sums, count
            return None
        self.pending_rows = 0.0
        self._remember(sums, count, steps)
        self.mean = divided(_sum(self.table.sums), _sum(self.table.total))

        total, probability = sums.total[:, None], rows.odds.probability[:, None]
        centred, everyone = sums.sums - total * self.mean, _sum(total)
        per_step = count / steps / (everyone.sum() or 1)  # from weight to rows
        excess = (centred - probability * _sum(centred)) * per_step
        amount = probability * (1 - probability) * (everyone * per_step)
        if total.shape[2] <= c.MANY_STRATA:
            return Evidence(excess, amount, steps)
        mass = _sum(self.table.total)
        return Evidence(excess, amount, steps, 1 / (1 + divided(mass, c.TINY_STRATUM * mass.sum())))

    def _remember(self, batches: Table, count: float, steps: int) -> None:
        """The window must hold many rows per cell, or noise passes for a gap."""
        longest = max(c.WINDOW_ROWS, c.WINDOW_STEPS * count / steps, c.WINDOW_PER_CELL * batches.total.size)
        earlier = min(c.WINDOW_SHARE * self.seen, longest)
        kept = earlier / (earlier + count)
        self.seen, self.window = self.seen + count, kept * self.window + count
        self.table = Table(kept * self.table.total + batches.total, kept * self.table.sums + batches.sums)

    def confine(self, integral: np.ndarray, bound: np.ndarray) -> np.ndarray:
        return limited(integral, bound)

    def gaps(self) -> np.ndarray:
        return self.table.gaps(self.distance)

    def _reached(self, a: Function) -> np.ndarray:
        mass = self.table.shares()
        return (np.abs(a.integral) >= a.bound).any(0) @ divided(mass, mass.sum())

    def lag(self, rows: StratumRows) -> float:
        return max(1.0, self.window / rows.count)

    def noise(self, marginal: np.ndarray, rows: float | None = None) -> np.ndarray:
        total, shares = self.table.total, self.table.shares()
        counts = divided(total, total.sum()) * (rows or 2 * self.window)  # a fading window is worth twice its rows
        rest = _sum(counts) - counts
        variance = (self.mean * (1 - self.mean)).max(0) if self.rates else 1.0
        error = np.sqrt(np.maximum(variance, 0) * (1 / np.maximum(counts, 1) + 1 / np.maximum(rest, 1)))
        return math.sqrt(2 / math.pi) * divided((error * (total > 0)) @ shares, shares.sum())

    def own_gaps(self) -> np.ndarray:
        total, sums = self.table
        rest = Table(_sum(total) - total, _sum(sums) - sums)
        compared = total * ((total > 0).sum(0) > 1)
        return divided((np.abs(self.table.rates() - rest.rates()).max(1) * compared).sum(1), compared.sum(1))
