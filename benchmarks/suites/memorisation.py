"""How to end a run: the gap on new rows under a budget, and in networks that learn their rows by heart."""

import copy
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import cfreg

from .. import data, loop, synthetic, text
from ..markdown import table
from ..sweep import Job, timed

BUDGET = 0.05
CASES = {  # title, batch size and seeds
    "acs": ("ACS income", 512, 20),
    "wide": ("200 columns, `f=y`", 128, 3),
    "text": ("Sentences, `f=y`", 32, 3),
}
TRAININGS = ("plain", "one line", "steered")
ENDINGS = {
    "plain": ("plain", ""),
    "the one line": ("one line", ""),
    "steered": ("steered", ""),
    "`finish` alone": ("plain", "finished_"),
    "the one line and `finish`": ("one line", "finished_"),
    "`cfreg.repair` alone": ("plain", "repaired_"),
}


def jobs(size: str) -> Iterator[Job]:
    for case, (_, _, seeds) in CASES.items():
        for seed in range({"quick": case == "wide", "standard": seeds, "full": max(seeds, 10)}[size]):
            yield from ({"case": case, "training": t, "seed": seed, "quick": size == "quick"} for t in TRAININGS)


def _judged(z: torch.Tensor, test: data.Part, prefix: str = "", **more: float) -> dict[str, float]:
    found = {
        "accuracy": ((z > 0) == test.y).float().mean().item(),
        "gap": cfreg.metrics.delta_cf(z > 0, f=test.f, s=test.s),
        "auc": roc_auc_score(test.y, z),
    }
    return {prefix + name: float(value) for name, value in (found | more).items()}


def run(case: str, training: str, seed: int, quick: bool) -> dict[str, Any]:
    make = {"acs": lambda seed: data.acs_task(seed, 10_000, 40_000), "wide": synthetic.wide, "text": text.snippets}
    task, size = make[case](seed).shortened(quick), CASES[case][1]
    held, test, options = task.validation, task.test, dict[str, Any](target="decision", max_gap=BUDGET)
    assert held is not None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cfreg.FairnessWarning)
        if training == "plain":
            model = loop.fit(task, None, seed, size)
        else:
            model = loop.regularized(task, seed, size, training == "steered" or None, **options)[0]
    with torch.no_grad():
        features, given = model[0](test.x), dict[str, Any](f=held.f, s=held.s)
        found = _judged(z := model[1](features)[:, 0], test)
        if training == "steered":
            return found
        reg = cfreg.ConditionalFairnessRegularizer(finished := copy.deepcopy(model), seed=seed, **options)
        record, seconds = timed(lambda: reg.finish(held.x, **given))
        scores, forward = timed(lambda: model(held.x)[:, 0])
        audits = (seconds - forward) / timed(lambda: cfreg.audit(scores > 0, **given))[1]
        found |= _judged(finished[1](features)[:, 0], test, "finished_", certified=record.certified, audits=audits)
        if training == "plain":
            x, new = (model[0](held.x), features) if case == "text" else (held.x, test.x)
            fixed = cfreg.repair(scores, x, max_gap=BUDGET, seed=seed, **given)
            found |= _judged(fixed(z, new), test, "repaired_", certified=fixed.certified)
    return found


def _rows(results: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for case, (title, *_) in CASES.items():
        for ending, (training, prefix) in ENDINGS.items():
            if not len(runs := results[(results.case == case) & (results.training == training)]):
                continue
            gap, certified = runs[f"{prefix}gap"], runs[f"{prefix}certified"] > 0 if prefix else None
            yield {
                "task": f"{title}, {len(runs)} seed{'s' * (len(runs) > 1)}" * (ending == "plain"),
                "ending": ending,
                "accuracy": runs[f"{prefix}accuracy"].mean(),
                "AUC": runs[f"{prefix}auc"].mean(),
                "gap": f"{gap.mean():.3f} ± {gap.std(ddof=0):.3f}",
                "within": int((gap <= BUDGET).sum()),
                "certified": None if certified is None else str(certified.sum()),
                "wrongly": None if certified is None else str((certified & (gap > BUDGET)).sum()),
            }


def section(results: pd.DataFrame, figures: Path) -> str:
    return f"""## Ending a run

The decision target at `max_gap={BUDGET}`, judged on test rows. The same held-out rows either steer the run, by a call
to `validate` after each epoch, or go to `finish` or `cfreg.repair` at its end. The last three columns count runs: those
within the budget, those certified, and those certified but over it.

- ACS income is blind, sex given education: 10,000 rows to train, 40,000 held out, and all 332,900 test rows.
- The 200 columns are synthetic: 4,000 rows to train, 4,000 held out, 256 hidden units and 100 epochs.
- The sentences are reviews and editorials, with the sentiment that people gave them for Hutto and Gilbert (2014).
  S is whether one is about a film, and rows are dropped until that goes with the label. A pretrained two-layer BERT is
  fine-tuned on 4,000 for 8 epochs, and 2,500 are held out. Here `cfreg.repair` reads the last hidden layer.

{table(_rows(results))}

Beyond its forward pass, `finish` took a median of {results.finished_audits.median():.0f} times as long as an audit of
the same rows.
"""
