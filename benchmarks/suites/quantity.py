"""A quantity as S: age on ACS income, and a confounder in images."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import cfreg

from .. import data, loop, synthetic
from ..markdown import table
from ..sweep import Job
from .trees import estimator

ROWS, IMAGES, STEPS = 100_000, 4_000, 1_500
FORMS = ("plain", "under and over 40", "five bands", "`Quantity`")
MODELS = ("network", "trees")


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield {"model": "images", "form": FORMS[-1], "seed": 0, "steps": 100}
        return
    for seed in range(10 if size == "full" else 3):
        yield from ({"model": model, "form": form, "seed": seed} for model in MODELS for form in FORMS)
        yield from ({"model": "images", "form": form, "seed": seed} for form in FORMS[::3])


def _range(made: np.ndarray, test: data.Part) -> float:
    """Worked out without cfreg."""
    t = pd.DataFrame({"made": made * 1.0, "f": test.f, "band": pd.qcut(test.s.numpy(), 10, labels=False)})
    return float(np.ptp((t.made - t.groupby("f").made.transform("mean")).groupby(t.band).mean()))


def _census(model: str, form: str, seed: int) -> dict[str, float]:
    task = data.acs_task(seed, ROWS, s="AGEP")
    train, test = (replace(part, x=part.x[:, 1:]) for part in (task.train, task.test))  # Age is the first input.
    age = train.s.numpy()
    s = dict(zip(FORMS, (None, age >= 40, pd.qcut(age, 5, labels=False), cfreg.Quantity(age)), strict=True))[form]
    if model == "trees":
        trees, given = estimator("LightGBM", seed), {} if s is None else {"f": train.f, "s": s}
        trees = cfreg.boosting.FairClassifier(trees, seed=seed) if given else trees
        made = trees.fit(train.x.numpy(), train.y.numpy(), **given).predict(test.x.numpy()) > 0
    else:
        task = replace(task, train=train if s is None else replace(train, s=s), rate=3e-3, decay=True)
        network = loop.fit(task, None, seed) if s is None else loop.regularized(task, seed)[0]
        made = (network(test.x)[:, 0] > 0).numpy()
    return {"accuracy": float((made == test.y.numpy()).mean()), "range": _range(made, test)}


def confounded(fair: bool, seed: int, steps: int = STEPS) -> dict[str, float]:
    (x, y, confounder), (new, truth, theirs) = synthetic.blobs(seed, IMAGES), synthetic.blobs(1_000 + seed, 10_000)
    torch.manual_seed(seed)
    convolutions = nn.Conv2d(1, 4, 4, 4), nn.ReLU(), nn.Conv2d(4, 8, 2, 2), nn.ReLU()
    model = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(128, 32), nn.ReLU(), nn.Linear(32, 1))
    reg, s = cfreg.ConditionalFairnessRegularizer(model, weight=None if fair else 0), cfreg.Quantity(confounder)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for rows in torch.randint(IMAGES, (steps, 128)):
        loss = nn.functional.binary_cross_entropy_with_logits(model(x[rows])[:, 0], y[rows])
        optimizer.zero_grad()
        (loss + reg(f=y[rows].long(), s=s[rows])).backward()
        optimizer.step()
        schedule.step()
    z: Tensor = model(new)[:, 0].detach()
    within = [abs(np.corrcoef(z[truth == label], theirs[truth == label])[0, 1]) for label in (0, 1)]
    return {"accuracy": ((z > 0) == truth).float().mean().item(), "correlation": float(max(within))}


def run(model: str, form: str, seed: int, steps: int = STEPS) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cfreg.FairnessWarning)
        return confounded(form != "plain", seed, steps) if model == "images" else _census(model, form, seed)


def _rows(results: pd.DataFrame, models: tuple[str, ...], figure: str) -> list[dict[str, Any]]:
    return [
        {"model": model, "S": form, "accuracy": runs.accuracy.mean(), figure: runs[figure].mean()}
        | {"its largest": runs[figure].max()}
        for model in models
        for form in FORMS
        if len(runs := results[(results.model == model) & (results.form == form)])
    ]


def section(results: pd.DataFrame, figures: Path) -> str:
    census = _rows(results, MODELS, "range")
    return f"""## A quantity as S

Every model has the default options, and the figures are means of {results.seed.nunique()} seeds on test rows.

ACS income from {ROWS:,} rows, with age as S and education as F. Age is not an input. The range is that of the approval
rates over ten bands of age, after each level of education's own rate has been taken off.

{table(census) if census else ""}

The synthetic images of Lu et al. (Metadata Normalization, CVPR 2021), with a small convolutional network. F is the
class, and S is a confounder that the image shows. A model that ignores it can reach an accuracy of 0.833. The
correlation is that of the logit with the confounder, in the class where it is larger.

{table(_rows(results, ("images",), "correlation"))}
"""
