"""What the defaults reach in the standard loop, with nothing tuned and no `fit`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import cfreg

from .. import data, methods, synthetic
from ..markdown import table
from ..sweep import Job

DECISION, MEAN, HIDDEN = {"target": "decision"}, {"target": "mean"}, {"target": "representation"}
CASES: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "adult": (
        "Adult by sex given occupation",
        [{}, DECISION, *(DECISION | {"max_gap": gap} for gap in (0.05, 0.1)), HIDDEN, HIDDEN | {"weight": 20}],
    ),
    "dutch": ("Dutch census by sex given education", [{}, DECISION, HIDDEN]),
    "compas": ("COMPAS by race given charge degree", [{}, DECISION, HIDDEN]),
    "adult-intersections": ("Adult by (white or not) × sex", [{}, DECISION]),
    "adult-sparse": ("Adult given occupation × hours × education", [{}, DECISION]),
    "synthetic": (
        "Synthetic, continuous F (true ΔCF)",
        [
            *(
                DECISION | budget | model
                for budget in ({}, {"max_gap": 0.1})
                for model in ({}, {"propensity": "logistic"})
            ),
            {},
            HIDDEN,
        ],
    ),
    "synthetic-3": ("The same with three classes", [{}, DECISION]),
    "cps-log": ("CPS log earnings by gender given education and age (RMSE)", [{}, MEAN]),
    "cps-dollars": ("The same in dollars an hour", [{}, MEAN]),
}
# These get 20 seeds, as where a run ends is partly luck.
HEADLINES: list[tuple[str, dict[str, Any]]] = [
    ("adult", DECISION),
    ("dutch", DECISION),
    ("compas", DECISION),
    ("adult", HIDDEN | {"weight": 20}),
]


def jobs(size: str) -> Iterator[Job]:
    quick = size == "quick"
    for seed in range({"quick": 1, "standard": 5, "full": 5}[size]):
        for name, (_, variants) in list(CASES.items())[: 1 if quick else None]:
            for options in (None, *variants[: 1 if quick else None]):
                yield {"data_set": name, "options": options, "seed": seed}
    for name, options in () if quick else HEADLINES:
        yield from ({"data_set": name, "options": options, "seed": seed} for seed in range(5, 20))


def run(data_set: str, options: dict[str, Any] | None, seed: int) -> dict[str, Any]:
    task = synthetic.continuous(3 if data_set.endswith("3") else 2) if "synthetic" in data_set else data.load(data_set)
    predict = methods.plain(task, None, seed) if options is None else methods.regularized(task, seed, **options)
    predicted, test = predict(task.test), task.test
    score = (predicted - test.y).square().mean().sqrt() if task.regression else (predicted == test.y).float().mean()
    if task.true_gap:
        return {"score": score.item(), "cf": task.true_gap(predict)}
    given: dict[str, Any] = {"target": "mean" if task.regression else "decision", "categorical": True}
    audit = cfreg.audit(predicted, f=test.f, s=test.s, **given)
    training = cfreg.metrics.delta_cf(predict(task.train), f=task.train.f, s=task.train.s, **given)
    return {"score": score.item(), "cf": audit.plug_in, "floor": audit.noise_floor, "training": training}


def section(results: pd.DataFrame, figures: Path) -> str:
    rows = []
    for name, (title, variants) in CASES.items():
        for options in (None, *variants):
            runs = results[(results.data_set == name) & results.options.map(lambda ran, wanted=options: ran == wanted)]
            if len(runs):
                means = runs.mean(numeric_only=True).dropna()
                settings = ", ".join(f"{key}={value!r}" for key, value in (options or {}).items())
                rows.append(
                    {
                        "data": title if options is None else "",
                        "regularizer": "none" if options is None else f"`{settings}`" if options else "no options",
                        "accuracy": means.score,
                        "test ΔCF": f"{means.cf:.3f} ± {runs.cf.std(ddof=0):.3f}",
                        "noise floor": means.get("floor"),
                        "training ΔCF": means.get("training"),
                    }
                )
    return f"""## The defaults

One set of defaults and no `fit`, with S among the inputs on real data. Each figure is the mean of 5 seeds, ± their
standard deviation; `target='decision'` alone has 20 on the first three data sets, and so has `weight=20`.
The representation is the hidden layer. With no options, the target is the output's score.

{table(rows)}
"""
