"""What a kind of correction must provide, and what all kinds share: the penalty, and the bias at each strength."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit, logit

from ..constraint import Options, Penalty, Schedule
from ..constraint.targets.quantiles import exact
from ..data import Reading
from .constants import COLLAPSED, RARE
from .links import keeping_mean, response
from .population import single_logit
from .scores import FrozenScores

Shift = Callable[[float], np.ndarray]  # what a strength adds to the margins of some rows


class FrozenModel(Protocol):
    """A model that is to be corrected, on the rows of one table. Each kind of correction has its own."""

    def scores(self, rows: np.ndarray) -> FrozenScores:
        """Of the rows at these positions."""

    def fit(self, reading: Reading, options: Options, aim: float) -> "Iterator[Adjustment]":
        """Corrections that were fitted on these rows. Any after the first is simpler, and wins if it is as fair."""


class Correction(Protocol):
    """A fitted correction at one strength, as it is served and stored."""

    @property
    def threshold(self) -> float: ...

    def corrected(self, scores: Any, x: Any, strict: bool) -> FrozenScores: ...

    def at(self, strength: float, bias: float) -> "Correction": ...

    def parts(self, plain: bool) -> dict[str, Any]:
        """What the class's `from_parts` makes it again from. If not `plain`, it may hold other libraries' objects."""


class Part(NamedTuple):
    """Some of a table's rows."""

    model: FrozenModel
    reading: Reading

    def scores(self) -> FrozenScores:
        return self.model.scores(self.reading.rows.positions)

    def take(self, rows: np.ndarray) -> "Part":
        return Part(self.model, self.reading.take(rows))


class Adjustment:
    """A correction on the rows that it is fitted on.

    A strength of 1 is the correction as it was trained, towards `aim` times the budget.
    """

    sums: np.ndarray  # What it adds to the `margins` at that strength, (outputs, n). A subclass learns it.
    memorised = False  # The `margins` are of the frozen model's own training rows, and so lean to their labels.
    description = ""  # What is corrected and how, in words.
    notes: tuple[str, ...] = ()  # What the record should say of how it was fitted.

    def __init__(self, part: Part, options: Options, aim: float, schedule: Schedule) -> None:
        self.part, self.frozen, self.options, reading = part, part.scores(), options, part.reading
        self.link, self.margins, self.weight = self.frozen.link, self.frozen.margins(), reading.rows.weight
        self.mean = float(np.average(response(self.link, self.margins)[0], weights=self.weight))
        self.cut, self.volume, self._biases = float(logit(options.threshold)), options.positive_rate, {0.0: 0.0}
        if self.volume is not None:
            self.cut = self._quantile(self.margins)
        elif options.target == "decision" and len(self.margins) == 1:
            rate = self._rate(self.margins)
            self.volume = rate if 0 < min(rate, 1 - rate) < RARE else None
        aimed = replace(
            options,
            max_gap=options.max_gap and aim * options.max_gap,
            min_ratio=options.min_ratio and 1 - aim * (1 - options.min_ratio),
            positive_rate=self.volume,
            threshold=Options.threshold if self.volume else options.threshold,
        )
        self.penalty, self.batches = Penalty.on(
            reading.cohort.alone(), reading.declared, aimed, schedule, len(self.margins)
        )

    @cached_property
    def deviation(self) -> float:
        """Of the margins, without the farthest."""
        logits = single_logit(self.margins)
        return float(np.clip(logits, *np.quantile(logits, [0.01, 0.99])).std()) or float(logits.std()) or 1.0

    def added(self, part: Part) -> tuple[np.ndarray, Any]:
        """What a strength of 1 adds to other rows' margins, and what a bias of 1 does."""
        raise NotImplementedError

    def correction(self, strength: float, threshold: float) -> Correction:
        raise NotImplementedError

    def directions(self) -> list[dict[str, Any]]:
        """For each numeric column, how often the correction runs against the frozen model, if this kind can tell."""
        return []

    def refusal(self, strength: float) -> str:
        """Why this strength cannot be served, or an empty text."""
        return ""

    def shift(self, part: Part) -> Shift:
        sums, unit = (self.sums, 1.0) if part is self.part else self.added(part)
        return lambda strength: strength * sums + self.bias(strength) * unit

    def threshold(self, given: float) -> float:
        return given if self.options.positive_rate is None else float(expit(self.cut))

    def _rate(self, margins: np.ndarray) -> float:
        return float(np.average(margins[0] > self.cut, weights=self.weight))

    def collapses(self, strength: float) -> bool:
        """Where x says too little of S, the only way to close the gap is to give nearly everyone one decision."""
        if self.options.target != "decision" or len(self.margins) > 1 or self.volume is not None:
            return False
        before, after = self._rate(self.margins), self._rate(self.margins + strength * self.sums)
        return after < COLLAPSED * before or 1 - after < COLLAPSED * (1 - before)

    def keep_volume(self) -> None:
        self.volume, self._biases = self._rate(self.margins), {0.0: 0.0}

    def _quantile(self, margins: np.ndarray) -> float:
        """It lies midway between two rows, so that rounding cannot carry all the rows that tie with one across it."""
        assert self.volume is not None
        below = exact(margins[0], self.weight, np.array([1 - self.volume]))[0]
        above = margins[0][margins[0] > below]
        return float((below + above.min()) / 2 if len(above) else below)

    def bias(self, strength: float) -> float:
        """What keeps the overall mean, or the volume."""
        if strength not in self._biases:
            moved = self.margins + strength * self.sums
            if self.options.target == "mean":
                self._biases[strength] = keeping_mean(self.link, moved, self.mean, self.weight)
            else:
                self._biases[strength] = self.cut - self._quantile(moved) if self.volume else 0.0
        return self._biases[strength]

    def outcome(self, margins: np.ndarray) -> np.ndarray:
        """z, for a penalty whose threshold is the default."""
        if self.options.target == "decision":
            return margins if len(margins) > 1 else margins - self.cut
        return response(self.link, margins) if self.options.target == "mean" else margins
