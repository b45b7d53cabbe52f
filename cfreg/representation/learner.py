"""Plays one game for each attribute, and finds the weight that they need."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..constraint import Learner, Options, Pricing
from ..constraint.learner import HeldOut, Stats
from ..constraint.propensity import Propensity
from ..data import Batch, Batches
from ..transfers import copied
from . import constants as c
from .baseline import BaselineGame
from .default import DefaultAdversary
from .game import Game

MAX_WIDTH = 16_384  # The limit on the width of z.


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
        return (BaselineGame if self.options.baseline else Game)(self.width, found, self.options, self.processes)

    def price_batch(self, z: Tensor, batches: Batches, factor: float) -> Pricing:
        z, parts = z.detach(), {}
        for name, batch in batches.parts.items():
            parts[name] = self.constraints[name].task(z if batch.keep is None else z[_rows(batch, z)], batch)
        return Pricing(batches, parts)

    def slope(self, z: Tensor, pricing: Pricing, factor: float) -> tuple[Any, Any]:
        """The penalty, and its derivative by z if that is wanted."""
        found: list[tuple[Any, Any]] = []
        wanted = z.requires_grad and torch.is_grad_enabled()
        for name, batch in pricing.batches.parts.items():
            value, slope = self.constraints[name].penalty(pricing.parts[name], factor, z.dtype, wanted)
            if slope is not None and batch.keep is not None:
                slope = slope.new_zeros(z.shape).index_copy_(0, _rows(batch, z), slope)
            found.append((value, slope))
        values, slopes = zip(*found, strict=True)
        return sum(values[1:], values[0]), sum(slopes[1:], slopes[0]) if wanted else None

    def reads(self) -> bool:
        return self.steps < c.READ_EVERY or self.steps % c.READ_EVERY == 0

    def centred(self, z: Tensor) -> Tensor:
        adversary = next(iter(self.constraints.values())).adversary
        return z - adversary.mean if isinstance(adversary, DefaultAdversary) else z.clone()

    def gradient_sizes(self, xp: Any, z: Tensor, gradient: Tensor) -> tuple[Any, Any, Any]:
        """What a row's loss owes to its z. The gradient alone would grow as the encoder hid S in faint directions."""
        size = (gradient * z).sum(0).abs()
        return size, 0 * size, 1.0

    def _reference_scale(self) -> float:
        return c.REFERENCE_GRADIENT

    def step(self, z: Tensor, pricing: Pricing, also: Any = None) -> None:
        """The boost goes by the adversary that the encoder faces."""
        if self.options.weight is None and self.reads() and self.steps >= c.READ_EVERY:
            lead = max(game.accuracies()[0] for game in self.constraints.values()) - 0.5
            needs = min(max(lead - c.TOLERATED[1], 0) + min(lead - c.TOLERATED[0], 0), c.TOLERATED[0]) / c.TOLERATED[0]
            rate = c.BOOST_RATE if self.strength.peak else c.SEARCH
            self.strength.multiply_boost(rate ** (c.READ_EVERY * max(np.nan_to_num(needs), -1)), *c.BOOSTS)
        batches, new = pricing.batches, self.start(pricing.batches)
        learning = {
            name: self.propensities[name].measure(batch, pricing.parts[name].sample)
            for name, batch in batches.parts.items()
            if name not in new and not self.propensities[name].frozen
        }
        self.processes.add_up(tuple(learning.values()), also)
        # The adversaries move first, against the propensity that weighted the batch.
        for name, task in (self.price_batch(z, batches, 0.0) if new else pricing).parts.items():
            self.constraints[name].update(task)
        for name, sums in learning.items():
            self.propensities[name].learn(batches.parts[name], sums, self.processes)
        self.steps, self.rows = self.steps + 1, self.rows + batches.total_rows

    def digest(self, z: Tensor, batches: Batches) -> np.ndarray:
        """What `hold_out` needs: for each attribute, each row's weight that was guessed right, and in all."""
        found = np.zeros((len(self.names), 3, batches.size))
        for name, task in self.price_batch(z, batches, 0.0).parts.items():
            guessed, batch = self.constraints[name].guessed(task), batches.parts[name]
            rows = slice(None) if batch.keep is None else batch.keep
            found[self.names.index(name)][:, rows] = guessed.numpy(force=True) * batch.total_weight
        return found.reshape(3 * len(self.names), batches.size)

    def hold_out(self, z: np.ndarray, batches: Batches, steer: bool) -> HeldOut:
        sums = z.sum(1).reshape(-1, 3).tolist()
        return HeldOut(self.worst({name: self._accuracy(*own) for name, own in zip(self.names, sums, strict=False)}))

    def _progress(self, name: str) -> Stats:
        return self._accuracy(*self.constraints[name].tally.tolist())

    def _accuracy(self, right: float, reported: float, total: float) -> Stats:
        return {self.statistic: max(right, reported) / total if total else math.nan}


def _rows(batch: Batch, z: Tensor) -> Tensor:
    assert batch.keep is not None
    return copied(torch.from_numpy(batch.keep), z.device)
