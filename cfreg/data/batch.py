"""Rows of F and S in the form that the estimates and adversaries work on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..gaps import CellIndex, SoftIndex
from .categories import Categories
from .columns import Rows


class Labelled(Protocol):
    """What a batch needs of the schema that encoded it."""

    @property
    def strata(self) -> Categories: ...

    @property
    def groups(self) -> Categories: ...


@dataclass(slots=True)
class Batch:
    """Encoded rows, on the host. Under torch.distributed the arrays are this rank's and the totals everyone's."""

    group: np.ndarray  # (n,) the number of each row's group
    stratum: np.ndarray  # (n,) the number of each row's combination of categorical columns
    continuous: np.ndarray  # (columns, n) float64, in the user's units
    weight: np.ndarray | None = None  # (n,) positive; None for all 1
    keep: np.ndarray | None = None  # where these rows stood in the call; None for all
    total_rows: float = 0.0
    total_weight: float = 0.0
    chances: np.ndarray | None = None  # (groups, n) if S is only probable. Then `group` is just the likeliest

    def __len__(self) -> int:
        return len(self.group)

    @property
    def positions(self) -> np.ndarray:
        return np.arange(len(self)) if self.keep is None else self.keep

    def weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weight is None else self.weight

    def share(self) -> np.ndarray | float:
        """Each row's part of the batch: a weighted mean is the sum of `share() * values` over all ranks."""
        return (1.0 if self.weight is None else self.weight) / self.total_weight

    def cells(self, groups: int, strata: int) -> CellIndex | SoftIndex:
        if self.chances is not None:
            return SoftIndex(self.stratum, self.chances, (groups, strata))
        return CellIndex(self.group * strata + self.stratum, (groups, strata))

    def membership(self, groups: int) -> np.ndarray:
        """S as one indicator or probability per group, (groups, n)."""
        if self.chances is not None:
            return self.chances.astype(np.float32)
        return (self.group == np.arange(groups)[:, None]).astype(np.float32)

    def totals(self, groups: int) -> np.ndarray:
        """The weight of each group."""
        if self.chances is not None:
            return (self.chances * self.weights()).sum(1)
        return np.bincount(self.group, self.weight, groups).astype(np.float64, copy=False)

    def comparable(self, groups: int) -> bool:
        """It holds two groups or more."""
        return bool((self.totals(groups) > 0).sum() >= 2)

    def dealt(self, count: int) -> "list[Batch]":
        """The rows in so many alike parts, whatever their order."""
        order = np.lexsort([self.group, self.stratum, *self.continuous])
        return [self.take(order[start::count]) for start in range(count)]

    def counted(self) -> "Batch":
        """Set the totals to those of the rows at hand."""
        self.total_rows = len(self)
        self.total_weight = len(self) if self.weight is None else float(self.weight.sum())
        return self

    def take(self, rows: np.ndarray) -> "Batch":
        weight = None if self.weight is None else self.weight[rows]
        keep = rows if self.keep is None else self.keep[rows]
        part = Batch(self.group[rows], self.stratum[rows], self.continuous[:, rows], weight, keep)
        part.chances = None if self.chances is None else self.chances[:, rows]
        return part.counted()

    def familiar(self, schema: Labelled) -> "Batch":
        """The rows whose labels are the schema's. Others are numbered -1, or by a later schema after its own."""
        groups, strata = schema.groups.size, schema.strata.size
        known = ((self.group | self.stratum) >= 0) & (self.group < groups) & (self.stratum < strata)
        return self if known.all() else self.take(np.flatnonzero(known))

    @staticmethod
    def join(batches: "list[Batch]") -> "Batch":
        chances = [batch.chances for batch in batches if batch.chances is not None]
        return Batch(
            np.concatenate([batch.group for batch in batches]),
            np.concatenate([batch.stratum for batch in batches]),
            np.concatenate([batch.continuous for batch in batches], axis=1),
            None if all(b.weight is None for b in batches) else np.concatenate([b.weights() for b in batches]),
            total_rows=sum(batch.total_rows for batch in batches),
            total_weight=sum(batch.total_weight for batch in batches),
            chances=np.concatenate(chances, axis=1) if chances else None,
        )


@dataclass(slots=True)
class Batches:
    """One call's rows, encoded for each attribute that has any. A part's `keep` says which rows it holds."""

    parts: dict[str, Batch]  # in the same order on every rank
    size: int
    weight: np.ndarray | None  # (size,), and may be 0
    total_rows: float  # of all ranks, without those of weight 0
    total_weight: float  # of all ranks

    def share(self) -> np.ndarray | float:
        return (1.0 if self.weight is None else self.weight) / self.total_weight

    def take(self, rows: np.ndarray) -> "Batches":
        parts = {}
        for name, batch in self.parts.items():
            if batch.keep is None and len(rows):
                parts[name] = replace(batch.take(rows), keep=None)
            elif (
                batch.keep is not None
                and len(batch)
                and (there := batch.keep.take(at := batch.keep.searchsorted(rows), mode="clip") == rows).any()
            ):
                parts[name] = replace(batch.take(at[there]), keep=np.flatnonzero(there))
        weight = None if self.weight is None else self.weight[rows]
        return Batches.counted(parts, len(rows), weight)

    def familiar(self, schemas: Mapping[str, Labelled]) -> "Batches":
        """With only the rows, in each part, whose labels its schema holds. It is this very object if they all are."""
        parts = {name: batch.familiar(schemas[name]) for name, batch in self.parts.items() if name in schemas}
        if all(parts.get(name) is batch for name, batch in self.parts.items()):
            return self
        return replace(self, parts={name: batch for name, batch in parts.items() if len(batch)})

    @staticmethod
    def join(calls: "list[Batches]") -> "Batches":
        starts, parts = np.cumsum([0, *(call.size for call in calls)]), {}
        for name in sorted({name for call in calls for name in call.parts}):
            found = [
                (start, call.parts[name]) for start, call in zip(starts, calls, strict=False) if name in call.parts
            ]
            keep = np.concatenate([start + b.positions for start, b in found])
            parts[name] = replace(Batch.join([b for _, b in found]), keep=None if len(keep) == starts[-1] else keep)
        weight = None
        if any(call.weight is not None for call in calls):
            weight = np.concatenate([np.ones(call.size) if call.weight is None else call.weight for call in calls])
        return Batches(
            parts,
            int(starts[-1]),
            weight,
            *map(sum, zip(*((c.total_rows, c.total_weight) for c in calls), strict=True)),
        )

    @classmethod
    def of(cls, parts: dict[str, Batch], everyone: Rows) -> "Batches":
        weight, size = everyone.weight, everyone.given
        if everyone.keep is not None:
            weight = np.zeros(size)
            weight[everyone.keep] = 1 if everyone.weight is None else everyone.weight
        return cls.counted(dict(sorted(parts.items())), size, weight)

    @classmethod
    def counted(cls, parts: dict[str, Batch], size: int, weight: np.ndarray | None) -> "Batches":
        """With the totals of the rows at hand."""
        if weight is None:
            return cls(parts, size, None, size, size)
        return cls(parts, size, weight, int(np.count_nonzero(weight)), float(weight.sum()))
