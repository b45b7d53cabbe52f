"""a(F) for a continuous or mixed F: linear in random features of F."""

import math
from typing import NamedTuple

import numpy as np
import torch

from ..gaps import largest_gap
from ..inputs import Batch, Schema
from ..propensity import Propensity
from ..ranks import Ranks
from .basis import LOCAL, Basis, Coefficients
from .prices import GAP_EVERY, INTEGRAL, PRIOR, PROPORTIONAL, Prices, limited

# Each running regression moves this part of the way per step, and less on a batch of fewer rows than named here.
MEAN_RATE, MEAN_ROWS = 0.1, 64
GROUP_RATE, GROUP_ROWS = 0.08, 512
MISFIT_RATE = 0.04
UNWIND_RATE = 0.2
_GAP_RATE = 0.5


class Functions(NamedTuple):
    """The functions of F that are learnt together, at each row. All but the first are (groups, outputs, n)."""

    mean: np.ndarray  # m = E[Ŷ | F]. Ascending on Ŷ − m keeps the gap's sign under a wrong π
    a: np.ndarray
    recent: np.ndarray  # the previous batch's gap
    offset: np.ndarray  # E[Ŷ | F, S] − m. A wrong π distorts the gap's size, so the budget reads it from these
    misfit: np.ndarray  # E[S − π | F]. Left in r, it would push everyone at that F the same way


class SmoothPrices(Prices):
    PER_CELL = len(Functions._fields) * LOCAL
    saved = ("steps", "bound", "basis", "shared", "local", "gap_sum", "gap_weight")

    def __init__(self, outputs: int, classes: bool, propensity: Propensity, ranks: Ranks, seed: int) -> None:
        super().__init__(outputs, classes, propensity, ranks, seed)
        self.basis = Basis(propensity, ranks, seed)
        self.shared, self.local = self.basis.zeros(0, 0)
        self.bound = self.gap_sum = self.gap_weight = 0.0

    def resize(self, schema: Schema) -> None:
        shared, local = self.basis.zeros((1 + 4 * schema.groups.size) * self.outputs, schema.strata.size)
        shared[: len(self.shared)] = self.shared
        local[: len(self.local), : len(self.shared)] = self.local
        self.shared, self.local = shared, local
        lasting = np.ones((len(shared), 1), np.float32)
        self._split(lasting).recent[:] = 0
        self._lasting = torch.from_numpy(lasting)

    def _split(self, functions: np.ndarray) -> Functions:
        by_group = functions[self.outputs :].reshape(
            self.propensity.schema.groups.size, 4, self.outputs, functions.shape[1]
        )
        return Functions(functions[: self.outputs], *by_group.swapaxes(0, 1))

    def _at(self, batch: Batch) -> tuple[Functions, np.ndarray, np.ndarray]:
        """The functions, the corrected S − π, and r."""
        if "functions" not in batch.cache:
            at = self._split(self.basis.evaluate(Coefficients(self.shared, self.local), batch))
            probability = self.propensity(batch)
            residual = limited(
                (self.propensity.membership(batch) - probability).astype(np.float32, copy=False)[:, None] - at.misfit, 1
            )
            batch.cache["functions"] = (
                at,
                residual,
                residual * self.inverse_variance(probability).astype(np.float32)[:, None],
            )
        return batch.cache["functions"]

    def of_rows(self, batch: Batch) -> np.ndarray:
        at, _, r = self._at(batch)
        return 0.5 * (r * limited(at.a + PROPORTIONAL * at.recent, self.bound)).sum(0)  # two groups count one gap twice

    def ascend(self, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None, bound: float) -> None:
        self.steps, self.bound = self.steps + 1, bound
        self.basis.observe(batch)
        at, residual, r = self._at(batch)
        member, marginal = (
            self.propensity.membership(batch)[:, None],
            self.propensity.marginal().astype(np.float32)[:, None, None],
        )
        rows, share = batch.total_rows, (1.0 if weight is None else weight) / batch.total_weight
        evidence = rows * marginal * (1 - marginal)
        centred = limited(outcome - at.mean, 10).astype(np.float32, copy=False)
        gap = r * centred * (evidence / (evidence + PRIOR))

        moves = np.empty((len(self.shared), len(batch)), np.float32)
        move, few = self._split(moves), rows / (rows + MEAN_ROWS)
        move.mean[:] = centred * (MEAN_RATE * few)
        # A linear function cannot be clamped, so a is pulled back wherever it is past the bound.
        move.a[:] = INTEGRAL * gap + limited(limited(at.a, bound) - at.a, 1) * (UNWIND_RATE * few)
        move.recent[:] = gap
        # At first a plain running mean, which is quicker.
        rate = rows / np.minimum(
            (rows * marginal + GROUP_ROWS) / GROUP_RATE, self.steps * rows * marginal + 2 * MEAN_ROWS
        )
        move.offset[:] = limited(centred - at.offset, 10) * member * rate
        move.misfit[:] = residual * (MISFIT_RATE * rows / (rows + GROUP_ROWS))
        moves *= share
        change = self.basis.regress(moves, batch)
        self.shared = change.shared.addcmul_(self.shared, self._lasting)
        if self.basis.mixed:
            self.local = change.local.addcmul_(self.local, self._lasting)
        if self.steps == 1 or self.steps % GAP_EVERY == 0:
            self._measure(at.offset, batch, share)

    def _measure(self, offset: np.ndarray, batch: Batch, share: np.ndarray | float) -> None:
        present = self.propensity.overlap(self.propensity(batch))
        counted = (present.sum(0) > 1) * share
        (sums,) = self.ranks.sum(
            np.array([(largest_gap(offset, present, self.classes) * counted).sum(), counted.sum()])
        )
        self.gap_sum += _GAP_RATE * (float(sums[0]) - self.gap_sum)
        self.gap_weight += _GAP_RATE * (float(sums[1]) - self.gap_weight)

    def gap(self) -> float:
        return self.gap_sum / self.gap_weight if self.gap_weight else math.nan
