"""Growing |F| at a fixed 20,000 rows, with known truth."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from .. import synthetic
from ..markdown import image, table
from ..methods import METHODS
from ..sweep import Job, timed

COUNTS = (2, 10, 100, 1_000)
# In place of the strictest, which on the real data's validation rows gives a nearly constant model.
SETTINGS = {"LAFTR-CF": 20, "fairret per stratum": 1.5, "batch gap penalty": 3}


def jobs(size: str) -> Iterator[Job]:
    quick = size == "quick"
    for seed in range({"quick": 1, "standard": 2, "full": 5}[size]):
        for count in (2, 10) if quick else COUNTS:
            for method in ("plain", "cfreg decision") if quick else METHODS:
                if method != "fairlearn adversarial":  # it cannot take F
                    yield {"strata": count, "method": method, "seed": seed, "quick": quick}


def run(strata: int, method: str, seed: int, quick: bool) -> dict[str, Any]:
    task, (train, settings) = synthetic.strata(strata).shortened(quick), METHODS[method]
    predict, seconds = timed(lambda: train(task, SETTINGS.get(method, settings[-1]), seed))
    assert task.true_gap is not None
    return {
        "accuracy": (predict(task.test) == task.test.y).float().mean().item(),
        "cf": task.true_gap(predict),
        "seconds": seconds,
    }


def section(results: pd.DataFrame, figures: Path) -> str:
    figure, rows = Figure((10, 3.6), layout="constrained"), []
    left, right = figure.subplots(1, 2)
    for number, method in enumerate(METHODS):
        if len(runs := results[results.method == method].groupby("strata").mean(numeric_only=True)):
            rows.append(
                {"strata": method}
                | {f"{n:,}": f"{r.accuracy:.3f} / {r.cf:.3f} ({r.seconds:.0f} s)" for n, r in runs.iterrows()}
            )
            style = "k:" if method == "plain" else f"C{number - 1}{'o-' if 'cfreg' in method else '.--'}"
            left.semilogx(runs.index, runs.cf, style, label=method)
            right.semilogx(runs.index, runs.accuracy, style)
    left.set(xlabel="strata", ylabel="true ΔCF")
    right.set(xlabel="strata", ylabel="test accuracy")
    figure.legend(loc="outside right center", frameon=False)
    return f"""## Growing |F|

Synthetic, always 20,000 training rows, each method at its strictest setting that does not collapse, mean of
{results.seed.nunique()} seeds: **test accuracy / true ΔCF** (CPU time).

{image(figure, figures, "strata", "True ΔCF and accuracy as the strata grow in number")}

{table(rows)}
"""
