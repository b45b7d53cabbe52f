"""The core's gap in the terms that the audit uses."""

import numpy as np

from . import core
from .core import check_cells as check_cells
from .core import gap
from .inputs import Batch


class Table(core.Table):
    @classmethod
    def of(cls, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None, groups: int, strata: int) -> "Table":  # type: ignore[override]
        return cls(*core.Table.of(batch.cells(groups, strata), outcome, weight))

    def gap(self, classes: bool) -> float:
        return float(self.gaps("classes" if classes else "mean")[0])


def output_scale(outputs: int, classes: bool) -> float:
    return gap.output_scale(outputs, "classes" if classes else "mean")


def largest_gap(rates: np.ndarray, present: np.ndarray, classes: bool) -> np.ndarray:
    return gap.largest_gaps(rates, present, "classes" if classes else "mean")[0]
