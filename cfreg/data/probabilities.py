"""S that is only probable."""

from typing import Any

import numpy as np

from ..storage.records import public
from .columns import read, read_with_gaps
from .containers import Chances, concatenate, is_names

MAX_GROUPS = 32  # The limit on groups, since each stratum keeps a matrix of groups × groups.
OFF_ONE = 0.01  # The most by which a row may miss 1, as when it was rounded to a few digits.


@public
class Probabilities(Chances):
    """Each row's probability of being in each group, as estimated from surname and address, say. Pass it as `s`.

    Every figure made from it rests on two assumptions. The probabilities are calibrated given F. And they tell nothing
    about the decision that S and F do not, which fails if the model reads what they were made from, such as location.
    `s[rows]` picks rows by position.

    Args:
        columns: A dict or a table of (n, groups), for 2 to 32 groups. A row that is all missing is unknown.
            Where `s` names columns, pass a list of names, or a dict from each group to its column's name.

    Raises:
        ValueError: The columns have no names, a value is negative, or a row does not sum to 1 within 0.01.

    Examples:
        >>> cfreg.Probabilities({"minority": [0.9, 0.2], "others": [0.1, 0.8]})
        Probabilities(2 rows of ['minority', 'others'])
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

    def _joined(self, parts: list["Probabilities"]) -> "Probabilities":
        named = [dict(zip(part.groups.tolist(), part.values, strict=True)) for part in parts]
        return Probabilities(concatenate(named))

    def __repr__(self) -> str:
        return f"Probabilities({len(self):,} rows of {self.groups.tolist()})"
