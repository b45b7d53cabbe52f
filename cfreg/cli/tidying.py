"""Checks that the columns of a CSV or a workbook are what they seem."""

import re
from argparse import Namespace
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import narwhals as nw

from .reading import WORKBOOKS

_MISSING = ("na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "?", "-", ".")  # as programs write it, or else a label
_TOTALS = ("total", "totals", "grand total")
_FIRST_ROWS = 10_000  # in which merged cells are looked for
_ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?)?$"
_NUMBER = r"^[-+−(]?[$€£]?\s?\d[\d.,'\s  ]*(e[-+]?\d+)?\s?[%$€£]?\)?$"


def tidied(frame: Any, used: list[str], options: Namespace, quantities: list[str]) -> Any:
    """Of a file that holds only text or a spreadsheet's cells. `quantities` must be numbers, or may be meant to."""
    schema, blank = frame.collect_schema(), ["", *(options.missing or ())]
    text = [name for name, dtype in schema.items() if dtype == nw.String]
    if text:
        stripped = {name: nw.col(name).str.strip_chars() for name in text}
        frame = frame.with_columns(
            nw.when(~cell.is_in(blank)).then(cell).alias(name) for name, cell in stripped.items()
        )
    frame = frame.filter(~nw.all_horizontal(nw.all().is_null(), ignore_nulls=True))
    if not len(frame.head(1).collect()):
        raise ValueError(f"{options.file.name} has no rows.")
    if options.thousands:
        frame = _without_thousands(frame, [name for name in used if name in text], options)
        schema = frame.collect_schema()
    floats = [name for name in used if schema[name].is_float()]
    if floats:  # a spreadsheet cannot tell 3 from 3.0, so neither does a CSV here
        whole = frame.select(
            ((nw.col(n) == nw.col(n).floor()) & (nw.col(n).abs() < 2**53)).all() for n in floats
        ).collect()
        frame = frame.with_columns(nw.col(n).cast(nw.Int64) if whole[n][0] else nw.col(n) for n in floats)
    for name in options.sensitive * ("" not in (options.missing or ())):
        _check_blanks(frame, name)
    for name in used:
        if schema[name] == nw.String:
            frame = frame.with_columns(_checked_text(frame, name, options, name in quantities))
        elif name in floats and not options.decimal and not options.thousands and _has_semicolons(options.file):
            _check_points(frame, name)
    return frame


def _check_blanks(frame: Any, name: str) -> None:
    """Merged cells and pivot tables show a label only where it changes, so it seldom comes twice running."""
    cells = frame.select(name).head(_FIRST_ROWS).collect()[name].to_list()
    labels = [cell for cell in cells if cell is not None]
    if cells[0] is not None and len(labels) < 0.6 * len(cells):
        chance = sum(count * (count - 1) for count in Counter(labels).values()) / len(labels)
        repeats = sum(label == following for label, following in pairwise(labels))
        if repeats < chance / 2 - 2 * chance**0.5 or (1 < len(labels) < len(cells) / 20 and not repeats):
            raise ValueError(
                f"{name!r} is blank below each label, as merged cells are. Fill them in. If those rows' group is "
                "unknown, pass --missing ''."
            )


def _without_thousands(frame: Any, names: list[str], options: Namespace) -> Any:
    """DuckDB's own option gives up after its first 2,048 rows."""
    decimal = options.decimal or ("," if options.thousands == "." else ".")
    if decimal == options.thousands:
        raise ValueError("--decimal and --thousands must be different marks.")
    number = rf"^[-+]?(\d+|\d{{1,3}}({re.escape(options.thousands)}\d{{3}})+)({re.escape(decimal)}\d+)?$"
    for name in names:
        if frame.select(nw.col(name).str.contains(number).all()).collect().item():
            plain = nw.col(name).str.replace_all(options.thousands, "", literal=True)
            frame = frame.with_columns(plain.str.replace_all(decimal, ".", literal=True).cast(nw.Float64))
    return frame


def _has_semicolons(path: Path) -> bool:
    """As CSVs have where a point stands between thousands."""
    with path.open("rb") as file:
        return path.suffix.lower() not in WORKBOOKS and b";" in file.read(1_000)


def _check_points(frame: Any, name: str) -> None:
    size = nw.col(name).abs()
    whole, thousandths = size == size.floor(), ((1_000 * size).round() - 1_000 * size).abs() < 1e-6
    third_digit = nw.when((1_000 * size).round() % 10 != 0).then(nw.col(name)).max()
    found = frame.select(fits=((size < 1_000) & (whole | ((size >= 1) & thousandths))).all(), example=third_digit)
    if all(row := found.collect().row(0)):
        raise ValueError(
            f"{name!r} holds numbers such as {row[1]}, where the point may stand between thousands. If it does, pass "
            "--thousands . and if not, --decimal ."
        )


def _checked_text(frame: Any, name: str, options: Namespace, quantity: bool) -> Any:
    """The column, as the booleans or dates that it spells. DuckDB would take the labels T and F for booleans."""
    cell, lower = nw.col(name), nw.col(name).str.to_lowercase()
    number = lower.str.contains(_NUMBER)
    found = frame.select(
        numbers=number.cast(nw.Int64).mean(),
        marked=nw.when(number & ~cell.str.contains(r"^\d+$")).then(cell).max(),
        other=nw.when(~number).then(cell).max(),
        missing=nw.when(lower.is_in(_MISSING)).then(cell).max(),
        header=(lower == name.strip().lower()).any(),
        total=nw.when(lower.is_in(_TOTALS)).then(cell).max(),
        boolean=(cell.is_null() | lower.is_in(("true", "false"))).all(),
        dates=(cell.is_null() | cell.str.contains(_ISO_DATE)).all(),
    )
    numbers, marked, other, missing, header, total, boolean, dates = found.collect().row(0)
    if missing and options.missing is None:
        raise ValueError(
            f"{name!r} holds {missing!r}. If that is a missing value, pass --missing {missing!r}. If it is a label, "
            "pass --missing ''."
        )
    if header and name not in options.decision + options.truth:
        raise ValueError(f"{name!r} holds its own name, as if the header were repeated. Remove those rows.")
    if total:
        raise ValueError(f"{name!r} holds {total!r}, like a row that sums the others. Remove it, or rename that label.")
    if quantity and marked and numbers >= 0.5:
        remedy = (
            f"Remove values such as {other!r}"
            if other
            else "Pass --decimal or --thousands, or save them as plain numbers"
        )
        raise ValueError(
            f"{name!r} holds numbers such as {marked!r} that were read as text. {remedy}. If they are categories, name "
            "the column in --categorical."
        )
    if dates and quantity and name in options.given + options.sensitive and not boolean:
        return cell.cast(nw.Datetime)
    return lower == "true" if boolean else cell
