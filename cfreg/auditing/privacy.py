"""What must not be filed: the groups or outcomes of a few people, and values that are one person's."""

import math
from typing import Any

import numpy as np

from ..data.ranks import FEWEST_SHOWN
from .figures import Figures, Record
from .labels import apart, spans, unnamed
from .verdict import Judge

_AGAINST_THE_REFERENCE = ("adjusted_rate", "reference_rate", "difference", "ratio")


def withheld(audit: Figures, judge: Judge | None) -> dict[str, Any]:
    """The fields of the audit that change. A figure that is left out becomes NaN, and its interval None."""
    sizes = {record["group"]: record["rows"] for record in audit.by_group}
    rows = np.array([sizes.get(group, audit.rows) for group in audit.groups])
    small = (rows < FEWEST_SHOWN) | (judge.small() if judge else False)
    names = dict(zip(audit.groups, unnamed(audit.groups, small), strict=True))
    theirs = judge.coverage.rows[judge.reference] if judge else rows  # the reference's rows beside each group
    judge = judge and judge.withheld()

    def groups(records: list[Record]) -> list[Record]:
        each = zip(records, theirs * ~small[judge.reference] if judge else theirs, small, strict=False)
        return [_group(record, met, few) | {"group": names[record["group"]]} for record, met, few in each]

    cutoffs = [record["cutoff"] for record in audit.by_cutoff]
    rounded = dict(zip(cutoffs, map(float, apart(cutoffs)), strict=True))
    extremes = dict.fromkeys(("plug_in", "delta_dp") if small.any() else (), math.nan)  # they may be a small group's
    overlap = np.array(audit.overlap)
    return extremes | {
        "_judge": judge,
        "unknown_rate": math.nan if 0 < audit.unknown_rows < FEWEST_SHOWN else audit.unknown_rate,
        "groups": list(names.values()),
        "reference": names.get(audit.reference),
        "caveats": audit.caveats if not small.any() else judge.caveats() if judge else [],
        "by_group": groups(audit.by_group),
        "by_label": [record | {"by_group": groups(record["by_group"])} for record in audit.by_label],
        "by_cutoff": [r | {"by_group": groups(r["by_group"]), "cutoff": rounded[r["cutoff"]]} for r in audit.by_cutoff],
        "worst": rounded.get(audit.worst, audit.worst),
        "strata": [found for record in audit.strata if (found := _stratum(record, names, audit.decisions))["rows"]],
        "overlap": (overlap * (overlap * rows[:, None] > FEWEST_SHOWN - 0.5)).tolist(),
    }


def _group(record: Record, references_rows: float, small: bool) -> Record:
    rows, hidden = 0 if small else record["rows"], list[str]()
    positives = record.get("positives", rows / 2)
    if min(rows * record["coverage"], references_rows) < FEWEST_SHOWN - 0.5:
        hidden += _AGAINST_THE_REFERENCE
    if rows < FEWEST_SHOWN:
        hidden += ["rate", "rmse"]
    for rate, count in (("tpr", positives), ("fpr", rows - positives)):
        if 0 < count < FEWEST_SHOWN or rows < FEWEST_SHOWN:
            hidden += [rate, "positives", "auc", "calibration_error"]
    # That an error rate does not exist would tell a small group's labels.
    hidden = [key for key in hidden if record.get(key) is not None or (key in ("tpr", "fpr") and "positives" in record)]
    intervals = [f"{key}_interval" for key in hidden if f"{key}_interval" in record]
    return record | dict.fromkeys(hidden, math.nan) | dict.fromkeys(intervals)


def _stratum(record: Record, names: dict[Any, Any], decisions: list[Any]) -> Record:
    """A small cell is shown as an empty one is, and its rows leave the stratum's count."""
    shown = {group for group in names if record[f"rows {group}"] >= FEWEST_SHOWN}
    shown -= set(record.get("few_clusters", ()))
    found = {key: value for key, value in record.items() if not key.startswith(("rows ", "rate ", "mean ", "few_"))}
    kind, ends = "rate" if decisions else "mean", [f": {d}" for d in decisions] if len(decisions) > 1 else [""]
    for group, name in names.items():
        found[f"rows {name}"] = record[f"rows {group}"] if group in shown else 0
        found |= {f"{kind} {name}{end}": record[f"{kind} {group}{end}"] if group in shown else math.nan for end in ends}
    if any(record[f"rows {group}"] for group in names.keys() - shown) or not shown:
        found["rows"] = sum(record[f"rows {group}"] for group in shown)
        found["share"] = record["share"] * found["rows"] / max(record["rows"], 1)
        if not {record["higher"], record["lower"]} <= shown:
            found |= {"gap": math.nan, "margin": math.nan, "higher": None, "lower": None}
    if "span" in record:
        low, found["median"], high = record["span"]
        found["stratum"] = spans(np.array([low]), np.array([high]))[0]
    return found
