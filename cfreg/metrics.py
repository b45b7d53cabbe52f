"""The gaps as they are counted on the rows. Equation numbers are those of Xu et al. (2020).

Strata that hold a single group are left out and the rest reweighted. With more than two groups a stratum's gap is
its largest between any two, and with more than two classes it is their total variation. These values are biased
upward when strata are small; `cfreg.audit` corrects for that.

`target="labels"` takes a column of decisions for each label, and gives the worst label's gap. `target="score"` takes
scores, and gives the worst gap of 19 cut-offs, from the 5th to the 95th percentile. Under `Each`, the gap is the worst
attribute's.
"""

import math
from typing import Any, Literal

from .data import Cohort, Column, ColumnChoice, Declared, encode_strata, paired, read_each, read_outcome
from .data.each import described
from .gaps import CellSums, check_cells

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
    """Return the gap between the groups within each stratum of `f`, averaged over the rows (equation 8).

    Args:
        y_pred: (n,) hard decisions, unless `target` says otherwise.
        f: Categorical fair variables: one column, or several. Whole-valued floats count as categories.
        s: The groups, as in `cfreg.audit`, but not as probabilities.
        sample_weight: (n,) weights.
        target: "decision", "score", "labels" or "mean", as in `cfreg.audit`.
        categorical: The names or positions of columns of `f` whose fractions are categories too, or True for all.

    Raises:
        ValueError: `f` is continuous, or no stratum holds two groups.

    Examples:
        >>> cfreg.metrics.delta_cf([1, 0, 1, 1], f=["a", "a", "b", "b"], s=[0, 1, 0, 1])
        0.5
    """
    cohort = read_each({"y_pred": y_pred, "f": f, "s": s}, sample_weight)
    return _gap(cohort, cohort.everyone.columns["y_pred"], None, target, Declared(categorical))


def delta_dp(y_pred: Any, *, s: Any, sample_weight: Any = None, target: Target = "decision") -> float:
    """Return the gap between the groups overall, which is that of demographic parity (equation 2).

    The arguments and errors are those of `cfreg.metrics.delta_cf`.

    Examples:
        >>> cfreg.metrics.delta_dp([1, 0, 1, 1], s=[0, 1, 0, 1])
        0.5
    """
    return delta_cf(y_pred, f=None, s=s, sample_weight=sample_weight, target=target)


def delta_eo(y_pred: Any, *, y: Any, s: Any, sample_weight: Any = None, target: Target = "decision") -> float:
    """Return the gap between the groups given the true label, which is that of equalized odds (equation 4).

    The other arguments and the errors are those of `cfreg.metrics.delta_cf`.

    Args:
        y: The true labels, in the shape of `y_pred`.

    Examples:
        >>> cfreg.metrics.delta_eo([1, 0, 0, 0], y=[1, 1, 0, 0], s=[0, 1, 0, 1])
        0.5
    """
    cohort = read_each({"y_pred": y_pred, "y": y, "s": s}, sample_weight)
    decided, truth = (cohort.everyone.columns[name] for name in ("y_pred", "y"))
    if target != "labels":
        return _gap(cohort, decided, truth, target, Declared())
    labels = zip(decided, paired(decided, truth), strict=True)
    return max(_gap(cohort, [ours], [theirs], target, Declared()) for ours, theirs in labels)


def _gap(cohort: Cohort, decided: list[Column], y: list[Column] | None, target: str, declared: Declared) -> float:
    """Given y if there is one, and else F."""
    cohort.require_groups()
    outcome, given, gaps = read_outcome(decided, target, cohort.everyone.weight), "y" if y else "f", []
    for name, rows in cohort.attributes.items():
        known = cohort.known(name)
        truth = {"y": [column._replace(values=column.values[known]) for column in y or ()]}
        schema, batch = encode_strata(rows._replace(columns=rows.columns | truth), given, declared)
        check_cells(schema.groups.size, len(outcome.values), schema.strata.size)
        table = CellSums.of(batch.cells(schema.groups.size, schema.strata.size), outcome.values[:, known], batch.weight)
        gaps.append(float(table.gaps(outcome.distance).max()))
        if math.isnan(gaps[-1]):
            s = described(name)
            cause = (
                f"{s} holds a single group"
                if schema.groups.size < 2
                else f"no stratum of {given} holds two groups of {s}"
            )
            raise ValueError(f"Nothing to compare: {cause}.")
    return max(gaps)
