"""`audit`, the function that users call."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data import ColumnChoice, Declared, Probabilities, Reading
from ..data.each import attributes
from . import counts, engines, recoding, validity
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
    """Estimate how far a model's decisions depend on `s` given `f`, overall and for each group.

    Use rows that played no part in training or choosing the model. Each column argument has one value for each of the
    n rows, and may be a tensor, an array, a list, a Series or a table.

    Args:
        y_pred: (n,) hard decisions, unless `target` or `threshold` says otherwise.
        f: The fair variables: one column, a table or dict of columns, or None for demographic parity.
        s: The groups: one column, several for their intersections, or an `Each`, `Quantity`, `Indicators` or
            `Probabilities`. A row whose group is missing is counted, and left out of the gap.
        y: The true labels, for the accuracy and each group's error rates. A regression gets the RMSE.
            A row whose label is missing is left out of those figures alone.
        sample_weight: (n,) weights. Rows with a weight of 0 are ignored. A larger weight is not more evidence.
        target: "decision"; "score" for (n,) scores, which are judged at 19 cut-offs; "labels" for (n, labels)
            yes-or-no decisions; or "mean" for (n,) regression outputs.
        categorical: The names or positions of columns of `f` that are categories whatever their dtype, or True for all.
        continuous: The same for quantities. Otherwise floats and dates are continuous, and all else is categorical.
        seed: It fixes the folds, the permutations and the models, and so the whole result.
        reference: The group that the others are compared with, by default the largest. It is a tuple for several
            columns, and a dict by attribute under `Each`.
        favourable: The label of the good decision, or a list of several. For a score, 1 is above the cut-off.
            Without it, a ratio must hold for both of two decisions, and cannot be checked for text or more classes.
        cluster: (n,) ids, where the rows of one id belong together, as one customer's applications do.
        scores: (n,) probabilities behind the decisions. With `y`, they add each group's AUC and calibration error.
        count: (n,) the number of people that each row stands for.
        data: A table of pandas, Polars, Arrow, DuckDB, Dask or Spark. The column arguments then name its columns.
        threshold: With this, `y_pred` is a score, and the decision is 1 above this value and 0 otherwise.
        y_favourable: The value of `y`, or several, that goes with the good decision, where `y` is coded otherwise.

    Returns:
        The figures. Its `check` compares them with your limits.

    Raises:
        ValueError: The lengths differ, `y_pred` does not suit the target, a named label does not occur, or a column
            of `f` is the decision itself.

    Examples:
        >>> approved = [1, 1, 1, 0] * 250 + [1, 1, 0, 0] * 250
        >>> found = cfreg.audit(approved, f=None, s=["men"] * 1000 + ["women"] * 1000)
        >>> round(found.gap, 2)
        0.25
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
    validity.refuse_outcome_in_f(reading, target)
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
