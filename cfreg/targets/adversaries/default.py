"""The built-in representation adversary."""

import numpy as np
import torch
from torch import Tensor

from ...inputs import Batch, Schema
from ...network import Inputs, Network
from ...options import Options
from ...propensity import Propensity
from ...ranks import Ranks
from ...state import Stateful
from .task import PullBack, Task, learning_rate

DECAY = 4e-4  # pulls an adversary with nothing to find back to ½, where its gradient is quiet
SMOOTHING = 0.02  # of the labels, which keeps the logits within about ±4
_MEMORY_ROWS = 4_096
_MOMENTS_EVERY = 5  # steps


class Default(Stateful):
    """Sees z centred and scaled by its running moments, so that neither z's units nor shrinking z can hide S.

    It descends on the weighted cross-entropy. That has the optimum of the paper's squared error, but does not go flat
    once a fast encoder has made the adversary confidently wrong.
    """

    saved = ("network", "calls", "rows", "mean", "variance", "scale", "side")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        self.propensity, self.steps, self.ranks = propensity, options.adversary_steps, ranks
        self.network = Network(
            features=width + len(propensity.schema.continuous),
            hidden=min(max(32, width // 4), 128),
            seed=options.seed,
            rate=learning_rate(options),
            decay=DECAY,
            optimizer=options.optimizer,
        )
        self.calls = 0
        self.side = torch.ones(1, dtype=torch.float32, device="cpu")
        self.crowding = max(1.0, width / 64) ** 0.5  # Adam moves a hidden unit faster the more inputs it has
        self.rows, self.variance, self.scale, self.mean = (
            torch.zeros(size, dtype=torch.float32, device="cpu") for size in (1, 1, 1, width)
        )

    def resize(self, schema: Schema) -> None:
        self.network.resize(schema.strata.levels, schema.groups.size)

    def _follow(self, device: torch.device) -> None:
        if self.mean.device != device:
            self.network.follow(device)
            for name in ("rows", "mean", "variance", "scale", "side"):
                setattr(self, name, getattr(self, name).to(device))

    def _forward(self, task: Task, batch: Batch) -> tuple[Inputs, Tensor, Tensor]:
        """The network's inputs, logits and hidden layer."""
        if "forward" not in batch.cache:
            features = [(task.z - self.mean).mul_(self.scale)]
            if len(batch.continuous):
                features.append(torch.from_numpy(self.propensity.standardised(batch)).to(task.z.device))
            inputs = self.network.inputs(features, self.propensity.levels(batch))
            batch.cache["forward"] = inputs, *self.network.forward(inputs)
        return batch.cache["forward"]

    def respond(self, task: Task, batch: Batch) -> tuple[Tensor, PullBack]:
        self._follow(task.z.device)
        _, logits, hidden = self._forward(task, batch)
        scale = self.scale * self.side
        return logits * self.side, lambda slope: self.network.to_features(hidden, slope * scale, len(self.mean))

    def _measure(self, task: Task, batch: Batch) -> None:
        """Take z into the running moments. One variance serves all features, so that a dead unit is not blown up."""
        count = task.finite.float()
        if batch.weight is not None:
            relative = batch.weight * (batch.total_rows / batch.total_weight)
            count *= torch.from_numpy(relative.astype(np.float32)).to(count)
        rows, sums = self.ranks.sum_all([count.sum(0, keepdim=True), count @ task.z])
        self.rows = self.rows.clamp_max(_MEMORY_ROWS) + rows
        step = self.rows.clamp_min(1e-6).reciprocal()
        self.mean = self.mean + (sums - rows * self.mean) * step
        square = self.ranks.sum_((count @ (task.z - self.mean).square_()).mean(0, keepdim=True))
        self.variance = self.variance + (square - rows * self.variance) * step
        self.scale = (4 * self.crowding * self.variance).rsqrt().nan_to_num(posinf=1.0)

    def train(self, task: Task, batch: Batch) -> Tensor:
        self._follow(task.z.device)
        if self.calls < _MOMENTS_EVERY or self.calls % _MOMENTS_EVERY == 0:
            self._measure(task, batch)
            batch.cache.pop("forward", None)
        self.calls += 1
        inputs, unseen, hidden = self._forward(task, batch)
        # Theorem 4: when h does worse than chance, 1 − h does better, and it is the one that the encoder must face.
        # Otherwise the encoder is paid for swapping the groups, and the two chase each other round.
        edge = torch.dot((task.weight * (task.s - 0.5)).view(-1), unseen.sigmoid().sub_(0.5).view(-1))
        self.side = self.side.copysign(self.ranks.sum_(edge))
        network, logits, alone = self.network, unseen, self.ranks.size == 1
        constant = (task.s * (2 * SMOOTHING - 1) - SMOOTHING).mul_(task.weight)
        for step in range(self.steps):
            if step:
                logits, hidden = network.forward(inputs)
            network.backward(inputs, hidden, torch.addcmul(constant, task.weight, logits.sigmoid()))
            if not alone:
                self.ranks.sum_(network.gradient)
            network.step()
        return unseen
