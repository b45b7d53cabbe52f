"""Pass, fail or undecided: bounds held against limits."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import pdtrc

from ..data.anonymity import may_show
from ..data.labels import listed, shown
from ..storage.records import recorded
from .check import NOT_SHOWN, SEVERITY, Check, Limits, Result
from .constants import CONFIDENCE, FEWEST_TO_DECIDE, POWER
from .estimators import Bounds, Coverage, Worst, shared
from .estimators.pairs import Pairs
from .figures import ratio_text

_GROWTH = 2 ** np.arange(-12, 24, 1 / 16)  # The multiples of today's rows that `rows_needed` tries.
_ANY = Limits(max_gap=1)  # A limit that everything meets, for the caveats that hold whatever the limits.
ASSUMED = (
    "S is only probable, so this assumes that the probabilities are calibrated given F, and that they tell nothing of "
    "the outcome that S and F do not. That fails if the model reads what they were made from, such as location."
)
UNNAMED = "It was not said which decision is the good one."
UNEVEN = " A cluster counts as one row, and clusters of uneven size count as fewer."
SMOOTH = (
    "F is continuous, so this assumes that the groups' mix or their outcomes vary smoothly enough with it to be "
    "learnt, and that the gap does not change sign between nearby values."
)


class _Finding(NamedTuple):
    outcome: Result
    reason: str


@recorded
@dataclass(frozen=True)
class Judge:
    """Passing needs every interval within its limit, so it needs no allowance for the number of pairs. Failing does.

    The intervals of several labels or cut-offs always hold for all at once, since the worst of them is picked out.
    """

    parts: list[Bounds]  # of one outcome, or of each label or cut-off
    names: list[str]  # of the groups, as they are shown
    reference: int
    coverage: Coverage
    no_ratio: str = ""  # why ratios do not apply, if they do not
    counted: Sequence[Any] = ()  # the decision in the ratios, then its opposite if neither was named as the good one
    each: str = ""  # "label" or "cut-off", if the parts are those
    part_names: Sequence[str] = ()
    probable: bool = False
    continuous: bool = False
    doubts: Sequence[str] = ()  # why these rows are no evidence of fairness
    notes: Sequence[str] = ()  # how they were read, where the user may not expect it
    chosen_reference: bool = False  # by the user
    unknown_rows: int = 0
    clustered: bool = False
    left_out: Sequence[str] = ()  # the groups that were too small to be shown, and are in no figure
    hidden: np.ndarray | None = None  # the pairs that meet, but in too few people to be shown

    @property
    def gap(self) -> Worst | None:
        """Over all parts. Who can be compared depends on F and S alone, so they have a gap each or none."""
        return Worst(self.parts) if self.parts[0].gap else None

    @property
    def worst(self) -> int:
        return gap.number if (gap := self.gap) else 0

    @property
    def bounds(self) -> Bounds:
        return self.parts[self.worst]

    def check(
        self, limits: Limits, confidence: float = CONFIDENCE, number: Callable[[float], str] = "{:.3f}".format
    ) -> Check:
        """Each end of an interval errs with a chance of (1 − confidence) / 2, and so does a pass."""
        gap = self.gap
        if limits.min_ratio is not None and self.no_ratio:
            raise ValueError(f"min_ratio cannot be checked: {self.no_ratio}")
        if limits.pairs == "reference" and not (self.chosen_reference or self.left_out):  # It may be among those.
            raise ValueError('pairs="reference" needs to be told which group that is. Pass reference= to the audit.')
        if limits.max_gap is not None and gap and limits.max_gap > gap.largest:
            raise ValueError(f"max_gap is {limits.max_gap:g}, but a gap in rates is at most 1. For 5 points pass 0.05.")
        outcome, reasons = self._finding(limits, confidence, number)
        needed = None if outcome == "fail" else self._rows_needed(limits, confidence, outcome == "pass")
        return Check(outcome, reasons, needed, limits)

    def _finding(self, limits: Limits, confidence: float, number: Callable[[float], str]) -> tuple[Result, list[str]]:
        points, notes = [_Finding("undecided", caveat) for caveat in self.caveats(limits)], [*self.notes]
        if (gap := self.gap) and limits.max_gap is not None:
            points.append(self._gap(gap, limits.max_gap, confidence, number))
            if points[-1].outcome == "pass":
                points += self._widest_pair(limits.max_gap, shared(confidence, len(self.parts)), number)
        if gap and limits.min_ratio is not None:
            points += self._either_ratio(limits, shared(confidence, len(self.parts)))
        points.sort(key=lambda point: SEVERITY.index(point.outcome))
        notes += self.scope() if points[0].outcome == "pass" else [ASSUMED] * self.probable
        return points[0].outcome, [point.reason for point in points] + notes

    def least_ratio(self, limits: Limits) -> float:
        """The estimate for the worst pair, and the worst decision, that `min_ratio` is about."""
        every = [part.pairs for part in self.parts]
        every += [pairs.opposite() for pairs in every if len(self.counted) > 1 and limits.min_ratio is not None]
        return float(
            np.fmin.reduce(np.concatenate([p.ratio[p.met & self._judged(limits)] for p in every]), initial=np.nan)
        )

    def scope(self) -> list[str]:
        """What a pass leaves out, and what it assumes."""
        share, left = self.coverage.share, f"This leaves {_share(1 - self.coverage.overall)} of the rows uncompared"
        group, other = divmod(int((share + np.eye(len(share))).argmin()), len(share))
        if share[group, other] < self.coverage.overall - 0.0005:
            left += f", and {1 - share[group, other]:.1%} of {self.names[group]} against {self.names[other]}"
        left += f", besides {self.unknown_rows:,} rows whose group is unknown" * bool(self.unknown_rows)
        notable = self.unknown_rows or min(self.coverage.overall, share[group, other]) < 0.9995
        return [*[f"{left}."] * bool(notable), *[SMOOTH] * self.continuous, *[ASSUMED] * self.probable]

    def small(self) -> np.ndarray:
        """The groups that have too few people to be shown."""
        return ~may_show(self.coverage.rows.diagonal())

    def unshown(self) -> np.ndarray:
        """The pairs that meet in too few people to be shown."""
        return ~may_show(np.minimum(rows := self.coverage.rows, rows.T)) | (small := self.small()) | small[:, None]

    def withheld(self) -> "Judge":
        """Without the rates of those groups and pairs. What it cannot see, it cannot pass."""
        hidden, small = self.unshown(), self.small()
        if not (small.any() or (hidden & self.bounds.pairs.met).any()):
            return self
        parts = [
            part._replace(
                pairs=part.pairs.without(hidden),
                widest=part.widest and part.widest.without(hidden),
                gap=None if small.all() else part.gap,
                raw=np.where(small[:, None], np.nan, part.raw),
            )
            for part in self.parts
        ]
        return replace(
            self, parts=parts, hidden=hidden & self.bounds.pairs.met | (self.hidden is not None and self.hidden)
        )

    def caveats(self, limits: Limits = _ANY) -> list[str]:
        """What keeps any check from passing."""
        bounds, found, min_coverage = self.bounds, [*self.doubts], limits.min_coverage
        left_out = (
            [f"{NOT_SHOWN}: {listed(self.left_out)}. They enter no figure of a page or a certificate."]
            if self.left_out
            else []
        )
        if len(self.names) < 2:
            return ["There is no second group to compare with.", *left_out]
        found += left_out
        if self.hidden is not None and len(pairs := np.argwhere(np.triu(self.hidden & self._compared(limits)))):
            found.append(
                f"{NOT_SHOWN} at the same F: {listed([' with '.join(self.names[g] for g in p) for p in pairs])}."
            )
        if self.probable and not bounds.gap and not self.small().all():
            return ["The gap cannot be estimated: the probabilities do not tell any two groups apart at the same F."]
        rows, small = bounds.pairs.rows, np.flatnonzero(bounds.pairs.rows < FEWEST_TO_DECIDE)
        if len(small):
            groups = listed([f"{self.names[group]} ({rows[group]})" for group in small])
            fewer = f"{'probabilities worth ' * self.probable}fewer than {FEWEST_TO_DECIDE}"
            found.append(f"Too small to decide, with {fewer} independent rows: {groups}.{self.clustered * UNEVEN}")
        alone, thin, apart = (mask & (rows >= FEWEST_TO_DECIDE) for mask in self._uncompared(min_coverage))
        if alone.any():
            found.append(f"Never compared, for sharing no F with another group: {self._listed(alone)}.")
        if thin.any():
            groups = listed([f"{self.names[group]} ({bounds.coverage[group]:.1%})" for group in np.flatnonzero(thin)])
            how = "can be told from another at its F" if self.probable else "has anyone to be compared with"
            found.append(f"Under {100 * min_coverage:g}% of the group {how}: {groups}.")
        if apart.any():
            found.append(f"Sharing no F with the reference, {self.names[self.reference]}: {self._listed(apart)}.")
        if (seldom := self._seldom(limits) & ~((named := alone | thin | apart)[:, None] | named)).any():
            share, names = self.coverage.share, self.names
            meeting = listed([f"{names[g]} with {names[h]} ({share[g, h]:.1%})" for g, h in np.argwhere(seldom)])
            found.append(f"Under {100 * min_coverage:g}% of the first group shares its F with the second: {meeting}.")
        if bounds.heavy_tails:
            found.append(
                "The outputs have such heavy tails that a mean hangs on values too rare to have been seen, so no upper "
                'end can be trusted. Audit their logarithm, cap them, or pass target="score".'
            )
        return found

    def _listed(self, groups: np.ndarray) -> str:
        return listed([self.names[group] for group in np.flatnonzero(groups)])

    def _uncompared(self, min_coverage: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The groups that meet nobody, that meet others too seldom, and that meet others but not the reference."""
        met, alone = self.bounds.pairs.met, self.bounds.coverage == 0
        apart = (
            ~alone
            & ~(met | (self.hidden is not None and self.hidden))[self.reference]
            & (np.arange(len(met)) != self.reference)
        )
        return alone, ~alone & (self.bounds.coverage < min_coverage - 1e-12), apart

    def _judged(self, limits: Limits) -> np.ndarray:
        """The pairs [g, h] for which g's rate must not be far below h's."""
        judged = np.ones((len(self.names),) * 2, bool)
        to_reference = (np.arange(len(judged)) == self.reference) & self.chosen_reference
        return judged & to_reference if limits.pairs == "reference" else judged

    def _compared(self, limits: Limits) -> np.ndarray:
        """The pairs that either limit is about."""
        return (judged := self._judged(limits)) | judged.T | (limits.max_gap is not None)

    def _seldom(self, limits: Limits) -> np.ndarray:
        """The pairs of groups, both large enough to judge, that meet too seldom."""
        large = self.bounds.pairs.rows >= FEWEST_TO_DECIDE
        return self.coverage.thin(limits.min_coverage) & self._compared(limits) & large & large[:, None]

    def _widest_pair(self, limit: float, confidence: float, number: Callable[[float], str]) -> list[_Finding]:
        """A rare group is in few strata, so the gap may be small however that group is treated."""
        found = []
        for pairs in (pairs for part in self.parts for pairs in part.differences):
            low, high = pairs.difference_interval(confidence)
            group, other = divmod(int(np.where(pairs.met, high, -np.inf).argmax()), len(high))
            found.append(
                (high[group, other], low[group, other], (pairs.rate - pairs.rate.T)[group, other], group, other)
            )
        if not found or max(found)[0] <= limit:
            return []
        most, least, difference, group, other = max(found)
        reason = (
            f"Where they share an F, {self.names[group]} and {self.names[other]} differ by {number(difference)} "
            f"({number(least)} to {number(most)}), which {'is' if least > limit else 'may be'} above {limit:g}."
        )
        return [_Finding("undecided", reason)]

    def _gap(self, gap: Worst, limit: float, confidence: float, number: Callable[[float], str]) -> _Finding:
        low, high = gap.interval(confidence)
        whose = f"worst {self.each}'s " if self.each else ""
        found = f"The {whose}gap is {number(gap.value)} ({number(low)} to {number(high)})"
        if high <= limit:
            return _Finding("pass", f"{found}, within {limit:g}.")
        band = gap.band(confidence)
        which = self._which([at for at, ends in enumerate(band) if ends[0 if low > limit else 1] > limit])
        if low > limit:
            return _Finding("fail", f"{found}, above {limit:g}.{which}")
        return _Finding("undecided", f"{found}, and may lie on either side of {limit:g}.{which}")

    def _which(self, parts: list[int]) -> str:
        if not self.each:
            return ""
        names = [self.part_names[at] for at in parts]
        if self.each == "label":
            return f" Labels concerned: {listed(names)}."
        span = " to ".join(dict.fromkeys(names[:1] + names[-1:]))
        return f" Cut-offs concerned: {len(names)} of {len(self.parts)}, at {span}."

    def _either_ratio(self, limits: Limits, confidence: float) -> list[_Finding]:
        """The first point says what was counted. A column of denials must not pass for one of approvals."""
        every = [part.pairs for part in self.parts]
        points, against = self._every_ratio(every, limits, confidence), []
        counted, *opposite = [self._decision(label) for label in self.counted] or ["the mean outputs"]
        note, options = f"Ratios are of {counted}.", [f"favourable={label!r}" for label in self.counted]
        if opposite and any(point.outcome != "pass" for point in points):
            note += f" If {opposite[0]} is the good one, pass {options[1]}."
        elif opposite:
            others = self._every_ratio([pairs.opposite() for pairs in every], limits, confidence)
            for reason in [point.reason for point in others if point.outcome != "pass"][:1]:
                text = f"{UNNAMED} For {opposite[0]}, {reason[0].lower()}{reason[1:]} Pass {' or '.join(options)}."
                against.append(_Finding("undecided", text))
            note += f" They hold for {opposite[0]} too." * (not against)
        return [*against, *(_Finding(outcome, f"{reason} {note}") for outcome, reason in points[:1]), *points[1:]]

    def _decision(self, label: Any) -> str:
        if self.each == "cut-off":
            return f"a score {'above' if label else 'at or below'} the cut-off"
        return f"the decision {shown(label)}"

    def _every_ratio(self, every: list[Pairs], limits: Limits, confidence: float) -> list[_Finding]:
        """Of several labels or cut-offs, the points of the most serious, and the names of all that end as it does."""
        found = [list(self._ratios(pairs, limits, confidence)) for pairs in every]
        if not self.each or not found[0]:
            return found[0]
        severity = [min(SEVERITY.index(point.outcome) for point in points) for points in found]
        alike = [at for at, own in enumerate(severity) if own == min(severity)]
        worst = min(alike, key=lambda at: every[at].least_ratio(confidence, self._judged(limits)))
        first, *others = (
            _Finding(outcome, f"For the {self.each} {self.part_names[worst]}, t{reason[1:]}")
            for outcome, reason in sorted(found[worst], key=lambda point: SEVERITY.index(point.outcome))
        )
        return [first._replace(reason=first.reason + self._which(alike) * (len(alike) > 1)), *others]

    def _ratios(self, pairs: Pairs, limits: Limits, confidence: float) -> Iterator[_Finding]:
        """One point for each group that may be beyond the limit, against the group that shows it best."""
        met, limit = pairs.met & self._judged(limits), limits.min_ratio or 0
        if not met.any():
            return
        low, high = pairs.ratio_interval(confidence)
        strict = np.where(met, pairs.ratio_interval(shared(confidence, (met | met.T).sum() // 2))[1], np.inf)
        least = np.where(met, low, np.inf)

        def found(group: Any, other: Any) -> str:
            ratio, *ends = (ratio_text(matrix[group, other]) for matrix in (pairs.ratio, low, high))
            return f"ratio of {self.names[group]} to {self.names[other]} is {ratio} ({' to '.join(ends)})"

        if least.min() >= limit:
            kind = "pairs" if limits.pairs == "all" else "ratios to the reference"
            yield _Finding("pass", f"The {found(*divmod(least.argmin(), len(met)))}. All {kind} are above {limit:g}.")
            return
        failed = strict.min(1) < limit
        for group in np.flatnonzero(failed):
            yield _Finding("fail", f"The {found(group, strict[group].argmin())}, below {limit:g}.")
        # An open pair is reported under its smaller group, whose noise it mostly is.
        size = np.argsort(np.argsort(pairs.rows, kind="stable"))
        unsure = (least < limit) & ~failed[:, None]
        for group in np.flatnonzero(~failed):
            mine = (unsure[group] | unsure[:, group]) & (size > size[group]) if limits.pairs == "all" else unsure[group]
            if mine.any():
                other = np.where(mine, size, -1).argmax()
                pair = (group, other) if least[group, other] <= least[other, group] else (other, group)
                allowing = ", allowing for the number of pairs" if high[pair] < limit else ""
                yield _Finding("undecided", f"The {found(*pair)}, and may lie on either side of {limit:g}{allowing}.")

    def _rows_needed(self, limits: Limits, confidence: float, passed: bool) -> int | None:
        gap, pairs, every = self.gap, self.bounds.pairs, [part.pairs for part in self.parts]
        large = pairs.rows >= FEWEST_TO_DECIDE
        uncompared = (np.any(self._uncompared(limits.min_coverage), axis=0) & large).any()
        if (
            not gap
            or self.doubts
            or self.left_out
            or self.bounds.heavy_tails
            or uncompared
            or self._seldom(limits).any()
        ):
            return None
        confidence_of_each, judged = shared(confidence, len(every)), self._judged(limits)
        every += [part.opposite() for part in every if len(self.counted) > 1]
        if limits.max_gap is not None and gap.value >= limits.max_gap:
            return None
        if limits.min_ratio is not None and not all((p.ratio[p.met & judged] > limits.min_ratio).all() for p in every):
            return None

        def is_enough(times: float) -> bool:
            chance = pdtrc(FEWEST_TO_DECIDE - 1, pairs.rows * times).prod()
            chance *= 1 if limits.max_gap is None else gap.chance(limits.max_gap, confidence, times)
            if limits.min_ratio is not None:
                chance *= math.prod(part.chance(limits.min_ratio, confidence_of_each, times, judged) for part in every)
            return chance >= POWER

        if self.hidden is not None and (self.hidden & self._compared(limits)).any():
            return None
        tried = _GROWTH if passed else _GROWTH[_GROWTH > 1]
        if (first := bisect_left(tried, True, key=is_enough)) == len(tried):
            return None
        rows = (self.bounds.rows + self.unknown_rows) * tried[first]
        step = 10 ** max(math.floor(math.log10(rows)) - 1, 0)  # two digits are all that it is good for
        return math.ceil(rows / step) * step


def _share(value: float) -> str:
    return f"{value:.1%}" if value >= 0.0005 else "hardly any" if value > 1e-9 else "none"
