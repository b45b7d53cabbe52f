"""`audit`: from the user's columns to an `Audit` under the user's labels."""

import math
from importlib.metadata import version
from typing import Any

import numpy as np

from .._version import __version__
from ..gaps import Table, check_cells, largest_gap
from ..inputs import Batch, Column, ColumnChoice, Declared, Rows, Schema, encode_all, hard_labels, read, read_outcome
from . import categorical as by_strata
from . import continuous as by_models
from .estimate import Z95, Cells, Findings, Sample, two_largest
from .learners import Features
from .result import Audit

MAX_SCORES = 100_000_000  # rows × groups × classes, with a continuous F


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
) -> Audit:
    """Estimate how far any model's decisions depend on `s` given `f`, with an interval and a test.

    Use rows that the model was not trained on.

    Args:
        y_pred: Hard decisions, one per row; or regression outputs with `target="mean"`.
        f: The fair variables: categorical, continuous, mixed, or None for demographic parity.
        s: The groups. Several columns mean their intersections.
        y: The true labels, to report accuracy and ΔEO (for regression, the RMSE) as well.
        sample_weight: Importance weights. Rows of weight 0 are ignored; a weight does not count as more rows.
        categorical: Columns of `f` that are categories whatever their dtype, by name or position, or True for all.
        continuous: The same for quantities.
        seed: Fixes the folds, permutations and models, and so the whole report.
    """
    rows = read({"y_pred": y_pred, "f": f, "s": s} | ({} if y is None else {"y": y}), sample_weight)
    if target == "mean" and len(rows.columns["y_pred"]) > 1:
        raise ValueError(f"y_pred has {len(rows.columns['y_pred'])} columns. Audit one regression output at a time.")
    outcome = read_outcome(rows.columns["y_pred"], target)
    schema, batch = encode_for_audit(rows, Declared(categorical, continuous))
    check_cells(schema.groups.size, len(outcome.values), schema.strata.size)
    if schema.continuous and schema.groups.size * outcome.values.size > MAX_SCORES:
        raise ValueError(f"With a continuous f, rows × groups × classes is limited to {MAX_SCORES:,}. Audit a sample.")
    performance = {} if y is None else _performance(rows, batch, schema, outcome.values, outcome.classes, target)

    sample, generator = Sample.of(schema, batch, outcome), np.random.default_rng(seed)
    if schema.continuous and schema.groups.size > 1:
        findings = by_models.estimate(sample, Features(sample.batch, schema.strata.members[sample.strata]), generator)
    else:
        findings = by_strata.estimate(sample, generator)

    groups = [_label(labels) for labels in schema.groups.labels()]
    return Audit(
        gap=findings.gap,
        interval=(findings.low, findings.high),
        p_value=findings.p_value,
        coverage=findings.coverage,
        plug_in=findings.plug_in,
        noise_floor=findings.noise_floor,
        delta_dp=_plain_gap(batch, outcome.values, outcome.classes, schema, np.zeros(len(batch), int)),
        **performance,
        rows=rows.size,
        target=target,
        decisions=outcome.labels,
        outcome_deviation=float(sample.outcome.std()),
        sensitive=[field.name or field.title for field in schema.s],
        categorical=[field.name or field.title for field in schema.categorical],
        continuous=[field.name or field.title for field in schema.continuous],
        groups=groups,
        strata=_strata(findings, sample, schema, groups, outcome.labels),
        overlap=findings.overlap[np.argsort(sample.groups)].tolist(),
        seed=int(seed),
        versions={"cfreg": __version__, "numpy": np.__version__, "scikit-learn": version("scikit-learn")},
    )


def encode_for_audit(rows: Rows, declared: Declared) -> tuple[Schema, Batch]:
    """With all rows in view, a float column of two whole values is plainly a label, and gets the exact method."""

    def is_label(column: Column) -> bool:
        values = column.values
        return values.dtype.kind == "f" and column.whole() and bool(np.isin(values, (values.min(), values.max())).all())

    f = [
        column._replace(typed_category=True) if rows.size and is_label(column) else column
        for column in rows.columns["f"]
    ]
    return encode_all(rows._replace(columns=rows.columns | {"f": f}), declared)


def _plain_gap(batch: Batch, outcome: np.ndarray, classes: bool, schema: Schema, stratum: np.ndarray) -> float:
    given = Batch(batch.group, stratum, batch.continuous)
    check_cells(schema.groups.size, len(outcome), stratum.max() + 1)
    return Table.of(given, outcome, batch.weight, schema.groups.size, stratum.max() + 1).gap(classes)


def _performance(
    rows: Rows, batch: Batch, schema: Schema, outcome: np.ndarray, classes: bool, target: str
) -> dict[str, Any]:
    if target == "mean":
        truth = read_outcome(rows.columns["y"], target).values
        if len(truth) > 1:
            raise ValueError(f"y must be one value per row, but has {len(truth)} columns.")
        return {"rmse": math.sqrt(np.average(np.square(outcome - truth)[0], weights=batch.weight))}
    predicted, truth = hard_labels(rows.columns["y_pred"]), hard_labels(rows.columns["y"])
    (labels, stratum), decisions = np.unique(truth, return_inverse=True), np.unique(predicted)
    ours, theirs = set(decisions.tolist()), set(labels.tolist())
    # With few classes, each holding a label that the other lacks is a shifted coding, not the luck of the sample.
    shifted = ours - theirs and theirs - ours and 1 < len(theirs) <= 10
    if shifted or (predicted.dtype.kind == "U") != (truth.dtype.kind == "U"):
        raise ValueError(f"y and y_pred are coded differently: {labels[:5].tolist()} and {decisions[:5].tolist()}.")
    return {
        "accuracy": float(np.average(predicted == truth, weights=batch.weight)),
        "delta_eo": _plain_gap(batch, outcome, classes, schema, stratum),
    }


def _label(labels: tuple[Any, ...]) -> Any:
    """A single column's label as it is; those of several joined."""
    return labels[0] if len(labels) == 1 else ", ".join(map(str, labels)) or "all"


def _strata(
    findings: Findings, sample: Sample, schema: Schema, groups: list[Any], decisions: list[Any]
) -> list[dict[str, Any]]:
    by_group, records = np.argsort(sample.groups), []
    if schema.categorical or not findings.curves:
        variable = ", ".join(field.name or field.title for field in schema.categorical)
        found, labels = _records(findings.strata, by_group, groups, decisions), schema.strata.labels()
        records += [
            {"variable": variable, "stratum": _label(labels[number]), **found[ours]}
            for number, ours in enumerate(np.argsort(sample.strata))
        ]
    for field, curve in zip(schema.continuous, findings.curves, strict=False):
        found = _records(curve.cells, by_group, groups, decisions)
        for low, high, middle, record in zip(curve.low, curve.high, curve.middle, found, strict=True):
            span = f"{low:.6g}" if low == high else f"{low:.6g} to {high:.6g}"
            records.append({"variable": field.name or field.title, "stratum": span, **record, "median": float(middle)})
    return records


def _records(cells: Cells, by_group: np.ndarray, groups: list[Any], decisions: list[Any]) -> list[dict[str, Any]]:
    rows, present, rates, variance = (
        array[by_group] for array in (cells.rows, cells.present, cells.rates, cells.variance)
    )
    at, classes = np.arange(len(cells.share)), len(decisions) > 1
    highest, lowest = np.where(present[:, None], rates, -np.inf), np.where(present[:, None], rates, np.inf)
    output = (highest.max(0) - lowest.min(0)).argmax(0)  # the class whose rates differ most
    higher, lower = highest.argmax(0)[output, at], lowest.argmin(0)[output, at]
    gap = np.where(present.sum(0) > 1, largest_gap(rates, present, classes), np.nan)
    margin = Z95 * np.sqrt(two_largest(variance, present))
    names = np.array(groups, object)

    columns: dict[str, np.ndarray] = {
        "rows": rows.sum(0).astype(int),
        "share": cells.share,
        "gap": gap,
        "margin": np.where(np.isnan(gap), np.nan, margin),
        "higher": np.where(gap > 0, names[higher], np.array(None)),
        "lower": np.where(gap > 0, names[lower], np.array(None)),
    }
    if decisions:
        columns["decision"] = np.array(decisions, object)[output]
    for number, group in enumerate(groups):
        columns[f"rows {group}"] = rows[number].astype(int)
        known = np.where(present[number], rates[number], np.nan)
        if classes:
            columns |= {f"rate {group}: {decision}": rate for decision, rate in zip(decisions, known, strict=True)}
        else:
            columns[f"{'rate' if decisions else 'mean'} {group}"] = known[0]
    return [
        dict(zip(columns, values, strict=True)) for values in zip(*(c.tolist() for c in columns.values()), strict=True)
    ]
