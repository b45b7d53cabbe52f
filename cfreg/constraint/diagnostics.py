"""Warns of a run whose figures would mislead. It only reads: nothing here changes a price."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..alerts import warn
from ..data.each import described
from ..storage.stateful import Stateful
from . import constants as core
from . import thresholds as c
from .constraint import Constraint
from .learner import HeldOut, Learner, Pricing
from .penalty import Penalty
from .regression_calibration import LEAST_EXPLAINED
from .schedule import SELDOM, SETTLED_STEPS
from .summary import ONE_SIDED, Budget
from .tally import Tally
from .targets import Decision

_MEMORISED = (
    "The model seems to know its training rows by heart: {}. The gap on those rows says little about new ones. Call "
    "reg.validate(f=..., s=...) on held-out rows each epoch, so that their gap is the one that you see and close."
)
_TOO_FEW = "its gap{} may be open: the recent rows are too few to tell"


class Concern(NamedTuple):
    name: str
    message: str
    patience: int = 0  # steps for which it must last before the user is told
    fatal: bool = False


class Monitor(Stateful):
    saved = ("warned", "suspected", "validated")

    def __init__(self, learner: Learner) -> None:
        self.learner, self.validated = learner, 0  # the step of the latest held-out rows that steered
        self.reported = False  # The user has seen the gap of held-out rows, whether or not they steer.
        self.tally: Tally | None = None
        self.warned: list[str] = []
        self.suspected: dict[str, int] = {}  # each present concern, and the step since which it has lasted

    def state(self) -> dict[str, Any]:
        return super().state() | {"tally": self.tally}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.tally = state["tally"] and Tally(*state["tally"])

    def sums(self, z: Any, pricing: Pricing) -> Tally | None:
        """Before a step, for the processes to add up."""
        penalty = self.learner
        if not penalty.schedule.due(penalty.steps, c.TALLY_EVERY):
            return None
        if not isinstance(penalty, Penalty) or not isinstance(penalty.target, Decision):
            return None
        return Tally.of(penalty.target, *pricing.usable(z))

    def update(self, tally: Tally | None) -> None:
        if tally is not None:
            self.tally = tally if self.tally is None else self.tally.followed_by(tally)

    def warn_once(self, name: str, message: str) -> None:
        if name not in self.warned:
            self.warned.append(name)
            warn(message)

    def review(self) -> None:
        """After a step, tell the user of what has lasted."""
        steps = self.learner.steps
        if steps % (c.REVIEW_EVERY * (1 if self.suspected or steps <= SETTLED_STEPS else SELDOM)):
            return
        concerns = list(self.concerns())
        self.suspected = {concern.name: self.suspected.get(concern.name, steps) for concern in concerns}
        for concern in concerns:
            if steps - self.suspected[concern.name] >= concern.patience:
                self.tell(concern)

    def tell(self, concern: Concern) -> None:
        if concern.fatal:
            raise ValueError(concern.message)
        self.warn_once(concern.name, concern.message)

    def conclude(self, held: HeldOut) -> None:
        """At the end of a run, however short, every concern that is left is final."""
        learner = self.learner
        if not learner.steps or learner.options.weight == 0 or learner.options.baseline:
            return
        for name in learner.names if learner.rows >= c.FEWEST_ROWS else ():
            self._require_groups(name)
        for concern in self.concerns():
            if concern.name in ("memorised", "faint"):
                self.tell(concern)
        if "budget" not in self.warned and (left := self._left_open(held)):
            self.warn_once(
                "open",
                f"The run has ended after {learner.steps:,} steps, and {left}. Train for longer or at a higher "
                f"learning rate{'' if learner.options.weight is None else ', or leave weight at its default'}"
                f"{', or end with reg.finish on held-out rows' * isinstance(learner, Penalty)}. In a loop of your "
                "own, check that the penalty is added to the loss.",
            )

    def _left_open(self, held: HeldOut) -> str:
        """Words for a gap that the rows do not show to be closed."""
        learner, budget = self.learner, self.learner.options.budget
        if not isinstance(learner, Penalty):
            accuracy = learner.stats()[learner.statistic]
            error = math.sqrt(0.25 / (learner.rows / learner.steps * min(learner.steps / 4, c.TALLIED_STEPS)))
            if accuracy - 0.5 > c.LEAK + c.SURE * error:
                return f"its gap is still open: the adversary guesses S with an accuracy of {accuracy:.2f}"
            return _TOO_FEW.format("") * (learner.rows < c.REVIEW_ROWS or learner.steps < c.REVIEW_STEPS)
        if budget and self.validated == learner.steps:  # the held-out rows have seen the final model
            missed = unmet(held.stats["gap"], held.stats.get("ratio", 1.0), budget, 1.0)
            return missed and f"its budget is missed on the held-out rows: {missed}"
        unit = learner.target.unit
        limits = budget or Budget(c.OPEN * unit)
        for name in learner.names:
            whose = f" for {described(name)}" if name else ""
            if name not in learner.constraints:
                return _TOO_FEW.format(whose)
            table = learner.constraints[name].table(shifted=True)
            found, room = table.summary(budget), ONE_SIDED * table.kind.by_gap(table.error())
            gap, (shortfall, spare) = float(found.gaps.max()), found.shortfall(room)
            # Chance inflates the gap that rows show, so with few of them it cannot seem closed.
            most, least = float(np.hypot(found.gaps, room).max()), 1 - float(np.hypot(shortfall, spare).max(initial=0))
            if not math.isnan(gap) and not unmet(most * unit, least, limits, 1.0):
                continue
            if not table.beyond_chance(c.SURE).any() or not (missed := unmet(gap * unit, found.ratio(), limits, 1.0)):
                return _TOO_FEW.format(whose)
            return (
                f"its budget{whose} is missed: {missed}"
                if budget
                else f"its gap{whose} is still open, at about {gap * unit:.2g}"
            )
        return ""

    def concerns(self) -> Iterator[Concern]:
        learner = self.learner
        for name in learner.names:
            found = list(self._overlap(name))
            if isinstance(learner, Penalty) and name in learner.constraints:
                found += _of_constraint(learner, learner.constraints[name])
            for concern in found:
                yield concern._replace(message=f"For {described(name)}: {concern.message}") if name else concern
        if self.tally is not None:
            yield from (Concern(*found) for found in self.tally.concerns(learner.options))
        if learner.options.weight == 0:
            return
        if isinstance(learner, Penalty) and learner.width and isinstance(learner.target, Decision):
            yield from _collapsed(learner.target)
        if not (self.validated or self.reported) and (sign := self._memorised()):
            yield Concern("memorised", _MEMORISED.format(sign), c.BRIEF_PATIENCE)

    def _memorised(self) -> str:
        learner, left = self.learner, self.learner.strength.left()
        if (
            left < c.VANISHED_GRADIENT and self.tally is None
        ):  # decisions have signs that a student of soft labels lacks
            return "the loss's gradient has all but vanished"
        if self.tally is not None and (sure := self.tally.sure()):
            return f"{sure:.0%} of its logits lie far from the threshold, and they keep growing"
        if isinstance(learner, Penalty) and not left > c.FALLEN_GRADIENT:
            for constraint in learner.constraints.values():
                if not (constraint.kind.rates and constraint.recent.seen > c.REVIEW_ROWS):
                    continue
                table = constraint.table().first_grid()
                given = table.variance()
                along = constraint.kind.variance(table.mean @ table.rows.sum(0) / (table.rows.sum() or 1)) - given
                if learner.options.target == "score":  # one cut-off lies near the base rate, though not at it
                    unvaried = (given < 2.5 * c.LEAST_WITHIN_VARIANCE * along)[along > c.LEAST_BETWEEN_VARIANCE].any()
                else:
                    unvaried = (
                        given.sum() < c.LEAST_WITHIN_VARIANCE * along.sum() and along.sum() > c.LEAST_BETWEEN_VARIANCE
                    )
                if unvaried:
                    return "its decisions no longer vary within a stratum"
        return ""

    def _require_groups(self, name: str) -> None:
        propensity = self.learner.propensities.get(name)
        if propensity is None or propensity.schema.groups.size < 2:
            raise ValueError(
                f"{described(name)} has held {'a single' if propensity else 'no known'} group in "
                f"{self.learner.rows:,.0f} rows, so there is nobody to compare. If the rows are sorted, shuffle them, "
                "or call reg.fit on them all."
            )

    def _overlap(self, name: str) -> Iterator[Concern]:
        steps, rows = self.learner.steps, self.learner.rows
        if steps < c.REVIEW_STEPS or rows < c.REVIEW_ROWS:
            return
        self._require_groups(name)
        propensity = self.learner.propensities[name]
        if propensity.schema.probable or rows < c.REVIEW_ROWS_PER_STRATUM * propensity.schema.strata.size:
            return
        marginal, (coverage, distance) = propensity.marginal(), self.learner.overlap(name)
        unexplained = distance.sum() / ((2 * marginal * (1 - marginal)).sum() or math.nan)
        if coverage < c.LEAST_COVERAGE or unexplained < c.LEAST_UNEXPLAINED:
            yield Concern(
                "overlap",
                f"F nearly determines S: it explains {1 - unexplained:.0%} of it, and {coverage:.0%} of "
                "rows have anyone to be compared with (coverage). With so little overlap, fairness given F constrains "
                "almost nothing. Check that f holds no proxy for s, or use fewer or coarser columns.",
            )


def unmet(gap: float, ratio: float, budget: Budget, slack: float) -> str:
    """Words for a limit that is used up more than `slack` times, if there is one."""
    if budget.max_gap is not None and gap > slack * budget.max_gap:
        return f"the gap is {gap:.3g}, over max_gap={budget.max_gap:g}"
    if budget.min_ratio is not None and 1 - ratio > slack * (1 - budget.min_ratio):
        return f"the ratio of the worst pair of groups is {ratio:.3g}, under min_ratio={budget.min_ratio:g}"
    return ""


def _of_constraint(penalty: Penalty, constraint: Constraint) -> Iterator[Concern]:
    options, target = penalty.options, penalty.target
    if options.weight != 0 and options.budget:
        yield from _budget(constraint, options.budget, target.unit, target.steered)
    yield from _small_groups(constraint, target.unit)
    stand_in = constraint.tabulator.stand_in
    if stand_in and (clarity := stand_in.clarity) < LEAST_EXPLAINED and stand_in.seen > c.REVIEW_ROWS:
        yield Concern(
            "faint",
            f"The probabilities in s say almost nothing beyond F: they explain {clarity:.1%} of what tells "
            "some of the groups apart, so the gap between those can be neither seen nor closed. Merge the groups "
            "that they cannot tell apart, or find better probabilities.",
            c.BRIEF_PATIENCE,
            fatal=True,
        )


def _collapsed(target: Decision) -> Iterator[Concern]:
    """One group has so few rows near the cut-off that no price could keep the volume."""
    if target.volume is None or not (rows := target.volume.counts[0]).all():
        return
    for words, (made, natural) in (("accepting", yes := target.volume.counts[1:3] / rows), ("refusing", 1 - yes)):
        for label in np.flatnonzero((made < c.RARE) & (made * c.COLLAPSED + 3 / rows < natural))[:1]:
            labels = target.options.target == "labels"
            yield Concern(
                "rare",
                f"{f'Label {label}' if labels else 'A decision'} is being made fair by {words} "
                f"almost nobody: {made[label]:.2%} of rows, where about {natural[label]:.1%} would be without the "
                f"penalty. {'Move its threshold' if labels else 'Fix the volume with positive_rate='}, or allow some "
                "gap with min_ratio= or max_gap=.",
                c.PATIENCE,
            )


def _budget(constraint: Constraint, budget: Budget, unit: float, steered: bool) -> Iterator[Concern]:
    table, capped = constraint.table(shifted=True), constraint.controller.bound.max() >= core.HIGHEST
    found = table.summary(budget)
    gap, chance = float(found.gaps.max()) * unit, float(table.noise().max()) * unit
    if budget.max_gap is not None and chance > budget.max_gap and budget.max_gap < gap < 2 * chance:
        rows, more = ("the held-out rows", "their number") if steered else ("these batches", "the batch size")
        yield Concern(
            "budget",
            f"The budget max_gap={budget.max_gap:g} lies below what {rows} can resolve: chance alone shows a gap of "
            f"about {chance:.2g}, so the penalty grows and chases noise. Raise max_gap or {more}, give f fewer "
            "columns or levels, merge rare groups, or leave max_gap out to close the gap as far as it will go.",
            c.LONG_PATIENCE,
        )
    elif missed := unmet(gap, found.ratio(), budget, 1 if capped else 2):
        yield Concern(
            "budget",
            f"The budget is not being met: {missed}. Train longer, merge groups that are too rare "
            "to measure, or relax the budget. In a loop of your own, check that the penalty is added to the loss.",
            c.LONG_PATIENCE,
        )


def _small_groups(constraint: Constraint, unit: float) -> Iterator[Concern]:
    """The gap averages over everyone's F and over many steps, and a small group can be lost in either."""
    marginal, steps = constraint.propensity.marginal(), constraint.controller.steps
    small = (marginal > 0) & (marginal < c.SMALL_GROUP)
    if not small.any() or steps < c.PATIENCE:
        return
    table, recent = constraint.table(), constraint.recent
    gap, own, noise = float(constraint.summary().gaps.max()), table.own_gaps(), table.noise().max(1)
    rows = recent.seen / steps * c.PATIENCE / 2  # while the model is much the same
    lately = table._replace(worth=table.worth * rows / (2 * recent.window or 1)).noise().max(1)
    concentrated, thin = own - noise > max(2 * gap, c.HIDDEN_GAP), lately > np.maximum(gap - noise, c.HIDDEN_GAP)
    for group in np.flatnonzero(small & (concentrated | thin))[:1]:
        label = ", ".join(map(str, constraint.propensity.schema.groups.labels()[group]))
        cause = (
            f"over its own rows the gap is {own[group] * unit:.2g}"
            if concentrated[group]
            else f"recent batches hold too few of them to show a gap under {lately[group] * unit:.2g}"
        )
        yield Concern(
            "small group",
            f"stats()['gap'] is {gap * unit:.2g}, but may hide the small group {label!r} ({marginal[group]:.1%} of the "
            f"rows): {cause}. Judge it by cfreg.audit(...).by_group on new rows. To close its gap, draw its rows more "
            "often, or use larger batches and a learning rate that decays.",
            c.PATIENCE,
        )
