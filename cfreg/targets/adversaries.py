"""The two ways to hold the representation target's h(z, f): the built-in network, and the user's own module.

Both give logits as (groups, n). `respond` returns them with a function that turns a derivative by the logits into one
by z. `train` runs the inner steps, and returns the logits from before the first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..inputs import Batch, Schema
from ..network import Inputs, Network, load_optimizer, optimizer_state
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from ..state import Stateful

_sigmoid_backward = torch.ops.aten.sigmoid_backward.default
PullBack = Callable[[Tensor], Tensor]

RATE = 3e-3
DECAY = 4e-4  # pulls an adversary with nothing to find back to ½, where its gradient is quiet
SMOOTHING = 0.02  # of the labels, which keeps the logits within about ±4
_MEMORY_ROWS = 4_096
_MOMENTS_EVERY = 5  # steps


def _rate(options: Options) -> float:
    """Fewer than five steps take longer strides, since an adversary that lags is soon outrun."""
    return RATE * max(1.0, 5 / options.adversary_steps)


@dataclass
class Task:
    """One batch as the adversary meets it, on z's device."""

    z: Tensor  # (n, width) float32, finite
    finite: Tensor  # (n,) the rows that were finite
    s: Tensor  # (groups, n)
    weight: Tensor  # (groups, n) equation 23's |S − π|, scaled to sum to 1 on average

    @cached_property
    def slope(self) -> Callable[[Tensor], Tensor]:
        """The derivative of Σ weight (h − s)² by the logits, as a function of them."""
        twice = self.weight + self.weight
        constant = torch.mul(twice, self.s).neg_()

        def at(logits: Tensor) -> Tensor:
            h = logits.sigmoid()
            return _sigmoid_backward(torch.addcmul(constant, twice, h), h)

        return at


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
            rate=_rate(options),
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
        return logits * self.side, lambda slope: self.network.to_features(
            hidden, slope * (self.scale * self.side), len(self.mean)
        )

    def _measure(self, task: Task, batch: Batch) -> None:
        """Take z into the running moments. One variance serves all features, so that a dead unit is not blown up."""
        count = task.finite.float()
        if batch.weight is not None:
            count *= torch.from_numpy(
                (batch.weights() * (batch.total_rows / batch.total_weight)).astype(np.float32)
            ).to(count)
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


class Own(Stateful):
    """The module reads z beside `Propensity.design_matrix`, and gives one logit for two groups, else one per group."""

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        assert options.adversary is not None
        self.propensity, self.options, self.ranks = propensity, options, ranks
        schema = propensity.schema
        self.outputs = 1 if schema.groups.size == 2 else schema.groups.size
        self.device, self.calls = torch.device("cpu"), 0
        with self._private_generator():
            module = options.adversary(width + len(schema.continuous) + schema.strata.levels, self.outputs)
        if not isinstance(module, nn.Module):
            raise TypeError(f"adversary must return an nn.Module, but returned a {type(module).__name__}.")
        self.module = module.to(self.device, torch.float32).eval()
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.optimizer = (options.optimizer or partial(torch.optim.Adam, lr=_rate(options)))(self.parameters)

    def resize(self, schema: Schema) -> None:
        """Nothing can grow: this adversary needs `fit`, which fixes the levels and groups."""

    @contextmanager
    def _private_generator(self) -> Iterator[None]:
        """Initialisers and dropout can only draw from the global generator, so lend it and put it back."""
        seed, cuda = self.options.seed + self.calls, [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(cuda):
            torch.default_generator.manual_seed(seed)
            for device in cuda:
                torch.cuda.default_generators[device.index].manual_seed(seed)
            yield

    def _inputs(self, z: Tensor, batch: Batch) -> Tensor:
        if z.device != self.device:
            self.device = z.device
            self.module.to(z.device)
            self.optimizer.load_state_dict(self.optimizer.state_dict())  # moves its state to the parameters
        return torch.cat([z, torch.from_numpy(self.propensity.design_matrix(batch)).to(z)], 1)

    def _by_group(self, logits: Tensor, rows: int) -> Tensor:
        if logits.shape != (rows, self.outputs) and not (self.outputs == 1 and logits.shape == (rows,)):
            raise ValueError(f"adversary must give logits of shape {(rows, self.outputs)}, not {tuple(logits.shape)}.")
        if self.outputs > 1:
            return logits.T.contiguous()
        row = logits.reshape(1, rows)
        return torch.cat([-row, row])

    def respond(self, task: Task, batch: Batch) -> tuple[Tensor, PullBack]:
        z = task.z.detach().requires_grad_(torch.is_grad_enabled())
        with self._private_generator():
            logits = self._by_group(self.module(self._inputs(z, batch)), len(z))
        return logits.detach(), lambda slope: torch.autograd.grad(logits, z, slope)[0].contiguous()

    def train(self, task: Task, batch: Batch) -> Tensor:
        z, seen = task.z, []
        inputs = self._inputs(z, batch)
        self.calls += 1
        self.module.train(len(z) > 1)  # batch norm has no statistics of a single row
        with self._private_generator(), torch.enable_grad():
            for _ in range(self.options.adversary_steps):
                logits = self.module(inputs)
                seen.append(self._by_group(logits.detach(), len(z)))
                by_group = task.slope(seen[-1])
                back = by_group.T if self.outputs > 1 else (by_group[1] - by_group[0]).view_as(logits)
                gradients = torch.autograd.grad(logits, self.parameters, back, materialize_grads=True)
                for parameter, gradient in zip(self.parameters, self.ranks.sum_all(gradients), strict=True):
                    parameter.grad = gradient.nan_to_num(0, 0, 0)
                self.optimizer.step()
        self.module.eval()
        if self.ranks.size > 1:
            for buffer in self.module.buffers():
                buffer.copy_(self.ranks.sum_(buffer.clone()) / self.ranks.size)
        return seen[0]

    def state(self) -> dict[str, Any]:
        return {"calls": self.calls, "module": self.module.state_dict(), "optimizer": optimizer_state(self.optimizer)}

    def restore(self, state: dict[str, Any]) -> None:
        self.calls = state["calls"]
        self.module.load_state_dict(state["module"])
        load_optimizer(self.optimizer, state["optimizer"])
