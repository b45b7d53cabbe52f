"""Rows that the model does not train on. A *pass* is all of them that came since the last training step."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..constraint import Learner, Penalty, Processes
from ..constraint.learner import Z_LIMIT, HeldOut
from ..data import Batches
from ..representation import Representation
from ..storage.stateful import Stateful
from .intake import Labelling, Taken


class _Part(NamedTuple):
    digest: np.ndarray  # (values, n) what the learner needs of z
    batches: Batches
    steer: bool

    def take(self, rows: np.ndarray) -> "_Part":
        return _Part(self.digest[:, rows], self.batches.take(rows), self.steer)


class Validation(Stateful):
    """Every rank holds the whole pass until training goes on, so that reading its figures needs no collective.

    The figures are saved, and the rows never are.
    """

    saved = ("found",)

    def __init__(self) -> None:
        self.found = HeldOut({})
        self.labelling: Labelling | None = None  # while a pass is open: training's, and the labels that only it holds
        self.parts: list[_Part] = []
        self.width = 0  # of z, for a pass that comes before training
        self.settled = True

    @property
    def rows(self) -> int:
        return sum(part.batches.size for part in self.parts)

    def add(self, z: Tensor, taken: Taken, steer: bool, learner: Learner, ranks: Processes) -> None:
        batches = taken.batches
        if isinstance(learner, Representation):  # its adversaries can judge only what they have trained on
            digest = learner.digest(z, batches.familiar(learner.playing))
        else:
            digest = z.numpy(force=True).T
        counts = (np.abs(digest) < Z_LIMIT).all(0) & (True if batches.weight is None else batches.weight > 0)
        mine = _Part(digest, batches, steer).take(np.flatnonzero(counts))
        self.parts += [part for part in ranks.gather(mine) if part.batches.size]
        self.labelling, self.settled, self.width = taken.labelling, False, z.shape[1] if self.parts else 0

    def settle(self, learner: Learner) -> None:
        """Work out the figures, and let the rows steer. Doing so again, after more rows, overwrites both."""
        self.found, self.settled = self._judge(learner) if self.parts else HeldOut(learner.worst({})), True

    def close(self) -> None:
        self.labelling, self.parts, self.width = None, [], 0

    def _judge(self, learner: Learner) -> HeldOut:
        whole = _joined(self.parts)
        if not isinstance(learner, Penalty):
            return learner.hold_out(*whole)
        if not (learner.steps and learner.target.started):
            return self._alone(whole, learner)
        covered = whole.batches.familiar(learner.playing) is whole.batches
        steering = [part for part in self.parts if part.steer]
        if covered and len(steering) in (0, len(self.parts)):
            return learner.hold_out(*whole)
        if steering:
            digest, batches, _ = _joined(steering)
            learner.hold_out(digest, batches.familiar(learner.playing), True)
        return learner.hold_out(whole.digest, whole.batches, False) if covered else self._alone(whole, learner)

    def _alone(self, whole: _Part, learner: Penalty) -> HeldOut:
        """Where training's estimates do not cover the pass, it gets estimates of its own."""
        assert self.labelling is not None
        (names, schemas), options = self.labelling, replace(learner.options, propensity="auto")
        if learner.steps and options.positive_rate is not None and 0 < learner.threshold() < 1:
            options = replace(options, positive_rate=None, threshold=learner.threshold())
        parts = {name: b for name, b in whole.batches.parts.items() if b.comparable(schemas[name].groups.size)}
        (scratch := Penalty(options)).names = names
        scratch.fit(list(parts), schemas, parts)
        scratch.prepare(names, scratch.schemas, len(whole.digest))
        return scratch.hold_out(whole.digest, replace(whole.batches, parts=parts), False)


def _joined(parts: list[_Part]) -> _Part:
    """In an order that does not depend on how the rows came."""
    digest = np.concatenate([part.digest for part in parts], axis=1)
    batches, keys = Batches.join([part.batches for part in parts]), []
    for batch in batches.parts.values():
        keys.append(np.full(batches.size, -1))
        keys[-1][batch.positions] = batch.stratum * (batch.group.max(initial=0) + 1) + batch.group
    return _Part(digest, batches, parts[0].steer).take(np.lexsort([*keys, *digest[:1]] or [np.arange(batches.size)]))
