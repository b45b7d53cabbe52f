"""Tells a batch that cannot come from the population that a repair was made for.

The repair keeps the least share of rows that have each of some traits, such as a known label in a column. A batch is
refused if it all but lacks one of them, and chance cannot be why.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, logsumexp

from ..data import read, stand_in
from ..data.anonymity import anonymous
from . import constants as c
from .scores import FrozenScores

REMEDY = "If this batch is known to be unlike the rows that the repair was made on, pass strict=False."


def least_share(has: np.ndarray) -> float:
    """Of the population, at the low end of what these rows allow."""
    share = float(has.mean())
    return max(share - 4 * math.sqrt(share * (1 - share) / len(has)) - 8 / len(has), 0.0)


def lacks(has: np.ndarray, share: float) -> bool:
    count, rows = int(has.sum()), len(has)
    if share < c.RAREST_TRAIT or count >= c.LACKING * share * rows:
        return False
    return bool(bdtr(count, rows, share) < c.FALSE_REFUSAL)


class Band(NamedTuple):
    """A range of the logits, and the least shares of the population in it and out of it."""

    low: float
    high: float
    inside: float
    outside: float


def bands(logits: np.ndarray, person: np.ndarray | None) -> list[Band]:
    """These tell logits from probabilities, from their logarithms, and from themselves in other units."""
    least, lower, upper, most = anonymous(np.quantile(logits, [0, 0.25, 0.75, 1]), logits, person).tolist()
    found = []
    for low, high in ((0.0, 1.0), (-math.inf, 0.0), (least, most), (lower, upper)):
        inside = (low <= logits) & (logits <= high)
        found.append(Band(low, high, least_share(inside), least_share(~inside)))
    return found


def single_logit(margins: np.ndarray) -> np.ndarray:
    """One logit a row, of (outputs, n). Classes' margins are known only up to a constant."""
    return margins[0] if len(margins) == 1 else margins[0] - logsumexp(margins[1:], 0)


def check_batch(frozen: FrozenScores, x: Any, known: list[Band], outputs: int, strict: bool) -> None:
    read({"scores": stand_in(frozen.given), "x": stand_in(x)})
    if len(margins := frozen.margins()) != outputs:
        raise ValueError(f"scores has {frozen.values.shape[1]} column(s), unlike those that the repair was made for.")
    if strict:
        frozen.refuse_class_probabilities()
    if strict and margins.shape[1] >= c.FEWEST_SERVED:
        _check_scores(single_logit(margins), known, frozen.from_logits)


def _check_scores(logits: np.ndarray, known: list[Band], from_logits: bool) -> None:
    for band in known:
        inside = (band.low <= logits) & (logits <= band.high)
        if lacks(inside, band.inside) or lacks(~inside, band.outside):
            like = ", like probabilities," * bool(from_logits and 0 <= logits.min() <= logits.max() <= 1)
            raise ValueError(
                f"scores{like} are not on the scale of the {'logits' if from_logits else 'probabilities'} that the "
                f"repair was made for: as logits, these run from {logits.min():.3g} to {logits.max():.3g}. Pass the "
                f"same output of the same model. {REMEDY}"
            )
