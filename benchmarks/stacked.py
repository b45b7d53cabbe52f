"""`paper.step_one` for several weights at once, with the gradients written out. A test holds the two equal.

A run at the paper's length takes up to 200,000 adversary steps on tiny networks, so nearly all its time is spent in
Python. Here the runs share every call.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cfreg import baselines, functional
from cfreg.representation.constants import SATURATED_ERROR, SATURATED_SLOPE

from . import lean, paper
from .data import Task
from .loop import network


class Stack:
    """Copies of Linear, ReLU, Linear to one logit. Inputs are (copies, features, n), and end in a row of ones."""

    def __init__(self, first: nn.Linear, second: nn.Linear, copies: int, scale: float) -> None:
        starts = torch.column_stack([first.weight, first.bias]), second.weight.T, second.bias[:, None]
        flat = nn.Parameter(torch.cat([start.flatten().repeat(copies) for start in starts]))
        flat.grad = torch.zeros_like(flat)

        def views(whole: Tensor) -> list[Tensor]:
            parts = whole.split([copies * start.numel() for start in starts])
            return [part.view(copies, *start.shape) for part, start in zip(parts, starts, strict=True)]

        (self.first, self.second, self.offset), self.gradients = views(flat.detach()), views(flat.grad)
        self.optimizer = lean.Adadelta([flat], scale)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = torch.bmm(self.first, x).relu_()
        return hidden, torch.baddbmm(self.offset, self.second.mT, hidden)

    def descend(self, x: Tensor, hidden: Tensor, slope: Tensor, to_hidden: Tensor | None = None) -> None:
        """Given the loss's derivative by the logits, and any more of it by the hidden layer, which is used up."""
        first, second, offset = self.gradients
        torch.sum(slope, 2, keepdim=True, out=offset)
        if to_hidden is None:
            shared = torch.bmm(hidden.sign_().mul_(slope), x.mT)
            torch.mul(shared, self.second, out=first)
            torch.sum(shared.mul_(self.first), 2, keepdim=True, out=second)
        else:
            torch.bmm(hidden, slope.mT, out=second)
            torch.bmm(to_hidden.addcmul_(self.second, slope).mul_(hidden.sign_()), x.mT, out=first)
        self.optimizer.step()

    def to_inputs(self, hidden: Tensor, slope: Tensor, count: int) -> Tensor:
        return torch.bmm((self.first[..., :count] * self.second).mT, hidden.sign_().mul_(slope))


@torch.no_grad()
def step_one(
    task: Task, settings: paper.Settings, system: str, weights: Sequence[float], epochs: int, seed: int
) -> list[nn.Sequential]:
    rows, (method, notion), copies = task.train, paper.SYSTEMS[system], len(weights)
    f, s, ones = paper.condition(rows, notion), rows.s.float(), torch.ones(len(rows), 1)
    models, scale = [network(task, seed) for _ in weights], settings.batch_size / len(rows)
    model = Stack(*_layers(models[0]), copies, scale)
    strength, x = torch.tensor(weights)[:, None, None], torch.cat([rows.x, ones], 1)
    emphasis = paper.cell_weights(0 * f, rows.y.long()) if system == "CFAIR" else ones[:, 0]
    if method is None:  # DCFR's adversary reads F too, and has a generator of its own
        torch.manual_seed(seed)
        contrast = functional.weights(s, functional.empirical_propensity(f=f, s=rows.s))
        weight, beside = contrast / contrast.mean(), torch.cat([nn.functional.one_hot(f), ones], 1)
    else:
        weight, beside = ones[:, 0] if method is baselines.ALFR else paper.cell_weights(f, rows.s), ones
    apart, units = method is baselines.CFAIR, settings.adversary_units
    squared = method in (None, baselines.LAFTR)
    adversaries = [
        Stack(nn.Linear(task.hidden + beside.shape[1] - 1, units), nn.Linear(units, 1), copies, scale)
        for _ in range(int(f.max()) + 1 if apart else 1)
    ]

    def slope(logits: Tensor, s: Tensor, weight: Tensor) -> Tensor:
        if squared:
            return functional.squared_error_slope(logits.sigmoid(), s, weight)
        return logits.sigmoid().sub_(s).mul_(weight)

    def views(z: Tensor, parts: Sequence[Tensor]) -> list[tuple[Stack, Tensor, Tensor, Tensor]]:
        """Each adversary, with the inputs, groups and weights of its rows."""
        return [
            (h, torch.cat([own, beside[part].T.expand(copies, -1, -1)], 1), s[part], weight[part] / z.shape[2])
            for h, own, part in zip(adversaries, z.split([len(part) for part in parts], 2), parts, strict=True)
        ]

    generator = torch.Generator().manual_seed(seed)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows), generator=generator).split(settings.batch_size):
            parts = [batch[f[batch] == k] for k in range(len(adversaries))] if apart else [batch]
            batch = torch.cat(parts)
            inputs = x.index_select(0, batch).T.expand(copies, -1, -1)
            (z, output), pushes = model.forward(inputs), []
            for adversary, seen, group, share in views(z, parts):
                hidden, logits = adversary.forward(seen)
                push = -slope(logits, group, share)
                if squared:
                    exposed = (logits.sigmoid() - group).abs() < SATURATED_ERROR
                    push += exposed * (share * (group - 0.5) * 2 * SATURATED_SLOPE)
                pushes.append(adversary.to_inputs(hidden, push * strength, task.hidden))
            error = (output.sigmoid() - rows.y[batch]) * (emphasis[batch] / len(batch))
            model.descend(inputs, z, error, torch.cat(pushes, 2) if apart else pushes[0])
            for adversary, seen, group, share in views(model.forward(inputs)[0], parts):
                for _ in range(settings.adversary_steps):
                    hidden, logits = adversary.forward(seen)
                    adversary.descend(seen, hidden, slope(logits, group, share))

    for run, first, second, offset in zip(models, model.first, model.second, model.offset, strict=True):
        for parameter, value in zip(run.parameters(), (first[:, :-1], first[:, -1], second.T, offset[0]), strict=True):
            parameter.copy_(value)
    return models


def _layers(model: nn.Module) -> tuple[nn.Linear, nn.Linear]:
    first, second = (module for module in model.modules() if isinstance(module, nn.Linear))
    return first, second
