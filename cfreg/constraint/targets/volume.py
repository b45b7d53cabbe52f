"""Refusing everyone closes any gap, and for a rare decision it is the cheapest way. This keeps its volume."""

import numpy as np
from scipy.special import expit

from ...storage.stateful import Stateful
from . import constants as c
from .base import Priced


class Volume(Stateful):
    """A Lagrange multiplier for each rare decision: a price that every row pays alike."""

    saved = ("counts", "price", "looks")

    def __init__(self, outputs: int) -> None:
        self.counts = np.zeros((5, outputs))  # recent rows; yeses, with and without the penalty; Σ lift and Σ lift²
        self.price, self.looks = np.zeros((outputs, 1)), 0

    def rare(self) -> bool:
        rows, yes = self.counts[:2]
        return bool(self.price.any() or (np.minimum(yes, rows - yes) < c.RARE * rows).any())

    def _side(self) -> np.ndarray:
        """1 where yes is the rarer decision, and −1 where no is."""
        return np.where(2 * self.counts[2] <= self.counts[0], 1, -1)

    def count(self, margin: np.ndarray, cut: np.ndarray, priced: Priced, weight: np.ndarray | None) -> np.ndarray:
        """A cross-entropy settles where the model's probability falls short of the truth by price × slope.

        That gives the decisions that the rows would get without the penalty.
        """
        soft, short = expit(margin - cut), expit(cut) - expit(margin)
        effect = priced.effect() * priced.price
        natural, lift = (
            (effect + self.price) * soft * (1 - soft) > short,
            np.maximum(-self._side()[:, None] * effect, 0),
        )
        found = np.array([np.ones(margin.shape), margin > cut, natural, lift, lift * lift])
        return (found if weight is None else found * (weight > 0)).sum(2)

    def learn(self, counts: np.ndarray, gain: float, wait: int) -> None:
        self.counts, self.looks = c.COUNTS_KEPT * self.counts + counts, self.looks + 1
        if self.looks < wait:
            return
        rows, _, natural, lift, square = self.counts
        rare, side = (np.minimum(natural, rows - natural) + 1) / (rows + 2), self._side()
        made, wanted = np.where(side > 0, counts[1:3], counts[0] - counts[1:3])
        kept = np.minimum(rare, c.RARE)
        lost = np.clip((wanted * kept / rare - made) / (kept * counts[0] + 1), -3, 1)
        most = np.maximum(c.MOST_TOTAL_PRICE - square / (lift + 1e-9), 0)
        self.price = -(side * np.clip(gain * lost - side * self.price[:, 0], 0, most))[:, None]
