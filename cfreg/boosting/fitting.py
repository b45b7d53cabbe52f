"""What an estimator does after the user's own fit: grow the fair stage, and land it on held-out rows."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..alerts import FairnessWarning, warn
from ..constraint import Options
from ..constraint.penalty import HeldOut, Stats
from ..data import Cohort, Declared
from ..repairing.certificate import Certifier, Terms
from ..repairing.constants import STRENGTHS
from ..repairing.landing import Lander, Landing
from ..repairing.result import Repair
from ..repairing.scores import FrozenScores
from .correction import finished
from .inputs import BoosterRows
from .stage import FairStage

FEWEST_HALVED = 400  # held-out rows, from which half can be grown on


class Part(NamedTuple):
    rows: BoosterRows
    cohort: Cohort


class Fitted:
    """It holds rows, so an estimator keeps it only until its record is asked for."""

    def __init__(self, growing: Part, held: Part | None, declared: Declared, options: Options) -> None:
        self.trees, self.declared = growing.rows.trees, declared
        self.stage = FairStage(*growing, declared, options)
        self.landing = Landing(float(bool(options.weight)), 0.0, False, {})
        self.lander = self._land(held, options) if held is not None and options.weight else None
        self.stage.rounds.review(None if self.lander else 1.0)
        strength = self.landing.strength
        self.booster = self.trees.extended(self.stage.trees, strength, self.stage.bias(strength))
        self.rounds = self.trees.rounds_of(self.booster)

    def _land(self, held: Part, options: Options) -> Lander:
        lander = self.stage.lander(*held)
        self.landing = lander.land()
        if lander.unmoved(self.landing) and held.cohort.everyone.size >= FEWEST_HALVED:
            # Deep trees know their own rows by heart, so only new rows show the stage what to mend.
            order = np.random.default_rng(options.seed % 2**64).permutation(held.cohort.everyone.size)
            first, second = (held._replace(cohort=held.cohort.take(np.sort(half))) for half in np.array_split(order, 2))
            stage = FairStage(*first, self.declared, options, aim=0.0)
            other = stage.lander(*second)
            if (landing := other.land()).used < self.stage.lander(*second).land().used:
                self.stage, self.landing, lander = stage, landing, other
        if self.landing.missed:
            figures = " and ".join(
                f"a {name} of {self.landing.stats[name]:.3g}" for name in ("gap", "ratio") if name in self.landing.stats
            )
            warn(
                f"The budget is missed: the fairest trees leave {figures} on the held-out rows. Relax it, or give the "
                "model inputs that say more about S, or fewer constraints."
            )
        return lander

    def stats(self) -> Stats:
        found = self.stage.penalty.stats()
        if self.lander or self.landing.strength != 1:
            z = self.stage.outcome(self.stage.margins, self.stage.sums, self.landing.strength)
            found |= self.stage.judge().hold_out(z, self.stage.batches, False).stats
        return found | HeldOut(self.landing.stats).named()

    def record(self, min_ratio: float | None, threshold: float) -> Repair:
        """Of the held-out rows."""
        assert self.lander is not None
        cohort, stage, strength = self.lander.cohort, self.stage, self.landing.strength
        options = replace(stage.options, positive_rate=None, threshold=Options.threshold)
        frozen = FrozenScores(None, self.lander.margins.T, True, stage.link)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FairnessWarning)  # `fit` has read the same columns, and spoken of them
            certifier = Certifier(cohort, frozen, self.declared, Terms(options, min_ratio, threshold, 0.95, False))
        # A certificate holds only for the strengths that were tried.
        strengths, sums = np.union1d(np.linspace(0, max(1.5, strength), STRENGTHS + 1), [strength]), self.lander.sums
        record = certifier.search(
            lambda at: at * sums + stage.bias(at), strengths, lambda: strength, stage.margins.shape[1], settled=True
        )
        served = stage.link in ("logistic", "softmax") and options.target != "mean"
        return finished(stage, self.trees, record, served, threshold, self.booster)
