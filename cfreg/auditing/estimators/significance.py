"""The test of "no gap in any stratum" for a categorical F, and the plug-in that a fair model would show.

Shuffling outcomes within strata is exact for independent, unweighted decisions. Otherwise groups can differ in spread,
weights or clustering with no gap in means, which shuffles would take for one. Flipping the sign of each cluster's
residuals allows for all of that, but not for skew, which shuffles do allow for. So then both tests must reject.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...alerts import progress
from ...gaps import divide
from ..constants import COUNT_COST, FEWEST_DRAWS, MOST_DRAWS, WORK
from .cells import Grid, largest_gap

Draws = Callable[[int], np.ndarray]  # that many tables of residual sums, (draws, groups, outputs, strata)

_MOST_COUNTED = 10**9  # The most rows that NumPy's hypergeometric takes.


def significance(grid: Grid, outcome: np.ndarray, generator: np.random.Generator) -> tuple[float, float]:
    """The p-value and the noise floor. The grid's rows are sorted by stratum."""
    test = _Test(grid, outcome, generator)
    if outcome.dtype != bool or grid.unit is not None or np.ptp(grid.weight) > 1e-9:
        p_value, floor = test.run(test.flipped)
        return max(p_value, test.run(test.shuffled, test.inflation())[0]), floor
    # The slowest part of a shuffle is the rows, and counts need none.
    if len(outcome) == 1 and COUNT_COST * grid.rows.size < grid.rows.sum() < _MOST_COUNTED:
        return test.run(test.counted, cost=COUNT_COST * grid.rows.size)
    return test.run(test.shuffled)


class _Test:
    def __init__(self, grid: Grid, outcome: np.ndarray, generator: np.random.Generator) -> None:
        self.grid, self.generator = grid, generator
        if outcome.dtype != bool:
            outcome = grid.residuals(outcome)[None]
        elif len(outcome) == 1 and np.average(outcome[0], weights=grid.count) > 0.5:
            outcome = ~outcome  # the same draws, whichever label is counted
        self.stratum = grid.unit_cell % grid.shape[1]
        self.units = grid.by_cell(np.ones((1, len(self.stratum))))  # (groups, 1, strata)
        self.size, self.mix = self.units.sum(0)[0], self.units / self.units.sum(0)
        # Weights of mean 1 in each cell leave its rate as it is, and put all groups on one scale.
        weight = grid.part * grid.at_units(self.units)[0]
        values = grid.by_unit(outcome * grid.weight) / grid.unit_weight
        self.events = grid.by_cell(weight * values).sum(0)
        self.residual = weight * (values - (self.events / self.size)[:, self.stratum])
        self.left_out = divide(self.residual, 1 - weight / self.size[self.stratum])
        spread = grid.by_cell(np.square(self.residual)).sum(0)
        self.variance = self.mix * (1 - self.mix) * spread * (spread > 1e-20 * spread.max())
        self.share = grid.share * ((grid.rows > 0).sum(0) > 1)

    def run(self, draw: Draws, inflation: float = 1.0, cost: int = 0) -> tuple[float, float]:
        cost = cost or self.residual.size + self.variance.size
        found = [self._statistics(self.grid.by_cell(self.residual)[None])]
        first = int(np.clip(WORK // cost, FEWEST_DRAWS, MOST_DRAWS))
        # Only a small p-value needs many draws to be told from another.
        for count in (first, int(np.clip(25 * WORK // cost, first, MOST_DRAWS)) - first):
            starts = range(0, count, step := max(WORK // (4 * cost), 1))
            found += [self._statistics(draw(min(step, count - at))) for at in progress(starts, "testing")]
            scattered, aligned, plug_in = np.concatenate(found, axis=1)
            scattered[1:] += (np.sqrt(inflation) - 1) * (scattered[1:] - scattered[1:].mean())
            aligned[1:] *= inflation
            scores = np.max([divide(s - s.mean(), s.std() * (np.ptp(s) > 1e-9)) for s in (scattered, aligned)], axis=0)
            if (p_value := float(np.mean(scores >= scores[0] - 1e-7))) > 0.1:
                break
        return p_value, float(plug_in[1:].mean())

    def _statistics(self, sums: np.ndarray) -> np.ndarray:
        """Pearson's statistic for gaps of any sign, Mantel and Haenszel's for gaps that point one way, and ΔCF."""
        sums = sums - self.mix * sums.sum(1, keepdims=True)
        scattered = (np.square(sums) * divide(1 - self.mix, self.variance)).sum((1, 2, 3))
        aligned = divide(np.square(sums.sum(3)), self.variance.sum(2)).sum((1, 2))
        draws, groups, outputs, _ = sums.shape
        rates = divide(sums, self.units).transpose(1, 2, 0, 3).reshape(groups, outputs, -1)
        gaps = largest_gap(rates, np.tile(self.grid.rows > 0, draws)).reshape(draws, -1)
        return np.array([scattered, aligned, gaps @ self.share / self.share.sum()])

    def counted(self, count: int) -> np.ndarray:
        """Shuffles of a yes-or-no decision: each group in turn draws its rows from those that are left."""
        events, left = np.tile(self.events[0].round().astype(int), (count, 1)), self.size.astype(int)
        sums = np.empty((count, *self.units.shape))
        for group, rows in enumerate(self.grid.rows):
            drawn = self.generator.hypergeometric(events, left - events, rows)
            sums[:, group, 0], events, left = drawn, events - drawn, left - rows
        return sums

    @cached_property
    def _rings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each stratum's units in a random ring: their cells, their places, and the residuals laid out twice round."""
        order = np.argsort(self.stratum + self.generator.random(len(self.stratum)))
        size = np.bincount(self.stratum)
        place = np.arange(len(order)) + (size.cumsum() - size)[self.stratum]
        twice = np.empty((len(self.residual), 2 * len(order)))
        twice[:, place] = twice[:, place + size[self.stratum]] = self.residual[:, order]
        return self.grid.unit_cell[order], place, twice

    def shuffled(self, count: int) -> np.ndarray:
        """Turning a random ring is as exact as a fresh shuffle, and needs no sort."""
        (cell, place, twice), size = self._rings, np.bincount(self.stratum)
        turns = self.generator.integers(size, size=(count, len(size)))
        sums = np.array([self.grid.by_cell(twice.take(place + turn.repeat(size), axis=1), cell) for turn in turns])
        if (large := size < self.size).any():
            sums[..., large] = self._scattered(count, large)
        return sums

    def _scattered(self, count: int, large: np.ndarray) -> np.ndarray:
        """In strata that are held as counts, each person draws a group."""
        stratum = self.stratum[aggregates := large[self.stratum]]
        people, mix = self.grid.each[aggregates].astype(np.int64), self.mix[:, 0, stratum].T
        residual = self.residual[:, aggregates] * np.sqrt(1 + 1 / (self.size[stratum] - 1))  # to a shuffle's variance
        starts = np.flatnonzero(np.diff(stratum, prepend=-1))
        draws = (self.generator.multinomial(people, mix).T[:, None] * residual for _ in range(count))
        return np.array([np.add.reduceat(draw, starts, 2) for draw in draws])

    def flipped(self, count: int) -> np.ndarray:
        cluster = np.arange(len(self.stratum)) if self.grid.unit_cluster is None else self.grid.unit_cluster
        signs = 2 * self.generator.integers(2, size=(count, cluster.max() + 1), dtype=bool).view(np.int8) - 1
        if (each := self.grid.count) is not None:  # the mean sign of an aggregate's people
            many = each > 1
            signs = signs.astype(float)
            signs[:, many] = (
                2 * self.generator.binomial(each[many].astype(np.int64), 0.5, signs[:, many].shape) / each[many] - 1
            )
        return np.array([self.grid.by_cell(self.left_out * sign[cluster]) for sign in signs])

    def inflation(self) -> float:
        """By how much clusters that span strata raise the variance of a sum over strata, which shuffles do not see."""
        if self.grid.unit_cluster is None:
            return 1.0
        tied = sum(np.square(np.bincount(self.grid.unit_cluster, row)).sum() for row in self.residual)
        return max(float(divide(tied, np.square(self.residual).sum())), 1.0)
