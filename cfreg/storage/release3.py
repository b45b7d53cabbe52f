"""What release 3 stored, brought to today's formats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .stateful import FRESH

Saved = dict[str, Any]
CellsOf = Callable[[Saved, Saved, int], tuple[Any, Any]]  # From a schema, a scale and a seed to `Grids` and a `Scale`.

_DRAWN_ROWS, _SWEEPS = 20_000, 40  # The values of F at which cells are fitted to an old function, and the fit's steps.
_WINDOW = 512  # The rows that a continuous F's running gap counts as. Release 3 kept its value, and no table.
_CLIP, _LOCAL_FEATURES = 0.1, 16  # Release 3's own numbers.


def fields(kind: str, old: Saved) -> Saved:
    """Of a recorded class. A verdict kept a second list of reasons for its page, which now makes its own."""
    return {name: value for name, value in old.items() if (kind, name) != ("Check", "_filed")}


def correction(old: Saved) -> Saved:
    """A repair's correction, in any format up to 2. It did not name its kind."""
    return {"kind": "BoosterCorrection" if "library" in old else "NetworkCorrection"} | old


def options(old: Saved) -> Saved:
    """Of a pickled regularizer."""
    return {"baseline" if name == "rival" else name: value for name, value in old.items()}


def regularizer(old: Saved, cells_of: CellsOf) -> Saved:
    """A state of format 3. Its prices carry over, and the few batches that it had saved up are let go."""
    learner, options, boost = old["learner"], old["options"], 1.0
    strength = learner["strength"]
    if options["target"] != "representation" and strength is not FRESH and strength["peak"]:
        # A boost of the weight is now part of the prices. It was in force only where no weight was given.
        boost, strength = strength["boost"] if old["settings"]["weight"] is None else 1.0, strength | {"boost": 1.0}
    attributes, budget = [], any(old["settings"][limit] is not None for limit in ("max_gap", "min_ratio"))
    for attribute in learner["attributes"]:
        continuous = any(field[2] == "continuous" for field in attribute["schema"]["f"])
        usual = {"auto": "mlp" if continuous else "counts", "your own": "own"}
        attribute = attribute | {"model": usual.get(options["propensity"], options["propensity"])}
        if "controller" in (attribute["constraint"] or {}):
            cells, scale = cells_of(attribute["schema"], attribute["propensity"]["scale"], old["settings"]["seed"])
            attribute["constraint"] = _constraint(attribute, cells, scale, boost, options["target"], budget)
        elif "witness" in (game := attribute["constraint"] or {}):
            attribute["constraint"] = game | {"reporter": game["witness"]}
        attributes.append(attribute)
    return old | {
        "options": options | {"paired": False},
        "learner": learner | {"attributes": attributes, "strength": strength, "label_check": FRESH},
        "meter": old["meter"] | {"waiting": np.insert(old["meter"]["waiting"], [8, 8], 0, axis=1)},
        "first_pass": {"calls": 0, "width": 0},
        "final_threshold": None,
        "banding": [],
    }


def _constraint(attribute: Saved, cells: Any, scale: Any, boost: float, target: str, budget: bool) -> Saved:
    """Release 3's dual variable was a difference of rates. Over 2 π (1 − π), it is today's in logits."""
    old, propensity = attribute["constraint"]["controller"], attribute["propensity"]
    space, stand_in = old["space"], attribute["constraint"]["stand_in"]
    a = (old["integral"] + old["recent"] + old["recent_own"]) * ~old["resting"][0, :, None]
    groups, outputs = a.shape[:2]
    if cells.tiled:
        dual, mean, recent = _from_curves(attribute, a, cells, scale, target)
    else:
        dual = a.clip(-old["bound"], old["bound"]) * propensity["by_stratum"][1][:, None] / 2
        mean, recent = space["mean"], _from_strata(space)
    rows = recent["table"][0].sum(0)
    regressions = {
        "shared": np.zeros((outputs + groups, 1)),
        "own": np.concatenate([mean, np.zeros((groups, cells.size))]),
        "seen": space["seen"],
        "mass": rows * cells.grids / (rows.sum() or 1),
        "coverage": propensity["coverage"],
        "distance": propensity["distance"],
        "stand_in": stand_in,
    }
    controller = {
        "shared": np.zeros((2, groups, outputs, 1)),
        "own": np.array([boost * dual, 0 * dual], np.float64),
        "bound": boost * (old["multiplier"]["value"] if budget else old["bound"]),
        "given_label": False,
        "steps": old["steps"],
    }
    return {
        "cells": FRESH,
        "tabulator": regressions,
        "controller": controller,
        "recent": recent | {"seen": space["seen"], "shifted_at": space.get("shifted_at", 0.0)},
        "pending": FRESH,
        "pending_steps": 0,
        "pending_rows": 0.0,
        "chance": old["chance"],
    }


def _from_strata(space: Saved) -> Saved:
    (total, sums), (held, measured, likely) = space["table"], space["shift"]
    # Its rows had the user's weights, and today's have a mean weight of 1.
    total, sums = (part * space["window"] / (space["table"][0].sum() or 1) for part in (total, sums))
    if not held.size:
        held, measured, likely = 0 * total, 0 * sums, 0 * sums
    rates = sums / np.where(total > 0, total, 1)[:, None] + measured
    shift = np.array([measured, likely])
    return {"table": (total, sums), "window": space["window"], "held": (held, held[:, None] * rates), "shift": shift}


def _from_curves(attribute: Saved, a: np.ndarray, cells: Any, scale: Any, target: str) -> tuple[Any, Any, Saved]:
    """The old functions were sums of Fourier features. No state holds rows, so the cells are fitted on drawn ones."""
    old, generator = attribute["constraint"]["controller"], np.random.default_rng(0)
    space, members = old["space"], attribute["schema"]["strata"]["members"]
    size = max(_DRAWN_ROWS, 20 * len(members))
    stratum, drawn = np.arange(size) % len(members), generator.normal(size=(len(scale.knots), size))
    values = np.array(
        [np.interp(*each) if len(each[1]) else each[0] for each in zip(drawn, scale.scores, scale.knots, strict=True)]
    )
    index, scores, everyone = cells.index(stratum, values, scale), scale(values), np.ones(size)
    columns, basis = np.arcsinh(scores), space["basis"]
    features = np.concatenate([everyone[None], np.cos(basis["phases"] + basis["frequencies"] @ columns), columns])

    def evaluated(functions: np.ndarray) -> np.ndarray:
        flat = functions.reshape(-1, functions.shape[-1])
        found = flat[:, : len(features)] @ features
        if flat.shape[1] > len(features):
            local = flat[:, len(features) :].reshape(len(flat), -1, _LOCAL_FEATURES)
            found += np.array([(own[stratum].T * features[:_LOCAL_FEATURES]).sum(0) for own in local])
        return found.reshape(*functions.shape[:-1], size)

    marginal = attribute["propensity"]["totals"][:, None] / attribute["propensity"]["totals"].sum()
    share = _propensity(attribute, scores, members[stratum], marginal)
    variance = np.maximum(share * (1 - share), _CLIP * marginal * (1 - marginal) + 1e-12)
    logits = evaluated(a).clip(-old["bound"], old["bound"]) / (2 * variance[:, None])
    dual = index.regress(logits.reshape(-1, size), everyone, _SWEEPS).reshape(*a.shape[:2], -1)
    mean = evaluated(space["mean"])

    rows = index.add_up(everyone[None]) / size
    shift = index.add_up(evaluated(space["shift"]).reshape(-1, size)).reshape(dual.shape) / (size * rows + 1e-300)
    gaps = space["reading"][0][0] / (space["reading"][1][0, 0] or 1)
    rates = _rates_with_gaps(gaps, mean.mean(1), len(a), target)
    table, held = ((n * marginal * rows, (n * marginal * rows)[:, None] * rates) for n in (_WINDOW, space["held"]))
    recent = {"table": table, "window": float(_WINDOW), "held": held, "shift": np.array([shift, shift])}
    return dual, index.regress(mean, everyone, _SWEEPS), recent


def _propensity(attribute: Saved, scores: np.ndarray, levels: np.ndarray, marginal: np.ndarray) -> np.ndarray:
    """The stored network's π. The user's own estimator is not stored, so there the groups' overall shares stand in."""
    if not (network := attribute["propensity"].get("network")):
        return marginal
    layers = np.asarray(network["flat"], np.float64).reshape(len(scores) + 1 + network["levels"] + len(marginal), -1)
    hidden = scores.T @ layers[: len(scores)] + layers[len(scores)] + layers[len(scores) + 1 + levels].sum(1)
    logits = layers[-len(marginal) :] @ (hidden if attribute["model"] == "logistic" else hidden.clip(0)).T
    odds = np.exp(logits - logits.max(0)) * marginal
    return odds / odds.sum(0)


def _rates_with_gaps(gaps: np.ndarray, mean: np.ndarray, groups: int, target: str) -> np.ndarray:
    """(groups, outputs, 1), in which the first group is that far from the others."""
    lead = gaps * np.ones(len(mean))
    if target == "decision" and len(mean) > 1:  # Classes, of which one gains what another loses.
        lead *= np.r_[1, -1, np.zeros(len(mean) - 2)]
    middle = mean if target == "mean" else mean.clip(np.abs(lead) / 2, 1 - np.abs(lead) / 2)
    return (middle + lead * np.r_[0.5, [-0.5] * (groups - 1)][:, None])[..., None]
