"""Whether a stated budget holds on test rows: oxonfair and the ceiling against fair trees and the repair."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

import cfreg

from .. import ceiling, data
from ..data import Part
from ..markdown import table
from ..sweep import Job
from .trees import LIBRARIES, estimator

BUDGET = {"sex": 0.05, "work": 0.05, "race": 0.05, "adult": 0.08}
TITLES = {name: f"ACS, {title}" for name, title in data.ACS_TASKS.items()} | {"adult": "Adult, sex given occupation"}
TRAINING, VALIDATION = 100_000, 100_000
PRICES = np.geomspace(0.01, 0.6, 14)  # for the ceiling
SAME_GAP = 1.2  # times the budget, at which the methods' accuracies are set side by side
TIGHTER = np.linspace(1, 0, 11)  # of the budget, for oxonfair's own metric

Rows = tuple[Any, Part]  # the trees' inputs, and the rest


class _Setting(NamedTuple):
    """One fit of oxonfair, with its figures on the validation rows."""

    cf: float
    accuracy: float
    predictor: Any
    offset: np.ndarray


def jobs(size: str) -> Iterator[Job]:
    for seed in range({"quick": 1, "standard": 5, "full": 20}[size]):
        for name in ("adult",) if size == "quick" else BUDGET:
            for ours in (False, True):
                yield {"task": name, "seed": seed, "rounds": 60 if size == "quick" else 200, "ours": ours}


def _load(name: str, seed: int) -> list[Rows]:
    """Training, validation and test rows."""
    if name == "adult":
        task = data.load("adult-blind")
        parts = [task.train[rows] for rows in data.dealt(len(task.train), seed, 20_000, len(task.train) - 20_000)]
        return [(part.x.numpy(), part) for part in (*parts, task.test)]
    (whole, test), (columns, new) = data.acs_parts(name), (census.table() for census in data.acs())
    dealt = data.dealt(len(whole), seed, TRAINING, VALIDATION)
    return [*((columns.iloc[rows], whole[rows]) for rows in dealt), (new, test)]


def _gap(made: np.ndarray, part: Part) -> float:
    return cfreg.metrics.delta_cf(made, f=part.f, s=part.s)


def _oxonfair(scores: list[np.ndarray], parts: list[Part], budget: float, inferred: bool) -> Iterator[Any]:
    """Its test decisions as stated, whether its own metric held on them, and its decisions at the best setting.

    `scores`, of the validation and the test rows, hold the two classes' probabilities and then each group's.
    """
    import oxonfair
    from oxonfair import conditional_group_metrics, group_metrics

    logging.getLogger("oxonfair").setLevel(logging.ERROR)
    rate, tried = conditional_group_metrics.pos_pred_rate, list[_Setting]()
    metric = rate.diff if parts[0].s.max() < 2 else rate.max_diff
    held, test = (
        oxonfair.DataDict(part.y.long().numpy(), given, part.s.numpy(), part.f.numpy())
        for given, part in zip(scores, parts, strict=True)
    )
    for unsure in (2 / 3, 0) if inferred else (2 / 3,):  # below it, a row's group counts as unknown
        groups: Any = (lambda given: given[:, 2:].copy()) if inferred else False
        fair = oxonfair.FairPredictor(lambda given: given[:, :2].copy(), held, inferred_groups=groups, threshold=unsure)
        for share in TIGHTER:
            made = fair.fit(group_metrics.accuracy, metric, share * budget, recompute=share == 1).predict(held)
            tried.append(_Setting(_gap(made, parts[0]), (made == held["target"]).mean(), fair, fair.offset))

    constant = max(held["target"].mean(), 1 - held["target"].mean())
    useful = [setting for setting in tried if setting.accuracy >= (constant + tried[0].accuracy) / 2]
    best = min(useful, key=lambda setting: (max(setting.cf, budget), -setting.accuracy))
    for setting in (tried[0], best):
        setting.predictor.offset = setting.offset
        made = setting.predictor.predict(test)
        yield made, float(metric(test["target"], made, test["groups"], test["cond_fact"])[0]) <= budget


def _at_gap(path: Iterable[np.ndarray], test: Part, gap: float) -> float:
    """The accuracy where ever stronger decisions first come down to this gap."""
    accuracies, gaps = np.transpose([((made == test.y.numpy()).mean(), _gap(made, test)) for made in path])
    end = gaps.argmin() + 1
    return round(float(np.interp(-gap, -np.minimum.accumulate(gaps[:end]), accuracies[:end], right=np.nan)), 5)


def run(task: str, seed: int, rounds: int, ours: bool) -> dict[str, Any]:
    (x, train), (held_x, held), (new, test) = _load(task, seed)
    budget, found = BUDGET[task], {}

    def record(method: str, made: np.ndarray, **more: Any) -> None:
        accuracy = float((made == test.y.numpy()).mean())
        gaps = {"cf": _gap(made, test), "corrected": cfreg.audit(made, f=test.f, s=test.s, seed=seed).gap}
        found[method] = {name: round(value, 5) for name, value in {"accuracy": accuracy, **gaps}.items()} | more

    def corrected(method: str, before: np.ndarray, after: np.ndarray, **more: Any) -> None:
        path = (before + strength * (after - before) > 0 for strength in np.linspace(0, 1.5, 16))
        record(method, after > 0, same_gap=_at_gap(path, test, SAME_GAP * budget), **more)

    plain = estimator("LightGBM", seed, rounds).fit(x, train.y.numpy())
    guess = estimator("LightGBM", seed, rounds // (1 if train.s.max() < 2 else 2)).fit(x, train.s.numpy())
    scores = [np.hstack([plain.predict_proba(rows), guess.predict_proba(rows)]) for rows in (held_x, new)]
    if not ours:
        record("plain LightGBM", scores[1][:, 1] > 0.5)
        for name, inferred in (("oxonfair, S given", False), ("oxonfair, S inferred", True)):
            (stated, own), (best, _) = _oxonfair(scores, [held, test], budget, inferred)
            record(name, stated, own=own)
            record(f"{name}, tuned on ΔCF", best)
        return {"methods": found}

    rules = [ceiling.rule(scores[0], held, price) for price in PRICES]
    mildest = np.argmin([max(_gap(rule(scores[0], held.f.numpy()), held), budget) for rule in rules])
    path = [rule(scores[1], test.f.numpy()) for rule in rules]
    record("the ceiling", path[mildest], same_gap=_at_gap(path, test, SAME_GAP * budget))

    given: dict[str, Any] = {"max_gap": budget, "categorical": True, "seed": seed}
    for library in LIBRARIES:
        model = cfreg.boosting.FairClassifier(estimator(library, seed, rounds), **given)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", cfreg.FairnessWarning)
            model.fit(x, train.y, f=train.f, s=train.s, validation=(held_x, held.f, held.s))
        first = plain if library == "LightGBM" else estimator(library, seed, rounds).fit(x, train.y.numpy())
        before, after = (logit(each.predict_proba(new)[:, 1]) for each in (first, model))
        corrected(f"cfreg, {library}", before, after, warned=any(w.category is cfreg.FairnessWarning for w in caught))
    fixed = cfreg.repair(logit(scores[0][:, 1]), held_x, f=held.f, s=held.s, **given)
    corrected("cfreg, repair", before := logit(scores[1][:, 1]), fixed(before, new), certified=fixed.certified)
    return {"methods": found}


def _count(flags: pd.Series) -> str:
    return f"{int(flags.sum())} of {len(flags)}"


def section(results: pd.DataFrame, figures: Path) -> str:
    rows = []
    for name in (name for name in BUDGET if name in set(results.task)):
        runs = results[results.task == name].sort_values("ours")
        for number, method in enumerate(dict.fromkeys(method for run in runs.methods for method in run)):
            found = pd.DataFrame([run[method] for run in runs.methods if method in run])
            held = found.corrected <= BUDGET[name]
            claim = None
            if "own" in found:
                claim = f"its own metric held in {_count(found.own)}"
            elif "certified" in found:
                claim = f"certified {_count(found.certified)}, wrongly {int((found.certified & ~held).sum())}"
            elif "warned" in found and found.warned.any():
                claim = f"warned in {_count(found.warned)}"
            rows.append(
                {
                    "task, budget": "" if number else f"{TITLES[name]}, {BUDGET[name]}",
                    "method": method,
                    "accuracy / gap": f"{found.accuracy.mean():.3f} / {found.corrected.mean():.3f}",
                    "raw ΔCF": found.cf.mean(),
                    "gap within budget": _count(held),
                    "accuracy at the same gap": found.same_gap.mean() if "same_gap" in found else None,
                    "what it reported": claim,
                }
            )
    return f"""## Trees and frozen models against oxonfair and the ceiling

All methods get [the same trees](trees.md), the same budget, and the same rows: {TRAINING:,} to
train on and {VALIDATION:,} more to meet the budget with (on Adult, 20,000 and the rest). S is not among the inputs.
Each of {results.seed.nunique()} runs draws those rows anew, and is judged on the test rows.
The gap is the audit's estimate, which takes out what chance adds to the raw ΔCF of a sample.

oxonfair moves each group's threshold. It needs S for every decision, or else infers it with a second LightGBM model.
It is given the budget on its conditional metric, in which strata may cancel. "Tuned" is the most accurate of its
settings whose ΔCF meets the budget on the validation rows, or else the fairest that is not nearly constant.

The ceiling is the best rule that we know of among those that do not read S.
It is Xian and Zhao's LinearPost with strata, on the same two
LightGBM models. It gets the mildest price that meets the budget on the validation rows. The "same gap" is
{SAME_GAP} times the budget on the test rows, which each method's strength is turned to afterwards.

{table(rows)}
"""
