"""The figures of one audit, as plain data. The verdict and the rendering read them; `result.Audit` adds the methods."""

import math
from dataclasses import dataclass, field
from typing import Any

from ..data.labels import apart, shown

Record = dict[str, Any]


@dataclass(frozen=True, repr=False, kw_only=True)
class Figures:
    gap: float  # ΔCF, corrected for its upward bias and clipped at 0
    interval: tuple[float, float]  # 95%, for the true gap
    p_value: float  # for "the groups have the same rates, or means, at every F"
    coverage: float  # the share of rows that have anyone to be compared with; the gap is about these alone
    plug_in: float  # the uncorrected gap
    noise_floor: float  # what the plug-in would be for a perfectly fair model
    delta_dp: float  # the raw gap, ignoring F
    accuracy: float | None = None  # these three need `y`
    delta_eo: float | None = None
    rmse: float | None = None
    rows: int  # whose group is known
    unknown_rows: int = 0
    unknown_rate: float | None = None  # their rate of the favourable decision, or their mean
    target: str
    decisions: list[Any]  # whose rates `strata` reports
    outcome_deviation: float
    sensitive: list[str]  # the columns of S and F
    categorical: list[str]
    continuous: list[str]
    groups: list[Any]
    strata: list[Record]  # one record per stratum, then one per tenth of each continuous variable
    overlap: list[list[float]]  # each group's histogram of P(S = the last group | F)
    seed: int
    versions: dict[str, str]
    by_group: list[Record] = field(default_factory=list)  # each group against the reference
    reference: Any = None
    favourable: Any = None  # the decision whose rates `by_group` reports; None for regression
    clusters: int | None = None
    caveats: list[str] = field(default_factory=list)  # why no check can pass, whatever its limits
    notes: list[str] = field(default_factory=list)  # how the rows were read, where the user may not expect it
    by_cutoff: list[Record] = field(default_factory=list)  # of a score; their intervals hold all at once
    by_label: list[Record] = field(default_factory=list)  # likewise
    worst: Any = None  # the cut-off or label that `by_group`, `strata` and `noise_floor` are about
    probable: bool = False  # S was given as Probabilities
    banded: bool = False  # S is a quantity, and the groups are its bands, in ascending order
    good_is_named: bool = False  # `favourable` was given, so a lower rate is worse
    about: dict[str, str] = field(default_factory=dict, compare=False)  # what was audited and when, for the page
    by_attribute: dict[str, Any] = field(default_factory=dict)  # under `Each`. The other figures are the worst one's

    def parts(self) -> dict[str, Record]:
        """The records of the cut-offs or the labels, under their names as they are shown."""
        names = apart([record["cutoff"] for record in self.by_cutoff]) + [shown(r["label"]) for r in self.by_label]
        return dict(zip(names, self.by_cutoff + self.by_label, strict=True))

    def number(self, value: float | None) -> str:
        """Rates to three decimals; a regression's figures to about a thousandth of its outputs' spread."""
        if value is None or math.isnan(value):
            return "n/a"
        return decimals(value, self.outcome_deviation if self.target == "mean" else 0)


def decimals(value: float, size: float) -> str:
    """With as many as give three digits of `size`."""
    text = f"{value:,.{max(0, 2 - math.floor(math.log10(size))) if size else 3}f}"
    return text if text.strip("-0.") else text.lstrip("-")


def json_safe(value: Any) -> Any:
    """NaN and infinity become None."""
    if isinstance(value, dict):
        return {key: json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def ratio_text(value: float | None) -> str:
    return "n/a" if value is None or math.isnan(value) else "∞" if math.isinf(value) else f"{value:,.3f}"
