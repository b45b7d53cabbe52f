"""The fair stage: trees that are boosted on from a frozen booster's margins, with its own predictions as labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..constraint import Options, Schedule
from ..data import Reading
from ..repairing import population
from ..repairing.adjustment import Adjustment, Part
from ..repairing.links import Link, response
from ..repairing.scores import FrozenScores
from .correction import BoosterCorrection
from .inputs import aligned, picked
from .libraries import library, trees_of
from .rounds import Rounds
from .trees import Trees

MOST_ROWS = 60_000  # The most rows that the trees grow on. A stage this small gains nothing from more.
MOST_POINTS = 20_000  # The same for a continuous F, whose rounds cost more and which has no strata to fill.
ROWS_PER_CELL = 1_000  # The rows for each group in each stratum, which raise those limits where the strata are many.
# The rounds before the gap is first checked, between two checks, and in all at most.
FIRST_ROUNDS, MORE_ROUNDS, MOST_ROUNDS = 60, 20, 400
GAIN_WITHOUT_BUDGET = 2.0  # The factor on the integral gain where there is no budget to overshoot.
REACHED = 1.25  # The multiple of the aim at which no more rounds are needed.
CLOSED = 0.01  # The gap beyond chance at which none are needed, where there is no budget.


class BoosterRows:
    """A frozen booster on a table. Margins are worked out only for the rows that are asked for, since they are slow.

    `known` is some rows, which ascend, and their margins. They are `memorised` if they lean to those rows' labels.
    `from_logits` says whether a classifier's repair is to be called with margins.
    """

    def __init__(
        self,
        trees: Trees,
        x: Any,
        offset: np.ndarray | None,
        known: tuple[np.ndarray, np.ndarray] | None = None,
        memorised: bool = False,
        from_logits: bool = True,
    ) -> None:
        self.trees, self.x, self.offset, self.known = trees, aligned(x, trees.booster), offset, known
        self.memorised, self.from_logits = memorised, from_logits

    def margins(self, rows: np.ndarray) -> np.ndarray:
        if self.known is not None:
            at = self.known[0].searchsorted(rows)
            if (self.known[0].take(at, mode="clip") == rows).all():
                return self.known[1][:, at]
        found = self.trees.margins(picked(self.x, rows), None if self.offset is None else self.offset[:, rows])
        self.known = self.known or (rows, found)
        return found

    def scores(self, rows: np.ndarray) -> FrozenScores:
        assert self.trees.link is not None
        return FrozenScores(None, self.margins(rows).T, True, self.trees.link)

    def fit(self, reading: Reading, options: Options, aim: float) -> Iterator[Adjustment]:
        yield FairStage(self, _sampled(reading, options.seed), options, aim)


def _sampled(reading: Reading, seed: int) -> Reading:
    most, size = 0.0, reading.rows.size
    for schema, batch in reading.encoded.values():
        groups = schema.groups.size
        cells = schema.strata.size * groups * (2 if groups > 2 else 1)  # the widest of several pairs is the noisiest
        most = max(
            most, max(MOST_POINTS if schema.continuous else MOST_ROWS, ROWS_PER_CELL * cells) * size / len(batch)
        )
    return reading.sampled(most, seed)


class FairStage(Adjustment):
    def __init__(self, rows: BoosterRows, reading: Reading, options: Options, aim: float) -> None:
        schedule = (
            Schedule.rounds()
            if options.budget
            else Schedule.rounds()._replace(integral=GAIN_WITHOUT_BUDGET * Schedule.rounds().integral)
        )
        super().__init__(Part(rows, reading), options, aim, schedule)
        self.rows, self.memorised, margins = rows, rows.memorised, self.margins
        self.description = (
            f"A {library(rows.trees.booster)} booster of {rows.trees.rounds:,} rounds, corrected by more trees"
        )
        # A score matters everywhere alike, so only a logit keeps its link.
        loss: Link = "identity" if options.target == "score" and self.link == "log" else self.link
        labels = response(loss, margins.astype(np.float32) if options.target == "decision" else margins)
        self.rounds = Rounds(self.penalty, self.batches, loss, labels)
        self.trees = rows.trees.stage(picked(rows.x, reading.rows.positions), options.seed)
        self.grow(FIRST_ROUNDS if options.weight else 1)
        while options.weight and self.penalty.steps < MOST_ROUNDS and self.rounds.missed(REACHED, CLOSED):
            self.grow(MORE_ROUNDS if options.budget else MORE_ROUNDS // 2)

    def grow(self, rounds: int) -> None:
        def derivatives(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            margins = self.margins + sums  # a logit needs no more than single precision, which is twice as fast
            gradient, curvature = self.rounds.derivatives(margins.astype(self.rounds.labels.dtype, copy=False))
            scale = 1 / curvature.mean()  # so that the trees' settings mean the same for any link and weights
            return (gradient * scale).astype(np.float32), (curvature * scale).astype(np.float32)

        for _ in range(rounds):
            self.trees.grow(derivatives)
        self.sums = self.trees.sums()

    def added(self, part: Part) -> tuple[np.ndarray, Any]:
        assert isinstance(part.model, BoosterRows)
        return self.trees.sums(picked(part.model.x, part.reading.rows.positions)), 1.0

    def correction(self, strength: float, threshold: float) -> BoosterCorrection:
        frozen, bands = (
            self.rows.trees,
            population.bands(population.single_logit(self.margins), self.part.reading.person),
        )
        both = trees_of(frozen.extended(self.trees.booster, strength, self.bias(strength)), frozen.settings)
        from_logits = self.rows.from_logits and self.link in ("logistic", "softmax") and self.options.target != "mean"
        return BoosterCorrection(both, frozen.rounds, self.link, from_logits, threshold, bands, self.trees.booster)
