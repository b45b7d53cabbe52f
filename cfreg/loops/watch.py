"""Notices a loss that trains on two forward passes of different rows, of which the hook keeps only the last."""

import math

import torch
from torch import Tensor

from ..alerts import warn
from . import constants as c
from .gradients import when_trained
from .hooks import Pass


class Watch:
    """Two views of the same rows give outputs that go together. It sees one rank's rows, and is not saved."""

    def __init__(self) -> None:
        self.agreement: Tensor | None = None  # Σ rows × correlation
        self.rows = self.passes = 0
        self.done = False

    def compare(self, dropped: Pass, kept: Pass) -> None:
        """Passes of different sizes need no look: f and s fit only one."""
        if self.done or dropped.z.shape != kept.z.shape or len(kept.z) < 2:
            return
        if self.agreement is not None and self.rows >= c.COMPARED_ROWS and self.passes >= c.SIGNS:
            self.done = True
            if abs(float(self.agreement)) < c.AGREEMENT * math.sqrt(self.rows):
                warn(
                    "The loss uses more than one forward pass of the model, on different rows, but the hook keeps only "
                    "the last. Call the regularizer after each forward pass, or pass it z yourself."
                )
            return
        first, second = (z.detach().float().reshape(len(z), -1) for z in (dropped.z, kept.z))
        alike = torch.cosine_similarity((first - first.mean(0)).flatten(), (second - second.mean(0)).flatten(), 0)

        def count() -> None:
            self.agreement = alike * len(first) + (0 if self.agreement is None else self.agreement)
            self.rows, self.passes = self.rows + len(first), self.passes + 1

        when_trained(dropped.source, count)
