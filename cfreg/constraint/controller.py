"""The method: each row pays a price for its outcome, and the prices move until the gap is closed or within a budget.

Write Ŷ for the outcome, and π for the groups' shares at a row's F. The dual variable a(F) holds a number for each
group, in logits. A row's price is its own group's a, less the mean of a under π, so that nobody is pushed for their F
alone. The model descends on the price times a smooth version of Ŷ. But a ascends on the real Ŷ, so the real gap closes.

a(F) is a sum of one entry for each of the cells that a row lies in. The controller sees only a table of each group's
rows and outcomes in each cell, so it is the same for every target and every kind of F.

Tables and functions are laid out as (groups, outputs, cells).
"""

import math
from typing import NamedTuple

import numpy as np

from ..gaps import CellSums
from ..storage.stateful import Stateful, padded
from . import constants as c
from .cells import Grids
from .schedule import Schedule

_sum = np.add.reduce  # Over the first axis, without the Python frame of ndarray.sum.


class CellMoments(NamedTuple):
    """What recent batches say of each cell."""

    rows: np.ndarray  # (cells,) In one batch.
    share: np.ndarray  # (groups, cells) Of each group.
    mean: np.ndarray  # (outputs, cells) Of the outcome.
    variance: np.ndarray  # (outputs, cells) The same.
    shift: np.ndarray | float = 0.0  # (groups, outputs, cells) What held-out rows add to each group's rate.


def limited(values: np.ndarray, bound: np.ndarray | float) -> np.ndarray:
    return np.minimum(np.maximum(values, -bound), bound)  # On small arrays, np.clip costs three times as much.


def partially_pooled(
    total: np.ndarray, information: np.ndarray, prior: float, cells: Grids
) -> tuple[np.ndarray, np.ndarray]:
    """The ratio total / information over all rows, and each cell's own difference from it, shrunk by the prior."""
    shared = (total @ cells.once / (information @ cells.once + prior))[..., None]
    return shared, (total - information * shared) / (information + prior)


class Controller(Stateful):
    """A PI controller for a. Its error is the log odds ratio of Ŷ between each group and the rest.

    A price of one logit changes that error by about one, however rare the outcome and however small the group or the
    cell. So one set of gains suits them all.

    One batch's error is mostly noise, so a integrates it. An integrator alone overshoots, so a multiple of the recent
    error is added. A model soon follows a price that all cells share, and only slowly a cell's own, so the two are
    kept apart.
    """

    saved = ("shared", "own", "bound", "given_label", "steps")

    def __init__(self, outputs: int, gaps: int, cells: Grids, schedule: Schedule) -> None:
        self.cells, self.schedule, self.steps = cells, schedule, 0
        # Along the first axis, the integral and the proportional part.
        self.shared, self.own = np.zeros((2, 0, outputs, 1)), np.zeros((2, 0, outputs, 0))
        self.bound = np.ones((gaps, 1))  # On each gap's prices. Under a budget, it is the Lagrange multiplier.
        self.given_label = False  # F holds the label.

    def resize(self, groups: int) -> None:
        outputs = self.shared.shape[2]
        self.shared = padded(self.shared, 2, groups, outputs, 1)
        self.own = padded(self.own, 2, groups, outputs, self.cells.size)
        self._add_up()

    def _add_up(self) -> None:
        self.dual = _sum(self.own) + _sum(self.shared) / self.cells.grids  # Each cell's entry in a.

    def prices(self, a: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's price at some values of F, where a and π are these. Also how far a lies beyond its bound.

        The gap is the largest mean of price × Ŷ over all a within ± 1 / (2 π (1 − π)). So with the bound b, the
        penalty is at most b times the gap.

        If F holds the label, prices that pull a group down for one label and up for the other work against the loss
        itself. At about 2 they cancel it, and that group's ranking is lost. So there no price gets that far.
        """
        share = share[:, None]
        largest = c.GIVEN_LABEL * (1 - 1 / len(share)) / np.maximum(share, 1 - share) if self.given_label else c.LARGEST
        within = limited(a, np.minimum(self.bound / (2 * share * (1 - share) + 1e-9), largest))
        return within - _sum(share * within), a - within

    def update(self, batches: CellSums, overshoot: np.ndarray, usual: CellMoments, steps: int) -> None:
        """Move a, given the table of the last few steps."""
        schedule, cells, groups = self.schedule, self.cells, len(usual.share)
        self.steps += steps
        early_gain = self._early_gain()

        # Peto's one-step estimate of a log odds ratio is (observed − expected) / information.
        centred = batches.sums - batches.total[:, None] * (usual.mean - usual.shift)
        excess = (centred - usual.share[:, None] * _sum(centred)) * ((1 - 1 / groups) / steps)
        information = (usual.rows * usual.share * (1 - usual.share))[:, None] * usual.variance
        prior = (
            schedule.prior * early_gain
        )  # A higher gain brings more noise, so it is kept from the cells with few rows.
        shared, own = partially_pooled(excess, information, prior, cells)

        # Each grid answers the same rows. Their own errors are partly alike, so each takes only part of a step.
        part = 1 / math.sqrt(cells.grids)
        shared_back, own_back = partially_pooled(overshoot * information, information, prior, cells)
        gain, unwind = steps * schedule.integral * early_gain, min(steps * c.ANTI_WINDUP, part)
        self.shared[0] += gain * shared - unwind * shared_back
        self.own[0] += part * (gain * own - unwind * own_back)

        self.shared[1] = schedule.proportional * math.sqrt(early_gain) * shared
        self.own[1] += min(1.0, steps / schedule.own_steps) * (schedule.own_proportional * part * own - self.own[1])
        self._add_up()

    def update_bound(self, used: np.ndarray, binding: np.ndarray, steps: int) -> None:
        """Move the bound, given the share of its budget that each gap uses.

        It rises only where the prices reach it. Otherwise it would be far too high by the time that they do.
        """
        over = np.log(np.clip(used, 1 / 4, 4))
        step = (
            steps * self.schedule.budget * math.sqrt(self._early_gain()) * np.where(binding, over, np.minimum(over, 0))
        )
        self.bound = np.clip(self.bound * np.exp(step)[:, None], c.LOWEST, c.HIGHEST)

    def largest(self) -> float:
        """About the largest size of a, without its proportional part."""
        return float(np.abs(self.shared[0] + self.own[0] * math.sqrt(self.cells.grids)).max(initial=0))

    def _early_gain(self) -> float:
        """High gains act within a short run, and low ones wander less in a long one."""
        return 1 + (self.schedule.early - 1) / (1 + (self.steps / c.EARLY_STEPS) ** 2)
