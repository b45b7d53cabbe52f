"""How many rows a fair model needs to pass, whether `rows_needed` foresees it, and what auditing many rows costs."""

import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cfreg

from .. import populations
from ..markdown import table
from ..sweep import Job, timed

GROUPS = {"two": (2 / 3, 1 / 3), "three": (0.5, 0.3, 0.2)}
UNEVEN = {"two in 99 strata": ((0.5, 0.5), 99, 0.036), "four in 24 strata": ((0.78, 0.09, 0.06, 0.07), 24, 0.03)}
ROWS: dict[str, tuple[int, ...]] = {
    "two": (1_000, 2_000, 4_000, 8_000, 40_000),
    "three": (2_000, 4_000, 8_000, 16_000, 40_000),
}
ROWS |= dict.fromkeys(UNEVEN, (50_000, 100_000, 200_000, 400_000))
SCALED: dict[str, Any] = {
    "categorical": lambda rows: populations.strata(0, 0.03, rows=rows),
    "categorical, weights and clusters": lambda rows: populations.strata(0, rows=rows, weights="by group", repeats=8),
    "continuous": lambda rows: populations.smooth(0, 0.1, rows=rows),
}


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield from ({"measure": "passing", "case": "two", "rows": rows, "draws": 3} for rows in (1_000, 40_000))
        return
    for case, sizes in ROWS.items():
        yield from (
            {"measure": "passing", "case": case, "rows": n, "draws": 40 if case in UNEVEN else 200} for n in sizes
        )
    yield from ({"measure": "scaling", "case": case, "rows": 100_000, "draws": 1} for case in SCALED)


def fair_rows(seed: int, rows: int, groups: tuple[float, ...]) -> dict[str, Any]:
    """Five equal strata, with rates from 0.2 to 0.6 that are the same for every group."""
    generator = np.random.default_rng([seed, rows])
    f, s = generator.integers(5, size=rows), generator.choice(len(groups), rows, p=groups)
    return {"y_pred": generator.random(rows) < 0.2 + 0.1 * f, "f": f, "s": s, "favourable": True}


def uneven_rows(seed: int, rows: int, groups: tuple[float, ...], strata: int, gap: float) -> dict[str, Any]:
    """Strata of unlike sizes, mixes and gaps, as occupations are. The true ΔCF is `gap`."""
    fixed, generator = np.random.default_rng(0), np.random.default_rng([seed, rows])
    size, mix = fixed.dirichlet(np.ones(strata)), fixed.dirichlet(30 * np.array(groups) / min(groups) / 10, strata)
    apart = fixed.normal(size=mix.shape)
    rates = fixed.uniform(0.2, 0.8, (strata, 1)) + apart * gap / (size @ np.ptp(apart, axis=1))
    f, s = np.divmod(generator.choice(mix.size, rows, p=(size[:, None] * mix).ravel()), len(groups))
    return {"y_pred": generator.random(rows) < rates[f, s], "f": f, "s": s, "favourable": True, "categorical": True}


def _passing(case: str, rows: int, draws: int) -> dict[str, Any]:
    drawn = (
        uneven_rows(seed, rows, *UNEVEN[case]) if case in UNEVEN else fair_rows(seed, rows, GROUPS[case])
        for seed in range(draws)
    )
    audits = [cfreg.audit(**arguments) for arguments in drawn]
    checks = [audit.check(max_gap=0.05, min_ratio=0.8) for audit in audits]
    return {
        "passes": float(np.mean([bool(check) for check in checks])),
        "high": float(np.mean([audit.interval[1] for audit in audits])),
        "needed": [check.rows_needed for check in checks],
    }


def _scaling(case: str, rows: int, draws: int) -> dict[str, Any]:
    """Ten times the rows over the rows, in one process. Tracing memory is slow, so it has a run of its own."""
    cfreg.audit(**SCALED[case](2_000).arguments)  # imports

    def cost(arguments: dict[str, Any]) -> tuple[float, int]:
        seconds = timed(lambda: cfreg.audit(**arguments))[1]
        tracemalloc.start()
        cfreg.audit(**arguments)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak

    few, many = (cost(SCALED[case](count).arguments) for count in (rows, 10 * rows))
    return {"time": many[0] / few[0], "memory": many[1] / few[1]}


def run(measure: str, case: str, rows: int, draws: int) -> dict[str, Any]:
    return {"passing": _passing, "scaling": _scaling}[measure](case, rows, draws)


def _plans(runs: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The rows truly needed are read off the pass rates, at 80%, along the logarithm of the rows."""
    truth = np.exp(np.interp(0.8, runs.passes.cummax(), np.log(runs.rows)))
    for run in runs.itertuples():
        needed = np.array([np.inf if rows is None else rows for rows in run.needed])
        yield {
            "groups": run.case,
            "rows": f"{run.rows:,}",
            "upper end": run.high,
            "passes": f"{run.passes:.1%}",
            "rows truly needed": f"{round(truth, -2):,.0f}",
            "median rows_needed": f"{np.median(needed):,.0f}",
            "within a factor of 2": f"{((truth / 2 <= needed) & (needed <= 2 * truth)).mean():.0%}",
            "None": f"{np.isinf(needed).mean():.0%}",
        }


def section(results: pd.DataFrame, figures: Path) -> str:
    passing, scaling = results[results.measure == "passing"].sort_values("rows"), results[results.measure == "scaling"]
    text = f"""## The rows that an audit needs

Against `check(max_gap=0.05, min_ratio=0.8)`. First a fair model in five strata, with 200 draws a line. Then 40 draws of
uneven strata, with a true gap of 0.036 between two groups, and of 0.03 among four.

{table(row for _, runs in passing.groupby("case", sort=False) for row in _plans(runs))}
"""
    if not len(scaling):
        return text
    costs = [{"F": run.case, "time": f"{run.time:.1f}", "memory": f"{run.memory:.1f}"} for run in scaling.itertuples()]
    return f"""{text}
An audit of 1,000,000 rows over one of 100,000, in processor time and in the peak of allocated memory. Linear is 10.

{table(costs)}
"""
