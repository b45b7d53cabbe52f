"""A score, several good labels, or a truth that is coded otherwise, as the one decision that an audit counts."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from ..data import Column, Reading, hard_labels
from ..data.labels import position

OTHER = "any other"


def check(target: str, threshold: Any, favourable: Any, y_favourable: Any, y: Any) -> None:
    if threshold is not None and (
        isinstance(threshold, bool) or not isinstance(threshold, Real) or np.isnan(float(threshold))
    ):
        raise TypeError(f"threshold must be a number, but is {threshold!r}.")
    used = {"threshold": threshold, "y_favourable": y_favourable, "several favourable labels": _several(favourable)}
    for name in (name for name, value in used.items() if value is not None and target != "decision"):
        if (name, target) != ("y_favourable", "score"):
            raise ValueError(f'{name} cannot be used with target="{target}", only with target="decision".')
    if y_favourable is not None and (y is None or favourable is None):
        raise ValueError("y_favourable= says which value of y goes with the good decision. Pass y and favourable= too.")


def listed(labels: Any) -> Any:
    """Several labels as a list, in whatever container they came. One label stays as it is."""
    if isinstance(labels, set | frozenset):
        return sorted(labels)
    return (labels.tolist() if hasattr(labels, "tolist") else list(labels)) if np.ndim(labels) else labels


def _several(labels: Any) -> list[Any] | None:
    return list(labels) if isinstance(labels, list) and len(labels) > 1 else None


def above(columns: list[Column], threshold: float) -> list[Column]:
    if len(columns) > 1 or columns[0].text:
        raise ValueError(f"threshold needs one column of numbers, but {columns[0].title} is not.")
    name = f"{columns[0].name or 'score'} > {threshold:.15g}"
    return [columns[0]._replace(name=name, values=1 * (columns[0].values > threshold), typed_category=False)]


def recoded(reading: Reading, target: str, y_favourable: Any) -> Reading:
    """Several good labels become one, and all the others another. The truth then gets the decision's coding."""
    decided, truth, good = reading.rows.columns["y_pred"], reading.rows.columns.get("y"), reading.favourable
    if isinstance(good, list) and len(good) == 1:
        reading = replace(reading, favourable=(good := next(iter(good))))
    if not (several := _several(good)) and y_favourable is None:
        return reading
    if target == "score":
        labels = np.array([not good, good], np.int64)
    else:
        chosen, names = _among(decided, several or [good], "favourable")
        others = np.unique(hard_labels(decided)[~chosen]).tolist()
        if several or len(others) != 1:
            labels = np.array([OTHER, " or ".join(map(str, names))])
            reading = reading.with_columns(y_pred=[decided[0]._replace(values=labels[1 * chosen])])
            reading = replace(reading, favourable=str(labels[1]))
        else:
            labels = np.array([*others, *names])
    if not truth:
        return reading
    known = [column.take(there := truth[0].there()) for column in truth]
    if y_favourable is None:
        deserved = _among(known, several, "favourable", "y, which may need y_favourable=")[0]
    else:
        wanted = y_favourable if isinstance(y_favourable, list) else [y_favourable]
        deserved = _among(known, wanted, "y_favourable")[0]
    return reading.with_columns(y=[known[0]._replace(values=labels[1 * deserved]).spread(there)])


def _among(columns: list[Column], wanted: Any, option: str, of: str = "") -> tuple[np.ndarray, list[Any]]:
    """The rows that have one of the wanted labels, and those labels as the column spells them."""
    labels = np.unique(values := hard_labels(columns)).tolist()
    found = [labels[position(option, label, labels, of or columns[0].argument)] for label in wanted]
    return np.isin(values, found), list(dict.fromkeys(found))
