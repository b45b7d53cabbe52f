"""P(S | F) by counting, for a categorical F (equation 23)."""

import numpy as np

from ..inputs import Batch, Schema
from ..options import Options
from ..ranks import Ranks
from ..state import padded
from .base import Propensity


class Counts(Propensity):
    """Every summary follows exactly from the table, so none is kept as a running mean."""

    saved = ("rows", "table")

    def __init__(self, schema: Schema, options: Options) -> None:
        if schema.continuous:
            raise ValueError(
                f'propensity="counts" needs a categorical F, but {schema.continuous[0].title} is continuous. '
                'Name it in categorical= if its values are labels, or use propensity="mlp".'
            )
        super().__init__(schema, options)
        self.table = np.zeros((0, 0))  # (groups, strata)

    def resize(self, schema: Schema) -> None:
        self.schema = schema
        self.table = padded(self.table, schema.groups.size, schema.strata.size)

    def update(self, batch: Batch, ranks: Ranks) -> None:
        counts = np.bincount(batch.cells(self.table.shape[1]), batch.weight, self.table.size)
        (counts,) = ranks.sum(counts)
        self.table += counts.reshape(self.table.shape)
        self.rows += batch.total_rows

    def fit(self, batch: Batch) -> None:
        self.update(batch, Ranks.local())

    def by_stratum(self) -> np.ndarray:
        """All 0 for a stratum that has not been counted yet."""
        return self.table / np.maximum(self.table.sum(0), 1e-300)

    def _predict(self, batch: Batch) -> np.ndarray:
        return self.by_stratum().take(batch.stratum, axis=1)

    def overlap(self, probability: np.ndarray) -> np.ndarray:
        return probability * (1 - probability) > 0

    def marginal(self) -> np.ndarray:
        totals = self.table.sum(1)
        return totals / (totals.sum() or 1)

    def distance(self) -> np.ndarray:
        return 2 * (self.table * (1 - self.by_stratum())).sum(1) / (self.table.sum() or 1)

    def coverage(self) -> float:
        return float(self.table[:, (self.table > 0).sum(0) > 1].sum() / (self.table.sum() or 1))
