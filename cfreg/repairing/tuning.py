"""The least strength of a correction at which its budget is likely to hold on new rows.

It keeps room for 1.65 standard errors of the gap. That is no proof, and docs/results/trees.md counts the misses.
"""

from bisect import bisect_left
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..constraint import Options
from ..constraint.learner import Stats
from ..constraint.summary import ONE_SIDED, Summary
from ..data import Batch
from ..data.categories import joint
from ..gaps import CellSums, divide
from . import constants as c
from .adjustment import Adjustment, Part
from .links import response
from .terms import Terms

BANDWIDTH = 1.4  # The bandwidth of a smoothed decision, in deviations of the margins times the cube root of the rows.
TRAINING_BIAS = 1.8  # The standard errors by which a model's gap may differ on the rows that it was trained on.
MOST_DISAGREEMENT = 2.0  # The standard errors between the fitting and the held-out rows that chance explains.
NOISE_LEFT = (
    0.5  # The share of the fitting rows' noise that stays as a gap, since a fit cannot tell it from a real one.
)
REVERSED_SHARE = 0.5  # The share of those rows' squared gap against a stratum's first direction that is real.
MOST_ROOM = 0.8  # The most of a budget that is kept as room for error. Few rows cannot show that any strength meets it.


class Gaps(NamedTuple):
    """One attribute's gaps on some rows."""

    summary: Summary
    error: np.ndarray  # Their standard errors.
    noise: np.ndarray  # The gaps that chance alone would show between two groups. They are 0 for a continuous F.
    groups: int
    shortfall: tuple[float, float]  # 1 less the least ratio that the budget is about, and its standard error.

    @property
    def gaps(self) -> np.ndarray:
        return np.nan_to_num(self.summary.gaps)

    @property
    def floor(self) -> np.ndarray:
        """The noise in the widest of several groups' gaps."""
        return self.noise * (self.groups - 1) ** 0.5


class GapEstimator:
    """Measures a correction on some rows, at any strength. It is far quicker than an audit, and proves nothing."""

    def __init__(self, fitted: Adjustment, part: Part, terms: Terms) -> None:
        self.fitted, self.reading, self.budget = fitted, part.reading, fitted.options.budget
        self._margins, self._shift = (
            fitted.margins if part is fitted.part else part.scores().margins(),
            fitted.shift(part),
        )
        options = replace(fitted.options, positive_rate=None, threshold=Options.threshold)
        self.penalty, self.batches = fitted.penalty.restarted(options, fitted.batches), fitted.batches
        if part is not fitted.part:
            self.penalty, self.batches = self.penalty.with_rows(fitted.batches, part.reading.cohort.alone())
        self._to_reference = terms.limits is not None and terms.limits.pairs == "reference"
        self._measured: dict[float, tuple[float, dict[str, Gaps]]] = {}

    def z(self, strength: float) -> np.ndarray:
        return self.fitted.outcome(self._margins + self._shift(strength))

    def outcome(self, strength: float) -> np.ndarray:
        self.penalty.target = self.penalty.new_target(z := self.z(strength), self.batches)
        return self.penalty.target.hard(z)

    def at(self, strength: float) -> tuple[float, dict[str, Gaps]]:
        """The unit of the gaps, and each attribute's."""
        if strength not in self._measured:
            outcome = self.outcome(strength)
            each = {
                name: self._measure(name, batch, _own(outcome, batch)) for name, batch in self.batches.parts.items()
            }
            self._measured[strength] = self.penalty.target.unit or 1.0, each
        return self._measured[strength]

    def _measure(self, name: str, batch: Batch, outcome: np.ndarray) -> Gaps:
        constraint, shortfall = self.penalty.constraints[name], (0.0, 0.0)
        summary, chance = constraint.hold_out(batch, outcome, False)
        error, noise = np.array(chance) * _design_effect(batch, outcome, self.reading.person_in(name)) ** 0.5
        groups = constraint.propensity.schema.groups
        if self.budget.min_ratio is not None:
            reference = self.reading.reference_in(name, groups.labels()) if self._to_reference else None
            shortfall = max(zip(*map(np.ravel, summary.shortfall(error, reference)), strict=True), key=sum)
        return Gaps(summary, error, noise, groups.size, shortfall)

    def share(self, strength: float, less_noise: bool = False) -> float:
        """The share of the budget that these rows show to be used. With no budget, the gap."""
        (max_gap, min_ratio, _), (unit, each), shares = self.budget, self.at(strength), []
        for found in each.values():
            gaps = np.sqrt(np.maximum(found.gaps**2 - less_noise * found.floor**2, 0))
            shares += [gaps.max() * unit / (max_gap or 1)] if max_gap or not min_ratio else []
            shares += [found.shortfall[0] / (1 - min_ratio)] if min_ratio else []
        return float(max(shares))

    def stats(self, strength: float) -> Stats:
        unit, each = self.at(strength)
        return self.penalty.worst(
            {
                name: {"gap": float(found.summary.gaps.max()) * unit}
                | ({"ratio": 1 - float(found.shortfall[0])} if self.budget.min_ratio else {})
                for name, found in each.items()
            }
        )


def fairest(*estimators: GapEstimator) -> float:
    """The strength past which the gap opens the other way. Rows that are alike flip together, so it looks closely."""

    def best(strengths: np.ndarray) -> float:
        return min(strengths[strengths <= c.STRONGEST].tolist(), key=lambda at: sum(g.share(at) for g in estimators))

    return best(best(np.arange(1, c.STRONGEST / c.COARSE + 1) * c.COARSE) + np.arange(-3, 4) * c.COARSE / 4)


def _own(outcome: np.ndarray, batch: Batch) -> np.ndarray:
    return outcome if batch.keep is None else outcome[:, batch.keep]


def _design_effect(batch: Batch, outcome: np.ndarray, person: np.ndarray | None) -> float:
    """The variance of a group's rate, over what it would be if each row were a person of its own."""
    if person is None:
        return 1.0
    residual = batch.weights() * (outcome - np.average(outcome, 1, batch.weights(), keepdims=True))
    units = joint([person, batch.group])
    return max(
        float(divide(sum(np.square(np.bincount(units, row)).sum() for row in residual), np.square(residual).sum())), 1.0
    )


def _bandwidth(z: np.ndarray) -> float:
    """The distance from the cut-off within which a decision counts in part. Far scores must not widen it."""
    share = BANDWIDTH / z.shape[1] ** (1 / 3)
    lead = np.abs(z) if len(z) == 1 else np.diff(np.sort(z, 0)[-2:], axis=0)
    return min(share * float(z.std()), float(np.quantile(lead, min(2 * share, 1)))) or 1e-9


def _used(allowed: float, value: Any, error: Any, unseen: Any = 0.0) -> float:
    """The share of a limit that a figure uses, with room for its error. An `unseen` gap adds to it in squares."""
    most = np.maximum(value + np.minimum(ONE_SIDED * error, MOST_ROOM * allowed), 0)
    return float(np.max(np.hypot(most, np.minimum(unseen, MOST_ROOM * allowed)))) / allowed


class Tuner:
    """Chooses a correction's strength, from its training rows and from held-out ones."""

    def __init__(self, fitted: Adjustment, part: Part, terms: Terms) -> None:
        self.fitted, self.own, self.held = (
            fitted,
            GapEstimator(fitted, fitted.part, terms),
            GapEstimator(fitted, part, terms),
        )
        self._bandwidth = _bandwidth(self.held.z(0.0))

    @cached_property
    def fairest(self) -> float:
        return fairest(self.own, self.held)

    @cached_property
    def tuned(self) -> tuple[float, bool]:
        """The strength, and whether the held-out rows are over the budget even so."""
        if not self.held.budget:
            return min(0.0, self.fairest, key=self.held.share), False
        for coarse in np.arange(0, c.STRONGEST + c.STEP, c.COARSE).tolist():
            if self._used(coarse) <= 1:
                finer = np.arange(max(coarse - c.COARSE + c.STEP, 0), coarse + c.STEP / 2, c.STEP).tolist()
                strength = finer[bisect_left(finer[:-1], True, key=lambda at: self._used(at) <= 1)]
                # Rows that are alike flip together, and may open the gap the other way. Both sets of rows then show it.
                return strength, all(
                    estimator.share(strength, less_noise=True) > 1 for estimator in (self.own, self.held)
                )
        strength = min(0.0, self.fairest, key=self._used)
        return strength, self.held.share(strength, less_noise=True) > 1

    def _used(self, strength: float) -> float:
        """The share of the budget that new rows would use, at most."""
        (max_gap, min_ratio, _), (unit, each), used = self.held.budget, self.held.at(strength), []
        for name, found in each.items():
            if min_ratio:
                own = self.own.at(strength)[1][name].shortfall[0]  # It is too small, but less noisy.
                used += [_used(1 - min_ratio, *found.shortfall), _used(1 - min_ratio, own, 0.0)]
            if max_gap:
                schema, allowed = self.held.penalty.schemas[name], max_gap / unit
                # This one sees gaps in any direction. For a categorical F it is so noisy that it counts only if plain.
                plain = np.sqrt(np.maximum(found.gaps**2 - found.floor**2, 0))
                used.append(_used(allowed, plain, found.error if schema.continuous else -found.error))
                if schema.categorical or not schema.continuous:
                    used.append(_used(allowed, *self._signed(name, strength)))
        return max(used)

    def _signed(self, name: str, strength: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gap within strata on new rows, its standard error, and the gap in directions that no rows show.

        Noise inflates each stratum's absolute difference, so its direction is the frozen model's on the fitting rows.
        Those rows cannot show the gap that is left, since the correction was fitted to them. But both sets of rows
        measure the frozen model's gap, so they show how lucky the held-out ones are: a control variate.
        """
        constraint, own, held = self.held.penalty.constraints[name], self.own, self.held

        def table(estimator: GapEstimator, outcome: np.ndarray) -> CellSums:
            batch = estimator.batches.parts[name]
            return constraint.table_of(batch, _own(outcome, batch)).first_grid().sums()

        def signed(estimator: GapEstimator, outcome: np.ndarray) -> np.ndarray:
            return table(estimator, outcome).signed_gaps(guide, constraint.kind.distance)

        guide, ours, error = table(own, own.outcome(0.0)), own.at(strength)[1][name], held.at(strength)[1][name].error
        reversed_gap = np.maximum(ours.gaps**2 - signed(own, own.outcome(strength)) ** 2, 0)
        frozen, moved = self._smoothed(held, 0.0), self._smoothed(held, strength)
        apart = signed(own, self._smoothed(own, 0.0)) - signed(held, frozen)
        # The fitting rows are more, and count as far as the held-out ones do not contradict them.
        beyond_chance = apart**2 - MOST_DISAGREEMENT**2 * (ours.error**2 + error**2)
        fitting_variance = ours.error**2 + np.maximum(
            self.fitted.memorised * (TRAINING_BIAS * ours.error) ** 2, beyond_chance
        )
        coefficient, variance = divide(error**2, fitting_variance + error**2), held.outcome(strength).var(1) + 1e-12
        left, taken = (
            constraint.kind.by_gap(part.var(1) / variance)
            for part in (moved - coefficient[:, None] * frozen, coefficient[:, None] * frozen)
        )
        unseen = np.sqrt((NOISE_LEFT * ours.floor) ** 2 + REVERSED_SHARE * reversed_gap)
        return signed(held, moved) + coefficient * apart, np.sqrt(left * error**2 + taken * fitting_variance), unseen

    def _smoothed(self, estimator: GapEstimator, strength: float) -> np.ndarray:
        """The outcome. A decision counts in part near its cut-off, so that more rows tell of a change."""
        if self.fitted.options.target != "decision":
            return 1.0 * estimator.outcome(strength)
        return response(self.fitted.link, estimator.z(strength) / self._bandwidth)
