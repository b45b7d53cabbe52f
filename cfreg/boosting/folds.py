"""Rows to hold out of training, and margins for the others that are like a new row's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from ..data import Cohort
from .inputs import BoosterRows

HELD = 0.25  # of the rows, where a budget comes with no validation rows
FEWEST_ROWS = 40  # that can be split
FOLDS = 3  # with two, their boosters are so much noisier than the user's that twice the gap stays
CHECKED = 5_000  # rows, at least, on which overfitting is looked for
OVERFIT = 1 / 3, 0.05  # errors, as parts of those expected and of the rows. Under both, much of the gap would stay
MATCHED = 20_000  # training rows, at least, whose error is held against the held-out rows'. It is then good to 1%
MOST_PULL = 50.0  # times its residual, by which a row has moved its margin. Boosting gives up to 5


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


def _chances(margins: np.ndarray) -> np.ndarray:
    return softmax(margins if len(margins) > 1 else np.concatenate([0 * margins, margins]), 0)


def as_if_new(
    inputs: BoosterRows, rows: np.ndarray, classes: np.ndarray, refit: Callable[[np.ndarray], BoosterRows], seed: int
) -> BoosterRows:
    """A classifier's training rows, with out-of-fold margins if it makes hardly any of the errors that it predicts.

    Such a one leaves none of its own rows near the threshold, so they cannot show which new rows should cross it.
    """
    some = slice(None, None, max(len(rows) // CHECKED, 1))
    chances = _chances(inputs.margins(rows[some]))
    errors, expected = (chances.argmax(0) != classes[some]).mean(), 1 - chances.max(0).mean()
    if len(rows) < FEWEST_ROWS or errors > min(OVERFIT[0] * expected, OVERFIT[1]):
        return inputs
    ranks, margins = _ranks(classes, seed), inputs.margins(rows).copy()
    for fold in range(FOLDS):
        out = (ranks >= 0) & (ranks % FOLDS == fold)
        margins[:, out] = refit(rows[~out]).margins(rows[out])
    return BoosterRows(inputs.trees, inputs.x, inputs.offset, (rows, margins))


def forgotten(
    inputs: BoosterRows, trained: np.ndarray, held: np.ndarray, classes: np.ndarray, weight: Any
) -> BoosterRows:
    """Any classifier leans towards the labels of its own rows, whose gap is not that of its decisions on new ones.

    A row has pulled its own margin along its residual. So much of that is taken back that the training rows are
    predicted no better than the held-out ones. `classes` and `weight` are of all the rows.
    """
    both = np.concatenate([trained, held])
    margins = np.concatenate([inputs.margins(trained), inputs.margins(held)], 1)
    truth = classes[both] == np.arange(max(len(margins), 2))[:, None]
    weight = np.ones(len(both)) if weight is None else np.asarray(weight, np.float64).ravel()[both]
    pull = (truth - _chances(margins)) * weight
    pull[:, (size := len(trained)) :] = 0
    # A fit leaves its pulls in balance, which tells what class weights it had.
    class_weights = np.abs(np.linalg.svd(pull @ truth.T)[2][-1]) @ truth
    pull = pull[-len(margins) :] * class_weights / (np.mean(class_weights * weight) or 1)

    def error(share: float, rows: slice) -> float:
        residuals = truth[:, rows] - _chances(margins[:, rows] - share * pull[:, rows])
        return float(np.average(np.square(residuals).sum(0), weights=weight[rows]))

    wanted, own = error(0, slice(size, None)), slice(0, size, max(size // MATCHED, 1))
    if error(MOST_PULL, own) < wanted:
        return inputs
    share = brentq(lambda at: error(at, own) - wanted, 0, MOST_PULL, rtol=0.01) if error(0, own) < wanted else 0.0
    order = both.argsort()
    return BoosterRows(inputs.trees, inputs.x, inputs.offset, (both[order], (margins - share * pull)[:, order]))
