"""An audit's figures as a page or a saved repair may hold them. `may_show` decides, and this applies it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.anonymity import FEWEST_SHOWN, may_show
from ..data.labels import apart, spans
from .figures import Figures, Record
from .verdict import Judge

_AGAINST_THE_REFERENCE = ("adjusted_rate", "reference_rate", "difference", "ratio")
_OF_THE_TRUTH = ("tpr", "fpr", "positives", "auc", "calibration_error", "rmse")


def withheld(audit: Figures, judge: Judge | None, beside: Iterable[Figures] = ()) -> dict[str, Any]:
    """The fields of the audit that change. A figure that is left out becomes NaN, and its interval None.

    `beside` are the audits of the other attributes, whose tables give each stratum's total.
    """
    sizes = {record["group"]: record["rows"] for record in audit.by_group}
    rows = np.array([sizes.get(group, audit.rows) for group in audit.groups])
    small = ~may_show(rows) | (judge.small() if judge else False)
    if small.all():
        raise ValueError(f"No group has {FEWEST_SHOWN} people, so there is no figure that a page may show.")
    compared = ~judge.unshown()[judge.reference] if judge else ~small
    judge = judge and judge.withheld()

    def groups(records: list[Record]) -> list[Record]:
        return [_group(*each) for each in zip(records, compared, small, strict=False)]

    cutoffs = [record["cutoff"] for record in audit.by_cutoff]
    rounded = dict(zip(cutoffs, map(float, apart(cutoffs)), strict=True))
    by_cutoff = [r | {"by_group": groups(r["by_group"]), "cutoff": rounded[r["cutoff"]]} for r in audit.by_cutoff]
    people = rows * (audit.clusters or audit.rows) / audit.rows
    overlap = np.array(audit.overlap).reshape(len(rows), -1)
    found = {
        "_judge": judge,
        "unknown_rate": audit.unknown_rate if may_show(audit.unknown_rows or math.inf) else math.nan,
        "by_group": groups(audit.by_group),
        "by_label": [record | {"by_group": groups(record["by_group"])} for record in audit.by_label],
        "by_cutoff": by_cutoff,
        "worst": rounded.get(audit.worst, audit.worst),
        "strata": _strata(audit, list(beside)),
        "overlap": (overlap * may_show(overlap * people[:, None], (1,))).tolist() if audit.overlap else [],
    }
    if small.any():  # A small group may be the highest or the lowest.
        found |= dict.fromkeys(("plug_in", "delta_dp"), math.nan)
    return found


def _group(record: Record, compared: bool, small: bool) -> Record:
    """One error rate gives the other, since the group's overall rate is shown."""
    hidden = [*["rate"] * int(small), *_AGAINST_THE_REFERENCE * int(not compared)]
    hidden = [key for key in hidden if record.get(key) is not None]
    positives = record.get("positives", 0)
    if small or record.get(
        "few_labelled", not all(may_show(n or math.inf) for n in (positives, record["rows"] - positives))
    ):
        # That an error rate does not exist would tell the few people's labels too.
        hidden += [
            key
            for key in _OF_THE_TRUTH
            if record.get(key) is not None or key in ("tpr", "fpr") * ("positives" in record)
        ]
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
