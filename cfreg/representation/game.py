"""The paper's DCFR: an adversary h(z, f) tries to tell S, and the encoder is paid for its failure.

With more than two groups, each is played against the rest and the penalties are averaged. That is 0 exactly under
conditional independence, and survives a group that is absent from a stratum.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from .. import functional
from ..constraint import Options, Processes
from ..constraint.learner import Z_LIMIT
from ..constraint.propensity import Propensity
from ..constraint.samples import PointSample
from ..data import Batch, Schema
from ..storage.stateful import Stateful
from ..transfers import copied
from . import constants as c
from .default import DefaultAdversary
from .own import OwnAdversary
from .task import Task


class Game(Stateful):
    """Against one attribute. z is (n, width), and holds only the rows whose group is known."""

    saved: tuple[str, ...] = ("adversary", "reporter", "tally")

    def __init__(self, width: int, propensity: Propensity, options: Options, processes: Processes) -> None:
        kind = DefaultAdversary if options.adversary is None else OwnAdversary
        self.propensity, self.processes = propensity, processes
        self.adversary = kind(width, schema := self.seen(propensity.schema), options, processes)
        # At first the adversary has input noise, and would understate a leak. This one has none, and only reports.
        self.reporter = DefaultAdversary(width, schema, Options(seed=options.seed, adversary_steps=1), processes, 0.0)
        self.tally = torch.zeros(3, dtype=torch.float32, device="cpu")  # running weight: right by each, and in all

    def resize(self, schema: Schema) -> None:
        self.adversary.resize(self.seen(schema))
        self.reporter.resize(self.seen(schema))

    def seen(self, schema: Schema) -> Schema:
        """What the adversary knows of F."""
        return schema

    def shown(self, sample: PointSample) -> PointSample:
        """The same of a batch."""
        return sample

    @property
    def noisy(self) -> bool:
        return isinstance(self.adversary, DefaultAdversary) and self.adversary.calls < c.NOISE_END

    def accuracies(self) -> list[float]:
        """The adversary's, and the reporter's."""
        *right, total = self.tally.tolist()
        return [part / total if total else math.nan for part in right]

    def guessed(self, task: Task) -> Tensor:
        """Each row's weight that each guesses right, and in all."""
        logits = self.adversary.respond(task)[0]
        return _guessed(logits, self.reporter.respond(replace(task, forward=None))[0] if self.noisy else logits, task)

    def weights(self, sample: PointSample) -> np.ndarray:
        """(groups, n) of equation 23. They get a mean of 1 over the data, so that λ is the paper's."""
        distance = self.propensity.distance[:, None]
        scale = (distance > 0) / (np.maximum(distance, c.RAREST) * len(distance))
        return functional.contrast(sample.member, sample.mix.probability) * (sample.mix.inverse > 0) * scale

    def task(self, z: Tensor, batch: Batch) -> Task:
        sample = self.propensity.at_points(batch)
        contrast, shown = self.weights(sample) * sample.share(), self.shown(sample)
        arrays = torch.from_numpy(np.array([sample.member, contrast, contrast * (sample.member - 0.5)], np.float32))
        z, (s, weight, signed) = z.float(), copied(arrays, z.device).unbind()
        if z.is_cpu and float(torch.dot(flat := z.reshape(-1), flat)) < Z_LIMIT**2:
            return Task(sample, shown, z, None, s, weight, signed)
        finite = torch.linalg.vector_norm(z, dim=1) < Z_LIMIT  # a mask, as dropping rows would wait for a device
        return Task(sample, shown, z.where(finite[:, None], 0), finite, s, weight * finite, signed * finite)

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
        reported = self.reporter.train(replace(task, forward=None)) if self.noisy else None
        unseen = self.adversary.train(task)
        if self.adversary.calls % c.TALLY_EVERY == 1:
            self.processes.add_up_tensors(
                tally := _guessed(unseen, unseen if reported is None else reported, task).sum(1)
            )
            self.tally = copied(self.tally, tally.device).lerp(tally, c.TALLY_RATE)


def _guessed(first: Tensor, second: Tensor, task: Task) -> Tensor:
    total = task.weight.sum(0)
    return torch.stack([*(total / 2 + (logits.sign() * task.signed).sum(0) for logits in (first, second)), total])
