"""The audit against known truth: bias, coverage, width, size and power."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import cfreg

from .. import methods, synthetic
from ..data import Predictor
from ..markdown import table
from ..sweep import Job

CATEGORICAL = {"categorical, fair": 0.0, "categorical, small gap": 0.03, "categorical, large gap": 0.15}
CONTINUOUS = ("continuous, fair given F", "continuous, regularized model", "continuous, plain model")


def jobs(size: str) -> Iterator[Job]:
    counts = (3, 1) if size == "quick" else (200, 60)
    for cases, draws in zip((CATEGORICAL, CONTINUOUS), counts, strict=True):
        yield from ({"case": case, "seed": seed} for case in cases for seed in range(draws))


def categorical_draw(truth: float, seed: int, rows: int = 5_000, strata: int = 25) -> dict[str, Any]:
    """Uneven strata with uneven mixes, and gaps of both signs whose mean size is `truth`. New ones for every seed."""
    generator = np.random.default_rng(seed)
    share, mix, base = (
        generator.dirichlet(np.full(strata, 2.0)),
        *generator.uniform([[0.15], [0.25]], [[0.85], [0.75]], (2, strata)),
    )
    gaps = generator.uniform(0.5, 1.5, strata) * generator.choice([-1, 1], strata)
    gaps *= truth / (share @ np.abs(gaps))
    f = generator.choice(strata, rows, p=share)
    s = generator.random(rows) < mix[f]
    return {"y_pred": generator.random(rows) < base[f] + (s - 0.5) * gaps[f], "f": f, "s": s}


@functools.cache
def continuous_model(case: str) -> tuple[Predictor, float]:
    """A decision rule on the synthetic continuous task, and its true gap."""
    task = synthetic.continuous()
    assert task.true_gap is not None
    predict: Predictor
    if case == "continuous, fair given F":  # follows the propensity, so that its raw gap is large
        predict = lambda part: synthetic.continuous_propensity(part.f) + 0.1 * part.x[:, 2] > 0.5  # noqa: E731
    elif case == "continuous, regularized model":
        predict = methods.decision(task, max_gap=0.05, seed=0)
    else:
        predict = methods.plain(task, None, seed=0)
    return predict, task.true_gap(predict)


def run(case: str, seed: int) -> dict[str, Any]:
    if case in CATEGORICAL:
        truth, draw = CATEGORICAL[case], categorical_draw(CATEGORICAL[case], seed)
    else:
        predict, truth = continuous_model(case)
        part = synthetic.continuous_rows(10_000, torch.Generator().manual_seed(1_000 + seed))
        draw = {"y_pred": predict(part), "f": part.f, "s": part.s}
    audit = cfreg.audit(**draw, seed=seed)
    low, high = audit.interval
    return {
        "truth": truth,
        "gap": audit.gap,
        "low": low,
        "high": high,
        "p": audit.p_value,
        "plug_in": audit.plug_in,
        "dp": audit.delta_dp,
    }


def section(results: pd.DataFrame, figures: Path) -> str:
    rows = [
        {
            "case": case,
            "draws": len(runs),
            "true ΔCF": runs.truth.mean(),
            "ΔDP": runs.dp.mean(),
            "plug-in": runs.plug_in.mean(),
            "estimate": runs.gap.mean(),
            "interval covers": f"{((runs.low <= runs.truth) & (runs.truth <= runs.high)).mean():.1%}",
            "its width": (runs.high - runs.low).mean(),
            "p ≤ .05": f"{(runs.p <= 0.05).mean():.1%}",
        }
        for case, runs in results.sort_values("truth").groupby("case", sort=False)
    ]
    return f"""## The audit against known truth

Categorical: 5,000 rows in 25 uneven strata with gaps of both signs, all drawn anew each time. Continuous: 10,000 new
rows of the synthetic continuous task, decided by a fixed rule. Figures are means over the draws.

{table(sorted(rows, key=lambda row: str(row["case"])[:3]))}
"""
