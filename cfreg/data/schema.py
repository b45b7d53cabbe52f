"""What each column of F and S means, fixed at first use, and the labels seen so far."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from . import plausibility
from .bands import in_days
from .batch import Batch
from .categories import Categories, on_host
from .columns import MISSING, Column, Rows
from .plausibility import MAX_GROUPS

ColumnChoice = bool | str | int | Iterable[str | int] | None
Kind = Literal["continuous", "declared", "inferred", "probable"]  # all but the first are categorical

MAX_STRATA = 100_000  # The limit on strata.
MAX_CONTINUOUS = 1_024  # The limit on continuous columns.
# The rows without a repeat that show an ID. Among so many, even MAX_STRATA levels repeat about 20 times.
ID_ROWS = 2_000


class Declared:
    """The user's `categorical` and `continuous` options."""

    def __init__(self, categorical: ColumnChoice = None, continuous: ColumnChoice = None) -> None:
        self.categorical, self.continuous = _as_list(categorical), _as_list(continuous)
        if self.categorical and self.continuous:
            if self.categorical is True or self.continuous is True:
                raise ValueError("categorical and continuous contradict each other: True already covers all columns.")
            self._refuse_overlap(set(self.categorical), set(self.continuous))

    def kinds(self, columns: list[Column]) -> list[Kind]:
        categorical = _positions("categorical", self.categorical, columns)
        continuous = self.quantities(columns)
        self._refuse_overlap(categorical, continuous)
        kinds: list[Kind] = []
        for position, column in enumerate(columns):
            if position in continuous:
                kinds.append("continuous")
            elif position in categorical or column.typed_category:
                kinds.append("declared")
            else:
                kinds.append("continuous" if column.values.dtype.kind in "fmM" else "inferred")
        return kinds

    def quantities(self, columns: list[Column]) -> set[int]:
        return _positions("continuous", self.continuous, columns)

    def with_categories(self, columns: list[Column], positions: Iterable[int]) -> "Declared":
        """These options, with some more of the columns as categories."""
        categorical = _positions("categorical", self.categorical, columns) | set(positions)
        names = [at if column.name is None else column.name for at, column in enumerate(columns)]
        parts = categorical, self.quantities(columns) - categorical
        return Declared(*([names[at] for at in sorted(part)] for part in parts))

    def check(self, fields: "tuple[Field, ...]") -> None:
        """Refuse a loaded schema that these options contradict."""
        for option, chosen in (("categorical", self.categorical), ("continuous", self.continuous)):
            for position, field in enumerate(fields):
                named = chosen is True or any(
                    str(item) == field.name or item in (position, position - len(fields)) for item in chosen
                )
                if named and (field.kind == "continuous") != (option == "continuous"):
                    raise ValueError(
                        f"{option}= names {field.title}, but the state was trained with it as the other kind"
                    )

    @staticmethod
    def _refuse_overlap(categorical: set[Any], continuous: set[Any]) -> None:
        if both := categorical & continuous:
            raise ValueError(f"categorical and continuous both name column {both.pop()!r} of f. Choose one.")


def _as_list(choice: ColumnChoice) -> list[Any] | Literal[True]:
    if choice is None or isinstance(choice, bool):
        return choice or []
    return list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]


def _positions(option: str, chosen: list[Any] | Literal[True], columns: list[Column]) -> set[int]:
    if chosen is True:
        return set(range(len(columns)))
    names, positions = [column.name for column in columns], set()
    for item in chosen:
        if isinstance(item, bool | np.bool_):
            raise ValueError(f"{option} takes names or positions of columns, but received a mask: {chosen}.")
        if item in names:
            positions.add(names.index(item))
        elif isinstance(item, Integral) and -len(names) <= int(item) < len(names):
            positions.add(int(item) % len(names))
        else:
            raise ValueError(f"{option} names {item!r}, but f has {_describe(names)}.")
    return positions


def _describe(names: list[Any]) -> str:
    return f"the columns {names}" if names and None not in names else f"{len(names)} unnamed column(s)"


class Field(NamedTuple):
    """One column's fixed meaning."""

    name: str | None
    title: str
    kind: Kind
    text: bool

    @classmethod
    def of(cls, column: Column, kind: Kind) -> "Field":
        name = None if column.name is None else str(column.name)
        return cls(name, column.title, kind, kind != "continuous" and column.values.dtype.kind in "UOmM")


class Values(NamedTuple):
    """Columns that were checked against a schema, in its order."""

    f: list[np.ndarray]  # categorical only
    s: list[np.ndarray]  # for Probabilities, each group's label once
    continuous: np.ndarray
    chances: np.ndarray | None = None  # (labels, n)


@dataclass(frozen=True, eq=False)
class Schema:
    """Immutable: learning gives a new schema, so a call that is refused midway has changed nothing."""

    f: tuple[Field, ...]
    s: tuple[Field, ...]
    strata: Categories
    groups: Categories
    incomplete: tuple[int, ...] = ()  # The continuous columns for which "is missing" is one more categorical column.

    @classmethod
    def infer(cls, rows: Rows, declared: Declared, whole: bool = False) -> "Schema":
        """Only the `whole` set of rows can show which columns have missing values."""
        f = tuple(map(Field.of, rows.columns["f"], declared.kinds(rows.columns["f"])))
        s = tuple(
            Field.of(c, "probable" if c.chances is not None else "declared" if c.typed_category else "inferred")
            for c in rows.columns["s"]
        )
        categorical = sum(field.kind != "continuous" for field in f)
        if len(f) - categorical > MAX_CONTINUOUS:
            raise ValueError(f"f has {len(f) - categorical:,} continuous columns; the limit is {MAX_CONTINUOUS:,}.")
        for column in rows.columns["f"] + rows.columns["s"]:
            plausibility.about_precision(column)
        quantities = [column for column, field in zip(rows.columns["f"], f, strict=True) if field.kind == "continuous"]
        incomplete = tuple(at for at, column in enumerate(quantities) if whole and not column.there().all())
        groups, first = Categories.empty(len(s)), rows.columns["s"][0]
        for name in first.bands.names() if first.bands else ():  # One at a time, so that they keep their order.
            groups = groups.extended([first.values[first.values == name][:1]])
        return cls(f, s, Categories.empty(categorical + len(incomplete)), groups, incomplete)

    @cached_property
    def categorical(self) -> list[Field]:
        names = [f"{self.continuous[at].name or self.continuous[at].title} is missing" for at in self.incomplete]
        indicators = [Field(name, name, "declared", False) for name in names]
        return [field for field in self.f if field.kind != "continuous"] + indicators

    @cached_property
    def continuous(self) -> list[Field]:
        return [field for field in self.f if field.kind == "continuous"]

    @cached_property
    def probable(self) -> bool:
        return self.s[0].kind == "probable"

    def check(self, rows: Rows) -> Values:
        if not rows.size:  # an empty list has no dtype or width to check
            nothing, chances = np.zeros(0, np.int64), np.zeros((0, 0)) if self.probable else None
            f, s = [nothing] * len(self.categorical), [nothing] * len(self.s)
            return Values(f, s, np.zeros((len(self.continuous), 0)), chances)
        f, continuous = [], []
        for field, column in zip(self.f, _aligned("f", self.f, rows), strict=True):
            if field.kind != "continuous":
                f.append(_labels(field, column, self.strata.values(len(f))))
            elif column.text:
                raise ValueError(f"{column.title} is continuous, but holds text such as {str(column.values[0])!r}.")
            else:
                continuous.append(_quantity(column))
        f += [continuous[at] == MISSING for at in self.incomplete]
        quantities = np.array(continuous, np.float64) if continuous else np.empty((0, rows.size))
        if (given := rows.columns["s"][0].chances) is None and not self.probable:
            spellings = map(self.groups.values, range(len(self.s)))
            return Values(f, list(map(_labels, self.s, _aligned("s", self.s, rows), spellings)), quantities)
        if given is None or not self.probable:
            now, before = ("labels", "Probabilities") if self.probable else ("Probabilities", "labels")
            raise ValueError(f"s changed: it holds {now}, but held {before} at first use. Keep to one of them.")
        if self.groups.size and set(names := given.groups.tolist()) != set(known := self.groups.values(0).tolist()):
            raise ValueError(f"The groups of s changed: they are {names}, but were {known} at first use.")
        return Values(f, [given.groups], quantities, given.values)

    def literal(self, rows: Rows) -> list[bool]:
        """For F's categorical columns and then S's, whether each spelling is a label of its own."""
        f = [c for c, field in zip(_aligned("f", self.f, rows), self.f, strict=True) if field.kind != "continuous"]
        return [column.literal or column.chances is not None for column in f + _aligned("s", self.s, rows)]

    def encode(self, values: Values, rows: Rows) -> Batch:
        """Labels that the schema does not hold become -1."""
        group, stratum = self.groups.find(values.s, rows.size), self.strata.find(values.f, rows.size)
        chances = values.chances
        if chances is not None and rows.size:
            chances = chances[np.argsort(group)]
            group = np.sort(group)[chances.argmax(0)]
        elif chances is not None:
            chances = np.zeros((self.groups.size, 0))
        return Batch(group, stratum, values.continuous, rows.weight, rows.keep, chances=chances).counted()

    def design_matrix(self, scores: np.ndarray, stratum: np.ndarray) -> np.ndarray:
        """F for the user's own models: the continuous columns' scores, then one column per level."""
        one_hot = np.zeros((len(stratum), self.strata.levels), np.float32)
        np.put_along_axis(one_hot, self.strata.members[stratum], 1, axis=1)
        return np.concatenate([scores.T, one_hot], axis=1)

    def look_up(self, f: Any, s: Any, rows: int) -> Batch | None:
        """The short way for arrays of known labels or of finite floats, or a dict of them. Else it gives None."""
        labels: list[Any] = []
        quantities: Any = np.empty((0, rows))
        if type(f) is dict and len(f) == len(self.f):
            columns = [(on_host(f.get(field.name)), field.kind == "continuous") for field in self.f]
            labels, floats = ([values for values, own in columns if own == kind] for kind in (False, True))
            if not all(
                values is not None and values.dtype.kind == "f" and values.shape == (rows,) for values in floats
            ):
                return None
            quantities = np.array(floats, np.float64) if floats else quantities
        elif self.continuous:
            if (values := on_host(f)) is None or values.dtype.kind != "f" or not values.ndim:
                return None
            quantities = np.array(values.T, np.float64, order="C", ndmin=2)
        elif f is not None:
            labels = [on_host(f)]
        if self.probable or (self.continuous and not _finite(quantities, (len(self.continuous), rows))):
            return None
        stratum, group = self.strata.look_up(labels, rows), self.groups.look_up([on_host(s)], rows)
        if not rows or stratum is None or group is None or np.bitwise_or.reduce(stratum | group) < 0:
            return None
        return Batch(group, stratum, quantities, None, None, rows, rows)

    def extended(self, f: list[np.ndarray], s: list[np.ndarray], rows_seen: float) -> "Schema":
        """The schema with these labels added. `rows_seen` counts all rows so far, these included."""
        groups = self.groups.extended(s)
        if groups.size > MAX_GROUPS:
            title = self.s[0].title if len(self.s) == 1 else "s"
            raise ValueError(
                f"{title} has {groups.size:,} groups; the limit is {MAX_GROUPS}. "
                "If it is a quantity, pass cfreg.Quantity(values). If it is an ID, pass the sensitive attribute."
            )
        strata = self.strata.extended(f)
        for column, field in enumerate(self.categorical):
            levels = len(strata.values(column))
            if field.kind == "inferred" and levels > ID_ROWS and levels >= 0.999 * rows_seen:
                raise ValueError(
                    f"{field.title} looks like an ID: {levels:,} levels in {rows_seen:,.0f} rows, so nobody has anyone "
                    "to be compared with. Drop it, or name it in continuous= if it is a quantity. "
                    "If its levels do repeat later, name it in categorical=."
                )
        if strata.size > MAX_STRATA:
            raise ValueError(
                f"f has {strata.size:,} strata; the limit is {MAX_STRATA:,}. "
                "Drop any ID column, merge rare levels, or name quantities in continuous=."
            )
        for column, field in enumerate(self.categorical):
            plausibility.about_strata(
                field.title, self.strata.values(column), strata.values(column), field.kind == "inferred"
            )
        for column, field in enumerate(self.s):
            plausibility.about_groups(
                field.title, self.groups.values(column), groups.values(column), field.kind == "inferred"
            )
        return replace(self, strata=strata, groups=groups)

    def state(self) -> dict[str, Any]:
        return {"f": self.f, "s": self.s, "strata": self.strata.state(), "groups": self.groups.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Schema":
        f, s = (tuple(Field(*field) for field in state[argument]) for argument in "fs")
        return cls(f, s, Categories.from_state(state["strata"]), Categories.from_state(state["groups"]))


def encode_all(rows: Rows, declared: Declared, schema: Schema | None = None) -> tuple[Schema, Batch]:
    """Encode a whole data set at once."""
    if not rows.size:
        raise ValueError("Nothing to compare: s has no known value, or every sample_weight is 0.")
    schema = schema or Schema.infer(rows, declared, whole=True)
    values = schema.check(rows)
    schema = schema.extended(values.f, values.s, rows.size)
    return schema, schema.encode(values, rows)


def encode_strata(rows: Rows, given: str, declared: Declared) -> tuple[Schema, Batch]:
    """`encode_all` where F, the argument named `given`, must be categorical. Whole-valued floats count as labels."""
    strata = []
    for column, kind in zip(rows.columns[given], declared.kinds(rows.columns[given]), strict=True):
        if kind == "continuous" and (column.values.dtype.kind in "mM" or not column.whole()):
            what = "fractional values" if column.floats else "dates or durations"
            raise ValueError(
                f"{column.title} has {what}, but categories are needed here. "
                "cfreg.audit estimates the gap given continuous variables."
            )
        strata.append(column._replace(typed_category=kind != "inferred" or given == "y"))
    return encode_all(rows._replace(columns=rows.columns | {"f": strata}), Declared())


def _finite(values: np.ndarray, shape: tuple[int, int]) -> bool:
    return values.shape == shape and bool(np.isfinite(values).all())


def _aligned(argument: str, fields: tuple[Field, ...], rows: Rows) -> list[Column]:
    """Match columns by name where both calls gave names, else by position."""
    columns = rows.columns[argument]
    if len(columns) == len(fields):
        if not columns or columns[0].name is None or fields[0].name is None:
            return columns
        by_name = {str(column.name): column for column in columns}
        if all(field.name in by_name for field in fields):
            return [by_name[str(field.name)] for field in fields]
    raise ValueError(
        f"The columns of {argument} changed: it has {_describe([column.name for column in columns])}, "
        f"but had {_describe([field.name for field in fields])} at first use."
    )


def _quantity(column: Column) -> np.ndarray:
    """A date is a year with its fraction, and a duration is in days."""
    if (kind := column.values.dtype.kind) not in "mM":
        return column.values
    days = in_days(column.values)[0]
    return np.where(column.there(), 1970 + days / 365.2425 if kind == "M" else days, MISSING)


def _labels(field: Field, column: Column, known: np.ndarray) -> np.ndarray:
    if column.values.dtype.kind in "mM":
        dates = column.values.dtype.kind == "M"
        written = np.datetime_as_string(column.values, "auto") if dates else _quantity(column).astype(str)
        column = column._replace(values=np.where(column.there(), written, ""))
    values = column.labels(known)
    kind = values.dtype.kind
    if column.text != field.text:
        if not column.there().any():  # Missing values have no type of their own.
            return np.full(len(values), "" if field.text else MISSING)
        now, before = ("numbers", "text") if field.text else ("text", "numbers")
        raise ValueError(f"{column.title} changed: it holds {now}, but held {before} at first use. Keep one coding.")
    if kind != "f":
        return values.astype(np.int64, copy=False) if kind in "iu" else values
    if column.whole() and np.abs(values).max() < np.float64(2**63):
        return values.astype(np.int64)
    if column.argument == "s" and not column.typed_category:
        raise ValueError(
            f"{column.title} must hold group labels, not fractional values like {values[(values % 1).argmax()]:g}. "
            "If it is a quantity such as age, pass cfreg.Quantity(values). If these are each row's chances of being in "
            "a group, pass s=cfreg.Probabilities(columns). Otherwise, pass the unscaled labels."
        )
    if field.kind == "inferred" and column.argument != "s":
        raise ValueError(
            f"{column.title} changed: it was categorical at first use, but now has fractional values. "
            "If it is a quantity, name it in continuous=."
        )
    distinct, inverse = np.unique(values, return_inverse=True)
    widened = distinct.astype(str).astype(np.float64)  # by its digits, so that float32 0.1 is float64 0.1
    return np.where(distinct.astype(np.float64) == MISSING, MISSING, widened)[inverse]
