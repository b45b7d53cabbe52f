"""A batch as the controller meets it: each row's S, its π = P(S | F), its place in F, and its weight."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..gaps import CellIndex, SoftIndex


class Mix(NamedTuple):
    """π at some places in F."""

    probability: np.ndarray  # (groups, places)
    inverse: np.ndarray  # (groups, places) 1 / (π (1 − π)), limited; 0 where the group has nobody to be compared with
    marginal: np.ndarray  # (groups,) P(S)


@dataclass(slots=True)
class Sample:
    """Where several processes share a batch, the arrays are this one's and the two totals everyone's."""

    weight: np.ndarray | None  # (n,), or None for all 1
    count: float
    total_weight: float
    mix: Mix
    chances: np.ndarray | None = field(default=None, kw_only=True)  # (groups, n), where S is a stand-in made of them

    def share(self) -> np.ndarray | float:
        """Each row's part of the batch."""
        return (1.0 if self.weight is None else self.weight) / self.total_weight

    def effective_rows(self) -> float:
        """Kish's, for rows that are all at hand."""
        return self.count if self.weight is None else float(self.weight.sum() ** 2 / np.square(self.weight).sum())


@dataclass(slots=True)
class StratumSample(Sample):
    """For a categorical F. The mix are those of each stratum."""

    cells: CellIndex | SoftIndex


@dataclass(slots=True)
class PointSample(Sample):
    """For any F. The mix are those of each row."""

    member: np.ndarray  # (groups, n) S
    stratum: np.ndarray  # (n,)
    scores: np.ndarray  # (columns, n) the continuous columns, each spread like a standard normal
    features: np.ndarray | None = None  # the smooth basis at the scores, once it has been worked out
