"""The one rule that gives a column of text its type, whatever file it came from.

Booleans, numbers and dates are read as such, unless that would merge two labels. What could be misread is refused.
"""

import re
from argparse import Namespace
from collections import Counter
from itertools import pairwise
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from .dates import as_dates

Role = Literal["group", "label", "open", "number", "quantity"]  # An open column may hold labels or a quantity.

_MARKERS = r"^(na|n/a|n\.a\.|#n/a|nan|null|<na>|\\n|\?|-+|\.)$"  # As programs write a missing value.
_UNKNOWN = (
    r"^(unk|missing|refused|declined|blank|\(blank\))$|\b(unknown|unspecified|undisclosed|unreported|prefer not|"
    r"declined? to|not (known|available|provided|stated|specified|reported|disclosed|recorded|given))\b"
)
_LIKE_A_NUMBER = r"^[-+−(]?[$€£]?\s?\d[\d.,'\s  ]*(e[-+]?\d+)?\s?[%$€£]?\)?$"


def _first(cells: Any, pattern: str, matching: bool = True) -> str | None:
    found = pc.match_substring_regex(cells, pattern, ignore_case=True)
    return next(iter(cells.filter(found if matching else pc.invert(found))[:1].to_pylist()), None)


def _all(cells: Any, pattern: str) -> bool:
    return _first(cells, pattern, matching=False) is None


def blanked(cells: Any, options: Namespace) -> Any:
    """Without surrounding spaces, and with a null for each missing value. There, 9.0 is the same as 9."""
    cells = pc.utf8_trim_whitespace(cells)
    missing = "|".join(re.escape(text.strip()) + r"([.,]0*)?" * text[-1:].isdigit() for text in options.missing or ())
    return pc.if_else(pc.match_substring_regex(cells, f"^({missing}|)$", ignore_case=True), None, cells)


def typed(cells: Any, name: str, role: Role, options: Namespace) -> Any:
    """`cells` are the column's different values, as `blanked` gives them."""
    if _all(
        cells, "^(yes|y|no|n|true|false)$" if name in options.indicators else "^(true|false)$"
    ) and cells.null_count < len(cells):
        truth = pc.match_substring_regex(cells, "^[yt]", ignore_case=True)
        return truth.cast(pa.int64()) if role == "number" else truth
    if (numbers := _numbers(cells, name, role, options)) is not None:
        return numbers
    _refuse_strays(cells, name, role, options)
    if role in ("open", "quantity") and (dates := as_dates(cells, name, options.dates)) is not None:
        return dates
    marked = _first(cells.filter(pc.invert(pc.utf8_is_digit(cells))), _LIKE_A_NUMBER)
    mostly = pc.mean(pc.match_substring_regex(cells, _LIKE_A_NUMBER, ignore_case=True)).as_py() >= 0.5
    if role in ("number", "quantity") or (role == "open" and marked and mostly):
        other = _first(cells, _LIKE_A_NUMBER, matching=False)
        raise ValueError(
            f"{name!r} must be numbers, but holds {other!r}. If that is a missing value, pass --missing {other!r}."
            + " If the column holds categories, name it in --categorical." * (role == "open")
            if other
            else f"{name!r} holds numbers such as {marked!r} that were read as text. Pass --decimal or --thousands, or "
            "save them as plain numbers. If they are categories, name the column in --categorical."
        )
    return cells


def _numbers(cells: Any, name: str, role: Role, options: Namespace) -> Any:
    """None unless they all are. Codes such as 007, 2.10 or an id of 20 digits stay text where labels may be meant."""
    decimal, plain = options.decimal or ("," if options.thousands == "." else "."), cells
    if decimal == options.thousands:
        raise ValueError("--decimal and --thousands must be different marks.")
    whole = rf"(\d+|\d{{1,3}}({re.escape(options.thousands)}\d{{3}})+)" if options.thousands else r"\d+"
    if not _all(cells, rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?$"):
        return None
    for mark, ours in {options.thousands: "", decimal: "."}.items():
        plain = pc.replace_substring(plain, mark, ours) if mark and mark != ours else plain
    unsaid = options.separator == ";" and not (options.decimal or options.thousands) and role not in ("group", "label")
    if unsaid and _all(cells, r"^-?[1-9]\d{0,2}(\.\d{3})*$|^0$") and (example := _first(cells, r"\.\d*[1-9]")):
        raise ValueError(
            f"{name!r} holds numbers such as {example}, where the point may stand between thousands. If it does, "
            "pass --thousands . and if not, --decimal ."
        )
    if _all(plain, r"^[-+]?(0|[1-9]\d{0,17})(\.0*)?$"):  # A spreadsheet cannot tell 3 from 3.0, so no file does.
        return pc.replace_substring_regex(plain, r"^\+|\.0*$", "").cast(pa.int64())
    if role in ("group", "label") or (role == "open" and _all(plain, r"^\d+$")):
        return None
    return plain.cast(pa.float64())


def _refuse_strays(cells: Any, name: str, role: Role, options: Namespace) -> None:
    """Cells that are no data: a word for a missing value, a repeated header, or the label of a row of sums."""
    if _first(cells, f"^\ufeff?{re.escape(name)}$") and name not in options.decision + options.truth:
        raise ValueError(f"{name!r} holds its own name, as if the header were repeated. Remove those rows.")
    if "" in (options.missing or ()):
        return
    if unknown := _first(cells, f"{_MARKERS}|{_UNKNOWN}" if role == "group" else _MARKERS):
        named = " ".join(map(repr, [*(options.missing or ()), unknown]))
        raise ValueError(
            f"{name!r} holds {unknown!r}. If that is a missing value, pass --missing {named}. If it is a label, add '' "
            "to --missing, which takes all other text literally."
        )
    if total := _first(cells, "^(grand )?totals?:?$"):
        raise ValueError(f"{name!r} holds {total!r}, like a row that sums the others. Remove it, or pass --missing ''.")


def refuse_merged(cells: list[str | None], name: str) -> None:
    """Merged cells and pivot tables show a label only where it changes, so it seldom comes twice running."""
    labels = [cell for cell in cells if cell is not None]
    if cells and cells[0] is not None and len(labels) < 0.6 * len(cells):
        chance = sum(count * (count - 1) for count in Counter(labels).values()) / len(labels)
        repeats = sum(label == following for label, following in pairwise(labels))
        if repeats < chance / 2 - 2 * chance**0.5 or (1 < len(labels) < len(cells) / 20 and not repeats):
            raise ValueError(
                f"{name!r} is blank below each label, as merged cells are. Fill them in. If those rows' group is "
                "unknown, pass --missing ''."
            )
