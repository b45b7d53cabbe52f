"""From x as users hold it to numbers of order 1, whatever the columns' units, tails, gaps and categories."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..data import Column, Reading, read_with_gaps
from ..data.anonymity import anonymous, may_show, people_at
from ..data.categories import numbered
from ..data.plausibility import MAX_GROUPS
from ..data.ranks import midranks, normal_scores
from ..data.spelling import folded, respelt
from . import constants as c
from .population import REMEDY, lacks, least_share

InputColumns = list[tuple[Column, np.ndarray]]  # each column's values that are there, and where they are
Rough = Callable[[np.ndarray, np.ndarray], bool]  # whether such a column of numbers behaves like codes


def read_table(x: Any) -> InputColumns:
    if x is None:
        raise ValueError("x is None, but a correction that reads only the score cannot tell the groups apart.")
    return read_with_gaps("x", x)


def taken(table: InputColumns, rows: np.ndarray) -> InputColumns:
    places = [(np.cumsum(there) - 1)[rows][there[rows]] for _, there in table]
    return [
        (column._replace(values=column.values[at]), there[rows])
        for (column, there), at in zip(table, places, strict=True)
    ]


class Encoding(NamedTuple):
    """One column's features: its rank as a normal score, an indicator for each level, and one for being missing.

    For an additive correction, the rank gives way to a constant and a ramp from each knot to the next, and numbers
    between two levels count for both. Any sum of those is a curve through the values of `table`.
    """

    name: str | None
    text: bool
    knots: np.ndarray  # empty for categories
    scores: np.ndarray
    levels: list[Any]  # sorted
    gaps: bool
    literal: bool  # it was typed as categorical
    present: float = 0.0  # the least share of the population that has a value
    familiar: float = 0.0  # and that has one among the levels, or else within the knots
    additive: bool = False

    @classmethod
    def fit(
        cls, column: Column, there: np.ndarray, person: np.ndarray | None, monotone: bool, additive: bool, rough: Rough
    ) -> "Encoding":
        text, knots, scores = column.text, np.zeros(0), np.zeros(0)
        values = column.labels(np.zeros(0)) if text else column.values.astype(np.float64)
        distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        gaps, enough = may_show(people_at(1 * there, person, 2)).tolist()  # Of the people without a value, and with.
        category, person = text or column.typed_category, None if person is None else person[there]
        if not category and len(distinct) > 1 and enough:
            ranks, steps = midranks(counts), c.CURVE_KNOTS if additive else c.KNOTS
            spaced = midranks(counts.clip(max=len(values) // steps + 1))  # or a common value would take all the knots
            at = np.unique(spaced.searchsorted(np.linspace(0, 1, steps)).clip(max=len(distinct) - 1))
            knots, first = np.unique(anonymous(distinct[at], values, person), return_index=True)
            scores = (normal_scores(ranks[at]) if len(distinct) > 2 else np.array([0.0, 1.0]))[first]
        whole = len(distinct) > 2 and column.whole() and not monotone
        coded = category or (whole and (len(distinct) <= c.FEW_VALUES or rough(values, there)))
        counts = counts * may_show(people_at(inverse, person))
        common = np.argsort(-counts, kind="stable")[: c.MAX_LEVELS if coded else 0]
        levels = np.sort(distinct[common[counts[common] >= c.LEVEL_ROWS]]).tolist()
        name = None if column.name is None else str(column.name)
        return cls(name, text, knots, scores, levels, gaps, column.literal, additive=additive)

    def unread(self) -> "Encoding":
        """With no features. The column keeps its place."""
        return self._replace(knots=np.zeros(0), scores=np.zeros(0), levels=[], gaps=False)

    @property
    def size(self) -> int:
        return self._curve + len(self.levels) + self.gaps

    @property
    def _curve(self) -> int:
        return len(self.knots) if self.additive else min(len(self.knots), 1)

    def signs(self, direction: int) -> list[int]:
        """The way in which each feature may count, for the result to have that direction. 0 is either."""
        free = min(self._curve, self.additive)
        return [0] * free + [direction] * (self._curve - free) + [0] * (self.size - self._curve)

    def constant(self) -> np.ndarray:
        """The weights that give 1 to each value of the table."""
        own = np.eye(1, self._curve + len(self.levels))[0] if self._curve else np.ones(len(self.levels))
        return np.r_[own, [1] * self.gaps]

    def listed(self) -> float:
        """The share of the population that the table holds."""
        return 1.0 if self._curve else self.familiar

    def table(self) -> tuple[list[Any], np.ndarray]:
        """The values that points are listed for, with None for a missing one, and their features."""
        values = np.union1d(self.knots, self.levels) if self._curve else np.array(self.levels)
        there, encoded = (
            np.arange(len(values) + self.gaps) < len(values),
            np.zeros((self.size, len(values) + self.gaps)),
        )
        self.write(Column("x", self.name, None, values, literal=self.literal), there, encoded)
        return values.tolist() + [None] * self.gaps, encoded

    def write(self, column: Column, there: np.ndarray, out: np.ndarray) -> None:
        """Into zeros of shape (size, n). A category that was not seen has no feature, and so counts as none."""
        if self.gaps:
            out[-1] = ~there
        if not len(column.values) or self.size == self.gaps:
            return
        values, rows = self._values(column), np.flatnonzero(there)
        if self._curve and self.additive:
            place = np.interp(values, self.knots, np.arange(self._curve))
            out[0, rows], out[1 : self._curve, rows] = (
                1,
                np.clip(place - np.arange(self._curve - 1)[:, None], 0, 1) - 0.5,
            )
        elif self._curve:
            out[0, rows] = np.interp(values, self.knots, self.scores)
        if self.levels and self._curve and self.additive:
            share, below = np.modf(np.interp(values, self.levels, np.arange(len(self.levels))))
            out[self._curve + below.astype(int) + (share > 0), rows] = share
            out[self._curve + below.astype(int), rows] = 1 - share
        elif self.levels:
            levels = np.array(self.levels)
            known = levels.take(at := levels.searchsorted(values), mode="clip") == values
            out[self._curve + at[known], rows[known]] = 1

    def _values(self, column: Column) -> np.ndarray:
        if (column.text) != self.text:
            now, before = ("numbers", "text") if self.text else ("text", "numbers")
            raise ValueError(
                f"{column.title} holds {now}, but held {before} when the repair was made. Keep one coding."
            )
        if not self.text:
            return column.values.astype(np.float64)
        return column.values if self.literal and column.literal else respelt(column.values, np.array(self.levels))

    def _familiar(self, column: Column, there: np.ndarray) -> np.ndarray:
        found = np.zeros(len(there), bool)
        if len(column.values) and self.size > self.gaps:
            values = self._values(column)
            found[there] = np.isin(values, self.levels) if self.levels else values == values.clip(*self.knots[[0, -1]])
        return found

    def profiled(self, column: Column, there: np.ndarray) -> "Encoding":
        """With the shares that these rows of the population show. A column that is not read may hold anything."""
        if self.size == self.gaps:
            return self
        return self._replace(present=least_share(there), familiar=least_share(self._familiar(column, there)))

    def check(self, column: Column, there: np.ndarray) -> None:
        if lacks(there, self.present):
            found = f"is missing in {(~there).sum():,} of {len(there):,} rows, as after a failed join"
        elif lacks(self._familiar(column, there), self.familiar):
            found = f"holds hardly any value that the repair has seen. Its first are {column.values[:3].tolist()}"
        else:
            return
        raise ValueError(f"{column.title} {found}. The correction would not work as it was certified. {REMEDY}")


def sensitive(table: InputColumns, reading: Reading) -> list[int]:
    """The columns that are an attribute: by name, or by mapping one to one to it or to one of its groups."""
    found = set()
    for name, rows in reading.cohort.attributes.items():
        known, batch = reading.cohort.known(name), reading.encoded[name][1]
        names = {folded(str(column.name)) for column in rows.columns["s"] if isinstance(column.name, str)}
        parts = [numbered(column.labels(np.zeros(0))) for column in rows.columns["s"]]
        codings = parts + [batch.group] * (len(parts) > 1)
        for at, (column, there) in enumerate(taken(table, known)):
            chance = (
                there.all()
                and not column.text
                and batch.chances is not None
                and any(np.allclose(column.values, b, atol=0.01) for b in batch.chances)
            )
            coding = _is_a_coding(column, there, codings) or (
                0.5 < there.mean() < 1 and _is_a_coding(column, there[there], [own[there] for own in codings])
            )
            along = reading.bands(name) is not None and _runs_along(column, batch.group[there])
            if folded(str(column.name)) in names or chance or coding or along:
                found.add(at)
    return sorted(found)


def _runs_along(column: Column, bands: np.ndarray) -> bool:
    """Its order gives each row's band, as that of age does, or of the year of birth."""
    if column.text or len(bands) < c.FEWEST_ROWS or not np.ptp(bands):
        return False
    found, rising = bands[np.argsort(column.values)], np.sort(bands)
    others = len(bands) - np.bincount(bands).max()
    return any((found != order).sum() <= c.MISBANDED * others for order in (rising, rising[::-1]))


def _is_a_coding(column: Column, there: np.ndarray, attributes: list[np.ndarray]) -> bool:
    """Of one of the attributes, or of membership in one of their groups. Being missing counts as a value."""
    if not there.any() or len(np.unique(column.values[: 2 * MAX_GROUPS])) > MAX_GROUPS:
        return False
    value = np.zeros(len(there), np.int64)
    value[there] = 1 + numbered(column.labels(np.zeros(0)))
    for group in attributes if value.max() <= MAX_GROUPS else ():
        table = np.zeros((group.max() + 1, value.max() + 1))
        np.add.at(table, (group, value), 1)
        # A group and a value match if each holds nearly all of the other. So no other group has that value.
        matched = (table > 0) & (table >= (1 - c.MISMATCHED) * np.maximum(table.sum(0), table.sum(1)[:, None]))
        two_values = np.sort(table.sum(0))[-2:].sum() >= (1 - c.MISMATCHED) * len(value)
        if matched.any() and np.ptp(group) and (two_values or table[matched].sum() >= (1 - c.MISMATCHED) * len(value)):
            return True
    return False


def fit(
    table: InputColumns, person: np.ndarray | None, signs: list[int], additive: bool, rough: Rough, unread: list[int]
) -> list[Encoding]:
    parts = zip(table[: c.MAX_FEATURES], signs, strict=False)
    found = [Encoding.fit(*column, person, bool(sign), additive, rough) for column, sign in parts]
    found = [encoding.unread() if at in unread else encoding for at, encoding in enumerate(found)]
    if max(len(table), size := sum(encoding.size for encoding in found)) > c.MAX_FEATURES:
        raise ValueError(f"x makes more than {c.MAX_FEATURES:,} features, which is the limit. Pass fewer columns.")
    if not size:
        raise ValueError(
            "x tells no rows apart: its columns are constant, or their categories are too rare"
            + ", or they are the sensitive attribute, which only use_sensitive=True lets it read" * bool(unread)
            + "."
        )
    return found


def encode(encodings: list[Encoding], table: InputColumns) -> np.ndarray:
    """(n, features), in float32."""
    ends = np.cumsum([encoding.size for encoding in encodings])
    features = np.zeros((ends[-1], len(table[0][1])), np.float32)
    for encoding, part, end in zip(encodings, table, ends, strict=True):
        encoding.write(*part, features[end - encoding.size : end])
    return np.ascontiguousarray(features.T)


def aligned(encodings: list[Encoding], table: InputColumns) -> InputColumns:
    """By name where both sides have names, and then further columns do no harm. Otherwise by position."""
    if table and table[0][0].name is not None and encodings[0].name is not None:
        by_name = {str(column.name): (column, there) for column, there in table}
        if missing := [encoding.name for encoding in encodings if encoding.size and encoding.name not in by_name]:
            raise ValueError(f"x lacks the column(s) {missing[:10]}, which the repair reads.")
        return [by_name.get(str(encoding.name), table[0]) for encoding in encodings]
    if len(table) != len(encodings):
        raise ValueError(f"x has {len(table)} column(s), but had {len(encodings)} when the repair was made.")
    return table
