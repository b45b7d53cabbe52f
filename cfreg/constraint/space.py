"""What the controller asks of a space of functions of F."""

from typing import Any, NamedTuple

import numpy as np

from ..gaps import Distance, largest_gaps
from ..storage.stateful import Stateful
from . import constants as c
from .pace import Pace

ONE_SIDED = 1.65  # standard errors, which chance exceeds in one run of 20


class Summary(NamedTuple):
    """Sums over places in F, each by its weight. Only places that hold two groups count."""

    distances: np.ndarray  # (gaps,)
    compared: np.ndarray  # (1,)
    adjusted: np.ndarray  # (groups, groups, gaps): the first group's favourable rate, where both are found

    def gaps(self) -> np.ndarray:
        return self.distances / (self.compared[0] or np.nan)

    def highest(self) -> np.ndarray:
        return self.adjusted.max((0, 1), initial=0) / (self.compared[0] or 1)

    def ratios(self) -> np.ndarray:
        """For each gap, the least ratio of two groups' adjusted rates."""
        above, below = self.adjusted, self.adjusted.swapaxes(0, 1)
        ratios = np.where(below > 0, above / np.where(below > 0, below, 1), 1)
        return ratios.min((0, 1), initial=1) * (1 if self.compared[0] else np.nan)


class Chance(NamedTuple):
    """What sampling does to each gap on a set of held-out rows."""

    error: np.ndarray  # (gaps,) its standard error
    bias: np.ndarray  # the gap that a fair model would show. A true gap g shows as about √(g² + bias²)

    def bounds(self, found: Summary) -> tuple[float, float]:
        """The most that the gap may be, and the least that the ratio may be."""
        gaps, room = found.gaps(), ONE_SIDED * self.error
        most = np.maximum(gaps, np.sqrt(np.maximum(gaps**2 - self.bias**2, 0)) + room)
        return float(most.max()), float((found.ratios() - room / np.maximum(found.highest(), 1e-9)).min())


class OutcomeKind(NamedTuple):
    """What kind of outcome is priced."""

    outputs: int = 1
    distance: Distance = "mean"
    rates: bool = True  # they are 0 or 1. Otherwise they have a variance of 1
    favourable: int = 1  # the class, or the value of each output, whose rates make a ratio


class Dual(NamedTuple):
    """The dual variable a(F), as coefficients (groups, outputs, coefficients). Its values are cut off at ± `bound`."""

    whole: np.ndarray
    integral: np.ndarray
    bound: np.ndarray  # (1, 1), or (outputs, 1)


class BatchGap(NamedTuple):
    """One batch's gap between each group and the rest is `excess / amount`, as coefficients of the space."""

    excess: np.ndarray  # (groups, outputs, coefficients) Σ (S − π) (Ŷ − m), where m = E[Ŷ | F]
    amount: np.ndarray  # Σ π (1 − π), in a usual batch
    steps: int  # the batches that it is the mean of
    rows: float  # in each of them
    strata: bool = False  # the coefficients are strata, which can lean on each other


class Space(Stateful):
    """It also keeps the running gap, and m. Ascending on Ŷ − m cuts the noise, and keeps the sign under a wrong π."""

    dtype: type

    def __init__(self, kind: OutcomeKind, pace: Pace) -> None:
        (self.outputs, self.distance, self.rates, self.favourable), self.pace = kind, pace
        self.gaps_count = self.outputs if self.distance == "each" else 1
        self.seen = 0.0  # rows behind the running figures. Setting it to 0 starts them afresh
        self.shifted_at = 0.0  # `seen`, when held-out rows last steered
        self._before: tuple[Any, float] | None = None

    def resize(self, groups: int, strata: int) -> int:
        """Make room for new groups and strata. Returns the number of coefficients that a function now has."""
        raise NotImplementedError

    def price(self, a: Dual, sample: Any) -> tuple[np.ndarray, Any]:
        """Σ over the groups of r a(F), as (outputs, n), and a view of the rows for `measure`."""
        raise NotImplementedError

    def measure(self, view: Any, outcome: np.ndarray, weight: np.ndarray | None, step: int) -> Any:
        """A tuple of sums over the rows, of a size that does not depend on them. Changes no state."""
        raise NotImplementedError

    def learn(self, sample: Any, sums: Any, step: int) -> BatchGap | None:
        """None if it is saving this batch up."""
        raise NotImplementedError

    def confine(self, integral: np.ndarray, bound: np.ndarray) -> np.ndarray:
        """Keep the integral from winding up beyond the bound."""
        raise NotImplementedError

    def summary(self, shifted: bool = False) -> Summary:
        """Of recent batches. `shifted`: as it would be on the held-out rows, if any have steered."""
        raise NotImplementedError

    def hold_out(self, sample: Any, outcome: np.ndarray, steer: bool) -> tuple[Summary, np.ndarray]:
        """The summary of a whole held-out set, and its bias. With `steer`, learn how it differs from recent batches."""
        raise NotImplementedError

    def _summarise(self, rates: np.ndarray, present: np.ndarray, mass: np.ndarray | float) -> Summary:
        """From (groups, outputs, places) and (groups, places)."""
        mass, groups = (present.sum(0) > 1) * mass, len(present)
        if not self.rates:
            adjusted = np.zeros((groups, groups, self.gaps_count))
        else:
            rates = np.minimum(np.maximum(rates, 0), 1)
            good = (
                rates[:, [self.favourable]] if self.distance == "classes" else rates if self.favourable else 1 - rates
            )
            adjusted = np.einsum("gop,hp->gho", good * (present * mass)[:, None], present)
        return Summary((largest_gaps(rates, present, self.distance) * mass).sum(1), mass.sum(keepdims=True), adjusted)

    def binding(self, a: Dual) -> np.ndarray:
        """For each gap, whether a is at its bound anywhere that matters."""
        reached = self._reached(a) >= c.BINDING
        return reached if self.distance == "each" else np.array([reached.any()])

    def by_gap(self, values: np.ndarray) -> np.ndarray:
        """From (..., outputs) to the largest for each gap."""
        values = values.reshape(-1, self.outputs).max(0, initial=0)
        return values if self.distance == "each" else values.max(keepdims=True)

    def average(self, functions: np.ndarray) -> np.ndarray:
        """Their mean over the rows, as (groups, outputs)."""
        raise NotImplementedError

    def sides(self, a: Dual) -> np.ndarray:
        """The mean over the rows of a's positive part and of its negative part, as (2, groups, outputs)."""
        raise NotImplementedError

    def shared_gap(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's recent signed gap from the rest over all F, and its standard error, as (groups, outputs)."""
        raise NotImplementedError

    def _kept(self, rows: float, longest: float) -> float:
        """The share of a running sum that stays when so many rows come."""
        memory = self.pace.memory
        earlier = memory and min(max(memory * self.seen, min(self.seen, c.FULL_BATCH)), longest)
        return earlier / (earlier + rows)

    def _blended(self, old: Any, new: Any, lag: float) -> Any:
        """Held-out rows meet today's model, and recent batches that of `lag` rows ago. So their difference holds the
        model's own movement too, and steering by all of it would swing. It is averaged over as many rows.
        """
        if self.seen != self.shifted_at:  # otherwise the same pass has brought more rows
            elapsed = self.seen - self.shifted_at if self.shifted_at and self.pace.memory else -1.0
            self._before, self.shifted_at = (old, lag / (lag + elapsed)) if elapsed > 0 else None, self.seen
        return new if self._before is None else new + self._before[1] * (self._before[0] - new)

    def variance(self) -> np.ndarray:
        """Of each output given F."""
        raise NotImplementedError

    def explained(self) -> np.ndarray:
        """Each output's variance along F."""
        raise NotImplementedError

    def _reached(self, a: Dual) -> np.ndarray:
        """For each output, the share of rows at whose F some group's a is at its bound."""
        raise NotImplementedError

    def lag(self, sample: Any) -> float:
        """The steps that the running gap is averaged over, in batches like this one."""
        raise NotImplementedError

    def noise(self, marginal: np.ndarray, rows: float | None = None) -> np.ndarray:
        """(groups, outputs): the gap from the rest that chance alone would show in so many rows, or the recent ones."""
        raise NotImplementedError

    def own_gaps(self) -> np.ndarray:
        """Each group's gap from the rest, averaged over its own rows."""
        raise NotImplementedError


def limited(values: np.ndarray, bound: Any) -> np.ndarray:
    return np.minimum(np.maximum(values, -bound), bound)  # np.clip costs three times as much on small arrays


def both_sides(values: np.ndarray) -> np.ndarray:
    """The positive part and the negative part, along a new first axis."""
    return np.maximum([values, -values], 0)


def divided(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """For sums over rows: 0 where there were none."""
    return above / np.where(below > 0, below, np.inf)
