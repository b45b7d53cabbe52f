"""S that is only probable."""

import copy
from typing import Any

import numpy as np
import torch

from .columns import Chances, read

MAX_GROUPS = 32  # a matrix of groups × groups is kept for each stratum
OFF_ONE = 0.01  # as when probabilities were rounded to a few digits


class Probabilities(Chances):
    """Each row's chances of being in each group, from BISG say. Pass it as `s`.

        s = Probabilities({"white": table.p_white, "Black": table.p_black, "other": table.p_other})

    It takes a dict of columns or a DataFrame, and `s[rows]` picks rows by position.

    Every figure made from it rests on two assumptions. The probabilities are calibrated given F. And they tell nothing
    about the decision that S and F do not, which fails if the model reads what they were made from, such as location.
    """

    def __init__(self, columns: Any) -> None:
        given = read({"Probabilities": columns}).columns["Probabilities"]
        if given[0].name is None or not 2 <= len(given) <= MAX_GROUPS:
            found = f"{len(given)} {'unnamed ' * (given[0].name is None)}column(s)"
            raise ValueError(
                f"Probabilities takes a named column for each of 2 to {MAX_GROUPS} groups, but received {found}. "
                'For two groups, pass {"a": p, "b": 1 - p}.'
            )
        for column in given:
            if column.values.dtype.kind == "U":
                raise ValueError(f"{column.title} must be numbers, but holds text.")
            if (column.values < 0).any():
                raise ValueError(f"{column.title} must not be negative, but holds {column.values.min():g}.")
        values = np.array([column.values for column in given], np.float64)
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

    def __getitem__(self, rows: Any) -> "Probabilities":
        if isinstance(rows, tuple) and rows[1:] == (...,):  # as scikit-learn asks for a fold
            rows = rows[0]
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows.numpy(force=True) if isinstance(rows, torch.Tensor) else np.asarray(rows))
            rows = rows if rows.size else rows.astype(np.int64)
            if rows.ndim != 1 or rows.dtype.kind not in "iub":
                raise TypeError(f"Probabilities[rows] takes positions, a mask or a slice, but received {rows!r}.")
        part = copy.copy(self)
        part.values, part.index = self.values[:, rows], None if self.index is None else self.index[rows]
        return part

    def __repr__(self) -> str:
        return f"Probabilities({len(self):,} rows of {self.groups.tolist()})"
