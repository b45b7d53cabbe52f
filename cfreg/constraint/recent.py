"""The running table of recent batches, and how held-out rows differ from it."""

from typing import Any

import numpy as np

from ..gaps import CellSums, divide
from ..storage.stateful import Stateful, padded
from . import constants as c
from .cells import Grids
from .controller import CellMoments, partially_pooled
from .summary import OutcomeKind

ROWS_PER_CELL, WINDOW_STEPS = 100, 20  # The window is at least so long, where cells are many or batches large.
FEWEST_ROWS = 512  # It keeps so many of the first rows, however few have come.
_sum = np.add.reduce


class Recent(Stateful):
    """A table in which earlier batches fade.

    Held-out rows are too few, and come too seldom, to ascend on. So they only say how far each group's rate in each
    cell differs from the recent one, and that shift is added to every batch.
    """

    saved = ("table", "seen", "window", "held", "shift", "shifted_at")

    def __init__(self, kind: OutcomeKind, cells: Grids, memory: float) -> None:
        self.kind, self.cells, self.memory = kind, cells, memory
        self.table = CellSums(np.zeros((0, 0)), np.zeros((0, kind.outputs, 0)))
        self.seen = self.window = 0.0  # The rows so far, and those that the table holds.
        self.held = self.table  # The latest held-out rows that have steered. It is empty until then.
        self.shift = np.zeros((2, 0, kind.outputs, 0))  # As it was measured, and less what may be chance.
        self.shifted_at = 0.0  # `seen`, when they did.
        self._before: tuple[np.ndarray, float] | None = None

    @property
    def steered(self) -> bool:
        return bool(self.held.total.any())

    def resize(self, groups: int) -> None:
        shape = groups, self.kind.outputs, self.cells.size
        self.table, self.held = (
            CellSums(padded(t.total, *shape[::2]), padded(t.sums, *shape)) for t in (self.table, self.held)
        )
        self.shift, self._before = padded(self.shift, 2, *shape), None

    def forget(self) -> None:
        self.seen = 0.0

    def add(self, batches: CellSums, steps: int, rows: float) -> CellMoments:
        """Take in the table of some steps, which had so many rows each."""
        longest = max(c.WINDOW_ROWS, WINDOW_STEPS * rows, ROWS_PER_CELL * batches.total.size / self.cells.grids)
        earlier = self.memory and min(max(self.memory * self.seen, min(self.seen, FEWEST_ROWS)), longest)
        kept = earlier / (earlier + steps * rows)
        self.seen, self.window = self.seen + steps * rows, kept * self.window + steps * rows
        self.table = CellSums(kept * self.table.total + batches.total, kept * self.table.sums + batches.sums)

        mass = _sum(self.table.total) + 1e-300
        mean = _sum(self.table.sums) / mass
        variance, shift = self.kind.variance(mean), 0.0
        if self.steered:  # A model that knows its rows by heart has no variance left on them.
            shift = self.shift[1]
            variance = np.maximum(variance, self.kind.variance(divide(_sum(self.held.sums), _sum(self.held.total))))
        return CellMoments(
            mass * (rows / self.window), self.table.total / mass, mean, variance + c.VARIANCE_FLOOR, shift
        )

    def steer(self, held: CellSums) -> None:
        """Held-out rows meet today's model, and the recent batches an older one. Their difference therefore holds the
        model's own movement too, and steering by all of it would swing. So it is averaged over the window's length.
        """
        both = (held.total * (self.table.total > 0))[:, None]
        measured = (held.rates() - self.table.rates()) * (both > 0)
        between_groups = measured - divide(_sum(both * measured), _sum(both))
        shared, own = partially_pooled(both * between_groups, both, c.HELD_PRIOR, self.cells)
        if self.seen != self.shifted_at:  # Otherwise the same pass has brought more rows.
            elapsed = self.seen - self.shifted_at if self.steered else 0
            self._before = (self.shift, self.window / (self.window + elapsed)) if elapsed > 0 else None
        shift: Any = np.array([measured, shared + own])
        self.shift = shift if self._before is None else shift + self._before[1] * (self._before[0] - shift)
        self.held, self.shifted_at = held, self.seen
