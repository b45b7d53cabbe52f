"""Table 2's adversary and optimizer with less Python around them. The paper's protocol takes 200,000 adversary steps
a run, and with nn.Sequential and torch.optim.Adadelta two thirds of each is bookkeeping. Tests hold both against those.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, flat: Tensor, units: int) -> Tensor:
        first, bias, second, offset = flat.split_with_sizes([x.shape[1] * units, units, units, 1])
        first = first.view(-1, units)
        hidden = torch.addmm(bias, x, first).relu_()
        ctx.kept = x, first, second, hidden
        return torch.addmv(offset, hidden, second).unsqueeze(1)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Any:
        x, first, second, hidden = ctx.kept
        slope = slopes[0]
        back = hidden.sign().mul_(slope).mul_(second)
        to_x = back @ first.T if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return to_x, None, None
        return to_x, torch.cat([(x.T @ back).view(-1), back.sum(0), slope[:, 0] @ hidden, slope.sum(0)]), None


class Adversary(nn.Module):
    """Linear, ReLU, Linear to one logit, as one autograd node on one flat parameter."""

    def __init__(self, inputs: int, units: int) -> None:
        super().__init__()
        first, second = nn.Linear(inputs, units), nn.Linear(units, 1)
        parts = first.weight.T, first.bias, second.weight, second.bias
        self.flat, self.units = nn.Parameter(torch.cat([part.detach().flatten() for part in parts])), units

    def forward(self, x: Tensor) -> Tensor:
        return _Pass.apply(x, self.flat, self.units)


class Adadelta:
    """Adadelta at rate 1 on the loss times `scale`."""

    RHO, EPSILON = 0.9, 1e-6

    def __init__(self, parameters: Iterable[nn.Parameter], scale: float) -> None:
        self.slots = [(p, p.detach(), torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
        self.epsilon = self.EPSILON / scale**2  # scaling the gradient is the same as scaling the ε beside it

    def zero_grad(self) -> None:
        for parameter, *_ in self.slots:
            parameter.grad = None

    def step(self) -> None:
        for parameter, values, gradients, updates in self.slots:
            if (gradient := parameter.grad) is not None:
                gradients.lerp_(gradient * gradient, 1 - self.RHO)
                update = (updates + self.EPSILON).div_(gradients + self.epsilon).sqrt_().mul_(gradient)
                updates.lerp_(update * update, 1 - self.RHO)
                values.sub_(update)
