"""A batch as the game meets it: each row's S, its π = P(S | F), its place in F, and its weight."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Odds(NamedTuple):
    """π at some places in F."""

    probability: np.ndarray  # (groups, places)
    inverse: np.ndarray  # (groups, places) 1 / (π (1 − π)), limited; 0 where the group has nobody to be compared with
    marginal: np.ndarray  # (groups,) P(S)


class Cells(NamedTuple):
    """The way between rows and a table of (groups, strata)."""

    position: np.ndarray  # (n,) in the flattened table
    shape: tuple[int, int]

    def add_up(self, values: np.ndarray | None) -> np.ndarray:
        """Sum (n,) values, or count the rows, into the table."""
        sums = np.bincount(self.position, values, self.shape[0] * self.shape[1])
        return sums.astype(np.float64, copy=False).reshape(self.shape)

    def look_up(self, table: np.ndarray) -> np.ndarray:
        """From (groups, outputs, strata) to each row's (outputs, n)."""
        if table.shape[1] == 1:
            return table.take(self.position)[None]
        return table.swapaxes(0, 1).reshape(table.shape[1], -1).take(self.position, axis=1)


class Shares(NamedTuple):
    """`Cells` for rows that count in every group, each by some share."""

    stratum: np.ndarray  # (n,)
    member: np.ndarray  # (groups, n), each row summing to 1
    shape: tuple[int, int]

    def add_up(self, values: np.ndarray | None) -> np.ndarray:
        parts = self.member if values is None else self.member * values
        return np.array([np.bincount(self.stratum, part, self.shape[1]) for part in parts], np.float64)

    def look_up(self, table: np.ndarray) -> np.ndarray:
        return np.einsum("gon,gn->on", table.take(self.stratum, axis=2), self.member)


@dataclass(slots=True)
class Rows:
    """Where several processes share a batch, the arrays are this one's and the two totals everyone's."""

    weight: np.ndarray | None  # (n,), or None for all 1
    count: float
    total_weight: float
    odds: Odds
    chances: np.ndarray | None = field(default=None, kw_only=True)  # (groups, n), where S is a stand-in made of them

    def share(self) -> np.ndarray | float:
        """Each row's part of the batch."""
        return (1.0 if self.weight is None else self.weight) / self.total_weight


@dataclass(slots=True)
class StratumRows(Rows):
    """For a categorical F. The odds are those of each stratum."""

    cells: Cells | Shares


@dataclass(slots=True)
class PointRows(Rows):
    """For any F. The odds are those of each row."""

    member: np.ndarray  # (groups, n) S
    stratum: np.ndarray  # (n,)
    scores: np.ndarray  # (columns, n) the continuous columns, each spread like a standard normal
    features: np.ndarray | None = None  # the smooth basis at the scores, once it has been worked out
