"""The one line in loops that are not the standard one: no options, other losses, and short runs of small batches."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import cfreg

from .. import data, loop, text
from ..markdown import table
from ..sweep import Job

Loss = Callable[[Tensor, Tensor], Tensor]
BCE, DECISION = F.binary_cross_entropy_with_logits, {"target": "decision"}
LOSSES: dict[str, Loss] = {
    "summed": functools.partial(BCE, reduction="sum"),
    "pos_weight=3": functools.partial(BCE, pos_weight=torch.tensor(3.0)),
    "focal": lambda z, y: (BCE(z, y, reduction="none") * (y - z.sigmoid()).square()).mean(),
}
REGRESSIONS: dict[str, Loss] = {"squared": F.mse_loss, "L1": F.l1_loss, "Huber": F.huber_loss}
CASES: dict[str, str] = {
    "output": "No options",
    "hidden": "No options, on the hidden layer",
    **{name: f"Decisions, {name} loss" for name in LOSSES},
    **{str(batch): f"Decisions, 300 more steps at batch {batch}" for batch in (16, 32, 64)},
    "bare 32": "No options, 300 more steps at batch 32",
    **{name: f"Means in dollars a year, {name} loss (RMSE)" for name in REGRESSIONS},
    "text": "Sentences, 3 epochs at batch 32",
}
SEEDS, TUNED, DOLLARS = 5, 300, 2_000


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield from ({"case": "summed", "fair": fair, "seed": 0} for fair in (False, True))
        return
    for case in CASES:
        for seed in range(3 if case == "text" else SEEDS):
            yield from ({"case": case, "fair": fair, "seed": seed} for fair in (False, True))


def _train(model: nn.Module, rows: data.Part, options: Any, loss: Loss, steps: int, batch: int = 512) -> nn.Module:
    """AdamW at 1e-3. A small batch is a fine-tune, with a warm-up and a cosine decay."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    reg = None if options is None else cfreg.ConditionalFairnessRegularizer(model, **options)
    for step in range(steps):
        if batch < 512:
            decay = (1 + math.cos(math.pi * max(step - 30, 0) / (steps - 30))) / 2
            optimizer.param_groups[0]["lr"] = 1e-3 * min((step + 1) / 30, decay)
        some = rows[torch.randint(len(rows), (batch,))]
        total = loss(model(some.x)[:, 0], some.y) + (0 if reg is None else reg(f=some.f, s=some.s))
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
    return model


@functools.cache
def _trained(seed: int) -> nn.Module:
    task = data.load("adult-blind")
    return _train(loop.network(task, seed), task.train, None, BCE, 1_200)


def _dollars(case: str, fair: bool, seed: int) -> dict[str, Any]:
    task = data.load("cps-dollars")
    train, test = (replace(part, y=part.y * DOLLARS) for part in (task.train, task.test))
    model = nn.Sequential(loop.network(task, seed), unit := nn.Linear(1, 1).requires_grad_(False))
    unit.weight[:], unit.bias[:] = train.y.std(), train.y.mean()
    made = _train(model, train, {"target": "mean"} if fair else None, REGRESSIONS[case], 1_500)(test.x)[:, 0].detach()
    gap = cfreg.metrics.delta_cf(made, f=test.f, s=test.s, target="mean", categorical=True)
    return {"score": float((made - test.y).square().mean().sqrt()), "gap": gap}


def run(case: str, fair: bool, seed: int) -> dict[str, Any]:
    if case in REGRESSIONS:
        return _dollars(case, fair, seed)
    options: dict[str, Any] = {"output": {}, "bare 32": {}, "hidden": {"layer": "0"}}.get(case, DECISION)
    task = replace(text.snippets(seed), epochs=3) if case == "text" else data.load("adult-blind")
    if case == "text":
        task = task.given(lambda part: 0 * part.f)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cfreg.FairnessWarning)
            model: nn.Module = loop.regularized(task, seed, 32, **options, weight=None if fair else 0)[0]
    elif case[-1].isdigit() and case not in LOSSES:
        model = deepcopy(_trained(seed))
        torch.manual_seed(seed)
        model = _train(model, task.train, options if fair else None, BCE, TUNED, int(case[-2:]))
    else:
        model = _train(loop.network(task, seed), task.train, options if fair else None, LOSSES.get(case, BCE), 1_500)
    made = loop.predictor(task, model)(test := task.test)
    return {"score": (made == test.y).float().mean().item(), "gap": cfreg.metrics.delta_cf(made, f=test.f, s=test.s)}


def section(results: pd.DataFrame, figures: Path) -> str:
    def shown(runs: pd.DataFrame) -> str:
        score, gap = runs.score.mean(), runs.gap.mean()
        return f"{score:,.0f} / {gap:,.0f}" if score > 1 else f"{score:.3f} / {gap:.3f}"

    rows = [
        {"loop": title, "plain": shown(runs[~runs.fair]), "with the one line": shown(runs[runs.fair])}
        for case, title in CASES.items()
        if len(runs := results[results.case == case])
    ]
    return f"""## Other loops

**Test accuracy / ΔCF,** with no `weight` given, as means of {SEEDS} seeds. Unless a row says otherwise, it is blind
Adult for 1,500 steps of 512 rows. The short runs start from a trained plain network, with a warm-up and a cosine decay.
The dollars are CPS earnings by gender, given education and age. The sentences are those of
[New rows](memorisation.md), over 3 seeds, with no F and no `validate`.

{table(rows)}
"""
