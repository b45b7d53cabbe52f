"""An audit in words and in a table, for the terminal and for the page."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

if TYPE_CHECKING:
    from .result import Audit

LOW_COVERAGE = 0.8
# With no gap shown, an upper end above this excludes too little to reassure. For regression, in standard deviations.
INCONCLUSIVE = {"decision": 0.15, "mean": 0.3}


def plain(label: Any) -> str:
    """The user's text with control characters spelt out, since a terminal would obey them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(label))


def number(value: float, audit: "Audit") -> str:
    """Rates to three decimals; a regression's figures to about a thousandth of its outputs' spread."""
    if math.isnan(value):
        return "n/a"
    spread = audit.outcome_deviation if audit.target == "mean" else 0
    return f"{value:,.{max(0, 2 - math.floor(math.log10(spread))) if spread else 3}f}"


def sentence(audit: "Audit") -> str:
    if math.isnan(audit.gap):
        if len(audit.groups) < 2:
            cause = "s holds a single group"
        else:
            cause = "too few rows of two groups have a similar F" if audit.continuous else "no stratum holds two groups"
        return f"The gap cannot be estimated: {cause}, so there is nobody to compare, and this is not a pass."

    gap, low, high = (number(value, audit) for value in (audit.gap, *audit.interval))
    subject = "the mean prediction" if audit.target == "mean" else "decisions"
    given = " with the same F" if audit.categorical or audit.continuous else ""
    unit = audit.outcome_deviation if audit.target == "mean" else 1
    if audit.interval[0] > 0:
        finding = f"there is a gap in {subject} of {gap} between groups{given} (95% interval {low} to {high})"
    elif audit.p_value <= 0.05:
        finding = f"there are signs of a gap in {subject} between groups{given}, of up to {high}"
    elif audit.interval[1] > INCONCLUSIVE[audit.target] * unit or audit.rows * audit.coverage < 30:
        finding = f"there are too few rows to conclude anything: the gap may be 0, or as much as {high}"
    else:
        finding = f"no gap was found in {subject} between groups{given}, and one above {high} is unlikely"
    if audit.coverage < LOW_COVERAGE:
        covered = f"only {audit.coverage:.1%} of rows have anyone to be compared with"
        finding = f"coverage is low: {covered}, and among those {finding}"
    if audit.continuous:
        finding += ", assuming that the groups' mix and outcomes vary smoothly enough with F to be learnt"
    return f"{finding[0].upper()}{finding[1:]}."


def sentences(audits: Mapping[str, "Audit"]) -> list[str]:
    return [f"{plain(name)}: {audit.summary}" if name else audit.summary for name, audit in audits.items()]


def figures(audits: Mapping[str, "Audit"]) -> list[list[str]]:
    """One row per figure, one column per audit."""
    columns = [_figures(audit) for audit in audits.values()]
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(column.get(name, "") for column in columns)] for name in names]


def _figures(audit: "Audit") -> dict[str, str]:
    low, high = (number(end, audit) for end in audit.interval)
    found = {
        "Gap given F (ΔCF)": number(audit.gap, audit),
        "95% interval": "n/a" if math.isnan(audit.gap) else f"{low} to {high}",
        "p-value": "n/a" if math.isnan(audit.gap) else "< 0.001" if audit.p_value < 0.001 else f"{audit.p_value:.3f}",
        "Uncorrected gap": number(audit.plug_in, audit),
        "Its noise floor": number(audit.noise_floor, audit),
        "Raw gap (ΔDP)": number(audit.delta_dp, audit),
    }
    for name, value in (("Gap given y (ΔEO)", audit.delta_eo), ("Accuracy", audit.accuracy), ("RMSE", audit.rmse)):
        if value is not None:
            found[name] = number(value, audit)
    return found | {"Coverage": f"{audit.coverage:.1%}", "Rows": f"{audit.rows:,}"}


def text(audits: Mapping[str, "Audit"]) -> str:
    headers = ["", *map(plain, audits)] if any(audits) else []
    table = tabulate(figures(audits), headers, disable_numparse=True, colalign=["left", *["right"] * len(audits)])
    return "\n".join([*sentences(audits), "", table])


def method(audit: "Audit") -> list[str]:
    """How the figures were made, and what they assume."""
    outcome = "mean prediction" if audit.target == "mean" else "rate of each decision"
    notes = [
        f"The gap is the difference between groups in the {outcome} at the same F, in absolute value, averaged over "
        "the rows that have anyone to be compared with. With more than two groups it is the largest between any two, "
        "and with more than two classes their total variation.",
        "Noise alone makes that plain gap positive. The corrected gap takes each difference's direction from some "
        "rows and its size from others. It leans low where the direction is unsure, so rely on the interval's "
        "upper end, which is built on the uncorrected gap.",
    ]
    if audit.continuous:
        notes.append(
            "F is continuous, so the figures come from cross-fitted, doubly robust scores, with gradient-boosted trees "
            "for P(S | F) and for each group's outcome; the uncorrected gap is over about 30 neighbourhoods of F, and "
            "the p-value is a normal approximation. Assumption: those trees can learn P(S | F) or the outcomes, and "
            "the gap does not change sign on a finer scale than they and the neighbourhoods resolve. No upper end is "
            "free of such an assumption."
        )
    else:
        notes.append("The p-value and the noise floor come from shuffling the outcomes within each stratum.")
    notes.append(
        "Rows are assumed to be independent, and not to have been used to train or choose the model. Fairness given F "
        "is only as legitimate as F: whatever bias passes through F is not counted."
    )
    return notes
