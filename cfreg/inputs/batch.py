"""Rows of F and S in the form that the estimates and adversaries work on."""

from dataclasses import dataclass

import numpy as np

from ..core import Cells, Shares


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

    def weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weight is None else self.weight

    def share(self) -> np.ndarray | float:
        """Each row's part of the batch: a weighted mean is the sum of `share() * values` over all ranks."""
        return (1.0 if self.weight is None else self.weight) / self.total_weight

    def cells(self, groups: int, strata: int) -> Cells | Shares:
        if self.chances is not None:
            return Shares(self.stratum, self.chances, (groups, strata))
        return Cells(self.group * strata + self.stratum, (groups, strata))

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

    def known(self) -> "Batch":
        """The rows whose labels the schema holds."""
        if not len(self) or np.bitwise_or.reduce(self.group | self.stratum) >= 0:
            return self
        return self.take(np.flatnonzero((self.group | self.stratum) >= 0))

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
