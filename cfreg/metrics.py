"""The paper's plug-in gaps, on hard decisions (or on regression outputs, with `target="mean"`).

Strata that hold a single group are left out and the rest reweighted. With more than two groups a stratum's gap is
its largest between any two, and with more than two classes it is their total variation. These values are biased
upward when strata are small; `cfreg.audit` corrects for that.

`target="labels"` takes a column of decisions for each label, and gives the worst label's gap. `target="score"` takes
scores, and gives the worst gap of 19 cut-offs, from the 5th to the 95th percentile.
"""

import math
from typing import Any, Literal

from .core import Table, check_cells
from .inputs import ColumnChoice, Declared, Rows, encode_strata, paired, read, read_outcome

__all__ = ["delta_cf", "delta_dp", "delta_eo"]

Target = Literal["decision", "score", "labels", "mean"]


def delta_cf(
    y_pred: Any,
    *,
    f: Any,
    s: Any,
    sample_weight: Any = None,
    target: Target = "decision",
    categorical: ColumnChoice = None,
) -> float:
    """Equation 8: the gap between groups within each stratum of a categorical `f`, averaged over the rows.

    Whole-valued floats count as categories, as do the columns named in `categorical`.
    """
    return _gap(read({"y_pred": y_pred, "f": f, "s": s}, sample_weight), "f", target, Declared(categorical))


def delta_dp(y_pred: Any, *, s: Any, sample_weight: Any = None, target: Target = "decision") -> float:
    """Equation 2, demographic parity: the gap between groups overall."""
    return delta_cf(y_pred, f=None, s=s, sample_weight=sample_weight, target=target)


def delta_eo(y_pred: Any, *, y: Any, s: Any, sample_weight: Any = None, target: Target = "decision") -> float:
    """Equation 4, equalized odds: the gap between groups given the true label. Each of several labels has its own."""
    rows = read({"y_pred": y_pred, "y": y, "s": s}, sample_weight)
    if target != "labels":
        return _gap(rows, "y", target, Declared())
    labels = zip(rows.columns["y_pred"], paired(rows.columns["y_pred"], rows.columns["y"]), strict=True)
    each = (rows._replace(columns=rows.columns | {"y_pred": [decided], "y": [truth]}) for decided, truth in labels)
    return max(_gap(label, "y", target, Declared()) for label in each)


def _gap(rows: Rows, given: str, target: str, declared: Declared) -> float:
    outcome = read_outcome(rows.columns["y_pred"], target, rows.weight)
    schema, batch = encode_strata(rows, given, declared)
    check_cells(schema.groups.size, len(outcome.values), schema.strata.size)
    table = Table.of(batch.cells(schema.groups.size, schema.strata.size), outcome.values, batch.weight)
    gap = float(table.gaps(outcome.distance).max())
    if math.isnan(gap):
        cause = "s holds a single group" if schema.groups.size < 2 else f"no stratum of {given} holds two groups of s"
        raise ValueError(f"Nothing to compare: {cause}.")
    return gap
