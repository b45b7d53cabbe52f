"""A repair in words, and as the record of a search for a less discriminatory alternative."""

from importlib.util import find_spec
from typing import Any

from ..auditing.figures import ratio_text
from ..auditing.labels import shown
from ..auditing.rendering import page
from ..auditing.rendering.tables import Table
from ..auditing.verdict import ASSUMED, UNNAMED
from .certificate import Record

_TITLE = "Search for a less discriminatory alternative"
_MEANING = (
    "A certificate is about the population that the certifying rows were drawn from, these fair variables, and one "
    "attempt. The rows must be new to the frozen model. Of such attempts, at most {risk:g}% end in a certificate for a "
    "model that is over its budget. Trying again on the same rows spends that promise, and a population that drifts "
    "needs a new audit."
)
_METHOD = (
    "A small network was fitted on {fitted:,} rows to close the gap while staying near the frozen model's scores. It "
    "was given no labels. On {rows:,} other rows the frozen model was tested, and then the correction's "
    "strengths from the fairest down, until one did not pass. The figures below describe those rows. Since the same "
    "rows chose the strength, the promise is the certificate and not the intervals."
)


def summary(record: Record) -> str:
    before, after, limits = record.before, record.after, record.check.limits
    first, chosen = record.alternatives[0], next(a for a in record.alternatives if a["strength"] == record.strength)
    if not record.strength:
        effect = f"The frozen model is left as it is, with a gap of {before.number(before.gap)}."
    else:
        figures = [f"the gap goes from {before.number(before.gap)} to {after.number(after.gap)}"]
        for name, wanted in (("ratio", limits.min_ratio is not None), ("accuracy", chosen["accuracy"] is not None)):
            figures += [f"the {name} from {ratio_text(first[name])} to {ratio_text(chosen[name])}"] if wanted else []
        changed = f" changes {chosen['changed']:.1%} of the decisions:" if after.target == "decision" else ":"
        effect = (
            f"The correction, at strength {record.strength:.2f}{',' * (changed != ':')}{changed} {', '.join(figures)}."
        )
    if record.certified:
        promise = f"Certified against {limits}, with {100 * record.confidence:g}% confidence, on {after.rows:,} rows."
        counted = [reason for reason in record.check.reasons if limits.min_ratio and "he ratio of" in reason][:1]
        scope = after._bounds.scope() if after._bounds else [ASSUMED] * after.probable
        return " ".join([promise, effect, *counted, *after.notes, *scope])
    return f"Not certified against {limits}. {_why_not(record)} This is a best effort. {effect}"


def _why_not(record: Record) -> str:
    check, judge = record.fairest, record.before._bounds
    if judge and judge.doubts:
        return " ".join(judge.doubts)
    reasons = " ".join(
        [*[reason for reason in check.reasons if reason != ASSUMED][:3], *[ASSUMED] * record.after.probable]
    )
    if check.rows_needed:
        remedy = f"It would take about {check.rows_needed:,} certifying rows, where there are {record.after.rows:,}."
    elif check.reasons[0].startswith(UNNAMED):
        remedy = ""
    else:
        remedy = (
            "At these estimates, more certifying rows would not help. Fit on more rows, give x columns that say more "
            "about S, or relax the budget."
        )
    return f"Even the fairest correction does not pass. {reasons} {remedy}".rstrip()


def document(record: Record) -> str:
    audits = {"before": record.before, "after": record.after}
    outcome = "pass" if record.certified else "fail" if record.fairest.outcome == "fail" else "undecided"
    method = _METHOD.format(fitted=record.fitting_rows, rows=record.after.rows)
    opening = [
        f'<div class="verdict {outcome}">{page.tag("p", summary(record))}</div>',
        page.tag("p", _MEANING.format(risk=round(100 * (1 - record.confidence), 6)), "note"),
        *page.section(
            "The alternatives", [page.tag("p", method), *_frontier(record), page.table(_alternatives(record))]
        ),
        *page.section("Who gains and who loses", [page.table(_changes(record))]),
        page.tag("h2", "The audits, before and after"),
    ]
    return page.document(audits, {}, _TITLE, opening)


def _frontier(record: Record) -> list[str]:
    if find_spec("matplotlib") is None:  # the audits' part of the page says so
        return []
    from .frontier import draw

    return [page.figure(draw(record), titled=False)]


def _alternatives(record: Record) -> Table:
    def cells(found: dict[str, Any]) -> dict[str, str]:
        number = record.after.number
        role = "chosen" if found["strength"] == record.strength else "" if found["strength"] else "frozen"
        return {
            "Strength": f"{found['strength']:.2f} {role}".strip(),
            "Decisions changed": f"{found['changed']:.1%}",
            **({} if found["accuracy"] is None else {"Accuracy": f"{found['accuracy']:.3f}"}),
            "Gap": f"{number(found['gap'])} ({' to '.join(map(number, found['interval']))})",
            "Worst ratio": ratio_text(found["ratio"]),
            "Verdict": found["outcome"],
        }

    rows = list(map(cells, record.alternatives))
    return Table("", list(rows[0]), [list(row.values()) for row in rows], (0, len(rows[0]) - 1))


def _changes(record: Record) -> Table:
    caption = "Shares of each group with the favourable decision. These are raw rates, which do not allow for F."
    if record.after.probable:
        caption += " Each row counts in every group by its probability, which blurs the groups together."
    keys = ("before", "after", "gain", "lose")
    rows = [[shown(found["group"]), *(f"{found[key]:.1%}" for key in keys)] for found in record.changes]
    return Table(caption, ["Group", "Before", "After", "Gain it", "Lose it"], rows)
