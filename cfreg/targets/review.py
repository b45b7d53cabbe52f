"""When the running gap of an outcome target cannot be taken at its word."""

from collections.abc import Iterator

import numpy as np

from ..core import Game, Goal, Summary, Unmixing
from ..core import constants as core
from ..propensity import Propensity
from . import constants as c
from .base import Concern


def budget(game: Game, goal: Goal, unit: float, noise: float, steered: bool) -> Iterator[Concern]:
    found, capped = game.space.summary(shifted=True), game.budget.multiplier.max() >= core.CAP
    gap, noise = float(found.gaps().max()) * unit, noise * unit
    if goal.max_gap is not None and noise > goal.max_gap and goal.max_gap < gap < 2 * noise:
        rows, more = ("the held-out rows", "their number") if steered else ("these batches", "the batch size")
        yield Concern(
            "budget",
            f"The budget max_gap={goal.max_gap:g} lies below what {rows} can resolve: chance alone shows a gap of "
            f"about {noise:.2g}, so the penalty grows and chases noise. Raise max_gap or {more}, give f fewer "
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


def unmet(found: Summary, goal: Goal, unit: float, slack: float) -> str:
    """Words for a limit that is used up more than `slack` times, if there is one."""
    gap, ratio = float(found.gaps().max()) * unit, float(found.ratios().min())
    if goal.max_gap is not None and gap > slack * goal.max_gap:
        return f"the gap is {gap:.3g}, over max_gap={goal.max_gap:g}"
    if goal.min_ratio is not None and 1 - ratio > slack * (1 - goal.min_ratio):
        return f"the ratio of the worst pair of groups is {ratio:.3g}, under min_ratio={goal.min_ratio:g}"
    return ""


def faint(unmixing: Unmixing) -> Iterator[Concern]:
    if unmixing.clarity < core.FAINTEST:
        yield Concern(
            "faint",
            f"The probabilities in s say almost nothing beyond F: they explain {unmixing.clarity:.1%} of what tells "
            "some of the groups apart. The gap between those is understated, and may stay open. Merge the groups "
            "that they cannot tell apart, or find better probabilities.",
            c.BRIEF_PATIENCE,
        )


def small_groups(game: Game, unit: float, propensity: Propensity, blur: np.ndarray | float) -> Iterator[Concern]:
    """The gap averages over everyone's F and over many steps, and a small group can be lost in either."""
    marginal, space = propensity.marginal(), game.space
    small = (marginal > 0) & (marginal < c.SMALL_GROUP)
    if not small.any() or game.steps < c.PATIENCE:
        return
    gap, own, noise = float(space.summary().gaps().max()), space.own_gaps(), space.noise(marginal) * blur
    lately = space.noise(marginal, space.seen / game.steps * c.PATIENCE / 2) * blur  # while the model is much the same
    concentrated, thin = own - noise > max(2 * gap, c.HIDDEN_GAP), lately > max(gap, c.HIDDEN_GAP)
    for group in np.flatnonzero(small & (concentrated | thin))[:1]:
        label = ", ".join(map(str, propensity.schema.groups.labels()[group]))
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
