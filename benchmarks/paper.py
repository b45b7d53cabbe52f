"""The paper's protocol: Algorithm 1 with the settings of its Table 2, one trainer and one network for every system."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import cfreg
from cfreg import baselines

from . import lean
from .data import Part, Predictor, Task
from .loop import network, predictor


class Settings(NamedTuple):
    adversary_units: int
    adversary_steps: int
    batch_size: int


TABLE_2 = {"adult": Settings(50, 10, 512), "compas": Settings(8, 5, 256), "dutch": Settings(20, 5, 512)}

# Each system's baseline method (None for cfreg) and what it conditions on.
SYSTEMS = {
    "UNFAIR": (None, "DP"),
    "ALFR": (baselines.ALFR, "DP"),
    "CFAIR": (baselines.CFAIR, "EO"),
    **{f"LAFTR-{notion}": (baselines.LAFTR, notion) for notion in ("DP", "EO", "CF")},
    **{f"DCFR-{notion}": (None, notion) for notion in ("DP", "EO", "CF")},
}


def condition(rows: Part, notion: str) -> torch.Tensor:
    """The F of each notion of fairness."""
    return {"DP": torch.zeros_like(rows.s), "EO": rows.y.long(), "CF": rows.f}[notion]


def cell_weights(f: Tensor, s: Tensor) -> Tensor:
    """Each row's 1 / |D(F = f, S = s)|, scaled to a mean of 1."""
    counts = torch.bincount(cells := 2 * f + s)
    return len(f) / (counts[cells] * counts.count_nonzero())


def balanced_criterion(y: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """CFAIR's prediction loss, in which both labels count the same."""
    weights = len(y) / (2 * y.long().bincount())
    loss = nn.functional.binary_cross_entropy_with_logits
    return lambda logits, batch: loss(logits[:, 0], batch, weights[batch.long()])


class _PerLabel(nn.Module):
    """CFAIR's two adversaries. The last two inputs say whose row it is."""

    def __init__(self, width: int, units: int) -> None:
        super().__init__()
        self.each = nn.ModuleList(lean.Adversary(width, units) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return (torch.cat([adversary(x[:, :-2]) for adversary in self.each], 1) * x[:, -2:]).sum(1)


def _protocol(task: Task, settings: Settings, system: str, epochs: int, seed: int) -> dict[str, Any]:
    """The arguments of both steps.

    As in the authors' runs, a batch's loss is its part of the mean over the whole data set. Adadelta's ε makes that
    matter: on a batch mean it takes larger and noisier steps.
    """
    return {
        "x": task.train.x,
        "y": task.train.y,
        "epochs": epochs,
        "batch_size": settings.batch_size,
        "optimizer": functools.partial(lean.Adadelta, scale=settings.batch_size / len(task.train)),
        "criterion": balanced_criterion(task.train.y) if system == "CFAIR" else None,
        "seed": seed,
    }


def step_one(task: Task, settings: Settings, system: str, weight: float, epochs: int, seed: int) -> torch.nn.Sequential:
    rows, (method, notion), protocol = task.train, SYSTEMS[system], _protocol(task, settings, system, epochs, seed)
    f, model = condition(rows, notion), network(task, seed)
    # A baseline's adversary is drawn after the network, and DCFR's from a generator of its own.
    rival = (_PerLabel if method is baselines.CFAIR else lean.Adversary)(task.hidden, settings.adversary_units)
    regularizer = (method or cfreg.ConditionalFairnessRegularizer)(
        weight=weight,
        adversary=lambda inputs, _: rival if method else lean.Adversary(inputs, settings.adversary_units),
        optimizer=protocol["optimizer"],
        adversary_steps=settings.adversary_steps,
        seed=seed,
    ).fit(f=f, s=rows.s)
    cfreg.training.train(model[0], model[1], None if system == "UNFAIR" else regularizer, f=f, s=rows.s, **protocol)
    return model


def step_two(
    model: torch.nn.Sequential, task: Task, settings: Settings, system: str, epochs: int, seed: int
) -> Predictor:
    assert task.validation is not None
    validation, protocol = (task.validation.x, task.validation.y), _protocol(task, settings, system, epochs, seed)
    cfreg.training.fine_tune_head(model[0], model[1], validation=validation, **protocol)
    return predictor(task, model)
