"""cfreg and what a user would pick instead, all on the standard loop's network, each with one setting to tune.

Peers that need strata get quantile bins of a continuous F.
"""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cooper
import numpy as np
import torch
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from fairret.loss import NormLoss
from fairret.statistic import PositiveRate
from sklearn.base import BaseEstimator
from torch import Tensor, nn

import cfreg

from . import loop
from .data import Part, Predictor, Task

OutputPenalty = Callable[[Tensor, Part], Tensor]  # of the output and the batch


def plain(task: Task, setting: None, seed: int) -> Predictor:
    return loop.predictor(task, loop.fit(task, None, seed))


def regularized(task: Task, seed: int, **options: Any) -> Predictor:
    return loop.predictor(task, loop.regularized(task, seed, **options)[0])


def bare(task: Task, setting: None, seed: int) -> Predictor:
    return regularized(task, seed)


def decision(task: Task, max_gap: float | None, seed: int, propensity: str = "auto") -> Predictor:
    return regularized(task, seed, target="decision", max_gap=max_gap, propensity=propensity)


def representation(task: Task, weight: float, seed: int) -> Predictor:
    return regularized(task, seed, target="representation", weight=weight)


def laftr(task: Task, weight: float, seed: int, bins: int = 4) -> Predictor:
    return regularized(task, seed, method=cfreg.baselines.LAFTR, weight=weight, bins=bins)


def _cells(values: Tensor, batch: Part, shape: tuple[int, int] | None = None) -> Tensor:
    """Sums by (stratum, group)."""
    strata, groups = shape or (int(batch.f.max()) + 1, max(2, int(batch.s.max()) + 1))
    return values.new_zeros(strata * groups).index_add(0, groups * batch.f + batch.s, values).view(strata, groups)


def batch_gap(output: Tensor, batch: Part) -> Tensor:
    """ΔCF of this batch's probabilities."""
    counts = _cells(torch.ones(len(batch)), batch)
    share, absent = counts.sum(1) * ((counts > 0).sum(1) > 1), counts == 0
    rates = _cells(output[:, 0].sigmoid(), batch) / counts.clamp_min(1)
    gaps = rates.masked_fill(absent, 0).amax(1) - rates.masked_fill(absent, 1).amin(1)
    return share @ gaps / share.sum().clamp_min(1)


def cooper_penalty(rows: Part, slack: float, gain: float = 0.03, proportional: float = 1.0) -> OutputPenalty:
    """Cooper's PI controller holds each group within `slack` of the rest of its stratum.

    The model descends on probabilities, and the multipliers ascend on the hard decisions. The default gains are the
    best of a grid on validation rows of Adult and ACS.
    """
    whole = _cells(torch.ones(len(rows)), rows)
    shape, share = (len(whole), whole.shape[1]), whole.sum(1, keepdim=True) / whole.sum()
    sides = 2 if slack else 1
    multiplier = cooper.multipliers.DenseMultiplier(sides * whole.numel())
    kind = cooper.ConstraintType.INEQUALITY if slack else cooper.ConstraintType.EQUALITY
    constraint: Any = cooper.Constraint(kind, multiplier=multiplier)
    options: dict[str, Any] = {"Ki": gain, "Kp": proportional, "ema_nu": 0.9, "maximize": True}
    controller = cooper.optim.nuPI(multiplier.parameters(), 1.0, **options)

    def excess(outcome: Tensor, batch: Part, counts: Tensor) -> Tensor:
        sums, others = _cells(outcome, batch, shape), counts.sum(1, keepdim=True) - counts
        gap = sums / counts.clamp_min(1) - (sums.sum(1, keepdim=True) - sums) / others.clamp_min(1)
        return (torch.stack([gap, -gap][:sides]) - slack) * (counts * others > 0) / 2

    def penalty(output: Tensor, batch: Part) -> Tensor:
        controller.step()  # on the last batch, now that its backward pass is done with the multipliers
        multiplier.post_step_()
        counts = _cells(torch.ones(len(batch)), batch, shape)
        state = cooper.ConstraintState(
            (excess(output[:, 0].sigmoid(), batch, counts) * share).flatten(),
            strict_violation=excess((output[:, 0] > 0).float(), batch, counts).flatten(),
        )
        primal = constraint.compute_contribution_to_lagrangian(state, "primal").lagrangian_contribution
        controller.zero_grad()
        constraint.compute_contribution_to_lagrangian(state, "dual").lagrangian_contribution.backward()
        return primal

    return penalty


def constrained(task: Task, slack: float, seed: int, **gains: float) -> Predictor:
    return penalised(cooper_penalty(task.train, slack, **gains), task, 1, seed)


def fairret_by_stratum(output: Tensor, batch: Part) -> Tensor:
    """fairret has no notion of F, so its loss is summed over the strata that hold both groups, each by its share."""
    loss, groups = NormLoss(PositiveRate()), nn.functional.one_hot(batch.s, 2).float()
    counts, total = _cells(torch.ones(len(batch)), batch), output[:0].sum()
    for stratum in counts.all(1).nonzero()[:, 0]:
        rows = batch.f == stratum
        total = total + loss(output[rows].clamp_min(-50), groups[rows]) * counts[stratum].sum() / len(batch)
    return total


def penalised(penalty: OutputPenalty, task: Task, weight: float, seed: int) -> Predictor:
    return loop.predictor(task, loop.fit(task, lambda _, output, batch: weight * penalty(output, batch), seed))


class _Oracle(BaseEstimator):
    """The learner for fairlearn's reduction: the plain network, trained further on each reweighted problem."""

    def __init__(self, start: Callable[[], nn.Module]) -> None:
        self.start = start

    def fit(self, x: np.ndarray, y: Any, sample_weight: Any) -> "_Oracle":
        self.model_ = copy.deepcopy(self.start())
        inputs, labels, weight = (torch.tensor(np.asarray(a), dtype=torch.float32) for a in (x, y, sample_weight))
        optimizer = torch.optim.Adam(self.model_.parameters(), fused=True)
        for step in range(steps := 200):
            optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / steps)
            rows = torch.randint(len(inputs), (512,))
            logits = self.model_(inputs.index_select(0, rows))[:, 0]
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, labels[rows], weight[rows]).backward()
            optimizer.step()
        return self

    @torch.no_grad()
    def predict(self, x: np.ndarray) -> np.ndarray:
        return (self.model_(torch.as_tensor(x))[:, 0] > 0).long().numpy()


def exponentiated_gradient(task: Task, bound: float, seed: int) -> Predictor:
    """Its predictions are randomised: a mixture of the networks that it trained."""
    logging.getLogger("fairlearn").setLevel(logging.ERROR)
    rows, start = task.train, loop.fit(task, None, seed)
    reduction = ExponentiatedGradient(_Oracle(lambda: start), DemographicParity(difference_bound=bound), max_iter=25)
    reduction.fit(
        rows.x.numpy(), rows.y.long().numpy(), sensitive_features=rows.s.numpy(), control_features=rows.f.numpy()
    )
    return lambda part: torch.tensor(reduction.predict(part.x.numpy(), random_state=seed)) > 0


def best_thresholds(scores: Tensor, part: Part, price: float) -> Tensor:
    """(strata, 2) thresholds on probabilities that maximise the expected accuracy less `price` × ΔCF."""
    grid, table = torch.linspace(0, 1, 201), torch.full((int(part.f.max()) + 1, 2), 0.5)
    for stratum in _cells(torch.ones(len(part)), part).all(1).nonzero()[:, 0]:
        first, second = (scores[(part.f == stratum) & (part.s == group)] for group in (0, 1))
        accepted = [(own > grid[:, None]).float() for own in (first, second)]
        gain = (accepted[0] @ (2 * first - 1))[:, None] + accepted[1] @ (2 * second - 1)
        gap = (accepted[0].mean(1)[:, None] - accepted[1].mean(1)).abs()
        off_centre = (grid - 0.5).abs()  # among equals, the thresholds nearest ½ carry over best to new rows
        value = gain / (len(first) + len(second)) - price * gap - 1e-4 * (off_centre[:, None] + off_centre)
        table[stratum] = grid[torch.stack(torch.unravel_index(value.argmax(), value.shape))]
    return table


def thresholds(task: Task, price: float, seed: int) -> Predictor:
    """The yardstick. It needs S and F whenever it decides."""
    model = loop.fit(task, None, seed).requires_grad_(False)
    table = best_thresholds(model(task.train.x)[:, 0].sigmoid(), task.train, price)
    table = nn.functional.pad(table, (0, 0, 0, 1), value=0.5)  # for strata that training never met
    return lambda part: model(part.x)[:, 0].sigmoid() > table[part.f.clamp_max(len(table) - 1), part.s]


def binner(task: Task, bins: int) -> Callable[[Part], Tensor]:
    """The strata formed by each continuous column's quantiles."""
    edges = task.train.f.quantile(torch.linspace(0, 1, bins + 1)[1:-1], dim=0)
    return lambda part: ((part.f[:, None] > edges).sum(1) * bins ** torch.arange(edges.shape[1])).sum(1)


def on_bins(train: Callable[..., Predictor], task: Task, setting: Any, seed: int, bins: int) -> Predictor:
    strata = binner(task, bins)
    predict = train(task.given(strata), setting, seed)
    return lambda part: predict(replace(part, f=strata(part)))


class Method(NamedTuple):
    train: Callable[..., Predictor]  # of the task, a setting and a seed
    settings: tuple[Any, ...]  # from the mildest to the strictest, short of a constant model on validation rows


METHODS = {
    "plain": Method(plain, (None,)),
    "cfreg, no options": Method(bare, (None,)),
    "cfreg decision": Method(decision, (0.1, 0.08, 0.06, 0.045, 0.03, 0.02, None)),
    "cfreg representation": Method(representation, (0.3, 1, 2, 4, 8, 13, 20)),
    "Cooper": Method(constrained, (0.14, 0.1, 0.07, 0.05, 0.03, 0.015, 0)),
    "LAFTR-CF": Method(laftr, (1, 3, 8, 20, 50, 200, 1_000)),
    "fairret per stratum": Method(partial(penalised, fairret_by_stratum), (0.1, 0.25, 0.45, 0.7, 1, 1.5, 2.2)),
    "batch gap penalty": Method(partial(penalised, batch_gap), (0.3, 0.6, 1.2, 2, 3, 4, 5.5)),
    "fairlearn reduction": Method(exponentiated_gradient, (0.1, 0.08, 0.06, 0.045, 0.03, 0.015, 0.002)),
    "thresholds": Method(thresholds, (0.08, 0.13, 0.17, 0.21, 0.25, 0.45, 2)),
}
