"""The paper's protocol: Algorithm 1 with the settings of its Table 2, one trainer and one network for every system."""

import functools
from typing import Any, NamedTuple

import torch

import cfreg

from . import baselines, lean
from .data import Predictor, Task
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


def train(task: Task, settings: Settings, system: str, weight: float, epochs: int, seed: int) -> Predictor:
    assert task.validation is not None
    rows, (method, notion) = task.train, SYSTEMS[system]
    f = {"DP": torch.zeros_like(rows.s), "EO": rows.y.long(), "CF": rows.f}[notion]
    model = network(task, seed)
    # As in the authors' runs, a batch's loss is its part of the mean over the whole data set. Adadelta's ε makes
    # that matter: on a batch mean it takes larger and noisier steps.
    optimizer: Any = functools.partial(lean.Adadelta, scale=settings.batch_size / len(rows))
    shared: dict[str, Any] = {
        "weight": weight,
        "adversary": lambda inputs, outputs: lean.Adversary(inputs, settings.adversary_units),
        "optimizer": optimizer,
        "adversary_steps": settings.adversary_steps,
    }
    regularizer: cfreg.training.Adversarial | None = None
    if method is not None:
        regularizer = baselines.Baseline(method, f=f, s=rows.s, width=task.hidden, **shared)
    elif system != "UNFAIR":
        regularizer = cfreg.ConditionalFairnessRegularizer(seed=seed, **shared).fit(f=f, s=rows.s)
    cfreg.training.train(
        model[0],
        model[1],
        regularizer,
        x=rows.x,
        y=rows.y,
        f=f,
        s=rows.s,
        validation=(task.validation.x, task.validation.y),
        epochs=epochs,
        batch_size=settings.batch_size,
        optimizer=optimizer,
        criterion=baselines.balanced_criterion(rows.y) if system == "CFAIR" else None,
        seed=seed,
    )
    return predictor(task, model)
