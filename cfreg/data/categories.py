"""Stable numbers for labels, and for combinations of labels, that arrive a batch at a time."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

_TABLE_SPAN = 1 << 16  # The widest span of integer labels that is looked up in a table, and not searched.


class _Index:
    """Maps values to ids, and unknown values to -1."""

    def __init__(self, values: np.ndarray, ids: np.ndarray) -> None:
        order = np.argsort(values)
        self.values, self.ids = values[order], ids[order]
        self._table = None
        if len(values) and values.dtype.kind in "ib":
            low, high = int(self.values[0]), int(self.values[-1])
            if high - low < _TABLE_SPAN and abs(low) < 1 << 62:
                # A -1 at each end catches everything that `clip` brings in from outside.
                self._origin = np.array([low - 1], np.int64)
                self._table = np.full(high - low + 3, -1)
                self._table[self.values - self._origin] = self.ids

    def find(self, values: np.ndarray) -> np.ndarray:
        if self._table is not None and values.dtype.kind != "f":
            return self._table.take(values - self._origin, mode="clip")
        if not len(self.values):
            return np.full(len(values), -1)
        at = self.values.searchsorted(values)
        return np.where(self.values.take(at, mode="clip") == values, self.ids.take(at, mode="clip"), -1)

    def extended(self, values: np.ndarray, first_id: int) -> "_Index":
        """A copy in which the unknown values have ids from `first_id`, in sorted order so that row order is moot."""
        new = np.unique(values[self.find(values) < 0])
        if not len(new):
            return self
        known = self.values if len(self.values) else new[:0]
        return _Index(np.concatenate([known, new]), np.concatenate([self.ids, first_id + np.arange(len(new))]))


class Categories:
    """The combinations of labels seen in some columns: the strata of F, or the groups of S. Immutable.

    Each (column, label) is a *level*. Levels and combinations keep their number for good, so that arrays
    indexed by them only ever grow at the end. With no columns there is one combination.
    """

    def __init__(self, indexes: Sequence[_Index], members: np.ndarray) -> None:
        self._indexes = indexes
        self.members = members  # (combinations, columns): the levels that make up each combination
        self.size = len(members)
        self.levels = sum(len(index.ids) for index in indexes)
        self._kinds = [{"i": "ib", "b": "ib", "U": "U"}.get(index.values.dtype.kind, "") for index in indexes]
        if len(indexes) > 1:
            self._joint = _Index(_as_keys(members), np.arange(self.size))

    @classmethod
    def empty(cls, columns: int) -> "Categories":
        nothing = np.zeros(0, np.int64)
        return cls([_Index(nothing, nothing)] * columns, np.zeros((0 if columns else 1, columns), np.int64))

    def values(self, column: int) -> np.ndarray:
        return self._indexes[column].values

    def look_up(self, columns: Sequence[np.ndarray | None], rows: int) -> np.ndarray | None:
        """`find` for arrays of integers or text, which need no check beyond their length. None for anything else."""
        for values, kinds in zip(columns, self._kinds, strict=False):
            if values is None or values.dtype.kind not in kinds or values.shape != (rows,):
                return None
        return self.find(cast(list, columns), rows) if len(columns) == len(self._kinds) else None

    def find(self, columns: Sequence[np.ndarray], rows: int) -> np.ndarray:
        """The number of each row's combination, or -1."""
        if len(columns) == 1:
            return self._indexes[0].find(columns[0])
        if not columns:
            return np.zeros(rows, np.int64)
        return self._joint.find(_as_keys(_levels(self._indexes, columns)))

    def extended(self, columns: Sequence[np.ndarray]) -> "Categories":
        if not columns:
            return self
        indexes, levels = [], self.levels
        for index, values in zip(self._indexes, columns, strict=True):
            indexes.append(index.extended(values, levels))
            levels += len(indexes[-1].ids) - len(index.ids)
        if len(columns) == 1:
            return Categories(indexes, np.arange(levels)[:, None])
        keys = _as_keys(_levels(indexes, columns))
        new = np.unique(keys[self._joint.find(keys) < 0]).view(">i4").reshape(-1, len(columns))
        return Categories(indexes, np.concatenate([self.members, new]))

    def labels(self) -> list[tuple[Any, ...]]:
        """Each combination under the user's own labels."""
        by_level = np.empty(self.levels, object)
        for index in self._indexes:
            by_level[index.ids] = index.values.astype(object)
        return list(map(tuple, by_level[self.members]))

    def state(self) -> dict[str, Any]:
        columns = [{"labels": index.values.tolist(), "levels": index.ids} for index in self._indexes]
        return {"columns": columns, "members": self.members}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Categories":
        return cls([_Index(np.array(c["labels"]), c["levels"]) for c in state["columns"]], state["members"])


def numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def joint(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's combination of values, numbered in their lexical order."""
    place = numbered(columns[0])
    for column in map(numbered, columns[1:]):
        place = numbered(place * (column.max() + 1) + column)
    return place


def on_host(data: Any) -> np.ndarray | None:
    """The values of a plain array, or of a tensor that NumPy can share."""
    try:
        return data if type(data) is np.ndarray else data.numpy() if type(data).__module__ == "torch" else None
    except (TypeError, RuntimeError):  # it is on a device, sparse, of a dtype that NumPy lacks, or needs grad
        return None


def _levels(indexes: Sequence[_Index], columns: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([index.find(values) for index, values in zip(indexes, columns, strict=True)], axis=1)


def _as_keys(levels: np.ndarray) -> np.ndarray:
    """Each row as one opaque value. Big-endian, so that the keys sort as the rows do."""
    return np.ascontiguousarray(levels, ">i4").view(f"V{4 * levels.shape[1]}")[:, 0]
