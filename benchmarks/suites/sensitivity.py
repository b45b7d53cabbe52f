"""Whether a result hinges on one of the core's constants, or on the batch size."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

import cfreg
from cfreg.constraint import constants
from cfreg.constraint.controller import Controller

from .. import data, loop, synthetic
from ..markdown import table
from ..sweep import Job
from . import trees

DATA_SETS = ("adult", "synthetic")
BUDGET = {"trees": 0.08, "adult": 0.05, "synthetic": 0.1, "held-out": 0.1}
SPECIAL = {  # the tasks for constants that those two never read
    "PRIOR": "sparse",
    "OWN_PRIOR": "sparse",
    "HORIZON": "sparse",
    "Held-out rows": "held-out",
    "Running quantiles": "volume",
    "S as probabilities": "probable",
    "ROUND_INTEGRAL": "trees",
    "ROUND_PROPORTIONAL": "trees",
    "ROUND_PRIOR": "trees",
    "CORRECTION_PROPORTIONAL": "trees",
    "The boost of a penalty that was given no weight": "adult-blind",
    "A gap that is chance alone": "adult",
    "What is worth doing only now and then, in steps": "adult",
    "STAND_IN_EVERY": "probable",
    "RATIO_UNIT": "ratio",
}
BATCHES = {32: 8, 128: 20, 2_048: 60}  # and their epochs


def _sections() -> dict[str, str]:
    """Each constant, and the comment that heads its part of the file."""
    found: dict[str, str] = {}
    for block in Path(constants.__file__).read_text(encoding="utf-8").split("\n\n")[1:]:
        heading = block.partition("\n")[0].removeprefix("# ").partition(".")[0]
        found |= {node.targets[0].id: heading for node in ast.parse(block).body}  # type: ignore[attr-defined]
    return found


def _cases(name: str, heading: str) -> list[tuple[str, bool]]:
    """The runs that read a constant: the data, and whether under a budget."""
    budgeted = heading.startswith(("The budget's Lagrange", "The running gap")) or name == "READ_EVERY"
    if heading.startswith("Smooth") or name == "WHITEN_EVERY":
        return [("synthetic", False)]
    if special := SPECIAL.get(name) or SPECIAL.get(heading):
        return [(special, name in ("MOST_ROOM", "READ_EVERY", "CORRECTION_PROPORTIONAL"))]
    categorical = heading == "The running gap" or name.startswith("OWN") or name in ("FREE", "WINDUP", "STILLEST")
    return [(data_set, budgeted) for data_set in DATA_SETS[: 1 if categorical else None]]


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield from ({"data_set": "adult", "budgeted": False, "name": n, "times": t} for n, t in (("", 1), ("PRIOR", 2)))
        return
    cases = {name: _cases(name, heading) for name, heading in _sections().items()}
    for data_set, budgeted in dict.fromkeys(case for found in cases.values() for case in found):
        yield {"data_set": data_set, "budgeted": budgeted, "name": "", "times": 1}
    for name, found in cases.items():
        yield from ({"data_set": d, "budgeted": b, "name": name, "times": t} for d, b in found for t in (0.5, 2))
    for batch_size in BATCHES:
        yield from ({"batch_size": batch_size, "decay": True, "seed": seed} for seed in range(3))
    yield from ({"batch_size": batch_size, "decay": False, "seed": 0} for batch_size in (32, 128))


def run(**job: Any) -> dict[str, Any]:
    if "batch_size" in job:
        return _batches(**job)
    name, times = job.pop("name"), job.pop("times")
    if not name:
        return _trained(**job)
    value = getattr(constants, name)
    with mock.patch.object(constants, name, max(1, round(value * times)) if isinstance(value, int) else value * times):
        return _trained(**job)


def _trained(data_set: str, budgeted: bool) -> dict[str, Any]:
    """With a rate that decays, so that the end point shows the constant and not the model's own wandering."""
    options: dict[str, Any] = {"target": "decision", "max_gap": BUDGET[data_set] if budgeted else None}
    if data_set == "trees":
        return trees.run("adult", "LightGBM", {"max_gap": options["max_gap"]}, 0)
    if data_set in ("synthetic", "held-out"):
        task, options["steer"] = synthetic.continuous(), data_set == "held-out" or None
        task = task.held_out() if options["steer"] else task
    else:
        task = data.load(
            {"sparse": "adult-sparse", "volume": "adult", "ratio": "adult", "probable": "adult"}.get(data_set, data_set)
        )
    train = data.probable(task.train, 0) if data_set == "probable" else task.train
    options |= {"volume": {"positive_rate": 0.05}, "ratio": {"min_ratio": 0.8}}.get(data_set, {})
    model, reg = loop.regularized(
        replace(task, train=train, decay=True, epochs=task.epochs // 2, rate=2 * task.rate), 0, **options
    )

    def predict(part: data.Part) -> torch.Tensor:
        return model(part.x)[:, 0].sigmoid() > reg.threshold

    part = task.train if budgeted else task.test
    gap = task.true_gap(predict) if task.true_gap else cfreg.metrics.delta_cf(predict(part), f=part.f, s=part.s)
    return {"accuracy": (predict(task.test) == task.test.y).float().mean().item(), "cf": gap}


def _batches(batch_size: int, decay: bool, seed: int) -> dict[str, Any]:
    """Without decay, the second half of the run has frozen prices, which leaves the model's own wandering."""
    task, gaps = data.load("adult"), []
    epochs, train = BATCHES[batch_size] * (1 if decay else 2), task.train
    reg = cfreg.ConditionalFairnessRegularizer(target="decision", max_gap=0.05, seed=seed)
    steps, ascend = epochs * -(-len(train) // batch_size), Controller.ascend

    def penalty(_: torch.Tensor, z: torch.Tensor, batch: data.Part) -> torch.Tensor:
        return reg(z, f=batch.f, s=batch.s)

    def after_epoch(model: torch.nn.Module) -> None:
        gaps.append(cfreg.metrics.delta_cf(model(train.x) > 0, f=train.f, s=train.s))

    def until_frozen(game: Controller, *arguments: Any) -> None:
        if decay or game.steps < 0.6 * steps:
            ascend(game, *arguments)
        elif game.recent.any():
            game.recent = game.recent_own = 0 * game.recent
            game.resize(*game.integral.shape[::2])

    with mock.patch.object(Controller, "ascend", until_frozen):
        loop.fit(replace(task, epochs=epochs, decay=decay), penalty, seed, batch_size, after_epoch)
    live, frozen = gaps[round(0.2 * epochs) : round(0.6 * epochs)], gaps[round(0.6 * epochs) + 1 :]
    moves = [float(np.diff(part).std() / 2**0.5) for part in (live, frozen)]
    return {"cf": gaps[-1]} if decay else {"live": moves[0], "frozen": moves[1]}


def section(results: pd.DataFrame, figures: Path) -> str:
    rows = []
    for (data_set, budgeted), runs in results.dropna(subset="name").groupby(["data_set", "budgeted"]):
        usual, others = runs[runs.name == ""].iloc[0], runs[runs.name != ""]
        worst = others.loc[(others.cf - usual.cf).abs().idxmax()]
        rows.append(
            {
                "task": data_set + f", `max_gap={BUDGET.get(data_set)}`" * budgeted,
                "constants": others.name.nunique(),
                "as released": f"{usual.accuracy:.3f} / {usual.cf:.3f}",
                "accuracy": f"{others.accuracy.min():.3f} to {others.accuracy.max():.3f}",
                "ΔCF": f"{others.cf.min():.3f} to {others.cf.max():.3f}",
                "moves it most": f"`{worst['name']}` × {worst.times:g}",
            }
        )
    text = f"""## Constants and batch size

Each constant of `cfreg/constraint/constants.py` was halved and doubled, on the tasks that read it: one seed, in half
the standard loop's epochs at twice its rate, which decays. The gap is that of the test rows, or under a
budget a network's training rows'.

{table(rows)}
"""
    if "batch_size" not in results:
        return text
    sizes = [
        {
            "batch size": int(size),
            "ΔCF, rate decays": " ".join(f"{gap:.3f}" for gap in runs.cf.dropna()),
            "wandering, constant rate": runs.live.dropna().mean() if runs.live.count() else None,
            "with frozen prices": runs.frozen.dropna().mean() if runs.live.count() else None,
        }
        for size, runs in results.groupby("batch_size")
    ]
    return f"""{text}
`max_gap=0.05` on Adult's training rows, for three seeds. The wandering is the gap's standard deviation from one epoch
to the next. What is left of it with frozen prices is the optimizer's own.

{table(sizes)}
"""
