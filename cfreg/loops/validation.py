"""Rows that the model does not train on.

A *set* is all of them that came since the last training step. Those that steer are one set, and those that only report
are another.
"""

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

    def take(self, rows: np.ndarray) -> "_Part":
        return _Part(self.digest[:, rows], self.batches.take(rows))


class Validation(Stateful):
    """Every rank holds both sets until training goes on, so that reading their figures needs no collective.

    Only the figures of the rows that steer are saved. So rows that report leave no trace in a checkpoint.
    """

    saved = ("found",)

    def __init__(self) -> None:
        self.found, self.reported = HeldOut({}), HeldOut({})  # Of the rows that steer, and of the others.
        self.reports = False  # The latest rows were of the others.
        self.sealed = False  # What steered since the last training step has been saved, and must stay as it is.
        self.labelling: Labelling | None = None  # while a set is open: training's, and the labels that only it holds
        self.parts: dict[bool, list[_Part]] = {}  # By whether they steer.
        self.unsettled: set[bool] = set()
        self.width = 0  # of z, for a set that comes before training

    @property
    def latest(self) -> HeldOut:
        return self.reported if self.reports else self.found

    @property
    def rows(self) -> int:
        return sum(part.batches.size for parts in self.parts.values() for part in parts)

    def add(self, z: Tensor, taken: Taken, steer: bool, learner: Learner, ranks: Processes) -> None:
        batches = taken.batches
        if isinstance(learner, Representation):  # its adversaries can judge only what they have trained on
            digest = learner.digest(z, batches.familiar(learner.active_schemas))
        else:
            digest = z.numpy(force=True).T
        counts = (np.abs(digest) < Z_LIMIT).all(0) & (True if batches.weight is None else batches.weight > 0)
        parts, steers = zip(*ranks.gather((_Part(digest, batches).take(np.flatnonzero(counts)), steer)), strict=True)
        self.reports = not all(steers)
        self.parts.setdefault(not self.reports, []).extend(part for part in parts if part.batches.size)
        self.unsettled.add(not self.reports)
        self.labelling, self.width = taken.labelling, z.shape[1] if self.rows else 0

    def settle(self, learner: Learner) -> None:
        """Work out the figures, and let the rows steer. Doing so again, after more rows, overwrites both."""
        if True in self.unsettled:
            self.found = self._judge(learner, True)
        if False in self.unsettled:
            self.reported = self._judge(learner, False)
        self.unsettled.clear()

    def close(self) -> None:
        self.labelling, self.parts, self.width = None, {}, 0

    def _judge(self, learner: Learner, steer: bool) -> HeldOut:
        if not self.parts[steer]:
            return HeldOut(learner.worst({}))
        whole = _joined(self.parts[steer])
        if not isinstance(learner, Penalty):
            return learner.hold_out(*whole, steer)
        if not (learner.steps and learner.target.started):
            return self._alone(whole, learner)
        if (familiar := whole.batches.familiar(learner.active_schemas)) is whole.batches:
            return learner.hold_out(*whole, steer)
        if steer:
            learner.hold_out(whole.digest, familiar, True)
        return self._alone(whole, learner)

    def _alone(self, whole: _Part, learner: Penalty) -> HeldOut:
        """Where training's estimates do not cover the set, it gets estimates of its own."""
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
    return _Part(digest, batches).take(np.lexsort([*keys, *digest[:1]] or [np.arange(batches.size)]))
