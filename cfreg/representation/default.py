"""The built-in representation adversary."""

import math

import torch
from torch import Tensor

from ..constraint import Options, Processes
from ..constraint.propensity.network import Inputs, Network
from ..data import Schema
from ..storage.stateful import Stateful
from ..transfers import copied
from . import constants as c
from .task import PullBack, Task, learning_rate, steps


class DefaultAdversary(Stateful):
    """Sees z centred and scaled by its running moments, so that neither z's units nor shrinking z can hide S.

    It descends on the weighted cross-entropy. That has the optimum of the paper's squared error, but does not go flat
    once a fast encoder has made the adversary confidently wrong.
    """

    saved = ("network", "calls", "rows", "mean", "variance", "scale", "side")

    def __init__(
        self, width: int, schema: Schema, options: Options, processes: Processes, noise: float = c.INPUT_NOISE
    ) -> None:
        self.noise = noise
        self.schema, self.steps, self.processes = schema, steps(options), processes
        self.network = Network(
            features=width + len(schema.continuous),
            hidden=min(max(c.HIDDEN[0], width // 4), c.HIDDEN[1]),
            seed=options.seed,
            rate=learning_rate(options),
            decay=c.DECAY,
            optimizer=options.optimizer,
        )
        self.calls = 0
        self.side = torch.ones(1, dtype=torch.float32, device="cpu")
        self.width_factor = max(1.0, width / c.WIDE_LAYER) ** 0.5
        self.rows, self.variance, self.scale, self.mean = (
            torch.zeros(size, dtype=torch.float32, device="cpu") for size in (1, 1, 1, width)
        )

    def resize(self, schema: Schema) -> None:
        self.schema = schema
        self.network.resize(schema.strata.levels, schema.groups.size)

    def _follow(self, device: torch.device) -> None:
        if self.mean.device != device:
            self.network.follow(device)
            for name in ("rows", "mean", "variance", "scale", "side"):
                setattr(self, name, getattr(self, name).to(device))

    def _forward(self, task: Task) -> tuple[Inputs, Tensor, Tensor]:
        """The network's inputs, logits and hidden layer."""
        if task.forward is None:
            levels = self.schema.strata.members.take(task.shown.stratum, axis=0)
            inputs = self.network.inputs((task.z - self.mean).mul_(self.scale), task.shown.scores, levels)
            task.forward = inputs, *self.network.forward(inputs)
        return task.forward

    def respond(self, task: Task) -> tuple[Tensor, PullBack]:
        self._follow(task.z.device)
        _, logits, hidden = self._forward(task)
        scale = self.scale * self.side
        return logits * self.side, lambda slope: self.network.to_features(hidden, slope * scale, len(self.mean))

    def _measure(self, task: Task) -> None:
        """Take z into the running moments. One variance serves all features, so that a dead unit is not blown up."""
        count = task.z.new_ones(len(task.z)) if task.finite is None else task.finite.float()
        if task.sample.weight is not None:
            relative = task.sample.weight * (task.sample.count / task.sample.total_weight)
            count *= copied(torch.from_numpy(relative).to(count.dtype), count.device)
        self.processes.add_up_tensors(rows := count.sum(0, keepdim=True), sums := count @ task.z)
        self.rows = self.rows.clamp_max(c.Z_ROWS) + rows
        step = self.rows.clamp_min(1e-6).reciprocal()
        self.mean = self.mean + (sums - rows * self.mean) * step
        self.processes.add_up_tensors(square := (count @ (task.z - self.mean).square_()).mean(0, keepdim=True))
        self.variance = self.variance + (square - rows * self.variance) * step
        self.scale = (4 * self.width_factor * self.variance).rsqrt().nan_to_num(posinf=1.0)

    def _noise_gradient(self, hidden: Tensor, task: Task) -> Tensor:
        """What noise on z would add to the loss's gradient, to second order and without drawing any.

        The loss would rise by ½ × the noise's variance × the cross-entropy's curvature, ¼, × the logit's squared slope.
        A wide layer gets far less. It has room for the task beside the noise, and is often tuned for few steps.
        """
        variance = self.noise / self.width_factor**4 * math.exp(-self.calls / c.NOISE_STEPS) / (4 * self.width_factor)
        return self.network.steepness(hidden, task.weight.mean(0) * (variance / 4), len(self.mean))

    def train(self, task: Task) -> Tensor:
        self._follow(task.z.device)
        if self.calls < c.Z_EVERY or self.calls % c.Z_EVERY == 0:
            self._measure(task)
            task.forward = None
        self.calls += 1
        inputs, unseen, hidden = self._forward(task)
        # Theorem 4: when h does worse than chance, 1 − h does better, and it is the one that the encoder must face.
        # Otherwise the encoder is paid for swapping the groups, and the two chase each other round.
        edge = (unseen * 0.5).tanh_().mul_(task.signed).sum()  # tanh(logit / 2) is 2 h − 1
        self.processes.add_up_tensors(edge)
        self.side = self.side.copysign(edge)
        network, logits, alone = self.network, unseen, self.processes.size == 1
        constant = (task.signed * (2 * c.SMOOTHING - 1)).sub_(task.weight, alpha=0.5)  # −weight × the smoothed label
        noise = self._noise_gradient(hidden, task) if self.noise and self.calls < c.NOISE_END else None
        for step in range(self.steps):
            if step:
                logits, hidden = network.forward(inputs)
            network.backward(inputs, hidden, torch.addcmul(constant, task.weight, logits.sigmoid()))
            if noise is not None:
                network.gradient.add_(noise)
            if not alone:
                self.processes.add_up_tensors(network.gradient)
            network.step()
        return unseen
