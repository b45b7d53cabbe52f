"""Cuts a quantity into bands as its batches arrive. The rest of a loop sees only the bands' numbers."""

from typing import Any, NamedTuple

import numpy as np

from ..constraint import Processes
from ..data import read_each
from ..data.bands import Bands, Unit
from ..data.containers import split
from ..data.each import attributes, described
from ..data.quantity import Quantity, quantities, replaced

POINTS = 256  # The values that stand for all that were seen. A tenth is then placed to a fifth of a percent.
EAGER_ROWS, LAZY_EVERY = 5_000, 50  # The rows after which the tenths are known, and the steps between counts then.


class Histogram(NamedTuple):
    """What has been seen of one quantity."""

    values: np.ndarray
    rows: np.ndarray  # At or around each value.
    given: tuple[float, ...]  # The user's cuts, if there are any.
    bands: Bands

    @classmethod
    def of(cls, values: np.ndarray, rows: np.ndarray, given: tuple[float, ...], unit: Unit) -> "Histogram":
        values, inverse = np.unique(values, return_inverse=True)
        rows = np.bincount(inverse, rows)
        if len(values) > POINTS:  # Neighbours merge into their median, but never across a cut that was given.
            through = rows.cumsum()
            part = (through - rows / 2) * POINTS // through[-1] + np.searchsorted(given, values, "right")
            starts = np.flatnonzero(np.diff(part, prepend=-1))
            rows = np.add.reduceat(rows, starts)
            values = values[through.searchsorted(rows.cumsum() - rows / 2)]
        return cls(values, rows, given, Bands.of(values, rows, unit, given))


class Banding(NamedTuple):
    """It never changes, so a call that is refused leaves it as it was."""

    histograms: dict[str, Histogram]

    def check(self, s: Any, known: Any) -> None:
        """An attribute stays a quantity with the same cuts, or stays labels. `known` are those that were seen."""
        for name, own in attributes(s).items():
            before, now = self.histograms.get(name), type(own) is Quantity
            if (now and own.cuts) != (before is not None and before.given) and (before or name in known):
                raise ValueError(
                    f"{described(name)} changed: it is {own if now else 'no Quantity'}, but was "
                    f"{f'a Quantity with the cuts {list(before.given) or None}' if before else 'labels'} at first use."
                )

    def due(self, s: Any, step: int) -> bool:
        seen = [self.histograms[name].rows.sum() if name in self.histograms else 0 for name in quantities(s)]
        return min(seen) < EAGER_ROWS or step % LAZY_EVERY == 0

    def counting(self, s: Any, sample_weight: Any, ranks: Processes) -> "Banding":
        """With these rows, and those of the other ranks."""
        for own in quantities(s).values():
            split("s", own)  # It refuses one that only names a column.
        cohort, histograms = read_each({"s": self.numbered(s)}, sample_weight, probable=True), dict(self.histograms)
        for name, own in sorted(quantities(s).items()):
            mine = own.values[cohort.attributes[name].positions]
            parts = [part for part in ranks.gather((mine, own.unit)) if len(part[0])]
            if parts:
                values = np.concatenate([values for values, _ in parts])
                earlier, rows = histograms[name][:2] if name in histograms else ([], [])
                histograms[name] = Histogram.of(
                    np.r_[earlier, values], np.r_[rows, np.ones(len(values))], own.cuts, parts[0][1]
                )
                if len(histograms[name].values) == 1 and histograms[name].rows[0] > EAGER_ROWS / 5:
                    Bands((), own.unit, True).require_people(values, described(name))
        return Banding(histograms)

    def numbered(self, s: Any) -> Any:
        """`s`, with the numbers of the bands in place of each quantity. One that is new is cut at its own tenths."""

        def numbers(name: str, own: Quantity) -> np.ndarray:
            unknown, seen = np.isnan(own.values), self.histograms.get(name)
            bands = seen.bands if seen else Bands.of(own.values[~unknown], None, own.unit, own.cuts)
            found = bands.numbers(own.values)
            return np.ma.masked_array(found, unknown) if unknown.any() else found

        return replaced(s, numbers)

    def require_people(self) -> None:
        for name, own in self.histograms.items():
            own.bands.require_people(own.values, described(name))

    def state(self) -> list[Any]:
        return [[name, *own[:3], own.bands.unit] for name, own in sorted(self.histograms.items())]

    @classmethod
    def from_state(cls, state: list[Any]) -> "Banding":
        return cls(
            {
                name: Histogram(values, rows, tuple(given), Bands.of(values, rows, unit, tuple(given)))
                for name, values, rows, given, unit in state
            }
        )
