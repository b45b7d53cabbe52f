"""The paper's DCFR: an adversary h(z, f) tries to tell S, and the encoder is paid for its failure.

With more than two groups, each is played against the rest and the penalties are averaged. That is 0 exactly under
conditional independence, and survives a group that is absent from a stratum.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..inputs import Batch, Schema
from ..options import Options
from ..propensity import Propensity
from ..ranks import Ranks
from .adversaries import Default, Own, Task
from .base import Z_LIMIT, Target

MAX_WIDTH = 16_384
# Below this error, at a logit of 2, the sigmoid is nearly flat, so the rows whose S is most exposed would get no
# gradient at all. They keep about the slope that the squared error has there.
SATURATED_ERROR, SATURATED_SLOPE = 0.1192, 0.025
_RAREST = 1e-3  # or the first rows of a group seen late would each outweigh whole batches
_TALLY_EVERY = 3


class _Known(torch.autograd.Function):
    """A value of z whose gradient has been worked out by hand."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, value: Tensor, gradient: Tensor) -> Tensor:
        ctx.save_for_backward(gradient)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> Any:
        return outer[0] * ctx.saved_tensors[0], None, None


class Representation(Target):
    uses = ("adversary", "optimizer")
    statistic = "adversary_accuracy"
    saved = ("adversary", "tally")

    def __init__(self, width: int, propensity: Propensity, options: Options, ranks: Ranks) -> None:
        super().__init__(width, propensity, options, ranks)
        self.adversary = (Default if options.adversary is None else Own)(width, propensity, options, ranks)
        self.tally = torch.zeros(2, dtype=torch.float32, device="cpu")  # running weight: guessed right, and in all

    @staticmethod
    def check_z(z: Tensor, width: int, options: Options) -> None:
        if width > MAX_WIDTH:
            raise ValueError(
                f"z of shape {tuple(z.shape)} has {width:,} values per row; the limit is {MAX_WIDTH:,}. "
                "Pool it with select=, for example select=lambda z: z.mean((2, 3)), or hook a later layer."
            )

    def resize(self, schema: Schema) -> None:
        self.adversary.resize(schema)

    def _contrasts(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """S, and equation 23's weights |S − π|. They get a mean of 1 over the data, so that λ is the paper's."""
        s, probability = self.propensity.membership(batch), self.propensity(batch)
        distance = self.propensity.distance()[:, None]
        scale = (distance > 0) / (np.maximum(distance, _RAREST) * len(s))
        return s, np.abs(s - probability) * self.propensity.overlap(probability) * (scale * batch.share())

    def _task(self, z: Tensor, batch: Batch) -> Task:
        if "task" not in batch.cache:
            arrays = np.array(self._contrasts(batch), np.float32)
            s, weight = torch.from_numpy(arrays).to(z.device)
            z = z.float()
            finite = torch.linalg.vector_norm(z, dim=1) < Z_LIMIT
            if not (z.is_cpu and finite.all()):  # masked, because dropping rows would make the host wait for a device
                z, weight = z.where(finite[:, None], 0), weight * finite
            batch.cache["task"] = Task(z, finite, s, weight)
        return batch.cache["task"]

    def penalty(self, z: Tensor, batch: Batch, factor: float) -> Tensor:
        task = self._task(z.detach(), batch)
        logits, pull_back = self.adversary.respond(task, batch)
        error = logits.sigmoid().sub_(task.s)
        # Equation 27. An adversary that knows nothing says ½ and errs by ¼, so this is 0 under independence.
        value = torch.dot(task.weight.view(-1), (0.25 - error * error).view(-1)) * factor
        if not (z.requires_grad and torch.is_grad_enabled()):
            return value.to(z.dtype)
        exposed = torch.where(error.abs_() < SATURATED_ERROR, task.weight, 0).mul_(0.5 - task.s)
        slope = task.slope(logits).add_(exposed, alpha=2 * SATURATED_SLOPE).mul_(-factor)
        # The gradient is taken now, so the adversary is free to move before the user's backward pass.
        return _Known.apply(z, value.to(z.dtype), pull_back(slope))

    def step(self, z: Tensor, batch: Batch, penalised: bool) -> None:
        task = self._task(z, batch)
        unseen = self.adversary.train(task, batch)
        if self.adversary.calls % _TALLY_EVERY == 1:
            right = 0.5 + unseen.sign() * (task.s - 0.5)
            tally = self.ranks.sum_(torch.stack([(task.weight * right).sum(), task.weight.sum()]))
            self.tally = self.tally.to(z.device).lerp(tally, 0.15)

    def progress(self) -> float:
        right, total = self.tally.tolist()
        return right / total if total else math.nan
