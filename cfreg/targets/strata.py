"""a(F) for a categorical F: one number per stratum, group and output."""

import numpy as np

from ..gaps import Table
from ..inputs import Batch, Schema
from ..state import padded
from .prices import INTEGRAL, PRIOR, PROPORTIONAL, Prices, limited


class StratumPrices(Prices):
    saved = ("rows", "a", "recent", "sums", "total")

    a = recent = sums = np.zeros((0, 0, 0))  # (groups, outputs, strata)
    total = np.zeros((0, 0))
    rows = 0.0

    def resize(self, schema: Schema) -> None:
        groups, strata = schema.groups.size, schema.strata.size
        for name in ("a", "recent", "sums"):
            setattr(self, name, padded(getattr(self, name), groups, self.outputs, strata))
        self.total = padded(self.total, groups, strata)

    def _probability(self, batch: Batch) -> np.ndarray:
        if "by_stratum" not in batch.cache:
            batch.cache["by_stratum"] = self.propensity.by_stratum()
        return batch.cache["by_stratum"]

    def of_rows(self, batch: Batch, bound: float) -> np.ndarray:
        probability = self._probability(batch)
        a = limited(self.a + PROPORTIONAL * self.recent, bound)
        a *= 0.5 * self.inverse_variance(probability)[:, None]  # two groups count the same gap twice
        price = a - (a * probability[:, None]).sum(0)  # Σ over g of a_g (1[S = g] − π_g), for each S
        return price[batch.group, :, batch.stratum].T

    def ascend(self, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None, bound: float) -> None:
        total, sums = self.ranks.sum(*Table.of(batch, outcome, weight, *self.total.shape))
        kept = 1 - self._forgetting(batch.total_rows)
        self.total, self.sums = kept * self.total + total, kept * self.sums + sums

        probability = self._probability(batch)[:, None]
        rows = batch.total_rows / batch.total_weight
        mean = self.sums.sum(0) / np.maximum(self.total.sum(0), 1e-300)  # m(F)
        centred = sums - total[:, None] * mean
        excess = (centred - probability * centred.sum(0)) * rows  # Σ (S − π) (Ŷ − m)
        evidence = probability * (1 - probability) * (total.sum(0) * rows)  # the gap is excess / evidence

        # The prior shrinks a gap that rests on few rows, which keeps thousands of sparse strata calm.
        self.recent = excess / (evidence + PRIOR)
        self.a = limited(self.a + INTEGRAL * self.recent, bound)

    def _forgetting(self, rows: float) -> float:
        """The part of the running table that a batch of this size replaces.

        The window must hold many rows per cell, or noise passes for a gap, yet forget the start of training.
        """
        self.rows += rows
        return rows / (rows + min(self.rows / 8, max(20_000, 20 * rows, 100 * self.total.size)))

    def gap(self) -> float:
        return Table(self.total, self.sums).gap(self.classes)
