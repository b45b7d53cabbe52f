"""One auditor for each attribute, and their findings as one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Cohort, Column, Declared
from ..data.each import described
from .auditor import Auditor
from .decided import Decided
from .result import Audit
from .verdict import Judge


class Panel:
    """The arguments are those of `Auditor`. With several attributes, `reference` maps their names to groups."""

    def __init__(self, cohort: Cohort, declared: Declared, *, reference: Any = None, **more: Any) -> None:
        cohort.require_groups()
        names = list(cohort.attributes)
        references = {"": reference} if names == [""] else {} if reference is None else reference
        if not isinstance(references, Mapping) or not set(map(str, references)) <= set(names):
            raise ValueError(f"reference must be a dict from some of {names} to their groups, but is {reference!r}.")
        references = {str(name): group for name, group in references.items()}
        self.auditors = {
            name: Auditor(cohort, name, declared, reference=references.get(name), **more) for name in names
        }
        for name, auditor in self.auditors.items():
            if name and not auditor.batch.comparable(len(auditor.groups)):
                raise ValueError(f"{described(name)} holds a single group, so there is nobody to compare.")

    def between(self, first: Decided, last: Decided) -> None:
        for auditor in self.auditors.values():
            auditor.between(first, last)

    def judges(self, decided: Decided) -> dict[str, Judge]:
        return {name: auditor.judge(decided) for name, auditor in self.auditors.items()}

    def audit(self, decided: Decided, columns: dict[str, list[Column]] | None = None) -> Audit:
        """Under `Each`, the figures are the worst attribute's, and the interval is that of the worst gap."""
        audits = {name: auditor.audit(decided, columns) for name, auditor in self.auditors.items()}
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
