"""The fair stage: trees that are boosted on from a frozen booster's margins, with its own predictions as labels."""

import numpy as np

from ..constraint import Options, Pace
from ..data import Cohort, Declared
from ..repairing.adjustment import Adjustment
from ..repairing.landing import Lander
from ..repairing.links import Link, response
from .inputs import BoosterRows, picked
from .rounds import Rounds

MOST_ROWS = 60_000  # that it grows on. With more, a stage that is this small gains nothing
MOST_POINTS = 20_000  # where F is continuous, whose rounds cost more, and whose strata need no rows of their own
ROWS_PER_CELL = 1_000  # but so many for each group in each stratum, if there are
FIRST_ROUNDS, MORE_ROUNDS, MOST_ROUNDS = 60, 20, 400
AIM = 0.6  # of the budget. New rows keep more of the gap, and scaling a stage down costs less than scaling it up
HASTE = 2.0  # times as fast the prices move, where there is no budget for them to overshoot
REACHED = 1.25  # times the aim, at which no more rounds are needed
CLOSED = 0.01  # beyond chance, where there is no budget


def _sampled(cohort: Cohort, declared: Declared, generator: np.random.Generator) -> Cohort:
    most = 0
    for rows in cohort.attributes.values():
        kinds = zip(rows.columns["f"], declared.kinds(rows.columns["f"]), strict=True)
        columns = [column for column, kind in kinds if kind != "continuous"]
        strata, groups = (
            np.prod([float(len(np.unique(column.values[:MOST_ROWS]))) for column in part])
            for part in (columns, rows.columns["s"])
        )
        cells = strata * groups * (2 if groups > 2 else 1)  # the widest of several pairs is likely the noisiest
        needed = max(MOST_ROWS if len(columns) == len(rows.columns["f"]) else MOST_POINTS, ROWS_PER_CELL * cells)
        most = max(most, int(min(needed * cohort.everyone.size / max(rows.size, 1), cohort.everyone.size)))
    if most >= cohort.everyone.size:
        return cohort
    return cohort.take(np.sort(generator.permutation(cohort.everyone.size)[:most]))


class FairStage(Adjustment):
    def __init__(
        self, rows: BoosterRows, cohort: Cohort, declared: Declared, options: Options, aim: float = AIM
    ) -> None:
        assert rows.trees.link is not None
        cohort, pace = _sampled(cohort, declared, np.random.default_rng(options.seed % 2**64)), Pace.rounds()
        if not options.goal:
            pace = pace._replace(integral=HASTE * pace.integral)
        margins = rows.margins(positions := cohort.everyone.positions)
        super().__init__(margins, rows.trees.link, cohort, declared, options, aim, pace)
        self.memorised = rows.memorised
        # A score matters everywhere alike, so only a logit keeps its link.
        loss: Link = "identity" if options.target == "score" and self.link == "log" else self.link
        labels = response(loss, margins.astype(np.float32) if options.target == "decision" else margins)
        self.rounds = Rounds(self.penalty, self.batches, loss, labels)
        self.trees = rows.trees.stage(picked(rows.x, positions), options.seed)
        self.grow(FIRST_ROUNDS if options.weight else 1)
        while options.weight and self.penalty.steps < MOST_ROUNDS and self.rounds.missed(REACHED, CLOSED):
            self.grow(MORE_ROUNDS if options.goal else MORE_ROUNDS // 2)

    def grow(self, rounds: int) -> None:
        def derivatives(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            margins = self.margins + sums  # a logit needs no more than single precision, which is twice as fast
            gradient, curvature = self.rounds.derivatives(margins.astype(self.rounds.labels.dtype, copy=False))
            scale = 1 / curvature.mean()  # so that the trees' settings mean the same for any link and weights
            return (gradient * scale).astype(np.float32), (curvature * scale).astype(np.float32)

        for _ in range(rounds):
            self.trees.grow(derivatives)
        self.sums = self.trees.sums()

    def lander(self, rows: BoosterRows, cohort: Cohort) -> Lander:
        positions = cohort.everyone.positions
        return Lander(self, cohort, rows.margins(positions), rows.sums(self.trees, positions))
