"""The bands into which a quantity is cut. They are its groups in training, in a certificate and in an audit."""

import math
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from .spelling import text_array

Unit = Literal["number", "date", "duration"]  # Dates and durations are held in days.

BANDS = 10  # Trees that are level between five bands can still turn sharply within them.
NARROWEST = 0.5 / BANDS  # The least share of the people in a band. Ties could otherwise leave a sliver.
ROUNDING = 0.002  # The share of the people whom a cut may move across, to become a rounder number.
_DAY = np.timedelta64(1, "D")


class Bands(NamedTuple):
    cuts: tuple[float, ...]  # Ascending. Each belongs to the band above it.
    unit: Unit
    whole: bool  # The values are whole numbers or days, so a band can be named by its last.

    @classmethod
    def of(cls, values: np.ndarray, people: np.ndarray | None, unit: Unit, cuts: tuple[float, ...] = ()) -> "Bands":
        """The tenths of some values, as nearly as their ties allow, unless `cuts` are given."""
        return cls(cuts or _tenths(values, people), unit, bool((values % 1 == 0).all()))

    def numbers(self, values: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.cuts, values, "right")

    def names(self) -> np.ndarray:
        starts = [math.ceil(cut) if self.whole else cut for cut in self.cuts]
        low, high = ("before", "or later") if self.unit == "date" else ("under", "or more")
        names = [f"{low} {self._written(starts[0])}"]
        for start, end in pairwise(starts):
            last = self._written(end - 1) if self.whole else f"{low} {self._written(end)}"
            names.append(last if last == self._written(start) else f"{self._written(start)} to {last}")
        return text_array([*names, f"{self._written(starts[-1])} {high}"])

    def _written(self, value: float) -> str:
        if self.unit == "date":
            return str(np.datetime_as_string(self.original(value), "auto"))
        return f"{value:{',' if abs(value) >= 1e4 else ''}.15g}{' days' * (self.unit == 'duration')}"

    def original(self, value: float) -> Any:
        """As the user's column holds it."""
        if self.unit == "number":
            return value
        duration = np.timedelta64(round(value * 86_400_000), "ms")
        return duration if self.unit == "duration" else np.datetime64(0, "ms") + duration

    def require_people(self, values: np.ndarray, title: str) -> None:
        if not self.cuts:
            raise ValueError(f"{title} is a constant, so there is nobody to compare.")
        if empty := np.setdiff1d(np.arange(len(self.cuts) + 1), self.numbers(values)).tolist():
            bounds = " and ".join(map(self._written, self.cuts[max(empty[0] - 1, 0) : empty[0] + 1]))
            band = "under" if not empty[0] else "from" if empty[0] == len(self.cuts) else "between"
            raise ValueError(
                f"{title} has an empty band: nobody is {band} {bounds}. Its values run from "
                f"{self._written(values.min())} to {self._written(values.max())}, so change its cuts."
            )


def in_days(values: np.ndarray) -> tuple[np.ndarray, Unit]:
    """Numbers as floats, and dates and durations as days."""
    if values.dtype.kind == "M":
        return (values - np.datetime64(0, "s")) / _DAY, "date"
    if values.dtype.kind == "m":
        return values / _DAY, "duration"
    wide = values.astype(np.float64)
    if values.dtype == np.float32:  # By its digits, so that 0.7 is not just under a cut at 0.7.
        scale = 10.0 ** np.clip(6 - np.floor(np.log10(np.abs(wide) + 1e-300)), 0, 300)
        rounded = np.rint(wide * scale) / scale
        wide = np.where(rounded.astype(np.float32) == values, rounded, wide)
    return wide, "number"


def _tenths(values: np.ndarray, people: np.ndarray | None) -> tuple[float, ...]:
    distinct, inverse = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        return ()
    below = np.r_[0, (through := np.bincount(inverse, people).cumsum()) / through[-1]]
    inner, chosen = below[1:-1], [0]
    for at in 1 + ((inner[1:] + inner[:-1]) / 2).searchsorted(np.arange(1, BANDS) / BANDS):
        if min(below[at] - below[chosen[-1]], 1 - below[at]) >= NARROWEST:
            chosen.append(at)
    places = chosen[1:] or [1 + np.abs(inner - 0.5).argmin()]
    return tuple(_rounded(distinct, below, at) for at in places)


def _rounded(distinct: np.ndarray, below: np.ndarray, at: int) -> float:
    """A short number is easier to read, and is not one person's own value."""
    for digits in range(1, 17):
        place = distinct.searchsorted(cut := float(f"{distinct[at]:.{digits}g}"))
        if 0 < place < len(distinct) and abs(below[place] - below[at]) <= ROUNDING:
            return cut
    return float(distinct[at])
