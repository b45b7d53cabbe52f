"""What the two adversaries share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...options import Options

_sigmoid_backward = torch.ops.aten.sigmoid_backward.default
PullBack = Callable[[Tensor], Tensor]

RATE = 3e-3


def learning_rate(options: Options) -> float:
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
