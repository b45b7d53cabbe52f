"""What exact ties in a continuous F reveal: rows that are copies of one person, and values that are codes."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from ...data import Batch
from ..constants import (
    BINS,
    BLOCK,
    CODES_RISK,
    COPIES_AGREE,
    FEWEST_COPIES,
    NEIGHBOURHOODS,
    PLAINLY_ROUGH,
    ROUGHEST_BLOCK,
)
from .design import numbered
from .noise import divide


def copies(batch: Batch, outcome: np.ndarray | None = None) -> np.ndarray | None:
    """An id for each person, if rows with the very same F are one person's. `outcome` is (outputs, n).

    People who tie by chance are as often of different groups as those whose F is next to theirs. Copies never are.
    """
    if not len(batch.continuous):
        return None
    place = _joint([batch.stratum, *batch.continuous])
    size = np.bincount(place)
    if len(place) - len(size) < FEWEST_COPIES * len(place):
        return None
    label = batch.group if batch.chances is None else _joint(list(batch.chances))
    labels = label.max() + 1
    cells, cell, count = np.unique(place * labels + label, return_inverse=True, return_counts=True)
    at, tied = cells // labels, size > 1
    share, following = count / size[at], cells.searchsorted(cells + labels).clip(max=len(cells) - 1)
    within = 1 - divide(np.bincount(at, count * (count - 1.0)), size * (size - 1.0))
    between = 1 - np.bincount(at, share * share[following] * (cells[following] == cells + labels))
    by_chance = between[:-1] @ tied[:-1]
    if by_chance < 5 or within @ tied > COPIES_AGREE * by_chance or within[tied].all():
        return None
    # A value that many people share, such as an income of 0, is cut into people of as many rows as the others have.
    most = int(np.quantile(size[tied & (within == 0)], 0.99, method="lower"))
    order, turn = np.lexsort([cell] if outcome is None else [*outcome, cell]), np.empty(len(cell), int)
    turn[order] = np.arange(len(cell)) - np.repeat(count.cumsum() - count, count)
    return _joint([cell, turn // most])


def codes(batch: Batch, outcome: np.ndarray, cluster: np.ndarray | None, declared: list[bool]) -> list[int]:
    """The continuous columns whose neighbouring values differ as no smooth model of them could follow.

    The gap given a column's exact values is the same figure under either reading, but only strata would find it. Jumps
    in the groups' mix or in the outcome give codes away too, unless the column was `declared` to be a quantity.
    So do numbers whose order says nothing of either, as too few rows of each may hide their gaps from the first test.
    """
    found, aimless, repeating = [], [], {}
    for number, column in enumerate(batch.continuous):
        if counts := _Counts.of(place := numbered(column), batch, outcome, cluster):
            repeating[number] = place
            if counts.gap_is_rough() or (not declared[number] and counts.rates_are_rough()):
                found.append(number)
            if not declared[number] and _spaced(column) and not counts.has_trend():
                aimless.append(number)
    if found or not repeating:
        return found
    if len(repeating) + batch.stratum.any() > 1:
        counts = _Counts.of(_joint([batch.stratum, *repeating.values()]), batch, outcome, cluster)
        if not counts or counts.gap_is_rough():
            return list(repeating) if counts else []
    return aimless if len(aimless) == len(batch.continuous) else []


def jumps(column: np.ndarray, batch: Batch, outcome: np.ndarray) -> bool:
    """The groups' mix or the outcome differs between neighbouring values, as no smooth function of them would."""
    counts = _Counts.of(numbered(column), batch, outcome, None)
    return counts is not None and counts.rates_are_rough()


def _spaced(column: np.ndarray) -> bool:
    """Many whole numbers, which unlike a score's skip most of those between them."""
    values = np.unique(column)
    return len(values) > NEIGHBOURHOODS and not (values % 1).any() and bool(np.median(np.diff(values)) > 1)


def _joint(columns: list[np.ndarray]) -> np.ndarray:
    """Each row's combination of values, numbered in their lexical order."""
    place = numbered(columns[0])
    for column in map(numbered, columns[1:]):
        place = numbered(place * (column.max() + 1) + column)
    return place


class _Counts(NamedTuple):
    """By exact value of F, in order. A cluster counts once at each value."""

    rows: np.ndarray  # (groups, values)
    yes: np.ndarray  # (groups, outputs, values); for a regression, outputs above their value's median
    totals: np.ndarray  # (outputs, values); for a regression, outputs above the median

    @classmethod
    def of(cls, place: np.ndarray, batch: Batch, outcome: np.ndarray, cluster: np.ndarray | None) -> "_Counts | None":
        """None unless most rows meet another group at their value."""
        shape = batch.group.max() + 1, place.max() + 1
        if (np.bincount(place) > 1)[place].mean() < 0.5 or shape[0] * shape[1] * len(outcome) > 20 * outcome.size:
            return None
        group = batch.group
        if cluster is not None:
            order = np.lexsort([*outcome, group])
            kept = order[np.unique(_joint([place, cluster])[order], return_index=True)[1]]
            place, outcome, group = place[kept], outcome[:, kept], group[kept]
        overall = outcome
        if outcome.dtype != bool:  # so that neither tails nor unequal spreads count
            overall = outcome > np.median(outcome)
            sizes, ordered = np.bincount(place), outcome[0, np.lexsort([outcome[0], place])]
            outcome = outcome > ordered[sizes.cumsum() - 1 - sizes // 2][place]
        cell = group * shape[1] + place
        rows, *yes = (np.bincount(cell, row, shape[0] * shape[1]).reshape(shape) for row in (None, *outcome))
        if rows[:, (rows > 0).sum(0) > 1].sum() < 0.5 * len(place):
            return None
        return cls(rows, np.stack(yes, 1), np.array([np.bincount(place, row) for row in overall]))

    def gap_is_rough(self) -> bool:
        """Each group against the rest. The variance is that of shuffling the groups at each value."""
        everyone, events = self.rows.sum(0), self.yes.sum(0)
        variance, scores = divide(events * (everyone - events), everyone * (everyone - 1.0)), []
        for own, yes in zip(self.rows[: 1 if len(self.rows) == 2 else None], self.yes, strict=False):
            gaps = divide(yes, own) - divide(events - yes, everyone - own)
            for gap, spread in zip(gaps, variance, strict=True):
                scores.append(_roughness(gap, own * (everyone - own) / everyone * (spread > 0), spread))
        return bool(ndtr(-max(scores)) < CODES_RISK / len(scores))

    def rates_are_rough(self) -> bool:
        everyone, block = self.rows.sum(0), np.arange(self.rows.shape[1]) // BLOCK
        size, scores = np.bincount(block, everyone), []
        for counts in (*self.rows, *self.totals):
            events = np.bincount(block, counts)
            variance = divide(events * (size - events), size * (size - 1))
            scores.append(_roughness(counts / everyone, everyone, variance[block]))
        return max(scores) > PLAINLY_ROUGH

    def has_trend(self) -> bool:
        """The mix or the outcome differs between tenths of the values."""
        tenth = np.arange(self.rows.shape[1]) * BINS // self.rows.shape[1]
        size, *events = (np.bincount(tenth, counts) for counts in (self.rows.sum(0), *self.rows, *self.totals))
        rate = np.sum(events, 1, keepdims=True) / size.sum()
        pearson = divide(np.square(events - rate * size), rate * (1 - rate) * size).sum(1)
        return bool(chdtrc(BINS - 1, pearson.max()) < CODES_RISK / len(events))


def _roughness(values: np.ndarray, rows: np.ndarray, variance: np.ndarray) -> float:
    """A z-score for more spread among neighbouring values than their errors, variance / rows, explain (Cochran's Q).

    One block counts for only so much, so that the few jumps of a scorecard do not add up to codes.
    """
    values, rows, variance = (part[rows > 0] for part in (values, rows, variance))
    block = np.arange(len(values)) // BLOCK
    total = np.bincount(block, rows)[block]
    spread = np.bincount(block, rows * np.square(values - np.bincount(block, rows * values)[block] / total))
    expected = np.bincount(block, variance * (1 - rows / total))
    excess = np.minimum(divide(spread, expected, 1) - 1, ROUGHEST_BLOCK)
    return float(divide(excess.sum(), np.linalg.norm(excess)))
