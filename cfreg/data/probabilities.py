"""S that is only probable."""

import copy
from typing import Any

import numpy as np

from ..storage.records import public
from .columns import read, read_with_gaps
from .containers import Chances, concatenate, is_names

MAX_GROUPS = 32  # a matrix of groups × groups is kept for each stratum
OFF_ONE = 0.01  # as when probabilities were rounded to a few digits


@public
class Probabilities(Chances):
    """Each row's chances of being in each group, from BISG say. Pass it as `s`.

        s = Probabilities({"white": table.p_white, "Black": table.p_black, "other": table.p_other})

    It takes a dict of columns or a DataFrame, and `s[rows]` picks rows by position. A row that is all missing is
    unknown. Where `s` names columns, it takes their names: a list, or a dict from each group to its column.

    Every figure made from it rests on two assumptions. The probabilities are calibrated given F. And they tell nothing
    about the decision that S and F do not, which fails if the model reads what they were made from, such as location.
    """

    names: dict[Any, str] | None = None

    def __init__(self, columns: Any) -> None:
        named = columns if isinstance(columns, dict) else {name: name for name in columns} if is_names(columns) else {}
        if is_names(list(named.values())):
            self.names, columns = named, dict.fromkeys(named, ())
        given, there = zip(*read_with_gaps("Probabilities", columns), strict=True)
        if given[0].name is None or not 2 <= len(given) <= MAX_GROUPS:
            found = f"{len(given)} {'unnamed ' * (given[0].name is None)}column(s)"
            raise ValueError(
                f"Probabilities takes a named column for each of 2 to {MAX_GROUPS} groups, but received {found}. "
                'For two groups, pass {"a": p, "b": 1 - p}.'
            )
        for column in given:
            if column.text:
                raise ValueError(f"{column.title} must be numbers, but holds text.")
            if (column.values < 0).any():
                raise ValueError(f"{column.title} must not be negative, but holds {column.values.min():g}.")
        if (partly := np.flatnonzero(np.any(there, 0) & ~np.all(there, 0))).size:
            column, lacking = next(
                (c, (~t)[partly].sum()) for c, t in zip(given, there, strict=True) if not t[partly[0]]
            )
            raise ValueError(
                f"{column.title} has {lacking} missing or infinite value(s), the first in row {partly[0]}. Give every "
                "group's chance, or none if the row's group is unknown."
            )
        values = np.full(np.shape(there), np.nan)
        values[:, there[0]] = [column.values for column in given]
        sums = values.sum(0)
        if (off := np.flatnonzero(np.abs(sums - 1) > OFF_ONE + 1e-6)).size:
            raise ValueError(
                f"Probabilities must sum to 1 in each row, but {len(off):,} do not: row {off[0]} sums to "
                f"{sums[off[0]]:.4g}. Divide percentages by 100, and give every group a column, 'other' included."
            )
        self.groups = read({"Probabilities' names": [column.name for column in given]}).columns.popitem()[1][0].values
        self.values = values / sums
        parts = columns.values() if isinstance(columns, dict) else [columns]
        self.index = next((part.index for part in parts if hasattr(part, "iloc")), None)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[::-1]

    def _take(self, rows: np.ndarray) -> "Probabilities":
        part = copy.copy(self)
        part.values, part.index = self.values[:, rows], None if self.index is None else self.index[rows]
        return part

    def _joined(self, parts: list["Probabilities"]) -> "Probabilities":
        named = [dict(zip(part.groups.tolist(), part.values, strict=True)) for part in parts]
        return Probabilities(concatenate(named))

    def __repr__(self) -> str:
        return f"Probabilities({len(self):,} rows of {self.groups.tolist()})"
