"""What an estimator gives."""

from typing import NamedTuple, Protocol

import numpy as np

from ...data.ranks import anonymous
from ...storage.records import recorded
from ..constants import BINS, HEAVY_TAIL, OVERLAP_BINS
from .cells import Cells, largest_gap
from .coverage import Coverage
from .design import Design, numbered
from .gap import Gap
from .noise import divide, has_heavy_tails
from .pairs import Pairs


@recorded
class Bounds(NamedTuple):
    """All that a verdict needs, at any confidence. It holds no rows, and its groups are in the schema's order."""

    gap: Gap | None  # None if nobody can be compared
    pairs: Pairs
    raw: np.ndarray  # (groups, outputs) rates that ignore F
    coverage: np.ndarray  # (groups,) the share of each group that has anyone to be compared with
    rows: int
    heavy_tails: bool  # a regression's mean may hang on outputs beyond any that were seen

    @classmethod
    def of(
        cls,
        design: Design,
        gap: Gap | None,
        pairs: Pairs,
        raw: np.ndarray,
        compared: np.ndarray,
        residual: np.ndarray | None,
        distinct: np.ndarray | None = None,
    ) -> "Bounds":
        """`compared` marks rows, for each group if S is only probable, and `residual` is a regression's."""
        order = np.argsort(design.groups)
        coverage = divide(design.totals(design.weight * compared), design.totals(design.weight))
        met = np.atleast_2d(compared).any(0)
        distinct = (np.zeros(len(design.group)) if distinct is None else distinct)[met]
        heavy = residual is not None and has_heavy_tails(residual[met], distinct, HEAVY_TAIL)
        return cls(gap, pairs.take(order), raw[order], coverage[order], round(design.counted(1).sum()), heavy)

    @property
    def raw_gap(self) -> float:
        known = ~np.isnan(self.raw[:, :1])
        return largest_gap(np.nan_to_num(self.raw)[..., None], known).item() if known.sum() > 1 else np.nan


class Curve(NamedTuple):
    """Cells along one continuous variable."""

    low: np.ndarray
    high: np.ndarray
    middle: np.ndarray
    spans: np.ndarray  # (places, 3): low, middle and high again, as no one person's values
    cells: Cells

    @classmethod
    def of(cls, column: np.ndarray, place: np.ndarray, cells: Cells) -> "Curve":
        sizes, ordered = np.bincount(place), np.sort(column)
        ends = sizes.cumsum()
        at = np.array([ends - sizes, ends - 1 - sizes // 2, ends - 1])
        low, middle, high = ordered[at]
        return cls(low, high, middle, anonymous(ordered, at.T.ravel()).reshape(-1, 3), cells)


def tenths(ranks: np.ndarray) -> np.ndarray:
    return numbered((ranks * BINS).astype(int))


class Findings(NamedTuple):
    """The bounds, and what only a report needs. Cells are in the design's order."""

    bounds: Bounds
    noise_floor: float
    strata: Cells
    curves: list[Curve]
    overlap: np.ndarray  # (groups, bins): each group's histogram of the propensity for the schema's last group


Learnt = tuple[np.ndarray, ...]  # what models of an outcome given F predict. A mixture of two is one too


class Estimator(Protocol):
    """`outcome` is (outputs, n) in the user's order: bool for decisions, float for regression.

    Pairs of groups are compared on the output numbered `output`, and the gap is over all outputs.
    """

    coverage: Coverage

    def learn(self, outcome: np.ndarray) -> Learnt:
        """The slow part, where F is continuous."""

    def bounds(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Bounds:
        """The quick way: no resampling test, and no tables."""

    def findings(self, outcome: np.ndarray, learnt: Learnt, output: int = -1) -> Findings: ...


def overlap_histogram(design: Design, probability: np.ndarray) -> np.ndarray:
    bins = np.minimum(probability * OVERLAP_BINS, OVERLAP_BINS - 1).astype(int)
    counts = np.transpose([design.totals(design.weight * (bins == number)) for number in range(OVERLAP_BINS)])
    return divide(counts, counts.sum(1, keepdims=True))
