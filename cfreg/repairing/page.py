"""A repair in words, and as the record of a search for a less discriminatory alternative."""

from importlib.util import find_spec
from typing import Any

from ..auditing.check import NOT_SHOWN
from ..auditing.constants import MAX_TABLE_ROWS
from ..auditing.figures import decimals, ratio_text
from ..auditing.rendering import opening, page
from ..auditing.rendering.tables import Table
from ..auditing.verdict import ASSUMED, UNNAMED
from ..data.labels import plain, shown
from .record import Search

_BEST_EFFORT = "This is a best effort."
_TERMS = {
    "approval_rate": "{rate} is the share of rows that get the decision {counted}.",
    "auc": "AUC says how well the scores rank the true labels, where 0.5 is chance.",
    "bad_rate": "{wrong} is the share of those with that decision whose true label is the other one.",
}


def _sentences(record: Search) -> list[str]:
    """The verdict first."""
    before, after, limits = record.before, record.after, record.check.limits
    first, chosen = record.alternatives[0], next(a for a in record.alternatives if a["strength"] == record.strength)
    if not record.strength:
        effect = f"The frozen model is left as it is, with a gap of {before.number(before.gap)}."
    else:
        gap = "worst gap" if after.by_attribute else "gap"
        figures = [f"the {gap} goes from {before.number(before.gap)} to {after.number(after.gap)}"]
        for name, wanted in (("ratio", limits.min_ratio is not None), ("accuracy", chosen["accuracy"] is not None)):
            figures += [f"the {name} from {ratio_text(first[name])} to {ratio_text(chosen[name])}"] if wanted else []
        changed = f" changes {chosen['changed']:.1%} of the decisions:" if after.target == "decision" else ":"
        effect = (
            f"The correction, at strength {record.strength:.2f}{',' * (changed != ':')}{changed} {', '.join(figures)}."
        )
    if record.certified:
        promise = f"Certified against {limits}, with {100 * record.confidence:g}% confidence, on {record.rows:,} rows."
        counted = [reason for reason in record.check.reasons if limits.min_ratio and "he ratio of" in reason][:1]
        scope = [
            f"{plain(name)}: {text}" if name else text
            for name, own in (before.by_attribute or {"": before}).items()
            for text in (*own.notes, *(own._bounds.scope() if own._bounds else [ASSUMED] * own.probable))
        ]
        return [promise, effect, *record.notes, *counted, *scope]
    return [f"Not certified against {limits}.", _why_not(record), effect, *record.notes]


def summary(record: Search) -> str:
    return " ".join(_sentences(record))


def _why_not(record: Search) -> str:
    check, judge = record.fairest, record.before._bounds
    blocking = [*(judge.doubts if judge else ()), *(reason for reason in check.reasons if NOT_SHOWN in reason)]
    if blocking:
        return " ".join([*blocking, _BEST_EFFORT])
    if check:
        proved = [trial.strength for trial in record.others if trial.certified]
        return (
            f"The mildest strength that is certified is {min(proved):g}."
            if proved
            else "Proof takes a stronger correction."
        )
    reasons = " ".join(
        [*[reason for reason in check.reasons if reason != ASSUMED][:3], *[ASSUMED] * record.after.probable]
    )
    if check.rows_needed:
        remedy = f"It would take about {check.rows_needed:,} certifying rows, where there are {record.rows:,}."
    elif UNNAMED in check.reasons[0]:
        remedy = ""
    else:
        remedy = (
            "At these estimates, more certifying rows would not help. Fit on more rows, give x columns that say more "
            "about S, or relax the budget."
        )
    return f"Even the fairest correction does not pass. {reasons} {remedy}".rstrip() + f" {_BEST_EFFORT}"


def document(record: Search, points: list[dict[str, Any]] | None) -> str:
    audits = {"before": record.before, "after": record.after}
    outcome = "pass" if record.certified else "fail" if record.fairest.outcome == "fail" else "undecided"
    before = opening.headline({"": record.before}, {})[1]
    frontier, curves, columns = None, [], dict[str, list[dict[str, Any]]]()
    for point in points or ():
        columns.setdefault(shown(point["column"]) + f", class {point.get('class')}" * ("class" in point), []).append(
            point
        )
    if find_spec("matplotlib"):  # without it, the page says so
        from . import plots

        frontier, curves = plots.frontier(record), plots.curves(columns)
    return page.document(
        audits,
        {},
        "repair.html",
        outcome=outcome,
        headline=f"{_sentences(record)[0]} The frozen model had this finding. {before}",
        details=" ".join(_sentences(record)[1:]),
        facts=_facts(record),
        terms=_terms(record),
        risk=f"{round(100 * (1 - record.confidence), 6):g}",
        fitted=f"{record.fitting_rows:,}",
        rows=f"{record.rows:,}",
        frontier=frontier,
        alternatives=_alternatives(record),
        changes=_changes(record),
        directions=_directions(record),
        curves=curves,
        points=_points(columns),
    )


def _facts(record: Search) -> dict[str, str]:
    passed = sum(trial.certified for trial in record.others) + record.certified
    mildest = record.certified and not any(t.certified and t.strength < record.strength for t in record.others)
    why = "the mildest that is certified" if mildest else "certified" if record.certified else "a best effort"
    found = {
        "Model": record.model,
        "Cut-off": f"the decision is 1 above a probability of {record.threshold:.6g}" if record.threshold else "",
        "Budget": str(record.check.limits),
        "Tried": f"{len(record.alternatives)} strengths of the correction, of which {passed} are certified",
        "Chosen": f"strength {record.strength:.2f}, {why}",
    }
    return {title: text for title, text in found.items() if text}


def _counted(record: Search) -> str:
    return shown(record.after.favourable) if record.after.good_is_named else "1"


def _terms(record: Search) -> str:
    titles, first = record.costs(), record.alternatives[0]
    names = {"rate": titles["approval_rate"], "wrong": titles["bad_rate"], "counted": _counted(record)}
    return " ".join(text.format(**names) for key, text in _TERMS.items() if first.get(key) is not None)


def _alternatives(record: Search) -> Table:
    known = {key: any(found.get(key) is not None for found in record.alternatives) for key in record.costs()}

    def cells(found: dict[str, Any]) -> dict[str, str]:
        number = record.after.number
        role = "chosen" if found["strength"] == record.strength else "" if found["strength"] else "frozen"
        return {
            "Strength": f"{found['strength']:.2f} {role}".strip(),
            "Mean change" if record.after.target == "mean" else "Decisions changed": f"{found['changed']:.1%}",
            **{title: ratio_text(found[key]) for key, title in record.costs().items() if known[key]},
            "Gap": f"{number(found['gap'])} ({' to '.join(map(number, found['interval']))})",
            "Worst ratio": ratio_text(found["ratio"]),
            "Verdict": found["outcome"],
        }

    rows = list(map(cells, record.alternatives))
    return Table("", list(rows[0]), [list(row.values()) for row in rows], (0, len(rows[0]) - 1))


def _changes(record: Search) -> Table:
    decision = "the favourable decision" if record.after.good_is_named else f"the decision {_counted(record)}"
    caption = f"Shares of each group with {decision}. These are raw rates, which do not allow for F."
    if mean := record.after.target == "mean":
        caption = "Each group's mean prediction, and the shares whose own rises and falls. These do not allow for F."
    if record.after.probable:
        caption += " Each row counts in every group by its probability, which blurs the groups together."
    keys = ("before", "after", "gain", "lose")
    rows = [
        [
            ": ".join(shown(found[key]) for key in ("attribute", "group") if key in found),
            *(record.after.number(found[key]) if mean and key in keys[:2] else f"{found[key]:.1%}" for key in keys),
        ]
        for found in record.changes
    ]
    return Table(caption, ["Group", "Before", "After", *(("Rise", "Fall") if mean else ("Gain it", "Lose it"))], rows)


def _directions(record: Search) -> Table:
    caption = (
        "The share of the rows for which a higher value moves the correction against the frozen model's direction."
    )
    rows = [
        [shown(found["column"]), "rises" if found["direction"] > 0 else "falls", f"{found['against']:.1%}"]
        for found in sorted(record.directions, key=lambda found: -found["against"])[:MAX_TABLE_ROWS]
    ]
    return Table(caption, ["Column", "The frozen score", "Against it"], rows, (0, 1))


def _points(columns: dict[str, list[dict[str, Any]]]) -> Table:
    caption = "Between two numbers the points run in a straight line. A category that is not listed gets none."
    size = max((abs(point["points"]) for points in columns.values() for point in points), default=0)
    rows = [
        [name, "missing" if value is None else shown(value) if isinstance(value, str) else f"{value:,.8g}", points]
        for name, own in columns.items()
        for value, points in ((point["value"], decimals(point["points"], size / 10)) for point in own)
    ]
    return Table(caption, ["Column", "Value", "Points"], rows, (0, 1))
