"""From a reading of the rows to audits under the user's labels."""

from dataclasses import replace
from datetime import date
from functools import cache, cached_property
from importlib.metadata import version

import numpy as np

from .._version import __version__
from ..alerts import progress
from ..data import Column, Reading
from ..data.each import described
from ..data.labels import apart, shown
from ..gaps import check_cells, divide
from . import performance, records, validity
from .codes import with_codes
from .constants import CONFIDENCE, MAX_SCORES
from .decided import Decided
from .estimators import Bounds, Design, Learnt, People, estimator_for
from .result import Audit, of_attributes
from .verdict import Judge

_BANDS = "The groups are these bands, and differences within a band are not covered: {}."


class Auditor:
    """Audits the reading's `y_pred`, and any other outcomes of the same rows. What they share is worked out once.

    `labels` are the decisions that can be made, where they are known beforehand.
    """

    def __init__(self, reading: Reading, target: str, seed: int, labels: list | None = None) -> None:
        self.given, self.target, self.seed, self.labels = reading, target, int(seed), labels
        decided = self.decided(reading.rows.columns["y_pred"])
        self.reading = with_codes(reading, decided.outcome.values)
        self.attributes = {name: AttributeAuditor(self.reading, name, self.seed, decided) for name in reading.encoded}
        self.labels = decided.labels

    def decided(self, y_pred: list[Column]) -> Decided:
        return Decided.read(y_pred, self.target, self.given.favourable, People.of(self.given.rows).mass, self.labels)

    @cached_property
    def publishable(self) -> "Auditor":
        """The auditor of those rows that a page or a saved repair may be about."""
        reading = self.given.to_show()
        return self if reading is self.given else Auditor(reading, self.target, self.seed, self.labels)

    def require_two_groups(self) -> "Auditor":
        """A plain `s` of one group gets an audit that says so. Among several attributes, that could be overlooked."""
        for name, own in self.attributes.items():
            if name and not own.batch.comparable(len(own.groups)):
                raise ValueError(f"{described(name)} holds a single group, so there is nobody to compare.")
        return self

    def between(self, last: list[Column]) -> None:
        """All further outcomes lie on the way from the reading's to this one."""
        ends = self.decided(self.given.rows.columns["y_pred"]), self.decided(last)
        for own in self.attributes.values():
            own.between(*ends)

    def audit(self, y_pred: list[Column] | None = None, brief: bool = False) -> Audit:
        """A `brief` one has the same intervals and verdicts, but no table of strata and no resampling test."""
        y_pred = y_pred or self.given.rows.columns["y_pred"]
        decided, publishable = self.decided(y_pred), None
        if not brief and self.publishable is not self:
            kept = self.given.rows.positions.searchsorted(self.publishable.given.rows.positions)
            publishable = self.publishable.audit([column.take(kept) for column in y_pred])
        audits = {name: own.audit(decided, y_pred, brief) for name, own in self.attributes.items()}
        return replace(of_attributes(audits), _publishable=publishable)


class AttributeAuditor:
    """With `first`, any one outcome, the random folds do not depend on the order of the rows."""

    def __init__(self, reading: Reading, name: str, seed: int, first: Decided) -> None:
        self.reading, self.name, self.known = reading, name, reading.cohort.known(name)
        (self.schema, self.batch), self.groups = reading.encoded[name], reading.groups(name)
        self._check_size(len(first.parts()[0].outcome.values))
        self.design = Design.of(reading, name, seed, first.content())
        self.people, self.estimator = self.design.people, estimator_for(self.design)
        reference = reading.reference_in(name, self.schema.groups.labels())
        largest = replace(self.batch, weight=self.people.mass[self.known]).totals(len(self.groups)).argmax()
        self.chosen_reference = reference is not None
        self.reference = int(largest if reference is None else reference)
        self._ends: list[list[tuple[np.ndarray, Learnt]]] = []

    def between(self, first: Decided, last: Decided) -> None:
        """Mixtures of these two outcomes' models will then serve for those between them.

        The estimates are doubly robust, so models that are a little off cost only a little precision.
        """
        self._ends = [
            [(part.outcome.values, self.estimator.learn(part.outcome.values)) for part in pair]
            for pair in zip(first.parts(), last.parts(), strict=False)
        ]

    def _learnt(self, number: int, values: np.ndarray, parts: int) -> Learnt:
        if parts != len(self._ends):
            return self.estimator.learn(values)
        (first, theirs), (last, others) = self._ends[number]
        share = min(float(divide(*(np.abs(1.0 * end - first).sum() for end in (values, last)))), 1) if theirs else 0
        return tuple(one + share * (other - one) for one, other in zip(theirs, others, strict=True))

    def judge(self, decided: Decided) -> Judge:
        """The quick way to a verdict. Upper ends, and so passes, are exactly those of `audit`."""
        parts = decided.parts()
        steps = progress(parts, "judging each decision") if len(parts) > 1 else parts
        bounds = [
            self.estimator.bounds(outcome.values, self._learnt(number, outcome.values, len(parts)), output)
            for number, (outcome, output, *_) in enumerate(steps)
        ]
        return self._judge(bounds, decided)

    def audit(self, decided: Decided, y_pred: list[Column], brief: bool) -> Audit:
        rows, schema, design = self.reading.with_columns(y_pred=y_pred).rows, self.schema, self.design
        parts = decided.parts()
        overall, measured = performance.measure(rows, design, decided, brief)
        # Of several labels or cut-offs, only the worst gets tables of strata.
        judge = self.judge(decided) if decided.outcome.each or brief else None
        (outcome, output, *_), findings = parts[worst := judge.worst if judge else 0], None
        if not brief:
            findings = self.estimator.findings(outcome.values, self._learnt(worst, outcome.values, len(parts)), output)
            judge = judge or self._judge([findings.bounds], decided)
        assert judge is not None
        gap, each = judge.gap, records.by_part(judge, design, decided.outcome) if judge.each else [{}]
        for number, (record, (figures, errors)) in enumerate(zip(each, measured, strict=True)):
            by_group = records.by_group(judge, number, design, output, self.groups, bool(outcome.labels))
            for ours, more in zip(by_group, errors, strict=False):
                ours |= more
            record |= figures | {"by_group": by_group}
        unknown = np.delete(np.arange(rows.size), self.known)
        known, others = self.people.take(self.known), self.people.take(unknown)
        return Audit(
            gap=gap.value if gap else np.nan,
            interval=gap.interval(CONFIDENCE) if gap else (np.nan, np.nan),
            p_value=gap.p_value if gap else np.nan,
            coverage=self.estimator.coverage.overall,
            plug_in=gap.uncorrected if gap else np.nan,
            noise_floor=findings.noise_floor if findings else np.nan,
            delta_dp=max(part.raw_gap for part in judge.parts),
            **overall,
            rows=known.total,
            unknown_rows=others.total,
            unknown_rate=others.mean(outcome.values[output, unknown]) if len(unknown) else None,
            target=decided.target,
            decisions=outcome.labels,
            outcome_deviation=known.deviation(outcome.values[output, self.known]),
            sensitive=[field.name or field.title for field in schema.s],
            categorical=[field.name or field.title for field in schema.categorical],
            continuous=[field.name or field.title for field in schema.continuous],
            groups=self.groups,
            strata=records.by_stratum(findings, design, schema, self.groups, outcome.labels) if findings else [],
            overlap=findings.overlap[np.argsort(design.groups)].tolist() if findings else [],
            seed=design.seed,
            versions=dict(_versions()),
            by_group=each[judge.worst]["by_group"],
            reference=self.groups[self.reference],
            favourable=outcome.labels[output] if outcome.labels else None,
            clusters=None if design.cluster is None else int(design.cluster.max()) + 1,
            caveats=judge.caveats(),
            notes=list(judge.notes),
            by_cutoff=each if decided.target == "score" else [],
            by_label=each if decided.target == "labels" else [],
            worst=decided.outcome.names[judge.worst] if judge.each else None,
            probable=schema.probable,
            banded=self.reading.bands(self.name) is not None,
            good_is_named=self.reading.favourable is not None,
            about={"Date": date.today().isoformat()},
            _judge=judge,
        )

    def _judge(self, parts: list[Bounds], decided: Decided) -> Judge:
        each, names, reading = decided.outcome.each.replace("cutoff", "cut-off"), decided.outcome.names, self.reading
        count = self.people.counts[self.known]
        found = *reading.doubts, validity.memorised(reading.rows), validity.alike(decided.outcome, self.known, count)
        return Judge(
            parts,
            [f"“{group}”" if reading.bands(self.name) else shown(group) for group in self.groups],
            self.reference,
            self.estimator.coverage,
            no_ratio=decided.no_ratio,
            counted=decided.counted,
            each=each,
            part_names=apart(names) if each == "cut-off" else list(map(shown, names)),
            probable=self.schema.probable,
            continuous=bool(self.schema.continuous),
            doubts=[doubt for doubt in found if doubt],
            notes=[*reading.notes, *([_BANDS.format("; ".join(self.groups))] if reading.bands(self.name) else [])],
            chosen_reference=self.chosen_reference,
            unknown_rows=self.people.total - round(count.sum()),
            clustered=self.design.cluster is not None,
            left_out=list(map(shown, reading.left_out.get(self.name, ()))),
        )

    def _check_size(self, outputs: int) -> None:
        schema, groups = self.schema, self.schema.groups.size
        check_cells(groups, outputs * (groups if schema.probable else 1), schema.strata.size)
        if (schema.continuous or schema.probable) and groups * outputs * len(self.batch) > MAX_SCORES:
            given = "a continuous f" if schema.continuous else "Probabilities"
            raise ValueError(f"With {given}, rows × groups × classes is limited to {MAX_SCORES:,}. Audit a sample.")


@cache
def _versions() -> dict[str, str]:
    return {"cfreg": __version__, **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")}}
