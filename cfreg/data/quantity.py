"""S that is a quantity."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ..storage.records import public
from .bands import Bands, Unit, in_days
from .columns import read_each
from .containers import Measured
from .each import Each, attributes


@public
class Quantity(Measured):
    """A sensitive attribute that is a number or a date, such as age. Pass it as `s`, or as one attribute of `Each`.

    It is cut into bands, which are the groups. `s[rows]` picks rows by position.

    Args:
        values: (n,) numbers or dates. A missing one is an unknown group. Where `s` names columns, pass the name.
        cuts: The values at which a new band begins, in ascending order. By default the bands are the tenths.

    Raises:
        ValueError: A value is infinite or text, or the cuts are out of order.

    Examples:
        >>> age = cfreg.Quantity(list(range(20, 80)) * 10, cuts=[40, 62])
        >>> cfreg.audit([0, 1] * 300, f=None, s=age).groups
        ['under 40', '40 to 61', '62 or more']
    """

    def __init__(self, values: Any, cuts: Any = None) -> None:
        self.column, self.given_cuts = values if isinstance(values, str) else None, cuts
        self.name, self.values, self.unit = _numbers(() if isinstance(values, str) else values)
        self.index = values.index if hasattr(values, "iloc") else None
        self.cuts = () if cuts is None else _cuts(cuts, self.unit if len(self.values) else None)

    def of(self, values: Any) -> "Quantity":
        """The values of the column that this one names."""
        return Quantity(values, self.given_cuts).cut_into(self.bands)

    def of_bands(self, numbers: np.ndarray, name: Any) -> "Quantity":
        """Where an engine has cut the column that this one names. Each row gets a value that lies in its band."""
        assert self.bands is not None
        part, numbers = copy.copy(self), np.asarray(numbers, np.float64)
        inside = np.array([self.bands.cuts[0] - 1, *self.bands.cuts, np.nan])
        part.column, part.name, part.unit = None, name, self.bands.unit
        part.values = inside[np.nan_to_num(numbers, nan=-1).astype(int)]
        return part

    def cut_into(self, bands: Bands | None) -> "Quantity":
        """With bands that were found on other rows."""
        (part := copy.copy(self)).bands = bands
        return part

    def __repr__(self) -> str:
        what = repr(self.column) if self.column else f"{len(self):,} rows"
        return f"Quantity({what}{f', cuts={self.given_cuts}' * bool(self.cuts)})"


def quantities(s: Any) -> dict[str, Quantity]:
    """Those among the attributes of `s`, by name."""
    return {name: own for name, own in attributes(s).items() if type(own) is Quantity}


def replaced(s: Any, change: Callable[[str, Quantity], Any]) -> Any:
    """`s`, with each quantity changed."""
    changed = {name: change(name, own) for name, own in quantities(s).items()}
    return Each(s.columns | changed) if changed and isinstance(s, Each) else changed.get("", s)


def _numbers(data: Any, title: str = "Quantity") -> tuple[Any, np.ndarray, Unit]:
    column, *more = read_each({title: data}, gaps=[title]).everyone.columns[title]
    if more or column.text:
        found = f"has {len(more) + 1} columns" if more else f"holds text such as {str(column.values[0])!r}"
        raise ValueError(f"{title} takes one column of numbers or dates, but this one {found}.")
    values, unit = in_days(column.values)
    return column.name, np.where(column.there(), values, np.nan), unit


def _cuts(given: Any, unit: Unit | None) -> tuple[float, ...]:
    """Dates may be written as text."""
    cuts = np.atleast_1d(np.asarray(given))
    if cuts.dtype.kind == "f" and not np.isfinite(cuts).all():
        raise ValueError(f"cuts must be finite, since the outer bands are open anyway, but are {given}.")
    if cuts.dtype.kind == "O":
        cuts = np.array([own.replace(tzinfo=None) if getattr(own, "tzinfo", None) else own for own in cuts], object)
    if cuts.dtype.kind == "U" and unit == "number":
        raise ValueError(f"The quantity holds numbers, so its cuts must be numbers too, but are {given}.")
    _, values, theirs = _numbers(cuts.astype("M8[us]") if cuts.dtype.kind == "U" else cuts, "cuts")
    if not len(values) or np.isnan(values).any() or (np.diff(values) <= 0).any():
        raise ValueError(f"cuts must be in ascending order, with none twice or missing, but are {given}.")
    if unit not in (None, theirs):
        raise ValueError(f"cuts are {theirs}s, but the quantity holds {unit}s.")
    return tuple(values.tolist())
