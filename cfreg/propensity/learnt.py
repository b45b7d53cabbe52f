"""P(S | F) by a small model, for continuous and mixed F."""

import math

import numpy as np
import torch

from ..inputs import Batch, Schema
from ..network import Inputs, Network
from ..options import Options
from ..ranks import Ranks
from .base import Propensity

HIDDEN = 32
RATE = 0.02
DECAY = 1e-4
_FIT_STEPS, _FIT_ROWS = 400, 32_768


class MLP(Propensity):
    """Learns each group's log-odds as a departure from its overall share, so that it is sensible from the start."""

    saved = (*Propensity.saved, "network")
    linear = False

    def __init__(self, schema: Schema, options: Options) -> None:
        super().__init__(schema, options)
        self.network = Network(len(schema.continuous), HIDDEN, options.seed, rate=RATE, decay=DECAY, linear=self.linear)

    def resize(self, schema: Schema) -> None:
        super().resize(schema)
        self.network.resize(schema.strata.levels, schema.groups.size)

    def _inputs(self, batch: Batch) -> Inputs:
        return self.network.inputs([torch.from_numpy(self.standardised(batch))], self.levels(batch))

    def _predict(self, batch: Batch) -> np.ndarray:
        inputs = self._inputs(batch)
        logits, hidden = self.network.forward(inputs)
        batch.cache["activations"] = inputs, hidden
        odds = logits.numpy()
        odds = np.exp(odds - odds.max(0)) * self.marginal().astype(np.float32)[:, None]
        return odds / np.maximum(odds.sum(0), np.float32(1e-30))

    def _learn(self, batch: Batch, ranks: Ranks, rate: float | None = None) -> None:
        slope = (self(batch) - self.membership(batch)) * batch.share()  # of the cross-entropy
        inputs, hidden = batch.cache["activations"]
        self.network.backward(inputs, hidden, torch.from_numpy(slope.astype(np.float32, copy=False)))
        ranks.sum_(self.network.gradient)
        # Adam's noise goes with rate / √batch. Let it fall as the rows add up, but never to nothing.
        settled = max(0.2, min(1.0, math.sqrt(50_000 / self.rows)))
        self.network.optimizer.rate = rate or RATE * min(1.0, math.sqrt(batch.total_rows / 512)) * settled
        self.network.step()

    def _fit(self, batch: Batch) -> None:
        count = math.ceil(len(batch) / _FIT_ROWS)
        order = np.lexsort([batch.group, batch.stratum, *batch.continuous])  # so that row order cannot matter
        parts = [batch.take(order[start::count]) for start in range(count)]
        self.network.optimizer.decay = max(DECAY, 1 / len(batch))  # a unit Gaussian prior, which small sets need
        for step in range(_FIT_STEPS):
            part = parts[step % count]
            self._learn(part, Ranks.local(), 2 * RATE * (1 - step / _FIT_STEPS))
            del part.cache["propensity"], part.cache["activations"]


class Logistic(MLP):
    """The same network without its ReLU: a multinomial logistic regression."""

    linear = True
