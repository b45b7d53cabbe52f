"""Continuous F, which the paper claims but does not test."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import cfreg

from .. import data, methods, synthetic
from ..data import Predictor, Task
from ..markdown import table
from ..sweep import Job


def _binned(train: Callable[..., Predictor], setting: Any, bins: int) -> Callable[..., Predictor]:
    return partial(methods.on_bins, train, setting=setting, bins=bins)


VARIANTS: dict[str, Callable[..., Predictor]] = {
    "plain": partial(methods.plain, setting=None),
    "no options": partial(methods.bare, setting=None),
    "decision, MLP propensity": partial(methods.decision, max_gap=None),
    "decision, logistic propensity": partial(methods.decision, max_gap=None, propensity="logistic"),
    "decision, counts on 3 × 3 bins": _binned(methods.decision, None, 3),
    "decision, counts on 8 × 8 bins": _binned(methods.decision, None, 8),
    "representation, MLP propensity": partial(methods.representation, weight=20),
    "representation, MLP propensity, weight 4": partial(methods.representation, weight=4),
    "representation, logistic propensity": partial(
        methods.regularized, target="representation", weight=20, propensity="logistic"
    ),
    "representation, counts on 8 × 8 bins": _binned(methods.representation, 20, 8),
    "LAFTR-CF on 3 × 3 bins": partial(methods.laftr, weight=20, bins=3),
    "LAFTR-CF on 8 × 8 bins": partial(methods.laftr, weight=20, bins=8),
    "LAFTR-CF on 8 × 8 bins, weight 4": partial(methods.laftr, weight=4, bins=8),
    "LAFTR-CF on 8 × 8 bins, weight 200": partial(methods.laftr, weight=200, bins=8),
    "batch gap penalty on 8 × 8 bins": _binned(methods.METHODS["batch gap penalty"].train, 3, 8),
    "batch gap penalty on 8 × 8 bins, weight 0.6": _binned(methods.METHODS["batch gap penalty"].train, 0.6, 8),
    "thresholds on 8 × 8 bins": _binned(methods.thresholds, 2, 8),
}
DATA = ("synthetic", "adult-continuous", "law_school", "hmda")


def jobs(size: str) -> Iterator[Job]:
    quick = size == "quick"
    for seed in range({"quick": 1, "standard": 3, "full": 5}[size]):
        for name in DATA[:1] if quick else DATA:
            for variant in list(VARIANTS)[: 4 if quick else None]:
                yield {"data_set": name, "variant": variant, "seed": seed, "quick": quick}


def run(data_set: str, variant: str, seed: int, quick: bool) -> dict[str, Any]:
    task: Task = (synthetic.continuous() if data_set == "synthetic" else data.load(data_set)).shortened(quick)
    predict, test = VARIANTS[variant](task, seed=seed), task.test
    decisions = predict(test)
    result = {"accuracy": (decisions == test.y).float().mean().item()}
    if task.true_gap:
        return result | {"cf": task.true_gap(predict)}
    audit = cfreg.audit(decisions, f=test.f, s=test.s, seed=seed)
    return result | {"cf": audit.gap, "high": audit.interval[1], "coverage": audit.coverage}


def section(results: pd.DataFrame, figures: Path) -> str:
    means = results.groupby(["variant", "data_set"]).mean()

    def cell(run: pd.Series) -> str:
        return f"{run.accuracy:.3f} / {run.cf:.3f}" + (f" (≤ {run.high:.3f})" if pd.notna(run.get("high")) else "")

    rows = [
        {"": variant} | {name: cell(means.loc[variant, name]) for name in DATA if (variant, name) in means.index}
        for variant in VARIANTS
        if variant in means.index
    ]
    return f"""## Continuous F

**Test accuracy / ΔCF**, as the mean of {results.seed.nunique()} seeds of the standard loop, with bins at quantiles.
Unless a row says otherwise, the decision target has its defaults, the batch gap penalty a weight of 3
and the adversarial methods 20.
The synthetic gap is the true one. On real data it is the audit's estimate, with its interval's upper end.
F is hours and years of education on Adult, LSAT and undergraduate GPA in the law school data, and the
payment and loan-to-value ratios in HMDA.

{table(rows)}
"""
