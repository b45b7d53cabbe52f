"""What release 2 stored of audits and repairs, brought to today's records. Nothing else knows the old shapes."""

from typing import Any

import numpy as np

from .records import flatten

Saved = dict[str, Any]


def audit(old: Saved) -> Saved:
    """From an audit's attributes. Release 1's lack the judge, as do those in a saved repair."""
    found, judge = flatten(old | {"_judge": None}), old.get("_judge")
    for record in found["strata"]:
        if "median" in record:  # its values are single people's, so pages get them to two digits
            low, _, high = record["stratum"].partition(" to ")
            record["span"] = flatten(tuple(float(f"{float(v):.2g}") for v in (low, record["median"], high or low)))
    return found | {"$kind": "Audit", "_judge": judge and _judge(judge, old)}


def _judge(judge: Any, audit: Saved) -> Saved:
    """It knew only how much of each group met any other, and took the counted decision as the favourable one."""
    bounds = judge.parts[0]
    share = bounds.coverage[:, None] * ~np.isnan(bounds.pairs.rate)
    sizes = np.array([record["rows"] for record in audit["by_group"]])
    coverage = {"share": share, "expected": share, "rows": np.where(np.eye(len(share)), 1, share) * sizes[:, None]}
    return {
        "$kind": "Judge",
        **flatten(vars(judge)),
        "coverage": {"$kind": "Coverage", **coverage, "overall": audit["coverage"]},
        "counted": [] if audit["favourable"] is None else [audit["favourable"]],
        "continuous": bool(audit["continuous"]),
    }


def repair(old: Saved) -> Saved:
    """From format 1."""
    correction, record = old["correction"], _untagged(old["record"])
    flat = {"$kind": "Record", **flatten(record), "before": audit(record["before"]), "after": audit(record["after"])}
    for name in ("check", "fairest"):
        flat[name] |= {"$kind": "Check", "limits": {"$kind": "Limits", **record[name]["limits"]}}
    rows, encodings = record["fitting_rows"], []
    for name, text, knots, scores, levels, gaps in correction["encodings"]:
        # It kept no shares, but each level had 20 rows, and the knots spanned all of a complete column.
        present = 0.99 * (not gaps and bool(len(knots) or levels))
        familiar = 10 * len(levels) / rows if levels else present
        encodings.append([name, text, knots, scores, levels, gaps, False, present, familiar])
    # Logits that spread this far cannot nearly all lie between 0 and 1.
    spread = correction["from_logits"] and correction["deviation"] > 0.6
    return {
        "correction": correction | {"encodings": encodings, "bands": [[0.0, 1.0, 0.0, 0.4 * spread]]},
        "record": flat,
    }


def _untagged(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, *items = value
    if kind == "dict":
        return {_untagged(key): _untagged(item) for key, item in items}
    return (list if kind == "list" else tuple)(map(_untagged, items))
