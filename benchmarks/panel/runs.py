"""Trains one set-up of the panel, and scores it on the test rows."""

import copy
import math
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional as F

import cfreg

from .cases import DOLLARS, LENGTHS, PARTS, Case, Setup, margin, setups
from .tasks import TWINS, Rows, Task

HELD_OUT, PASSES = 4_000, 10  # The rows that steer, which are then no test rows, and how often they do.
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "Adam 1e-3": partial(torch.optim.Adam, lr=1e-3, fused=True),
    "AdamW 5e-3": partial(torch.optim.AdamW, lr=5e-3, fused=True),
    "SGD .03": partial(torch.optim.SGD, lr=0.03, momentum=0.9, weight_decay=1e-4),
}


class InDollars(nn.Module):
    def forward(self, z: Tensor) -> Tensor:
        return DOLLARS[0] + DOLLARS[1] * z


@cache
def _loaded(make: Callable[[], Task], aware: bool) -> Task:
    if not aware:
        return make()
    return make().changed(lambda rows: {"x": torch.cat([rows.x, *map(F.one_hot, rows.groups.T)], 1)})


def _network(case: Case, rows: Rows, kind: str, logits: int) -> nn.Module:
    outputs = {"decision": logits, "classes": int(rows.y.max()) + 1, "labels": rows.y[0].numel(), "regression": 1}
    layers: list[nn.Module] = [nn.Linear(rows.x.shape[1], 48), nn.ReLU()]
    if kind == "deep":
        layers[1:] = nn.BatchNorm1d(48), nn.ReLU(), nn.Dropout(0.15), nn.Linear(48, 24), nn.ReLU()
    layers.append(nn.Linear(24 if kind == "deep" else 48, outputs[case.outcome]))
    return nn.Sequential(*layers, *[InDollars()] * case.in_dollars)


def _train(
    model: nn.Module, case: Case, rows: Rows, setup: Setup, steps: int, size: int, reg: Any = None, held: Any = None
) -> None:
    optimizer = OPTIMIZERS[setup.optimizer](model.parameters())
    rate = optimizer.param_groups[0]["lr"]
    order = torch.cat([torch.randperm(len(rows)) for _ in range(steps * size // len(rows) + 1)])
    for step, batch in enumerate(order[: steps * size].view(steps, size)):
        if setup.decay:
            optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 30, (1 + math.cos(math.pi * step / steps)) / 2)
        loss = case.loss(model(rows.x[batch]), rows.y[batch])
        if reg is not None:
            loss = loss + reg(f=rows.f[batch], s=rows.s[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if held is not None and (step + 1) % (steps // PASSES) == 0:
            with torch.no_grad():
                reg.validate(model.eval()(held.x), f=held.f, s=held.s)
            model.train()


@cache
def _pretrained(part: str, name: str, aware: bool, kind: str, logits: int) -> nn.Module:
    case = PARTS[part][name]
    rows = _loaded(case.task, aware).train
    torch.manual_seed(0)
    model = _network(case, rows, kind, logits)
    _train(model, case, rows, Setup(kind, "AdamW 5e-3", True, aware, logits), 600, 256)
    return model


def run(part: str, case: str, length: str, seed: int, steps: int | None = None) -> dict[str, Any]:
    """`steps` cuts the run short, for a smoke test."""
    asked, setup = PARTS[part][case], setups(part)[case, length]
    task = _loaded(asked.task, setup.aware)
    start = _pretrained(part, case, setup.aware, setup.network, setup.logits) if "more" in length else None
    torch.manual_seed(seed)
    model = copy.deepcopy(start) if start else _network(asked, task.train, setup.network, setup.logits)
    held, test = (task.test[:HELD_OUT], task.test[HELD_OUT:]) if asked.steered else (None, task.test)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        reg, (usual_steps, size) = cfreg.ConditionalFairnessRegularizer(model, **asked.options), LENGTHS[length]
        setup = setup._replace(decay=setup.decay or bool(start))
        _train(model, asked, task.train, setup, steps or usual_steps, size, reg, held)
        reg.remove()
    return _judge(model.eval(), asked, test, task.twins, reg.threshold) | {"warned": bool(warned)}


@torch.no_grad()
def _judge(model: nn.Module, case: Case, test: Rows, twins: tuple[Tensor, ...], threshold: float) -> dict[str, float]:
    """A regression is judged in deviations of y, and by the difference of means."""

    def outcome(z: Tensor) -> Tensor:
        if case.outcome == "regression":
            return (z - DOLLARS[0]) / DOLLARS[1] if case.in_dollars else z
        if case.outcome == "classes":
            return F.one_hot(z.argmax(1), z.shape[1]).float()
        return ((z if case.outcome == "labels" else margin(z)[:, None]).sigmoid() > threshold).float()

    made = outcome(z := model(test.x).nan_to_num())
    if case.outcome == "regression":
        error = (made[:, 0] - test.y).square().mean().sqrt()
    else:
        error = ((made.argmax(1) if case.outcome == "classes" else made.squeeze(1)) != test.y).float().mean()
    if twins:
        tables = [(np.array([outcome(model(x)).view(TWINS, TWINS, -1).mean(1) for x in twins]), np.ones(TWINS))]
    else:
        tables = [_rates(made.numpy(), groups.numpy(), test.strata.numpy()) for groups in test.groups.T]
    gap = max(_gap(*table, classes=case.outcome == "classes") for table in tables)
    found = {"error": float(error), "gap": gap, "score": float(error) + _excess(case.options, gap, tables[0], made)}
    if case.outcome == "decision":
        found |= {"auc": roc_auc_score(test.y[:30_000], margin(z)[:30_000]), "volume": float(made.mean())}
    return found


def _rates(made: np.ndarray, groups: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rates as (groups, strata, outputs) and the rows, in the strata that hold two groups. An absent one is NaN."""
    shape = groups.max() + 1, strata.max() + 1
    columns = [np.bincount(groups * shape[1] + strata, own, math.prod(shape)) for own in (None, *made.T)]
    sums = np.column_stack(columns).reshape(*shape, -1)
    sums = sums[:, (sums[..., 0] > 0).sum(0) > 1]
    return sums[..., 1:] / np.where(sums[..., :1] > 0, sums[..., :1], np.nan), sums[..., 0].sum(0)


def _gap(rates: np.ndarray, rows: np.ndarray, classes: bool) -> float:
    each = np.average(np.nanmax(rates, 0) - np.nanmin(rates, 0), 0, rows)
    return float(each.sum() / 2 if classes else each.max())


def _excess(options: Mapping[str, Any], gap: float, table: tuple[np.ndarray, np.ndarray], made: Tensor) -> float:
    """What is added to the error: the gap, or by how much a budget or a volume is missed, as a difference of rates."""
    if "min_ratio" in options:
        rates = np.ma.average(np.ma.masked_invalid(table[0][..., 0]), 1, table[1])
        rates = rates if options["favourable"] else 1 - rates
        return max(float(options["min_ratio"] * rates.max() - rates.min()), 0.0)
    missed = abs(float(made.mean()) - options["positive_rate"]) if "positive_rate" in options else 0.0
    return max(gap - options.get("max_gap", 0.0), 0.0) + missed
