"""The penalty on a booster's margins. Each round is one step, and sees every row."""

from typing import Any

import numpy as np

from ..alerts import warn
from ..constraint import Monitor, Options, Pace, Penalty, diagnostics
from ..constraint.targets import TARGETS
from ..data import Batches, Cohort, Declared, read_each
from ..data.each import described

_TARGETS = ("decision", "score", "mean")
_APPLY = ("budget", "overlap", "faint")  # the concerns that make sense for trees
_TALLIED, _TALLY_ROUNDS = ("constant", "rare"), 50  # and those that do once the first rounds have faded
_SLACK = 1.2  # times a budget, which the last round's gap may miss it by
_OPEN = 0.05  # a gap, beyond its noise, that does not count as closed


def checked_options(*, target: str, **more: Any) -> Options:
    if target not in _TARGETS:
        raise ValueError(f"target must be one of {list(_TARGETS)} for trees, but is {target!r}.")
    options = Options.given(target=target, **more)
    TARGETS[target].check_shape((0,), 1, options)
    return options


class Rounds:
    def __init__(
        self, options: Options, declared: Declared, cohort: Cohort, labels: np.ndarray, logistic: bool | None = None
    ) -> None:
        """`labels` has every row, those of weight 0 too."""
        if logistic is None:
            logistic = {"decision": True, "mean": False}.get(str(options.target), bool(np.isin(labels, (0, 1)).all()))
        if logistic and (labels.min() < 0 or labels.max() > 1):
            raise ValueError(
                f"The labels run from {labels.min():g} to {labels.max():g}, but a decision needs 0 and 1. Recode them, "
                'or for a regression pass target="mean".'
            )
        self.penalty, self.batches = Penalty.on(cohort, declared, options, Pace.rounds())
        self.options, self.monitor = options, Monitor(self.penalty)
        self.labels, self.logistic = labels.astype(np.float32), logistic
        self.left = 0  # rounds of this run, if the library has let on
        self.held: Batches | None = None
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
        slope = self._slope(margin[None])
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

    def _slope(self, z: np.ndarray) -> np.ndarray:
        """The penalty's derivative by each margin, on the scale of a loss that is summed over the rows. Then a step."""
        quote = self.penalty.quote(z, self.batches, self.penalty.weight() * self.batches.total_weight)
        slope = self.penalty.slope(z, quote)[1][0]
        self.monitor.update(self.monitor.sums(z, quote))
        self.penalty.step(z, quote)
        return slope

    def hold_out(self, f: Any, s: Any) -> None:
        """Name the rows whose margins `validate` will get. Those with labels new to training are left out."""
        cohort, schemas, parts = read_each({"f": f, "s": s}, probable=True), self.penalty.schemas, {}
        for name, schema in schemas.items():
            if rows := cohort.attributes.get(name):
                parts[name] = schema.encode(schema.check(rows), rows).familiar(schema)
            if not rows or not parts[name].comparable(schema.groups.size) or len(parts[name]) < rows.size / 2:
                raise ValueError(
                    f"validation must hold two or more groups of {described(name)}, under the same labels as training."
                )
        self.held = Batches.of(parts, cohort.everyone)

    def validate(self, margin: np.ndarray) -> None:
        """Call it after `derivatives`, with the same trees' margins on the held-out rows."""
        if self.held is not None and self.penalty.target.started:
            self.held_figures = self.penalty.hold_out(margin.astype(np.float32)[None], self.held, True).named()

    def stats(self) -> dict[str, float]:
        return self.penalty.stats() | self.held_figures

    def _review(self) -> None:
        """After the last round, since nothing that is amiss before it need last."""
        names = _APPLY + _TALLIED * (self.penalty.steps >= _TALLY_ROUNDS)
        found = [concern for concern in self.monitor.concerns() if concern.name in names]
        for concern in found if self.options.weight else ():
            self.monitor.tell(concern)
        if self.options.weight and not found and (missed := self._missed()):
            warn(
                f"After {self.penalty.steps} rounds {missed}. The prices need about 100 rounds at a learning rate of "
                "0.1 to settle. Boost for longer, or raise the learning rate or weight."
            )

    def _missed(self) -> str:
        goal, unit = self.options.goal, self.penalty.target.unit
        for name, constraint in self.penalty.constraints.items():
            found = constraint.controller.space.summary(shifted=True)
            gap = float(found.gaps().max())
            missed = diagnostics.unmet(gap * unit, float(found.ratios().min()), goal, _SLACK)
            if not goal and self.penalty.weight() >= 1 and gap > _OPEN + constraint.noise().max():
                missed = f"the gap is still {gap * unit:.3g}"
            if missed:
                return f"{missed} for {name}" if name else missed
        return ""
