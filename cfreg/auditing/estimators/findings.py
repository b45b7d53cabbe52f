"""What an estimator gives."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ...data.anonymity import anonymous
from ...data.categories import numbered
from ...data.columns import MISSING
from ...gaps import divide
from ...storage.records import recorded
from ..constants import BINS, CONFIDENCE, HEAVY_TAIL, OVERLAP_BINS
from .cells import Cells, largest_gap
from .coverage import Coverage
from .design import Design
from .gap import Gap
from .noise import has_heavy_tails, shared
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
    widest: Pairs | None = None  # of several classes, those of the one in which two groups differ most

    @classmethod
    def of(
        cls,
        design: Design,
        outcome: np.ndarray,
        gap: Gap | None,
        cells: Cells,
        pairs_of: Callable[[int], Pairs],
        output: int,
        compared: np.ndarray,
        residual: np.ndarray | None,
        distinct: np.ndarray | None = None,
        raw: np.ndarray | None = None,
    ) -> "Bounds":
        """`pairs_of` is for an output of the cells.

        `compared` marks rows, for each group if S is only probable, and `residual` is a regression's.
        """
        order = np.argsort(design.groups)
        coverage = divide(design.totals(design.weight * compared), design.totals(design.weight))
        met = np.atleast_2d(compared).any(0)
        distinct = (np.zeros(len(design.group)) if distinct is None else distinct)[met]
        heavy = residual is not None and has_heavy_tails(residual[met], distinct, HEAVY_TAIL)
        bias = np.zeros((len(order), len(outcome))) if design.cluster is None else design.unseen_cluster(outcome)
        gap, raw = gap and gap.allowing(cells.scale * bias.sum(1)), design.means(outcome) if raw is None else raw
        bias = 2 * bias  # One cluster moves both sides of a pair, whose margins are only joined in quadrature.
        pairs, widest = (
            None if at is None else pairs_of(at).allowing(bias[:, at]).take(order)
            for at in (output, _widest(cells) if gap and cells.classes else None)
        )
        assert pairs is not None
        found = cls(gap, pairs, raw[order], coverage[order], round(design.counted(1).sum()), heavy, widest)
        # The estimate is the geometric mean of the pooled interval's ends, so it rises from 0 as that leaves 0.
        low, middle = found._least(CONFIDENCE)
        return found._replace(gap=gap._replace(pooled=(low * (2 * middle - low)) ** 0.5)) if gap and low > 0 else found

    @property
    def differences(self) -> list[Pairs]:
        """The pairs whose differences a limit on the gap applies to as well."""
        return [pairs for pairs in (self.pairs, self.widest) if pairs and pairs.share is not None and pairs.met.any()]

    def _least(self, confidence: float) -> tuple[float, float]:
        return max((p.least_gap(shared(confidence, self.raw.shape[1])) for p in self.differences), default=(0.0, 0.0))

    def interval(self, confidence: float) -> tuple[float, float]:
        assert self.gap is not None
        low, high = self.gap.interval(confidence)
        return max(low, min(self._least(confidence)[0], self.gap.value)), high

    def chance(self, limit: float, confidence: float, times: float) -> float:
        """Of a pass with `times` the rows. The gap bounds the difference of any pair that meets at every F."""
        assert self.gap is not None
        partly = [
            (pairs, pairs.met & (pairs.share < 1 - 1e-9)) for pairs in self.differences if pairs.share is not None
        ]
        each = [pairs.chance(1, confidence, times, judged, limit) for pairs, judged in partly if judged.any()]
        return min([self.gap.chance(limit, confidence, times), *each])

    @property
    def raw_gap(self) -> float:
        known = ~np.isnan(self.raw[:, :1])
        return largest_gap(np.nan_to_num(self.raw)[..., None], known).item() if known.sum() > 1 else np.nan


def _widest(cells: Cells) -> int:
    found = cells.present * cells.share
    means = (divide((found * rates) @ cells.present.T, found @ cells.present.T) for rates in cells.rates.swapaxes(0, 1))
    return int(np.argmax([np.abs(mean - mean.T).max() for mean in means]))


class Curve(NamedTuple):
    """Cells along one continuous variable."""

    low: np.ndarray
    high: np.ndarray
    middle: np.ndarray
    spans: np.ndarray  # (places, 3): low, middle and high again, as no one person's values
    cells: Cells
    people: np.ndarray  # (groups, places)


def curves(design: Design, ranks: np.ndarray, cells_at: Callable[[np.ndarray], Cells]) -> list[Curve]:
    """By tenths of each continuous column. Any rows where it is missing come first, in a place of their own."""
    found = []
    for column, rank in zip(design.continuous, ranks.T, strict=True):
        there = column != MISSING
        place = numbered(np.where(there, (rank * BINS).astype(int), -1))
        ends = (sizes := np.bincount(place)).cumsum()
        values = np.sort(column)[np.array([ends - sizes, ends - 1 - sizes // 2, ends - 1])]
        person = None if design.cluster is None else design.cluster[there]
        spans = anonymous(values.T.ravel(), column[there], person).reshape(-1, 3)
        found.append(
            Curve(values[0], values[2], values[1], spans, cells_at(place), design.people_in(place, len(sizes)))
        )
    return found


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
