"""Signs that the rows are no evidence of fairness, whatever their gap. Each gives its cause, or an empty text."""

import numpy as np

from ..data import Outcome
from .constants import FEWEST_EXPECTED_ERRORS, FEWEST_OTHER_DECISIONS, MEMORISED

_SCALE = "If they come from scores, check the scores' scale, the threshold and from_logits."


def alike(outcome: Outcome, known: np.ndarray, count: np.ndarray) -> str:
    values = outcome.values[:, known]
    if values.dtype != bool:
        return "" if np.ptp(values) else "The outputs are all alike, which is no evidence of fairness."
    yes, rows = np.array([count[row].sum() for row in values]), count.sum()
    rarer = np.minimum(yes, rows - yes)
    others = int(rows - yes.max() if outcome.classes else rarer.max())
    if others < min(FEWEST_OTHER_DECISIONS, rows / FEWEST_OTHER_DECISIONS):
        what, but = "scores" if outcome.each == "cutoff" else "decisions", f" but for {others} row(s)" * bool(others)
        return f"The {what} are all alike{but}, which is no evidence of fairness. {_SCALE}"
    if outcome.each == "label" and not rarer.all():
        label = outcome.names[rarer.argmin()]
        return f"The decisions for the label {label!r} are all alike, which is no evidence of fairness. {_SCALE}"
    return ""


def memorised(probability: np.ndarray, truth: np.ndarray, count: np.ndarray) -> str:
    """A model's probabilities say how often it errs on new rows. They may be those of either label."""
    rows, wrong = round(count.sum()), round(count @ ((probability > 0.5) != truth))
    errors, expected = min(wrong, rows - wrong), count @ np.minimum(probability, 1 - probability)
    if min(count @ truth, count @ ~truth) < FEWEST_EXPECTED_ERRORS:
        return ""
    too_few = expected >= FEWEST_EXPECTED_ERRORS and errors < min(MEMORISED[0] * expected, MEMORISED[1] * rows)
    lone_tree = not errors and expected < 1  # it is sure of every row that it has seen
    if not (too_few or lone_tree):
        return ""
    return (
        f"The model makes {errors:,} error(s) in {rows:,} rows, where its own probabilities predict about "
        f"{expected:,.0f}. It has probably seen these rows in training, and their gap says little of new ones. Use "
        "rows that it was not trained on."
    )
