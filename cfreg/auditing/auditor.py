"""From checked columns to verdicts and audits under the user's labels."""

from functools import cache, cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from .._version import __version__
from ..core import check_cells
from ..inputs import Batch, Column, Declared, Outcome, Rows, Schema, encode_all, hard_labels, read_outcome
from . import performance, records
from .constants import CONFIDENCE, MAX_SCORES
from .estimators import Bounds, Design, Estimator, estimator_for
from .estimators.gap import plain_gap
from .labels import joined, position, shown
from .result import Audit
from .verdict import Judge


class Decided(NamedTuple):
    """A model's outcome, and which of it the groups are compared on."""

    outcome: Outcome
    output: int = -1
    no_ratio: str = ""  # why ratios do not apply, if they do not

    @classmethod
    def read(cls, columns: list[Column], target: str, favourable: Any) -> "Decided":
        if target == "mean" and len(columns) > 1:
            raise ValueError(f"y_pred has {len(columns)} columns. Audit one regression output at a time.")
        outcome = read_outcome(columns, target)
        if target == "mean":
            if favourable is not None:
                raise ValueError(f'favourable names a decision, and target="mean" has none, but it is {favourable!r}.')
            signed = (outcome.values < 0).any()
            return cls(
                outcome, no_ratio="some outputs are negative, so a ratio means nothing. Use max_gap." * int(signed)
            )
        decisions = hard_labels(columns)
        labels = np.unique(decisions).tolist()
        if favourable is None:
            unclear = outcome.classes or decisions.dtype.kind == "U"
            return cls(outcome, no_ratio=f"pass favourable= to the audit, one of {labels[:10]}." if unclear else "")
        output = position("favourable", favourable, labels, "y_pred")
        if outcome.classes:
            return cls(outcome, output)
        return cls(Outcome((decisions == labels[output])[None], [labels[output]]))


class Auditor:
    """Judges any number of outcomes of the same rows. What depends on F and S alone is worked out once.

    `rows` holds `f` and `s`, and maybe `cluster`; for `audit`, maybe `y` with `y_pred`, and `scores`. `ties` is any one
    of the outcomes. With it, the random folds do not depend on the order of the rows.
    """

    def __init__(
        self, rows: Rows, declared: Declared, *, reference: Any = None, seed: int = 0, ties: Decided | None = None
    ) -> None:
        self.rows = rows
        self.schema, batch = encode_for_audit(rows, declared)
        self._check_size(1 if ties is None else len(ties.outcome.values))
        parts = self.schema.groups.labels()
        self.groups = joined(parts)
        if reference is None:
            self.reference = int(np.bincount(batch.group, batch.weight).argmax())
        else:
            self.reference = position("reference", reference, self.groups, "s", parts)
        cluster = rows.columns.get("cluster")
        if cluster and len(cluster) > 1:
            raise ValueError(f"cluster must be one id per row, but has {len(cluster)} columns.")
        ids = cluster[0].values if cluster else None
        self.design = Design.of(self.schema, batch, int(seed), ids, None if ties is None else ties.outcome.values)

    @cached_property
    def estimator(self) -> Estimator:
        return estimator_for(self.design)

    def judge(self, decided: Decided) -> Judge:
        """The quick way to `.check(limits, confidence)`. Upper ends, and so passes, are exactly those of `audit`."""
        self._check_size(len(decided.outcome.values))
        return self._judge(self.estimator.bounds(decided.outcome.values, decided.output), decided)

    def audit(self, decided: Decided, rows: Rows | None = None) -> Audit:
        """`rows` brings this outcome's own `y_pred`, `y` and `scores`."""
        rows, schema, design, (outcome, output, _) = rows or self.rows, self.schema, self.design, decided
        self._check_size(len(outcome.values))
        favourable = outcome.labels[output] if outcome.labels else None
        overall = performance.overall(rows, design, outcome) if "y" in rows.columns else {}
        served = performance.by_group(rows, design, outcome.values[output], favourable) if "accuracy" in overall else []
        findings = self.estimator.findings(outcome.values, output)
        judge, gap = self._judge(findings.bounds, decided), findings.bounds.gap
        by_group = records.by_group(judge, design, outcome.values[output], self.groups)
        for record, more in zip(by_group, served, strict=False):
            record |= more
        return Audit(
            gap=gap.value if gap else np.nan,
            interval=gap.interval(CONFIDENCE) if gap else (np.nan, np.nan),
            p_value=gap.p_value if gap else np.nan,
            coverage=findings.coverage,
            plug_in=gap.plug_in.value if gap else np.nan,
            noise_floor=findings.noise_floor,
            delta_dp=plain_gap(design, outcome.values, np.zeros(rows.size, int)),
            **overall,
            rows=rows.size,
            target="decision" if outcome.labels else "mean",
            decisions=outcome.labels,
            outcome_deviation=float(outcome.values[:, design.order].std()),
            sensitive=[field.name or field.title for field in schema.s],
            categorical=[field.name or field.title for field in schema.categorical],
            continuous=[field.name or field.title for field in schema.continuous],
            groups=self.groups,
            strata=records.by_stratum(findings, design, schema, self.groups, outcome.labels),
            overlap=findings.overlap[np.argsort(design.groups)].tolist(),
            seed=design.seed,
            versions=dict(_versions()),
            by_group=by_group,
            reference=self.groups[self.reference],
            favourable=favourable,
            clusters=None if design.cluster is None else int(design.cluster.max()) + 1,
            caveats=judge.caveats(),
            _judge=judge,
        )

    def _judge(self, bounds: Bounds, decided: Decided) -> Judge:
        return Judge(bounds, [shown(group) for group in self.groups], self.reference, decided.no_ratio)

    def _check_size(self, outputs: int) -> None:
        check_cells(self.schema.groups.size, outputs, self.schema.strata.size)
        if self.schema.continuous and self.schema.groups.size * outputs * self.rows.size > MAX_SCORES:
            raise ValueError(
                f"With a continuous f, rows × groups × classes is limited to {MAX_SCORES:,}. Audit a sample."
            )


@cache
def _versions() -> dict[str, str]:
    return {"cfreg": __version__, **{name: version(name) for name in ("numpy", "scipy", "scikit-learn")}}


def encode_for_audit(rows: Rows, declared: Declared) -> tuple[Schema, Batch]:
    """With all rows in view, a float column of two whole values is plainly a label, and gets the exact method."""

    def is_label(column: Column) -> bool:
        values = column.values
        return values.dtype.kind == "f" and column.whole() and bool(np.isin(values, (values.min(), values.max())).all())

    f = [
        column._replace(typed_category=True) if rows.size and is_label(column) else column
        for column in rows.columns["f"]
    ]
    return encode_all(rows._replace(columns=rows.columns | {"f": f}), declared)
