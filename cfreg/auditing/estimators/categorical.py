"""The gap given a categorical F. It assumes only that rows, or clusters of them, are independent."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...gaps import divide
from ..constants import FOLDS, MANY_STRATA, MOST_REPEATS, PRIOR_ROWS, WORK
from .aggregates import Aggregates, expanded
from .cells import Cells, Grid
from .coverage import Coverage
from .design import Design
from .findings import Bounds, Findings, Learnt, overlap_histogram
from .gap import Gap, PlugIn, contrast
from .noise import Noise
from .pairs import Pairs
from .significance import significance


def _grid(design: Design) -> Grid:
    shape = len(design.groups), len(design.strata)
    return Grid(design.group, design.stratum, shape, design.weight, design.cluster, design.counts)


class Stratified:
    """Its figures depend only on the rows' `Aggregates`, so a table of counts gives the same."""

    def __init__(self, design: Design) -> None:
        self.design, self.rows = design, design.independent_rows()
        sizes = design.table(np.ones(len(design.group)), design.stratum, len(design.strata))
        self.compared = (sizes > 0).sum(0) > 1
        self.coverage = Coverage.of(design, sizes > 0, design.stratum)
        generator, cell = design.generator("folds"), design.stratum * len(sizes) + design.group
        if design.cluster is None:
            cell = np.arange(sizes.size).repeat((sizes * expanded(design)).T.ravel().astype(int))
        repeats = np.clip(WORK // (len(cell) + FOLDS * sizes.size), 1, MOST_REPEATS)
        self.folds = [design.folds(cell, FOLDS, generator) for _ in range(repeats)]  # of the rows that are one person

    def learn(self, outcome: np.ndarray) -> Learnt:
        return ()

    def bounds(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Bounds:
        return self._bounds(aggregates := Aggregates.of(self.design, outcome), _grid(aggregates.design), output)[0]

    def findings(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Findings:
        design, outcome, _ = aggregates = Aggregates.of(self.design, outcome)
        (bounds, cells), floor = self._bounds(aggregates, grid := _grid(design), output), np.nan
        if bounds.gap:
            p_value, floor = significance(grid, outcome, design.generator("test"))
            bounds = bounds._replace(gap=bounds.gap._replace(tested=p_value))
        last = grid.total[design.groups.argmax()] / grid.total.sum(0)
        return Findings(bounds, floor, cells, [], overlap_histogram(design, last[design.stratum]))

    def _bounds(self, aggregates: Aggregates, grid: Grid, output: int) -> tuple[Bounds, Cells]:
        design, outcome, distinct = aggregates
        cells, gap = grid.cells(outcome), None
        residual = grid.residuals(outcome) if cells.tails else None
        if self.compared.any():
            gap = self._gap(self._tables(design, grid, outcome if residual is None else residual[None]), cells)
        pairs = partial(Pairs.of, cells, rows=self.rows, ends=(float(outcome.min()), float(outcome.max())))
        compared = self.compared[design.stratum]
        return Bounds.of(design, outcome, gap, cells, pairs, output, compared, residual, distinct), cells

    def _tables(self, design: Design, grid: Grid, outcome: np.ndarray) -> Iterator[np.ndarray]:
        """For each split: the rows, the weight and the outcome's sums, (groups, 2 + outputs, strata, folds)."""
        values, generator = (
            np.vstack([np.ones(len(grid.cell)), grid.weight, outcome * grid.weight]),
            design.generator("lumps"),
        )
        single = np.ones(len(grid.cell), bool) if design.counts is None else expanded(design)[design.stratum]
        own, others = values[:, single], values[:, ~single, None]
        cells = (grid.cell[~single, None] * FOLDS + np.arange(FOLDS)).ravel()
        for fold in self.folds:
            drawn = generator.multinomial(design.counted(1)[~single].astype(np.int64), [1 / FOLDS] * FOLDS)
            table = [
                np.bincount(
                    np.r_[grid.cell[single] * FOLDS + fold, cells], np.r_[row, more.ravel()], FOLDS * grid.rows.size
                )
                for row, more in zip(own, others * drawn, strict=True)
            ]
            yield np.reshape(table, (-1, *grid.shape, FOLDS)).swapaxes(0, 1)

    def _gap(self, tables: Iterator[np.ndarray], cells: Cells) -> Gap:
        mass = cells.share @ self.compared
        share = cells.share * self.compared / mass
        gaps, direction, usage = np.zeros(len(share)), np.zeros_like(cells.rates), np.zeros_like(cells.effective)
        for table in tables:
            for total, part in zip((gaps, direction, usage), self._cross_fitted(table), strict=True):
                total += part / len(self.folds)
        estimate = float(share @ gaps)
        variance = np.square(share) @ (usage * cells.side_variance()).sum(0)
        variance += (cells.share_variance * self.compared) @ np.square(gaps - estimate) / mass**2
        variance += cells.linked.excess(share * direction) if cells.linked else 0
        noise = Noise.of(variance, share * usage.clip(0, 1) * cells.side_reach(), cells.effective)
        plug_in = PlugIn.of(cells)._replace(uneven=bool(self.compared.sum() >= MANY_STRATA))
        return Gap(estimate, noise, plug_in, int(self.rows.sum()), np.inf if cells.tails else 1.0, False)

    @staticmethod
    def _cross_fitted(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each stratum's gap, measured on one fold in the direction that the other folds show.

        With it come the mean direction, and the factor by which each cell's variance enters the gap's.
        """
        whole = table.sum(3)
        rows, total, sums = whole[:, 0], whole[:, 1], whole[:, 2:]
        # How each group departs from its strata's means in all *other* strata. It breaks ties, and stands in for the
        # other folds where a stratum has too few rows to be split.
        departure = sums - total[:, None] * sums.sum(0) / total.sum(0)
        elsewhere = (departure.sum(2, keepdims=True) - departure) / total.sum(1)[:, None, None]

        # Each fold of each stratum becomes a slice of its own.
        table, whole = table.reshape(*whole.shape[:2], -1), whole.repeat(FOLDS, 2)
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
        unsplit = contrast(elsewhere, rows > 0) * (mass == 0)
        return (
            divide(gaps, mass) + (unsplit * divide(sums, total[:, None])).sum((0, 1)),
            divide(direction, mass) + unsplit,
            divide(usage, np.square(mass)) + unsplit.any(1),
        )
