"""The paper's DCFR: an adversary h(z, f) tries to tell S, and the encoder is paid for its failure.

With more than two groups, each is played against the rest and the penalties are averaged. That is 0 exactly under
conditional independence, and survives a group that is absent from a stratum.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import functional
from ..constraint import Learner, Options, Processes, Quote
from ..constraint.penalty import Z_LIMIT, Stats
from ..constraint.propensity import Propensity
from ..data import Batch, Batches, Schema
from ..storage.stateful import Stateful
from . import constants as c
from .default import DefaultAdversary
from .own import OwnAdversary
from .task import Task

MAX_WIDTH = 16_384


class Game(Stateful):
    """Against one attribute. z is (n, width), and holds only the rows whose group is known."""

    saved = ("adversary", "tally")

    def __init__(self, width: int, propensity: Propensity, options: Options, processes: Processes) -> None:
        kind = DefaultAdversary if options.adversary is None else OwnAdversary
        self.propensity, self.processes = propensity, processes
        self.adversary = kind(width, propensity.schema, options, processes)
        self.tally = torch.zeros(2, dtype=torch.float32, device="cpu")  # running weight: guessed right, and in all

    def resize(self, schema: Schema) -> None:
        self.adversary.resize(schema)

    def task(self, z: Tensor, batch: Batch) -> Task:
        """Equation 23's weights get a mean of 1 over the data, so that λ is the paper's."""
        sample, distance = self.propensity.at_points(batch), self.propensity.distance[:, None]
        scale = (distance > 0) / (np.maximum(distance, c.RAREST) * len(distance)) * sample.share()
        contrast = functional.contrast(sample.member, sample.mix.probability) * (sample.mix.inverse > 0) * scale
        arrays = torch.from_numpy(np.array([sample.member, contrast, contrast * (sample.member - 0.5)], np.float32))
        z, (s, weight, signed) = z.float(), arrays.to(z.device).unbind()
        if z.is_cpu and float(torch.dot(flat := z.reshape(-1), flat)) < Z_LIMIT**2:
            return Task(sample, z, None, s, weight, signed)
        finite = torch.linalg.vector_norm(z, dim=1) < Z_LIMIT  # a mask, as dropping rows would wait for a device
        return Task(sample, z.where(finite[:, None], 0), finite, s, weight * finite, signed * finite)

    def penalty(self, task: Task, factor: float, dtype: torch.dtype, with_slope: bool) -> tuple[Tensor, Tensor | None]:
        """The slope is taken now, so the adversary is free to move before the user's backward pass."""
        logits, pull_back = self.adversary.respond(task)
        h, s, weight = logits.sigmoid(), task.s, task.weight * -factor
        # Equation 27. An adversary that knows nothing says ½ and errs by ¼, so this is 0 under independence.
        value = functional.squared_error(h, s, weight).sub_(weight, alpha=0.25).sum(dtype=dtype)
        if not with_slope:
            return value, None
        exposed, slope = (h - s).abs_().lt_(c.SATURATED_ERROR), functional.squared_error_slope(h, s, weight)
        return value, pull_back(slope.addcmul_(exposed, task.signed, value=2 * c.SATURATED_SLOPE * factor))

    def update(self, task: Task) -> None:
        unseen = self.adversary.train(task)
        if self.adversary.calls % c.TALLY_EVERY == 1:
            self.processes.add_up_tensors(tally := _guessed(unseen, task).sum(1))
            self.tally = self.tally.to(tally.device).lerp(tally, c.TALLY_RATE)


class Representation(Learner):
    """z is a tensor of (n, width)."""

    statistic = "adversary_accuracy"
    constraints: dict[str, Game]

    @staticmethod
    def check_shape(shape: tuple[int, ...], width: int, options: Options) -> None:
        if width > MAX_WIDTH:
            raise ValueError(
                f"z of shape {shape} has {width:,} values per row; the limit is {MAX_WIDTH:,}. "
                "Pool it with select=, for example select=lambda z: z.mean((2, 3)), or hook a later layer."
            )

    def _constraint(self, found: Propensity) -> Game:
        return Game(self.width, found, self.options, self.processes)

    def quote(self, z: Tensor, batches: Batches, factor: float) -> Quote:
        z, parts = z.detach(), {}
        for name, batch in batches.parts.items():
            parts[name] = self.constraints[name].task(z if batch.keep is None else z[_rows(batch, z)], batch)
        return Quote(batches, parts)

    def slope(self, z: Tensor, quote: Quote, factor: float) -> tuple[Any, Any]:
        """The penalty, and its derivative by z if that is wanted."""
        found: list[tuple[Any, Any]] = []
        wanted = z.requires_grad and torch.is_grad_enabled()
        for name, batch in quote.batches.parts.items():
            value, slope = self.constraints[name].penalty(quote.parts[name], factor, z.dtype, wanted)
            if slope is not None and batch.keep is not None:
                slope = slope.new_zeros(z.shape).index_copy_(0, _rows(batch, z), slope)
            found.append((value, slope))
        values, slopes = zip(*found, strict=True)
        return sum(values[1:], values[0]), sum(slopes[1:], slopes[0]) if wanted else None

    def _update(self, quote: Quote, sums: None) -> None:
        for name, task in quote.parts.items():
            self.constraints[name].update(task)

    def digest(self, z: Tensor, batches: Batches) -> np.ndarray:
        """What `hold_out` needs: for each attribute, each row's weight that was guessed right, and in all."""
        found = np.zeros((len(self.names), 2, batches.size))
        for name, task in self.quote(z, batches, 0.0).parts.items():
            guessed, batch = _guessed(self.constraints[name].adversary.respond(task)[0], task), batches.parts[name]
            rows = slice(None) if batch.keep is None else batch.keep
            found[self.names.index(name)][:, rows] = guessed.numpy(force=True) * batch.total_weight
        return found.reshape(2 * len(self.names), batches.size)

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> Stats:
        sums = z.sum(1).reshape(-1, 2).tolist()
        return self.worst({name: self._accuracy(*own) for name, own in zip(self.names, sums, strict=False)})

    def _progress(self, name: str) -> Stats:
        return self._accuracy(*self.constraints[name].tally.tolist())

    def _accuracy(self, right: float, total: float) -> Stats:
        return {self.statistic: right / total if total else math.nan}


def _rows(batch: Batch, z: Tensor) -> Tensor:
    assert batch.keep is not None
    return torch.from_numpy(batch.keep).to(z.device)


def _guessed(logits: Tensor, task: Task) -> Tensor:
    total = task.weight.sum(0)
    return torch.stack([total / 2 + (logits.sign() * task.signed).sum(0), total])
