"""The user's own representation adversary, trained by autograd on the paper's squared error."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .. import functional
from ..constraint import Options, Processes
from ..constraint.propensity.network import load_optimizer, optimizer_state
from ..data import Schema
from ..storage.stateful import Stateful
from ..transfers import copied
from .task import PullBack, Task, learning_rate, steps


class OwnAdversary(Stateful):
    """The module reads z beside `Schema.design_matrix`, and gives one logit for two groups, else one per group."""

    def __init__(self, width: int, schema: Schema, options: Options, processes: Processes) -> None:
        assert options.adversary is not None
        self.schema, self.options, self.processes = schema, options, processes
        self.outputs = 1 if schema.groups.size == 2 else schema.groups.size
        self.device, self.calls = torch.device("cpu"), 0
        with self._private_generator(), self.device:  # whatever the user's default device is
            module = options.adversary(width + len(schema.continuous) + schema.strata.levels, self.outputs)
        if not isinstance(module, nn.Module):
            raise TypeError(f"adversary must return an nn.Module, but returned a {type(module).__name__}.")
        self.module = module.to(self.device, torch.float32).eval()
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.optimizer = (options.optimizer or partial(torch.optim.Adam, lr=learning_rate(options)))(self.parameters)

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

    def _inputs(self, z: Tensor, task: Task) -> Tensor:
        if z.device != self.device:
            self.device = z.device
            self.module.to(z.device)
            self.optimizer.load_state_dict(self.optimizer.state_dict())  # moves its state to the parameters
        design = self.schema.design_matrix(task.shown.scores, task.shown.stratum)
        return torch.cat([z, copied(torch.from_numpy(design).to(z.dtype), z.device)], 1)

    def _by_group(self, logits: Tensor, rows: int) -> Tensor:
        if logits.shape != (rows, self.outputs) and not (self.outputs == 1 and logits.shape == (rows,)):
            raise ValueError(f"adversary must give logits of shape {(rows, self.outputs)}, not {tuple(logits.shape)}.")
        if self.outputs > 1:
            return logits.T.contiguous()
        row = logits.reshape(1, rows)
        return torch.cat([-row, row])

    def respond(self, task: Task) -> tuple[Tensor, PullBack]:
        z = task.z.detach().requires_grad_(torch.is_grad_enabled())
        with self._private_generator():
            logits = self._by_group(self.module(self._inputs(z, task)), len(z))
        return logits.detach(), lambda slope: torch.autograd.grad(logits, z, slope)[0].contiguous()

    def train(self, task: Task) -> Tensor:
        z, seen = task.z, []
        inputs = self._inputs(z, task)
        self.calls += 1
        self.module.train(len(z) > 1)  # batch norm has no statistics of a single row
        with self._private_generator(), torch.enable_grad():
            for _ in range(steps(self.options)):
                logits = self.module(inputs)
                seen.append(self._by_group(logits.detach(), len(z)))
                h = seen[-1].sigmoid()
                by_group = (
                    task.weight * (h - task.s)
                    if task.entropy
                    else functional.squared_error_slope(h, task.s, task.weight)
                )
                back = by_group.T if self.outputs > 1 else (by_group[1] - by_group[0]).view_as(logits)
                gradients = torch.autograd.grad(logits, self.parameters, back, materialize_grads=True)
                gradients = tuple(gradient.contiguous() for gradient in gradients)
                self.processes.add_up_tensors(*gradients)
                for parameter, gradient in zip(self.parameters, gradients, strict=True):
                    parameter.grad = gradient.nan_to_num(0, 0, 0)
                with torch.device("cpu"):  # where an optimizer expects its counters
                    self.optimizer.step()
        self.module.eval()
        if self.processes.size > 1:
            for buffer in self.module.buffers():
                self.processes.add_up_tensors(total := buffer.clone())
                buffer.copy_(total / self.processes.size)
        return seen[0]

    def state(self) -> dict[str, Any]:
        return {"calls": self.calls, "module": self.module.state_dict(), "optimizer": optimizer_state(self.optimizer)}

    def restore(self, state: dict[str, Any]) -> None:
        self.calls = state["calls"]
        self.module.load_state_dict(state["module"])
        load_optimizer(self.optimizer, state["optimizer"])
