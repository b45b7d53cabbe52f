"""When the running gap of an outcome target cannot be taken at its word."""

from collections.abc import Iterator

import numpy as np

from ..core import Game
from ..core import constants as core
from ..propensity import Propensity
from . import constants as c
from .base import Concern


def budget(game: Game, max_gap: float, unit: float, marginal: np.ndarray) -> Iterator[Concern]:
    gap = float(game.space.gaps().max()) * unit
    if not gap > max_gap:
        return
    noise = float(game.space.noise(marginal).max()) * unit
    if noise > max_gap and gap < 2 * noise:
        yield Concern(
            "budget",
            f"The budget max_gap={max_gap:g} lies below what these batches can resolve: chance alone shows a gap of "
            f"about {noise:.2g}, so the penalty grows and chases noise. Raise max_gap or the batch size, give f fewer "
            "columns or levels, merge rare groups, or leave max_gap out to close the gap as far as it will go.",
            c.LONG_PATIENCE,
        )
    elif gap > 2 * max_gap or game.budget.multiplier.max() >= core.CAP:
        yield Concern(
            "budget",
            f"The budget max_gap={max_gap:g} is not being met: the gap is {gap:.3g} after hundreds of steps. Check "
            "that the penalty is added to the loss. Then raise weight, train longer, or relax max_gap.",
            c.LONG_PATIENCE,
        )


def small_groups(game: Game, unit: float, propensity: Propensity) -> Iterator[Concern]:
    """The gap averages over everyone's F and over many steps, and a small group can be lost in either."""
    marginal, space = propensity.marginal(), game.space
    small = (marginal > 0) & (marginal < c.SMALL_GROUP)
    if not small.any() or game.steps < c.PATIENCE:
        return
    gap, own, noise = float(space.gaps().max()), space.own_gaps(), space.noise(marginal)
    lately = space.noise(marginal, space.seen / game.steps * c.PATIENCE / 2)  # while the model stays much the same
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
