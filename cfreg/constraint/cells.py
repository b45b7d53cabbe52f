"""The cells of F. A grid divides all rows into cells, and a function of F is a sum of one entry from each grid.

A categorical F has one grid, its strata. Continuous columns add grids of tiles over their ranks, and a grid for each
column that repeats whole numbers, since those may be codes.
"""

import copy
import itertools
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.special import ndtri

from ..data import Batch, Schema
from ..data.columns import MISSING
from ..data.ranks import Scale
from ..storage.stateful import Stateful
from . import constants as c
from .schedule import Processes

_STEPS = 32  # The steps in which a rank is read. A tile is 4 of them wide, or 8 in a grid of two columns.
_STEP_OF = np.r_[_STEPS + 8, :_STEPS]  # A missing value lies beyond the last tile.
_LEVELS = ndtri(np.arange(1, _STEPS) / _STEPS + 1e-6)  # Just off any row's own rank, where rounding would decide.
_FINE, _COARSE, _WHOLE = 2, 3, 6  # The bits by which a step is shifted to give its tile.
_CROSSED = 4  # The columns of a mixed F that have tiles of their own in each stratum.
_REPEATS = 3  # The rows of one batch that must share a value for it to be common. Two may be one row drawn twice.
_OTHERS = np.finfo(float).max  # It stands for all of a column's values that have no cell of their own.
_LARGEST_TEMPLATE = 200_000  # The entries of a sparse matrix that is kept for later batches.
_SWEEPS = 4  # The steps of a regression on a whole set. Each takes up most of what the last has left.


class Index:
    """The cells in which each of some rows lies. Values are laid out as (functions, rows) or (functions, cells)."""

    def __init__(self, cells: np.ndarray, size: int) -> None:
        self.cells, self.size = cells, size  # The first is (grids, rows).

    def _matrix(self, kind: type) -> Any:
        """Building a sparse matrix takes longer than a small batch's product with it, so those share a template."""
        matrix = copy.copy(
            (_template if self.cells.size < _LARGEST_TEMPLATE else _template.__wrapped__)(
                kind, *self.cells.shape, self.size
            )
        )
        matrix.indices = np.ravel(self.cells.T).astype(matrix.indptr.dtype, copy=False)
        return matrix

    @cached_property
    def _to_rows(self) -> csr_array:
        return self._matrix(csr_array)

    @cached_property
    def _to_cells(self) -> csc_array:
        return self._matrix(csc_array)

    def look_up(self, functions: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self._to_rows @ functions.T).T)

    def add_up(self, values: np.ndarray) -> np.ndarray:
        return (self._to_cells @ values.T).T

    def regress(self, values: np.ndarray, weight: np.ndarray, sweeps: int = _SWEEPS) -> np.ndarray:
        """The functions that are closest to the values of all these rows, by steepest descent from their mean."""
        mass, level = self.add_up(weight[None]), np.average(values, 1, weight, keepdims=True)
        functions, residual = np.repeat(level / len(self.cells), self.size, 1), values - level
        for _ in range(sweeps):
            change = self.look_up(direction := self.add_up(residual * weight) / (mass + 1e-300))
            step = ((residual * change) @ weight / (np.square(change) @ weight + 1e-300))[:, None]
            functions, residual = functions + step * direction, residual - step * change
        return functions


@lru_cache(8)
def _template(kind: Any, grids: int, rows: int, cells: int) -> Any:
    parts = np.ones(grids * rows), np.zeros(grids * rows, np.intp), np.arange(0, grids * rows + 1, grids)
    return kind(parts, (rows, cells) if kind is csr_array else (cells, rows))


class Grids(Stateful):
    """The cells of all grids. They are numbered as they arrive, so an array over them only grows at its end."""

    saved = ("grid", "first_of_stratum", "common_columns", "common_values", "common_cells")

    def __init__(self, schema: Schema, seed: int) -> None:
        columns = range(len(schema.continuous))
        self.tiled, self.stratified = bool(columns), bool(schema.categorical) or not columns
        # A grid of tiles has two axes, each a column, an offset in steps and a shift.
        no_axis, crossed = (0, 0, _WHOLE), list(columns[:_CROSSED]) * self.stratified
        axes = [(no_axis, no_axis)] * self.stratified + [((column, 0, _COARSE), no_axis) for column in crossed]
        self._in_strata = len(axes)  # These grids have tiles of their own in each stratum.
        axes += [((column, offset, _FINE), no_axis) for column in columns for offset in (1, 3)]
        axes += [((i, 3 * k % 8, _COARSE), (j, 5 * k % 8, _COARSE)) for k, (i, j) in enumerate(_pairs(columns, seed))]
        self._column, offset, shift = np.array(axes).T
        tiles = (_STEP_OF + offset[..., None]) >> shift[..., None]  # (axes, grids, steps)
        sizes = (tiles[..., 0] + 1).prod(0)
        self._stratum_grid = np.repeat(np.arange(self._in_strata), sizes[: self._in_strata])
        self.grid = np.repeat(np.arange(self._in_strata, len(axes)), sizes[self._in_strata :])  # Of each cell.
        firsts = (part.cumsum() - part for part in np.split(sizes, [self._in_strata]))
        # A row's cell is the sum of two entries, one for its step on each axis.
        self._entries = np.array([np.concatenate(list(firsts))[:, None] + tiles[0], tiles[1] * (tiles[0, :, :1] + 1)])
        self._first_entry = np.arange(0, tiles.size, len(_STEP_OF)).reshape(2, -1, 1)
        self.first_of_stratum = np.zeros(0, np.int64)
        # Sorted by column and value. Each column's last value is _OTHERS.
        self.common_columns, self.common_values, self.common_cells = np.zeros(0, int), np.zeros(0), np.zeros(0, int)
        self._edges: tuple[object, list[np.ndarray]] = None, []
        self._derive()

    @property
    def size(self) -> int:
        return len(self.grid)

    def restore(self, state: dict) -> None:
        super().restore(state)
        self._derive()

    def _derive(self) -> None:
        self._common = [
            (column, self.common_values[own := self.common_columns == column], self.common_cells[own])
            for column in np.unique(self.common_columns)
        ]
        self.grids = len(self._entries[0]) + len(self._common)
        self.once = 1.0 * (self.grid == 0)  # A sum over cells, times this, counts each row once.

    def resize(self, strata: int) -> None:
        if self.stratified and (new := strata - len(self.first_of_stratum)):
            self.first_of_stratum = np.r_[self.first_of_stratum, self.size + len(self._stratum_grid) * np.arange(new)]
            self.grid = np.r_[self.grid, np.tile(self._stratum_grid, new)]
            self._derive()

    def add_common_values(self, batch: Batch, scale: Scale, processes: Processes) -> None:
        """Give a cell to each whole number that these rows repeat, the commonest first."""
        room = c.COMMON_VALUES - (self.common_values < _OTHERS).sum()
        columns = [column for column, knots in enumerate(scale.knots) if room and _whole(knots).size]
        if not columns:
            return
        found = []
        for column, values in zip(columns, np.hstack(processes.gather(batch.continuous[columns])), strict=True):
            values, counts = np.unique(_whole(values), return_counts=True)
            new = (counts >= _REPEATS) & ~np.isin(values, self.common_values[self.common_columns == column])
            found += [(-count, column, value) for count, value in zip(counts[new], values[new], strict=True)]
        for _, column, value in sorted(found)[:room]:
            if column not in self.common_columns:
                self._add_value(column, _OTHERS, len(self._entries[0]) + len(np.unique(self.common_columns)))
            self._add_value(column, value, self.grid[self.common_cells[self.common_columns == column][0]])
        if found:
            self._derive()

    def _add_value(self, column: int, value: float, grid: int) -> None:
        at = ((self.common_columns < column) | (self.common_columns == column) & (self.common_values < value)).sum()
        self.common_columns = np.insert(self.common_columns, at, column)
        self.common_values = np.insert(self.common_values, at, value)
        self.common_cells, self.grid = np.insert(self.common_cells, at, self.size), np.append(self.grid, grid)

    def index(self, stratum: np.ndarray, continuous: np.ndarray, scale: Scale) -> Index:
        cells, tiled = np.zeros((self.grids, len(stratum)), np.intp), len(self._entries[0])
        if self.tiled:
            if self._edges[0] is not scale.scores:
                self._edges = scale.scores, list(map(_edges, scale.knots, scale.scores))
            steps = np.array(list(map(np.ndarray.searchsorted, self._edges[1], continuous)))
            first, second = self._entries.take(steps.take(self._column, axis=0) + self._first_entry)
            np.add(first, second, out=cells[:tiled])
        if self.stratified:
            cells[: self._in_strata] += self.first_of_stratum.take(stratum)
        for row, (column, values, own) in enumerate(self._common, tiled):
            at = values.searchsorted(continuous[column])
            cells[row] = np.where(values.take(at) == continuous[column], own.take(at), own[-1])
        return Index(cells, self.size)


def _pairs(columns: range, seed: int) -> list[tuple[int, int]]:
    """Two grids for each pair of columns, or as many of those as there is room for, drawn at random."""
    pairs = list(itertools.combinations(columns[: 8 * c.PAIRS], 2))
    return ([pairs[at] for at in np.random.default_rng(seed % 2**64).permutation(len(pairs))] * 2)[: c.PAIRS]


def _edges(knots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The highest value in each step. Before the first batch there are no knots, and all rows share a step."""
    return np.r_[MISSING, np.maximum(np.interp(_LEVELS, scores, knots), MISSING) if len(knots) else []]


def _whole(values: np.ndarray) -> np.ndarray:
    return values[(values == np.rint(values)) & (values != MISSING)]
