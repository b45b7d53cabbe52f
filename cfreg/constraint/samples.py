"""A batch with its propensity: each row's S, its π = P(S | F), its place in F, and its weight."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class GroupShares(NamedTuple):
    """π at some places in F."""

    probability: np.ndarray  # (groups, places)
    inverse: np.ndarray  # (groups, places) 1 / (π (1 − π)), limited; 0 where the group has nobody to be compared with
    marginal: np.ndarray  # (groups,) P(S)


@dataclass(slots=True)
class PointSample:
    """Where several processes share a batch, the arrays are this one's and the two totals everyone's."""

    weight: np.ndarray | None  # (n,), or None for all 1
    count: float
    total_weight: float
    mix: GroupShares  # at each row
    member: np.ndarray  # (groups, n) S
    stratum: np.ndarray  # (n,)
    scores: np.ndarray  # (columns, n) the continuous columns, each spread like a standard normal

    def share(self) -> np.ndarray | float:
        """Each row's part of the batch."""
        return (1.0 if self.weight is None else self.weight) / self.total_weight
