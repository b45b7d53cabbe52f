"""A model's finished predictions, as the metrics and the audit read them."""

from typing import Any, NamedTuple

import numpy as np

from .columns import Column

MAX_CLASSES = 1_000
MAX_INDICATORS = 100_000_000  # rows × classes


class Outcome(NamedTuple):
    values: np.ndarray  # (outputs, n): the indicator of the last of two labels, k indicators, or the regression outputs
    labels: list[Any]  # the decision that each output counts; empty for regression

    @property
    def classes(self) -> bool:
        return len(self.labels) > 1


def read_outcome(columns: list[Column], target: str) -> Outcome:
    if target == "mean":
        for column in columns:
            if column.values.dtype.kind == "U":
                raise ValueError(f'{column.title} must be numbers for target="mean", but holds text.')
        return Outcome(np.array([column.values for column in columns], np.float64), [])
    if target != "decision":
        raise ValueError(f'target must be "decision" or "mean", but is {target!r}.')

    values = hard_labels(columns)
    labels = np.unique(values)
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"y_pred has {len(labels):,} different values; the limit is {MAX_CLASSES:,} classes. "
            'For regression outputs pass target="mean".'
        )
    if len(labels) == 1 and labels.dtype.kind != "U" and not labels[0]:
        labels = np.ones_like(labels)  # nobody was accepted: still report the rate of acceptance
    counted = labels[-1:] if len(labels) <= 2 else labels
    if len(counted) > 1 and len(counted) * len(values) > MAX_INDICATORS:
        raise ValueError(f"y_pred's rows × classes is past the limit of {MAX_INDICATORS:,}. Use a sample of the rows.")
    return Outcome(values == counted[:, None], counted.tolist())


def hard_labels(columns: list[Column]) -> np.ndarray:
    column = columns[0]
    if len(columns) > 1:
        raise ValueError(
            f"{column.argument} must be one decision per row, but has {len(columns)} columns. {_remedy(columns)}"
        )
    if not column.whole():
        raise ValueError(
            f"{column.title} must be hard decisions, but has fractional values, like scores. Apply your threshold "
            'first (scores > 0.5, or logits > 0), or pass target="mean" for regression outputs.'
        )
    return column.values.astype(np.int64) if column.values.dtype.kind == "f" else column.values


def _remedy(columns: list[Column]) -> str:
    """An argmax of independent labels would hide every label's gap, so it is advised only for classes."""
    each = "pass one column at a time."
    if any(column.values.dtype.kind == "U" for column in columns):
        return f"If these are separate decisions, {each}"
    values = np.array([column.values for column in columns], np.float64)
    if values.min(initial=0) >= 0 and np.allclose(values.sum(0), 1, atol=0.01):
        return "Its rows sum to 1, like the probabilities of classes: take their argmax."
    if ((values >= 0) & (values <= 1)).all() or np.isin(values, (-1, 1)).all():
        return f"Its rows do not sum to 1, so these are independent labels: decide each, and {each}"
    return f"If these are the scores of classes, take their argmax. For independent labels, decide each, and {each}"
