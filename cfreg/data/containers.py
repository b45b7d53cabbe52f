"""From whatever container the user holds to one array for each column. narwhals reads the tables."""

import copy
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .bands import Bands, Unit


class PerRow:
    """One of cfreg's own containers, which picks rows by position."""

    def __len__(self) -> int:
        raise NotImplementedError

    def _take(self, rows: np.ndarray) -> Any:
        raise NotImplementedError

    def _joined(self, parts: list[Any]) -> Any:
        """Of which this is the first."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self),)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, tuple) and rows[1:] == (...,):  # as scikit-learn asks for a fold
            rows = rows[0]
        if isinstance(rows, slice):
            return self._take(np.arange(*rows.indices(len(self))))
        at = np.atleast_1d(rows.numpy(force=True) if is_tensor(rows) else np.asarray(rows))
        if at.ndim != 1 or (at.size and at.dtype.kind not in "iub") or (at.dtype == bool and len(at) != len(self)):
            raise TypeError(f"{type(self).__name__}[rows] takes positions, a mask or a slice, but received {rows!r}.")
        return self._take(np.flatnonzero(at) if at.dtype == bool else at.astype(np.int64, copy=False))


class PerRowArray(PerRow):
    values: np.ndarray  # With the rows along its last axis.
    index: Any  # Of the pandas object that they came from, or None.

    def __len__(self) -> int:
        return self.values.shape[-1]

    def _take(self, rows: np.ndarray) -> Any:
        part = copy.copy(self)
        part.values, part.index = self.values[..., rows], None if self.index is None else self.index[rows]
        return part


class Chances(PerRowArray):
    """What the readers need of `Probabilities`. Its values are (groups, n), and NaN where a row's group is unknown."""

    groups: np.ndarray  # Their labels.


class OneColumn(PerRowArray):
    def _joined(self, parts: list[Any]) -> Any:
        whole = copy.copy(self)
        whole.values, whole.index = np.concatenate([part.values for part in parts]), None
        return whole


class Measured(OneColumn):
    """What the readers need of `Quantity`. Its values are floats, or NaN where they are unknown."""

    unit: Unit
    cuts: tuple[float, ...]  # The user's, if any were given.
    name: Any
    column: str | None  # In place of values, the name of a table's column.
    bands: Bands | None = None  # If they were found on other rows.


class Indicated(OneColumn):
    """What the readers need of `Indicators`. Its values are text, which is blank where they are unknown."""

    reference: str


class Raw(NamedTuple):
    """A column before it is checked."""

    name: Any  # None in an unnamed container
    values: Any  # (n,), or Chances
    missing: np.ndarray | None = None  # what the container itself marks as such
    typed: bool = False  # the container says that these are categories
    labels: Any = None  # a pandas index
    bfloat16: bool = False  # they were, before they were widened


def is_tensor(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, sys.modules["torch"].Tensor)


def is_names(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(name, str) for name in data)


def title(argument: str, name: Any, position: int | None = None) -> str:
    if name is not None:
        return f"{argument}[{name!r}]"
    return argument if position is None else f"{argument}[:, {position}]"


def split(argument: str, data: Any) -> list[Raw]:
    if is_tensor(data):
        half = str(data.dtype) == "torch.bfloat16"
        return [raw._replace(bfloat16=half) for raw in _from_array(argument, _from_tensor(argument, data))]
    if isinstance(data, np.ndarray):
        names = data.dtype.names
        return _from_named(argument, {name: data[name] for name in names}) if names else _from_array(argument, data)
    if isinstance(data, PerRow):
        if argument == "s" and isinstance(data, Measured):
            if data.column:
                raise TypeError(f"{data!r} names a column, which needs data=. Here, pass it the values.")
            return [Raw(data.name, data.values, labels=data.index)]
        if argument == "s" and isinstance(data, Indicated):
            return [Raw(None, data.values, labels=data.index)]
        if argument != "s" or not isinstance(data, Chances):
            raise TypeError(
                f"{argument} is {type(data).__name__}, which can only be the whole of s, and not everywhere."
            )
        return [Raw(None, data, labels=data.index)]
    if isinstance(data, Mapping):
        return _from_named(argument, data)
    if isinstance(data, list | tuple):
        if any(
            getattr(item, "shape", ()) for item in (data if data and isinstance(data[0], list | tuple) else data[:1])
        ):
            raise ValueError(
                f"{argument} is a list of arrays, which could be rows or columns. "
                "Pass a dict of columns, or stack them to shape (rows, columns)."
            )
        return _from_array(argument, np.array(data, dtype=object))  # a typed array would turn [1, "a", nan] into text
    if hasattr(data, "toarray"):
        raise TypeError(f"{argument} is a sparse {type(data).__name__}. Pass a column of labels, or call .toarray().")
    table, labels = as_table(argument, data), data.index if hasattr(data, "iloc") else None
    if isinstance(table, nw.Series):
        return [_from_series(table, None if table.name == "" else table.name, labels)]
    if isinstance(table, nw.DataFrame):
        return _some(argument, [_from_series(table.get_column(name), name, labels) for name in table.columns])
    return _from_array(argument, np.asanyarray(data))


def as_table(argument: str, data: Any) -> Any:
    """A narwhals frame or series, if it is any library's. Otherwise it is left as it is."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
        data = data.to_frame(index=False) if isinstance(data, pandas.MultiIndex) else pandas.Series(data)
    elif arrow and isinstance(data, arrow.Array | arrow.RecordBatch):
        data = arrow.chunked_array([data]) if isinstance(data, arrow.Array) else arrow.table(data)
    try:
        table = nw.from_native(data, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} repeats a column name. Give each column its own. {error}") from None
    if isinstance(table, nw.LazyFrame):
        raise TypeError(f"{argument} is a {type(data).__name__}, which holds no rows yet. Collect them first.")
    return table


def _from_series(series: Any, name: Any, labels: Any) -> Raw:
    if getattr(series.dtype, "time_zone", None):  # Its own clock's time, by which its dates and any cuts are meant.
        series = series.dt.replace_time_zone(None)
    missing, dtype = series.is_null().to_numpy(), series.dtype
    # As an array, integers with a gap among them would become floats, and a struct several columns.
    has_nan = dtype.is_float() or dtype.is_temporal()
    exact = has_nan or not (missing.any() or dtype.is_nested() or dtype in (nw.Int128, nw.Unknown))
    values = series.to_numpy() if exact else np.fromiter(series.to_list(), object, len(missing))
    return Raw(name, values, missing, dtype in (nw.Categorical, nw.Enum), labels)


def _from_array(argument: str, data: np.ndarray) -> list[Raw]:
    if data.ndim not in (1, 2) or (data.ndim == 2 and not data.shape[1] and argument != "f"):
        received = f"shape {data.shape}" if data.ndim else f"the single value {data.item()!r}"
        raise ValueError(f"{argument} must have shape (rows,) or (rows, columns), but received {received}.")
    columns = [data] if data.ndim == 1 else (data.A if isinstance(data, np.matrix) else data).T
    if isinstance(data, np.ma.MaskedArray):
        return [Raw(None, np.ma.getdata(column), np.ma.getmaskarray(column)) for column in columns]
    return [Raw(None, column) for column in columns]


def _from_tensor(argument: str, tensor: Any) -> np.ndarray:
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided:
        raise TypeError(
            f"{argument} is a sparse tensor ({tensor.layout}). Pass a column of labels, or call .to_dense()."
        )
    if tensor.is_meta:
        raise ValueError(f"{argument} is a tensor on the meta device, which holds no values. Keep it on the CPU.")
    unknown_to_numpy = tensor.is_floating_point() and tensor.element_size() < 4 and tensor.dtype != torch.float16
    return (tensor.float() if unknown_to_numpy else tensor).numpy(force=True)


def _from_named(argument: str, columns: Mapping[Any, Any]) -> list[Raw]:
    found = []
    for name, data in columns.items():
        part = split(title(argument, name), data)
        if len(part) != 1:
            raise ValueError(f"{title(argument, name)} holds {len(part)} columns, expected one. Give each its own key.")
        found.append(part[0]._replace(name=name))
    return _some(argument, found)


def _some(argument: str, columns: list[Raw]) -> list[Raw]:
    if not columns and argument != "f":
        raise ValueError(f"{argument} has no columns.")
    return columns


def length(table: Any) -> int:
    if isinstance(table, Mapping):
        return length(next(iter(table.values()), []))
    return table.shape[0] if getattr(table, "shape", ()) else len(table)


def stand_in(table: Any) -> Any:
    """One clean column with the table's length, and its index if it is pandas', for `read` to hold against others."""
    if hasattr(table, "iloc"):
        return (table.iloc[:, 0] if table.ndim == 2 else table).isna().rename(None)
    if isinstance(table, Mapping):
        return stand_in(next(iter(table.values()), []))
    return np.zeros(length(table), bool)


def indexable(data: Any) -> Any:
    """With its lists as arrays, so that `take` costs no more than the rows that it takes."""
    if isinstance(data, Mapping):
        return {name: indexable(column) for name, column in data.items()}
    return np.array(data, object) if isinstance(data, list | tuple | range) else data


def take(data: Any, rows: np.ndarray) -> Any:
    """The rows at these positions of any container, with their names and kinds."""
    if data is None or isinstance(data, np.ndarray | PerRow) or is_tensor(data):
        return None if data is None else data[rows]
    if isinstance(data, Mapping):
        return {name: take(column, rows) for name, column in data.items()}
    if hasattr(data, "take"):  # pandas and Arrow
        return data.take(rows)
    return indexable(data)[rows]


def concatenate(parts: list[Any]) -> Any:
    """The rows of several containers of one kind, with their names and kinds."""
    first = parts[0]
    if first is None or len(parts) == 1:
        return first
    if isinstance(first, PerRow):
        return first._joined(parts)
    if isinstance(first, Mapping):
        return {name: concatenate([part[name] for part in parts]) for name in first}
    if is_tensor(first):
        return sys.modules["torch"].cat([part.cpu() for part in parts])
    if isinstance(first, list | tuple):
        return [item for part in parts for item in part]
    tables = [as_table("a batch", part) for part in parts]
    if isinstance(tables[0], nw.Series):
        return nw.concat([table.to_frame() for table in tables])[:, 0].rename(tables[0].name).to_native()
    if isinstance(tables[0], nw.DataFrame):
        return nw.concat(tables).to_native()
    return (np.ma if any(map(np.ma.isMaskedArray, parts)) else np).concatenate(parts)
