"""`audit`, the function that users call."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data import ColumnChoice, Declared, Probabilities, Reading
from ..data.each import attributes
from . import counts, doubts, engines, recoding
from .auditor import Auditor
from .constants import SCORE_LIKE
from .result import Audit


def audit(
    y_pred: Any,
    *,
    f: Any,
    s: Any,
    y: Any = None,
    sample_weight: Any = None,
    target: str = "decision",
    categorical: ColumnChoice = None,
    continuous: ColumnChoice = None,
    seed: int = 0,
    reference: Any = None,
    favourable: Any = None,
    cluster: Any = None,
    scores: Any = None,
    count: Any = None,
    data: Any = None,
    threshold: float | None = None,
    y_favourable: Any = None,
) -> Audit:
    """Estimate how far any model's decisions depend on `s` given `f`, overall and for each group.

    Use rows that the model was not trained on. `.check(...)` holds the result against limits.

    Args:
        y_pred: Hard decisions, one per row, unless `target` says otherwise.
        f: The fair variables: categorical, continuous, mixed, or None for demographic parity.
        s: The groups. Several columns mean their intersections, and `cfreg.Each` judges each on its own. A row whose
            group is missing is counted, and left out of the gap. `cfreg.Probabilities` gives each row's chances.
        y: The true labels, to report accuracy, ΔEO and each group's error rates (for regression, the RMSE) as well.
            A row whose label is missing is left out of those figures alone.
        sample_weight: Importance weights. Rows of weight 0 are ignored; a weight does not count as more rows.
        target: "score" for scores, judged at 19 cut-offs; "labels" for a column of yes-or-no decisions for each label;
            "mean" for regression outputs. The gap of the first two is the worst cut-off's or label's.
        categorical: Columns of `f` that are categories whatever their dtype, by name or position, or True for all.
        continuous: The same for quantities.
        seed: Fixes the folds, permutations and models, and so the whole report.
        reference: The group that the others are set against; by default the largest. For several columns, a tuple;
            under `Each`, a dict by attribute.
        favourable: The label of the good decision, or a list of several; for a score, 1 is above the cut-off and 0 is
            not. Without it a ratio must hold for both of two decisions, and cannot be checked if the labels are text,
            or more than two.
        cluster: One id per row, where rows of one id (a customer's applications) are not independent.
        scores: The probabilities behind the decisions. With `y`, they add each group's AUC and calibration error.
        count: The number of people that each row stands for.
        data: A table of pandas, Polars, Arrow, DuckDB, Dask or Spark. The arguments above then name its columns.
        threshold: `y_pred` is a score, and the decision is 1 above this value and 0 otherwise.
        y_favourable: The value of `y`, or several, that goes with the good decision, where `y` is coded otherwise.
    """
    if scores is not None and (y is None or target != "decision"):
        raise ValueError('scores give each group\'s AUC and calibration error, which need y and target="decision".')
    if scores is not None and any(isinstance(groups, Probabilities) for groups in attributes(s).values()):
        raise ValueError(
            "scores give each group's AUC and calibration error, which need known groups, not Probabilities."
        )
    if count is not None and cluster is not None:
        raise ValueError("count stands for different people, and cluster for rows that belong together. Give one.")
    favourable, y_favourable = recoding.listed(favourable), recoding.listed(y_favourable)
    recoding.check(target, threshold, favourable, y_favourable, y)
    optional = {"y": y, "cluster": cluster, "scores": scores, "count": count, "sample_weight": sample_weight}
    given = {"y_pred": y_pred, "f": f, "s": s} | {name: value for name, value in optional.items() if value is not None}
    declared = Declared(categorical, continuous)
    if data is None:
        reading = Reading.of(given, declared, favourable=favourable, reference=reference)
        if threshold is not None:
            reading = reading.with_columns(y_pred=recoding.above(reading.rows.columns["y_pred"], threshold))
    else:
        reading = engines.read(
            data, given, target, threshold, declared, seed, favourable=favourable, reference=reference
        )
    if "count" in reading.rows.columns:
        reading = counts.counted(reading, seed)
    about = _about(reading, y_favourable)
    reading = recoding.recoded(reading, target, y_favourable)
    doubts.refuse_outcome_in_f(reading, target)
    column = reading.rows.columns["y_pred"][0]
    numbers = target == "decision" and not (column.text or column.typed_category)
    if numbers and (classes := len(np.unique(column.values))) >= SCORE_LIKE:
        note = f'The {classes} numbers were read as classes. If they are a score, pass target="score".'
        reading = replace(reading, notes=(*reading.notes, note))
    return Auditor(reading, target, seed).require_two_groups().audit()._described(about)


def _about(reading: Reading, y_favourable: Any) -> dict[str, str]:
    """The columns that have names."""
    roles = {"y_pred": "Outcome", "y": "Truth", "scores": "Scores", "count": "People in a row"}
    names = {role: [c.name for c in reading.rows.columns.get(role, ()) if isinstance(c.name, str)] for role in roles}
    found = {title: ", ".join(names[role]) for role, title in roles.items() if names[role]}
    if y_favourable is not None:
        found["Good truth"] = ", ".join(map(str, np.atleast_1d(np.array(y_favourable, object))))
    return found
