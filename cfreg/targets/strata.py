"""a(F) for a categorical F: one number per stratum, group and output."""

import numpy as np

from ..gaps import Table
from ..inputs import Batch, Schema
from ..state import padded
from .prices import INTEGRAL, PRIOR, PROPORTIONAL, Prices, limited

MANY, SMALL = 32, 200  # among more than MANY strata, one with under 1 / SMALL of the rows is tiny
_EAGER_STEPS, _REFRESH_EVERY = 50, 11  # π and m move slowly
_sum = np.add.reduce  # over groups, without the Python frame of ndarray.sum


class StratumPrices(Prices):
    """Tables are (groups, outputs, strata), or 1 along an axis that they do not depend on."""

    saved = ("steps", "rows", "a", "price", "sums", "total", "probability", "variance", "inverse", "mean")

    a = price = sums = probability = variance = inverse = mean = np.zeros((0, 0, 0))
    total = np.zeros((0, 0))
    rows = 0.0

    def resize(self, schema: Schema) -> None:
        groups, strata = schema.groups.size, schema.strata.size
        self.a, self.price, self.sums = (
            padded(t, groups, self.outputs, strata) for t in (self.a, self.price, self.sums)
        )
        for name in ("probability", "variance", "inverse"):
            setattr(self, name, padded(getattr(self, name), groups, 1, strata))
        self.total, self.mean = padded(self.total, groups, strata), padded(self.mean, 1, self.outputs, strata)

    def of_rows(self, batch: Batch) -> np.ndarray:
        if self.outputs == 1:
            return self.price.take(batch.cells(self.total.shape[1]))[None]
        return self.price[batch.group, :, batch.stratum].T

    def ascend(self, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None, bound: float) -> None:
        total, sums = self.ranks.sum(*Table.of(batch, outcome, weight, *self.total.shape))
        self._remember(total, sums, batch.total_rows)

        probability, prior = self.probability, PRIOR * batch.total_weight / batch.total_rows
        centred = sums - total[:, None] * self.mean
        excess = centred - probability * _sum(centred)  # Σ (S − π) (Ŷ − m)
        evidence = self.variance * _sum(total)
        # The prior shrinks a gap that rests on few rows, which keeps thousands of sparse strata calm.
        gap = excess / (evidence + prior)
        if total.shape[1] > MANY:
            # On its own, a tiny stratum's a chases the luck of its few rows. Together they show their shared gap.
            mass = self.total.sum(0)
            tiny = 1 / (1 + mass * (SMALL / max(mass.sum(), 1e-300)))
            gap += tiny * (excess * tiny).sum(2, keepdims=True) / ((evidence * tiny).sum(2, keepdims=True) + prior)

        self.a = limited(self.a + INTEGRAL * gap, bound)
        in_force = limited(self.a + PROPORTIONAL * gap, bound) * self.inverse
        self.price = in_force - _sum(in_force * probability)  # Σ over g of a_g r_g, for each S

    def _remember(self, total: np.ndarray, sums: np.ndarray, rows: float) -> None:
        """The window must hold many rows per cell, or noise passes for a gap, yet forget the start of training."""
        self.steps, self.rows = self.steps + 1, self.rows + rows
        window = min(self.rows / 8, max(20_000, 20 * rows, 100 * total.size))
        kept = window / (window + rows)
        self.total, self.sums = kept * self.total + total, kept * self.sums + sums
        if self.steps <= _EAGER_STEPS or self.steps % _REFRESH_EVERY == 0:
            probability = self.propensity.by_stratum()
            self.probability, self.variance = probability[:, None], (probability * (1 - probability))[:, None]
            self.inverse = 0.5 * self.inverse_variance(probability)[:, None]  # two groups count one gap twice
            self.mean = self.sums.sum(0, keepdims=True) / np.maximum(self.total.sum(0), 1e-300)  # m(F)

    def gap(self) -> float:
        return Table(self.total, self.sums).gap(self.classes)
