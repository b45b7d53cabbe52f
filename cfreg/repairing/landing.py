"""The least strength of a correction at which its budget holds on new rows, in 19 runs of 20."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..constraint.penalty import Stats
from ..constraint.space import ONE_SIDED, Summary
from ..constraint.strata import Strata
from ..data import Batch, Cohort
from ..gaps import CellSums
from .adjustment import Adjustment
from .constants import STRONGEST
from .links import response

COARSE, HALVINGS = 0.25, 4  # the step that it is searched in, and how often that is then halved
BLUR = 1.4  # deviations of the margins, over the cube root of the rows: the usual rate for smoothing a share
LEANING = 1.8  # standard errors by which a model's gap may differ on the rows that it was trained on
CONTRADICTED = 2.0  # standard errors between those rows and the held-out ones, which chance explains
UNSEEN = 0.5  # of the gap that luck shows in those rows stays, since they cannot tell it from a stratum's own
STRAY = 0.5  # of the squared gap that those rows show against a stratum's first direction is real, and not their luck
GIVEN_UP, GUARD_ERRORS = 1.3, 1.7  # a guard's value is so many standard errors less, and its error so many times more
GUARD_ROOM = 0.35  # of a budget, at most. So a guard leaves room where it is precise, and seldom decides where noisy
CLOSED = 0.03  # a gap, where there is no budget
MOST_ROOM = 0.8  # of a budget. Few rows cannot show that any strength meets it, and the fairest is then the best


class Landing(NamedTuple):
    strength: float
    used: float  # of the budget, with room for the held-out rows' error; with no budget, the gap
    missed: bool  # even without that room
    stats: Stats
    seen: tuple[float, float] = (0.0, 0.0)  # the same share by the plain figures: of the held-out rows, and its own


class Estimate(NamedTuple):
    """Of each gap."""

    value: np.ndarray
    error: np.ndarray
    unseen: Any = 0.0  # the gaps that no rows show the direction of, and which add to it in squares
    room: float = MOST_ROOM

    def used(self, allowed: float | None) -> list[float]:
        """The share of a limit, at most and at least. With no limit, the gap itself."""
        if allowed is None:
            return [float(self.value.max())] * 2
        most = np.maximum(self.value + np.minimum(ONE_SIDED * self.error, self.room * allowed), 0)
        most = np.hypot(most, np.minimum(self.unseen, MOST_ROOM * allowed))
        return [float(np.max(end)) / (allowed or 1e-9) for end in (most, self.value - self.error)]


def _guard(value: np.ndarray, error: np.ndarray, bias: np.ndarray | None = None) -> Estimate:
    """From the held-out rows alone, for what the likeliest estimate cannot see. `bias` adds to the value in squares."""
    value = value - GIVEN_UP * error
    value = value if bias is None else np.sqrt(np.maximum(np.maximum(value, 0) ** 2 - bias**2, 0))
    return Estimate(value, GUARD_ERRORS * error, room=GUARD_ROOM)


def _blur(z: np.ndarray) -> float:
    """The distance from the cut-off within which a decision counts in part. Far scores must not widen it."""
    share = BLUR / z.shape[1] ** (1 / 3)
    lead = np.abs(z) if len(z) == 1 else np.diff(np.sort(z, 0)[-2:], axis=0)
    return min(share * float(z.std()), float(np.quantile(lead, min(2 * share, 1)))) or 1e-9


def _own(outcome: np.ndarray, batch: Batch) -> np.ndarray:
    return outcome if batch.keep is None else outcome[:, batch.keep]


class Lander:
    """For held-out rows, with their frozen margins and what the correction adds to them."""

    def __init__(self, fitted: Adjustment, cohort: Cohort, margins: np.ndarray, sums: np.ndarray) -> None:
        cohort.require_groups(" among the held-out rows")
        self.fitted, self.cohort, self.goal, self.margins, self.sums = (
            fitted,
            cohort,
            fitted.options.goal,
            margins,
            sums,
        )
        self.judge, self.batches = fitted.judge().with_rows(fitted.batches, cohort.alone())
        self._blur = _blur(fitted.outcome(margins, sums, 0))
        self._tried: dict[float, Landing] = {}
        if fitted.starves(STRONGEST) and fitted.starves(self.fairest().strength):
            fitted.keep_volume()
            self._tried.clear()

    def at(self, strength: float) -> Landing:
        if strength not in self._tried:
            self._tried[strength] = self._measure(strength)
        return self._tried[strength]

    def _measure(self, strength: float) -> Landing:
        z = self.fitted.outcome(self.margins, self.sums, strength)
        self.judge.target = self.judge.new_target(z, self.batches)
        (max_gap, min_ratio), unit, outcome = self.goal, self.judge.target.unit, self.judge.target.hard(z)
        used, shown, own = [], {}, {}  # each limit's share that is used up: at most, and at least
        for name, batch in self.batches.parts.items():
            theirs = _own(outcome, batch)
            found, (error, bias) = self.judge.constraints[name].hold_out(batch, theirs, False)
            shown[name], gap = self.judge.figures(found), np.nan_to_num(found.gaps())
            estimates = [Estimate(gap, error)]
            if bias.any():  # a categorical F. Noise inflates each stratum's absolute difference
                flattered, signed = self._signed(name, z, error, strength)
                own[name], estimates = self.judge.figures(flattered), [_guard(gap, error, bias), *signed]
            if max_gap is not None or not self.goal:
                used += [estimate.used(max_gap and max_gap / (unit or 1)) for estimate in estimates]
            if min_ratio is not None:
                shortfall = Estimate(1 - found.ratios(), error / np.maximum(found.highest(), 1e-9))
                used.append(shortfall.used(1 - min_ratio))
        most, least = np.nan_to_num(used).max(0).tolist()
        stats = self.judge.worst(shown)
        seen = self._share(stats), self._share(self.judge.worst(shown | own))
        return Landing(strength, most, bool(self.goal) and least > 1, stats, seen)

    def _share(self, stats: Stats) -> float:
        max_gap, min_ratio = self.goal
        shares = [] if min_ratio is None else [(1 - stats["ratio"]) / (1 - min_ratio)]
        return float(
            np.nan_to_num(shares + [stats["gap"] / (max_gap or 1)] * (max_gap is not None or not shares)).max()
        )

    def _signed(self, name: str, z: np.ndarray, error: np.ndarray, strength: float) -> tuple[Summary, list[Estimate]]:
        """The figures of the correction's own rows, and estimates that take each stratum's direction from those.

        Its own rows flatter a correction, by many times their error where it has fitted their luck. So the gap is that
        of the held-out rows, less the luck that they already show for the frozen model, against the own rows.
        """
        constraint, stage, hard = self.judge.constraints[name], self.fitted, self.judge.target.hard
        ours, theirs, space = stage.batches.parts[name], self.batches.parts[name], constraint.controller.space
        assert isinstance(space, Strata)
        own, held = (partial(space.table_of, constraint.sample(batch)) for batch in (ours, theirs))
        start, end = (stage.outcome(stage.margins, stage.sums, at) for at in (0, strength))
        made = _own(hard(end), ours)
        guide, after = own(_own(hard(start), ours)), own(made)

        def signed(table: CellSums) -> np.ndarray:
            return table.signed_gaps(guide, space.distance)

        flattered, (own_error, luck) = constraint.hold_out(ours, made, False)
        stray = np.maximum(np.nan_to_num(flattered.gaps()) ** 2 - signed(after) ** 2, 0)
        unseen = np.sqrt((UNSEEN * luck) ** 2 * (len(guide.total) - 1) + STRAY * stray)

        outcome = _own(hard(z), theirs)
        frozen, moved = (_own(self._blurred(each), theirs) for each in (stage.outcome(self.margins, self.sums, 0), z))
        apart = signed(own(_own(self._blurred(start), ours))) - signed(held(frozen))
        # The own rows are more, and count as far as the held-out ones do not contradict them.
        leaning = (LEANING * own_error) ** 2 * stage.memorised
        doubt = own_error**2 + np.maximum(leaning, apart**2 - CONTRADICTED**2 * (own_error**2 + error**2))
        trust = error**2 / (doubt + error**2)
        left, taken = (
            space.by_gap(part.var(1) / (outcome.var(1) + 1e-12))
            for part in (moved - trust[:, None] * frozen, trust[:, None] * frozen)
        )
        likeliest = Estimate(signed(held(moved)) + trust * apart, np.sqrt(left * error**2 + taken * doubt), unseen)
        return flattered, [likeliest, _guard(held(outcome).signed_gaps(after, space.distance), error)]

    def _blurred(self, z: np.ndarray) -> np.ndarray:
        """The outcome. A decision counts in part near its cut-off, so that more rows tell of a change."""
        if self.fitted.options.target != "decision":
            return 1.0 * self.judge.target.hard(z)
        return response(self.fitted.link, z / self._blur)

    def unmoved(self, landing: Landing) -> bool:
        """Much of the frozen model's excess is left."""
        if self.goal:
            return landing.missed
        return landing.used > max(CLOSED, self.at(0.0).used / 2)

    def fairest(self) -> Landing:
        """Past it, the gap opens the other way. Rows that are alike flip together, so it looks closely."""

        def best(strengths: np.ndarray) -> Landing:
            tried = map(self.at, strengths[strengths <= STRONGEST].tolist())
            return min(tried, key=lambda landing: (landing.missed, sum(landing.seen)))

        centre = best(np.arange(1, STRONGEST / COARSE + 1) * COARSE).strength
        return best(centre + np.arange(-3, 4) * COARSE / 4)

    def land(self) -> Landing:
        for step in range(round(STRONGEST / COARSE) + 1):
            if self.goal and (best := self.at(step * COARSE)).used <= 1:
                break
        else:
            return min(self.at(0.0), self.fairest(), key=lambda landing: landing.used)
        low = max(best.strength - COARSE, 0)
        for _ in range(HALVINGS if best.strength else 0):
            middle = self.at((low + best.strength) / 2)
            low, best = (low, middle) if middle.used <= 1 else (middle.strength, best)
        return best
