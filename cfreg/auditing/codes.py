"""The test for codes in a float column: values whose neighbours say nothing of them, as postcodes are."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..data import Batch, Reading
from ..data.categories import joint, numbered
from ..data.labels import listed, plain
from ..gaps import divide
from .constants import BLOCK, CODES_RISK, NEIGHBOURHOODS, PLAINLY_ROUGH, ROUGHEST_BLOCK


def with_codes(reading: Reading, outcome: np.ndarray) -> Reading:
    """With the continuous columns that are codes as categories. `outcome` is (outputs, n).

    The gap given a column's exact values is the same figure under either reading, but only strata would find it.
    """
    f, found = reading.fair_columns, set[int]()
    continuous = [at for at, kind in enumerate(reading.declared.kinds(f)) if kind == "continuous"]
    declared = reading.declared.quantities(f) | {at for at in continuous if not f[at].floats}  # and dates
    for name in reading.cohort.attributes if continuous else ():
        batch, person, own = reading.encoded[name][1], reading.person_in(name), outcome[:, reading.cohort.known(name)]
        repeating = {}
        for at, column in zip(continuous, batch.continuous, strict=True):
            if counts := _Counts.of(place := numbered(column), batch, own, person):
                repeating[at] = place
                if counts.gap_is_rough() or (at not in declared and (counts.rates_are_rough() or _spaced(column))):
                    found.add(at)
        if repeating and not found and len(repeating) + batch.stratum.any() > 1:
            counts = _Counts.of(joint([batch.stratum, *repeating.values()]), batch, own, person)
            found |= set(repeating) if counts and counts.gap_is_rough() else set()
    if not found:
        return reading
    note = (
        f"The values of {listed([plain(f[at].title) for at in sorted(found)])} behave like codes, and were read as "
        "categories. If rows are repeated, pass cluster=."
    ) + " If it is a quantity, name it in continuous=." * bool(found - declared)
    return reading.with_categories(found, note)


def jumps(column: np.ndarray, batch: Batch, outcome: np.ndarray) -> bool:
    """The groups' mix or the outcome differs between neighbouring values, as no smooth function of them would."""
    counts = _Counts.of(numbered(column), batch, outcome, None)
    return counts is not None and counts.rates_are_rough()


def _spaced(column: np.ndarray) -> bool:
    """Many whole numbers that repeat and yet skip most of those between them. Of a quantity, only round ones do."""
    values = np.unique(column)
    if len(values) <= NEIGHBOURHOODS or (values % 1).any():
        return False
    return bool(np.median(np.diff(values)) > 1 and (column % 5 == 0).mean() < 0.5)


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
            kept = order[np.unique(joint([place, cluster])[order], return_index=True)[1]]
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
                scores.append(_roughness(gap, own * (everyone - own) / everyone * (spread > 0), spread, ROUGHEST_BLOCK))
        return bool(ndtr(-max(scores)) < CODES_RISK / len(scores))

    def rates_are_rough(self) -> bool:
        everyone, block = self.rows.sum(0), np.arange(self.rows.shape[1]) // BLOCK
        size, scores = np.bincount(block, everyone), []
        for counts in (*self.rows, *self.totals):
            events = np.bincount(block, counts)
            variance = divide(events * (size - events), size * (size - 1))
            scores.append(_roughness(counts / everyone, everyone, variance[block]))
        return max(scores) > PLAINLY_ROUGH


def _roughness(values: np.ndarray, rows: np.ndarray, variance: np.ndarray, most: float = np.inf) -> float:
    """A z-score for more spread among neighbouring values than their errors, variance / rows, explain (Cochran's Q).

    One block counts for only so much, so that the few jumps of a scorecard do not add up to codes. The blocks' own
    variance is taken from them, up to `most`. Chance cannot make it more than ROUGHEST_BLOCK.
    """
    values, rows, variance = (part[rows > 0] for part in (values, rows, variance))
    block = np.arange(len(values)) // BLOCK
    total = np.bincount(block, rows)[block]
    spread = np.bincount(block, rows * np.square(values - np.bincount(block, rows * values)[block] / total))
    expected = np.bincount(block, variance * (1 - rows / total))
    excess = np.minimum(divide(spread, expected, 1) - 1, ROUGHEST_BLOCK)
    return float(divide(excess.sum(), np.sqrt(min(excess @ excess, most * len(excess)) if len(excess) else 0)))
