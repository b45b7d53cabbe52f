"""What the panel asks of the regularizer, and the set-ups in which it does."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from . import tasks
from .tasks import Task, acs, adult, curved, dutch

DOLLARS = 40_000, 15_000  # The mean and the deviation of a regression in dollars.


def margin(z: Tensor) -> Tensor:
    """The logit of yes, from one logit or two."""
    return z[:, 0] if z.shape[1] == 1 else z[:, 1] - z[:, 0]


def binary(z: Tensor, y: Tensor, **options: Any) -> Tensor:
    return F.binary_cross_entropy_with_logits(margin(z), y, **options)


class Case(NamedTuple):
    task: Callable[[], Task]
    options: Mapping[str, Any] = {}
    outcome: str = "decision"  # Or "classes", "labels" or "regression".
    loss: Callable[[Tensor, Tensor], Tensor] = binary
    in_dollars: bool = False
    scaled: bool = False  # The loss is far from 1, so the plain SGD is not drawn.
    one_logit: bool = False  # Two are not drawn, since release 3 refuses this case with them.
    steered: bool = False  # By held-out rows, ten times in a run.


_CORE: dict[str, Callable[[], Task]] = {
    "Adult given occupation": partial(adult, "occupation"),
    "Adult, parity": partial(adult, None),
    "Adult, equalized odds": partial(adult, "y"),
    "Dutch given education": partial(dutch, "edu_level"),
    "Dutch, equalized odds": partial(dutch, "occupation"),
    "ACS given education": acs,
    "ACS, 5,000 rows": partial(acs, rows=5_000),
    "ACS given 25 occupations": partial(acs, given="job"),
    "ACS, four races": partial(acs, "race"),
    "ACS, 20 groups": partial(acs, "cohort"),
    "ACS given 500 occupations": partial(acs, given="OCCP", rows=60_000),
    "ACS, rare outcome": partial(acs, thinned="y", kept=0.3),
    "ACS, small group": partial(acs, thinned="SEX == SEX.max()", kept=0.06),
    "ACS given hours and age": partial(acs, given=["WKHP", "AGEP"]),
    "2 continuous columns": partial(curved, 2),
    "8 continuous columns": partial(curved, 8),
    "30 continuous columns": partial(curved, 30),
}
_ADULT, _DUTCH, _TWO = _CORE["Adult given occupation"], _CORE["Dutch given education"], _CORE["2 continuous columns"]
_DECISION, _MEAN = {"target": "decision"}, {"target": "mean"}
_WAGES = partial(curved, 2, lambda merit: merit / 2.8)


def _regression(task: Callable[[], Task], loss: Any, options: Mapping[str, Any], in_dollars: bool = False) -> Case:
    mean, deviation = DOLLARS if in_dollars else (0, 1)
    return Case(task, options, "regression", lambda z, y: loss(z[:, 0], mean + deviation * y), in_dollars, in_dollars)


def _classes(task: Callable[[], Task], options: Mapping[str, Any]) -> Case:
    return Case(task, options, "classes", lambda z, y: F.cross_entropy(z, y.long()))


PARTS: dict[str, dict[str, Case]] = {
    "the bare call": {name: Case(task) for name, task in _CORE.items()},
    "the decision target": {name: Case(task, _DECISION) for name, task in _CORE.items()},
    "regression": {
        "hours, squared error": _regression(tasks.acs_hours, F.mse_loss, {}),
        "hours, squared error, mean": _regression(tasks.acs_hours, F.mse_loss, _MEAN),
        "hours, absolute error": _regression(tasks.acs_hours, F.l1_loss, {}),
        "2 columns, absolute error, mean": _regression(_WAGES, F.l1_loss, _MEAN),
        "2 columns, dollars": _regression(_WAGES, F.mse_loss, {}, True),
        "hours, dollars, mean": _regression(tasks.acs_hours, F.mse_loss, _MEAN, True),
    },
    "classes": {
        "hours in 3 classes": _classes(partial(tasks.acs_hours, [40, 41]), _DECISION),
        "2 columns, 5 classes": _classes(
            partial(curved, 2, lambda merit: np.digitize(merit, [-3, -1, 1, 3])), _DECISION
        ),
        "hours in 3 classes, bare": _classes(partial(tasks.acs_hours, [40, 41]), {}),
    },
    "labels": {
        "ACS, 3 labels": Case(tasks.acs_labels, {"target": "labels"}, "labels", F.binary_cross_entropy_with_logits),
        "ACS, 3 labels, max_gap": Case(
            tasks.acs_labels, {"target": "labels", "max_gap": 0.05}, "labels", F.binary_cross_entropy_with_logits
        ),
    },
    "other losses": {
        "Adult, summed": Case(_ADULT, loss=partial(binary, reduction="sum"), scaled=True),
        "Dutch, summed": Case(_DUTCH, _DECISION, loss=partial(binary, reduction="sum"), scaled=True),
        "Adult, class weights": Case(_ADULT, _DECISION, loss=partial(binary, pos_weight=torch.tensor(3.0))),
        "ACS, class weights": Case(acs, loss=partial(binary, pos_weight=torch.tensor(2.0))),
    },
    "budgets": {
        "Adult, max_gap": Case(_ADULT, _DECISION | {"max_gap": 0.08}),
        "Dutch, max_gap on a score": Case(_DUTCH, {"max_gap": 0.1}),
        "Dutch, equalized odds, max_gap out of reach": Case(
            _CORE["Dutch, equalized odds"], _DECISION | {"max_gap": 0.01}
        ),
        "ACS given 25 occupations, max_gap": Case(_CORE["ACS given 25 occupations"], _DECISION | {"max_gap": 0.05}),
        "ACS, four races, max_gap": Case(_CORE["ACS, four races"], _DECISION | {"max_gap": 0.1}),
        "8 columns, max_gap": Case(_CORE["8 continuous columns"], _DECISION | {"max_gap": 0.1}),
        "Adult, min_ratio": Case(_ADULT, {"min_ratio": 0.8, "favourable": 1}),
        "Dutch, min_ratio of refusals": Case(_DUTCH, {"min_ratio": 0.9, "favourable": 0}),
    },
    "a fixed volume": {
        "Adult, the top 10%": Case(_ADULT, {"positive_rate": 0.1}),
        "2 columns, the top 30%": Case(_TWO, {"positive_rate": 0.3}),
    },
    "S as probabilities": {
        "Dutch, probabilities": Case(lambda: tasks.probable(_DUTCH()), _DECISION),
        "ACS, probabilities": Case(lambda: tasks.probable(acs()), one_logit=True),
        "ACS, four races, probabilities": Case(lambda: tasks.probable(acs("race")), _DECISION),
    },
    "several attributes": {
        "sex and race": Case(partial(tasks.acs_each, ["SEX", "race"])),
        "sex, white and older": Case(partial(tasks.acs_each, ["SEX", "white", "older"]), _DECISION),
    },
    "held-out steering": {
        "200 columns, steered": Case(tasks.memorised, _DECISION, steered=True),
        "ACS, 5,000 rows, steered": Case(_CORE["ACS, 5,000 rows"], steered=True),
        "Adult, max_gap, steered": Case(_ADULT, _DECISION | {"max_gap": 0.08}, steered=True),
        "2 columns, steered": Case(_TWO, _DECISION, steered=True),
    },
    "a model that is fair already": {
        "Adult, fair already": Case(lambda: tasks.fair_already(_ADULT())),
        "ACS, four races, fair already": Case(lambda: tasks.fair_already(acs("race")), _DECISION),
        "ACS given hours and age, fair already": Case(lambda: tasks.fair_already(acs(given=["WKHP", "AGEP"]))),
    },
    "codes as floats": {"40 codes": Case(tasks.coded), "40 codes, decision": Case(tasks.coded, _DECISION)},
}
CORE_PARTS = ("the bare call", "the decision target")

# Steps and batch size. The first goes on from a network that was trained without the penalty.
LENGTHS = {
    "300 more of 32": (300, 32),
    "2,000 of 64": (2000, 64),
    "1,500 of 256": (1500, 256),
    "800 of 1,024": (800, 1024),
}
NETWORKS, OPTIMIZERS = ("shallow", "deep"), ("Adam 1e-3", "AdamW 5e-3", "SGD .03")


class Setup(NamedTuple):
    network: str
    optimizer: str
    decay: bool  # Of the learning rate.
    aware: bool  # S is among the inputs.
    logits: int  # For a binary decision.


@cache
def setups(part: str) -> dict[tuple[str, str], Setup]:
    """For each case and length. The two core parts draw the same ones."""
    generator, found = np.random.default_rng(0 if part in CORE_PARTS else list(PARTS).index(part)), {}
    for name, case in PARTS[part].items():
        for length in LENGTHS:
            found[name, length] = Setup(
                str(generator.choice(NETWORKS)),
                str(generator.choice(OPTIMIZERS[:2] if case.scaled else OPTIMIZERS)),
                bool(generator.random() < 0.5),
                bool(generator.random() < 0.3 and "columns" not in name),
                1 + int(generator.random() < 0.3 and not case.one_logit),
            )
    return found
