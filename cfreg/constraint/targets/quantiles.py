"""Running quantiles of a score that moves as the model trains."""

import numpy as np

from ...storage.stateful import Stateful
from ..controller import limited
from ..schedule import Processes
from . import constants as c

# The levels that always have a knot. They are even steps of a normal score.
_SUPPORT = (0.006, 0.025, 0.07, 0.16, 0.3, 0.5, 0.7, 0.84, 0.93, 0.975, 0.994)


def exact(values: np.ndarray, weight: np.ndarray | None, levels: np.ndarray) -> np.ndarray:
    """For each level, the least value with that share of the weight at or below it, whichever way a sum has rounded."""
    order = np.argsort(values)
    reached = np.arange(1, len(order) + 1) if weight is None else np.cumsum(weight[order])
    return values[order.take(reached.searchsorted(levels * reached[-1] * (1 - 1e-12)), mode="clip")].astype(np.float64)


class Quantiles(Stateful):
    """Knots, each meant to have a set share of the rows below it. A batch shows the shares that they really have.

    Those are counts, so processes can add them up, and the knots do not depend on the score's units.
    """

    saved = ("knots", "seen", "lift")

    def __init__(self, levels: np.ndarray) -> None:
        self.levels, self._all = levels, np.union1d(levels, _SUPPORT)
        self._wanted = self._all.searchsorted(levels)
        self._apart = np.r_[self._all[1:], 1] - np.r_[0, self._all[:-1]]
        self._memory = c.QUANTILE_ROWS / min(levels[0], 1 - levels[-1])
        self.knots, self.seen = np.zeros(len(self._all)), 0.0
        self.lift = np.zeros(len(levels))  # from the training rows' quantiles to the held-out rows'

    @property
    def started(self) -> bool:
        return bool(self.knots[-1] > self.knots[0])

    def values(self) -> np.ndarray:
        return self.knots[self._wanted] + self.lift

    def start(self, values: np.ndarray, weight: np.ndarray | None, processes: Processes) -> None:
        mine = np.array([values, np.ones(len(values)) if weight is None else weight])
        values, weights = np.concatenate(processes.gather(mine), axis=1)
        if weights.any():
            last, self.knots = self.knots[0], exact(values[weights > 0], weights[weights > 0], self._all)
            if last and not self.started:  # a batch of one row has no spread, but two such batches do
                self.knots = np.sort(np.linspace(last, self.knots[0], len(self._all)))

    def count(self, values: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.knots.searchsorted(values), weight, len(self.knots) + 1).astype(np.float64)

    def learn(self, counts: np.ndarray, rows: float, memory: float) -> None:
        below, knots = counts.cumsum(), self.knots
        if not below[-1]:
            return
        rate = rows / (rows + 1 + min(memory * self.seen, self._memory))
        excess, margin = rate * (below[:-1] / below[-1] - self._all), (knots[-1] - knots[0]) / 4
        shares = np.concatenate([[0], self._all + excess, [1]])
        knots = np.concatenate([knots[:1] - margin, knots, knots[-1:] + margin])
        # Interpolating copes with any jump, but its two slopes at a knot would turn noise into a drift. Newton's step
        # has one slope, so it is taken as far as it agrees.
        farthest = 2 * np.abs(np.interp(self._all, shares, knots) - self.knots)
        step = limited(excess * (knots[2:] - knots[:-2]) / self._apart, farthest)
        self.knots, self.seen = np.sort(self.knots - step), self.seen + rows

    def hold_out(self, values: np.ndarray, weight: np.ndarray | None) -> None:
        """Move to within a standard error of these rows' quantiles."""
        error, running = np.sqrt(self.levels * (1 - self.levels) / len(values)), self.knots[self._wanted]
        low, high = exact(values, weight, np.array([self.levels - error, self.levels + error]))
        self.lift = np.clip(running, low, high) - running
