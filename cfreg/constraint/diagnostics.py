"""Notices a run whose figures cannot be taken at their word. It only reads: nothing here changes a price."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..alerts import warn
from ..data.each import described
from ..storage.stateful import Stateful
from . import constants as core
from . import thresholds as c
from .constraint import Constraint
from .controller import Goal
from .penalty import Learner, Penalty, Quote, finite
from .propensity import Propensity
from .space import Summary
from .tally import Tally
from .targets import Decision

OFF_SCALE = (
    'target="mean" expects a squared error of z itself, averaged over the batch. If z is a log rate or a logit, or the '
    "loss is another one, z is not on the loss's scale: pick the prediction with select=, and scale weight to the loss."
)


class Concern(NamedTuple):
    name: str
    message: str
    patience: int = 0  # steps for which it must last before the user is told


class Monitor(Stateful):
    saved = ("warned", "suspected", "validated")

    def __init__(self, learner: Learner) -> None:
        self.learner, self.validated = learner, False
        self.tally: Tally | None = None
        self.warned: list[str] = []
        self.suspected: dict[str, int] = {}  # each present concern, and the step since which it has lasted

    def state(self) -> dict[str, Any]:
        return super().state() | {"tally": self.tally}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.tally = state["tally"] and Tally(*state["tally"])

    def sums(self, z: Any, quote: Quote, squashed: bool = False) -> Tally | None:
        """Before a step, for the processes to add up."""
        penalty = self.learner
        if not isinstance(penalty, Penalty) or not isinstance(penalty.target, Decision):
            return None
        if penalty.steps % c.WATCH_EVERY and (penalty.steps > c.WATCH_EVERY or not penalty.pace.memory):
            return None
        lasting = [penalty.constraints[name].controller.lasting_price(own.sample) for name, own in quote.parts.items()]
        price = penalty.total(quote.batches, lasting) * penalty.options.weight
        return Tally.of(penalty.target, *finite(z, quote.batches.weight), price, quote.terms[-1], squashed)

    def update(self, tally: Tally | None) -> None:
        if tally is not None:
            self.tally = tally if self.tally is None else self.tally.followed_by(tally)

    def warn_once(self, name: str, message: str) -> None:
        if name not in self.warned:
            self.warned.append(name)
            warn(message)

    def review(self) -> None:
        """After a step, tell the user of what has lasted."""
        if (steps := self.learner.steps) % c.REVIEW_EVERY:
            return
        concerns = [concern for concern in self.concerns() if not (self.validated and concern.name == "memorised")]
        self.suspected = {concern.name: self.suspected.get(concern.name, steps) for concern in concerns}
        for name, message, patience in concerns:
            if steps - self.suspected[name] >= patience:
                self.warn_once(name, message)

    def concerns(self) -> Iterator[Concern]:
        learner = self.learner
        for name in learner.names:
            found = list(self._overlap(name, learner.propensities.get(name)))
            if isinstance(learner, Penalty) and name in learner.constraints:
                found += _of_constraint(learner, learner.constraints[name])
            for concern in found:
                yield concern._replace(message=f"For {described(name)}: {concern.message}") if name else concern
        if self.tally is not None:
            yield from (Concern(*found) for found in self.tally.concerns(learner.options))

    def _overlap(self, name: str, propensity: Propensity | None) -> Iterator[Concern]:
        steps, rows = self.learner.steps, self.learner.rows
        if steps < c.REVIEW_STEPS or rows < c.REVIEW_ROWS:
            return
        if propensity is None or (propensity.totals > 0).sum() < 2:
            raise ValueError(
                f"{described(name)} has held {'a single' if propensity else 'no known'} group in {rows:,.0f} rows, so "
                "there is nobody to compare. If the rows are sorted, shuffle them, or call reg.fit on them all."
            )
        if propensity.schema.probable or rows < c.REVIEW_ROWS_PER_STRATUM * propensity.schema.strata.size:
            return
        marginal = propensity.marginal()
        unexplained = propensity.distance.sum() / (2 * marginal * (1 - marginal)).sum()
        if propensity.coverage < c.LEAST_COVERAGE or unexplained < c.LEAST_UNEXPLAINED:
            yield Concern(
                "overlap",
                f"F nearly determines S: it explains {1 - unexplained:.0%} of it, and {propensity.coverage:.0%} of "
                "rows have anyone to be compared with (coverage). With so little overlap, fairness given F constrains "
                "almost nothing. Check that f holds no proxy for s, or use fewer or coarser columns.",
            )


def noise(constraint: Constraint, rows: float | None = None) -> np.ndarray:
    """For each group, the gap that chance alone would show in so many rows, or in the recent ones."""
    blur = np.sqrt(constraint.stand_in.blur) if constraint.stand_in else 1.0
    return constraint.controller.space.noise(constraint.propensity.marginal(), rows) * blur


def unmet(found: Summary, goal: Goal, unit: float, slack: float) -> str:
    """Words for a limit that is used up more than `slack` times, if there is one."""
    gap, ratio = float(found.gaps().max()) * unit, float(found.ratios().min())
    if goal.max_gap is not None and gap > slack * goal.max_gap:
        return f"the gap is {gap:.3g}, over max_gap={goal.max_gap:g}"
    if goal.min_ratio is not None and 1 - ratio > slack * (1 - goal.min_ratio):
        return f"the ratio of the worst pair of groups is {ratio:.3g}, under min_ratio={goal.min_ratio:g}"
    return ""


def _of_constraint(penalty: Penalty, constraint: Constraint) -> Iterator[Concern]:
    options, target = penalty.options, penalty.target
    if options.weight and options.goal():
        yield from _budget(constraint, options.goal(), target.unit, target.steered)
    elif options.target == "mean" and options.weight >= 1 and not target.steered:
        gap = float(constraint.controller.space.summary().gaps().max())
        if gap > c.OPEN + noise(constraint).max():
            message = f"The gap in means stays at {gap * target.unit:.3g}, so the penalty is too weak. {OFF_SCALE}"
            yield Concern("scale", message, c.LONG_PATIENCE)
    yield from _small_groups(constraint, target.unit)
    if constraint.stand_in and (clarity := constraint.stand_in.clarity) < core.FAINTEST:
        yield Concern(
            "faint",
            f"The probabilities in s say almost nothing beyond F: they explain {clarity:.1%} of what tells "
            "some of the groups apart. The gap between those is understated, and may stay open. Merge the groups "
            "that they cannot tell apart, or find better probabilities.",
            c.BRIEF_PATIENCE,
        )


def _budget(constraint: Constraint, goal: Goal, unit: float, steered: bool) -> Iterator[Concern]:
    controller = constraint.controller
    found, capped = controller.space.summary(shifted=True), controller.multiplier.value.max() >= core.CAP
    gap, chance = float(found.gaps().max()) * unit, float(noise(constraint).max()) * unit
    if goal.max_gap is not None and chance > goal.max_gap and goal.max_gap < gap < 2 * chance:
        rows, more = ("the held-out rows", "their number") if steered else ("these batches", "the batch size")
        yield Concern(
            "budget",
            f"The budget max_gap={goal.max_gap:g} lies below what {rows} can resolve: chance alone shows a gap of "
            f"about {chance:.2g}, so the penalty grows and chases noise. Raise max_gap or {more}, give f fewer "
            "columns or levels, merge rare groups, or leave max_gap out to close the gap as far as it will go.",
            c.LONG_PATIENCE,
        )
    elif missed := unmet(found, goal, unit, 1 if capped else 2):
        yield Concern(
            "budget",
            f"The budget is not being met: {missed}. Raise weight, train longer, merge groups that are too rare "
            "to measure, or relax the budget. In a loop of your own, check that the penalty is added to the loss.",
            c.LONG_PATIENCE,
        )


def _small_groups(constraint: Constraint, unit: float) -> Iterator[Concern]:
    """The gap averages over everyone's F and over many steps, and a small group can be lost in either."""
    marginal, space, steps = constraint.propensity.marginal(), constraint.controller.space, constraint.controller.steps
    small = (marginal > 0) & (marginal < c.SMALL_GROUP)
    if not small.any() or steps < c.PATIENCE:
        return
    gap, own = float(space.summary().gaps().max()), space.own_gaps()
    lately = noise(constraint, space.seen / steps * c.PATIENCE / 2)  # while the model is much the same
    concentrated, thin = own - noise(constraint) > max(2 * gap, c.HIDDEN_GAP), lately > max(gap, c.HIDDEN_GAP)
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
