"""The headline: networks that are not given S, on a large data set."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

import cfreg

from .. import data
from ..markdown import table
from ..methods import METHODS
from ..sweep import Job, timed
from .peers import cell, chosen

LEVELS = (0.03, 0.05)
SETTINGS: dict[str, tuple[float | None, ...]] = {
    "plain": (None,),
    "cfreg, no options": (None,),
    "cfreg decision": (0.05, 0.04, 0.025, None),
    "Cooper": (0.05, 0.035, 0.02, 0),
    "batch gap penalty": (0.3, 0.6, 1.2, 2.4),
    "fairlearn reduction": (0.04, 0.02, 0.005),
}
SLOW = "fairlearn reduction"
TRAINING, VALIDATION = 100_000, 200_000


def jobs(size: str) -> Iterator[Job]:
    for seed in range(1 if size == "quick" else 5):
        for name in ("adult",) if size == "quick" else data.ACS_TASKS:
            for method, settings in list(SETTINGS.items())[: 4 if size == "quick" else None]:
                if method == SLOW and (seed or name == "work") and size != "full":
                    continue
                for setting in settings[-1:] if size == "quick" else settings:
                    yield {"task": name, "method": method, "setting": setting, "seed": seed}


def load(name: str, seed: int) -> data.Task:
    if name == "adult":
        return data.load("adult-blind").held_out().shortened(quick=True)
    whole, test = data.acs_parts(name)
    train, held = (whole[rows] for rows in data.dealt(len(whole), seed, TRAINING, VALIDATION))
    return replace(data.Task(train, test, hidden=60, epochs=10, rate=3e-3, decay=True), validation=held)


def run(task: str, method: str, setting: float | None, seed: int) -> dict[str, Any]:
    given = load(task, seed)
    predict, seconds = timed(lambda: METHODS[method].train(given, setting, seed))
    result = {"seconds": seconds}
    for prefix, part in (("validation_", given.validation), ("", given.test)):
        assert part is not None
        made = predict(part)
        result[prefix + "accuracy"] = (made == part.y).float().mean().item()
        result[prefix + "cf"] = cfreg.metrics.delta_cf(made, f=part.f, s=part.s)
    return result


def _row(method: str, settings: pd.DataFrame) -> dict[str, Any]:
    row = {"method": method} | {f"ΔCF ≤ {level}": cell(chosen(settings, level, "validation_cf")) for level in LEVELS}
    fairest = settings.loc[settings.validation_cf.idxmin()]
    return row | {"fairest": cell(fairest), "CPU s": f"{settings.seconds.mean():.0f}"}


def section(results: pd.DataFrame, figures: Path) -> str:
    means = results.groupby(["task", "method", "setting"], dropna=False, sort=False).mean().reset_index()
    rows = []
    for name, runs in means.groupby("task", sort=False):
        for method in (method for method in SETTINGS if method in set(runs.method)):
            title = data.ACS_TASKS.get(name, name) if method == "plain" else ""
            rows.append({"task": title} | _row(method, runs[runs.method == method]))
    return f"""## Networks that are not given S

ACS income, with neither sex nor race among the inputs: {TRAINING:,} training rows, {VALIDATION:,} for validation and
332,900 for the test. Education has 24 levels and occupation 99. The races are White, Black, Asian, and all others.

Each method that is tuned has three or four settings. For each level, the table takes the most accurate setting that
meets it on the validation rows, and gives its **test accuracy / test ΔCF** as the mean of {results.seed.nunique()}
seeds. fairlearn's reduction is slow, so it has one seed, and only `--full` runs it on the occupations.
A dash means that no setting met the level. "Fairest" is the setting with the smallest gap on the validation rows.

{table(rows)}
"""
