"""Rows that the model does not train on. A *pass* is all of them that came since the last training step."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._runtime.ranks import Ranks
from .._runtime.state import Stateful
from ..inputs import Batch, Options, Schema
from ..targets import TARGETS, Z_LIMIT, OutcomeTarget, Target
from .learner import Learner


class _Part(NamedTuple):
    digest: np.ndarray  # (values, n) what the target needs of z
    batch: Batch
    steer: bool

    def take(self, rows: np.ndarray) -> "_Part":
        return _Part(self.digest[:, rows], self.batch.take(rows), self.steer)


class Validation(Stateful):
    """Every rank holds the whole pass until training goes on, so that reading its figures needs no collective.

    The figures are saved, and the rows never are.
    """

    saved = ("figures",)

    def __init__(self, target: str) -> None:
        self.kind = TARGETS[target]
        self.figures: dict[str, float] = {}
        self.schema: Schema | None = None  # while a pass is open: the learner's, and the labels that only it holds
        self.parts: list[_Part] = []
        self.settled = True

    @property
    def rows(self) -> int:
        return sum(len(part.batch) for part in self.parts)

    @property
    def width(self) -> int | None:
        """Of z, for a pass that comes before training."""
        return len(self.parts[0].digest) if self.parts else None

    def add(self, z: Tensor, batch: Batch, schema: Schema, steer: bool, learner: Learner | None, ranks: Ranks) -> None:
        batch = replace(batch, keep=None)
        if issubclass(self.kind, OutcomeTarget):
            digest = z.numpy(force=True).T
        elif learner and learner.target and learner.steps and len(known := _known(batch, learner)):
            batch = batch.take(known)
            digest = learner.target.digest(z[torch.from_numpy(known)], batch)
        else:  # the paper's adversary can judge only what it has trained on
            digest = np.zeros((0, 0))
        mine = _Part(digest, batch, steer).take(np.flatnonzero((np.abs(digest) < Z_LIMIT).all(0)))
        self.parts += [part for part in ranks.gather(mine) if len(part.batch)]
        self.schema, self.settled = schema, False

    def settle(self, learner: Learner | None, options: Options) -> None:
        """Work out the figures, and let the rows steer. Doing so again, after more rows, overwrites both."""
        found = self._judge(learner, options) if self.parts else {self.kind.statistic: math.nan}
        self.figures, self.settled = held_out(found), True
        if learner and learner.steps:
            learner.validated = True

    def close(self) -> None:
        self.schema, self.parts = None, []

    def _judge(self, learner: Learner | None, options: Options) -> dict[str, float]:
        whole = _joined(self.parts)
        if not (learner and (target := learner.target) and learner.steps and target.started):
            return self._alone(whole, None, options)
        covered, steering = len(_known(whole.batch, learner)) == len(whole.batch), [p for p in self.parts if p.steer]
        if covered and len(steering) in (0, len(self.parts)):
            return target.hold_out(*whole)
        if steering and len(known := _known((theirs := _joined(steering)).batch, learner)):
            target.hold_out(*theirs.take(known))
        return target.hold_out(whole.digest, whole.batch, False) if covered else self._alone(whole, target, options)

    def _alone(self, whole: _Part, target: Target | None, options: Options) -> dict[str, float]:
        """Where training's estimates do not cover the pass, it gets estimates of its own."""
        assert self.schema is not None
        options = replace(options, propensity="auto")
        if target and options.positive_rate is not None and 0 < target.threshold() < 1:
            options = replace(options, positive_rate=None, threshold=target.threshold())
        scratch = Learner(self.schema, options, Ranks.local())
        scratch.fit(self.schema, whole.batch)
        return scratch.prepare(self.schema, len(whole.digest)).hold_out(whole.digest, whole.batch, False)


def held_out(figures: dict[str, float]) -> dict[str, float]:
    """A target's figures under their names in `stats()`."""
    return {f"validation_{name}": value for name, value in figures.items()}


def _joined(parts: list[_Part]) -> _Part:
    """In an order that does not depend on how the rows came."""
    digest, batch = np.concatenate([part.digest for part in parts], axis=1), Batch.join([part.batch for part in parts])
    return _Part(digest, batch, parts[0].steer).take(np.lexsort([batch.group, batch.stratum, digest[0]]))


def _known(batch: Batch, learner: Learner) -> np.ndarray:
    """The rows whose labels training has met. The others are numbered after those."""
    return np.flatnonzero((batch.group < learner.schema.groups.size) & (batch.stratum < learner.schema.strata.size))
