"""Adds up rows that are alike, so that rows and a table of their counts give the same audit."""

from typing import NamedTuple

import numpy as np

from ...data.categories import numbered
from ..constants import EXPANDED_ROWS, FEWEST_EXPANDED
from .design import Design


def expanded(design: Design) -> np.ndarray:
    """The strata that are small enough to get a row for each person."""
    return np.bincount(design.stratum, design.counts) <= max(EXPANDED_ROWS / len(design.strata), FEWEST_EXPANDED)


class Aggregates(NamedTuple):
    design: Design  # sorted by cell
    outcome: np.ndarray  # (outputs, n)
    distinct: np.ndarray | None = None  # (n,) the different outputs that each row stands in for; 0 if it is exact

    @classmethod
    def of(cls, design: Design, outcome: np.ndarray) -> "Aggregates":
        """`outcome` is in the user's order. Rows in clusters cannot be added up."""
        order, people = design.order, design.people
        if design.cluster is not None:
            return cls(design, outcome[:, order])
        aggregate = numbered(design.stratum * len(design.groups) + design.group)
        for key in (people.alike_weights()[order], people.alike_outcomes(outcome)[order]):
            aggregate = (
                numbered(aggregate * (key := numbered(key)).max() + aggregate + key) if np.ptp(key) else aggregate
            )
        outcome, first = outcome[:, order], np.empty(aggregate.max() + 1, int)
        first[aggregate] = np.arange(len(aggregate))
        count, mass = (np.bincount(aggregate, values) for values in (people.counts[order], design.mass))
        weight, values, deviation = mass / count, outcome[:, first], np.zeros(len(first))
        if outcome.dtype != bool:  # from a value of its own, so that equal outputs stay equal to the last bit
            apart = outcome[0] - values[0, aggregate]
            shift = np.bincount(aggregate, design.mass * apart) / mass
            squares = np.square(apart - shift[aggregate]) + people.spread[order]
            values, deviation = values + shift, np.sqrt(np.bincount(aggregate, design.mass * squares) / mass)

        # Two halves, on either side of the mean, have the aggregate's variance.
        lower = np.floor(count / 2) * (deviation > 0)
        counts = np.column_stack([lower, count - lower]).ravel()
        at, small = np.arange(len(counts)) // 2, expanded(design)[design.stratum[first]].repeat(2)
        halves = np.arange(len(counts)).repeat(np.where(small, counts, counts > 0).astype(int))
        at, counted, distinct = at[halves], np.where(small, 1, counts)[halves], None
        values = values[:, at]
        if deviation.any():
            ratio = np.sqrt((count - lower) / np.maximum(lower, 1)) * (lower > 0)
            steps = np.column_stack([-ratio, np.divide(1, ratio, out=0 * ratio, where=ratio > 0)]).ravel()
            values, distinct = values + steps[halves] * deviation[at], counted * (deviation[at] > 0)
        rows = design._replace(
            group=design.group[first[at]],
            stratum=design.stratum[first[at]],
            weight=weight[at],
            counts=None if small.all() else counted,
        )
        return cls(rows, values, distinct)
