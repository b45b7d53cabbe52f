"""Signs that the rows are no evidence of fairness, whatever their gap. Each gives its cause, or an empty text."""

from itertools import product

import numpy as np

from ..data import Column, Outcome, Reading, Rows
from ..data.categories import joint, numbered
from .constants import FEWEST_EXPECTED_ERRORS, FEWEST_OTHER_DECISIONS, FEWEST_TO_DECIDE, MEMORISED, MOST_EXCEPTIONS
from .estimators import People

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


def memorised(given: Rows) -> str:
    """A model's probabilities say how often it errs on new rows. They may be those of either of two labels."""
    scores, y = given.columns.get("scores") or given.columns.get("probability"), given.columns.get("y")
    if not scores or not y or scores[0].text:
        return ""
    probability, count = scores[0].values[there := y[0].there()] * 1.0, People.of(given).counts[there]
    labels, codes = np.unique(y[0].values[there], return_inverse=True)
    if len(labels) != 2 or probability.min() < 0 or probability.max() > 1:
        return ""
    truth = codes > 0
    rows, wrong = round(count.sum()), round(count @ ((probability > 0.5) != truth))
    errors, expected = min(wrong, rows - wrong), count @ np.minimum(probability, 1 - probability)
    if min(count @ truth, count @ ~truth) < FEWEST_EXPECTED_ERRORS:
        return ""
    too_few = expected >= FEWEST_EXPECTED_ERRORS and errors < min(MEMORISED[0] * expected, MEMORISED[1] * rows)
    if errors and not too_few:  # A lone tree or a large network is sure of every row that it has seen, and right.
        return ""
    return (
        f"The model makes {errors:,} error(s) in {rows:,} rows, where its own probabilities predict about "
        f"{expected:,.0f}. It has probably seen these rows in training, and their gap says little of new ones. Use "
        "rows that it was not trained on."
    )


def refuse_outcome_in_f(reading: Reading, target: str) -> None:
    """Given its own value, any outcome has no gap. Only the truth may agree with it, as a perfect model's does."""
    columns, count = reading.rows.columns, People.of(reading.rows).counts
    for name, rows in reading.cohort.attributes.items():
        known = reading.cohort.known(name)
        if count[known].sum() < FEWEST_TO_DECIDE:
            continue
        for fair, made in product(rows.columns["f"], columns["y_pred"]):
            how = _gives(fair, made.take(known), target in ("decision", "labels"))
            if how and not any(_gives(fair, y.take(known), True) for y in columns.get("y", ())):
                raise ValueError(
                    f"{fair.title} {how} the outcome that is being audited, {made.title}. People with the same F then "
                    "all get the same outcome, however unfair it is. Leave it out of f."
                )


def _gives(fair: Column, outcome: Column, recoded: bool) -> str:
    """How a column gives the outcome away, if it does. Only approved loans have an interest rate, say."""
    known, there = outcome.there(), fair.there()
    if (both := known & there).any() and _same(fair.values[both], outcome.values[both], recoded):
        return "is"
    lacking, having = outcome.values[known & ~there], outcome.values[both]
    for one, other in ((lacking, having), (having, lacking)) if len(lacking) and len(having) else ():
        usual = np.sort(one)[len(one) // 2]
        if (one != usual).sum() + (other == usual).sum() <= MOST_EXCEPTIONS * min(len(one), len(other)):
            return "is missing or not according to"
    return ""


def _same(first: np.ndarray, second: np.ndarray, recoded: bool) -> bool:
    """They are equal, or if they may be `recoded`, each gives the other. Constants do not count."""
    if not recoded:
        return first.dtype.kind in "iubf" and bool((first == second).all() and (first != first[0]).any())
    if ((first[:100] == first[0]) != (second[:100] == second[0])).any():  # Most columns differ at a glance.
        return False
    return 0 < numbered(first).max() == numbered(second).max() == joint([first, second]).max()
