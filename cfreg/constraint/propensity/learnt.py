"""P(S | F) by a small model, for continuous and mixed F."""

import math

import numpy as np
import torch

from ...data import Batch, Schema
from ..options import Options
from ..samples import PointSample
from . import constants as c
from .base import Propensity
from .network import Inputs, Network


class MLP(Propensity):
    """Learns each group's log-odds as a departure from its overall share, so that it is sensible from the start."""

    saved = (*Propensity.saved, "network")
    name, linear = "mlp", False

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__(schema, options)
        columns = len(schema.continuous)
        self.network = Network(columns, c.HIDDEN, options.seed, rate=c.RATE, decay=c.DECAY, linear=self.linear)

    def resize(self, schema: Schema) -> None:
        super().resize(schema)
        self.network.resize(schema.strata.levels, schema.groups.size)

    def _inputs(self, scores: np.ndarray, stratum: np.ndarray) -> Inputs:
        return self.network.inputs(None, scores, self.schema.strata.members.take(stratum, axis=0))

    def _probability(self, logits: torch.Tensor) -> np.ndarray:
        odds = logits.numpy()
        odds = np.exp(odds - np.maximum.reduce(odds)) * self._overall()[3][:, None]
        return odds / np.maximum(np.add.reduce(odds), np.float32(1e-30))

    def _predict(self, scores: np.ndarray, stratum: np.ndarray) -> np.ndarray:
        return self._probability(self.network.forward(self._inputs(scores, stratum))[0])

    def _gradient(self, inputs: Inputs, member: np.ndarray, share: np.ndarray | float) -> np.ndarray:
        """Of the cross-entropy. It is the network's own memory, so a sum over the ranks lands there."""
        logits, hidden = self.network.forward(inputs)
        slope = (self._probability(logits) - member) * share
        self.network.backward(inputs, hidden, torch.from_numpy(slope.astype(np.float32, copy=False)))
        return self.network.gradient.numpy()

    def _measure(self, sample: PointSample) -> np.ndarray:
        return self._gradient(self._inputs(sample.scores, sample.stratum), sample.member, sample.share())

    def _learn(self, sums: np.ndarray, count: float) -> None:
        settled = max(c.SLOWEST, min(1.0, math.sqrt(c.EAGER_ROWS / self.rows)))
        self.network.optimizer.rate = c.RATE * min(1.0, math.sqrt(count / c.RATE_ROWS)) * settled
        self.network.step()

    def _fit(self, batch: Batch) -> None:
        count = math.ceil(len(batch) / c.FIT_ROWS)
        parts = [
            (self._inputs(self.scale(part.continuous), part.stratum), part.membership(len(self.totals)), part.share())
            for part in batch.dealt(count)
        ]
        self.network.optimizer.decay = max(c.DECAY, 1 / len(batch))  # a unit Gaussian prior, which small sets need
        for step in range(c.FIT_STEPS):
            self._gradient(*parts[step % count])
            self.network.optimizer.rate = 2 * c.RATE * (1 - step / c.FIT_STEPS)
            self.network.step()


class Logistic(MLP):
    """The same network without its ReLU: a multinomial logistic regression."""

    name, linear = "logistic", True
