"""The audited rows apart from their outcome, in an order that their content alone decides."""

from typing import Any, NamedTuple

import numpy as np

from ...data import Reading
from ...data.anonymity import people_at
from ...data.categories import joint, numbered
from ...gaps import divide
from ..constants import UNSEEN_CLUSTER
from .people import People


class Design(NamedTuple):
    """Folds and shuffles are random, so sorting by content is what keeps a report the same in any order and coding."""

    order: np.ndarray  # (n,) where each of these rows stood
    group: np.ndarray  # (n,)
    stratum: np.ndarray  # (n,) ascending
    continuous: np.ndarray  # (columns, n)
    weight: np.ndarray  # (n,) of each person, with a mean of 1
    cluster: np.ndarray | None  # (n,) numbered from 0; None if every row is independent
    groups: np.ndarray  # the schema's number for each group
    strata: np.ndarray  # and for each stratum
    members: np.ndarray  # (strata, columns): the levels that make up each stratum
    seed: int
    chances: np.ndarray | None  # (groups, n) if S is only probable. Then `group` is just the likeliest
    people: People  # behind all the user's rows, in that order
    counts: np.ndarray | None  # (n,) that each of these rows stands for; None for one each

    @classmethod
    def of(cls, reading: Reading, attribute: str, seed: int, ties: np.ndarray) -> "Design":
        """Of the rows whose group is known. `ties`, an outcome of everyone, orders rows that are alike."""
        (schema, batch), cluster = reading.encoded[attribute], reading.person_in(attribute)
        people, known = People.of(reading.rows), reading.cohort.known(attribute)
        n, shape = len(batch.group), (schema.groups.size, schema.strata.size)
        weight = np.ones(n) if batch.weight is None else batch.weight / batch.weight.max()
        # Whole numbers, so that no rounding depends on the order of the sums.
        count = None if (people.counts == 1).all() else people.counts[known]
        traits = [numbered(c) for c in (*batch.continuous, people.alike_weights()[known]) if np.ptp(c)]
        traits += [] if batch.chances is None else [numbered(batch.chances.max(0).round(9))]
        traits += [numbered(people.alike_outcomes(ties)[known])]
        cell = batch.group * shape[1] + batch.stratum
        counted = [*traits, None] if count is None else [trait * count for trait in (*traits, 1)]
        sums = np.array([np.bincount(cell, trait, shape[0] * shape[1]).reshape(shape) for trait in counted])
        groups = np.lexsort([*np.square(sums).sum(2), *sums.sum(2)])
        strata = np.lexsort(sums[:, groups].reshape(-1, shape[1]))
        group, stratum = np.argsort(groups)[batch.group], np.argsort(strata)[batch.stratum]
        keys = [*traits[::-1], stratum * shape[0] + group]
        if cluster is not None and (cluster := numbered(cluster)).max() == n - 1:
            cluster = None
        if cluster is not None:
            keys = [cluster, _signatures(keys, cluster)[cluster], *keys]
        order = np.lexsort(keys)
        return cls(
            known[order],
            group[order],
            stratum[order],
            batch.continuous[:, order],
            weight[order] / np.average(weight, weights=count),
            None if cluster is None else numbered_as_they_come(cluster[order]),
            groups,
            strata,
            schema.strata.members[strata],
            seed,
            None if batch.chances is None else batch.chances[groups][:, order],
            people,
            None if count is None else count[order],
        )

    def take(self, rows: np.ndarray) -> "Design":
        """The rows of a mask, in this order."""
        names = "order", "group", "stratum", "continuous", "weight", "cluster", "chances", "counts"
        return self._replace(**{name: own[..., rows] for name in names if (own := getattr(self, name)) is not None})

    def counted(self, values: Any) -> np.ndarray:
        """Each row's values, summed over its people."""
        return values * (np.ones(len(self.group)) if self.counts is None else self.counts)

    @property
    def mass(self) -> np.ndarray:
        return self.counted(self.weight)

    def membership(self) -> np.ndarray:
        """(groups, n): an indicator for each group, or its chance."""
        return self.group == np.arange(len(self.groups))[:, None] if self.chances is None else self.chances

    def totals(self, values: Any) -> np.ndarray:
        """Each group's sum of (n,) values over its people. With chances, the values may differ by group too."""
        values = self.counted(values)
        return (
            np.bincount(self.group, values, len(self.groups))
            if self.chances is None
            else (self.chances * values).sum(1)
        )

    def table(self, values: np.ndarray, place: np.ndarray, places: int) -> np.ndarray:
        """The same at each row's place, (groups, places)."""
        values = self.counted(values)
        if self.chances is not None:
            return np.array([np.bincount(place, chance * values, places) for chance in self.chances])
        return np.bincount(self.group * places + place, values, len(self.groups) * places).reshape(-1, places)

    def means(self, outcome: np.ndarray) -> np.ndarray:
        """(groups, outputs), for groups that are known."""
        return np.transpose(
            [divide(self.totals(self.weight * row), self.totals(self.weight), np.nan) for row in outcome]
        )

    def generator(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, so that no result depends on what was computed before it."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    def people_in(self, place: np.ndarray, places: int) -> np.ndarray:
        """(groups, places): the people in each cell. A cluster is one person."""
        if self.cluster is None:
            return self.table(np.ones(len(place)), place, places)
        return people_at(self.group * places + place, self.cluster, len(self.groups) * places).reshape(-1, places)

    def independent_rows(self) -> np.ndarray:
        """Each group's rows. Where they lie in clusters, it is Kish's effective number of those."""
        if self.cluster is None:
            return np.bincount(self.group, self.counts, len(self.groups)).astype(np.int64)
        group, _, share = self._units()
        return np.rint(1 / np.bincount(group, np.square(share)).clip(1e-300)).astype(np.int64)

    def _units(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For one cluster's rows in one group: that group, each row's unit, and the unit's share of the group."""
        assert self.cluster is not None
        units, unit = np.unique(self.cluster * len(self.groups) + self.group, return_inverse=True)
        share = np.bincount(unit, self.weight / np.bincount(self.group, self.weight)[self.group])
        return units % len(self.groups), unit, share

    def unseen_cluster(self, outcome: np.ndarray) -> np.ndarray:
        """(groups, outputs): how far a cluster that is larger than any in the sample could move each rate.

        Where sizes are uneven, a sample often lacks the population's largest clusters, and then shows too little spread
        as well. Where they are even, or the clusters do not differ beyond their rows' noise, this is 0.
        """
        (group, unit, share), groups = self._units(), len(self.groups)
        cell = self.group * len(self.strata) + self.stratum
        largest, variance = np.zeros(groups), []
        np.maximum.at(largest, group, share)
        for values in outcome:
            mean = divide(np.bincount(cell, self.weight * values), np.bincount(cell, self.weight))
            residual = self.weight * (values - mean[cell]) / np.bincount(self.group, self.weight)[self.group]
            of_clusters = np.bincount(group, np.square(np.bincount(unit, residual)), groups)
            excess = of_clusters - np.bincount(self.group, np.square(residual), groups)
            variance.append(divide(excess.clip(0), np.bincount(group, np.square(share), groups)))
        beyond = largest - divide(1, np.bincount(group, minlength=groups))
        return UNSEEN_CLUSTER * beyond[:, None] * np.sqrt(np.transpose(variance))

    def folds(self, cell: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
        """A fold for each row. A cluster stays whole, and goes by the cell of its first row."""
        if self.cluster is None:
            return stratified_folds(cell, count, generator)
        return stratified_folds(cell[np.unique(self.cluster, return_index=True)[1]], count, generator)[self.cluster]


def numbered_as_they_come(values: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _signatures(keys: list[np.ndarray], cluster: np.ndarray) -> np.ndarray:
    """A number for each cluster that follows from the content of its rows, whatever its id."""
    return np.bincount(cluster, np.random.default_rng(0).integers(2**32, size=len(cluster))[joint(keys)])


def stratified_folds(cell: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Folds assigned in turn within each cell from fold 0, so that small cells meet in the same folds."""
    order = np.argsort(cell + generator.random(len(cell)))
    sizes = np.bincount(cell)
    fold = np.empty(len(cell), np.int8)
    fold[order] = (np.arange(len(cell)) - np.repeat(sizes.cumsum() - sizes, sizes)) % count
    return fold
