"""The game on a booster's margins. Each round is one step, and sees every row."""

from itertools import chain
from typing import Any

import numpy as np
import torch

from .. import propensity as propensities
from .._runtime.alerts import warn
from .._runtime.ranks import Ranks
from ..inputs import Batch, Declared, Options, Rows, encode_all, read
from ..inputs.options import FIXED_VOLUME
from ..learning import Learner
from ..learning.validation import held_out
from ..targets import OutcomeTarget, choose, review

_TARGETS = ("decision", "score", "mean")
_APPLY = ("budget", "overlap", "faint")  # the concerns that make sense for trees
_TALLIED, _TALLY_ROUNDS = ("constant", "rare"), 50  # and those that do once the first rounds have faded
_SLACK = 1.2  # times a budget, which the last round's gap may miss it by
_OPEN = 0.05  # a gap, beyond its noise, that does not count as closed


def checked_options(*, target: str, threshold: float | None, positive_rate: float | None, **more: Any) -> Options:
    if target not in _TARGETS:
        raise ValueError(f"target must be one of {list(_TARGETS)} for trees, but is {target!r}.")
    if threshold is not None and positive_rate is not None:
        raise ValueError(FIXED_VOLUME)
    threshold = 0.5 if threshold is None else threshold
    options = Options(target, threshold=threshold, positive_rate=positive_rate, whole=True, **more)
    choose(options).check_width(1, options)
    propensities.check(options.propensity)
    return options


class Rounds:
    def __init__(
        self, options: Options, declared: Declared, rows: Rows, labels: np.ndarray, logistic: bool | None = None
    ) -> None:
        """`rows` holds f and s. `labels` has every row, those of weight 0 too."""
        if logistic is None:
            logistic = {"decision": True, "mean": False}.get(options.target, bool(np.isin(labels, (0, 1)).all()))
        if logistic and (labels.min() < 0 or labels.max() > 1):
            raise ValueError(
                f"The labels run from {labels.min():g} to {labels.max():g}, but a decision needs 0 and 1. Recode them, "
                'or for a regression pass target="mean".'
            )
        schema, self.batch = encode_all(rows, declared)
        if not self.batch.comparable(schema.groups.size):
            raise ValueError("s holds a single group, so there is nobody to compare it with.")
        self.options, self.learner = options, Learner(schema, options, Ranks.local())
        self.learner.fit(schema, self.batch)
        target = self.learner.prepare(schema, 1)
        assert isinstance(target, OutcomeTarget)
        self.target, self.rows = target, target.whole_rows(self.batch)
        self.labels, self.logistic = labels.astype(np.float32), logistic
        self.left = 0  # rounds of this run, if the library has let on
        self.held: Batch | None = None
        self.held_figures: dict[str, float] = {}

    def derivatives(self, margin: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """One round: the first and second of the loss plus the penalty. Both libraries leave the weights to this."""
        margin = margin.reshape(-1).astype(np.float32)
        if self.logistic:
            chance = np.tanh(margin / 2) / 2 + np.float32(0.5)
            gradient, hessian = chance - self.labels, np.maximum(chance * (1 - chance), np.float32(1e-7))
        else:
            gradient, hessian = margin - self.labels, np.ones_like(margin)
        if weight is not None:
            gradient, hessian = gradient * weight, hessian * weight
        slope = self._slope(margin)
        if self.logistic:  # about the sigmoid's curvature on its slope. Without it, sure rows' leaves would leap
            hessian += np.abs(slope) / 2
        elif self.options.target == "mean":  # the libraries' squared error is halved
            slope /= 2
        else:  # it resists a score's prices more than a cross-entropy does, and the rounds are few
            slope *= 2
        gradient += slope
        self.left -= 1
        if self.left == 0:
            self._review()
        return gradient, hessian

    def _slope(self, margin: np.ndarray) -> np.ndarray:
        """The penalty's derivative by each margin, on the scale of a loss that is summed over the rows. Then a step."""
        keep = self.batch.keep
        z = torch.from_numpy(margin if keep is None else margin[keep])[:, None].requires_grad_()
        with torch.enable_grad():
            penalty, view = self.target.charge(z, self.rows, self.options.weight * self.rows.total_weight)
        found = torch.autograd.grad(penalty, z)[0].numpy()[:, 0]
        self.learner.step(z, self.batch, view, alone=True)
        if keep is None:
            return found
        slope = np.zeros(len(margin), np.float32)
        slope[keep] = found
        return slope

    def hold_out(self, f: Any, s: Any) -> None:
        """Name the rows whose margins `validate` will get. Those with labels new to training are left out."""
        schema, rows = self.learner.schema, read({"f": f, "s": s}, probable=True)
        self.held = schema.encode(schema.check(rows), rows).known()
        if not self.held.comparable(schema.groups.size) or len(self.held) < rows.size / 2:
            raise ValueError("validation must hold two or more groups, under the same labels of f and s as training.")

    def validate(self, margin: np.ndarray) -> None:
        """Call it after `derivatives`, with the same trees' margins on the held-out rows."""
        if self.held is not None and self.target.started:
            kept = margin if self.held.keep is None else margin[self.held.keep]
            self.held_figures = self.target.hold_out(kept.astype(np.float32)[None], self.held, True)

    def stats(self) -> dict[str, float]:
        return self.learner.stats() | held_out(self.held_figures)

    def _review(self) -> None:
        """After the last round, since nothing that is amiss before it need last."""
        names = _APPLY + _TALLIED * (self.learner.steps >= _TALLY_ROUNDS)
        found = [c for c in chain(self.learner.concerns(self.batch), self.target.concerns()) if c.name in names]
        for concern in found if self.options.weight else ():
            warn(concern.message)
        if self.options.weight and not found and (missed := self._missed()):
            warn(
                f"After {self.learner.steps} rounds {missed}. The prices need about 100 rounds at a learning rate of "
                "0.1 to settle. Boost for longer, or raise the learning rate or weight."
            )

    def _missed(self) -> str:
        found, goal, unit = self.target.game.space.summary(shifted=True), self.options.goal(), self.target.unit()
        if goal:
            return review.unmet(found, goal, unit, _SLACK)
        gap = float(found.gaps().max())
        still_open = self.options.weight >= 1 and gap > _OPEN + self.target.noise()
        return f"the gap is still {gap * unit:.3g}" if still_open else ""
