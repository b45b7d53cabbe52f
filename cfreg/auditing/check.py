"""A verdict, and the limits that it is on."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, Literal

from ..data.anonymity import FEWEST_SHOWN
from ..data.labels import plain
from ..storage.records import flatten, public, recorded, revive
from .constants import MIN_COVERAGE, POWER

Result = Literal["pass", "fail", "undecided"]
NOT_SHOWN = f"Too small to decide or to show, with fewer than {FEWEST_SHOWN} people"
SEVERITY = ["fail", "undecided", "pass"]


@recorded
@dataclass(frozen=True)
class Limits:
    max_gap: float | None = None
    min_ratio: float | None = None
    min_coverage: float = MIN_COVERAGE
    pairs: str = "all"

    def __post_init__(self) -> None:
        if self.max_gap is None and self.min_ratio is None:
            raise ValueError("A check needs a limit: pass max_gap, min_ratio or both, as in check(max_gap=0.05).")
        if self.pairs not in ("all", "reference"):
            raise ValueError(f'pairs must be "all" or "reference", but is {self.pairs!r}.')
        for name, valid, expected in (
            ("max_gap", lambda value: 0 < value < math.inf, "a positive number, such as 0.05"),
            ("min_ratio", lambda value: 0 < value < 1, "between 0 and 1, such as 0.8 for the four-fifths rule"),
            ("min_coverage", lambda value: 0 <= value <= 1, "a share from 0 to 1"),
        ):
            if (value := getattr(self, name)) is None and name != "min_coverage":
                continue
            if isinstance(value, bool) or not isinstance(value, Real) or not valid(value):
                raise ValueError(f"{name} must be {expected}, but is {value!r}.")
            object.__setattr__(self, name, float(value))

    def __str__(self) -> str:
        gap = [] if self.max_gap is None else [f"a gap of at most {self.max_gap:g}"]
        whose = " to the reference" * (self.pairs == "reference")
        return " and ".join(
            [*gap, *([] if self.min_ratio is None else [f"a ratio{whose} of at least {self.min_ratio:g}"])]
        )


@public
@recorded
@dataclass(frozen=True, repr=False)
class Check:
    """The verdict that `Audit.check` returns. It is truthy only on a pass.

    Attributes:
        outcome: "pass", "fail" or "undecided".
        reasons: The findings in words, the most serious first.
        rows_needed: The rows, in all, for an 80% chance of passing if the estimates are true. It is None if more
            rows cannot help.

    Examples:
        >>> verdict = cfreg.audit([1, 0] * 100, f=None, s=["a"] * 100 + ["b"] * 100).check(max_gap=0.05)
        >>> verdict.outcome, bool(verdict)
        ('undecided', False)
    """

    outcome: Result
    reasons: list[str]
    rows_needed: int | None
    limits: Limits

    def __bool__(self) -> bool:
        return self.outcome == "pass"

    def __repr__(self) -> str:
        return "\n- ".join([self.headline, *self.reasons])

    @property
    def headline(self) -> str:
        line = f"{self.outcome.capitalize()}, against {self.limits}."
        if self.outcome == "undecided" and self.rows_needed:
            line += (
                f" If the estimates are true, about {self.rows_needed:,} rows give an {POWER:.0%} chance of passing."
            )
        elif self.outcome == "undecided" and not any(NOT_SHOWN in reason for reason in self.reasons):
            line += " At these estimates, no number of rows would bring a pass."
        return line

    def to_dict(self) -> dict[str, Any]:
        limits = {name: value for name, value in asdict(self.limits).items() if value != "all"}
        return {
            "outcome": self.outcome,
            "reasons": list(self.reasons),
            "rows_needed": self.rows_needed,
            "limits": limits,
        }

    def __getstate__(self) -> dict[str, Any]:
        return flatten(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(revive(state | {"$kind": "Check"})))


def together(checks: dict[str, Check]) -> Check:
    """Of each attribute's. A pass needs them all, so it needs no allowance for their number."""
    if "" in checks:
        return checks[""]
    ordered = sorted(checks.items(), key=lambda item: SEVERITY.index(item[1].outcome))
    first, needed = ordered[0][1], [check.rows_needed or math.inf for check in checks.values()]
    reasons = [f"{plain(name)}: {reason}" for name, check in ordered for reason in check.reasons]
    rows = None if math.inf in needed else int(max(needed))
    return Check(first.outcome, reasons, rows, first.limits)
