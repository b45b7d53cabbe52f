"""What users get back: an audit, and several audits side by side."""

from collections.abc import Iterable, Mapping
from dataclasses import InitVar, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..storage import files, records, release2
from . import privacy
from .check import Check, Limits, together
from .constants import MIN_COVERAGE
from .figures import Figures, json_safe
from .rendering import page, terminal, words
from .verdict import Judge


class _Shown:
    """One way to print, for an audit and for a comparison."""

    def _named(self) -> "Mapping[str, Audit]":
        raise NotImplementedError

    def __repr__(self) -> str:
        return terminal.text(self._named())

    def _repr_html_(self) -> str:
        return page.summary(self._named())

    def to_html(self, path: str | PathLike[str], check: Check | None = None) -> Path:
        """Write one self-contained page, which holds no figure of fewer than 10 people. Its plots need matplotlib.

        Args:
            path: The file to write.
            check: A verdict to open the page with. In a comparison, every audit is judged by its limits.

        Raises:
            ValueError: `check` is the verdict of another audit.
        """
        audits = self._named()
        if check is not None:
            if not isinstance(check, Check):
                raise TypeError(f"check must be a result of audit.check(...), but is a {type(check).__name__}.")
            theirs = [audit.check(**vars(check.limits)) for audit in audits.values()]
            if not any(own.outcome == check.outcome and own.reasons[0].startswith(check.reasons[0]) for own in theirs):
                raise ValueError("check is the verdict of another audit. Pass this one's own .check(...).")
        audits = {name: audit._withheld() for name, audit in audits.items()}
        checks = {name: audit.check(**vars(check.limits)) for name, audit in audits.items() if check is not None}
        return files.write(path, page.document(audits, checks).encode())


@records.public
@records.recorded
@dataclass(frozen=True, repr=False, kw_only=True)
class Audit(Figures, _Shown):
    """What `cfreg.audit` found. It prints as a table, and renders in a notebook.

    Where nobody can be compared, the estimates are NaN. The manual's page "Reading an audit" lists every attribute.

    Attributes:
        gap (float): The gap given F, corrected for what chance adds to it.
        interval (tuple[float, float]): The 95% interval of the true gap.
        coverage (float): The share of the rows that have anyone to be compared with.
        by_group (list[dict]): Each group's rates, and their difference and ratio to the reference's.
        by_attribute (dict[str, Audit]): Under `Each`, each attribute's own audit.

    Examples:
        >>> found = cfreg.audit([1, 0] * 2000, f=None, s=["a"] * 2000 + ["b"] * 2000)
        >>> found.check(max_gap=0.05).outcome
        'pass'
    """

    # These are no fields, so that the fields stay plain data.
    _judge: InitVar[Judge | None] = None
    _publishable: InitVar["Audit | None"] = None  # the same audit without the people of small groups, if there are any
    _is_withheld: InitVar[bool] = False

    def __post_init__(self, _judge: Judge | None, _publishable: "Audit | None", _is_withheld: bool) -> None:
        vars(self).update(_judge=_judge, _publishable=_publishable, _is_withheld=_is_withheld)

    @property
    def _bounds(self) -> Judge | None:
        return vars(self)["_judge"]

    def __getstate__(self) -> dict[str, Any]:
        return records.flatten(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(records.revive(state if "$kind" in state else release2.audit(state))))

    @property
    def summary(self) -> str:
        """The finding in one sentence, followed by any group that it cannot speak for."""
        return words.summary(self)

    def check(
        self,
        *,
        max_gap: float | None = None,
        min_ratio: float | None = None,
        min_coverage: float = MIN_COVERAGE,
        pairs: str = "all",
    ) -> Check:
        """Compare the intervals with your limits. They apply to every attribute, label and cut-off.

        Args:
            max_gap: The largest gap allowed.
            min_ratio: The least ratio of adjusted rates allowed between any two groups.
            min_coverage: The share of every group that must have been compared with each other group.
            pairs: With "reference", `min_ratio` applies only to each group's rate over the reference's.

        Raises:
            ValueError: No limit is given, or a ratio needs `favourable` or `reference` and the audit had none.
        """
        limits, judge = Limits(max_gap, min_ratio, min_coverage, pairs), self._bounds
        if self.by_attribute:
            return together({name: audit.check(**vars(limits)) for name, audit in self.by_attribute.items()})
        if judge is None:
            raise ValueError(
                "This audit holds no bounds to check, as when an older cfreg or Repair.at made it. "
                "Run it again on the decisions."
            )
        return judge.check(limits, number=self.number)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as strict JSON takes it: NaN and infinity become None."""
        found = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "about"}
        found["by_attribute"] = {name: audit.to_dict() for name, audit in self.by_attribute.items()}
        return json_safe({"summary": self.summary, **found, "method": words.method(self)})

    def _named(self) -> "Mapping[str, Audit]":
        return {"": self}

    def _withheld(self, beside: "Iterable[Audit]" = ()) -> "Audit":
        """As a page or a saved repair may hold it."""
        if vars(self)["_is_withheld"]:
            return self
        audit: Audit = vars(self)["_publishable"] or self
        if each := audit.by_attribute:
            audit = of_attributes({name: own._withheld(each.values()) for name, own in each.items()})
            return replace(audit, _is_withheld=True)
        return replace(audit, **privacy.withheld(audit, audit._bounds, beside), _is_withheld=True)

    def _described(self, about: dict[str, str]) -> "Audit":
        """With more of what was audited."""
        publishable, each = (
            vars(self)["_publishable"],
            {name: own._described(about) for name, own in self.by_attribute.items()},
        )
        kept = {
            "_judge": self._bounds,
            "_publishable": publishable and publishable._described(about),
            "by_attribute": each,
        }
        return replace(self, about=about | self.about, **kept)

    def _without_bounds(self) -> "Audit":
        each = {name: audit._without_bounds() for name, audit in self.by_attribute.items()}
        return replace(self, _judge=None, by_attribute=each)


def of_attributes(audits: dict[str, Audit]) -> Audit:
    """Under `Each`, the figures are the worst attribute's, and the interval is that of the worst gap."""
    if "" in audits:
        return audits[""]
    worst = max(audits.values(), key=lambda audit: np.nan_to_num([audit.gap, audit.plug_in], nan=-1).tolist())
    low, high = np.max([audit.interval for audit in audits.values()], axis=0).tolist()
    return replace(
        worst,
        interval=(low, high),
        p_value=min(len(audits) * float(np.min([audit.p_value for audit in audits.values()])), 1.0),
        coverage=min(audit.coverage for audit in audits.values()),
        rows=worst.rows + worst.unknown_rows,
        unknown_rows=0,
        unknown_rate=None,
        sensitive=list(audits),
        caveats=[f"{name}: {caveat}" for name, audit in audits.items() for caveat in audit.caveats],
        by_attribute=audits,
    )


@records.public
@dataclass(frozen=True, repr=False)
class Comparison(_Shown):
    audits: dict[str, Audit]

    def to_dict(self) -> dict[str, Any]:
        return {name: audit.to_dict() for name, audit in self.audits.items()}

    def _named(self) -> Mapping[str, Audit]:
        return self.audits


def compare(audits: Mapping[str, Audit] | None = None, /, **named: Audit) -> Comparison:
    """Put audits side by side. The result prints, and has `to_dict()` and `to_html(path, check=None)`.

    Args:
        audits: The audits by name, for names that are not identifiers.
        **named: The same as keywords.

    Raises:
        TypeError: An audit has no name, or a value is not an audit.

    Examples:
        >>> s = ["a"] * 200 + ["b"] * 200
        >>> old, new = (cfreg.audit(made, f=None, s=s) for made in ([1] * 150 + [0] * 250, [1, 0] * 200))
        >>> list(cfreg.compare(old=old, new=new).to_dict())
        ['old', 'new']
    """
    if not isinstance(audits, Mapping | None):
        raise TypeError(
            f"compare needs a name for each audit, as in compare(before=a, after=b), not a {type(audits).__name__}."
        )
    named = {str(name): audit for name, audit in {**(audits or {}), **named}.items()}
    if not named or not all(isinstance(audit, Audit) for audit in named.values()):
        raise TypeError("compare takes results of cfreg.audit, as in compare(before=a, after=b).")
    return Comparison(named)
