"""All that is done with the certifying rows.

The frozen model is tested first. Then come the strengths from the fairest down, in an order that was fixed without
these rows, until one does not pass. A wrong certificate needs the frozen model to pass wrongly, or the first strength
of that sequence that is truly over the budget. Each does with a chance of at most (1 − confidence) / 2.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..alerts import progress
from ..auditing.auditor import Auditor
from ..auditing.check import together
from ..auditing.decided import Decided
from ..auditing.estimators.errors import auc
from ..data import Column, Reading
from ..data.anonymity import may_show, one_each
from . import constants as c
from .adjustment import Adjustment, Part
from .record import Search, Trial
from .scores import FrozenScores
from .terms import Terms


class Certifier:
    """Every figure but those of the two whole audits is about the people who may be shown."""

    def __init__(self, fitted: Adjustment, part: Part, terms: Terms, threshold: float) -> None:
        assert terms.limits is not None
        self.fitted, self.terms, self.limits, self.threshold = fitted, terms, terms.limits, threshold
        self.target, self.whole, self.shift = str(terms.options.target), part.scores(), fitted.shift(part)
        reading = part.reading.with_columns(y_pred=self._column(self.whole))
        self.auditor = Auditor(reading, self.target, terms.options.seed, _labels(self.whole, self.target))
        self.publishable = self.auditor.require_two_groups().publishable
        self.rows = self.publishable.given.rows
        self.kept = reading.rows.positions.searchsorted(self.rows.positions)
        self.frozen = self.whole.take(self.kept)

    @staticmethod
    def outcome(part: Part, terms: Terms, threshold: float) -> Decided:
        """The frozen model's, as an audit reads it."""
        scores, target = part.scores(), str(terms.options.target)
        return Decided.read(
            [scores.column(target, threshold)], target, None, part.reading.rows.weight, _labels(scores, target)
        )

    def _column(self, scores: FrozenScores) -> list[Column]:
        return [scores.column(self.target, self.threshold)]

    def _moved(self, strength: float) -> FrozenScores:
        return self.frozen.moved(self.shift(strength)[:, self.kept])

    def search(self, first: float, tuned: Callable[[], float], proving: bool) -> Search:
        """The sequence runs down from `first`. The result is the mildest that passes if `proving`, or else `tuned`."""
        self.publishable.between(self._column(self._moved(first)))
        tried, running = {0.0: self._try(0.0)}, True
        slow = self.target == "score" or any(own.schema.continuous for own in self.publishable.attributes.values())
        for number in progress(range(round(first / c.STEP), 0, -1), "trying each strength"):
            strength = number * c.STEP
            if running or strength == first or number % c.SHOWN_EVERY[slow] == 0:
                tried[strength] = self._try(strength, running)
                running = tried[strength][0].certified
        passed = [strength for strength, (trial, _) in tried.items() if trial.certified]
        strength = min(passed) if passed and proving else tuned()
        tried[strength] = tried.get(strength) or self._try(strength, False)
        if proving and strength and not passed:  # Nothing is claimed, so these rows may help the best effort.
            strength = min((own for own in tried if own >= strength and self._within(tried[own][1])), default=strength)
        if refusal := self.fitted.refusal(strength):
            raise ValueError(refusal)
        chosen = tried[strength][0]
        served = [tried[own] for own in sorted(tried) if not self.fitted.refusal(own)]
        before = self.auditor.audit()
        after = self.auditor.audit(self._column(self.whole.moved(self.shift(strength)))) if strength else before
        return Search(
            **chosen._replace(after=after)._asdict(),
            confidence=self.terms.confidence,
            fairest=tried[first][0].check,
            alternatives=[figures for _, figures in served],
            before=before,
            directions=self.fitted.directions(),
            others=[trial for trial, _ in served if trial is not chosen],
            notes=self.fitted.notes,
            model=self.fitted.description,
            threshold=self.threshold if (self.target, self.whole.link) == ("decision", "logistic") else None,
        )

    def _within(self, estimates: dict[str, Any]) -> bool:
        gap, ratio = self.limits.max_gap, self.limits.min_ratio
        return (gap is None or estimates["gap"] <= gap) and (ratio is None or estimates["ratio"] >= ratio)

    def _try(self, strength: float, in_sequence: bool = True) -> tuple[Trial, dict[str, Any]]:
        scores, confidence = self._moved(strength), self.terms.confidence
        audit = self.publishable.audit(self._column(scores), brief=True)._withheld()
        judges = {name: judge for name, own in (audit.by_attribute or {"": audit}).items() if (judge := own._bounds)}
        check = together({name: judge.check(self.limits, confidence) for name, judge in judges.items()})
        ends = [gap.interval(confidence) if (gap := judge.gap) else (np.nan, np.nan) for judge in judges.values()]
        ratios = [judge.least_ratio(self.limits) for judge in judges.values()]
        trial = Trial(
            strength,
            self.fitted.bias(strength),
            in_sequence and bool(check),
            check,
            self._changes(scores),
            audit._without_bounds(),
        )
        return trial, {
            "strength": strength,
            "changed": self._changed(scores),
            **self._lending(scores),
            "gap": audit.gap,
            "ratio": float(np.fmin.reduce(ratios)),
            "outcome": check.outcome,
            "interval": tuple(np.max(ends, axis=0).tolist()),
        }

    def _lending(self, scores: FrozenScores) -> dict[str, float | None]:
        """What a lender weighs. The favourable decision is an approval, and the other label is bad."""
        found: dict[str, float | None] = dict.fromkeys(("accuracy", "approval_rate", "auc", "bad_rate"))
        if self.target == "mean" or not self._enough(np.ones(self.rows.size, bool)):
            return found
        made, good, binary = scores.decisions(self.threshold), self.terms.approval, scores.link == "logistic"
        found["approval_rate"] = self._share(made == good) if binary else None
        if y := self.rows.columns.get("y"):
            truth, there, weight = y[0].values, y[0].there(), self.rows.weight
            found["accuracy"], approved = self._share(made == truth, there), there & (made == good)
            if binary:
                found["auc"] = auc(scores.logits()[there], truth[there] > 0, None if weight is None else weight[there])
                found["bad_rate"] = self._share(truth != good, approved) if self._enough(approved) else None
        return found

    def _enough(self, rows: np.ndarray) -> bool:
        person = self.publishable.given.person
        return bool(may_show(len(one_each(None if person is None else person[rows], rows.sum()))))

    def _changed(self, scores: FrozenScores) -> float:
        """The share of the decisions, or for means the average change over the average size."""
        if self.target != "mean":
            return self._share(scores.decisions(self.threshold) != self.frozen.decisions(self.threshold))
        before = self.frozen.predictions()
        return self._share(np.abs(scores.predictions() - before)) / (self._share(np.abs(before)) or 1)

    def _share(self, values: np.ndarray, among: Any = slice(None)) -> float:
        return float(np.average(values[among], weights=None if self.rows.weight is None else self.rows.weight[among]))

    def _changes(self, repaired: FrozenScores) -> list[dict[str, Any]]:
        """With Probabilities, each row counts in every group by its chance."""
        if self.target == "mean":
            was, now = self.frozen.predictions(), repaired.predictions()
        else:
            was, now = (s.decisions(self.threshold) == self.terms.approval for s in (self.frozen, repaired))
        changes, kinds = list[dict[str, Any]](), {"before": was, "after": now, "gain": now > was, "lose": was > now}
        for attribute, own in self.publishable.attributes.items():
            design, named = own.design, {"attribute": attribute} if attribute else {}
            order = np.argsort(design.groups)
            shares = design.means(np.array([values[design.order] for values in kinds.values()], np.float64))[order]
            for group, found, people in zip(own.groups, shares.tolist(), design.totals(1)[order], strict=True):
                changes += [named | {"group": group} | dict(zip(kinds, found, strict=True))] * int(may_show(people))
        return changes


def _labels(scores: FrozenScores, target: str) -> list[int] | None:
    return list(range(max(len(scores.margins()), 2))) if target == "decision" else None


def with_truth(reading: Reading, scores: FrozenScores, target: str) -> Reading:
    """With y only where the audit can use it, and then the probabilities that show up a model which has seen it."""
    y, classes = reading.rows.columns.get("y"), np.arange(max(len(scores.margins()), 2))
    if not y or target == "mean":
        return reading
    labels = np.unique(y[0].values[y[0].there()])
    if len(y) == 1 and len(labels) and not y[0].text and np.isin(labels, classes).all():
        probability = [Column("scores", None, None, scores.predictions())] if scores.link == "logistic" else []
        return reading.with_columns(probability=probability)
    if target == "decision" and len(labels):
        raise ValueError(
            f"y must be {' or '.join(map(str, classes))}, as the decisions are, but holds {labels[:5].tolist()}. "
            "Pass y == the label that a high score stands for."
        )
    return reading.with_columns(y=[])
