"""The paper's Figure 3: three data sets by three notions of fairness."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import nn

from cfreg import metrics

from .. import data, paper, stacked
from ..markdown import image, table
from ..sweep import Job

COLUMNS = {
    "dp": ("DCFR-DP", "LAFTR-DP", "ALFR", "CFAIR"),
    "eo": ("DCFR-EO", "LAFTR-EO", "CFAIR"),
    "cf": ("DCFR-CF", "LAFTR-CF"),
}
FAMILIES = ("DCFR", "LAFTR", "ALFR", "CFAIR")
WEIGHTS = (0.1, 0.3, 1, 4, 20)
FULL_WEIGHTS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 7, 10, 15, 20)
BEYOND = (100, 500)  # Weights past the paper's range, at which the curve of LAFTR-CF ends.
SEEDS = {"adult": 2, "dutch": 2, "compas": 3}  # of the ΔDP and ΔEO columns, unless `full`


def jobs(size: str) -> Iterator[Job]:
    """A job with a list of weights runs them side by side."""
    weights, seeds = {"quick": ((20,), 1), "standard": (WEIGHTS, 3), "full": (FULL_WEIGHTS, 5)}[size]
    for seed, name, system in itertools.product(range(seeds), ("adult",) if size == "quick" else SEEDS, paper.SYSTEMS):
        alone = (0,) if system == "UNFAIR" else weights if system == "DCFR-CF" else None
        if alone or system in COLUMNS["cf"] or size == "full" or seed < SEEDS[name]:
            for weight in alone or [[*weights, *(BEYOND if system == "LAFTR-CF" and size != "quick" else ())]]:
                epochs = 1 if size == "quick" else 400
                yield {"data_set": name, "system": system, "weight": weight, "epochs": epochs, "seed": seed}


def run(data_set: str, system: str, weight: float | list[float], epochs: int, seed: int) -> dict[str, Any]:
    task, settings = data.load(data_set).held_out(), paper.TABLE_2[data_set]

    def figures(model: nn.Sequential) -> dict[str, float]:
        decisions, test = paper.step_two(model, task, settings, system, epochs, seed)(task.test), task.test
        return {
            "accuracy": (decisions == test.y).float().mean().item(),
            "dp": metrics.delta_dp(decisions, s=test.s),
            "eo": metrics.delta_eo(decisions, y=test.y, s=test.s),
            "cf": metrics.delta_cf(decisions, f=test.f, s=test.s),
        }

    if not isinstance(weight, list):
        return figures(paper.step_one(task, settings, system, weight, epochs, seed))
    runs = [figures(model) for model in stacked.step_one(task, settings, system, weight, epochs, seed)]
    return {name: [round(found[name], 5) for found in runs] for name in runs[0]}


def pareto(points: pd.DataFrame, gap: str) -> pd.DataFrame:
    """The points that no other beats on both accuracy and the gap."""
    ordered = points.sort_values([gap, "accuracy"], ascending=[True, False])
    return ordered[ordered.accuracy > ordered.accuracy.cummax().shift(fill_value=0)]


def _panel(axes: Axes, runs: pd.DataFrame, gap: str) -> None:
    for system in COLUMNS[gap]:
        by_weight = runs[runs.system == system].groupby("weight")[[gap, "accuracy"]]
        front, family = pareto(by_weight.mean(), gap), system.split("-")[0]
        spread = by_weight.std(ddof=0).loc[front.index]
        axes.errorbar(
            front[gap], front.accuracy, spread.accuracy, spread[gap],
            fmt="o-" if family == "DCFR" else ".--", color=f"C{FAMILIES.index(family)}", label=family, elinewidth=0.7,
        )  # fmt: skip
    ours = runs[runs.system == COLUMNS[gap][0]]
    epochs = ours.epochs.max()
    unfair = runs[(runs.system == "UNFAIR") & (runs.epochs == epochs)]
    axes.plot(unfair[gap].mean(), unfair.accuracy.mean(), "k^", label="UNFAIR")
    axes.set(
        title=f"{runs.data_set.iloc[0]}, {epochs} epochs, seeds: {ours.seed.nunique()}",
        xlabel=f"Δ{gap.upper()}",
        ylabel="accuracy",
        xlim=(0, None),
    )
    axes.locator_params(nbins=6)


def section(results: pd.DataFrame, figures: Path) -> str:
    columns = ["weight", "accuracy", *COLUMNS]
    results = results.explode(columns).astype(dict.fromkeys(columns, float))
    by_data = list(results.groupby("data_set"))
    figure = Figure((12, 3.3 * len(by_data)), layout="constrained")
    for row, (_, runs) in zip(figure.subplots(len(by_data), 3, squeeze=False), by_data, strict=True):
        for axes, gap in zip(row, COLUMNS, strict=True):
            _panel(axes, runs, gap)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    rows = [
        {"data": name, "system": system}
        | {f"λ = {w:g}": f"{r.accuracy.mean():.3f} / {r.cf.mean():.3f}" for w, r in runs.groupby("weight")}
        for (name, system), runs in results[results.system.isin(COLUMNS["cf"])].groupby(["data_set", "system"])
    ]
    weights = ", ".join(f"{weight:g}" for weight in sorted(set(results.weight) - {0, *BEYOND}))
    return f"""## The paper's Figure 3

Algorithm 1 with Table 2's networks, batch sizes, adversary steps and Adadelta; the last fifth of the training rows is
held out for step II. λ is {weights}. LAFTR-CF also gets {BEYOND[0]} and {BEYOND[1]}, which the paper does not try, so
that its curve ends. Each panel names its epochs and seeds; the paper has 5 seeds, which `--full`
runs. DCFR and LAFTR are in each column's variant (-DP, -EO, -CF). Lines are Pareto fronts of the means on the test
rows, and bars one standard deviation over the seeds.

DCFR-CF runs through `cfreg.training`. The others run all values of λ side by side, in code that a test holds equal to
`cfreg.training` with `cfreg.baselines`.

{image(figure, figures, "figure3", "Accuracy against ΔDP, ΔEO and ΔCF on three data sets")}

The ΔCF column, as test accuracy / ΔCF:

{table(rows)}

For comparison, one run of the authors' own code on Adult at λ = 20 gave 0.823 / 0.029 for DCFR-CF and 0.839 / 0.118 for
LAFTR-CF. That run is not part of this suite.
"""
