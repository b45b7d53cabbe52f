"""A regularizer's state, from format 1 to format 2."""

from typing import Any

import numpy as np

Saved = dict[str, Any]

# Release 1's own numbers, which its states were made under.
_PROPORTIONAL, _CLIP, _OVERLAP, _FARTHEST = 2.0, 0.1, 0.02, 10.0


def regularizer(old: Saved, max_gap: float | None) -> Saved:
    """Format 1 says whether there was a budget but not which, so that comes from the regularizer that loads it."""
    options, game = old["options"], old["game"]
    if options["max_gap"] == "set" and max_gap is None:
        raise ValueError("the state has a max_gap, but release 1 did not save its value: pass the same max_gap again")
    settings = {
        "weight": old["weight"],
        "seed": old["seed"],
        "threshold": options["threshold"],
        "max_gap": max_gap if options["max_gap"] == "set" else None,
    }
    return {
        "options": options | {"positive_rate": None, "favourable": 1},
        "settings": settings | {"min_ratio": None},
        "learner": game and _learner(game, options["target"], options["propensity"]),
        "figures": {},
    }


# The steps that are added to an old adversary's count. It had no input noise, and must get none. A multiple of 15 keeps
# the timing of its updates.
_PAST_THE_NOISE = 15_000


def _learner(old: Saved, kind: str, choice: str) -> Saved:
    propensity, target = _propensity(old, choice), old["target"]
    if target is not None and kind != "representation":
        target = _outcome(target, kind, propensity, old["rows"])
    elif target is not None and "network" in (adversary := target["adversary"]):
        target = target | {"adversary": adversary | {"calls": adversary["calls"] + _PAST_THE_NOISE}}
    return old | {"propensity": propensity, "target": target, "suspected": {}, "validated": False}


def _propensity(game: Saved, choice: str) -> Saved:
    old = game["propensity"]
    if "table" in old:
        table, whole = old["table"], old["table"].sum() or 1
        probability = table / np.maximum(table.sum(0), 1e-300)
        return old | {
            "scale": _scale({"mean": [], "variance": [], "weight": 0}),
            "steps": game["steps"],
            "totals": table.sum(1),
            "distance": 2 * (table * (1 - probability)).sum(1) / whole,
            "coverage": float(table[:, (table > 0).sum(0) > 1].sum() / whole),
            "by_stratum": _odds(probability, table.sum(1) / whole),
            "stale": True,
        }
    new = old | {name: old[f"_{name}"] for name in ("totals", "distance", "coverage")}
    nothing = np.zeros((len(new["totals"]), 0))
    marginal = new["totals"] / (new["totals"].sum() or 1)
    by_stratum = [nothing, nothing, marginal]
    if "network" in old and old["rows"] and all(field[2] != "continuous" for field in game["schema"]["f"]):
        by_stratum = _odds(_predicted(old["network"], game["schema"], marginal, choice), marginal, _OVERLAP)
    return new | {"scale": _scale(old["scaler"]), "by_stratum": by_stratum}


def _predicted(network: Saved, schema: Saved, marginal: np.ndarray, choice: str) -> np.ndarray:
    """The propensity network's table for a categorical F, which format 1 worked out at each use."""
    layers = np.asarray(network["flat"], np.float64).reshape(1 + network["levels"] + network["outputs"], -1)
    hidden = layers[0] + layers[1 + schema["strata"]["members"]].sum(1)
    logits = layers[1 + network["levels"] :] @ (hidden if choice == "logistic" else hidden.clip(0)).T
    odds = np.exp(logits - logits.max(0)) * marginal[:, None]
    return odds / odds.sum(0)


def _odds(probability: np.ndarray, marginal: np.ndarray, overlap: float = 0.0) -> list[np.ndarray]:
    variance, overall = probability * (1 - probability), (marginal * (1 - marginal))[:, None]
    return [probability, (variance > overlap * overall) / np.maximum(variance, _CLIP * overall + 1e-12), marginal]


def _scale(old: Saved) -> Saved:
    """(x − mean) / deviation, cut off at ±10, is a line through two knots."""
    means, deviations = np.ravel(old["mean"]), np.sqrt(np.ravel(old["variance"]))
    if not old["weight"]:
        knots = scores = [np.zeros(0)] * len(means)
    else:
        ends = [
            np.array([-_FARTHEST, _FARTHEST]) * (d > 1e-12 * abs(m)) for m, d in zip(means, deviations, strict=True)
        ]
        knots, scores = [m + d * end for m, d, end in zip(means, deviations, ends, strict=True)], ends
    return {
        "knots": knots,
        "mass": [np.zeros(1)] * len(means),
        "scores": scores,
        "linear": bool(old["weight"]) and bool(knots),
    }


def _outcome(old: Saved, kind: str, propensity: Saved, rows: float) -> Saved:
    prices, multiplier = old["prices"], np.full((1, 1), old["budget"]["bound"])
    game = _smooth(prices, propensity, rows) if "basis" in prices else _strata(prices, propensity, multiplier)
    new: Saved = {
        "width": old["width"],
        "unmixing": None,
        "steered": False,
        "game": game | {"budget": {"multiplier": multiplier}, "steps": prices["steps"]},
    }
    new["game"]["error"] = np.zeros(1)
    if kind == "mean":
        return new | {"seen": old["rows"], "mean": old["mean"], "variance": old["variance"]}
    tally = [old["counts"][None], old["counts"][None], np.r_[old["spread"], 0], np.zeros((2, 3))]
    return new | {"tally": tally, "quantile": None, "reach": 1.0}


def _strata(old: Saved, propensity: Saved, multiplier: np.ndarray) -> Saved:
    """Format 1 kept the prices themselves, and the π that they came from. This finds an a that gives them."""
    inverse, bound = 2 * old["inverse"], 2 * multiplier  # the bound may have moved since; the next step sets it anew
    propensity["by_stratum"] = [old["probability"][:, 0], inverse[:, 0], propensity["by_stratum"][2]]
    # Adding one number to all groups' a / (π (1 − π)) changes no price. Take the one that keeps them in the bound.
    price, room = 2 * old["price"], bound * inverse
    common = ((-room - price).max(0) + (room - price).min(0)) / 2
    a = (price + common) / np.where(inverse > 0, inverse, np.inf)
    table = [old["total"], old["sums"]]
    window = min(old["rows"] / 8, max(20_000, 100 * old["total"].size))
    space = {"seen": old["rows"], "window": window, "table": table, "mean": old["mean"][0]}
    space |= {"pending": table, "pending_rows": 0.0, "shift": [np.zeros(0)] * 3, "fewest": 0.0}
    return {"space": space, "integral": old["a"], "recent": (a - old["a"]) / _PROPORTIONAL, "bound": bound}


def _smooth(old: Saved, propensity: Saved, rows: float) -> Saved:
    shared, local, groups = np.asarray(old["shared"]), np.asarray(old["local"]), len(propensity["totals"])
    functions = np.concatenate([shared, local.swapaxes(0, 1).reshape(len(shared), -1)], axis=1)
    outputs = len(functions) // (1 + 4 * groups)
    integral, recent, offset, misfit = functions[outputs:].reshape(groups, 4, outputs, -1).swapaxes(0, 1).copy()
    basis = {name: np.asarray(value) for name, value in old["basis"].items()} | {"seen": old["basis"]["rows"]}
    reading = [
        np.full((2, 1), old["gap_sum"]),
        np.full((2, 1), old["gap_weight"]),
        np.zeros((2, groups, groups, 1)),
        *map(np.zeros, (groups, groups, outputs, outputs)),
    ]
    space = {"seen": rows, "basis": basis, "mean": functions[:outputs], "offset": offset, "misfit": misfit[:, 0].copy()}
    bound = np.full((1, 1), old["bound"])
    return {
        "space": space | {"reading": reading, "shift": 0 * offset, "held": 0.0},
        "integral": integral,
        "recent": recent,
        "bound": bound,
    }
