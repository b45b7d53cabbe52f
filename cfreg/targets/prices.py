"""The adversary a(F) as a controller: the price that a row pays for a favourable outcome, given its group and F.

The gap in one batch is mostly noise, so a integrates it over batches. An integrator alone overshoots and wanders, so
the price in force adds a multiple of the previous batch's gap. It is not the gap of the batch being priced, whose own
noise would turn into a penalty on the outcome's variance, and whose outcomes would have to leave the device first.
"""

import numpy as np

from ..inputs import Batch, Schema
from ..propensity import Propensity
from ..ranks import Ranks
from ..state import Stateful

# Gaps and a are both of order 1 at most, so these are pure numbers.
INTEGRAL = 0.03  # a moves on a time scale of 30 steps, a few times slower than a momentum of 0.9 lets the model follow
PROPORTIONAL = 2.0
PRIOR = 5.0  # in units of n π (1 − π): a gap that rests on 20 evenly split rows is halved
GAP_EVERY = 5  # steps; the running gap moves too slowly to be worth reading at each
CLIP = 0.1  # π (1 − π) counts as at least this part of its overall value


class Prices(Stateful):
    def __init__(self, outputs: int, classes: bool, propensity: Propensity, ranks: Ranks, seed: int) -> None:
        self.outputs, self.classes, self.propensity, self.ranks = outputs, classes, propensity, ranks
        self.steps = 0

    def resize(self, schema: Schema) -> None:
        raise NotImplementedError

    def of_rows(self, batch: Batch) -> np.ndarray:
        """r a(F) as (outputs, n)."""
        raise NotImplementedError

    def ascend(self, batch: Batch, outcome: np.ndarray, weight: np.ndarray | None, bound: float) -> None:
        """Move a, within ± `bound`, along the gap of this batch."""
        raise NotImplementedError

    def gap(self) -> float:
        """The metric's gap over recent batches."""
        raise NotImplementedError

    def inverse_variance(self, probability: np.ndarray) -> np.ndarray:
        """1 / (π (1 − π)), limited, and 0 without overlap.

        Only this denominator is clipped: a clipped S − π would invent a gap where F holds a single group.
        """
        marginal = self.propensity.marginal()[:, None]
        floor = CLIP * marginal * (1 - marginal) + 1e-12
        return self.propensity.overlap(probability) / np.maximum(probability * (1 - probability), floor)


def limited(a: np.ndarray, bound: float) -> np.ndarray:
    return np.minimum(np.maximum(a, -bound), bound)  # np.clip costs three times as much on small arrays
