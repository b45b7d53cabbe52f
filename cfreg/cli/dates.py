"""Dates and periods, as people spell them."""

import re
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_TIME = r"([T ]+(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d(\.\d+)?))? ?(?P<half>[ap]m)?(Z|[-+]\d\d:?\d\d)?)?"
_DATE = rf"(?i)^(?P<a>\d+|[a-z]+)[-./ ]+(?P<b>\d\d?|[a-z]+)[-./, ]+(?P<c>\d+){_TIME}$"
_AHEAD = 10  # The years from now up to which a year of two digits is taken to be of this century.


def as_dates(cells: Any, name: str, order: str | None) -> Any:
    """None unless they all are. Where the day could be first or second, the user's `order` must say."""
    readings = _readings(cells, name, order)
    if readings[1:] and not np.array_equal(readings[0], readings[1], equal_nan=True):
        example = cells[int(np.argmax((readings[0] != readings[1]) & ~np.isnat(readings[0])))].as_py()
        raise ValueError(
            f"{name!r} holds dates such as {example!r}. Say which comes first: --dates dmy or --dates mdy."
        )
    return pa.array(readings[0], from_pandas=True) if readings else None


def _readings(cells: Any, column: str, order: str | None) -> list[np.ndarray]:
    """The times under each order of year, month and day that makes a date of every cell."""
    there = cells.is_valid().to_numpy(zero_copy_only=False)
    if not there.any() or not pc.all(pc.match_substring_regex(cells, _DATE)).as_py():
        return []
    fields, found = pc.extract_regex(cells.drop_null(), re.sub(r"\((?!\?)", "(?:", _DATE)), []

    def field(name: str) -> tuple[np.ndarray, np.ndarray]:
        """Its numbers, and where those were the names of months."""
        own = fields.field(name).dictionary_encode()
        texts, at = own.dictionary.to_pylist(), own.indices.to_numpy()
        numbers = [_month(text) if text.isalpha() else float(text or 0) for text in texts]
        return np.array(numbers)[at], np.array([text.isalpha() for text in texts])[at]

    half, hour = pc.utf8_lower(fields.field("half")).to_numpy(zero_copy_only=False), field("hour")[0]
    hour = np.where(half == "", hour, hour % 12 + 12 * (half == "pm"))
    time = ((3_600 * hour + 60 * field("minute")[0] + field("second")[0]) * 1e6).astype("m8[us]")
    parts = list(map(field, "abc"))
    for own in ["ymd"] if parts[0][0].min() > 31 else [order] if order else ["dmy", "mdy"]:
        (year, _), (month, _), (day, named) = (parts[own.index(letter)] for letter in "ymd")
        year = year + 2000 * (short := year < 100)
        months = (12 * (year - 1970) + month - 1).astype(int).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1).astype(int)
        if ((month >= 1) & (month <= 12) & (days.astype("M8[M]") == months) & ~named & (year > 999)).all():
            if (late := short & (year > date.today().year + _AHEAD)).any():
                example = cells.drop_null()[int(late.argmax())].as_py()
                raise ValueError(f"{column!r} holds dates such as {example!r}. Write the century, too.")
            found.append(np.full(len(cells), "NaT", "M8[us]"))
            found[-1][there] = days + time
    return found


def _month(text: str) -> int:
    return _MONTHS.index(text[:3].lower()) + 1 if text[:3].lower() in _MONTHS else 0


def in_order(periods: list[str], name: str, order: str | None) -> list[str]:
    """Of time: dates, months, weeks, quarters, halves and years. Any other labels are sorted with their numbers."""
    cells = pa.array(periods)
    readings = [own.argsort(kind="stable").tolist() for own in _readings(cells, name, order)]
    if readings and readings[0] != readings[-1]:
        as_dates(cells, name, order)
    return [periods[at] for at in readings[0]] if readings else sorted(periods, key=_period)


def _period(text: str) -> tuple[Any, ...]:
    part = re.search(rf"(?i)(?<![a-z])(?:[qhw] ?(\d\d?)(?!\d)|(?<!\d)([1-4])[qh]|({'|'.join(_MONTHS)}))", text)
    numbers = [int(own) for own in re.findall(r"\d+", text.replace(part[0], " ", 1) if part else text)]
    years = [own for own in numbers if own > 999] or numbers[-1:] * bool(part)
    return years, (int(part[1] or part[2] or _month(part[3])) if part else 0), numbers, text
