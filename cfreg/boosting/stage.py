"""The fair stage: trees that are boosted on from a frozen booster's margins, with its own predictions as labels."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from ..constraint import Options, Pace, Penalty
from ..constraint.targets.quantiles import exact
from ..data import Cohort, Declared
from ..repairing.links import Link, keeping_mean, response
from .inputs import BoosterRows, picked
from .rounds import Rounds

MOST_ROWS = 60_000  # that it grows on. With more, a stage that is this small gains nothing
MOST_POINTS = 20_000  # where F is continuous, whose rounds cost more, and whose strata need no rows of their own
ROWS_PER_CELL = 1_000  # but so many for each group in each stratum, if there are
FIRST_ROUNDS, MORE_ROUNDS, MOST_ROUNDS = 60, 20, 400
AIM = 0.6  # of the budget. New rows keep more of the gap, and scaling a stage down costs less than scaling it up
HASTE = 1.7  # times as fast the prices move, where there is no budget for them to overshoot
REACHED = 1.25  # times the aim, at which no more rounds are needed
CLOSED = 0.01  # beyond chance, where there is no budget
RARE = 0.1  # a decision for fewer rows than this keeps its volume, or it would be made fair by giving it to nobody


def _sampled(cohort: Cohort, declared: Declared, generator: np.random.Generator) -> Cohort:
    most = 0
    for rows in cohort.attributes.values():
        kinds = zip(rows.columns["f"], declared.kinds(rows.columns["f"]), strict=True)
        columns = [column for column, kind in kinds if kind != "continuous"]
        cells = np.prod([float(len(np.unique(column.values[:MOST_ROWS]))) for column in columns + rows.columns["s"]])
        needed = max(MOST_ROWS if len(columns) == len(rows.columns["f"]) else MOST_POINTS, ROWS_PER_CELL * cells)
        most = max(most, int(min(needed * cohort.everyone.size / max(rows.size, 1), cohort.everyone.size)))
    if most >= cohort.everyone.size:
        return cohort
    return cohort.take(np.sort(generator.permutation(cohort.everyone.size)[:most]))


class FairStage:
    """A strength of 1 is the stage as it was grown, towards `aim` times the budget. At 0 it closes the gap."""

    def __init__(
        self, rows: BoosterRows, cohort: Cohort, declared: Declared, options: Options, aim: float = AIM
    ) -> None:
        assert rows.trees.link is not None
        cohort = _sampled(cohort, declared, np.random.default_rng(options.seed % 2**64))
        margins = rows.margins(positions := cohort.everyone.positions)
        self.link, self.margins, self.weight = rows.trees.link, margins, cohort.everyone.weight
        self.mean = float(np.average(response(self.link, margins)[0], weights=self.weight))
        self.cut, self.volume = float(logit(options.threshold)), options.positive_rate
        if options.target == "decision" and len(margins) == 1 and self.volume is None:
            rate = float(np.average(margins[0] > self.cut, weights=self.weight))
            self.volume = rate if 0 < min(rate, 1 - rate) < RARE else None
        elif self.volume is not None:
            self.cut = self._quantile(margins, self.weight)
        self.options, pace = options, Pace.rounds()
        if not options.goal:
            pace = pace._replace(integral=HASTE * pace.integral)
        aimed = replace(
            options,
            max_gap=aim * options.max_gap if aim and options.max_gap else None,
            min_ratio=1 - aim * (1 - options.min_ratio) if aim and options.min_ratio else None,
            positive_rate=self.volume,
            threshold=Options.threshold if self.volume else options.threshold,
        )
        penalty, batches = Penalty.on(cohort.alone(), declared, aimed, pace, len(margins))
        # A score matters everywhere alike, so only a logit keeps its link.
        loss: Link = "identity" if options.target == "score" and self.link == "log" else self.link
        labels = response(loss, margins.astype(np.float32) if options.target == "decision" else margins)
        self.rounds, self.trees = (
            Rounds(penalty, batches, loss, labels),
            rows.trees.stage(picked(rows.x, positions), options.seed),
        )
        self.grow(FIRST_ROUNDS if options.weight else 1)
        while options.weight and penalty.steps < MOST_ROUNDS and self.rounds.missed(REACHED, CLOSED):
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

    def _quantile(self, margins: np.ndarray, weight: np.ndarray | None) -> float:
        assert self.volume is not None
        return float(exact(margins[0], weight, np.array([1 - self.volume]))[0])

    def bias(self, strength: float) -> float:
        """What keeps the overall mean, or the volume."""
        moved = self.margins + strength * self.sums
        if strength and self.options.target == "mean":
            return keeping_mean(self.link, moved, self.mean, self.weight)
        return self.cut - self._quantile(moved, self.weight) if strength and self.volume else 0.0

    def outcome(self, margins: np.ndarray, sums: np.ndarray, strength: float) -> np.ndarray:
        """z, for `judge`."""
        moved = margins + strength * sums + self.bias(strength)
        if self.options.target == "decision":
            return moved if len(moved) > 1 else moved - self.cut
        return response(self.link, moved) if self.options.target == "mean" else moved

    def judge(self) -> Penalty:
        """With the stage's propensities and the user's budget, for rows to be held out to."""
        options = replace(self.options, positive_rate=None, threshold=Options.threshold)
        return self.rounds.penalty.restarted(options, self.rounds.batches)
