"""Several sensitive attributes, each on its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..storage.records import public
from .containers import Measured, PerRow, as_table, concatenate, indexable, is_names, length, take

MAX_ATTRIBUTES = 32  # The limit on attributes.


@public
class Each(PerRow):
    """Several sensitive attributes, each of which is made fair and judged on its own. Pass it as `s`.

    A budget holds for each attribute. `s[rows]` picks rows by position.

    Args:
        columns: A dict or a table of up to 32 attributes, with n values each. An attribute may be `Probabilities` or a
            `Quantity`, and a missing value is an unknown group. Where `s` names columns, pass a list of names.

    Raises:
        ValueError: The lengths differ, or there are too many attributes.

    Examples:
        >>> s = cfreg.Each({"sex": ["F", "M", None], "62 or older": [False, True, False]})
        >>> len(s[:2])
        2
    """

    def __init__(self, columns: Any) -> None:
        if is_names(columns):
            columns = {name: name for name in columns}
        elif not isinstance(columns, Mapping) and hasattr(table := as_table("Each", columns), "columns"):
            columns = {name: table.get_column(name).to_native() for name in table.columns}
        if not isinstance(columns, Mapping):
            raise TypeError(f"Each takes a dict or a table of attributes, but received a {type(columns).__name__}.")
        self.columns = {str(name): indexable(data) for name, data in columns.items()}
        if not 0 < len(self.columns) == len(columns) <= MAX_ATTRIBUTES or "" in self.columns:
            raise ValueError(f"Each takes 1 to {MAX_ATTRIBUTES} attributes with distinct names, not {list(columns)}.")
        sizes = {name: length(data) for name, data in self.columns.items() if not _names_a_column(data)}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"Lengths differ among the attributes of Each: {sizes}.")

    def __len__(self) -> int:
        return length(self.columns)

    def _take(self, rows: np.ndarray) -> "Each":
        part = Each.__new__(Each)
        part.columns = take(self.columns, rows)
        return part

    def _joined(self, parts: list["Each"]) -> "Each":
        return Each(concatenate([part.columns for part in parts]))

    def __repr__(self) -> str:
        return f"Each({list(self.columns)})"


def _names_a_column(data: Any) -> bool:
    return isinstance(data, str) or (isinstance(data, Measured) and data.column is not None)


def attributes(s: Any) -> dict[str, Any]:
    """By name. A plain `s` is one attribute, whose name is empty."""
    return s.columns if isinstance(s, Each) else {"": s}


def described(attribute: str) -> str:
    return f"s[{attribute!r}]" if attribute else "s"
