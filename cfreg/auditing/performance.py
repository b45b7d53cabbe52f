"""What the true labels add to an audit: accuracy and ΔEO, and each group's error rates, AUC and calibration."""

import math
from typing import NamedTuple

import numpy as np

from ..data import Column, Rows, hard_labels, paired, read_outcome
from ..data.anonymity import may_show
from ..data.columns import MISSING
from ..data.spelling import is_text
from ..gaps import check_cells
from .constants import CONFIDENCE
from .decided import Decided
from .estimators import Design, shared
from .estimators.errors import auc, calibration_error, error_rates
from .estimators.gap import plain_gap
from .figures import Record

_FEW_CLASSES = 10  # The most classes at which unshared labels show another coding. Among more, a sample may miss some.


class Performance(NamedTuple):
    overall: Record
    by_group: list[Record]


def measure(rows: Rows, design: Design, decided: Decided, brief: bool) -> tuple[Record, list[Performance]]:
    """The figures of the whole model, and then those of each of its parts. A brief audit has none for each cut-off."""
    parts, each, truth = decided.parts(), decided.outcome.each, rows.columns.get("y")
    if not truth or (brief and each):
        return {}, [Performance({}, [])] * len(parts)
    if not all(column.there().any() for column in truth):
        raise ValueError("y is missing in every row. Leave it out.")
    if not decided.outcome.labels or (each == "cutoff" and len(np.unique(truth[0].values[truth[0].there()])) > 2):
        return (found := _squared_errors(rows, design)).overall, [found._replace(overall={})] * len(parts)
    confidence = shared(CONFIDENCE, len(parts))
    each_part = [
        _errors(rows._replace(columns=rows.columns | columns), design, part, confidence)
        for part, columns in zip(parts, _columns(rows, decided), strict=True)
    ]
    whole = {key: [part.overall[key] for part in each_part] for key in each_part[0].overall}
    return {
        key: max(values) if key == "delta_eo" else float(np.mean(values))
        for key, values in whole.items()
        if key == "delta_eo" or each != "cutoff"  # a score has no accuracy until a cut-off is chosen
    }, each_part


def _columns(rows: Rows, decided: Decided) -> list[dict[str, list[Column]]]:
    """Each label's or cut-off's own `y_pred`, `y` and `scores`."""
    outcome, predicted, truth = decided.outcome, rows.columns.get("y_pred", []), rows.columns["y"]
    if outcome.each == "label":
        return [{"y_pred": [ours], "y": [y]} for ours, y in zip(predicted, paired(predicted, truth), strict=True)]
    if outcome.each == "cutoff":
        coded, there = np.full(rows.size, MISSING), truth[0].there()
        coded[there], y = (
            read_outcome([c.take(there) for c in truth], "decision").values[0],
            truth[0]._replace(values=coded),
        )
        above = outcome.values == outcome.labels[0]
        return [{"y_pred": [predicted[0]._replace(values=values)], "y": [y], "scores": predicted} for values in above]
    return [{}]


def _few(design: Design, label: np.ndarray) -> list[bool]:
    """For each group, whether too few of its people have one of the labels for a page to show their errors."""
    people = design.people_in(label, 2)[np.argsort(design.groups)]
    return ((people > 0) & ~may_show(people)).any(1).tolist()


def _squared_errors(rows: Rows, design: Design) -> Performance:
    outputs, truth = (read_outcome(rows.columns[name], "mean").values for name in ("y_pred", "y"))
    if len(truth) > 1:
        raise ValueError(f"y must be one value per row, but has {len(truth)} columns.")
    squares, there = np.square(outputs - truth), rows.columns["y"][0].there()
    overall, design = math.sqrt(design.people.take(there).mean(squares[0, there])), design.take(there[design.order])
    if design.chances is not None:
        return Performance({"rmse": overall}, [])
    each = zip(
        np.sqrt(design.means(squares[:, design.order])[np.argsort(design.groups), 0]).tolist(),
        _few(design, 0 * design.group),
        strict=True,
    )
    return Performance(
        {"rmse": overall}, [{"rmse": None if math.isnan(own) else own, "few_labelled": few} for own, few in each]
    )


def _errors(rows: Rows, design: Design, decided: Decided, confidence: float) -> Performance:
    """Among the rows that have a label. With Probabilities there is only the accuracy, as they may be off given y."""
    (outcome, output, *_), there = decided, rows.columns["y"][0].there()
    predicted, truth, design = (
        hard_labels(rows.columns["y_pred"]),
        hard_labels([c.take(there) for c in rows.columns["y"]]),
        design.take(there[design.order]),
    )
    labels, stratum = np.unique(truth, return_inverse=True)
    _check_coding(labels, np.unique(predicted))
    overall = {"accuracy": design.people.take(there).mean(predicted[there] == truth)}
    if design.chances is not None or not len(design.group):
        return Performance(overall, [])
    check_cells(len(design.groups), len(outcome.values), len(labels))
    stratum = stratum[np.cumsum(there) - 1]  # Rows without a label get any, and the design leaves them out.
    deserved = (labels == outcome.labels[output])[stratum]
    by_group = _by_group(rows, design, outcome.values[output], deserved, confidence)
    return Performance(overall | {"delta_eo": plain_gap(design, outcome.values, stratum)}, by_group)


def _check_coding(labels: np.ndarray, decisions: np.ndarray) -> None:
    ours, theirs = set(decisions.tolist()), set(labels.tolist())
    # With few classes, each holding a label that the other lacks is a shifted coding, not the luck of the sample.
    shifted = ours - theirs and theirs - ours and 1 < len(theirs) <= _FEW_CLASSES
    if shifted or is_text(decisions) != is_text(labels):
        raise ValueError(f"y and y_pred are coded differently: {labels[:5].tolist()} and {decisions[:5].tolist()}.")


def _by_group(rows: Rows, design: Design, decided: np.ndarray, deserved: np.ndarray, confidence: float) -> list[Record]:
    """Positive means favourable, in the decisions and in `y`."""
    records: list[Record] = [
        {
            "tpr": true and true.value,
            "tpr_interval": true and true.interval,
            "fpr": false and false.value,
            "fpr_interval": false and false.interval,
        }
        for false, true in error_rates(design, decided, deserved, confidence)
    ]
    positives = design.totals(deserved[design.order])[np.argsort(design.groups)]
    for record, count, few in zip(records, positives, _few(design, 1 * deserved[design.order]), strict=True):
        record |= {"positives": round(count), "few_labelled": few}
    if "scores" in rows.columns:
        scores, are_probabilities = _toward(decided, rows.columns["scores"])
        for number, record in zip(np.argsort(design.groups), records, strict=True):
            own = design.group == number
            given = scores[design.order[own]], deserved[design.order[own]], design.mass[own]
            record |= (
                {}
                if not own.any()
                else {
                    "auc": auc(*given),
                    "calibration_error": calibration_error(*given) if are_probabilities else None,
                }
            )
    return records


def _toward(decided: np.ndarray, columns: list[Column]) -> tuple[np.ndarray, bool]:
    """Scores that rise toward the favourable decision, whichever label they were for, and if they are probabilities."""
    if len(columns) > 1 or columns[0].text:
        received = f"has {len(columns)} columns" if len(columns) > 1 else "holds text"
        raise ValueError(f"scores must be one number per row, but {received}. Pass the favourable label's probability.")
    scores = columns[0].values.astype(np.float64)
    are_probabilities = bool(scores.min() >= 0 and scores.max() <= 1)
    if 0 < decided.mean() < 1 and np.median(scores[decided]) < np.median(scores[~decided]):
        scores = 1 - scores if are_probabilities else -scores
    return scores, are_probabilities
