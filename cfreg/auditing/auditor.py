"""From checked columns to verdicts and audits under the user's labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from .._version import __version__
from ..alerts import progress
from ..data import Batch, Cohort, Column, Declared, Rows, Schema, encode_all
from ..data.each import described
from ..gaps import check_cells
from . import doubts, performance, records
from .constants import CONFIDENCE, MAX_SCORES
from .decided import Decided
from .estimators import Bounds, Design, Estimator, Learnt, People, estimator_for
from .estimators.noise import divide
from .estimators.ties import codes, copies
from .labels import apart, joined, listed, plain, position, shown
from .result import Audit
from .verdict import Judge


class Auditor:
    """Judges any number of outcomes of the same rows, for one attribute. What depends on F and S is worked out once.

    An outcome has all the cohort's rows, those of an unknown group too. `ties` is any one of the outcomes. With it, the
    random folds do not depend on the order of the rows, and codes are told from quantities. `doubt` is a reason why
    these rows are no evidence, whatever the outcome.
    """

    def __init__(
        self,
        cohort: Cohort,
        attribute: str,
        declared: Declared,
        *,
        reference: Any = None,
        seed: int = 0,
        ties: Decided | None = None,
        doubt: str = "",
        notes: Sequence[str] = (),
    ) -> None:
        self.everyone, self.rows, self.known = cohort.everyone, cohort.attributes[attribute], cohort.known(attribute)
        self.doubt, self.notes, self.chosen_reference = doubt, list(notes), reference is not None
        self.schema, self.batch = encode_for_audit(self.rows, declared)
        self._check_size(1 if ties is None else len(ties.parts()[0].outcome.values))
        self.people, content = People.of(self.everyone), None if ties is None else ties.content()
        if (ids := clusters(self.everyone)) is not None:
            ids = ids[self.known]
        elif (ids := copies(self.batch, None if content is None else content[:, self.known])) is not None:
            self.notes.append(
                "Rows with the very same F and group were taken to be copies of one person, as a join makes. If they "
                "are not, pass each person's id as cluster=."
            )
        if ties is not None:
            self._read_codes(declared, ties.outcome.values[:, self.known], ids)
        batch = self.batch
        parts = self.schema.groups.labels()
        self.groups = joined(parts)
        if reference is None:
            self.reference = int(replace(batch, weight=self.people.mass[self.known]).totals(len(parts)).argmax())
        else:
            self.reference = position("reference", reference, self.groups, described(attribute), parts)
        self.design = Design.of(self.schema, batch, self.people, self.known, int(seed), ids, content)
        self._ends: list[list[tuple[np.ndarray, Learnt]]] = []

    def _read_codes(self, declared: Declared, outcome: np.ndarray, cluster: np.ndarray | None) -> None:
        f = self.rows.columns["f"]
        continuous = [at for at, field in enumerate(self.schema.f) if field.kind == "continuous"]
        named = declared.quantities(f)
        if found := [continuous[at] for at in codes(self.batch, outcome, cluster, [at in named for at in continuous])]:
            self.schema, self.batch = encode_all(self.rows, declared, self.schema.with_categories(found))
            titles = listed([plain(f[at].title) for at in found])
            self.notes.append(
                f"The values of {titles} behave like codes, and were read as categories. If rows are repeated, pass "
                "cluster=. A quantity that says nothing of S or the outcome needs continuous=."
            )

    @cached_property
    def estimator(self) -> Estimator:
        return estimator_for(self.design)

    def between(self, first: Decided, last: Decided) -> None:
        """All further outcomes lie on the way from one of these to the other, so mixtures of their models will do.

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
        """The quick way to `.check(limits, confidence)`. Upper ends, and so passes, are exactly those of `audit`."""
        parts = decided.parts()
        self._check_size(len(parts[0].outcome.values))
        steps = progress(parts, "judging each decision") if len(parts) > 1 else parts
        bounds = [
            self.estimator.bounds(outcome.values, self._learnt(number, outcome.values, len(parts)), output)
            for number, (outcome, output, *_) in enumerate(steps)
        ]
        return self._judge(bounds, decided)

    def audit(self, decided: Decided, columns: dict[str, list[Column]] | None = None) -> Audit:
        """`columns` are this outcome's own `y_pred`, `y` and `scores`."""
        rows = self.everyone._replace(columns=columns or self.everyone.columns)
        schema, design, parts = self.schema, self.design, decided.parts()
        self._check_size(len(parts[0].outcome.values))
        overall, served = performance.served(rows, design, decided)
        # Of several labels or cut-offs, only the worst gets tables of strata.
        judge = self.judge(decided) if decided.outcome.each else None
        outcome, output, *_ = parts[worst := judge.worst if judge else 0]
        findings = self.estimator.findings(outcome.values, self._learnt(worst, outcome.values, len(parts)), output)
        judge = judge or self._judge([findings.bounds], decided)
        gap, each = judge.gap, records.by_part(judge, design, decided.outcome) if judge.each else [{}]
        for number, (record, (figures, errors)) in enumerate(zip(each, served, strict=True)):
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
            noise_floor=findings.noise_floor,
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
            strata=records.by_stratum(findings, design, schema, self.groups, outcome.labels),
            overlap=findings.overlap[np.argsort(design.groups)].tolist(),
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
            _judge=judge,
        )

    def _judge(self, parts: list[Bounds], decided: Decided) -> Judge:
        each, names = decided.outcome.each.replace("cutoff", "cut-off"), decided.outcome.names
        groups, names = list(map(shown, self.groups)), apart(names) if each == "cut-off" else list(map(shown, names))
        count = self.people.counts[self.known]
        return Judge(
            parts,
            groups,
            self.reference,
            self.estimator.coverage,
            no_ratio=decided.no_ratio,
            counted=decided.counted,
            each=each,
            part_names=names,
            probable=self.schema.probable,
            continuous=bool(self.schema.continuous),
            doubts=[doubt for doubt in (self.doubt, doubts.alike(decided.outcome, self.known, count)) if doubt],
            notes=self.notes,
            chosen_reference=self.chosen_reference,
            unknown_rows=self.people.total - round(count.sum()),
        )

    def _check_size(self, outputs: int) -> None:
        schema, groups = self.schema, self.schema.groups.size
        check_cells(groups, outputs * (groups if schema.probable else 1), schema.strata.size)
        if (schema.continuous or schema.probable) and groups * outputs * self.rows.size > MAX_SCORES:
            given = "a continuous f" if schema.continuous else "Probabilities"
            raise ValueError(f"With {given}, rows × groups × classes is limited to {MAX_SCORES:,}. Audit a sample.")


@cache
def _versions() -> dict[str, str]:
    return {"cfreg": __version__, **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")}}


def clusters(rows: Rows) -> np.ndarray | None:
    cluster = rows.columns.get("cluster")
    if cluster and len(cluster) > 1:
        raise ValueError(f"cluster must be one id per row, but has {len(cluster)} columns.")
    return cluster[0].values if cluster else None


def encode_for_audit(rows: Rows, declared: Declared) -> tuple[Schema, Batch]:
    return encode_all(rows._replace(columns=rows.columns | {"f": fair_columns(rows)}), declared)


def fair_columns(rows: Rows) -> list[Column]:
    """With all rows in view, a float column of two whole values is plainly a label, and gets the exact method."""

    def is_label(column: Column) -> bool:
        values = column.values
        return values.dtype.kind == "f" and column.whole() and bool(np.isin(values, (values.min(), values.max())).all())

    return [c._replace(typed_category=True) if rows.size and is_label(c) else c for c in rows.columns["f"]]
