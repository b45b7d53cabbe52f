"""From whatever container the user holds to checked one-dimensional arrays."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch

from .spelling import respelt

_SAME = "Pass the same rows in the same order."


class Chances:
    """What `read` needs of `Probabilities`."""

    groups: np.ndarray  # their labels
    values: np.ndarray  # (groups, n), each row summing to 1
    index: Any  # of the pandas table that they came from, or None

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, rows: Any) -> "Chances":
        raise NotImplementedError


class Column(NamedTuple):
    """Booleans, integers, finite floats or strings, with what an error needs to point at them."""

    argument: str
    name: Any  # None in an unnamed container
    position: int | None  # None when the argument has no other column
    values: np.ndarray
    typed_category: bool = False  # the container itself says that these are categories
    bfloat16: bool = False  # they were, before they were widened
    chances: Chances | None = None  # then the values are only each row's likeliest group
    literal: bool = False  # its text is typed as categorical, so two spellings are two labels

    @property
    def title(self) -> str:
        return _title(self.argument, self.name, self.position)

    def labels(self, known: np.ndarray) -> np.ndarray:
        """The values, with text in the spelling of the `known` labels or else in its commonest."""
        return self.values if self.literal else respelt(self.values, known)

    def whole(self) -> bool:
        return self.values.dtype.kind != "f" or bool((self.values == np.rint(self.values)).all())


class Rows(NamedTuple):
    """The arguments of one call, less the rows of weight 0."""

    columns: dict[str, list[Column]]
    size: int
    keep: np.ndarray | None  # positions of the rows that remain; None for all
    weight: np.ndarray | None

    @property
    def positions(self) -> np.ndarray:
        """Where these rows stood in the call."""
        return np.arange(self.size) if self.keep is None else self.keep

    def take(self, rows: np.ndarray) -> "Rows":
        """These positions among the rows that remain."""
        columns = {
            name: [
                c._replace(values=c.values[rows], chances=None if c.chances is None else c.chances[rows]) for c in part
            ]
            for name, part in self.columns.items()
        }
        return Rows(columns, len(rows), self.positions[rows], None if self.weight is None else self.weight[rows])


def read(
    arguments: dict[str, Any], sample_weight: Any = None, size: int | None = None, of: str = "z", probable: bool = False
) -> Rows:
    """Check that the arguments describe the same rows, and return their columns. Only `f` may be None.

    `size` is the length they must have, that of the argument named `of`. If `probable`, `s` may be Probabilities.
    """
    if not probable and isinstance(arguments.get("s"), Chances):
        raise TypeError(
            "s is Probabilities, but each row's own group is needed here. Probabilities work in cfreg.audit, "
            'cfreg.repair, cfreg.boosting, and with every target but "representation".'
        )
    parts = {name: _split(name, data) for name, data in arguments.items() if name != "f" or data is not None}
    if sample_weight is not None:
        parts["sample_weight"] = _split("sample_weight", sample_weight)
    size = _common_length(parts, size, of)

    keep = weight = None
    if sample_weight is not None:
        weight = _weights(parts.pop("sample_weight"))
        if not weight.all():
            keep = np.flatnonzero(weight)
            weight, size = weight[keep], len(keep)

    columns: dict[str, list[Column]] = {"f": []}
    for argument, part in parts.items():
        columns[argument] = [
            _column(argument, name, position if len(part) > 1 else None, data, keep)
            for position, (name, data) in enumerate(part)
        ]
        for position, (name, _) in enumerate(part):
            given = arguments[argument]
            if getattr(given[name] if isinstance(given, Mapping) else given, "dtype", None) is torch.bfloat16:
                columns[argument][position] = columns[argument][position]._replace(bfloat16=True)
    _spell_alike([columns[argument] for argument in ("y_pred", "y") if argument in columns])
    return Rows(columns, size, keep, weight)


def _spell_alike(arguments: list[list[Column]]) -> None:
    """Decisions and true labels are compared with each other, so all their columns get one spelling."""
    text = [(part, at) for part in arguments for at, column in enumerate(part) if column.values.dtype.kind == "U"]
    if loose := [(part, at) for part, at in text if not part[at].literal]:
        known = np.unique([part[at].values for part, at in text if part[at].literal])
        spelt = respelt(np.concatenate([part[at].values for part, at in loose]), known)
        for (part, at), values in zip(loose, np.split(spelt, len(loose)), strict=True):
            part[at] = part[at]._replace(values=values)


def read_with_gaps(argument: str, data: Any) -> list[tuple[Column, np.ndarray]]:
    """Columns that may have missing values: the values that are there, and a mask of where those are."""
    part, found = _split(argument, data), []
    _common_length({argument: part}, None, argument)
    for position, (name, values) in enumerate(part):
        there = ~_missing(values)
        column = _column(
            argument, name, position if len(part) > 1 else None, values, None if there.all() else np.flatnonzero(there)
        )
        found.append((column, there))
    return found


def _missing(data: Any) -> np.ndarray:
    if isinstance(data, np.ndarray):
        flagged, values = np.ma.getmaskarray(data), np.ma.getdata(data)
    else:
        flagged, values = np.asarray(data.isna() if hasattr(data, "isna") else data.is_null()), np.asarray(data)
    if values.dtype.kind == "f":
        return flagged | ~np.isfinite(values)
    unflagged = isinstance(data, np.ndarray) and values.dtype.kind in "OT"
    return flagged | np.fromiter(map(_is_missing, values), bool, len(values)) if unflagged else flagged


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or bool(value != value)


def stand_in(table: Any) -> Any:
    """One clean column with the table's length, and its index if it is pandas', for `read` to hold against others."""
    if hasattr(table, "iloc"):
        return (table.iloc[:, 0] if table.ndim == 2 else table).isna().rename(None)
    if isinstance(table, Mapping):
        return stand_in(next(iter(table.values()), []))
    return np.zeros(table.shape[0] if getattr(table, "shape", ()) else len(table), bool)


def row_taker(argument: str, data: Any) -> Callable[[torch.Tensor], Any]:
    """A function that picks rows by position out of any container, keeping its names and kinds."""
    if data is None or isinstance(data, torch.Tensor):
        return lambda rows: None if data is None else data[rows]
    if isinstance(data, Chances):
        return lambda rows: data[rows]
    part = _split(argument, data)
    if part and part[0][0] is None:
        whole = part[0][1] if len(part) == 1 else np.ma.stack([column for _, column in part], axis=1)
        return lambda rows: _take(whole, rows.numpy())
    return lambda rows: {name: _take(column, rows.numpy()) for name, column in part}


def _take(data: Any, rows: np.ndarray) -> Any:
    if _type_name(data).startswith(("string_view", "binary_view")):
        return np.array(data.tolist() if hasattr(data, "iloc") else data, object)[rows]  # Arrow cannot take from these
    return data.take(rows) if hasattr(data, "take") else data[rows]


def _type_name(data: Any) -> str:
    """Of a pandas, Polars or Arrow column."""
    return "" if isinstance(data, np.ndarray) else str(data.dtype if hasattr(data, "dtype") else data.type)


def _title(argument: str, name: Any, position: int | None) -> str:
    if name is not None:
        return f"{argument}[{name!r}]"
    return argument if position is None else f"{argument}[:, {position}]"


def _split(argument: str, data: Any) -> list[tuple[Any, Any]]:
    """(name, array or Series) for each column. Series stay whole until the rows of weight 0 are gone."""
    if isinstance(data, torch.Tensor):
        data = _from_tensor(argument, data)
    elif isinstance(data, Chances):
        if argument != "s":
            raise TypeError(f"{argument} is Probabilities, which can only be the whole of s.")
        return [(None, data)]
    elif hasattr(data, "toarray"):
        raise TypeError(f"{argument} is a sparse {type(data).__name__}. Pass a column of labels, or call .toarray().")
    elif type(data).__module__.startswith("polars") and not hasattr(data, "shape"):
        raise TypeError(f"{argument} is a Polars {type(data).__name__}, which holds no rows yet. Collect them first.")
    elif getattr(data, "nlevels", 1) > 1:  # a pandas MultiIndex
        return _split(argument, data.to_frame(index=False))
    elif hasattr(data, "isna") or hasattr(data, "is_null"):
        if len(getattr(data, "shape", ())) < 2:
            name = getattr(data, "name", None)
            return [(None if name == "" else name, data)]
        return _split_named(argument, list(data.items()))
    elif isinstance(data, Mapping):
        return _split_named(argument, list(data.items()))
    elif (names := _column_names(data)) is not None:
        return _split_named(argument, [(name, data[name]) for name in names])
    elif isinstance(data, list | tuple):
        if any(
            getattr(item, "shape", ()) for item in (data if data and isinstance(data[0], list | tuple) else data[:1])
        ):
            raise ValueError(
                f"{argument} is a list of arrays, which could be rows or columns. "
                "Pass a dict of columns, or stack them to shape (rows, columns)."
            )
        data = np.array(data, dtype=object)  # a typed array would turn [1, "a", nan] into text
    else:
        data = np.asanyarray(data)

    if data.ndim == 1:
        return [(None, data)]
    if data.ndim == 2 and (data.shape[1] or argument == "f"):
        return [(None, column) for column in (data.A if isinstance(data, np.matrix) else data).T]
    received = f"shape {data.shape}" if data.ndim else f"the single value {data.item()!r}"
    raise ValueError(f"{argument} must have shape (rows,) or (rows, columns), but received {received}.")


def _from_tensor(argument: str, tensor: torch.Tensor) -> np.ndarray:
    if tensor.layout is not torch.strided:
        raise TypeError(
            f"{argument} is a sparse tensor ({tensor.layout}). Pass a column of labels, or call .to_dense()."
        )
    if tensor.is_meta:
        raise ValueError(f"{argument} is a tensor on the meta device, which holds no values. Keep it on the CPU.")
    unknown_to_numpy = tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16
    return (tensor.float() if unknown_to_numpy else tensor).numpy(force=True)


def _column_names(data: Any) -> Any:
    """The names in a structured array, an Arrow table or a Polars frame."""
    if isinstance(data, np.ndarray):
        return data.dtype.names
    return getattr(data, "column_names", None) or getattr(data, "columns", None)


def _split_named(argument: str, items: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    names = [name for name, _ in items]
    if len(set(names)) < len(names):
        raise ValueError(f"{argument} repeats a column name: {names}. Give each column its own.")
    if not items and argument != "f":
        raise ValueError(f"{argument} has no columns.")
    columns = []
    for name, data in items:
        part = _split(title := _title(argument, name, None), data)
        if len(part) != 1:
            raise ValueError(f"{title} holds {len(part)} columns, expected one. Give each its own key.")
        columns.append((name, part[0][1]))
    return columns


def _common_length(parts: dict[str, list[tuple[Any, Any]]], size: int | None, first: str) -> int:
    indexed, index = "", None
    for argument, part in parts.items():
        for name, data in part:
            if size is None:
                first, size = _title(argument, name, None), len(data)
            elif len(data) != size:
                raise ValueError(
                    f"Lengths differ: {_title(argument, name, None)} has {len(data)} rows, but {first} has {size}. "
                    + ("A list is read as rows: pass columns as a dict." if len(part) > 1 and name is None else _SAME)
                )
            if hasattr(data, "iloc") or (isinstance(data, Chances) and data.index is not None):
                if index is None:
                    indexed, index = _title(argument, name, None), data.index
                elif not data.index.equals(index):
                    raise ValueError(
                        f"The indexes of {indexed} and {_title(argument, name, None)} disagree, so their rows may "
                        "not match. Align them, or pass .to_numpy() to pair rows by position."
                    )
    return size or 0


def _weights(part: list[tuple[Any, Any]]) -> np.ndarray:
    if len(part) != 1:
        raise ValueError(f"sample_weight must be one number per row, but has {len(part)} columns.")
    values = _column("sample_weight", None, None, part[0][1], None).values
    if values.dtype.kind == "U":
        raise ValueError(f"sample_weight must be numbers, but holds text such as {values[0].item()!r}.")
    if len(values) and values.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but holds {values.min()}.")
    return values.astype(np.float64)


def _column(argument: str, name: Any, position: int | None, data: Any, keep: np.ndarray | None) -> Column:
    if isinstance(data, Chances):
        data = data if keep is None else data[keep]
        return Column(argument, name, position, data.groups[data.values.argmax(0)], chances=data)
    if keep is not None:
        data = _take(data, keep)
    if type(data) is np.ndarray and data.dtype.kind in "iub":
        return Column(argument, name, position, data)

    title = _title(argument, name, position)
    typed = _type_name(data).startswith(("category", "dictionary", "Categorical", "Enum"))  # pandas, Arrow, Polars
    if isinstance(data, np.ma.MaskedArray):
        _refuse_missing(title, np.ma.getmaskarray(data), keep)
    elif not isinstance(data, np.ndarray):
        _refuse_missing(title, np.asarray(data.isna() if hasattr(data, "isna") else data.is_null()), keep)
    values = np.array(data.to_list(), object) if _type_name(data).endswith("Int128") else np.asarray(data)
    if values.dtype.kind in "OT":
        values = _from_objects(title, values.astype(object), typed, keep)

    kind = values.dtype.kind
    if kind == "f":
        _refuse_missing(title, ~np.isfinite(values), keep)
    elif kind == "S":
        try:
            values = np.char.decode(values)
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{title} holds bytes that are not UTF-8, such as {error.object!r}. Decode them."
            ) from None
    elif kind not in "iubU":
        raise ValueError(f"{title} has dtype {values.dtype}. Convert it to numbers, or to strings for categories.")
    return Column(argument, name, position, values, typed, literal=typed)


def _from_objects(title: str, values: np.ndarray, typed_category: bool, keep: np.ndarray | None) -> np.ndarray:
    types = set(map(type, values))
    if any(issubclass(found, torch.Tensor | Enum) for found in types):
        return _from_objects(title, np.fromiter(map(_unwrapped, values), object), typed_category, keep)
    for accepted, dtype in (
        ((bool, np.bool_), bool),
        ((Integral, np.bool_), np.int64),
        ((Real, Decimal, np.bool_), np.float64),
        (str, str),
        (bytes, bytes),
    ):
        if all(issubclass(found, accepted) for found in types):
            try:
                return values.astype(dtype)
            except OverflowError:
                raise ValueError(
                    f"{title} holds an integer beyond 64 bits, {Decimal(max(values, key=abs)):.3e}. "
                    "Pass labels as strings, and quantities as floats."
                ) from None
    _refuse_missing(title, np.fromiter(map(_is_missing, values), bool, len(values)), keep)
    if typed_category and len(types) == 1:  # the intervals of pandas.cut, say
        return values.astype(str)
    found = ", ".join(sorted(found.__name__ for found in types))
    raise ValueError(f"{title} holds values of type {found}. A column must be all numbers or all strings.")


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str | Integral) else value.name
    return value.tolist() if isinstance(value, torch.Tensor) else value


def _refuse_missing(title: str, missing: np.ndarray, keep: np.ndarray | None) -> None:
    if missing.any():
        row = int(missing.argmax())
        raise ValueError(
            f"{title} has {missing.sum()} missing or infinite value(s), the first in row "
            f"{row if keep is None else keep[row]}. Fill them in, or give those rows a sample_weight of 0."
        )
