"""The gap given a categorical F. It assumes only that rows, or clusters of them, are independent."""

import numpy as np

from ..constants import FOLDS, MOST_REPEATS, PRIOR_ROWS, WORK
from .cells import Cells, Grid
from .coverage import Coverage
from .design import Design
from .findings import Bounds, Findings, Learnt, overlap_histogram
from .gap import Gap, PlugIn, contrast
from .noise import Noise, divide
from .pairs import Pairs
from .significance import significance


class Stratified:
    def __init__(self, design: Design) -> None:
        self.design, self.rows = design, design.independent_rows()
        shape = len(design.groups), len(design.strata)
        self.grid = Grid(design.group, design.stratum, shape, design.weight, design.cluster)
        self.compared = (self.grid.rows > 0).sum(0) > 1
        self.coverage = Coverage.of(design, self.grid.rows > 0, design.stratum)
        repeats = np.clip(WORK // (len(design.group) + FOLDS * self.grid.rows.size), 1, MOST_REPEATS)
        generator, cell = design.generator("folds"), design.stratum * shape[0] + design.group
        self.folds = [design.folds(cell, FOLDS, generator) for _ in range(repeats)]

    def learn(self, outcome: np.ndarray) -> Learnt:
        return ()

    def bounds(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Bounds:
        outcome = outcome[:, self.design.order]
        return self._bounds(outcome, self.grid.cells(outcome), output)

    def findings(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Findings:
        design, grid, outcome = self.design, self.grid, outcome[:, self.design.order]
        cells = grid.cells(outcome)
        bounds, floor = self._bounds(outcome, cells, output), np.nan
        if bounds.gap:
            p_value, floor = significance(grid, outcome, design.generator("test"))
            bounds = bounds._replace(gap=bounds.gap._replace(tested=p_value))
        last = grid.total[design.groups.argmax()] / grid.total.sum(0)
        return Findings(bounds, floor, cells, [], overlap_histogram(design, last[design.stratum]))

    def _bounds(self, outcome: np.ndarray, cells: Cells, output: int) -> Bounds:
        residual = self.grid.residuals(outcome) if cells.tails else None
        gap = self._gap(outcome if residual is None else residual[None], cells) if self.compared.any() else None
        pairs = Pairs.of(cells, output, self.rows, (float(outcome.min()), float(outcome.max())))
        return Bounds.of(
            self.design, gap, pairs, self.design.means(outcome), self.compared[self.design.stratum], residual
        )

    def _gap(self, outcome: np.ndarray, cells: Cells) -> Gap:
        mass = cells.share @ self.compared
        share, weighted = cells.share * self.compared / mass, outcome * self.grid.weight
        gaps, direction, usage = np.zeros(len(share)), np.zeros_like(cells.rates), np.zeros_like(cells.effective)
        for fold in self.folds:
            for total, part in zip((gaps, direction, usage), self._cross_fitted(weighted, fold), strict=True):
                total += part / len(self.folds)
        estimate = float(share @ gaps)
        variance = np.square(share) @ (usage * cells.side_variance()).sum(0)
        variance += (cells.share_variance * self.compared) @ np.square(gaps - estimate) / mass**2
        variance += cells.linked.excess(share * direction) if cells.linked else 0
        noise = Noise.of(variance, share * usage.clip(0, 1) * cells.side_reach(), cells.effective)
        return Gap(estimate, noise, PlugIn.of(cells), int(self.rows.sum()), np.inf if cells.tails else 1.0, False)

    def _cross_fitted(self, weighted: np.ndarray, fold: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each stratum's gap, measured on one fold in the direction that the other folds show.

        With it come the mean direction, and the factor by which each cell's variance enters the gap's.
        """
        grid = self.grid
        total, sums = grid.total, grid.by_cell(weighted, grid.cell)
        # How each group departs from its strata's means in all *other* strata. It breaks ties, and stands in for the
        # other folds where a stratum has too few rows to be split.
        departure = sums - total[:, None] * sums.sum(0) / total.sum(0)
        elsewhere = (departure.sum(2, keepdims=True) - departure) / total.sum(1)[:, None, None]

        # Each fold of each stratum becomes a slice of its own.
        cell, size = grid.cell * FOLDS + fold, FOLDS * total.size
        table = np.stack(
            [np.bincount(cell, row, size).reshape(len(total), -1) for row in (None, grid.weight, *weighted)], 1
        )
        whole = np.concatenate([grid.rows[:, None], total[:, None], sums], axis=1).repeat(FOLDS, 2)
        (rest_rows, rest_total, rest_sums), (_, held_total, held_sums) = (
            np.split(part, [1, 2], axis=1) for part in (whole - table, table)
        )
        rest = divide(rest_sums, rest_total) - divide(rest_sums.sum(0), rest_total.sum(0))
        eligible = ((held_total > 0) & (rest_rows > 0))[:, 0]
        chosen = contrast(rest * (rest_rows / (rest_rows + PRIOR_ROWS)) + 1e-6 * elsewhere.repeat(FOLDS, 2), eligible)
        weight = held_total.sum((0, 1)) * (eligible.sum(0) > 1)
        gaps, direction, usage, mass = (
            (weight * part).reshape(*np.shape(part)[:-1], -1, FOLDS).sum(-1)
            for part in (
                (chosen * divide(held_sums, held_total)).sum((0, 1)),
                chosen,
                weight * chosen.any(1) * divide(whole[:, 1], held_total[:, 0]),
                1,
            )
        )
        unsplit = contrast(elsewhere, grid.rows > 0) * (mass == 0)
        return (
            divide(gaps, mass) + (unsplit * divide(sums, total[:, None])).sum((0, 1)),
            divide(direction, mass) + unsplit,
            divide(usage, np.square(mass)) + unsplit.any(1),
        )
