"""The paper's baselines, as the same game with other weights and another loss (its section 5.2)."""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from ..constraint import Options, Processes
from ..constraint.propensity import Propensity
from ..constraint.propensity.counts import Counts
from ..constraint.samples import PointSample
from ..data import Batch, Schema
from ..data.categories import Categories
from ..storage.stateful import padded
from .game import Game
from .task import Task

MAX_CELLS = 100_000  # The limit on strata × bins.


class BaselineGame(Game):
    """LAFTR and CFAIR weigh each cell of F and S the same (equations 25, 30 and 31), and ALFR each row.

    The cells' sizes are those of all the rows so far, or with a categorical F those that `fit` counted. Only CFAIR's
    adversary reads F: it stands for one for each label.
    """

    saved = (*Game.saved, "cells")

    def __init__(self, width: int, propensity: Propensity, options: Options, processes: Processes) -> None:
        assert options.baseline is not None
        (self.method, bins), columns = options.baseline, len(propensity.schema.continuous)
        if self.method == "CFAIR" and columns:
            raise ValueError("CFAIR is fair given the label, so f must hold the labels. Pass them as integers.")
        self.edges, self.bins = ndtri(np.arange(1, bins) / bins), bins**columns
        self.cells = np.zeros((0, 0))  # (groups, places): the weight of each
        super().__init__(width, propensity, options, processes)

    def seen(self, schema: Schema) -> Schema:
        return schema if self.method == "CFAIR" else replace(schema, f=(), strata=Categories.empty(0))

    def resize(self, schema: Schema) -> None:
        if (places := schema.strata.size * self.bins) > MAX_CELLS:
            raise ValueError(f"f makes {places:,} strata and bins; the limit is {MAX_CELLS:,}. Pass fewer bins=.")
        super().resize(schema)
        self.cells = padded(self.cells, schema.groups.size, places)

    def _place(self, sample: PointSample) -> np.ndarray:
        place = sample.stratum
        for scores in sample.scores:
            place = place * (len(self.edges) + 1) + self.edges.searchsorted(scores)
        return place

    def weights(self, sample: PointSample) -> np.ndarray:
        counted = self.propensity
        cells = counted.table if isinstance(counted, Counts) and counted.frozen else self.cells
        groups = len(cells)
        if self.method == "ALFR":
            return np.ones_like(sample.member) / groups
        sides = np.array([cells, np.maximum(cells.sum(0) - cells, 0)])  # a group, and the rest
        each = np.divide(cells.sum() / groups, sides, out=np.zeros_like(sides), where=sides > 1e-9 * sides.max())
        own, rest = (each / np.maximum((each > 0).sum((0, 2)), 1)[:, None])[..., self._place(sample)]
        return np.where(sample.member > 0, own, rest)

    def shown(self, sample: PointSample) -> PointSample:
        if self.method == "CFAIR":
            return sample
        return replace(sample, stratum=0 * sample.stratum, scores=sample.scores[:0])

    def task(self, z: Tensor, batch: Batch) -> Task:
        return replace(super().task(z, batch), entropy=self.method != "LAFTR")

    def penalty(self, task: Task, factor: float, dtype: torch.dtype, with_slope: bool) -> tuple[Tensor, Tensor | None]:
        if not task.entropy:
            return super().penalty(task, factor, dtype, with_slope)
        (logits, pull_back), weight = self.adversary.respond(task), task.weight * -factor
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, task.s, reduction="none")
        return (weight * loss).sum(dtype=dtype), pull_back(weight * (logits.sigmoid() - task.s)) if with_slope else None

    def update(self, task: Task) -> None:
        super().update(task)
        sample, places = task.sample, self.cells.shape[1]
        weighted = sample.member if sample.weight is None else sample.member * sample.weight
        self.processes.add_up(
            sums := np.array([np.bincount(self._place(sample), row, places) for row in weighted], float)
        )
        self.cells = self.cells + sums
