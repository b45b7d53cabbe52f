"""One attribute's constraint: outcomes, F and S in, and a price for each row out."""

import math
from typing import Any

import numpy as np

from ..data import Batch, Schema
from ..gaps import check_cells
from ..storage.stateful import Stateful, padded
from . import constants as c
from .cells import Grids
from .controller import Controller
from .options import Options
from .propensity import Counts, Propensity
from .recent import Recent
from .schedule import SINGLE_PROCESS, Processes, Schedule
from .summary import Budget, CellRates, OutcomeKind, SamplingError, Summary
from .tabulators import Counter, Regressor, Rows, Sums

FEWEST_PROBABLE = 10  # The expected rows of a group in a cell, under which its rate from probabilities is all noise.
COMMON_VALUE_STEPS = 800  # The steps in which common values are looked for.
BINDING = 0.02  # The share of the rows at which the prices must be at their bound for a budget to raise it.
RANK_EVERY = 24  # The steps between two counts of a continuous F's ranks.
_TILED_STRATUM = 80  # The numbers that a mixed F keeps for one stratum, where a categorical F keeps a few.


class Constraint(Stateful):
    """A step is `tabulator.price`, and then `add`. After every few steps, `learn` moves the prices.

    Batches wait, and are added up together, since that takes hardly longer than one does.
    """

    saved = ("cells", "tabulator", "controller", "recent", "pending", "pending_steps", "pending_rows", "chance")

    def __init__(self, propensity: Propensity, kind: OutcomeKind, options: Options, schedule: Schedule) -> None:
        schema, self.kind, self.budget = propensity.schema, kind, options.budget
        self.cells = cells = Grids(schema, options.seed)
        self.tabulator = (Regressor if cells.tiled or schema.probable else Counter)(propensity, cells, kind.outputs)
        self.controller = Controller(kind.outputs, kind.gaps, cells, schedule)
        self.recent = Recent(kind, cells, schedule.memory)
        self.controller.bound *= c.START if self.budget else 1
        self.waiting: list[Rows] = []  # Each batch's, followed by its outcomes.
        self.pending: Sums = ()  # Over the batches since the prices last moved, but for those that wait.
        self.pending_steps, self.pending_rows = 0, 0.0
        self.chance = SamplingError(np.zeros(kind.gaps), np.zeros(kind.gaps))  # Of the held-out rows that steer.

    @property
    def propensity(self) -> Propensity:
        return self.tabulator.propensity

    @propensity.setter
    def propensity(self, propensity: Propensity) -> None:
        self._add_up()
        self.tabulator.propensity = propensity

    @property
    def overdue(self) -> bool:
        """The next batch fills a stride. An attribute that some batches lack may miss every step that learns."""
        return self.pending_steps + 1 >= self.controller.schedule.stride

    @staticmethod
    def check_size(outputs: int, schema: Schema) -> None:
        each = outputs * (_TILED_STRATUM if schema.continuous else 1)
        check_cells(schema.groups.size, max(each, schema.probable * 4 * schema.groups.size), schema.strata.size)

    def resize(self, schema: Schema) -> None:
        """Make room for new groups and cells."""
        self._add_up()
        self.cells.resize(schema.strata.size)
        self.controller.resize(schema.groups.size)
        self.recent.resize(schema.groups.size)
        empty = self.tabulator.resize()
        self.pending = tuple(padded(old, *new.shape) for old, new in zip(self.pending or empty, empty, strict=True))

    def retune(self, budget: Budget) -> None:
        if budget and not self.budget:
            self.controller.bound = np.full_like(self.controller.bound, c.START)
        self.budget = budget

    def calibrate(self, batch: Batch) -> None:
        """Learn from a whole set of rows what batches would show only in time."""
        self._add_common_values(batch, SINGLE_PROCESS)
        if (stand_in := self.tabulator.stand_in) and not stand_in.seen:
            stand_in.learn(self._clarity_sums(batch), batch.total_rows)

    def _add_common_values(self, batch: Batch, processes: Processes) -> None:
        self._add_up()
        size = self.cells.size
        self.cells.add_common_values(batch, self.propensity.scale, processes)
        if self.cells.size > size:
            self.resize(self.propensity.schema)

    def sums(self, batch: Batch, rows: Rows, outcome: np.ndarray, weight: np.ndarray | None) -> Sums:
        """For a batch that cannot wait: it has weights, or other processes must add theirs."""
        return self.tabulator.sums(rows, outcome, _relative(batch, weight))

    def add(self, batch: Batch, rows: Rows | None = None, sums: Sums = ()) -> None:
        """Take in a batch, as its `rows` followed by their outcomes, or as their `sums`."""
        if rows is None:
            self._add_up()
            self.pending = tuple(map(np.add, self.pending, sums))
        else:
            self.waiting.append(rows)
        self.pending_steps, self.pending_rows = self.pending_steps + 1, self.pending_rows + batch.total_rows

    def _add_up(self) -> None:
        if self.waiting:
            *rows, outcome = (np.concatenate(parts, -1) for parts in zip(*self.waiting, strict=True))
            self.pending = tuple(map(np.add, self.pending, self.tabulator.sums(tuple(rows), outcome, None)))
            self.waiting = []

    def measure(self, batch: Batch, step: int) -> tuple[Any, Any]:
        """What changes slowly is learnt from one batch in a few. These are its sums, for the propensity and for S."""
        propensity, sums = self.propensity, None
        if not (propensity.frozen or isinstance(propensity, Counts)):
            sums = propensity.measure(batch)
        elif self.cells.tiled and self.controller.schedule.due(step, RANK_EVERY):
            sums = propensity.scale.count(batch.continuous, batch.weights())
        return sums, self._clarity_sums(batch) if self.controller.schedule.memory else None

    def _clarity_sums(self, batch: Batch) -> Any:
        return self.tabulator.clarity_sums(batch, _relative(batch, batch.weight))

    def _learn_slowly(self, batch: Batch, sums: tuple[Any, Any], processes: Processes) -> None:
        propensity = self.propensity
        if isinstance(propensity, Counts) and not propensity.frozen:
            propensity.add(self.tabulator.counts(self.pending), self.pending_rows)
            if sums[0]:
                propensity.learn_scale(batch, sums[0], processes)
        elif not propensity.frozen:
            propensity.learn(batch, sums[0], processes)
        if self.tabulator.stand_in and sums[1] is not None:
            self.tabulator.stand_in.learn(sums[1], batch.total_rows)

    def learn(self, batch: Batch, sums: Any, bound: float | None, unit: float, processes: Processes) -> None:
        """Move the prices. With no `bound`, the budget sets it, and `unit` is a difference of 1 in the budget's terms.

        `batch` is the latest, and `sums` are what `measure` made of it.
        """
        self._add_up()
        steps, rows, controller = self.pending_steps, self.pending_rows / self.pending_steps, self.controller
        batches, overshoot = self.tabulator.learn(self.pending, self.pending_rows)
        usual = self.recent.add(batches, steps, rows)
        if bound is None:
            budget = self.budget._replace(max_gap=self.budget.max_gap and self.budget.max_gap / unit)
            reached = ((overshoot != 0) & (usual.share * (1 - usual.share) > 0)[:, None]).any(0) @ usual.rows
            binding = self.kind.by_gap(reached) > BINDING * rows * self.cells.grids
            table, chance = self.table(shifted=True), self.chance
            if budget.min_ratio and not self.recent.steered and controller.schedule.memory:
                # A ratio of rare decisions rests on few rows, however many there are in all.
                chance = chance._replace(error=self.kind.by_gap(table.error()))
            used = budget.used(table.summary(budget), chance)
            controller.update_bound(used, binding, steps)
        elif not self.budget:
            controller.bound = np.full_like(controller.bound, bound)
        controller.update(batches, overshoot, usual, steps)
        self._learn_slowly(batch, sums, processes)
        self.pending, self.pending_steps, self.pending_rows = tuple(map(np.zeros_like, self.pending)), 0, 0.0
        if self.cells.tiled and controller.steps < COMMON_VALUE_STEPS and controller.schedule.memory:
            self._add_common_values(batch, processes)

    def _table(self, rows: np.ndarray, rates: np.ndarray, worth: float) -> CellRates:
        stand_in = self.tabulator.stand_in
        blur = stand_in.blur[:, None] if stand_in else np.ones((len(rows), 1))
        fewest = FEWEST_PROBABLE if stand_in else 1.0 * self.cells.tiled
        return CellRates(rows, rates, worth / blur, self.cells.grid, self.kind, fewest)

    def table(self, shifted: bool = False) -> CellRates:
        """Of recent batches. If `shifted`, as it would be on the held-out rows that steer."""
        recent = self.recent
        if shifted and recent.steered:
            return self._table(recent.held.total * (recent.table.total > 0), recent.table.rates() + recent.shift[0], 1)
        return self._table(recent.table.total, recent.table.rates(), 2 if recent.memory else 1)  # It fades.

    def summary(self) -> Summary:
        """Of recent batches."""
        return self.table().summary(self.budget)

    def table_of(self, batch: Batch, outcome: np.ndarray) -> CellRates:
        """Of a whole set."""
        weight = _relative(batch, batch.weight)
        sums = self.tabulator.whole(batch, outcome, weight)
        return self._table(sums.total, sums.rates(), 1.0 if weight is None else len(weight) / (weight @ weight))

    def hold_out(self, batch: Batch, outcome: np.ndarray, steer: bool) -> tuple[Summary, SamplingError]:
        """The gap on a whole held-out set. With `steer`, it is the one to close from now on."""
        table = self.table_of(batch, outcome)
        fewest, most = table.extreme_sizes()
        error = outcome.std(1, dtype=np.float64) * math.sqrt(1 / fewest + 1 / most)
        chance = SamplingError(self.kind.by_gap(error), self.kind.by_gap(table.noise()) * (not self.cells.tiled))
        if steer:
            self.recent.steer(table.sums())
            self.chance = chance
        return table.summary(self.budget), chance

    def state(self) -> dict[str, Any]:
        self._add_up()
        return super().state()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.resize(self.propensity.schema)


def _relative(batch: Batch, weight: np.ndarray | None) -> np.ndarray | None:
    return None if weight is None else weight * (batch.total_rows / batch.total_weight)
