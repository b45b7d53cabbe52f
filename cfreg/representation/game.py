"""The paper's DCFR: an adversary h(z, f) tries to tell S, and the encoder is paid for its failure.

With more than two groups, each is played against the rest and the penalties are averaged. That is 0 exactly under
conditional independence, and survives a group that is absent from a stratum.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import functional
from ..constraint import Learner, Options, Processes, Quote
from ..constraint.penalty import Z_LIMIT, HeldOut, Stats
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

    saved = ("adversary", "witness", "tally")

    def __init__(self, width: int, propensity: Propensity, options: Options, processes: Processes) -> None:
        kind = DefaultAdversary if options.adversary is None else OwnAdversary
        self.propensity, self.processes = propensity, processes
        self.adversary = kind(width, propensity.schema, options, processes)
        # At first the adversary sees z blurred, and would understate a leak. This one does not, and only reports.
        self.witness = DefaultAdversary(
            width, propensity.schema, Options(seed=options.seed, adversary_steps=1), processes, 0.0
        )
        self.tally = torch.zeros(3, dtype=torch.float32, device="cpu")  # running weight: right by each, and in all

    def resize(self, schema: Schema) -> None:
        self.adversary.resize(schema)
        self.witness.resize(schema)

    @property
    def blurred(self) -> bool:
        return isinstance(self.adversary, DefaultAdversary) and self.adversary.calls < c.BLUR_END

    def accuracies(self) -> list[float]:
        """The adversary's, and the witness's."""
        *right, total = self.tally.tolist()
        return [part / total if total else math.nan for part in right]

    def guessed(self, task: Task) -> Tensor:
        """Each row's weight that each guesses right, and in all."""
        logits = self.adversary.respond(task)[0]
        return _guessed(logits, self.witness.respond(replace(task, forward=None))[0] if self.blurred else logits, task)

    def task(self, z: Tensor, batch: Batch) -> Task:
        """Equation 23's weights get a mean of 1 over the data, so that λ is the paper's."""
        sample, distance = self.propensity.at_points(batch), self.propensity.distance[:, None]
        scale = (distance > 0) / (np.maximum(distance, c.RAREST) * len(distance)) * sample.share()
        contrast = functional.contrast(sample.member, sample.mix.probability) * (sample.mix.inverse > 0) * scale
        arrays = torch.from_numpy(np.array([sample.member, contrast, contrast * (sample.member - 0.5)], np.float32))
        z, (s, weight, signed) = z.float(), arrays.to(z.device, non_blocking=True).unbind()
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
        witnessed = self.witness.train(replace(task, forward=None)) if self.blurred else None
        unseen = self.adversary.train(task)
        if self.adversary.calls % c.TALLY_EVERY == 1:
            self.processes.add_up_tensors(
                tally := _guessed(unseen, unseen if witnessed is None else witnessed, task).sum(1)
            )
            self.tally = self.tally.to(tally.device, non_blocking=True).lerp(tally, c.TALLY_RATE)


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

    def reads(self) -> bool:
        return self.steps < c.READ_EVERY or self.steps % c.READ_EVERY == 0

    def centred(self, z: Tensor) -> Tensor:
        adversary = next(iter(self.constraints.values())).adversary
        return z - adversary.mean if isinstance(adversary, DefaultAdversary) else z.clone()

    def pull(self, xp: Any, z: Tensor, gradient: Tensor) -> tuple[Any, Any, Any]:
        """What a row's loss owes to its z. The gradient alone would grow as the encoder hid S in faint directions."""
        size = (gradient * z).sum(0).abs()
        return size, 0 * size, 1.0

    def _force(self) -> float:
        return c.PULL

    def step(self, z: Tensor, quote: Quote, also: Any = None) -> None:
        """The boost goes by the adversary that the encoder faces."""
        if self.options.weight is None and self.reads() and self.steps >= c.READ_EVERY:
            lead = max(game.accuracies()[0] for game in self.constraints.values()) - 0.5
            needs = min(max(lead - c.TOLERATED[1], 0) + min(lead - c.TOLERATED[0], 0), c.TOLERATED[0]) / c.TOLERATED[0]
            rate = c.PRESS if self.strength.peak else c.SEARCH
            self.strength.press(rate ** (c.READ_EVERY * max(np.nan_to_num(needs), -1)), *c.BOOSTS)
        super().step(z, quote, also)

    def digest(self, z: Tensor, batches: Batches) -> np.ndarray:
        """What `hold_out` needs: for each attribute, each row's weight that was guessed right, and in all."""
        found = np.zeros((len(self.names), 3, batches.size))
        for name, task in self.quote(z, batches, 0.0).parts.items():
            guessed, batch = self.constraints[name].guessed(task), batches.parts[name]
            rows = slice(None) if batch.keep is None else batch.keep
            found[self.names.index(name)][:, rows] = guessed.numpy(force=True) * batch.total_weight
        return found.reshape(3 * len(self.names), batches.size)

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> HeldOut:
        sums = z.sum(1).reshape(-1, 3).tolist()
        return HeldOut(self.worst({name: self._accuracy(*own) for name, own in zip(self.names, sums, strict=False)}))

    def _progress(self, name: str) -> Stats:
        return self._accuracy(*self.constraints[name].tally.tolist())

    def _accuracy(self, right: float, witnessed: float, total: float) -> Stats:
        return {self.statistic: max(right, witnessed) / total if total else math.nan}


def _rows(batch: Batch, z: Tensor) -> Tensor:
    assert batch.keep is not None
    return torch.from_numpy(batch.keep).to(z.device, non_blocking=True)


def _guessed(first: Tensor, second: Tensor, task: Task) -> Tensor:
    total = task.weight.sum(0)
    return torch.stack([*(total / 2 + (logits.sign() * task.signed).sum(0) for logits in (first, second)), total])
