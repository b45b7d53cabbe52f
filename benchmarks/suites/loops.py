"""The one line in loops that are not the standard one: no options, other losses, and short runs of small batches."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import cfreg

from .. import data, loop, methods, text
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
CONTESTED = (*LOSSES, "16", "32", "64")
GRIDS: dict[str, list[tuple[float, ...]]] = {
    "Cooper": list(itertools.product((0.01, 0.03, 0.1, 0.3), (0.3, 1, 3, 10))),  # its integral, proportional gains
    "batch gap penalty": [(weight,) for weight in (0.1, 0.2, 0.4, 0.7, 1.2, 2, 3, 5)],
}


def jobs(size: str) -> Iterator[Job]:
    if size == "quick":
        yield from ({"case": "summed", "fair": fair, "seed": 0} for fair in (False, True))
        return
    for case in CASES:
        for seed in range(3 if case == "text" else SEEDS):
            yield from ({"case": case, "fair": fair, "seed": seed} for fair in (False, True))
    for case, rival, anew in itertools.product(CONTESTED, GRIDS, (False, True)):
        yield {"case": case, "rival": rival, "anew": anew}


def _train(model: nn.Module, rows: data.Part, penalty: Any, loss: Loss, steps: int, batch: int = 512) -> nn.Module:
    """AdamW at 1e-3. A small batch is a fine-tune, with a warm-up and a cosine decay.

    `penalty` is the regularizer's options, a rival's function of the output and the batch, or None.
    """
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    reg = cfreg.ConditionalFairnessRegularizer(model, **penalty) if isinstance(penalty, dict) else None
    for step in range(steps):
        if batch < 512:
            decay = (1 + math.cos(math.pi * max(step - 30, 0) / (steps - 30))) / 2
            optimizer.param_groups[0]["lr"] = 1e-3 * min((step + 1) / 30, decay)
        some = rows[torch.randint(len(rows), (batch,))]
        total = loss((output := model(some.x))[:, 0], some.y)
        if penalty is not None:
            total = total + (penalty(output, some) if reg is None else reg(f=some.f, s=some.s))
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


def _adult(case: str, penalty: Any, seed: int) -> nn.Module:
    task = data.load("adult-blind")
    if not case[-2:].isdigit():
        return _train(loop.network(task, seed), task.train, penalty, LOSSES.get(case, BCE), 1_500)
    model = deepcopy(_trained(seed))
    torch.manual_seed(seed)
    return _train(model, task.train, penalty, BCE, TUNED, int(case[-2:]))


@torch.no_grad()
def _figures(model: nn.Module, rows: data.Part) -> dict[str, float]:
    made = model(rows.x)[:, 0] > 0
    return {"score": (made == rows.y).float().mean().item(), "gap": cfreg.metrics.delta_cf(made, f=rows.f, s=rows.s)}


def _rival_runs(case: str, rival: str, setting: Sequence[float], seeds: int, rows: data.Part) -> pd.Series:
    def penalty() -> methods.OutputPenalty:
        if rival == "Cooper":
            return methods.cooper_penalty(data.load("adult-blind").train, 0, *setting)
        return lambda output, batch: setting[0] * methods.batch_gap(output, batch)

    return pd.DataFrame(_figures(_adult(case, penalty(), seed), rows) for seed in range(seeds)).mean()


@functools.cache
def _best(case: str, rival: str) -> list[float]:
    """By the training rows' accuracy less their gap. A summed loss has its grid scaled by the batch size."""

    def merit(setting: list[float]) -> float:
        found = _rival_runs(case, rival, setting, 2, data.load("adult-blind").train)
        return found.score - found.gap

    return max(([value * (512 if case == "summed" else 1) for value in each] for each in GRIDS[rival]), key=merit)


def run(case: str, fair: bool = True, seed: int = 0, rival: str = "", anew: bool = False) -> dict[str, Any]:
    if rival:
        setting = _best(case if anew else "output", rival)
        return _rival_runs(case, rival, setting, SEEDS, data.load("adult-blind").test).to_dict() | {"setting": setting}
    if case in REGRESSIONS:
        return _dollars(case, fair, seed)
    options: dict[str, Any] = {"output": {}, "bare 32": {}, "hidden": {"layer": "0"}}.get(case, DECISION)
    if case != "text":
        return _figures(_adult(case, options if fair else None, seed), data.load("adult-blind").test)
    task = replace(text.snippets(seed), epochs=3).given(lambda part: 0 * part.f)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cfreg.FairnessWarning)
        return _figures(loop.regularized(task, seed, 32, **options, weight=None if fair else 0)[0], task.test)


def section(results: pd.DataFrame, figures: Path) -> str:
    def shown(runs: pd.DataFrame) -> str:
        score, gap = runs.score.mean(), runs.gap.mean()
        return f"{score:,.0f} / {gap:,.0f}" if score > 1 else f"{score:.3f} / {gap:.3f}"

    rows = [
        {"loop": title, "plain": shown(runs[runs.fair.eq(False)]), "with the one line": shown(runs[runs.fair.eq(True)])}
        for case, title in CASES.items()
        if len(runs := results[results.case == case])
    ]
    text = f"""## Other loops

**Test accuracy / ΔCF,** with no `weight` given, as means of {SEEDS} seeds. Unless a row says otherwise, it is blind
Adult for 1,500 steps of 512 rows. The short runs start from a trained plain network, with a warm-up and a cosine decay.
The dollars are CPS earnings by gender, given education and age. The sentences are those of
[the benchmark of endings](memorisation.md), over 3 seeds, with no F and no `validate`.

{table(rows)}
"""
    if "rival" not in results:
        return text
    rows = [
        {"loop": CASES[case], "cfreg, untuned": shown(runs[runs.fair.eq(True)])}
        | {
            rival + ", tuned anew" * anew: shown(runs[(runs.rival == rival) & runs.anew.eq(anew)])
            for rival, anew in itertools.product(GRIDS, (False, True))
        }
        for case in CONTESTED
        if len(runs := results[results.case == case])
    ]
    return f"""{text}
### Against Cooper and the batch gap penalty

Each has the setting that was best for a mean cross-entropy at batch 512, and then the best for that row's loop.
Cooper has {len(GRIDS["Cooper"])} pairs of gains to choose from, and the penalty
{len(GRIDS["batch gap penalty"])} weights.
The best is that with the highest accuracy less ΔCF on the training rows, over 2 seeds.

{table(rows)}
"""
