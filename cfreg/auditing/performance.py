"""What the true labels add to an audit: accuracy and ΔEO, and each group's error rates, AUC and calibration."""

import math
from typing import Any

import numpy as np

from ..core import check_cells
from ..inputs import Column, Outcome, Rows, hard_labels, read_outcome
from .constants import CONFIDENCE
from .estimators import Design
from .estimators.errors import auc, calibration_error, error_rates
from .estimators.gap import plain_gap
from .figures import Record

_FEW_CLASSES = 10  # among more, a sample may well miss a label on each side


def overall(rows: Rows, design: Design, outcome: Outcome) -> dict[str, Any]:
    if not outcome.labels:
        truth = read_outcome(rows.columns["y"], "mean").values
        if len(truth) > 1:
            raise ValueError(f"y must be one value per row, but has {len(truth)} columns.")
        return {"rmse": math.sqrt(np.average(np.square(outcome.values - truth)[0], weights=rows.weight))}
    predicted, truth = hard_labels(rows.columns["y_pred"]), hard_labels(rows.columns["y"])
    (labels, stratum), decisions = np.unique(truth, return_inverse=True), np.unique(predicted)
    ours, theirs = set(decisions.tolist()), set(labels.tolist())
    # With few classes, each holding a label that the other lacks is a shifted coding, not the luck of the sample.
    shifted = ours - theirs and theirs - ours and 1 < len(theirs) <= _FEW_CLASSES
    if shifted or (predicted.dtype.kind == "U") != (truth.dtype.kind == "U"):
        raise ValueError(f"y and y_pred are coded differently: {labels[:5].tolist()} and {decisions[:5].tolist()}.")
    check_cells(len(design.groups), len(outcome.values), len(labels))
    return {
        "accuracy": float(np.average(predicted == truth, weights=rows.weight)),
        "delta_eo": plain_gap(design, outcome.values, stratum),
    }


def by_group(rows: Rows, design: Design, decided: np.ndarray, favourable: Any) -> list[Record]:
    """Positive means favourable, in the decisions and in `y`."""
    deserved = hard_labels(rows.columns["y"]) == favourable
    records: list[Record] = [
        {
            "tpr": true and true.value,
            "tpr_interval": true and true.interval,
            "fpr": false and false.value,
            "fpr_interval": false and false.interval,
        }
        for false, true in error_rates(design, decided, deserved, CONFIDENCE)
    ]
    if "scores" in rows.columns:
        scores, are_probabilities = _toward(decided, rows.columns["scores"])
        for number, record in zip(np.argsort(design.groups), records, strict=True):
            own = design.group == number
            given = scores[design.order[own]], deserved[design.order[own]], design.weight[own]
            record |= {
                "auc": auc(*given),
                "calibration_error": calibration_error(*given) if are_probabilities else None,
            }
    return records


def _toward(decided: np.ndarray, columns: list[Column]) -> tuple[np.ndarray, bool]:
    """Scores that rise toward the favourable decision, whichever label they were for, and if they are probabilities."""
    if len(columns) > 1 or columns[0].values.dtype.kind == "U":
        received = f"has {len(columns)} columns" if len(columns) > 1 else "holds text"
        raise ValueError(f"scores must be one number per row, but {received}. Pass the favourable label's probability.")
    scores = columns[0].values.astype(np.float64)
    are_probabilities = bool(scores.min() >= 0 and scores.max() <= 1)
    if 0 < decided.mean() < 1 and np.median(scores[decided]) < np.median(scores[~decided]):
        scores = 1 - scores if are_probabilities else -scores
    return scores, are_probabilities
