"""Estimates as plain dicts under the user's labels: one for each group, label, cut-off and stratum."""

import math
from typing import Any

import numpy as np

from ..data import Outcome, Schema
from ..data.anonymity import may_show
from ..data.columns import MISSING
from ..data.labels import joined, spans
from .constants import CONFIDENCE
from .estimators import Design, Findings, shared
from .estimators.cells import Cells
from .estimators.gap import slice_margins
from .figures import Record
from .verdict import Judge

_WITH_LABELS = ("tpr", "tpr_interval", "fpr", "fpr_interval", "auc", "calibration_error", "rmse")


def by_group(judge: Judge, part: int, design: Design, output: int, groups: list[Any], decisions: bool) -> list[Record]:
    bounds, reference, confidence = judge.parts[part], judge.reference, shared(CONFIDENCE, len(judge.parts))
    pairs, sizes = bounds.pairs, design.totals(np.ones(len(design.group)))[np.argsort(design.groups)]
    differences = np.clip(pairs.difference_interval(confidence), *((-1, 1) if decisions else (None, np.inf)))
    ratio, ratios = pairs.ratio, np.array(pairs.ratio_interval(confidence))
    differences[:, reference, reference], ratios[:, reference, reference] = 0, 1
    records = []
    for number, (rows, rate) in enumerate(zip(sizes.tolist(), bounds.raw[:, output].tolist(), strict=True)):
        met = pairs.met[number].any() if number == reference else pairs.met[number, reference]
        own, theirs = pairs.rate[number, reference].item(), pairs.rate[reference, number].item()
        has_ratio = met and not judge.no_ratio and not math.isnan(ratio[number, reference])
        records.append(
            {
                "group": groups[number],
                "rows": round(rows),
                "coverage": judge.coverage.share[number, reference].item(),
                "rate": None if math.isnan(rate) else rate,
                "adjusted_rate": own if met else None,
                "reference_rate": theirs if met else None,
                "difference": own - theirs if met else None,
                "difference_interval": tuple(differences[:, number, reference].tolist()) if met else None,
                "ratio": ratio[number, reference].item() if has_ratio and theirs > 0 else None,
                "ratio_interval": tuple(ratios[:, number, reference].tolist()) if has_ratio else None,
                **dict.fromkeys(_WITH_LABELS),
            }
        )
    return records


def by_part(judge: Judge, design: Design, outcome: Outcome) -> list[Record]:
    """One record for each label or cut-off."""
    gap, nothing = judge.gap, (math.nan, math.nan)
    band = gap.band(CONFIDENCE) if gap else [nothing] * len(judge.parts)
    return [
        {
            outcome.each: name,
            "rate": float(np.average(values[design.order], weights=design.mass)),
            "gap": part.gap.value if part.gap else math.nan,
            "interval": interval,
            "plug_in": part.gap.uncorrected if part.gap else math.nan,
        }
        for name, values, part, interval in zip(outcome.names, outcome.values, judge.parts, band, strict=True)
    ]


def by_stratum(
    findings: Findings, design: Design, schema: Schema, groups: list[Any], decisions: list[Any]
) -> list[Record]:
    records = []
    if schema.categorical or not findings.curves:
        variable = ", ".join(field.name or field.title for field in schema.categorical)
        found = _slices(
            findings.strata, design.people_in(design.stratum, len(design.strata)), design, groups, decisions
        )
        records += [
            {"variable": variable, "stratum": label, **found[ours]}
            for label, ours in zip(joined(schema.strata.labels()), np.argsort(design.strata), strict=True)
        ]
    for field, curve in zip(schema.continuous, findings.curves, strict=False):
        found = _slices(curve.cells, curve.people, design, groups, decisions)
        for at, (label, record) in enumerate(zip(spans(curve.low, curve.high), found, strict=True)):
            place = {"median": curve.middle[at].item(), "span": tuple(curve.spans[at].tolist())}
            if curve.low[at] != MISSING:  # Those rows are in the table of strata.
                records.append({"variable": field.name or field.title, "stratum": label, **record, **place})
    return records


def _slices(cells: Cells, people: np.ndarray, design: Design, groups: list[Any], decisions: list[Any]) -> list[Record]:
    order = np.argsort(design.groups)
    rows, present, rates = (array[order] for array in (cells.rows, cells.present, cells.rates))
    at = np.arange(len(cells.share))
    highest, lowest = np.where(present[:, None], rates, -np.inf), np.where(present[:, None], rates, np.inf)
    output = (highest.max(0) - lowest.min(0)).argmax(0)  # the class whose rates differ most
    higher, lower = highest.argmax(0)[output, at], lowest.argmin(0)[output, at]
    gap = np.where(present.sum(0) > 1, cells.gaps(), np.nan)
    names = np.array(groups, object)

    columns: dict[str, np.ndarray] = {
        "rows": rows.sum(0).round().astype(int),
        "share": cells.share,
        "gap": gap,
        "margin": np.where(np.isnan(gap), np.nan, slice_margins(cells, CONFIDENCE)),
        "higher": np.where(gap > 0, names[higher], np.array(None)),
        "lower": np.where(gap > 0, names[lower], np.array(None)),
    }
    if decisions:
        columns["decision"] = np.array(decisions, object)[output]
    for number, group in enumerate(groups):
        columns[f"rows {group}"] = rows[number].round().astype(int)
        known = np.where(present[number], rates[number], np.nan)
        if cells.classes:
            columns |= {f"rate {group}: {decision}": rate for decision, rate in zip(decisions, known, strict=True)}
        else:
            columns[f"{'rate' if decisions else 'mean'} {group}"] = known[0]
    records = [
        dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)
    ]
    for record, few in zip(
        records if design.cluster is not None else (), ((rows > 0) & ~may_show(people[order])).T, strict=False
    ):
        record["few_clusters"] = names[few].tolist()
    return records
