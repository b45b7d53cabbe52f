"""What an estimator gives."""

from typing import NamedTuple, Protocol

import numpy as np

from ..constants import HEAVY_TAIL, OVERLAP_BINS
from .cells import Cells
from .design import Design
from .gap import Gap
from .noise import has_heavy_tails
from .pairs import Pairs


class Bounds(NamedTuple):
    """All that a verdict needs, at any confidence. It holds no rows, and its groups are in the schema's order."""

    gap: Gap | None  # None if nobody can be compared
    pairs: Pairs
    coverage: np.ndarray  # (groups,) the share of each group that has anyone to be compared with
    rows: int
    heavy_tails: bool  # a regression's mean may hang on outputs beyond any that were seen

    @classmethod
    def of(
        cls, design: Design, gap: Gap | None, pairs: Pairs, compared: np.ndarray, residual: np.ndarray | None
    ) -> "Bounds":
        """`compared` marks rows, and `residual` is a regression's."""
        order = np.argsort(design.groups)
        coverage = np.bincount(design.group, design.weight * compared) / np.bincount(design.group, design.weight)
        heavy = residual is not None and has_heavy_tails(residual[compared], HEAVY_TAIL)
        return cls(gap, pairs.take(order), coverage[order], len(design.group), heavy)


class Curve(NamedTuple):
    """Cells along one continuous variable."""

    low: np.ndarray
    high: np.ndarray
    middle: np.ndarray
    cells: Cells


class Findings(NamedTuple):
    """The bounds, and what only a report needs. Cells are in the design's order."""

    bounds: Bounds
    coverage: float
    noise_floor: float
    strata: Cells
    curves: list[Curve]
    overlap: np.ndarray  # (groups, bins): each group's histogram of the propensity for the schema's last group


class Estimator(Protocol):
    """`outcome` is (outputs, n) in the user's order: bool for decisions, float for regression.

    Pairs of groups are compared on the output numbered `output`, and the gap is over all outputs.
    """

    def bounds(self, outcome: np.ndarray, output: int = -1) -> Bounds:
        """The quick way: no resampling test, and no tables."""

    def findings(self, outcome: np.ndarray, output: int = -1) -> Findings: ...


def overlap_histogram(design: Design, probability: np.ndarray) -> np.ndarray:
    bins = np.minimum(probability * OVERLAP_BINS, OVERLAP_BINS - 1).astype(int)
    size = len(design.groups) * OVERLAP_BINS
    counts = np.bincount(design.group * OVERLAP_BINS + bins, design.weight, size).reshape(-1, OVERLAP_BINS)
    return counts / counts.sum(1, keepdims=True)
