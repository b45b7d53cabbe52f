"""What release 2 stored, brought to today's formats."""

from typing import Any

import numpy as np

from .records import flatten
from .stateful import FRESH

Saved = dict[str, Any]


def regularizer(old: Saved) -> Saved:
    """A state of format 2, which had one attribute and a weight that was a number."""
    learner = old["learner"] or {"steps": 0, "rows": 0.0, "warned": [], "suspected": {}, "validated": False}
    target, attributes = learner.get("target") or {"width": 0}, []
    if "schema" in learner:
        propensity, fitted = learner["propensity"], learner["fitted"]
        scale = propensity["scale"] | {"frozen": propensity["scale"]["linear"] or fitted}
        constraint = None
        if "adversary" in target:
            constraint = target | {"witness": FRESH, "tally": target["tally"][[0, 0, 1]]}
        elif game := target.get("game"):
            constraint = {"controller": _controller(game), "stand_in": target["unmixing"]}
        propensity = propensity | {"scale": scale, "frozen": fitted}
        attributes = [{"name": "", "schema": learner["schema"], "propensity": propensity, "constraint": constraint}]
    tally = None
    if "reach" in target:
        target = target | {"temperature": target["reach"], "volume": FRESH}
        if target["tally"]:
            counts, _, spread, margins = target["tally"]
            tally = counts, spread[:3], margins
            made = np.array([counts.sum(1), counts[:, 1], counts[:, 1], *np.zeros((2, len(counts)))])
            target["volume"] = (
                {"counts": made, "price": FRESH, "looks": 0}
                if counts.shape[1] == 2 and target["quantile"] is None
                else None
            )
    figures = {name.removeprefix("validation_"): value for name, value in old["figures"].items()}
    return old | {
        "options": {"method": None} | old["options"],
        "meter": {"waiting": np.zeros((2, 10)), "unbalanced": 0},
        "learner": learner
        | {
            "strength": FRESH,
            "names": [""] * len(attributes),
            "width": target["width"],
            "attributes": attributes,
            "target": target,
        },
        "monitor": learner | {"tally": tally, "validated": int(learner["validated"])},
        "found": (figures, ()),
        "squashed": False,
    }


def _controller(game: Saved) -> Saved:
    """It kept the recent gap without its gain of 2."""
    value = game["budget"]["multiplier"]
    return game | {
        "multiplier": {"value": value},
        "recent": 2 * game["recent"],
        "recent_own": 0.0,
        "resting": np.zeros((2, len(value)), bool),
        "chance": (game["error"], 0 * game["error"]),
    }


def pickled(old: Saved) -> Saved:
    """The parts of a pickled regularizer. Any target took `adversary_steps`, and all but one ignored it."""
    options = old["options"]
    unused = {"whole"} | ({"adversary_steps"} if options["target"] != "representation" else set())
    return old | {
        "options": {name: value for name, value in options.items() if name not in unused},
        "estimators": {"": options["propensity"]} if old["has_fit"] else None,
        "adversaries": [] if old["adversary"] is None else [old["adversary"]],
    }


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
    flat = {"$kind": "Search", **flatten(record), "before": audit(record["before"]), "after": audit(record["after"])}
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
