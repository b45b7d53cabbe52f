"""A model's finished predictions, as the metrics and the audit read them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..gaps import Distance
from .columns import Column

MAX_CLASSES = 1_000  # The limit on classes.
MANY_CLASSES = 20  # The number of values beyond which integers are a score, unless they start at 0 or 1.
MAX_INDICATORS = 100_000_000  # The limit on rows × classes.
CUTOFFS = 19  # The cut-offs of a score. With one at every twentieth of the rows, the gap can rise little between two.


class Outcome(NamedTuple):
    values: np.ndarray  # (outputs, n): the indicator of the last of two labels, k indicators, or the regression outputs
    labels: list[Any]  # the decision that each output counts, or that all of them do; empty for regression
    each: Literal["", "label", "cutoff"] = ""  # what the outputs are, if each is a decision of its own
    names: Sequence[Any] = ()  # and then their names, or the cut-offs

    @property
    def classes(self) -> bool:
        return len(self.labels) > 1

    @property
    def distance(self) -> Distance:
        return "each" if self.each else "classes" if self.classes else "mean"


def read_outcome(
    columns: list[Column], target: str, weight: np.ndarray | None = None, known: list[Any] | None = None
) -> Outcome:
    """The weights place a score's cut-offs. `known` are the decisions that can be made, if not just those that were."""
    if target == "score":
        return _at_cutoffs(columns, weight)
    if target == "labels":
        return _independent(columns)
    if target == "mean":
        for column in columns:
            if column.text:
                raise ValueError(f'{column.title} must be numbers for target="mean", but holds text.')
        return Outcome(np.array([column.values for column in columns], np.float64), [])
    if target != "decision":
        raise ValueError(f'target must be "decision", "score", "labels" or "mean", but is {target!r}.')

    values = hard_labels(columns)
    labels = np.unique(values) if known is None else np.array(known, object if columns[0].text else None)
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"y_pred has {len(labels):,} different values; the limit is {MAX_CLASSES:,} classes. "
            'For scores pass target="score", and for regression outputs target="mean".'
        )
    numbers = not columns[0].text and not columns[0].typed_category
    if numbers and len(labels) > MANY_CLASSES and labels[0] not in (0, 1):
        raise ValueError(
            f"y_pred holds {len(labels)} whole numbers from {labels[0]} to {labels[-1]}, like a score and not like "
            'decisions. Apply your threshold first, or pass target="score" for every cut-off. If these are classes, '
            "pass them as text."
        )
    if len(labels) == 1 and not columns[0].text and not labels[0]:
        labels = np.ones_like(labels)  # nobody was accepted: still report the rate of acceptance
    counted = labels[-1:] if len(labels) <= 2 else labels
    if len(counted) > 1 and len(counted) * len(values) > MAX_INDICATORS:
        raise ValueError(f"y_pred's rows × classes is past the limit of {MAX_INDICATORS:,}. Use a sample of the rows.")
    return Outcome(values == counted[:, None], counted.tolist())


def _at_cutoffs(columns: list[Column], weight: np.ndarray | None) -> Outcome:
    """The decisions `score > cutoff`. Tied scores stay together, so there may be fewer cut-offs."""
    if len(columns) > 1 or columns[0].text:
        received = f"has {len(columns)} columns" if len(columns) > 1 else "holds text"
        raise ValueError(
            f'{columns[0].argument} must be one number per row for target="score", but {received}. '
            "Pass one score at a time; of two classes' probabilities, the second."
        )
    scores = columns[0].values
    cutoffs, inverse = np.unique(scores, return_inverse=True)
    if len(cutoffs) > CUTOFFS + 1:
        totals = np.bincount(inverse, weight).cumsum()
        below, wanted = totals[:-1] / totals[-1], np.arange(1, CUTOFFS + 1) / (CUTOFFS + 1)
        cutoffs = cutoffs[np.unique(np.searchsorted((below[1:] + below[:-1]) / 2, wanted - 1e-12))]  # the nearest
    elif len(cutoffs) > 1:
        cutoffs = cutoffs[:-1]
    return Outcome(scores > cutoffs[:, None], [True], "cutoff", cutoffs.tolist())


def _independent(columns: list[Column]) -> Outcome:
    """All columns share one coding, in which the label that sorts last means yes."""
    for column in columns:
        if not column.whole():
            raise ValueError(
                f'{column.title} must be hard decisions for target="labels", but has fractional values, like scores. '
                "Apply your thresholds first (scores > 0.5, or logits > 0)."
            )
    decided = [hard_labels([column]) for column in columns]
    seen = list(dict.fromkeys(label for values in decided for label in np.unique(values)[:3].tolist()))
    if len(seen) > 2 or len({isinstance(label, str) for label in seen}) > 1:
        raise ValueError(
            f'{columns[0].argument} must hold the same two values in every column for target="labels", such as 0 and '
            f'1, but holds {seen[:6]}. For classes that exclude each other, pass one column and target="decision".'
        )
    yes = max(seen, default=1)
    yes = type(yes)(1) if seen == [0] else yes  # nobody was accepted: still report the rate of acceptance
    names = [at if column.name is None else column.name for at, column in enumerate(columns)]
    names = [name if isinstance(name, str | int) else str(name) for name in names]
    return Outcome(np.array([values == yes for values in decided]), [yes], "label", names)


def hard_labels(columns: list[Column]) -> np.ndarray:
    column = columns[0]
    if len(columns) > 1:
        raise ValueError(
            f"{column.argument} must be one decision per row, but has {len(columns)} columns. {_remedy(columns)}"
        )
    if not column.whole():
        raise ValueError(
            f"{column.title} must be hard decisions, but has fractional values, like scores. Apply your threshold "
            'first (scores > 0.5, or logits > 0), or pass target="score" for every cut-off, or target="mean" for '
            "regression outputs."
        )
    if column.text and not column.there().all():
        raise ValueError(f"{column.title} is blank in some rows. Fill them in, or leave those rows out.")
    return column.values.astype(np.int64) if column.values.dtype.kind == "f" else column.values


def paired(predicted: list[Column], truth: list[Column]) -> list[Column]:
    """The column of y for each label: by name where both have the same names, and otherwise by position."""
    if len(truth) != len(predicted):
        raise ValueError(f"y must have a column for each of y_pred's {len(predicted)} labels, but has {len(truth)}.")
    by_name = {column.name: column for column in truth}
    if None not in by_name and all(column.name in by_name for column in predicted):
        return [by_name[column.name] for column in predicted]
    return truth


def _remedy(columns: list[Column]) -> str:
    """An argmax of independent labels would hide every label's gap, so it is advised only for classes."""
    each = 'pass target="labels".'
    if any(column.text for column in columns):
        return f"If these are separate decisions, {each}"
    values = np.array([column.values for column in columns], np.float64)
    if values.min(initial=0) >= 0 and np.allclose(values.sum(0), 1, atol=0.01):
        return "Its rows sum to 1, like the probabilities of classes: take their argmax."
    if ((values >= 0) & (values <= 1)).all() or np.isin(values, (-1, 1)).all():
        return f"Its rows do not sum to 1, so these are independent labels: decide each, and {each}"
    return f"If these are the scores of classes, take their argmax. For independent labels, decide each, and {each}"
