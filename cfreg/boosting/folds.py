"""Splits of the training rows: some to hold out, or folds that give every row a margin like a new row's."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from ..data import Cohort
from .inputs import BoosterRows

HELD = 0.25  # of the rows, where a budget comes with no validation rows
FEWEST_ROWS = 40  # that can be split
FOLDS = 3  # with two, their boosters are so much noisier than the user's that twice the gap stays
CHECKED = 5_000  # rows, at least, on which overfitting is looked for
OVERFIT = 1 / 3, 0.05  # errors, as parts of those expected and of the rows. Under both, much of the gap would stay


def _ranks(classes: np.ndarray, seed: int) -> np.ndarray:
    """Each row's place in a random order that keeps a class together. One of each gets -1, as training needs it."""
    order = np.lexsort([np.random.default_rng(seed % 2**64).random(len(classes)), classes])
    ranks = order.argsort()
    ranks[order[np.unique(classes[order], return_index=True)[1]]] = -1
    return ranks


def split(cohort: Cohort, classes: np.ndarray, seed: int) -> tuple[Cohort, Cohort]:
    """To train on, and to hold out: a random part of each class."""
    if (size := cohort.everyone.size) < FEWEST_ROWS:
        raise ValueError(f"A budget is held on a quarter of the rows, and {size} are too few for that.")
    ranks = _ranks(classes, seed)
    held = (ranks >= 0) & (np.floor(HELD * (ranks + 1)) > np.floor(HELD * ranks))
    return cohort.take(np.flatnonzero(~held)), cohort.take(np.flatnonzero(held))


def as_if_new(
    inputs: BoosterRows, rows: np.ndarray, classes: np.ndarray, refit: Callable[[np.ndarray], BoosterRows], seed: int
) -> BoosterRows:
    """A classifier's training rows, with out-of-fold margins if it makes hardly any of the errors that it predicts.

    Such a one leaves none of its own rows near the threshold, so they cannot show which new rows should cross it.
    """
    some = slice(None, None, max(len(rows) // CHECKED, 1))
    margins = inputs.margins(rows[some])
    chances = softmax(margins if len(margins) > 1 else np.concatenate([0 * margins, margins]), 0)
    errors, expected = (chances.argmax(0) != classes[some]).mean(), 1 - chances.max(0).mean()
    if len(rows) < FEWEST_ROWS or errors > min(OVERFIT[0] * expected, OVERFIT[1]):
        return inputs
    ranks, margins = _ranks(classes, seed), inputs.margins(rows).copy()
    for fold in range(FOLDS):
        out = (ranks >= 0) & (ranks % FOLDS == fold)
        margins[:, out] = refit(rows[~out]).margins(rows[out])
    return BoosterRows(inputs.trees, inputs.x, inputs.offset, (rows, margins))
