"""Rows as a booster reads them."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from ..data import read, stand_in
from ..data.containers import as_table, length, take
from ..data.spelling import folded
from .libraries import library


def table(x: Any) -> Any:
    """With rows that can be picked."""
    if type(x).__name__ in ("Dataset", "DMatrix", "QuantileDMatrix"):
        raise TypeError(f"x is a {type(x).__name__}, whose rows cannot be picked. Pass the table that it came from.")
    return x.tocsr() if issparse(x) else x if hasattr(x, "shape") else np.asarray(x)


def aligned(x: Any, booster: Any) -> Any:
    """A table with its named columns in the booster's order. LightGBM itself would read them by position."""
    names = booster.feature_name() if library(booster) == "lightgbm" else booster.feature_names or []
    if not isinstance(frame := as_table("x", x := table(x)), nw.DataFrame):
        return x
    own, wanted = ([folded(str(name).replace(" ", "_")) for name in part] for part in (frame.columns, names))
    if own == wanted or not set(own) & set(wanted):
        return x
    if len(set(own)) < len(own):  # only their case tells them apart
        own, wanted = ([str(name).replace(" ", "_") for name in part] for part in (frame.columns, names))
    places = {name: at for at, name in enumerate(own)}
    if lost := [name for name, key in zip(names, wanted, strict=True) if key not in places]:
        raise ValueError(f"x lacks the column {lost[0]!r}, which the booster was trained with.")
    return frame[:, [places[key] for key in wanted]].to_native()


def picked(x: Any, rows: np.ndarray) -> Any:
    """These rows, which ascend, in the same kind of container."""
    if len(rows) == length(x):
        return x
    return x[rows] if issparse(x) else take(x, rows)


def offsets(name: str, given: Any, x: Any, outputs: int | None = None) -> np.ndarray | None:
    """As (outputs, n)."""
    if given is None:
        return None
    columns = read({"x": stand_in(x), name: given}).columns[name]
    if outputs not in (None, len(columns)) or any(column.text for column in columns):
        raise ValueError(
            f"{name} must be {outputs or 1} number(s) for each row, one for each of the booster's margins."
        )
    return np.array([column.values for column in columns], np.float64)
