"""Arguments that name the columns of a table, which may lie in another engine."""

from collections.abc import Iterable, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from .containers import is_names
from .each import Each
from .probabilities import Probabilities
from .quantity import Quantity, quantities
from .spelling import folded

_LISTED = 50  # The most columns that an error lists.


def resolved(name: str, columns: Sequence[Any], what: str = "column", where: str = "") -> Any:
    """The table's own name for a column. Case and surrounding spaces do not count."""
    found = [name] if name in columns else [own for own in columns if folded(str(own)) == folded(name)]
    if len(found) != 1:
        more = f" and {len(columns) - _LISTED} more" * (len(columns) > _LISTED)
        listed = ", ".join(map(repr, list(found or columns)[:_LISTED])) + more * (not found)
        raise ValueError(
            f"{name!r} could be any of {listed}."
            if found
            else f"There is no {what} {name!r}{where}. There are {listed}."
        )
    return found[0]


def _names(role: str, given: Any) -> list[str]:
    if isinstance(given, Each):
        return [name for part in given.columns.values() for name in _names(role, part)]
    if isinstance(given, Probabilities) and given.names:
        return list(given.names.values())
    if isinstance(given, Quantity) and given.column:
        return [given.column]
    names: Any = [given] if isinstance(given, str | int) else [] if given is None else given
    names = names.tolist() if hasattr(names, "tolist") and len(names) <= 1_000 else names
    names = [str(name) if type(name) is int else name for name in names] if isinstance(names, list) else names
    if not (is_names(names) or (role == "f" and isinstance(names, list | tuple) and not names)):
        raise TypeError(
            f"With data=, {role} is the name of a column or a list of them, but is a {type(given).__name__}."
        )
    return list(names)


class Named:
    """`frame` is lazy, and has only the columns that `given` names. Each has an `alias`, so no name is ever code."""

    def __init__(self, data: Any, given: dict[str, Any]) -> None:
        frame = nw.from_native(data, pass_through=True)
        if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
            raise TypeError(
                f"data must be a table of pandas, Polars, Arrow, DuckDB, Dask or Spark, but is a {type(data).__name__}."
            )
        if numbered := {name: str(name) for name in frame.collect_schema() if not isinstance(name, str)}:
            frame = frame.rename(numbered)
        self.given, schema = given, frame.collect_schema()
        inside = {name: name for name in schema}
        if frame.implementation.is_spark_like():  # Spark takes a dot in a name for a field of a struct.
            inside = {name: f"column{at}" for at, name in enumerate(schema)}
            frame = nw.from_native(frame.to_native().toDF(*inside.values()))
        self._own = {name: resolved(name, list(schema)) for role in given for name in _names(role, given[role])}
        self.dtypes = {name: schema[name] for name in self._own.values()}
        self.alias = {name: f"c{at}" for at, name in enumerate(self.dtypes)}
        self.frame = frame.lazy().select(
            **{alias: self._plain(name, inside[name]) for name, alias in self.alias.items()}
        )
        parts = given["s"].columns.values() if isinstance(given["s"], Each) else [given["s"]]
        self.probable = any(isinstance(part, Probabilities) for part in parts)

    def _plain(self, name: Any, inside: str) -> nw.Expr:
        """Decimals are numbers. Dates are labels, except in f and in a quantity."""
        measured = [self.own(own) for own in quantities(self.given["s"]).values()]
        if self.dtypes[name].is_temporal() and name not in self.of("f") + measured:
            return nw.col(inside).cast(nw.String)
        if name in measured and getattr(self.dtypes[name], "time_zone", None):
            return nw.col(inside).dt.replace_time_zone(None)
        return nw.col(inside).cast(nw.Float64) if self.kind(name) is float else nw.col(inside)

    def derive(self, role: str, name: str, values: nw.Expr) -> None:
        """A new column of whole numbers takes the place of those that the role named."""
        self._own[name], self.dtypes[name], self.alias[name] = name, nw.Int64(), f"c{len(self.alias)}"
        self.frame, self.given = self.frame.with_columns(**{self.alias[name]: values}), self.given | {role: name}

    def like(self, name: Any, value: Any) -> Any:
        """A number as this column would hold it, so that 0.3 in float32 is not above 0.3."""
        return float(np.float32(value)) if self.dtypes[name] == nw.Float32 else value

    def own(self, quantity: Quantity) -> Any:
        return self._own[str(quantity.column)]

    def kind(self, name: Any) -> type:
        dtype = self.dtypes[name]
        return float if dtype.is_float() or (dtype.is_decimal() and getattr(dtype, "scale", True)) else int

    def of(self, role: str) -> list[Any]:
        return [self._own[name] for name in _names(role, self.given[role])] if role in self.given else []

    def used(self, roles: Iterable[str]) -> list[Any]:
        wanted = {name for role in roles for name in self.of(role)}
        return [name for name in self.alias if name in wanted]

    def chosen(self, choice: Any) -> Any:
        """Among the columns of f."""
        return choice if choice is True else [resolved(c, self.of("f")) if isinstance(c, str) else c for c in choice]

    def numbers(self, role: str) -> nw.Expr:
        name, *more = self.of(role)
        if more:
            raise ValueError(f"{role} must be one column of numbers, but {len(more) + 1} are named.")
        if not (self.dtypes[name].is_numeric() or self.dtypes[name] in (nw.Boolean, nw.Object)):
            raise ValueError(f"{role} must be numbers, but {name!r} holds text.")
        return nw.col(self.alias[name]).cast(nw.Float64)

    def arguments(self, rows: Any, count: np.ndarray | None = None) -> dict[str, Any]:
        """With the columns that came back in place of their names. A row of sums stands for `count` people."""
        if not len(rows):
            raise ValueError("data has no rows.")

        def columns(given: Any) -> Any:
            if isinstance(given, Each):
                return Each({name: columns(part) for name, part in given.columns.items()})
            if isinstance(given, Quantity):
                return given.of_bands(rows[self.alias[self.own(given)]].to_numpy(), self.own(given))
            if isinstance(given, Probabilities) and given.names:
                return Probabilities({group: column(name) for group, name in given.names.items()})
            return {self._own[name]: column(name) for name in _names("f", given)}

        def column(name: str) -> Any:
            return rows[self.alias[self._own[name]]].to_native()

        roles = [role for role in self.given if all(self.alias[name] in rows.columns for name in self.of(role))]
        for name in self.used(set(roles) - {"f", "s", "y"}) if count is not None else ():
            own = rows[self.alias[name]]
            if missing := count @ (own.fill_nan(None) if self.kind(name) is float else own).is_null().to_numpy():
                raise ValueError(f"{name!r} is missing for {missing:,.0f} row(s). Fill it in, or leave those rows out.")
        return {role: columns(self.given[role]) or None if role == "f" else columns(self.given[role]) for role in roles}
