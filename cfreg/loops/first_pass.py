"""Tells class logits from a representation, by what the first backward pass does with them."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..constraint import Options, Processes
from ..storage.stateful import Stateful
from .gradients import Junction, LossGradientHook, PrecomputedGradient, made_by

PATIENCE = 8  # The training calls that may come before a backward pass. After more, z is a representation.
ROUNDING = 0.02  # The most that half precision leaves of a sum that is 0, as a share of its terms' sizes.


class FirstPass(Stateful):
    """Under a softmax loss, each row of the gradient at z sums to 0.

    So does a gradient that comes back through a layer norm, but that one is also orthogonal to z.
    """

    saved = ("calls", "width")

    def __init__(self, ranks: Processes) -> None:
        self.ranks, self.calls, self.width = ranks, 0, 0
        self.sums: Tensor | None = None  # From the latest backward pass, on z's device.

    def attach(self, z: Tensor, source: Tensor) -> Tensor:
        """A penalty of 0, whose backward pass shows the loss's gradient."""
        self.calls, self.width = self.calls + 1, z.shape[1]
        penalty = PrecomputedGradient.apply(z, z.new_zeros(()), torch.zeros_like(z))
        if penalty.grad_fn is not None:
            from_softmax = made_by(source, "Softmax", "LogSoftmax")
            LossGradientHook(penalty, source, partial(self._after_backward, z.detach().clone(), from_softmax))
        return penalty

    @torch.no_grad()
    def _after_backward(
        self, z: Tensor, from_softmax: bool, outer: Tensor, sent: Tensor, junction: Junction | None
    ) -> None:
        """A gradient of ones is no softmax loss's. It stands for one that does not pass through z, or is hidden."""
        seen = (
            junction.task.reshape(z.shape)
            if junction and junction.direct and junction.task.numel() == z.numel()
            else torch.ones_like(z)
        )
        gradient = seen.to(z.dtype)
        along = gradient * (z - z.mean(1, keepdim=True))
        sums = [gradient.sum(1) * (not from_softmax), gradient, along if from_softmax else along.sum(1), along]
        self.sums = torch.stack([part.abs().sum() for part in sums]).float()
        self.ranks.add_up_tensors(self.sums)

    def settled(self, options: Options) -> Options:
        """With the target, unless no gradient has come yet, or only one that is 0 or has overflowed."""
        if self.sums is not None:
            (total, size, product, products), self.sums = self.sums.tolist(), None
            if 0 < size < float("inf"):
                if total > ROUNDING * size or product < ROUNDING * products:
                    return replace(options, target="representation")
                return (
                    replace(options, target="score", paired=True)
                    if self.width == 2
                    else replace(options, target="decision")
                )
        return replace(options, target="representation") if self.calls >= PATIENCE else options
