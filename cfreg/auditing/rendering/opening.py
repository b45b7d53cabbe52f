"""What a page opens with: the finding in a plain sentence, what was audited, and one table over all attributes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ...data.labels import listed, plain, shown
from ..check import SEVERITY, Check, Limits
from ..constants import FEWEST_TO_DECIDE
from ..figures import Figures, Record, ratio_text
from . import words
from .tables import Table
from .words import Audits

_OUTCOMES = {
    "pass": "The limit holds: {}.",
    "fail": "The limit does not hold: {}.",
    "undecided": "These rows cannot show whether the limit holds: {}.",
}
_ROWS = {"File": 0, "Its SHA-256": 1, "Date": 9}  # Where these stand among the facts.


class Extremes(NamedTuple):
    """The groups with the lowest and the highest adjusted rate."""

    lowest: Record
    highest: Record

    @classmethod
    def of(cls, audit: Figures) -> "Extremes | None":
        compared = [own for own in audit.by_group if own["difference_interval"]]
        # A handful of people would often be the most extreme by chance.
        large = [own for own in compared if own["rows"] >= FEWEST_TO_DECIDE]
        compared = large if large[1:] else compared
        compared.sort(key=lambda own: own["difference"])
        return cls(compared[0], compared[-1]) if compared[1:] else None

    def rates(self, audit: Figures) -> list[str]:
        """The reference's own rate is that over the F at which it meets the other group."""
        rates = [
            other["reference_rate"] if own["group"] == audit.reference else own["adjusted_rate"]
            for own, other in (self, self[::-1])
        ]
        return [audit.number(rate) if audit.target == "mean" else f"{rate:.1%}" for rate in rates]


def headline(audits: Audits, checks: Mapping[str, Check]) -> tuple[str, str]:
    """The most serious outcome, and words for the widest gap among the audits that have it."""
    outcome = min((check.outcome for check in checks.values()), key=SEVERITY.index, default="")
    limits = next((check.limits for check in checks.values()), None)
    if outcome == "pass" and any("Not audited" in audit.about for audit in audits.values()):
        outcome = "undecided"
    each = [
        (name, attribute, audit) for attribute, own in words.by_attribute(audits).items() for name, audit in own.items()
    ]
    name, attribute, audit = min(each, key=lambda own: (_severity(own[2], limits), -_certain_gap(own[2])))
    where = ", ".join(plain(own) for own in (name, attribute) if own) + ": " * bool(name or attribute)
    return outcome, " ".join([where + finding(audit), *([_OUTCOMES[outcome].format(limits)] if outcome else [])])


def _certain_gap(audit: Figures) -> float:
    return -1.0 if math.isnan(audit.gap) else audit.interval[0] + audit.gap / 1_000


def _verdict(audit: Figures, limits: Limits | None) -> str:
    """A stored repair's other strengths keep no bounds to judge by."""
    judge = vars(audit).get("_judge")
    return judge.check(limits).outcome if judge and limits else ""


def _severity(audit: Figures, limits: Limits | None) -> int:
    return [*SEVERITY, ""].index(_verdict(audit, limits))


def finding(audit: Figures) -> str:
    if math.isnan(audit.gap) or not (ends := Extremes.of(audit)):
        return "The groups could not be compared."
    fair = [*audit.categorical, *audit.continuous]
    among = f"among people with the same {listed(list(map(plain, fair)))}, " * bool(fair)
    (low, high), (lowest, highest) = ends.rates(audit), (f"“{shown(own['group'])}”" for own in ends)
    if audit.target == "mean":
        figures = f"the mean prediction is {low} for {lowest}, and {high} for {highest}"
    else:
        figures = f"{low} of {lowest} get {words.counted(audit).rstrip(',')}, against {high} of {highest}"
    intervals = [own["difference_interval"] for own in audit.by_group if own["difference_interval"]]
    if any(least > 0 or most < 0 for least, most in intervals):
        who = f"The group {lowest} is worse off" if audit.good_is_named else f"{lowest} and {highest} differ most"
    elif audit.interval[0] > 0:
        who = f"The groups differ by {audit.number(audit.gap)}, though none is shown to fare worse overall"
    else:
        who = "No group is shown to fare differently"
    return f"{who}: {among}{figures}."


def facts(audits: Audits, more: Mapping[str, str]) -> Table:
    found: dict[str, list[str]] = {}
    for audit in audits.values():
        good = shown(audit.favourable) if audit.good_is_named else "not named"
        own = {**more, **audit.about} | ({"Good decision": good} if audit.target != "mean" else {})
        own |= {"Groups by": words.sensitive(audit), "Fair variables": words.fair(audit)}
        for title, text in (own | {"Written by": f"cfreg {audit.versions.get('cfreg', '')}"}).items():
            found.setdefault(title, []).append(text)
    titles = sorted(found, key=lambda title: _ROWS.get(title, 9 if title == "Written by" else 5))
    return Table("", [], [[title, "; ".join(dict.fromkeys(found[title]))] for title in titles], (0, 1))


def summary(audits: Audits, limits: Limits | None) -> Table:
    rows = []
    for attribute, own in words.by_attribute(audits).items():
        for name, audit in own.items():
            ends, (low, high) = Extremes.of(audit), map(audit.number, audit.interval)
            rated = zip(ends, ends.rates(audit), strict=True) if ends else ()
            groups = [f"{shown(own['group'])}: {rate}" for own, rate in rated] or ["n/a"] * 2
            judge = vars(audit).get("_judge")
            row = {"Attribute": plain(attribute or words.sensitive(audit))} | ({"Audit": plain(name)} if name else {})
            row |= {"Lowest": groups[0], "Highest": groups[1], "Rows": f"{audit.rows:,}"}
            row["Gap"] = "n/a" if math.isnan(audit.gap) else f"{audit.number(audit.gap)} ({low} to {high})"
            if limits and limits.min_ratio:
                row["Least ratio"] = ratio_text(judge.least_ratio(limits) if judge else None)
            rows.append(row | ({"Verdict": _verdict(audit, limits)} if limits else {}))
    headers = list(dict.fromkeys(title for row in rows for title in row))
    labels = tuple(at for at, title in enumerate(headers) if title not in ("Rows", "Gap", "Least ratio"))
    return Table("", headers, [[row.get(title, "") for title in headers] for row in rows], labels)
