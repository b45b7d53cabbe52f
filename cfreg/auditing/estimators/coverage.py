"""How much of each group is found at the same F as each other group."""

from typing import NamedTuple

import numpy as np

from ...data.anonymity import one_each
from ...data.categories import joint
from ...gaps import divide
from ...storage.records import recorded
from .design import Design


@recorded
class Coverage(NamedTuple):
    """Entry [g, h] is about g's rows at whose F h is found too. Groups are in the schema's order."""

    share: np.ndarray  # of g's weight. On the diagonal, the share that meets any other group
    expected: np.ndarray  # the same if groups were dealt to the strata at random: a rare group misses some by chance
    rows: np.ndarray  # their number, counting a cluster once. On the diagonal, all of g's
    overall: float  # the share of everyone who meets another group

    @classmethod
    def of(cls, design: Design, found: np.ndarray, place: np.ndarray) -> "Coverage":
        """`found` is (groups, places), and `place` is each row's."""
        found, ones = found & (found.sum(0) > 1), np.ones(len(place))
        mass, count = (design.table(values, place, found.shape[1]) for values in (design.weight, ones))
        people = count
        if design.cluster is not None:
            first = np.bincount(one_each(joint([design.cluster, design.group]), 0), minlength=len(place))
            people = design.table(first, place, found.shape[1])
        inside, rows = (mass * found) @ found.T, (people * found) @ found.T
        outside = mass @ ~found.T + (mass * ~found) @ found.T  # summed apart, so that a full share is exactly 1
        share = divide(inside, inside + outside)
        np.fill_diagonal(rows, people.sum(1))
        mass = design.table(design.weight, design.stratum, len(design.strata))
        met = 1 - (1 - count.sum(1, keepdims=True) / count.sum()) ** (np.bincount(design.stratum, design.counts) - 1)
        expected, order = divide(mass @ met.T, mass.sum(1, keepdims=True)), np.argsort(design.groups)
        overall = float(np.average(found.any(0)[place], weights=design.mass))
        return cls(share[order][:, order], expected[order][:, order], rows[order][:, order], overall)

    def thin(self, least: float) -> np.ndarray:
        """The pairs that leave out more than 1 − `least` of a group, beyond what chance does."""
        return (self.share < self.expected - (1 - least) - 1e-12) & ~np.eye(len(self.share), dtype=bool)
