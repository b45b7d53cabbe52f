"""An audit's findings, and several audits side by side."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

from . import page, report


class _Shown:
    """One way to print, for an audit and for a comparison."""

    def _named(self) -> "Mapping[str, Audit]":
        raise NotImplementedError

    def __repr__(self) -> str:
        return report.text(self._named())

    def _repr_html_(self) -> str:
        return page.summary(self._named())

    def to_html(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained page. Its plots need matplotlib."""
        Path(path).write_text(page.document(self._named()), encoding="utf-8")
        return Path(path)


@dataclass(frozen=True, repr=False, kw_only=True)
class Audit(_Shown):
    """What `cfreg.audit` found. Where nothing can be compared, the estimates are NaN and `coverage` is 0."""

    gap: float  # ΔCF, corrected for its upward bias and clipped at 0
    interval: tuple[float, float]  # 95%, for the true gap
    p_value: float  # for "the outcome is independent of S given F"
    coverage: float  # the share of rows that have anyone to be compared with; the gap is about these alone
    plug_in: float  # the uncorrected gap
    noise_floor: float  # what the plug-in would be for a perfectly fair model
    delta_dp: float  # the raw gap, ignoring F
    accuracy: float | None = None  # these three need `y`
    delta_eo: float | None = None
    rmse: float | None = None
    rows: int
    target: str
    decisions: list[Any]  # whose rates are reported
    outcome_deviation: float
    sensitive: list[str]  # the columns of S and F
    categorical: list[str]
    continuous: list[str]
    groups: list[Any]
    strata: list[dict[str, Any]]  # one record per stratum, then one per tenth of each continuous variable
    overlap: list[list[float]]  # each group's histogram of P(S = the last group | F)
    seed: int
    versions: dict[str, str]

    @property
    def summary(self) -> str:
        """The finding in one sentence."""
        return report.sentence(self)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as strict JSON takes it: NaN becomes None."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return _json_safe({"summary": self.summary, **found, "method": report.method(self)})

    def _named(self) -> "Mapping[str, Audit]":
        return {"": self}


@dataclass(frozen=True, repr=False)
class Comparison(_Shown):
    audits: dict[str, Audit]

    def to_dict(self) -> dict[str, Any]:
        return {name: audit.to_dict() for name, audit in self.audits.items()}

    def _named(self) -> Mapping[str, Audit]:
        return self.audits


def compare(audits: Mapping[str, Audit] | None = None, /, **named: Audit) -> Comparison:
    """Audits side by side: `compare(before=a, after=b)`, or a dict for other names. It prints and saves as one does."""
    if not isinstance(audits, Mapping | None):
        raise TypeError(
            f"compare needs a name for each audit, as in compare(before=a, after=b), not a {type(audits).__name__}."
        )
    named = {str(name): audit for name, audit in {**(audits or {}), **named}.items()}
    if not named or not all(isinstance(audit, Audit) for audit in named.values()):
        raise TypeError("compare takes results of cfreg.audit, as in compare(before=a, after=b).")
    return Comparison(named)


def _json_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
