"""Reads a continuous column by its ranks, which do not depend on its units, tails or outliers.

Mean and variance would not do: one missing-value code of 99999999 squeezes all other rows onto a point.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from ..storage.stateful import Stateful

FARTHEST = 3.0  # The largest normal score. The outermost 0.1% have too few neighbours to be told apart.
KNOTS = 128  # The most knots of a running scale, which is linear between them.
COARSE = 1 / 16  # The share of the rows between two knots at which more knots are added.


def midranks(mass: np.ndarray) -> np.ndarray:
    """For the weights of ascending values, the share below each, counting half of its own."""
    return (mass.cumsum() - mass / 2) / (mass.sum() or 1)


def ranks(column: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    return midranks(counts)[inverse]


def normal_scores(shares: np.ndarray) -> np.ndarray:
    return ndtri(shares).clip(-FARTHEST, FARTHEST)


class Scale(Stateful):
    """Normal scores of columns that arrive a batch at a time, from counts at and between some values, the knots.

    Counts add up exactly, so the scale is the same however the rows are split among processes.
    """

    saved = ("knots", "mass", "scores", "frozen")

    def __init__(self, columns: int) -> None:
        self.knots = [np.zeros(0)] * columns
        self.mass = [np.zeros(1)] * columns  # below the first knot, at it, between it and the next, and so on
        self.scores = [np.zeros(0)] * columns  # at the knots
        self.frozen = False  # it takes no more counts

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """(columns, n) in the user's units to float32 scores."""
        scores = np.zeros(columns.shape, np.float32)
        for column, knots in enumerate(self.knots):
            if len(knots):
                scores[column] = np.interp(columns[column], knots, self.scores[column])
        return scores

    def count(self, columns: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...] | None:
        if self.frozen:
            return None
        return tuple(_count(knots, values, weight) for knots, values in zip(self.knots, columns, strict=True))

    def add(self, counts: tuple[np.ndarray, ...] | None) -> None:
        if counts:
            self.mass = [mass + more for mass, more in zip(self.mass, counts, strict=True)]
            self._score()

    def coarse(self) -> bool:
        return any(mass[::2].max() > COARSE * mass.sum() for mass in self.mass)

    def refine(self, columns: np.ndarray, weight: np.ndarray) -> None:
        """Take new knots from these rows, which have been counted, wherever a stretch holds too many."""
        for column, values in enumerate(columns):
            self.knots[column], self.mass[column] = _refined(self.knots[column], self.mass[column], values, weight)
        self._score()

    def _score(self) -> None:
        self.scores = [normal_scores(midranks(mass)[1::2]) for mass in self.mass]


def _bins(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Odd at a knot, and even between two."""
    return knots.searchsorted(values) + knots.searchsorted(values, "right")


def _count(knots: np.ndarray, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.bincount(_bins(knots, values), weight, 2 * len(knots) + 1).astype(np.float64, copy=False)


def _refined(knots: np.ndarray, mass: np.ndarray, values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """A coarse stretch's mass is taken to lie where the new rows in it do. Then knots are picked evenly by score."""
    bins = _bins(knots, values)
    coarse = (bins % 2 == 0) & (mass[bins] > COARSE * mass.sum())
    if not coarse.any():
        return knots, mass
    values, bins, weight = values[coarse], bins[coarse], weight[coarse]
    new_mass = np.bincount(bins, weight, len(mass))
    # A stand-in for each old bin: its knot, or the number just above the knot below.
    stand_ins = np.r_[-np.inf, np.column_stack([knots, np.nextafter(knots, np.inf)]).ravel()]
    points, point_mass = np.r_[stand_ins, values], np.r_[mass * (new_mass == 0), weight / new_mass[bins] * mass[bins]]

    knots = np.unique(np.r_[knots, values])
    if len(knots) > KNOTS:
        reached = np.cumsum(_count(knots, points, point_mass))[1::2] / point_mass.sum()
        levels = ndtr(np.linspace(-FARTHEST, FARTHEST, KNOTS))
        knots = np.unique(knots.take(reached.searchsorted(levels), mode="clip"))
    return knots, _count(knots, points, point_mass)
