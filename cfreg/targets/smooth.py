"""a(F) for a continuous or mixed F: linear in random features of F."""

import math

import numpy as np
import torch

from ..gaps import largest_gap
from ..inputs import Batch, Schema
from ..propensity import Propensity
from ..ranks import Ranks
from .basis import LOCAL, Basis, Coefficients
from .prices import INTEGRAL, PRIOR, PROPORTIONAL, Prices, limited

TRACK = 0.1
TRACK_GROUP = 0.1
PRIOR_ROWS = 64
WINDUP = 0.2
UNWEIGHTED = False


class SmoothPrices(Prices):
    """Learns these functions of F together, each with one value per output:

    m, the mean outcome; then for each group a, the recent gap, and the group's own mean outcome less m.
    Ascending on Ŷ − m keeps the sign of the gap right under a wrong π, but not its size, so the gap that the budget
    sees comes from the groups' own means.
    """

    PER_CELL = 4 * LOCAL
    saved = ("basis", "shared", "local", "gap_sum", "gap_weight")

    def __init__(self, outputs: int, classes: bool, propensity: Propensity, ranks: Ranks, seed: int) -> None:
        super().__init__(outputs, classes, propensity, ranks, seed)
        self.basis = Basis(propensity, ranks, seed)
        self.shared, self.local = self.basis.zeros(0, 0)
        self.gap_sum = self.gap_weight = 0.0

    def resize(self, schema: Schema) -> None:
        shared, local = self.basis.zeros((1 + 3 * schema.groups.size) * self.outputs, schema.strata.size)
        shared[: len(self.shared)] = self.shared
        local[: len(self.local), : len(self.shared)] = self.local
        self.shared, self.local = shared, local

    def _split(self, functions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Views: m as (outputs, n); a, the recent gap and the groups' offsets as (groups, outputs, n)."""
        groups = self.propensity.schema.groups.size
        by_group = functions[self.outputs :].reshape(groups, 3, self.outputs, functions.shape[1])
        return functions[: self.outputs], by_group[:, 0], by_group[:, 1], by_group[:, 2]

    def _at(self, batch: Batch) -> tuple[np.ndarray, ...]:
        """The functions at each row, then r as (groups, 1, n)."""
        if "functions" not in batch.cache:
            probability = self.propensity(batch)
            r = (self.propensity.membership(batch) - probability) * self.inverse_variance(probability)
            functions = self.basis.evaluate(Coefficients(self.shared, self.local), batch)
            batch.cache["functions"] = *self._split(functions), r[:, None].astype(np.float32)
        return batch.cache["functions"]

    def of_rows(self, batch: Batch, bound: float) -> np.ndarray:
        _, a, recent, _, r = self._at(batch)
        return 0.5 * (r * limited(a + PROPORTIONAL * recent, bound)).sum(0)

    def ascend(self, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None, bound: float) -> None:
        self.basis.observe(batch)
        mean, a, _, offset, r = self._at(batch)
        member, marginal = self.propensity.membership(batch)[:, None], self.propensity.marginal()[:, None, None]
        rows, share = batch.total_rows, (1.0 if weight is None else weight) / batch.total_weight
        variance = marginal * (1 - marginal)
        shrink = rows * variance / (rows * variance + PRIOR)
        centred = limited(outcome - mean, 10).astype(np.float32)
        if UNWEIGHTED:
            r = (member - self.propensity(batch)[:, None]) / (variance + 1e-12)
        gap = r * centred * shrink

        wanted = np.empty((len(self.shared), len(batch)), np.float32)
        to_mean, to_a, to_recent, to_offset = self._split(wanted)
        to_mean[:] = centred * (TRACK * rows / (rows + PRIOR_ROWS))
        to_a[:] = INTEGRAL * gap + limited(limited(a, bound) - a, 1) * (WINDUP * rows / (rows + PRIOR_ROWS))
        to_recent[:] = gap
        to_offset[:] = limited(centred - offset, 10) * member * (TRACK_GROUP * rows / (rows * marginal + PRIOR_ROWS))
        change = self.basis.regress(wanted * share, batch)

        kept = np.ones((len(self.shared), 1), np.float32)
        self._split(kept)[2][:] = 0
        self.shared = torch.addcmul(change.shared, self.shared, torch.from_numpy(kept))
        if self.basis.mixed:
            self.local = torch.addcmul(change.local, self.local, torch.from_numpy(kept))

        present = self.propensity.overlap(self.propensity(batch))
        counted = (present.sum(0) > 1) * share
        (sums,) = self.ranks.sum(
            np.array([(largest_gap(offset, present, self.classes) * counted).sum(), counted.sum()])
        )
        rate = 0.2
        self.gap_sum += rate * (float(sums[0]) - self.gap_sum)
        self.gap_weight += rate * (float(sums[1]) - self.gap_weight)

    def gap(self) -> float:
        return self.gap_sum / self.gap_weight if self.gap_weight else math.nan
