"""What the controller asks of a space of functions of F."""

from typing import Any, NamedTuple

import numpy as np

from .._runtime.state import Stateful
from . import constants as c
from .gap import Distance


class Function(NamedTuple):
    """a(F), as coefficients (groups, outputs, coefficients). Its values are cut off at ± `bound`."""

    whole: np.ndarray
    integral: np.ndarray
    bound: np.ndarray  # (1, 1), or (outputs, 1)


class Evidence(NamedTuple):
    """One batch's gap between each group and the rest is `excess / amount`, as coefficients of the space."""

    excess: np.ndarray  # (groups, outputs, coefficients) Σ (S − π) (Ŷ − m), where m = E[Ŷ | F]
    amount: np.ndarray  # Σ π (1 − π)
    steps: int = 1  # the batches that it is the mean of
    tiny: np.ndarray | None = None  # (coefficients,) near 1 for a stratum with too few rows to learn by itself


class Space(Stateful):
    """It also keeps the running gap, and m. Ascending on Ŷ − m cuts the noise, and keeps the sign under a wrong π."""

    dtype: type

    def __init__(self, outputs: int, distance: Distance, rates: bool) -> None:
        """`rates`: the outcomes are 0 or 1. Otherwise they have a variance of 1."""
        self.outputs, self.distance, self.rates = outputs, distance, rates
        self.gaps_count = outputs if distance == "each" else 1
        self.seen = 0.0  # rows behind the running figures. Setting it to 0 starts them afresh

    def resize(self, groups: int, strata: int) -> int:
        """Make room for new groups and strata. Returns the number of coefficients that a function now has."""
        raise NotImplementedError

    def price(self, a: Function, rows: Any) -> tuple[np.ndarray, Any]:
        """Σ over the groups of r a(F), as (outputs, n), and a view of the rows for `measure`."""
        raise NotImplementedError

    def measure(self, view: Any, outcome: np.ndarray, weight: np.ndarray | None, step: int) -> Any:
        """A tuple of sums over the rows, of a size that does not depend on them. Changes no state."""
        raise NotImplementedError

    def learn(self, rows: Any, sums: Any, step: int) -> Evidence | None:
        """None if it is saving this batch up."""
        raise NotImplementedError

    def confine(self, integral: np.ndarray, bound: np.ndarray) -> np.ndarray:
        """Keep the integral from winding up beyond the bound."""
        raise NotImplementedError

    def gaps(self) -> np.ndarray:
        """The metric's gap over recent batches: one, or one for each output. NaN until known."""
        raise NotImplementedError

    def binding(self, a: Function) -> np.ndarray:
        """For each gap, whether a is at its bound anywhere that matters."""
        reached = self._reached(a) >= c.BINDING
        return reached if self.distance == "each" else np.array([reached.any()])

    def _reached(self, a: Function) -> np.ndarray:
        """For each output, the share of rows at whose F some group's a is at its bound."""
        raise NotImplementedError

    def lag(self, rows: Any) -> float:
        """The steps that the running gap is averaged over, in batches like this one."""
        raise NotImplementedError

    def noise(self, marginal: np.ndarray, rows: float | None = None) -> np.ndarray:
        """For each group, the gap from the rest that chance alone would show in this many rows, or the recent ones."""
        raise NotImplementedError

    def own_gaps(self) -> np.ndarray:
        """Each group's gap from the rest, averaged over its own rows."""
        raise NotImplementedError


def limited(values: np.ndarray, bound: Any) -> np.ndarray:
    return np.minimum(np.maximum(values, -bound), bound)  # np.clip costs three times as much on small arrays


def divided(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """For sums over rows: 0 where there were none."""
    return above / np.where(below > 0, below, np.inf)
