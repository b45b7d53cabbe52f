"""A verdict, and the limits that it is on."""

import math
from dataclasses import asdict, dataclass, field, replace
from numbers import Real
from typing import Any, Literal

from ..storage.records import recorded
from .constants import MIN_COVERAGE, POWER

Result = Literal["pass", "fail", "undecided"]


@recorded
@dataclass(frozen=True)
class Limits:
    max_gap: float | None = None
    min_ratio: float | None = None
    min_coverage: float = MIN_COVERAGE

    def __post_init__(self) -> None:
        if self.max_gap is None and self.min_ratio is None:
            raise ValueError("A check needs a limit: pass max_gap, min_ratio or both, as in check(max_gap=0.05).")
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
        return " and ".join([*gap, *([] if self.min_ratio is None else [f"a ratio of at least {self.min_ratio:g}"])])


@recorded
@dataclass(frozen=True, repr=False)
class Check:
    """A verdict. It is true only on "pass"."""

    outcome: Result
    reasons: list[str]  # the gravest first
    rows_needed: int | None  # in all, for an 80% chance of passing if the estimates are true; None if rows cannot help
    limits: Limits
    _filed: list[str] | None = field(default=None, compare=False)  # the reasons for a page, where those differ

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
        elif self.outcome == "undecided":
            line += " At these estimates, no number of rows would bring a pass."
        return line

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "_filed"}

    def _withheld(self) -> "Check":
        return replace(self, reasons=self._filed or self.reasons, _filed=None)
