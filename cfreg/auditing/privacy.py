"""An audit's figures as a page or a saved repair may hold them. `may_show` decides, and this applies it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.anonymity import may_show
from ..data.labels import apart, spans
from .figures import Figures, Record
from .verdict import Judge

_AGAINST_THE_REFERENCE = ("adjusted_rate", "reference_rate", "difference", "ratio")
_OF_EVERYONE = ("gap", "p_value", "noise_floor", "rate", "accuracy", "rmse", "outcome_deviation")
_OF_THE_TRUTH = ("tpr", "fpr", "positives", "auc", "calibration_error", "rmse")


def withheld(audit: Figures, judge: Judge | None, beside: Iterable[Figures] = ()) -> dict[str, Any]:
    """The fields of the audit that change. A figure that is left out becomes NaN, and its interval None.

    `beside` are the audits of the other attributes, whose tables give each stratum's total.
    """
    sizes = {record["group"]: record["rows"] for record in audit.by_group}
    rows = np.array([sizes.get(group, audit.rows) for group in audit.groups])
    small = ~may_show(rows) | (judge.small() if judge else False)
    compared = ~judge.unshown()[judge.reference] if judge else ~small
    judge = judge and judge.withheld()

    def part(record: Record) -> Record:
        """Of the audit, or of one label or cut-off. A group that is not shown may be the highest or the lowest."""
        hidden = ["plug_in", "delta_dp"] if small.any() else []
        hidden += ["delta_eo"] if any(map(_few_labelled, record["by_group"], small)) else []
        hidden += _OF_EVERYONE if small.all() else ()
        found: Record = {key: math.nan for key in hidden if record.get(key) is not None}
        found |= {"interval": (math.nan, math.nan)} if small.all() else {}
        return found | {"by_group": [_group(*each) for each in zip(record["by_group"], compared, small, strict=False)]}

    cutoffs = [record["cutoff"] for record in audit.by_cutoff]
    rounded = dict(zip(cutoffs, map(float, apart(cutoffs)), strict=True))
    people = rows * (audit.clusters or audit.rows) / audit.rows
    overlap = np.array(audit.overlap).reshape(len(rows), -1)
    return {
        "_judge": judge,
        "unknown_rate": audit.unknown_rate if may_show(audit.unknown_rows or math.inf) else math.nan,
        **part(vars(audit)),
        "by_label": [record | part(record) for record in audit.by_label],
        "by_cutoff": [record | part(record) | {"cutoff": rounded[record["cutoff"]]} for record in audit.by_cutoff],
        "worst": rounded.get(audit.worst, audit.worst),
        "strata": _strata(audit, list(beside)),
        "overlap": (overlap * may_show(overlap * people[:, None], (1,))).tolist() if audit.overlap else [],
    }


def _few_labelled(record: Record, small: bool) -> bool:
    """An audit from before cfreg 0.4 does not say, but has the counts."""
    counts = (positives := record.get("positives", 0)), record["rows"] - positives
    return small or record.get("few_labelled", not all(may_show(count or math.inf) for count in counts))


def _group(record: Record, compared: bool, small: bool) -> Record:
    """One error rate gives the other, since the group's overall rate is shown."""
    figures = (*(("rate",) if small else ()), *(() if compared else _AGAINST_THE_REFERENCE))
    hidden = [key for key in figures if record.get(key) is not None]
    if _few_labelled(record, small):
        hidden += [key for key in _OF_THE_TRUTH if record.get(key) is not None]
        hidden += ["tpr", "fpr"] if "positives" in record else []  # That one does not exist would tell the labels too.
    intervals = [f"{key}_interval" for key in hidden if f"{key}_interval" in record]
    return record | dict.fromkeys(hidden, math.nan) | dict.fromkeys(intervals)


def _strata(audit: Figures, beside: list[Figures]) -> list[Record]:
    tables: dict[tuple[str, bool], list[Record]] = {}
    for record in audit.strata:
        tables.setdefault((record["variable"], "median" in record), []).append(record)
    totals: dict[tuple[str, Any], int] = {}
    for record in (record for other in beside for record in other.strata):
        key = record["variable"], record["stratum"]
        totals[key] = max(totals.get(key, 0), record["rows"])
    found = []
    for records in tables.values():
        people = [
            [1 if group in r.get("few_clusters", ()) else r[f"rows {group}"] for group in audit.groups]
            + [max(totals.get((r["variable"], r["stratum"]), 0) - r["rows"], 0)]  # those whose group is unknown
            for r in records
        ]
        shown = may_show(np.array(people), (0, 1) if beside else (0,), overlapping=bool(audit.clusters))[:, :-1]
        found += [_stratum(record, audit, own) for record, own in zip(records, shown, strict=True) if own.any()]
    return found


def _stratum(record: Record, audit: Figures, shown: np.ndarray) -> Record:
    """A hidden cell is shown as an empty one is, and its rows leave the stratum's count."""
    found = {key: value for key, value in record.items() if key != "few_clusters"}
    kind, several = "rate" if audit.decisions else "mean", len(audit.decisions) > 1
    for group in (group for group, own in zip(audit.groups, shown, strict=True) if not own and record[f"rows {group}"]):
        rates = [f"{kind} {group}: {decision}" for decision in audit.decisions] if several else [f"{kind} {group}"]
        found |= dict.fromkeys(rates, math.nan) | {f"rows {group}": 0}
        found |= {"gap": math.nan, "margin": math.nan, "higher": None, "lower": None}
        found["rows"] = sum(found[f"rows {each}"] for each in audit.groups)
        found["share"] = record["share"] * found["rows"] / max(record["rows"], 1)
    if "span" in record:
        low, found["median"], high = record["span"]
        found["stratum"] = spans(np.array([low]), np.array([high]))[0]
    return found
