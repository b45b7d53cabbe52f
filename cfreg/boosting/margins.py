"""A classifier's margins on its own training rows, made like those that it gives new rows."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from ..auditing.estimators import People
from ..data import Reading
from .stage import BoosterRows

FEWEST_ROWS = 40  # The fewest rows that are split into folds.
FOLDS = 3  # The folds. With two, their boosters are so much noisier than the user's that twice the gap stays.
CHECKED = 5_000  # The size of the sample in which overfitting is looked for.
# The errors under which a booster has overfitted, as shares of those it predicts and of the rows.
OVERFIT = 1 / 3, 0.05
MATCHED = 20_000  # The size of the sample whose error is matched to the held-out rows'. It is then good to 1%.
MOST_INFLUENCE = 50.0  # The most that a row may have moved its own margin, in residuals. Boosting gives up to 5.


def _chances(margins: np.ndarray) -> np.ndarray:
    return softmax(margins if len(margins) > 1 else np.concatenate([0 * margins, margins]), 0)


def as_if_new(
    inputs: BoosterRows,
    trained: Reading,
    held: Reading | None,
    classes: np.ndarray,
    refit: Callable[[np.ndarray], BoosterRows],
    seed: int,
) -> BoosterRows:
    """`classes` are those of all the table's rows. `refit` trains the same classifier on some of them."""
    found = _out_of_fold(inputs, trained, classes[trained.rows.positions], refit, np.random.default_rng(seed % 2**64))
    return found or (inputs if held is None else _without_own_influence(inputs, trained, held, classes))


def _out_of_fold(
    inputs: BoosterRows,
    trained: Reading,
    classes: np.ndarray,
    refit: Callable[[np.ndarray], BoosterRows],
    generator: np.random.Generator,
) -> BoosterRows | None:
    """Only for a classifier that makes hardly any of the errors that it predicts.

    Such a one leaves none of its own rows near the threshold, so they cannot show which new rows should cross it.
    """
    rows = trained.rows.positions
    some = slice(None, None, max(len(rows) // CHECKED, 1))
    chances = _chances(inputs.margins(rows[some]))
    errors, expected = (chances.argmax(0) != classes[some]).mean(), 1 - chances.max(0).mean()
    if len(rows) < FEWEST_ROWS or errors > min(OVERFIT[0] * expected, OVERFIT[1]):
        return None
    left, margins = np.ones(len(rows), bool), inputs.margins(rows).copy()
    for fold in range(FOLDS):
        out = np.zeros(len(rows), bool)
        out[left] = trained.take(left).drawn(1 / (FOLDS - fold), generator, classes[left])
        left &= ~out
        margins[:, out] = refit(rows[~out]).margins(rows[out])
    return BoosterRows(inputs.trees, inputs.x, inputs.offset, (rows, margins))


def _without_own_influence(inputs: BoosterRows, trained: Reading, held: Reading, classes: np.ndarray) -> BoosterRows:
    """Any classifier leans towards the labels of its own rows, whose gap is not that of its decisions on new ones.

    Each row has moved its own margin along its residual. So much of that is taken back that the training rows are
    predicted no better than the held-out ones. This reads the held-out rows' labels, and not their groups.
    """
    both = np.concatenate([trained.rows.positions, held.rows.positions])
    margins = np.concatenate([inputs.margins(part.rows.positions) for part in (trained, held)], 1)
    truth = classes[both] == np.arange(max(len(margins), 2))[:, None]
    weight = np.concatenate([People.of(part.rows).weight for part in (trained, held)])
    influence = (truth - _chances(margins)) * weight
    influence[:, (size := trained.rows.size) :] = 0
    # At a fit's optimum the weighted residuals sum to 0, which shows the class weights that it had.
    class_weights = np.abs(np.linalg.svd(influence @ truth.T)[2][-1]) @ truth
    influence = influence[-len(margins) :] * class_weights / (np.mean(class_weights * weight) or 1)

    def error(share: float, rows: slice) -> float:
        residuals = truth[:, rows] - _chances(margins[:, rows] - share * influence[:, rows])
        return float(np.average(np.square(residuals).sum(0), weights=weight[rows]))

    wanted, own = error(0, slice(size, None)), slice(0, size, max(size // MATCHED, 1))
    if error(MOST_INFLUENCE, own) < wanted:
        return inputs
    share = brentq(lambda at: error(at, own) - wanted, 0, MOST_INFLUENCE, rtol=0.01) if error(0, own) < wanted else 0.0
    order = both.argsort()
    return BoosterRows(inputs.trees, inputs.x, inputs.offset, (both[order], (margins - share * influence)[:, order]))
