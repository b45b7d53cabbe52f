"""The method on the whole panel, beside release 3 on the same set-ups and seeds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from ..markdown import table
from ..panel.cases import CORE_PARTS, LENGTHS, PARTS, setups
from ..panel.runs import run
from ..sweep import Job, frame

__all__ = ["jobs", "run", "section"]

RELEASE_3 = Path(__file__).parents[1] / "results" / "panel-release3.jsonl"
SETUP = ["part", "case", "length"]
SMOKE_TEST: Job = {"part": CORE_PARTS[0], "case": "Adult, parity", "length": "2,000 of 64", "seed": 0, "steps": 100}


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield SMOKE_TEST
        return
    for seed in range(10 if size == "full" else 3):
        for part in PARTS:
            yield from ({"part": part, "case": case, "length": length, "seed": seed} for case, length in setups(part))


def change(differences: pd.Series) -> str:
    """From each set-up's difference."""
    return f"{differences.mean():+.3f} ± {differences.sem():.3f}"


def _compared(runs: pd.DataFrame) -> dict[str, Any]:
    return {
        "release 3": f"{runs.error_3.mean():.3f} / {runs.gap_3.mean():.3f}",
        "today": f"{runs.error.mean():.3f} / {runs.gap.mean():.3f}",
        "change in score": change(runs.score - runs.score_3),
    }


def section(results: pd.DataFrame, figures: Path) -> str:
    both = results.merge(frame(RELEASE_3), on=[*SETUP, "seed"], suffixes=("", "_3"))
    each = both.groupby(SETUP).mean().reset_index()
    parts = [
        {"part": part, "set-ups": len(own), **_compared(own)} for part in PARTS if len(own := each[each.part == part])
    ]
    tasks = [
        {"task": case} | {part: change((own.score - own.score_3)[own.part == part]) for part in CORE_PARTS}
        | {"change in AUC, decisions": f"{(own.auc - own.auc_3)[own.part == CORE_PARTS[1]].mean():+.3f}"}
        for case in PARTS[CORE_PARTS[0]]
        if len(own := each[each.case == case])
    ]  # fmt: skip
    return f"""## The panel

Every change to the method is judged here. Each case is trained at {len(LENGTHS)} lengths, from 300 steps of 32 rows to
800 of 1,024. The network, the optimizer, the learning rate's decay, the number of logits and whether S is an input are
drawn. The figures are **test error / test gap**, as means of {results.seed.nunique()} seeds.

A set-up's *score* is its error plus its gap, and lower is better. Under a budget, only the gap beyond it counts.
A missed volume counts too. A regression's error and gap are in deviations of y. The ± is the standard error over the
set-ups.

{table(parts)}

The first two parts have the same tasks. This is the change in score on each:

{table(tasks)}

To record another release, copy `benchmarks/` into its checkout and run `benchmarks.panel.runs.run` on each job there.
"""
