"""Warnings about columns that can be read, but perhaps not as the user means them."""

import numpy as np

from ..alerts import warn
from .columns import Column

MANY_LEVELS = 50  # of an integer column of f: more than most codings have, and fewer than most quantities
MANY_GROUPS = 30  # of a numeric s: more than most attributes have, and fewer than the years of a working life
COARSE = 0.05  # of a column's deviation: values that are rounded to this are noticeably merged

_MISSING = ("nan", "<na>", "nat")  # what str() makes of a missing value
_NO_GROUP = (*_MISSING, "none", "null", "")  # these may be honest levels of f, but name no group of people


def about_strata(title: str, old: np.ndarray, new: np.ndarray, inferred: bool) -> None:
    """`old` and `new` are a column's labels before and after a batch."""
    if new.dtype.kind == "U":
        _about_text(title, old, new, _MISSING)
    elif inferred and len(old) <= MANY_LEVELS < len(new):
        warn(
            f"{title} holds integers with more than {MANY_LEVELS} levels, each taken as a category. If it is "
            "a quantity, name it in continuous=; if these are categories, name it in categorical=."
        )


def about_groups(title: str, old: np.ndarray, new: np.ndarray) -> None:
    if new.dtype.kind == "U":
        _about_text(title, old, new, _NO_GROUP)
    elif len(old) <= MANY_GROUPS < len(new):
        warn(
            f"{title} holds {len(new)} different numbers, from {new.min()} to {new.max()}, and each is a group. If it "
            "is a quantity such as age, cut it into a few bands. If these are groups, pass them as text."
        )


def _about_text(title: str, old: np.ndarray, new: np.ndarray, missing: tuple[str, ...]) -> None:
    if len(old) == len(new):
        return
    plain, fresh = np.char.lower(np.char.strip(new)), ~np.isin(new, old.astype(str))
    if gaps := new[fresh & np.isin(plain, missing)].tolist():
        warn(
            f"{title} has the label(s) {gaps}, which look like missing values that were turned into text, and count "
            "as labels of their own. Pass them as missing values, or rename them if that is meant."
        )


def about_precision(column: Column) -> None:
    """Mixed-precision frameworks cast every float tensor in a batch, f and s included."""
    if not (column.bfloat16 or column.values.dtype == np.float16):
        return
    (dtype, bits), values = (
        ("torch.bfloat16", 7) if column.bfloat16 else ("float16", 10),
        column.values.astype(np.float64),
    )
    largest, typical = np.quantile(np.abs(values), [1, 0.5]) + 1e-30
    widest, usual = 2.0 ** (np.floor(np.log2([largest, typical])) - bits)
    if widest > 1 or (not column.whole() and usual > COARSE * values.std() > 0):
        warn(
            f"{column.title} arrived as {dtype}, which rounds values of this size to steps of {widest:g}, so different "
            "values have merged. Keep it out of the cast: hold it as integers, or look it up by row number."
        )
