"""The gap on new rows, with and without `validate`: under a budget, and in networks that learn their rows by heart."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import cfreg

from .. import data, loop, synthetic, text
from ..markdown import table
from ..sweep import Job

CASES = {  # title, batch size and seeds
    "acs": ("ACS income, `max_gap=0.05`", 512, 20),
    "wide": ("200 columns, `f=y`", 128, 3),
    "text": ("Sentences, `f=y`", 32, 1),
}


def jobs(size: str) -> Iterator[Job]:
    for case, (_, _, seeds) in CASES.items():
        for seed in range({"quick": case == "wide", "standard": seeds, "full": 10}[size]):
            yield from (
                {"case": case, "steer": steer, "seed": seed, "quick": size == "quick"} for steer in (False, True)
            )


def run(case: str, steer: bool, seed: int, quick: bool) -> dict[str, Any]:
    task = (
        data.acs_task(seed, 10_000, 20_000)
        if case == "acs"
        else (synthetic.wide if case == "wide" else text.snippets)(seed)
    )
    options: dict[str, Any] = {"target": "decision", "max_gap": 0.05 if case == "acs" else None}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model, reg = loop.regularized(task.shortened(quick), seed, CASES[case][1], steer or None, **options)
    with torch.no_grad():
        test, made = task.test, model(task.test.x)[:, 0] > 0
    return {
        "accuracy": (made == test.y).float().mean().item(),
        "new": cfreg.metrics.delta_cf(made, f=test.f, s=test.s),
        "warned": float(any(warning.category is cfreg.FairnessWarning for warning in caught)),
        **{name: value for name, value in reg.stats().items() if "gap" in name},
    }


def section(results: pd.DataFrame, figures: Path) -> str:
    rows = [
        {
            "task": "" if steer else f"{CASES[case][0]}, {len(runs)} seed{'s' * (len(runs) > 1)}",
            "`validate`": "yes" if steer else "no",
            "accuracy": runs.accuracy.mean(),
            "ΔCF on new rows": f"{runs.new.mean():.3f}" + (f" ± {runs.new.std(ddof=0):.3f}" if len(runs) > 1 else ""),
            "`gap`": runs.gap.mean(),
            "`validation_gap`": runs.validation_gap.mean() if steer else None,
            "its worst miss": (runs.validation_gap - runs.new).abs().max() if steer else None,
            "within 0.05": f"{(runs.new <= 0.05).sum()} of {len(runs)}" if case == "acs" else None,
            "runs warned": f"{runs.warned.sum():.0f}",
        }
        for (case, steer), runs in results.groupby(["case", "steer"])
    ]
    return f"""## New rows

The decision target, with and without a call to `validate` after each epoch. `gap` and `validation_gap` are from
`stats()` at the end.

- ACS income is blind, sex given education: 10,000 rows to train, 20,000 to validate, and all 332,900 test rows.
- The 200 columns are synthetic: 4,000 rows to train, 4,000 to validate, 256 hidden units and 100 epochs.
- The sentences are reviews and editorials, with the sentiment that people gave them for Hutto and Gilbert (2014).
  S is whether one is about a film, and rows are dropped until that goes with the label. A pretrained two-layer BERT is
  fine-tuned on 4,000 for 8 epochs, and 2,500 validate.

{table(rows)}
"""
