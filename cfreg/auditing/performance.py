"""What the true labels add to an audit: accuracy and ΔEO, and each group's error rates, AUC and calibration."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..data import Column, Outcome, Rows, hard_labels, paired, read_outcome
from ..gaps import check_cells
from .constants import CONFIDENCE
from .decided import Decided
from .estimators import Design, shared
from .estimators.errors import auc, calibration_error, error_rates
from .estimators.gap import plain_gap
from .figures import Record

_FEW_CLASSES = 10  # among more, a sample may well miss a label on each side


class Served(NamedTuple):
    overall: Record
    by_group: list[Record]


def served(rows: Rows, design: Design, decided: Decided) -> tuple[Record, list[Served]]:
    """The figures of the whole model, and those of each of its parts."""
    parts, each = decided.parts(), decided.outcome.each
    nothing = [Served({}, [])] * len(parts)
    if "y" not in rows.columns:
        return {}, nothing
    truth = rows.columns["y"]
    if not decided.outcome.labels or (each == "cutoff" and len(np.unique(truth[0].values)) > 2):
        squares, known = _squared_errors(rows), design.chances is None
        by_group = np.sqrt(design.means(squares[:, design.order])[np.argsort(design.groups), 0]) if known else []
        served = Served({}, [{"rmse": float(rmse)} for rmse in by_group])
        return {"rmse": math.sqrt(design.people.mean(squares[0]))}, [served] * len(parts)
    found, confidence = [], shared(CONFIDENCE, len(parts))
    for part, columns in zip(parts, _columns(rows, decided), strict=True):
        given, (outcome, output, *_) = rows._replace(columns=rows.columns | columns), part
        overall, known = _overall(given, design, outcome), design.chances is None  # chances may be off given y
        groups = _by_group(given, design, outcome.values[output], outcome.labels[output], confidence) if known else []
        found.append(Served(overall, groups))
    whole = {key: [part.overall[key] for part in found] for key in found[0].overall}
    return {
        key: max(values) if key == "delta_eo" else float(np.mean(values))
        for key, values in whole.items()
        if key == "delta_eo" or each != "cutoff"  # a score has no accuracy until a cut-off is chosen
    }, found


def _columns(rows: Rows, decided: Decided) -> list[dict[str, list[Column]]]:
    """Each label's or cut-off's own `y_pred`, `y` and `scores`."""
    outcome, predicted, truth = decided.outcome, rows.columns.get("y_pred", []), rows.columns["y"]
    if outcome.each == "label":
        return [{"y_pred": [ours], "y": [y]} for ours, y in zip(predicted, paired(predicted, truth), strict=True)]
    if outcome.each == "cutoff":
        y = truth[0]._replace(values=read_outcome(truth, "decision").values[0])
        above = outcome.values == outcome.labels[0]
        return [{"y_pred": [predicted[0]._replace(values=values)], "y": [y], "scores": predicted} for values in above]
    return [{}]


def _squared_errors(rows: Rows) -> np.ndarray:
    outputs, truth = (read_outcome(rows.columns[name], "mean").values for name in ("y_pred", "y"))
    if len(truth) > 1:
        raise ValueError(f"y must be one value per row, but has {len(truth)} columns.")
    return np.square(outputs - truth)


def _overall(rows: Rows, design: Design, outcome: Outcome) -> Record:
    predicted, truth = hard_labels(rows.columns["y_pred"]), hard_labels(rows.columns["y"])
    (labels, stratum), decisions = np.unique(truth, return_inverse=True), np.unique(predicted)
    ours, theirs = set(decisions.tolist()), set(labels.tolist())
    # With few classes, each holding a label that the other lacks is a shifted coding, not the luck of the sample.
    shifted = ours - theirs and theirs - ours and 1 < len(theirs) <= _FEW_CLASSES
    if shifted or (predicted.dtype.kind == "U") != (truth.dtype.kind == "U"):
        raise ValueError(f"y and y_pred are coded differently: {labels[:5].tolist()} and {decisions[:5].tolist()}.")
    check_cells(len(design.groups), len(outcome.values), len(labels))
    found = {"accuracy": design.people.mean(predicted == truth)}
    return found if design.chances is not None else found | {"delta_eo": plain_gap(design, outcome.values, stratum)}


def _by_group(rows: Rows, design: Design, decided: np.ndarray, favourable: Any, confidence: float) -> list[Record]:
    """Positive means favourable, in the decisions and in `y`."""
    deserved = hard_labels(rows.columns["y"]) == favourable
    records: list[Record] = [
        {
            "tpr": true and true.value,
            "tpr_interval": true and true.interval,
            "fpr": false and false.value,
            "fpr_interval": false and false.interval,
        }
        for false, true in error_rates(design, decided, deserved, confidence)
    ]
    for record, count in zip(records, design.totals(deserved[design.order])[np.argsort(design.groups)], strict=True):
        record["positives"] = round(count)
    if "scores" in rows.columns:
        scores, are_probabilities = _toward(decided, rows.columns["scores"])
        for number, record in zip(np.argsort(design.groups), records, strict=True):
            own = design.group == number
            given = scores[design.order[own]], deserved[design.order[own]], design.mass[own]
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
