"""Rows that each stand for several people."""

from dataclasses import replace

import numpy as np

from ..data import Cohort, Reading, Rows
from ..data.spelling import respelt
from .constants import MAX_SAMPLE

MAX_TOTAL = 2**53  # The most people in a table, which is the largest count that a float holds exactly.


def sample_note(drawn: int, total: int, what: str = "rows") -> str:
    return f"This audit needs rows, so it is of a seeded random sample: {drawn:,} of the table's {total:,} {what}."


def counted(reading: Reading, seed: int) -> Reading:
    """Without the rows that stand for nobody. Where sums will not do, the people are written out."""
    column, *more = reading.rows.columns["count"]
    count = column.values
    if more or column.text:
        raise ValueError(f"count must be one number for each row, but {'has more' if more else 'holds text'}.")
    if (bad := (count < 0) | (count % 1 != 0)).any():
        raise ValueError(
            f"{column.title} must be whole numbers of people, and not negative, but holds {count[bad][0]}. "
            "A survey's weights go in sample_weight."
        )
    if not 0 < (total := count.sum(dtype=np.float64)) <= MAX_TOTAL:
        raise ValueError(f"{column.title} adds up to {total:g} people. It must be from 1 to {MAX_TOTAL:.0e}.")
    cohort, count, notes = reading.take(count > 0).cohort.alone(), count[count > 0].astype(np.int64), reading.notes
    cohort.require_groups()
    probable = any(rows.columns["s"][0].chances is not None for rows in cohort.attributes.values())
    if not probable and "continuous" not in reading.declared.kinds(reading.fair_columns):
        attributes = {name: _spelt(rows, count[rows.positions]) for name, rows in cohort.attributes.items()}
        return replace(reading, cohort=cohort._replace(attributes=attributes))
    if total > MAX_SAMPLE:
        drawn = np.random.default_rng(seed).choice(int(total), MAX_SAMPLE, replace=False)
        count = np.bincount(count.cumsum().searchsorted(drawn, "right"), minlength=len(count))
        notes = *notes, sample_note(MAX_SAMPLE, int(total), "people")
    return replace(reading, cohort=_expanded(cohort, count), notes=notes)


def _spelt(rows: Rows, count: np.ndarray) -> Rows:
    """In the spelling that most people have."""
    columns = {
        name: [c if c.literal else c._replace(values=respelt(c.values, count=count)) for c in part]
        for name, part in rows.columns.items()
    }
    return rows._replace(columns=columns)


def _expanded(cohort: Cohort, count: np.ndarray) -> Cohort:
    row = np.arange(len(count)).repeat(count)

    def of(rows: Rows) -> Rows:
        people = np.flatnonzero(np.isin(row, rows.positions))
        return rows.take(rows.positions.searchsorted(row[people]))._replace(keep=people, given=len(row))

    everyone = of(cohort.everyone)
    del everyone.columns["count"]
    return Cohort(everyone, {name: of(rows) for name, rows in cohort.attributes.items()})
