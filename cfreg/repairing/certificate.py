"""All that is done with the certifying rows.

The frozen model is tested first. Then come the strengths from the fairest down, in an order that was fixed without
these rows, until one does not pass. A wrong certificate needs the frozen model to pass wrongly, or the first strength
of that sequence that is truly over the budget. Each does with a chance of at most (1 − confidence) / 2.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ..alerts import progress
from ..auditing import Audit, Check
from ..auditing.check import Limits, together
from ..auditing.decided import Decided
from ..auditing.doubts import memorised
from ..auditing.estimators.errors import auc
from ..auditing.panel import Panel
from ..auditing.verdict import Judge
from ..constraint import Options
from ..data import Cohort, Column, Declared, Outcome
from ..data.ranks import FEWEST_SHOWN
from ..storage.records import recorded
from . import constants as c
from .scores import FrozenScores

Shift = Callable[[float], np.ndarray]  # what a strength adds to the margins


@recorded
class Search(NamedTuple):
    """What the search found. It holds figures, and no rows."""

    certified: bool
    strength: float
    confidence: float
    check: Check  # of the strength that was chosen
    fairest: Check
    alternatives: list[dict[str, Any]]
    changes: list[dict[str, Any]]  # for each group
    before: Audit
    after: Audit
    fitting_rows: int
    directions: Sequence[dict[str, Any]] = ()  # for each numeric column

    @property
    def rows(self) -> int:
        """The certifying ones."""
        return self.after.rows + self.after.unknown_rows

    def withheld(self) -> "Search":
        """As it may be filed."""
        after = self.after._withheld()
        return self._replace(
            check=self.check._withheld(),
            fairest=self.fairest._withheld(),
            changes=[
                change
                for change in self.changes
                if change["group"] in after.by_attribute.get(change.get("attribute", ""), after).groups
            ],
            before=self.before._withheld(),
            after=after,
        )


class Terms(NamedTuple):
    options: Options
    min_ratio: float | None  # the options' own, or one of means
    threshold: float
    confidence: float
    either: bool  # no decision was named as the good one


class Certifier:
    def __init__(self, cohort: Cohort, frozen: FrozenScores, declared: Declared, terms: Terms) -> None:
        self.rows, self.frozen = cohort.everyone, frozen
        self.options, min_ratio, self.threshold, self.confidence, self.either = terms
        self.limits, self.y, target = Limits(self.options.max_gap, min_ratio), None, self.options.target
        if y := self.rows.columns.get("y"):
            classes = np.arange(max(len(frozen.margins()), 2))
            numbers = len(y) == 1 and y[0].values.dtype.kind != "U"
            labelled = numbers and target != "mean" and np.isin(y[0].values, classes).all()
            if not labelled and target == "decision":
                raise ValueError(
                    f"y must be {' or '.join(map(str, classes))}, as the decisions are, but holds "
                    f"{np.unique(y[0].values)[:5].tolist()}. Pass y == the label that a high score stands for."
                )
            self.y = y[0].values.astype(np.int64) if labelled else None
        binary = self.y is not None and frozen.link == "logistic"
        doubt = (
            memorised(expit(frozen.logits()), self.y > 0, np.ones(len(self.y))) if binary and self.y is not None else ""
        )
        self.panel = Panel(cohort, declared, seed=self.options.seed, ties=self._decided(frozen), doubt=doubt)

    def _column(self, scores: FrozenScores) -> Column:
        if self.options.target == "score":
            return scores.column()
        mean = self.options.target == "mean"
        return Column("y_pred", None, None, scores.predictions() if mean else scores.decisions(self.threshold) * 1)

    def _decided(self, scores: FrozenScores) -> Decided:
        if self.options.target != "decision":
            return Decided.read([self._column(scores)], str(self.options.target), None, self.rows.weight)
        made, good = scores.decisions(self.threshold), self.options.favourable
        if scores.link == "softmax":
            classes = np.arange(scores.values.shape[1])
            return Decided(Outcome(made == classes[:, None], classes.tolist()), good)
        return Decided(Outcome((made == good)[None], [good]), opposite=0 if self.either else None)

    def seems_within(self, share: float) -> bool:
        """That share of the budget, by the frozen model's estimates without their intervals."""
        gap, ratio = _estimates(self.panel.judges(self._decided(self.frozen)), self.either)
        return gap <= share * (self.limits.max_gap or np.inf) and 1 - ratio <= share * (
            1 - (self.limits.min_ratio or -np.inf)
        )

    def search(
        self, shift: Shift, strengths: np.ndarray, best_effort: Callable[[], float], fitted: int, settled: bool = False
    ) -> Search:
        """`strengths` rise from 0. If `settled`, the best effort is taken even where another could be certified."""
        self.panel.between(self._decided(self.frozen), self._decided(self.frozen.moved(shift(strengths[-1]))))
        steps, tried = strengths.tolist(), {0.0: self._try(0.0, shift)}
        chosen, running = (0.0, False) if tried[0.0][0] else (None, True)
        slow = any(a.schema.continuous for a in self.panel.auditors.values()) or self.options.target == "score"
        for number in progress(range(len(steps) - 1, 0, -1), "trying each strength"):
            if running or not slow or number % c.SHOWN_EVERY == 0:
                tried[steps[number]] = self._try(steps[number], shift)
                running = running and bool(tried[steps[number]][0])
                chosen = steps[number] if running else chosen
        strength = best_effort() if chosen is None or settled else chosen
        certified = chosen is not None and (chosen == strength or 0 < chosen < strength)
        fairest = tried[float(strengths[-1])][0]
        if strength not in tried:
            tried[strength] = self._try(strength, shift)
        before, repaired = self._audit(self.frozen), self.frozen.moved(shift(strength))
        after, alternatives = self._audit(repaired) if strength else before, [tried[a][1] for a in sorted(tried)]
        return Search(
            certified, strength, self.confidence, tried[strength][0], fairest, alternatives, self._changes(repaired),
            before, after, fitted,
        )  # fmt: skip

    def _try(self, strength: float, shift: Shift) -> tuple[Check, dict[str, Any]]:
        scores = self.frozen.moved(shift(strength))
        judges, made = self.panel.judges(self._decided(scores)), scores.decisions(self.threshold)
        check = together({name: judge.check(self.limits, self.confidence) for name, judge in judges.items()})
        gap, ratio = _estimates(judges)
        ends = [judge.gap.interval(self.confidence) if judge.gap else (np.nan, np.nan) for judge in judges.values()]
        return check, {
            "strength": float(strength),
            "changed": self._changed(scores),
            "accuracy": None if self.y is None else self._share(made == self.y),
            **self._lending(scores, made),
            "gap": gap,
            "ratio": ratio,
            "outcome": check.outcome,
            "interval": tuple(np.max(ends, axis=0).tolist()),
        }

    def _lending(self, scores: FrozenScores, made: np.ndarray) -> dict[str, float | None]:
        """What a lender weighs. The favourable decision is an approval, and the other label is bad."""
        found: dict[str, float | None] = dict.fromkeys(("approval_rate", "auc", "bad_rate"))
        if scores.link != "logistic" or self.options.target == "mean":
            return found
        approved = made == self.options.favourable
        found["approval_rate"] = rate = self._share(approved)
        if self.y is not None:
            found["auc"] = auc(scores.logits(), self.y > 0, self.rows.weight)
            bad = self._share(approved & (self.y != self.options.favourable))
            found["bad_rate"] = bad / rate if approved.sum() >= FEWEST_SHOWN else None
        return found

    def _changed(self, scores: FrozenScores) -> float:
        """The share of the decisions, or for means the average change over the average size."""
        if self.options.target != "mean":
            return self._share(scores.decisions(self.threshold) != self.frozen.decisions(self.threshold))
        before = self.frozen.predictions()
        return self._share(np.abs(scores.predictions() - before)) / (self._share(np.abs(before)) or 1)

    def _share(self, which: np.ndarray) -> float:
        return float(np.average(which, weights=self.rows.weight))

    def _audit(self, scores: FrozenScores) -> Audit:
        columns = self.rows.columns | {"y_pred": [self._column(scores)]}
        if self.y is None and self.options.target != "mean":
            columns.pop("y", None)
        return self.panel.audit(self._decided(scores), columns)

    def _changes(self, repaired: FrozenScores) -> list[dict[str, Any]]:
        """With Probabilities, each row counts in every group by its chance."""
        if self.options.target == "mean":
            was, now = self.frozen.predictions(), repaired.predictions()
        else:
            was, now = (s.decisions(self.threshold) == self.options.favourable for s in (self.frozen, repaired))
        changes: list[dict[str, Any]] = []
        kinds = {"before": was, "after": now, "gain": now > was, "lose": was > now}
        for attribute, auditor in self.panel.auditors.items():
            design, named = auditor.design, {"attribute": attribute} if attribute else {}
            totals = design.totals(design.weight).clip(1e-300)
            shares = {
                name: design.totals(design.weight * which[design.order]) / totals for name, which in kinds.items()
            }
            for group, at in zip(auditor.groups, np.argsort(design.groups), strict=True):
                changes.append(named | {"group": group} | {name: float(share[at]) for name, share in shares.items()})
        return changes


def _estimates(judges: dict[str, Judge], either: bool = False) -> tuple[float, float]:
    """The worst gap, and the ratio of the worst pair of groups."""
    every = [part.pairs for judge in judges.values() for part in judge.parts]
    every += [pairs.opposite() for pairs in every if either]
    ratios = np.concatenate([pairs.ratio[pairs.met] for pairs in every])
    gaps = [judge.gap.value if judge.gap else np.nan for judge in judges.values()]
    return float(np.max(gaps)), float(np.fmin.reduce(ratios, initial=np.nan))
