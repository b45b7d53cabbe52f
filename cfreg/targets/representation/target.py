"""The paper's DCFR: an adversary h(z, f) tries to tell S, and the encoder is paid for its failure.

With more than two groups, each is played against the rest and the penalties are averaged. That is 0 exactly under
conditional independence, and survives a group that is absent from a stratum.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import functional
from ..._runtime.ranks import Ranks
from ...inputs import Batch, Options, Schema
from ...propensity import Propensity
from .. import constants as c
from ..base import Target
from .default import Default
from .own import Own
from .task import Task

MAX_WIDTH = 16_384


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
        self.adversary = (Default if options.adversary is None else Own)(width, propensity.schema, options, ranks)
        self.tally = torch.zeros(2, dtype=torch.float32, device="cpu")  # running weight: guessed right, and in all

    @classmethod
    def check_z(cls, z: Tensor, width: int, options: Options) -> None:
        if width > MAX_WIDTH:
            raise ValueError(
                f"z of shape {tuple(z.shape)} has {width:,} values per row; the limit is {MAX_WIDTH:,}. "
                "Pool it with select=, for example select=lambda z: z.mean((2, 3)), or hook a later layer."
            )

    def resize(self, schema: Schema) -> None:
        self.adversary.resize(schema)

    def look(self, z: Tensor, batch: Batch) -> Task:
        """Equation 23's weights get a mean of 1 over the data, so that λ is the paper's."""
        rows, distance = self.propensity.at_points(batch), self.propensity.distance[:, None]
        scale = (distance > 0) / (np.maximum(distance, c.RAREST) * len(distance)) * rows.share()
        contrast = functional.contrast(rows.member, rows.odds.probability) * (rows.odds.inverse > 0) * scale
        arrays = torch.from_numpy(np.array([rows.member, contrast, contrast * (rows.member - 0.5)], np.float32))
        z, (s, weight, signed) = z.detach().float(), arrays.to(z.device).unbind()
        if z.is_cpu and float(torch.dot(flat := z.reshape(-1), flat)) < c.Z_LIMIT**2:
            return Task(rows, z, None, s, weight, signed)
        finite = torch.linalg.vector_norm(z, dim=1) < c.Z_LIMIT  # a mask, as dropping rows would wait for a device
        return Task(rows, z.where(finite[:, None], 0), finite, s, weight * finite, signed * finite)

    def penalty(self, z: Tensor, batch: Batch, factor: float) -> tuple[Tensor, Task]:
        task = self.look(z, batch)
        logits, pull_back = self.adversary.respond(task)
        h, s, weight = logits.sigmoid(), task.s, task.weight * -factor
        # Equation 27. An adversary that knows nothing says ½ and errs by ¼, so this is 0 under independence.
        value = functional.squared_error(h, s, weight).sub_(weight, alpha=0.25).sum(dtype=z.dtype)
        if not (z.requires_grad and torch.is_grad_enabled()):
            return value, task
        exposed, slope = (h - s).abs_().lt_(c.SATURATED_ERROR), functional.squared_error_slope(h, s, weight)
        slope.addcmul_(exposed, task.signed, value=2 * c.SATURATED_SLOPE * factor)
        # The gradient is taken now, so the adversary is free to move before the user's backward pass.
        return _Known.apply(z, value, pull_back(slope)), task

    def learn(self, view: Task, sums: None) -> None:
        unseen = self.adversary.train(view)
        if self.adversary.calls % c.TALLY_EVERY == 1:
            self.ranks.add_up_tensors(tally := _guessed(unseen, view))
            self.tally = self.tally.to(tally.device).lerp(tally, c.TALLY_RATE)

    def digest(self, z: Tensor, batch: Batch) -> np.ndarray:
        """Each row's weight that was guessed right, and in all."""
        task = self.look(z, batch)
        right = task.weight / 2 + self.adversary.respond(task)[0].sign() * task.signed
        return torch.stack([right.sum(0), task.weight.sum(0)]).numpy(force=True) * batch.total_weight

    def hold_out(self, digest: np.ndarray, batch: Batch, steer: bool) -> dict[str, float]:
        return self._accuracy(*digest.sum(1).tolist())

    def progress(self) -> dict[str, float]:
        return self._accuracy(*self.tally.tolist())

    def _accuracy(self, right: float, total: float) -> dict[str, float]:
        return {self.statistic: right / total if total else math.nan}


def _guessed(logits: Tensor, task: Task) -> Tensor:
    total = task.weight.sum()
    return torch.stack([total / 2 + (logits.sign() * task.signed).sum(), total])
