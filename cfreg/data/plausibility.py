"""Errors and warnings about columns that can be read, but perhaps not as the user means them."""

import numpy as np

from ..alerts import warn
from .columns import Column
from .spelling import folded, is_text

MAX_GROUPS = 256  # The limit on groups.
MANY_LEVELS = 50  # The levels at which an integer column of f may be a quantity. Most codings have fewer.
MANY_GROUPS = 30  # The same for a numeric s. Most attributes have fewer groups, and age has more values.
COARSE = 0.05  # The rounding step, in deviations of a column, at which its values have noticeably merged.

_MISSING = ("nan", "<na>", "nat")  # what str() makes of a missing value


def about_strata(title: str, old: np.ndarray, new: np.ndarray, inferred: bool) -> None:
    """`old` and `new` are a column's labels before and after a batch."""
    if gaps := _written_gaps(old, new):
        warn(
            f"{title} has the label(s) {gaps}, which look like missing values that were turned into text, and count "
            "as labels of their own. Rename them if that is meant."
        )
    elif not is_text(new) and inferred and len(old) <= MANY_LEVELS < len(new):
        warn(
            f"{title} holds integers with more than {MANY_LEVELS} levels, each taken as a category. If it is "
            "a quantity, name it in continuous=; if these are categories, name it in categorical=."
        )


def about_groups(title: str, old: np.ndarray, new: np.ndarray, inferred: bool) -> None:
    if gaps := _written_gaps(old, new):
        raise ValueError(
            f"{title} has the label(s) {gaps}: missing values that were turned into text, as astype(str) does. Pass "
            "them as missing values, which mean that the group is unknown, or rename them if they are a group."
        )
    if is_text(new) or not inferred or len(new) <= max(MANY_GROUPS, len(old)):
        return
    message = (
        f"{title} holds {len(new)} different numbers, from {new.min()} to {new.max()}, and each would be a group. If "
        "it is a quantity such as age, pass cfreg.Quantity(values). If these are groups, pass them as text."
    )
    if new.min() not in (0, 1) or new.max() >= MAX_GROUPS:  # they cannot be the groups' numbers
        raise ValueError(message)
    if len(old) <= MANY_GROUPS:
        warn(message)


def _written_gaps(old: np.ndarray, new: np.ndarray) -> list[str]:
    if not is_text(new) or len(old) == len(new):
        return []
    return sorted(label for label in set(new.tolist()) - set(old.tolist()) if folded(label) in _MISSING)


def about_precision(column: Column) -> None:
    """Mixed-precision frameworks cast every float tensor in a batch, f and s included."""
    if not (column.bfloat16 or column.values.dtype == np.float16) or not column.there().any():
        return
    (dtype, bits), values = (
        ("torch.bfloat16", 7) if column.bfloat16 else ("float16", 10),
        column.values[column.there()].astype(np.float64),
    )
    largest, typical = np.quantile(np.abs(values), [1, 0.5]) + 1e-30
    widest, usual = 2.0 ** (np.floor(np.log2([largest, typical])) - bits)
    if widest > 1 or (not column.whole() and usual > COARSE * values.std() > 0):
        raise ValueError(
            f"{column.title} arrived as {dtype}, which rounds values of this size to steps of {widest:g}, so different "
            "values have merged. Keep it out of the cast: hold it as integers, or look it up by row number."
        )
