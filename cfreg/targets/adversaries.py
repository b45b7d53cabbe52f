"""The two ways to hold the representation target's h(z, f): the built-in network, and the user's own module.

Both give logits as (groups, n). `train` takes the loss's derivative by those logits as a function, runs the inner
steps, and returns the logits from before the first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..inputs import Batch, Schema
from ..network import Inputs, Network, load_optimizer, optimizer_state
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from ..state import Stateful

Slope = Callable[[Tensor], Tensor]

RATE = 0.015  # per batch, shared among the inner steps: fewer steps must not mean an adversary that lags
DECAY = 2e-4  # pulls an adversary with nothing to find back to ½, where its gradient is quiet
_MEMORY_ROWS = 16_384


class Default(Stateful):
    """Sees z centred and scaled by its running moments, so that neither z's units nor shrinking z can hide S."""

    saved = ("network", "rows", "mean", "variance")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        self.propensity, self.steps, self.ranks = propensity, options.adversary_steps, ranks
        self.network = Network(
            features=width + len(propensity.schema.continuous),
            hidden=min(max(32, width // 4), 128),
            seed=options.seed,
            rate=RATE / self.steps,
            decay=DECAY,
            optimizer=options.optimizer,
        )
        moments = torch.zeros(2 + width, dtype=torch.float32, device="cpu")
        self.rows, self.variance, self.mean = (part.clone() for part in moments.split([1, 1, width]))

    def resize(self, schema: Schema) -> None:
        self.network.resize(schema.strata.levels, schema.groups.size)

    def _follow(self, device: torch.device) -> None:
        if self.mean.device != device:
            self.network.follow(device)
            self.rows, self.mean, self.variance = (value.to(device) for value in (self.rows, self.mean, self.variance))

    def _inputs(self, centred: Tensor, batch: Batch) -> Inputs:
        features = centred * (4 * self.variance).rsqrt().nan_to_num(posinf=1.0)  # to a deviation of ½
        if len(batch.continuous):
            features = torch.cat([features, torch.from_numpy(self.propensity.standardised(batch)).to(features)], 1)
        return self.network.inputs(features, torch.from_numpy(self.propensity.levels(batch)).to(features.device))

    def frozen(self, z: Tensor, batch: Batch) -> Tensor:
        self._follow(z.device)
        return self.network.forward(self._inputs(z - self.mean, batch), frozen=True)[0]

    def _centre(self, z: Tensor, finite: Tensor, batch: Batch) -> Tensor:
        """Take z into the running moments. One variance serves all features, so that a dead unit is not blown up."""
        count = finite.float()
        if batch.weight is not None:
            count *= torch.from_numpy(batch.share() * batch.total_rows).to(count)
        sums = self.ranks.sum_(torch.cat([count.sum(0, keepdim=True), count @ z]))
        rows = sums[:1]
        self.rows = self.rows.clamp_max(_MEMORY_ROWS) + rows
        step = self.rows.clamp_min(1e-6).reciprocal()
        self.mean = self.mean + (sums[1:] - rows * self.mean) * step
        centred = z - self.mean
        square = self.ranks.sum_((count @ centred.square()).mean(0, keepdim=True))
        self.variance = self.variance + (square - rows * self.variance) * step
        return centred

    def train(self, z: Tensor, finite: Tensor, batch: Batch, slope: Slope) -> Tensor:
        self._follow(z.device)
        inputs, network, seen = self._inputs(self._centre(z, finite, batch), batch), self.network, []
        for _ in range(self.steps):
            logits, hidden = network.forward(inputs)
            network.backward(inputs, hidden, slope(logits))
            self.ranks.sum_(network.gradient)
            network.step()
            seen.append(logits)
        return seen[0]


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
        self.optimizer = (options.optimizer or partial(torch.optim.Adam, lr=RATE / options.adversary_steps))(
            self.parameters
        )

    def resize(self, schema: Schema) -> None:
        """Nothing can grow: this adversary needs `fit`, which fixes the levels and groups."""

    @contextmanager
    def _private_generator(self) -> Iterator[None]:
        """A module can only draw from the global generator (to initialise, or for dropout), so lend it and put it back."""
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
            return logits.T
        row = logits.reshape(1, rows)
        return torch.cat([-row, row])

    def frozen(self, z: Tensor, batch: Batch) -> Tensor:
        inputs = self._inputs(z, batch)
        copies = {
            name: value.detach().to(z.dtype if value.is_floating_point() else value.dtype, copy=True)
            for name, value in (*self.module.named_parameters(), *self.module.named_buffers())
        }
        return self._by_group(torch.func.functional_call(self.module, copies, (inputs,)), len(z))

    def train(self, z: Tensor, finite: Tensor, batch: Batch, slope: Slope) -> Tensor:
        inputs, seen = self._inputs(z, batch), []
        self.calls += 1
        self.module.train(len(z) > 1)  # batch norm has no statistics of a single row
        with self._private_generator(), torch.enable_grad():
            for _ in range(self.options.adversary_steps):
                logits = self.module(inputs)
                seen.append(self._by_group(logits.detach(), len(z)))
                by_group = slope(seen[-1])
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
