"""Several sensitive attributes at once: each on its own, against their intersections."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import cfreg

from .. import data, loop
from ..markdown import table
from ..sweep import Job
from . import trees

NAMES = ("sex", "white", "40 or older")
MODELS, FORMS, SEEDS = ("LightGBM", "XGBoost", "network"), ("plain", "Each", "intersections"), 5
ROWS, HELD, BUDGET, CERTIFIED = 100_000, 50_000, 0.05, 0.08


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield {"model": "network", "form": "Each", "seed": 0, "quick": True}
        return
    for seed in range(SEEDS):
        yield from ({"model": model, "form": form, "seed": seed} for model in MODELS for form in FORMS)
        yield {"model": "repair", "form": "Each", "seed": seed}


def _parts(quick: bool) -> Iterator[tuple[data.Part, Any]]:
    """The training and the test rows, with the trees' table. No attribute is an input, nor is age."""
    if quick:
        for split in cfreg.datasets.load_adult():
            s = dict(zip(NAMES, (split.s, split["race"] == "White", split["age"] >= 40), strict=True))
            yield data.Part(split.x[:, 1:], split.y, split.f, cfreg.Each(s)), None
        return
    for census in data.acs():
        columns, part = census.columns, census.part()
        groups = (torch.tensor(c.to_numpy(np.int64)) for c in (columns.SEX, columns.RAC1P == 0, columns.AGEP >= 40))
        each = cfreg.Each(dict(zip(NAMES, groups, strict=True)))
        yield data.Part(part.x[:, 1:], part.y, data.degrees(part.f), each), census.table().drop(columns="AGEP")


def run(model: str, form: str, seed: int, quick: bool = False) -> dict[str, Any]:
    (whole, x), (test, new) = _parts(quick)
    if form == "intersections":
        whole = replace(whole, s=sum(2**at * s for at, s in enumerate(whole.s.columns.values())))
    rows, held = data.dealt(len(whole), seed, *((3_000, 3_000) if quick else (ROWS, HELD)))
    train, found = whole[rows], {}
    if model == "network":
        task = data.Task(train, test, hidden=60, epochs=10, validation=whole[held])
        options = {"weight": 0} if form == "plain" else {"max_gap": BUDGET}
        network = loop.regularized(task, seed, steer=True, target="decision", **options)[0]
        made = loop.predictor(task, network)(test).numpy()
    elif model == "repair":
        frozen = trees.estimator("LightGBM", seed).fit(x.iloc[held], whole.y[held].numpy())
        scores, later = (frozen.predict(table, raw_score=True) for table in (x.iloc[rows], new))
        fixed = cfreg.repair(scores, x.iloc[rows], f=train.f, s=train.s, max_gap=CERTIFIED, seed=seed)
        made, found = fixed.decide(later, new), {"certified": fixed.certified}
    elif form == "plain":
        made = trees.estimator(model, seed).fit(x.iloc[rows], train.y.numpy()).predict(new)
    else:
        fair = cfreg.boosting.FairClassifier(trees.estimator(model, seed), max_gap=BUDGET)
        validation = x.iloc[held], whole.f[held], whole.s[held]
        made = fair.fit(x.iloc[rows], train.y.numpy(), f=train.f, s=train.s, validation=validation).predict(new)
    gaps = {name: cfreg.metrics.delta_cf(made, f=test.f, s=s) for name, s in test.s.columns.items()}
    return {"accuracy": float((made == test.y.numpy()).mean()), **gaps, **found}


def section(results: pd.DataFrame, figures: Path) -> str:
    rows = []
    for model in (*MODELS, "repair"):
        for form in FORMS:
            if len(runs := results[(results.model == model) & (results.form == form)]):
                name = (
                    f"repair, certified in {int(runs.certified.sum())} of {len(runs)}" if model == "repair" else model
                )
                rows.append({"model": name, "s": form, **runs[["accuracy", *NAMES]].mean().to_dict()})
    return f"""## Several attributes

ACS income given five levels of education. Neither the three attributes nor age is an input. Each model has {ROWS:,}
rows to train on and {HELD:,} to validate on, under `max_gap={BUDGET}`. The repair is of LightGBM, from {ROWS:,} rows
under `max_gap={CERTIFIED}`. **Test accuracy, and each attribute's ΔCF,** as means of {results.seed.nunique()} seeds.

{table(rows)}
"""
