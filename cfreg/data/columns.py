"""The arguments of one call as checked columns of the same rows."""

from collections.abc import Collection
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Integral, Number, Real
from typing import Any, NamedTuple

import numpy as np

from .bands import Bands
from .containers import Chances, Measured, OneColumn, Raw, is_tensor, split, title
from .each import Each, attributes, described
from .spelling import is_blank, is_text, respelt, text_array

MISSING = -(2**62)  # A missing number, where one is allowed. Every dtype holds it exactly, and it ranks below all data.
_SAME = "Pass the same rows in the same order."


class Column(NamedTuple):
    """Booleans, integers, finite floats, text or dates, with what an error needs to point at them."""

    argument: str
    name: Any  # None in an unnamed container
    position: int | None  # None when the argument has no other column
    values: np.ndarray
    typed_category: bool = False  # the container itself says that these are categories
    bfloat16: bool = False  # they were, before they were widened
    chances: Chances | None = None  # then the values are only each row's likeliest group
    literal: bool = False  # its text is typed as categorical, so two spellings are two labels
    bands: Bands | None = None  # It is a quantity, and the values are the names of these.

    @property
    def title(self) -> str:
        return title(self.argument, self.name, self.position)

    @property
    def text(self) -> bool:
        return is_text(self.values)

    @property
    def floats(self) -> bool:
        return self.values.dtype.kind == "f"

    def there(self) -> np.ndarray:
        """The rows that have a value. Where one may be missing, it is MISSING, blank text or NaT."""
        if self.values.dtype.kind in "mM":
            return ~np.isnat(self.values)
        if self.text:
            return ~is_blank(self.values)
        return self.values != MISSING if self.values.itemsize >= 4 else np.ones(len(self.values), bool)

    def take(self, rows: np.ndarray) -> "Column":
        return self._replace(values=self.values[rows], chances=None if self.chances is None else self.chances[rows])

    def spread(self, there: np.ndarray) -> "Column":
        """These values in the rows of a mask, and missing ones in the others."""
        if self.values.dtype.kind in "iubf":
            values = np.full(len(there), MISSING, np.promote_types(self.values.dtype, "f4" if self.floats else "i8"))
        else:
            values = np.full(len(there), "" if self.text else "NaT", self.values.dtype)
        values[there] = self.values
        return self._replace(values=values)

    def labels(self, known: np.ndarray) -> np.ndarray:
        """The values, with text in the spelling of the `known` labels or else in its commonest."""
        return self.values if self.literal else respelt(self.values, known)

    def whole(self) -> bool:
        return not self.floats or bool((self.values == np.rint(self.values)).all())


class Rows(NamedTuple):
    """The arguments of one call, less the rows of weight 0. With `s`, also less those whose group is unknown."""

    columns: dict[str, list[Column]]
    size: int
    keep: np.ndarray | None  # positions of the rows that remain; None for all
    weight: np.ndarray | None
    given: int  # rows in the call

    @property
    def positions(self) -> np.ndarray:
        """Where these rows stood in the call."""
        return np.arange(self.size) if self.keep is None else self.keep

    def take(self, rows: np.ndarray) -> "Rows":
        """These positions among the rows that remain."""
        columns = {name: [column.take(rows) for column in part] for name, part in self.columns.items()}
        return Rows(
            columns, len(rows), self.positions[rows], None if self.weight is None else self.weight[rows], self.given
        )


class Cohort(NamedTuple):
    """The arguments of one call, where `s` may hold several attributes that are each known for only some rows."""

    everyone: Rows  # all but f and s
    attributes: dict[str, Rows]  # f and s, for each attribute

    def known(self, attribute: str) -> np.ndarray:
        """Where its rows stand among everyone's."""
        return self.everyone.positions.searchsorted(self.attributes[attribute].positions)

    def take(self, rows: np.ndarray) -> "Cohort":
        """These positions among everyone's, in ascending order."""
        parts = {
            name: part.take(np.flatnonzero(np.isin(self.known(name), rows))) for name, part in self.attributes.items()
        }
        return Cohort(self.everyone.take(rows), parts)

    def alone(self) -> "Cohort":
        """As if the call had held only these rows."""
        size, parts = self.everyone.size, {}
        for name, part in self.attributes.items():
            parts[name] = part._replace(keep=None if part.size == size else self.known(name), given=size)
        return Cohort(self.everyone._replace(keep=None, given=size), parts)

    def require_groups(self, rows: str = "") -> None:
        """Refuse an attribute that leaves nobody to compare."""
        for name, part in self.attributes.items():
            if not part.size:
                cause = "has no known value" if self.everyone.size else "has no rows, or every sample_weight is zero"
                raise ValueError(f"Nothing to compare: {described(name)} {cause}{rows}.")


def read(
    arguments: dict[str, Any], sample_weight: Any = None, size: int | None = None, of: str = "z", probable: bool = False
) -> Rows:
    """`read_each` for a call without `s`, or with one attribute. It gives only the rows whose group is known."""
    if isinstance(arguments.get("s"), Each):
        raise TypeError("s is Each, but one attribute is needed here. Pass them one at a time.")
    cohort = read_each(arguments, sample_weight, size, of, probable)
    if (rows := cohort.attributes.get("")) is None:
        return cohort.everyone
    others = cohort.everyone if rows.size == cohort.everyone.size else cohort.everyone.take(cohort.known(""))
    return rows._replace(columns=others.columns | rows.columns)


def read_each(
    arguments: dict[str, Any],
    sample_weight: Any = None,
    size: int | None = None,
    of: str = "z",
    probable: bool = False,
    gaps: Collection[str] = (),
) -> Cohort:
    """Check that the arguments describe the same rows, and return their columns. Only `f` may be None.

    `size` is the length they must have, that of the argument named `of`. If `probable`, `s` may be Probabilities.
    `f` may have missing values, and so may the arguments named in `gaps`.
    """
    given = {name: data for name, data in arguments.items() if name != "s" and (name != "f" or data is not None)}
    parts = {name: split(name, data) for name, data in given.items()}
    groups = (
        {name: _attribute(name, data, probable) for name, data in attributes(arguments["s"]).items()}
        if "s" in arguments
        else {}
    )
    weights = [] if sample_weight is None else split("sample_weight", sample_weight)
    size = _common_length(
        [*parts.items(), *(("s", part) for part in groups.values()), ("sample_weight", weights)], size, of
    )
    weight = None if sample_weight is None else _weights(weights)
    unweighted = None if weight is None else weight == 0

    def rows(arguments: dict[str, list[Raw]], left_out: np.ndarray | None) -> Rows:
        keep = np.flatnonzero(~left_out) if left_out is not None and left_out.any() else None
        columns = {}
        for argument, part in arguments.items():
            check = _column_with_gaps if argument == "f" or argument in gaps else _column
            columns[argument] = [check(argument, at if part[1:] else None, raw, keep) for at, raw in enumerate(part)]
        if keep is None:
            return Rows(columns, size, None, weight, size)
        return Rows(columns, len(keep), keep, None if weight is None else weight[keep], size)

    f, everyone = parts.pop("f", []), rows(parts, unweighted)
    _spell_alike([everyone.columns[argument] for argument in ("y_pred", "y") if argument in parts])
    cohort = Cohort(
        everyone,
        {name: rows({"f": f, "s": s}, _either([unweighted, *map(_unknown, s)])) for name, s in groups.items()},
    )
    for name, own in attributes(arguments.get("s")).items():
        if isinstance(own, Measured) and cohort.attributes[name].size:
            cohort.attributes[name].columns["s"] = [_banded(own, cohort, name)]
    return cohort


def _banded(quantity: Measured, cohort: Cohort, name: str) -> Column:
    """The tenths are those of the people, so a row that stands for several counts as many times."""
    (column,), count = cohort.attributes[name].columns["s"], cohort.everyone.columns.get("count")
    values, people = column.values, None
    if count and not count[0].text and (there := (own := count[0].values[cohort.known(name)]) > 0).any():
        values, people = values[there], own[there]
    bands = quantity.bands or Bands.of(values, people, quantity.unit, quantity.cuts)
    if not quantity.bands:
        bands.require_people(values, column.title)
    names = bands.names()[bands.numbers(column.values)]
    return column._replace(values=names, typed_category=True, literal=True, bands=bands)


def _attribute(name: str, data: Any, probable: bool) -> list[Raw]:
    if isinstance(data, Chances) and not probable:
        raise TypeError(
            f"{described(name)} is Probabilities, but each row's own group is needed here. Probabilities work in "
            'cfreg.audit, cfreg.repair, cfreg.boosting, and with every target but "representation".'
        )
    part = split("s" if isinstance(data, Chances | OneColumn) else described(name), data)
    return [part[0]._replace(name=name)] if name and len(part) == 1 else part


def _spell_alike(arguments: list[list[Column]]) -> None:
    """Decisions and true labels are compared with each other, so all their columns get one spelling."""
    text = [(part, at) for part in arguments for at, column in enumerate(part) if column.text]
    if loose := [(part, at) for part, at in text if not part[at].literal]:
        known = np.unique([part[at].values for part, at in text if part[at].literal])
        spelt = respelt(np.concatenate([part[at].values for part, at in loose]), known)
        for (part, at), values in zip(loose, np.split(spelt, len(loose)), strict=True):
            part[at] = part[at]._replace(values=values)


def read_with_gaps(argument: str, data: Any) -> list[tuple[Column, np.ndarray]]:
    """Columns that may have missing values: the values that are there, and a mask of where those are."""
    part, found = split(argument, data), []
    size = _common_length([(argument, part)], None, argument)
    for position, raw in enumerate(part):
        missing = _missing(raw.values, raw.missing)
        there = np.ones(size, bool) if missing is None else ~missing
        keep = None if there.all() else np.flatnonzero(there)
        found.append((_column(argument, position if len(part) > 1 else None, raw, keep), there))
    return found


def _either(masks: list[np.ndarray | None]) -> np.ndarray | None:
    found = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(found) if found else None


def _missing(values: np.ndarray, marked: np.ndarray | None, infinite: bool = True) -> np.ndarray | None:
    if values.dtype.kind in "fmM":
        return _either([marked, ~np.isfinite(values) if infinite else np.isnan(values)])
    if values.dtype.kind in "OT" and marked is None and set(map(type, values)) != {str}:
        return np.fromiter(map(_is_missing, values), bool, len(values))
    return marked


def _is_missing(value: Any) -> bool:
    return (
        value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, Number) and value != value)
    )


def _unknown(raw: Raw) -> np.ndarray | None:
    """The rows of a column of `s` that name no group: those that are missing, or blank."""
    values = raw.values
    if isinstance(values, Chances):
        return np.isnan(values.values[0])
    blank = is_blank(values) if values.dtype.kind in "UOT" else None
    return _either([_missing(values, raw.missing, infinite=False), blank])


def _common_length(parts: list[tuple[str, list[Raw]]], size: int | None, first: str) -> int:
    indexed, index = "", None
    for argument, part in parts:
        for raw in part:
            if size is None:
                first, size = title(argument, raw.name), len(raw.values)
            elif len(raw.values) != size:
                raise ValueError(
                    f"Lengths differ: {title(argument, raw.name)} has {len(raw.values)} rows, but {first} has {size}. "
                    + (
                        "A list is read as rows: pass columns as a dict."
                        if len(part) > 1 and raw.name is None
                        else _SAME
                    )
                )
            if raw.labels is not None and index is None:
                indexed, index = title(argument, raw.name), raw.labels
            elif raw.labels is not None and not raw.labels.equals(index):
                raise ValueError(
                    f"The indexes of {indexed} and {title(argument, raw.name)} disagree, so their rows may "
                    "not match. Align them, or pass .to_numpy() to pair rows by position."
                )
    return size or 0


def _weights(part: list[Raw]) -> np.ndarray:
    if len(part) != 1:
        raise ValueError(f"sample_weight must be one number per row, but has {len(part)} columns.")
    values = _column("sample_weight", None, part[0]._replace(name=None), None).values
    if is_text(values):
        raise ValueError(f"sample_weight must be numbers, but holds text such as {str(values[0])!r}.")
    if len(values) and values.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but holds {values.min()}.")
    return values.astype(np.float64)


def _column_with_gaps(argument: str, position: int | None, raw: Raw, keep: np.ndarray | None) -> Column:
    missing = _missing(raw.values, raw.missing, infinite=False)
    if missing is None or not missing.any():
        return _column(argument, position, raw, keep)
    rows = np.arange(len(missing)) if keep is None else keep
    return _column(argument, position, raw, rows[there := ~missing[rows]]).spread(there)


def _column(argument: str, position: int | None, raw: Raw, keep: np.ndarray | None) -> Column:
    name, values, marked, typed, _, bfloat16 = raw
    if keep is not None:
        values, marked = values[keep], None if marked is None else marked[keep]
    if isinstance(values, Chances):
        return Column(argument, name, position, values.groups[values.values.argmax(0)], chances=values)
    if marked is None and values.dtype.kind in "iub":
        return Column(argument, name, position, values)

    where = title(argument, name, position)
    _refuse_missing(where, _missing(values, marked), keep)
    if values.dtype.kind in "OT":
        values = _from_objects(where, values.astype(object), typed)
        _refuse_missing(where, None if is_text(values) else _missing(values, None), keep)
    if values.dtype.kind == "S":
        try:
            values = np.char.decode(values)
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{where} holds bytes that are not UTF-8, such as {error.object!r}. Decode them."
            ) from None
    if values.dtype.kind not in "iubfUO" + "mM" * (argument in ("f", "Quantity", "cuts")):
        raise ValueError(
            f"{where} has dtype {values.dtype}. Convert it to numbers, or to strings for categories. "
            "As s, a date is passed as cfreg.Quantity(values)."
        )
    return Column(argument, name, position, values, typed, bfloat16, literal=typed)


def _from_objects(where: str, values: np.ndarray, typed_category: bool) -> np.ndarray:
    types = set(map(type, values))
    if any(issubclass(found, Enum) or found.__module__.startswith("torch") for found in types):
        values = np.fromiter(map(_unwrapped, values), object)
        types = set(map(type, values))
    if types and all(issubclass(found, str) for found in types):
        return text_array(values.tolist())
    for accepted, dtype in (
        ((bool, np.bool_), bool),
        ((Integral, np.bool_), np.int64),
        ((Real, Decimal, np.bool_), np.float64),
        (bytes, bytes),
    ):
        if all(issubclass(found, accepted) for found in types):
            try:
                return values.astype(dtype)
            except OverflowError:
                raise ValueError(
                    f"{where} holds an integer beyond 64 bits, {Decimal(max(values, key=abs)):.3e}. "
                    "Pass labels as strings, and quantities as floats."
                ) from None
    if {found.__name__ for found in types} == {"Period"} and not typed_category:
        return np.array([value.start_time for value in values], "M8[us]")
    if typed_category and len(types) == 1:  # the intervals of pandas.cut, say
        return values.astype(str)
    for kind, unit in ((date, "M8[us]"), (timedelta, "m8[us]")):
        if all(issubclass(found, kind) for found in types):
            return values.astype(unit)
    found = ", ".join(sorted(found.__name__ for found in types))
    raise ValueError(f"{where} holds values of type {found}. A column must be all numbers or all strings.")


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str | Integral) else value.name
    return value.tolist() if is_tensor(value) else value


def _refuse_missing(where: str, missing: np.ndarray | None, keep: np.ndarray | None) -> None:
    if missing is not None and missing.any():
        row = int(missing.argmax())
        raise ValueError(
            f"{where} has {missing.sum()} missing or infinite value(s), the first in row "
            f"{row if keep is None else keep[row]}. Fill them in, or give those rows a sample_weight of 0."
        )
