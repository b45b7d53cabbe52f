"""S that is kept as a column of 0 and 1 for each group."""

from typing import Any

import numpy as np

from ..storage.records import public
from .columns import read_with_gaps
from .containers import Indicated
from .plausibility import MAX_GROUPS
from .spelling import text_array


@public
class Indicators(Indicated):
    """One attribute that is kept as a column of 0 and 1 for each group. Pass it as `s`.

    A row with several ones is in a group of its own, such as "Black and Asian". A row of zeros is in the group
    "none of these", and a row that is all missing is unknown. `s[rows]` picks rows by position.

    Args:
        columns: A dict or a table of (n, groups). The first column's group is the reference.

    Raises:
        ValueError: The columns have no names, or hold other values than 0 and 1.

    Examples:
        >>> s = cfreg.Indicators({"white": [1, 0, 0], "Black": [0, 1, 1], "Asian": [0, 0, 1]})
        >>> len(s)
        3
    """

    def __init__(self, columns: Any) -> None:
        given, there = zip(*read_with_gaps("Indicators", columns), strict=True)
        if given[0].name is None or not 2 <= len(given) <= MAX_GROUPS:
            raise ValueError(f"Indicators takes a named column for each of 2 to {MAX_GROUPS} groups.")
        member = np.zeros(np.shape(there), bool)
        for own, column, known in zip(member, given, there, strict=True):
            if column.text or not np.isin(column.values, (0, 1)).all():
                other = next(value for value in column.values.tolist() if value not in (0, 1))
                raise ValueError(f"{column.title} must be 0 or 1, but holds {other!r}.")
            own[known] = column.values
        names, packed = [str(column.name) for column in given], np.ascontiguousarray(np.packbits(member, 0).T)
        _, first, inverse = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
        labels = [" and ".join(np.array(names)[member[:, at]]) or "none of these" for at in first]
        self.values = text_array([*labels, ""])[np.where(np.any(there, 0), inverse, -1)]
        self.reference, self.index = names[0], columns.index if hasattr(columns, "iloc") else None
