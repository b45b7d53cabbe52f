"""Rows that are copies of one person, as a join or oversampling makes."""

import math
import zlib
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..gaps import divide
from .batch import Batch
from .categories import joint, numbered
from .containers import split

FEWEST_COPIES = 0.01  # The share of the rows below which copies move no interval.
COPIES_AGREE = 0.25  # How often tied rows may differ in their group, relative to chance, and still be copies.
FEWEST_FRACTIONS = 100  # The different fractions that a column needs. With fewer, it may be codes that were rescaled.
SAMPLE = 20_000  # The rows in which those are counted.


def fingerprints(x: Any) -> np.ndarray | None:
    """A number for each row of a model's inputs, which is equal only where the rows are.

    It is None unless x has a column of fractions. Without one, different people often have the same row.
    """
    if issparse(x):
        x = x.tocsr(copy=True)
        x.data = np.nan_to_num(x.data, nan=math.pi, posinf=math.e, neginf=-math.e)  # Values that no data holds.
        return x @ np.random.default_rng(0).random(x.shape[1]) if _has_fractions(x.data) else None
    columns = [raw.values for raw in split("x", x)]
    if not any(map(_has_fractions, columns)):
        return None
    found = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        if values.dtype.kind in "iubf":
            bits = np.nan_to_num(values.astype(np.float64) + 0.0, nan=np.inf).view(np.uint64)
        else:
            codes = {value: zlib.crc32(repr(value).encode()) for value in set(values.tolist())}
            bits = np.fromiter(map(codes.__getitem__, values.tolist()), np.uint64, len(values))
        found = (found ^ (found >> np.uint64(29)) ^ bits) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
    return found


def _has_fractions(values: np.ndarray) -> bool:
    some = values[:: max(len(values) // SAMPLE, 1)]
    return some.dtype.kind == "f" and len(np.unique(some[some > np.floor(some)])) > FEWEST_FRACTIONS


def copies(batch: Batch, inputs: np.ndarray | None, outcome: np.ndarray | None) -> np.ndarray | None:
    """An id for each person, if the rows with the very same F, and `fingerprints` of inputs, are one person's.

    People who tie by chance are as often of different groups as those whose F is next to theirs. Copies never are.
    """
    place = joint([batch.stratum, *batch.continuous, *([] if inputs is None else [inputs])])
    size = np.bincount(place)
    if len(place) - len(size) < FEWEST_COPIES * len(place):
        return None
    label = batch.group if batch.chances is None else joint(list(batch.chances))
    labels = label.max() + 1
    cells, cell, count = np.unique(place * labels + label, return_inverse=True, return_counts=True)
    at, tied = cells // labels, size > 1
    share, following = count / size[at], cells.searchsorted(cells + labels).clip(max=len(cells) - 1)
    within = 1 - divide(np.bincount(at, count * (count - 1.0)), size * (size - 1.0))
    between = 1 - np.bincount(at, share * share[following] * (cells[following] == cells + labels))
    by_chance = between[:-1] @ tied[:-1]
    if by_chance < 5 or within @ tied > COPIES_AGREE * by_chance or within[tied].all():
        return None
    if inputs is not None:
        return cell
    # A value that many people share, such as an income of 0, is cut into people of as many rows as the others have.
    most = int(np.quantile(size[tied & (within == 0)], 0.99, method="lower"))
    order, turn = np.lexsort([cell] if outcome is None else [numbered(outcome), cell]), np.empty(len(cell), int)
    turn[order] = np.arange(len(cell)) - np.repeat(count.cumsum() - count, count)
    return joint([cell, turn // most])


def overlap(new: np.ndarray | None, seen: np.ndarray | None) -> bool:
    """By their `fingerprints`, more of the new rows are among those seen than chance would have it (Good-Turing)."""
    if new is None or seen is None:
        return False
    by_chance = 1 - (np.unique(seen, return_counts=True)[1] == 1).sum() / len(seen)
    return bool(np.isin(new, seen).mean() > min(1.5 * by_chance + FEWEST_COPIES, 0.5))
