"""From rows to the controller's table of each group's outcomes in each cell, and from its cells to the rows' prices.

Sums are over rows, and of a size that does not depend on them. So processes and steps can add theirs up, and a saved
state holds no row. The terms are rounded so that their sums are exact, since a resumed run adds them in another order.
"""

from typing import Any

import numpy as np

from ..data import Batch
from ..gaps import CellIndex, CellSums, divide
from ..storage.stateful import Stateful, padded
from . import constants as c
from .cells import Grids, Index
from .controller import Controller, partially_pooled
from .propensity import Propensity
from .propensity.constants import OVERLAP
from .regression_calibration import RegressionCalibration

Sums = tuple[np.ndarray, ...]
Rows = tuple[np.ndarray, ...]  # What pricing has worked out for some rows. Each array has them along its last axis.
MOST_ATTENUATION = 4.0  # The most that is made up for, where F tells the groups apart within a cell.
_sum = np.add.reduce


class Tabulator(Stateful):
    """The weights of the rows have a mean of 1, or are None."""

    stand_in: RegressionCalibration | None = None

    def __init__(self, propensity: Propensity, cells: Grids, outputs: int) -> None:
        self.propensity, self.cells, self.outputs = propensity, cells, outputs

    def resize(self) -> Sums:
        """Make room for new groups and cells. Returns the sums over no rows."""
        raise NotImplementedError

    def price(self, batch: Batch, controller: Controller) -> tuple[np.ndarray, Rows]:
        """Each row's prices, (outputs, n), and what `sums` needs to know of these rows."""
        raise NotImplementedError

    def sums(self, rows: Rows, outcome: np.ndarray, weight: np.ndarray | None) -> Sums:
        raise NotImplementedError

    def learn(self, sums: Sums, rows: float) -> tuple[CellSums, np.ndarray]:
        """The table, and how far the dual variable lies beyond its bound in each cell."""
        raise NotImplementedError

    def whole(self, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None) -> CellSums:
        """The table of a whole set. It changes no state."""
        raise NotImplementedError

    def counts(self, sums: Sums) -> np.ndarray:
        """(groups, strata) The rows that the sums are over."""
        return sums[0]

    def clarity_sums(self, batch: Batch, weight: np.ndarray | None) -> np.ndarray | None:
        """What the stand-in for S learns from, if there is one."""
        return None

    def overlap(self) -> tuple[float, np.ndarray]:
        """The share of rows whose F is also found in another group, and each group's mean of |S − π|."""
        return self.propensity.coverage, self.propensity.distance


class Counter(Tabulator):
    """For known groups and a categorical F. The table is a count, and all rows of a cell and group have one price."""

    _priced: tuple[Any, ...] = None, None

    def resize(self) -> Sums:
        self.shape = self.propensity.schema.groups.size, self.cells.size
        return np.zeros(self.shape), np.zeros((self.shape[0], self.outputs, self.shape[1]))

    def price(self, batch: Batch, controller: Controller) -> tuple[np.ndarray, Rows]:
        mix = self.propensity.by_stratum
        if self._priced[0] is not controller.dual or self._priced[1] is not mix:
            prices, overshoot = controller.prices(controller.dual, mix.probability)
            self._priced = controller.dual, mix, prices.swapaxes(0, 1).reshape(self.outputs, -1), overshoot
        position = batch.group * self.shape[1] + batch.stratum
        return self._priced[2].take(position, axis=1), (position,)

    def sums(self, rows: Rows, outcome: np.ndarray, weight: np.ndarray | None) -> Sums:
        return CellSums.of(
            CellIndex(rows[0], self.shape),
            outcome if outcome.dtype == bool else _rounded(outcome.astype(float)),
            weight,
        )

    def learn(self, sums: Sums, rows: float) -> tuple[CellSums, np.ndarray]:
        return CellSums(*sums), self._priced[3]

    def whole(self, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None) -> CellSums:
        return CellSums.of(batch.cells(*self.shape), outcome, weight)


class Regressor(Tabulator):
    """For a continuous F, or S as probabilities. The groups in one cell then differ in F, or cannot be counted.

    So a group's excess is Σ (S − π) (Ŷ − E[Ŷ | F]), with running regressions on the cells for both. It is right if
    either of them is. The one for π corrects the propensity, in logits.
    """

    saved = ("shared", "own", "seen", "mass", "coverage", "distance", "stand_in")

    def __init__(self, propensity: Propensity, cells: Grids, outputs: int) -> None:
        super().__init__(propensity, cells, outputs)
        self.stand_in = RegressionCalibration() if propensity.schema.probable else None
        self.shared, self.own = np.zeros((outputs, 1)), np.zeros((outputs, 0))  # The outputs' means, then the groups'.
        self.seen, self.mass, self.coverage, self.distance = 0.0, np.zeros(0), 0.0, np.zeros(0)

    def resize(self) -> Sums:
        schema, size = self.propensity.schema, self.cells.size
        self.groups = groups = schema.groups.size
        self.shared, self.own = (
            padded(self.shared, self.outputs + groups, 1),
            padded(self.own, self.outputs + groups, size),
        )
        self.mass, self.distance = padded(self.mass, size), padded(self.distance, groups)
        self._functions: tuple[Any, Any] = None, None
        self._located: tuple[Any, ...] = (None,)
        if self.stand_in:
            self.stand_in.resize(groups, schema.strata.size)
        return np.zeros((3 + 2 * self.outputs, groups, size)), np.zeros((1 + 2 * self.outputs, size))

    def _locate(self, batch: Batch) -> tuple[Index, np.ndarray, np.ndarray]:
        """Boosting brings the same batch in every round, so under a fitted propensity the last one is kept."""
        if self._located[0] is batch:
            return self._located[1:]
        propensity = self.propensity
        index = self.cells.index(batch.stratum, batch.continuous, propensity.scale)
        found = index, propensity.at(batch), batch.membership(self.groups)
        self._located = (batch, *found) if propensity.frozen else (None,)
        return found

    def _points(
        self, batch: Batch, dual: np.ndarray | None
    ) -> tuple[Index, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The rows' cells, π, S and S − π or what stands in for it. Then E[Ŷ | F], followed by the dual variable."""
        if dual is None or self._functions[0] is not dual:
            regressions = np.roll(self.own + self.shared / self.cells.grids, self.groups, 0)
            self._functions = dual, np.asfortranarray(np.concatenate([regressions, *([] if dual is None else dual)]))
        index, share, member = self._locate(batch)
        found = index.look_up(self._functions[1])
        if self.cells.tiled:
            share = share * np.exp(found[: self.groups])
            share /= _sum(share) + 1e-300
        residual = self.stand_in.apply(member - share, batch.stratum) if self.stand_in else member - share
        return index, share, member, residual, found[self.groups :]

    def price(self, batch: Batch, controller: Controller) -> tuple[np.ndarray, Rows]:
        index, share, member, residual, found = self._points(batch, controller.dual)
        mean, a = found[: self.outputs], found[self.outputs :].reshape(self.groups, self.outputs, len(batch))
        prices, overshoot = controller.prices(a, share)
        return _sum(prices * residual[:, None]), (index.cells, share, member, residual, mean, overshoot)

    def sums(self, rows: Rows, outcome: np.ndarray, weight: np.ndarray | None) -> Sums:
        (cells, share, member, residual, mean, overshoot), outputs = rows, self.outputs
        values = np.empty(((3 + 2 * outputs) * self.groups + 1 + 2 * outputs, outcome.shape[1]))
        by_group, pooled = self._split(values)
        variance, error, marginal = share * (1 - share), outcome - mean, self.propensity.marginal()[: len(share), None]
        by_group[0], by_group[1], by_group[2] = share, variance, member - share
        np.multiply(error[:, None], residual, out=by_group[3 : 3 + outputs])
        by_group[3 + outputs :] = overshoot.swapaxes(0, 1)
        pooled[0] = np.logical_or.reduce(variance > OVERLAP * marginal * (1 - marginal))
        pooled[1 : 1 + outputs], pooled[1 + outputs :] = outcome, error
        return self._split(
            Index(cells, self.cells.size).add_up(_rounded(values) if weight is None else values * weight)
        )

    def _split(self, values: np.ndarray) -> Sums:
        end = (3 + 2 * self.outputs) * self.groups
        return values[:end].reshape(3 + 2 * self.outputs, self.groups, values.shape[1]), values[end:]

    def _table(self, by_group: np.ndarray, pooled: np.ndarray) -> CellSums:
        """Each group's expected rows, and their outcomes as they would be if the groups had the same F."""
        expected, variance, rows = by_group[0], by_group[1], _sum(by_group[0]) + 1e-300
        attenuation = np.minimum(expected * (1 - expected / rows) / (variance + 1e-300), MOST_ATTENUATION)
        level, excess = pooled[1 : 1 + self.outputs] / rows, by_group[3 : 3 + self.outputs].swapaxes(0, 1)
        return CellSums(expected, expected[:, None] * level + attenuation[:, None] * excess)

    def learn(self, sums: Sums, rows: float) -> tuple[CellSums, np.ndarray]:
        (by_group, pooled), cells, outputs = sums, self.cells, self.outputs
        self.seen, mass = self.seen + rows, _sum(by_group[0])
        rate = min(1.0, rows / min(self.seen, c.WINDOW_ROWS / 4))
        self.mass += rate * (mass / rows - self.mass)
        self.coverage += rate * (float(pooled[0] @ cells.once) / rows - self.coverage)
        self.distance += rate * (2 * by_group[1] @ cells.once / rows - self.distance)

        # At first each regression is a plain mean of the rows so far. All grids together take a whole step at most.
        errors = np.concatenate([pooled[1 + outputs :], by_group[2] * cells.tiled]) / rows
        usual = np.concatenate([np.ones(outputs), self.propensity.marginal()])[:, None] * self.mass
        shared, own = partially_pooled(errors, usual, 1 / self.seen, cells)
        self.shared, self.own = self.shared + rate * shared, self.own + min(rate, 1 / cells.grids) * own
        self._functions = None, None
        return self._table(by_group, pooled), divide(by_group[3 + outputs :].swapaxes(0, 1), mass)

    def whole(self, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None) -> CellSums:
        index, *parts, _ = self._points(batch, None)
        mean = index.look_up(index.regress(outcome, batch.weights()))
        return self._table(*self.sums((index.cells, *parts, mean, np.zeros((1, 1, 1))), outcome, weight))

    def counts(self, sums: Sums) -> np.ndarray:
        rows = np.where((rows := sums[0][0] + sums[0][2]) > 1e-6, rows, 0)  # π and S − π, but for their rounding
        return rows[:, self.cells.first_of_stratum] if self.cells.stratified else (rows @ self.cells.once)[:, None]

    def clarity_sums(self, batch: Batch, weight: np.ndarray | None) -> np.ndarray | None:
        if self.stand_in is None:
            return None
        _, share, member, *_ = self._points(batch, None)
        return self.stand_in.measure(batch.stratum, share, member, weight)

    def overlap(self) -> tuple[float, np.ndarray]:
        return (self.coverage, self.distance) if self.cells.tiled and self.seen else super().overlap()


def _rounded(values: np.ndarray) -> np.ndarray:
    """To multiples of 2⁻³², in place. Sums of up to two million are then exact."""
    values += 1.5 * 2**20
    values -= 1.5 * 2**20
    return values
