"""Growing |F| at a fixed 20,000 rows, with known truth."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from .. import synthetic
from ..markdown import image, table
from ..methods import METHODS
from ..sweep import Job, timed

COUNTS = (2, 10, 100, 1_000)
# The best setting moves with the number of strata.
SETTINGS: dict[str, tuple[float | None, ...]] = {
    "plain": (None,),
    "cfreg, no options": (None,),
    "cfreg decision": (None,),
    "cfreg representation": (8, 20, 50),
    "Cooper": (0.05, 0.02, 0),
    "LAFTR-CF": (50, 200, 1_000),
    "fairret per stratum": (0.15, 0.4, 1.2),
    "batch gap penalty": (0.25, 0.6, 1.5),
    "fairlearn reduction": (0.15, 0.05, 0.005),
    "thresholds": (0.25, 0.45, 2),
}
GAINS = (0.03, 0.3, 1, 3, 10)  # of Cooper's integral. The smaller a stratum, the fewer batches measure its constraint
TOO_SLOW = ("fairlearn reduction", 1_000)  # one run does not finish in four minutes


def jobs(size: str) -> Iterator[Job]:
    quick = size == "quick"
    for seed in range({"quick": 1, "standard": 2, "full": 5}[size]):
        for count in (2, 10) if quick else COUNTS:
            for method in list(SETTINGS)[: 2 if quick else None]:
                if (method, count) == TOO_SLOW and size != "full":
                    continue
                for setting in SETTINGS[method]:
                    job = {"strata": count, "method": method, "setting": setting, "seed": seed, "quick": quick}
                    yield from [job | {"gain": gain} for gain in GAINS] if method == "Cooper" else [job]


def run(strata: int, method: str, setting: float | None, seed: int, quick: bool, **more: float) -> dict[str, Any]:
    task = synthetic.strata(strata).shortened(quick)
    predict, seconds = timed(partial(METHODS[method].train, task, setting, seed, **more))
    assert task.true_gap is not None and task.validation is not None
    return {
        "validation_accuracy": (predict(task.validation) == task.validation.y).float().mean().item(),
        "accuracy": (predict(task.test) == task.test.y).float().mean().item(),
        "cf": task.true_gap(predict),
        "seconds": seconds,
    }


def section(results: pd.DataFrame, figures: Path) -> str:
    figure, rows = Figure((10, 3.6), layout="constrained"), []
    left, right = figure.subplots(1, 2)
    keys = results.columns.intersection(["method", "strata", "setting", "gain"]).tolist()
    means = results.groupby(keys, dropna=False).mean().reset_index()
    best = means.loc[(means.validation_accuracy - means.cf).groupby([means.method, means.strata]).idxmax()]
    for number, method in enumerate(SETTINGS):
        if len(runs := best[best.method == method].set_index("strata")):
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

Synthetic, always 20,000 training rows. The first two rows of cfreg are not tuned. Every other method gets three
settings at each size, and Cooper each of them at {len(GAINS)} gains. The one with the highest validation accuracy less
true ΔCF is shown.

Mean of {results.seed.nunique()} seeds: **test accuracy / true ΔCF** (CPU time). fairlearn's reduction takes over
four minutes a run at 1,000 strata, so only `--full` runs it there.

{image(figure, figures, "strata", "True ΔCF and accuracy as the strata grow in number")}

{table(rows)}
"""
