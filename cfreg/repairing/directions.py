"""Which way each numeric column moves the score: the directions that must be kept, and how often others are not."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..alerts import warn
from . import constants as c
from .features import InputColumns
from .network import NetworkCorrection


def required(monotone: Any, table: InputColumns) -> list[int]:
    """For each column of x: 1, -1, or 0 if it is free."""
    if not isinstance(monotone, Mapping | None):
        raise TypeError(f'monotone must be a dict, such as {{"income": 1, "debt": -1}}, but is {monotone!r}.')
    names = [at if column.name is None else column.name for at, (column, _) in enumerate(table)]
    signs = [0] * len(table)
    for name, sign in (monotone or {}).items():
        if name not in names:
            raise ValueError(f"monotone names {name!r}, which is not in x. Its columns are {names[:50]}.")
        column = table[at := names.index(name)][0]
        if column.text or column.typed_category:
            raise ValueError(f"monotone names {name!r}, which holds text or categories. Only numbers have an order.")
        if sign not in (1, -1, 0):
            raise ValueError(f"monotone[{name!r}] must be 1 for a score that rises with it, or -1, but is {sign!r}.")
        signs[at] = int(sign)
    return signs


def observed(
    correction: NetworkCorrection, margins: np.ndarray, table: InputColumns, signs: list[int]
) -> list[dict[str, Any]]:
    """Each row's value is raised by a step. The frozen direction is a regression's on all of x, or else the given."""
    from sklearn.linear_model import Ridge

    inputs, found = correction.inputs(margins, table), []
    slopes = Ridge().fit(inputs[:, 1:].numpy(), margins[0]).coef_
    inputs = inputs[: max(c.PROBED_VALUES // (len(table) * inputs.shape[1]), c.FEWEST_ROWS)]
    before, ends = correction.apply(inputs)[0], np.cumsum([1, *(encoding.size for encoding in correction.encodings)])
    for at, (encoding, (column, there)) in enumerate(zip(correction.encodings, table, strict=True)):
        if len(encoding.knots) < 2 or not (there := there[: len(inputs)]).any():
            continue
        values, encoded = column.values[: there.sum()], np.zeros((encoding.size, len(inputs)), np.float32)
        higher = encoding.knots.take(encoding.knots.searchsorted(values, "right"), mode="clip")
        encoding.write(column._replace(values=np.maximum(values, higher)), there, encoded)
        raised = inputs.clone()
        raised[:, ends[at] : ends[at + 1]] = torch.from_numpy(encoded.T)
        own, name = slice(ends[at] - 1, ends[at + 1] - 1), encoding.name or at
        seen = 1 if (raised - inputs)[:, 1:].mean(0).numpy() @ slopes >= 0 else -1
        plain = (inputs[:, 1:].numpy()[:, own] @ slopes[own]).std() > c.PLAIN_EFFECT * correction.deviation
        direction = seen if plain else signs[at] or seen
        if direction == -signs[at]:
            warn(f"monotone[{name!r}] is {signs[at]}, but the frozen score seems to run the other way. Check the sign.")
        against = direction * (correction.apply(raised)[0] - before)[there] < -1e-5 * correction.deviation
        found.append({"column": name, "direction": direction, "against": float(against.mean())})
    return found
