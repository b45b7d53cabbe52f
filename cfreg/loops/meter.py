"""Measures the loss's gradient by z now and then, on z's device. A later step takes the sums up."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..constraint import Learner, Penalty, Processes
from ..constraint.auto_weight import GradientSums
from ..constraint.equalized_odds import LabelCheck
from ..data import Batches
from ..storage.stateful import Stateful
from ..transfers import copied
from . import constants as c
from .devices import send
from .gradients import Junction, LossGradientHook

# The length of one measurement. Four more sums serve the checks for equalized odds and for independent labels.
_SUMS = len(GradientSums._fields) + 4


class GradientMeter(Stateful):
    """The sums of one step wait until the next, so it does not matter whether a step comes before its backward pass."""

    def __init__(self, ranks: Processes) -> None:
        self.ranks, self.unbalanced = ranks, 0  # measurements in a row at which the columns were no classes
        self.waiting: dict[int, Tensor] = {}  # by step

    def due(self, learner: Learner) -> bool:
        unknown = learner.options.weight is None and not learner.strength.trains
        return unknown or learner.schedule.due(learner.steps, c.MEASURE_EVERY)

    def warm_up(self, learner: Learner) -> float:
        """Until the scale is in, a weight of 1 might be a million times too high, and Adam would long remember it."""
        if learner.strength.scale or learner.options.weight is not None:
            return 1.0
        early = (
            learner.steps < c.CONFIRMATIONS
            if learner.strength.trains
            else min(self.waiting, default=np.inf) < learner.steps
        )
        return c.WARM_UP if early else 1.0

    def attach(self, penalty: Tensor, z: Tensor, source: Tensor, batches: Batches, learner: Learner) -> None:
        LossGradientHook(
            penalty, source, partial(self._after_backward, learner.centred(z.detach()), batches, learner, learner.steps)
        )

    @torch.no_grad()
    def _after_backward(
        self,
        z: Tensor,
        batches: Batches,
        learner: Learner,
        step: int,
        outer: Tensor,
        sent: Tensor,
        junction: Junction | None,
    ) -> None:
        """`outer` holds a GradScaler's factor and accumulation's, which the loss's gradient has too."""
        sums = z.new_zeros(_SUMS, dtype=torch.float32)
        if junction is not None and len(z):
            rows, sent = batches.total_rows / self.ranks.size, sent.reshape(z.shape)
            task, known = _at_z(junction, sent)
            task, sent = task * (rows / outer), sent * (rows / outer)
            if batches.weight is not None:
                known = known * send(batches.weight > 0, z)
            size, signed, reference = learner.gradient_sizes(torch, z.T, task.T)
            net = learner.gradient_sizes(torch, z.T, (task + sent).T)[0] if isinstance(learner, Penalty) else size
            found = [
                size,
                signed,
                net,
                reference * known,
                known,
                -task * sent,
                sent.square() * known[:, None],
                *_differing(task, batches),
                *_imbalance(z, task),
            ]
            sums = torch.stack([part.sum() for part in found]).float()
            sums = sums.where(sums.isfinite().all(), 0)
        self.ranks.add_up_tensors(sums)
        self.waiting[step] = sums + copied(self.waiting[step], sums.device) if step in self.waiting else sums

    def take(self, learner: Learner) -> None:
        target = learner.options.target
        for step in [step for step in self.waiting if step < learner.steps]:
            *sums, same, distant, across, whole = self.waiting.pop(step).tolist()
            learner.label_check.differing += same, distant
            learner.strength.learn(GradientSums(*sums), centred=target in ("score", "mean"))
            if target == "decision" and learner.width > 1 and whole:
                self.unbalanced = self.unbalanced + 1 if across > c.UNBALANCED * whole else 0

    def state(self) -> dict[str, Any]:
        sums = np.zeros((2, 1 + _SUMS))
        for row, (step, waiting) in zip(sums, self.waiting.items(), strict=False):
            row[:] = step + 1, *waiting.tolist()
        return {"waiting": sums, "unbalanced": self.unbalanced}

    def restore(self, state: dict[str, Any]) -> None:
        self.unbalanced = state["unbalanced"]
        self.waiting = {int(row[0]) - 1: torch.from_numpy(row[1:]).float() for row in state["waiting"] if row[0]}


def _at_z(junction: Junction, sent: Tensor) -> tuple[Tensor, Tensor]:
    """The loss's gradient as (n, width), and the rows for which it is known.

    Where z was worked out from what the loss uses, both gradients went through the same operations. So the loss's is
    the penalty's at z, times their ratio at the junction.
    """
    task, ours = junction.task.to(sent.dtype), junction.ours.to(sent.dtype)
    same = task.numel() == sent.numel()
    if junction.direct and same:
        return task.reshape(sent.shape), sent.new_ones(len(sent))
    parts = len(sent) if same or task.shape[:1] == sent.shape[:1] else 1
    task, ours = (task * (ours != 0)).reshape(parts, -1), ours.reshape(parts, -1)
    ratio = (task.abs().sum(1) / ours.abs().sum(1)).copysign((task * ours.sign()).sum(1))
    known = ratio.isfinite() & (sent != 0).any(1)
    return sent * ratio.where(known, 0)[:, None], known.to(sent.dtype)


def _differing(task: Tensor, batches: Batches) -> Tensor:
    """A loss moves a row's z towards its label, so the label shows in the gradient."""
    labels = task[:, 0] < 0 if task.shape[1] == 1 else task.argmin(1)
    pairs = copied(torch.from_numpy(LabelCheck.pairs(next(iter(batches.parts.values())))), task.device)
    return LabelCheck.count(labels[pairs]).to(task.dtype)


def _imbalance(z: Tensor, task: Tensor) -> tuple[Tensor, Tensor]:
    """Each row of a softmax loss's gradient sums to 0, unless the softmax lies behind z."""
    normalised = (z.logsumexp(1).abs() < c.OFF_ONE) | ((z.sum(1) - 1).abs() < c.OFF_ONE) & (z >= 0).all(1)
    return task.sum(1).square() * ~normalised.all(), task.square()
