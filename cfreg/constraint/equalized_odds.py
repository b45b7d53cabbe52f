"""Tells whether F holds the label, as it does under equalized odds. The controller then limits opposed prices."""

from typing import Any

import numpy as np

from ..data import Batch
from ..storage.stateful import Stateful

FEWEST_PAIRS = 10  # The pairs of rows that must differ in their label before anything can be said.
SHARE = 0.1  # How often rows with the same F may differ in their label, relative to others, if F holds it.


class LabelCheck(Stateful):
    """Counts how often a row's label differs from that of another with the same F, and from that of a distant one."""

    saved = ("differing",)

    def __init__(self) -> None:
        self.differing = np.zeros(2)

    @property
    def holds_label(self) -> bool:
        same, distant = self.differing.tolist()
        return distant >= FEWEST_PAIRS and same < SHARE * distant

    @staticmethod
    def pairs(batch: Batch) -> np.ndarray:
        """(3, pairs) The positions of a row, of one with the same F, and of a distant one."""
        order = np.lexsort([batch.stratum, *batch.continuous])
        places, rows = np.vstack([batch.stratum, batch.continuous])[:, order], batch.positions[order]
        return np.array([rows, np.roll(rows, -1), np.roll(rows, len(rows) // 2)])[:, :-1][
            :, (np.diff(places) == 0).all(0)
        ]

    @staticmethod
    def count(labels: Any) -> Any:
        """From the labels at `pairs`, as an array or a tensor, to what `differing` adds up."""
        return (labels[1:] != labels[0]).sum(1)
