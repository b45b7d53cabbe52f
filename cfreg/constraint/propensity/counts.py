"""P(S | F) by counting in each stratum (equation 23). A penalty corrects it along continuous columns by itself."""

from typing import Any

import numpy as np

from ...data import Batch, Schema
from ...storage.stateful import padded
from ..options import Options
from ..schedule import SINGLE_PROCESS, Processes
from . import constants as c
from .base import Propensity


class Counts(Propensity):
    """Every summary follows exactly from the table, so none is kept as a running mean."""

    saved = (*Propensity.saved, "table", "stale")
    name = "counts"
    LOWEST_OVERLAP = 0.0  # one row of each group is an overlap
    READS_CONTINUOUS = False

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__(schema, options)
        self.table = np.zeros((0, 0))  # (groups, strata)
        self.stale = False

    def resize(self, schema: Schema) -> None:
        super().resize(schema)
        shape = schema.groups.size, schema.strata.size
        self.stale, self.table = self.stale or self.table.shape != shape, padded(self.table, *shape)

    def _predict(self, scores: np.ndarray, stratum: np.ndarray) -> np.ndarray:
        """All 0 for a stratum that has not been counted yet."""
        return (self.table / np.maximum(self.table.sum(0), 1e-300)).take(stratum, axis=1)

    def start(self, batch: Batch, processes: Processes) -> None:
        if len(batch.continuous):
            self._start_scale(Batch.join(processes.gather(batch)))
        processes.add_up(counts := self.measure(batch))
        self.learn(batch, counts, processes)

    def fit(self, batch: Batch) -> None:
        self.start(batch, SINGLE_PROCESS)
        self.frozen = True

    def measure(self, batch: Batch, sample: Any = None) -> np.ndarray | None:
        settled = self.steps >= c.EAGER_STEPS and self.rows > max(c.EAGER_ROWS, c.ROWS_PER_CELL * self.table.size)
        if settled and not self.stale and self.steps % c.LAZY_EVERY:
            return None
        return batch.cells(*self.table.shape).add_up(batch.weight)

    def learn(self, batch: Batch, sums: np.ndarray | None, processes: Processes) -> None:
        self.steps += 1
        if sums is not None:
            self.table, self.rows = self.table + sums, self.rows + batch.total_rows
        if self.stale or self.steps <= c.TABLE_EVERY or self.steps % c.TABLE_EVERY == 0:
            self._summarise()

    def add(self, counts: np.ndarray, rows: float) -> None:
        """Take in rows that were counted elsewhere, under weights with a mean of 1."""
        self.table = self.table + counts * (self.table.sum() / self.rows)
        self.steps, self.rows = self.steps + 1, self.rows + rows
        self._summarise()

    def _summarise(self) -> None:
        self.totals, self.stale = self.table.sum(1), False
        self._tabulate()
        mix, whole = self.by_stratum, self.totals.sum()
        self.distance = 2 * (self.table * (1 - mix.probability)).sum(1) / whole
        self.coverage = float(self.table.sum(0) @ mix.inverse.any(0) / whole)
