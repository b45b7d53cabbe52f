"""The one reading of a whole set of rows. Whatever splits rows, counts people or names a rate asks it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, product
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .anonymity import may_show, one_each, people_at
from .bands import Bands
from .batch import Batch
from .categories import numbered
from .columns import Cohort, Column, Rows, read_each
from .containers import Indicated, stand_in
from .copies import copies, fingerprints
from .each import attributes, described
from .labels import joined, position
from .schema import Declared, Schema, encode_all
from .spelling import folded

_COPIES = (
    "Rows with the very same {} and group were taken to be copies of one person, as a join makes. If they are not, "
    "pass each person's id as cluster=."
)


@dataclass(frozen=True, eq=False)
class Reading:
    """What the user's arguments mean. It never changes: each method gives another reading."""

    cohort: Cohort  # F, the groups, the weights, and the other columns of the call, such as the truth
    declared: Declared  # The kinds of F's columns.
    person: np.ndarray | None = None  # An id for each row, from 0. It is None where each row is a person of its own.
    favourable: Any = None  # The good decision. If none is named, a ratio must hold for both.
    reference: Mapping[str, Any] = field(default_factory=dict)  # The group to compare with, by attribute.
    notes: tuple[str, ...] = ()  # How the rows were read, where the user may not expect it.
    doubts: tuple[str, ...] = ()  # Why these rows are no evidence of fairness.
    left_out: Mapping[str, list[Any]] = field(default_factory=dict)  # Groups that were too small, by attribute.

    @classmethod
    def of(
        cls,
        arguments: Mapping[str, Any],
        declared: Declared,
        *,
        x: Any = None,
        favourable: Any = None,
        reference: Any = None,
    ) -> "Reading":
        """`arguments` holds `f`, `s`, and any of `sample_weight`, `cluster`, `count`, `y` and the model's outputs.

        `x` is the model's inputs. They are checked to be of the same rows, and show which rows are copies.
        """
        given = {name: data for name, data in arguments.items() if data is not None or name in ("y_pred", "f", "s")}
        weight, inputs = given.pop("sample_weight", None), {} if x is None else {"x": stand_in(x)}
        cohort = read_each(inputs | given, weight, probable=True, gaps=["y"])
        cohort.require_groups()
        columns, parts = cohort.everyone.columns, [rows.columns["f"] for rows in cohort.attributes.values()]
        columns.pop("x", None)
        for own in (own for own in zip(*parts, strict=True) if not any(column.there().any() for column in own)):
            raise ValueError(f"{own[0].title} is missing in every row, as after a failed join. Fill it in, or drop it.")
        labels = {at for at in range(len(parts[0])) if all(_is_label(f[at]) for f in parts)}
        declared = declared.with_categories(parts[0], labels - declared.quantities(parts[0]))
        references = _references(reference, list(cohort.attributes))
        found = cls(cohort, declared, None, favourable, references)
        for name, own in attributes(arguments["s"]).items():
            if isinstance(own, Indicated) and own.reference in found.groups(name):
                references.setdefault(name, own.reference)
        for name, wanted in references.items():
            groups = found.encoded[name][0].groups.labels()
            references[name] = joined(groups)[position("reference", wanted, joined(groups), described(name), groups)]
        if cluster := columns.pop("cluster", None):
            if len(cluster) > 1:
                raise ValueError(f"cluster must be one id per row, but has {len(cluster)} columns.")
            return replace(found, person=numbered(cluster[0].values))
        return found if "count" in columns else found._with_copies(None if x is None else fingerprints(x))

    def _with_copies(self, inputs: np.ndarray | None) -> "Reading":
        """Rows are one person's if any attribute shows them to be copies, by their F or by their F and inputs."""
        keys: dict[str, Any] = {"F": None} if "continuous" in self.declared.kinds(self.fair_columns) else {}
        keys |= {} if inputs is None else {"inputs, F": inputs[self.rows.positions]}
        size, outcome, links, found_by = self.rows.size, self.rows.columns.get("y_pred"), [], ""
        for name, (what, key) in product(self.cohort.attributes, keys.items()):
            batch, known = self.encoded[name][1], self.cohort.known(name)
            ids = copies(batch, None if key is None else key[known], outcome[0].values[known] if outcome else None)
            if ids is not None:
                links.append(_to_first(known, ids))
                found_by = found_by or what
                if key is not None:  # Copies whose group is unknown are copies too.
                    links.append(_to_first(unknown := np.delete(np.arange(size), known), numbered(key[unknown])))
        if not links:
            return self
        ends = np.hstack(links)
        person = connected_components(coo_array((np.ones(ends.shape[1], bool), ends), (size, size)), directed=False)[1]
        return replace(self, person=person.astype(np.int64), notes=(*self.notes, _COPIES.format(found_by)))

    @property
    def rows(self) -> Rows:
        """Everyone, whether or not their group is known."""
        return self.cohort.everyone

    @property
    def fair_columns(self) -> list[Column]:
        """F, in the rows of the first attribute."""
        return next(iter(self.cohort.attributes.values())).columns["f"]

    @cached_property
    def encoded(self) -> dict[str, tuple[Schema, Batch]]:
        self.cohort.require_groups(" in some of the rows that were set apart")
        return {name: encode_all(rows, self.declared) for name, rows in self.cohort.attributes.items()}

    def groups(self, attribute: str) -> list[Any]:
        return joined(self.encoded[attribute][0].groups.labels())

    def bands(self, attribute: str) -> Bands | None:
        """Those of an attribute that is a quantity."""
        return self.cohort.attributes[attribute].columns["s"][0].bands if attribute in self.cohort.attributes else None

    def reference_in(self, attribute: str, groups: list[tuple[Any, ...]]) -> int | None:
        """Where the attribute's reference stands among a schema's groups, if one was named and it is there."""
        if (wanted := self.reference.get(attribute)) is None:
            return None
        labels = joined(groups)
        found = [at for at, label in enumerate(labels) if folded(str(label)) == folded(str(wanted))]
        return labels.index(wanted) if wanted in labels else next(iter(found), None)

    def person_in(self, attribute: str) -> np.ndarray | None:
        """The ids of the rows whose group is known."""
        return None if self.person is None else self.person[self.cohort.known(attribute)]

    def with_categories(self, positions: Iterable[int], note: str) -> "Reading":
        declared = self.declared.with_categories(self.fair_columns, positions)
        return replace(self, declared=declared, notes=(*self.notes, note))

    def with_columns(self, **columns: list[Column]) -> "Reading":
        everyone = self.rows._replace(columns=self.rows.columns | columns)
        return replace(self, cohort=self.cohort._replace(everyone=everyone))

    def take(self, rows: np.ndarray) -> "Reading":
        """The rows of a mask."""
        if rows.all():
            return self
        person = None if self.person is None else numbered(self.person[rows])
        return replace(self, cohort=self.cohort.take(np.flatnonzero(rows)), person=person)

    def sampled(self, most: float, seed: int) -> "Reading":
        """A random choice of at most so many rows."""
        return self.take(np.random.default_rng(seed % 2**64).permutation(self.rows.size) < most)

    def drawn(self, share: float, generator: np.random.Generator, classes: np.ndarray | None = None) -> np.ndarray:
        """A mask of the rows of a random share of the people. It takes that share of each class, but never its last."""
        first = one_each(self.person, self.rows.size)
        classes = np.zeros(len(first)) if classes is None else classes[first]
        order = np.lexsort([generator.random(len(first)), classes])
        taken = np.diff(np.floor(share * np.arange(len(first) + 1))) > 0
        taken[np.unique(classes[order], return_index=True)[1]] = False
        return taken[order.argsort()][slice(None) if self.person is None else self.person]

    def with_their_people(self, rows: np.ndarray) -> np.ndarray:
        """A mask of rows, widened to all the rows of the same people."""
        return rows if self.person is None else np.isin(self.person, self.person[rows])

    def to_show(self) -> "Reading":
        """Without the groups that are too small to be shown, and without a group's true labels if it has too few."""
        found = self._without_small_groups(by_person=True)
        truth = found.rows.columns.get("y", [])
        kept = [column.there() for column in truth]
        for there, name in product(kept, found.encoded):
            there &= ~found._small(name, there)[0]
        if all((there == column.there()).all() for there, column in zip(kept, truth, strict=True)):
            return found
        y = [column.take(there).spread(there) for there, column in zip(kept, truth, strict=True)]
        return found.with_columns(y=y if all(map(np.any, kept)) else []).to_show()

    def to_fit(self) -> "Reading":
        """Without the groups of a few rows, whose gaps are noise, as long as that leaves each attribute two."""
        found = self._without_small_groups(by_person=False)
        return found if all(batch.comparable(schema.groups.size) for schema, batch in found.encoded.values()) else self

    def _small(self, attribute: str, among: Any = slice(None), by_person: bool = True) -> tuple[np.ndarray, list[Any]]:
        """The rows of the groups that have too few people `among` some rows, and those groups.

        Those whose group is unknown count as one more group, since totals would give their figures too. With
        Probabilities, a group's people are counted by their chances, and its rows are those where it is the likeliest.
        """
        (schema, batch), known = self.encoded[attribute], self.cohort.known(attribute)
        group, size, count = np.zeros(self.rows.size, np.int64), schema.groups.size + 1, self.rows.columns.get("count")
        group[known] = 1 + batch.group
        if count:
            people = np.bincount(group[among], count[0].values[among], size)
        else:
            people = people_at(
                group[among], self.person[among] if by_person and self.person is not None else None, size
            )
        if batch.chances is not None:
            counted = np.zeros(self.rows.size)
            counted[among] = count[0].values[among] if count else 1
            people = np.r_[people[0], batch.chances @ counted[known] * people[1:].sum() / max(counted[known].sum(), 1)]
        few = ~may_show(people)
        return few[group], [] if schema.probable else list(compress(self.groups(attribute), few[1:]))

    def _without_small_groups(self, by_person: bool) -> "Reading":
        """Unless an attribute would have nobody."""
        small, left_out = np.zeros(self.rows.size, bool), dict(self.left_out)
        for name in self.encoded:
            rows, groups = self._small(name, by_person=by_person)
            small, left_out[name] = small | rows, [*left_out.get(name, ()), *groups]
        if not small.any() or any(small[self.cohort.known(name)].all() for name in self.encoded):
            return self
        return replace(self.take(~small), left_out=left_out)._without_small_groups(by_person)

    def standing_for(self, others: "list[Reading]") -> "Reading":
        """These rows as evidence about other rows too. Any group of those that they lack counts as too small."""
        lacking = {}
        for name in self.encoded:
            theirs = {folded(str(group)): group for other in others for group in other.groups(name)}
            ours = {folded(str(group)) for group in self.groups(name)}
            lacking[name] = [group for key, group in theirs.items() if key not in ours]
        return replace(self, left_out=lacking) if any(lacking.values()) else self


def _to_first(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Each row beside the first that has its id."""
    return np.array([rows, rows[one_each(ids, 0)][ids]])


def _is_label(column: Column) -> bool:
    """With all rows in view, a float column of two whole values is plainly a label."""
    if not column.floats or not column.whole():
        return False
    values = column.values[column.there()]
    return not len(values) or bool(np.isin(values, (values.min(), values.max())).all())


def _references(reference: Any, names: list[str]) -> dict[str, Any]:
    found = {} if reference is None else {"": reference} if names == [""] else reference
    if not isinstance(found, Mapping) or not set(map(str, found)) <= set(names):
        raise ValueError(f"reference must be a dict from some of {names} to their groups, but is {reference!r}.")
    return {str(name): group for name, group in found.items() if group is not None}
