"""The representation target against LEACE, which erases S from a trained layer in closed form."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

import cfreg

from .. import data, loop
from ..markdown import table
from ..sweep import Job

SEEDS = {"adult": 5, "dutch": 5, "compas": 10}  # COMPAS has only 1,851 test rows
OURS = {"cfreg, no options": None, "cfreg, weight 20": 20}
METHODS = ("plain", *OURS, "LEACE of S − π", "LEACE of S − π in each stratum")


def jobs(size: str) -> Iterator[Job]:
    quick = size == "quick"
    for name, seeds in ({"adult": 1} if quick else SEEDS).items():
        for seed in range(seeds):
            for method in METHODS[::4] if quick else METHODS:
                yield {"data_set": name, "method": method, "seed": seed, "quick": quick}


@torch.no_grad()
def _erased(encoder: torch.nn.Module, rows: data.Part, by_stratum: bool) -> tuple[Callable[..., Tensor], ...]:
    """The erased layer, and a head fitted on it anew."""
    from concept_erasure import LeaceEraser

    residual = (rows.s - cfreg.functional.empirical_propensity(f=rows.f, s=rows.s))[:, None].double()
    concept = residual * torch.nn.functional.one_hot(rows.f) if by_stratum else residual
    z = encoder(rows.x).double()
    eraser = LeaceEraser.fit(z, concept / concept.std(0).clamp_min(1e-9), svd_tol=1e-4)
    head = LogisticRegression(max_iter=1_000).fit(eraser(z).numpy(), rows.y.numpy())
    return lambda x: eraser(encoder(x).double()), lambda z: torch.from_numpy(head.decision_function(z.numpy()))[:, None]


def run(data_set: str, method: str, seed: int, quick: bool) -> dict[str, Any]:
    task = data.load(data_set).shortened(quick)
    model = (
        loop.regularized(task, seed, target="representation", weight=OURS[method])[0]
        if method in OURS
        else loop.fit(task, None, seed)
    )
    encoder, head = _erased(model[0], task.train, "stratum" in method) if "LEACE" in method else model
    test = task.test[: 2_000 if quick else None]
    with torch.no_grad():
        made = head(z := encoder(test.x))[:, 0] > 0
    noise = 0.1 * z.var(0).mean().sqrt() * torch.randn(z.shape, generator=torch.Generator().manual_seed(seed))
    return {
        "accuracy": (made == test.y).float().mean().item(),
        "cf": cfreg.metrics.delta_cf(made, f=test.f, s=test.s),
        "probe": cfreg.probe(z, f=test.f, s=test.s, seed=seed).accuracy,
        "blurred": cfreg.probe(z + noise, f=test.f, s=test.s, seed=seed).accuracy,
    }


def section(results: pd.DataFrame, figures: Path) -> str:
    means = results.groupby(["data_set", "method"]).mean()
    rows = [
        {"data": name, "method": method, "accuracy": run.accuracy, "ΔCF": run.cf}
        | {"probe": run.probe, "probe, with noise": run.blurred}
        for (name, method), run in means.reindex(list(itertools.product(SEEDS, METHODS))).dropna().iterrows()
    ]
    return f"""## A fair representation against LEACE

The hidden layer of the standard loop, with S among the inputs. Each figure is on test rows, and is the mean of 5 seeds,
or of 10 on the small COMPAS.
LEACE (the package concept-erasure) projects the plain model's layer, and a new linear head is then
fitted. The probe is the accuracy with which `cfreg.probe` reads S from the layer given F, where 0.5 is chance.
The last column first adds random noise of a tenth of the layer's standard deviation.

{table(rows)}
"""
