"""An audit's tables as cells of text, for the terminal and for the page."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...data.labels import plain, shown
from ..constants import MAX_RATE_COLUMNS, MAX_TABLE_ROWS
from ..figures import Figures, Record, ratio_text
from . import words
from .words import Audits

SIDE_BY_SIDE = 5  # The most audits that fit side by side.
Line = dict[str, str]  # by heading


class Table(NamedTuple):
    caption: str
    headers: list[str]
    rows: list[list[str]]
    labels: tuple[int, ...] = (0,)  # the columns that hold words, not figures


def figures(audits: Audits) -> Table:
    """One row per figure, and one column per audit. For more audits than fit side by side, it is the other way."""
    headers = ["", *map(plain, audits)] if any(audits) else []
    columns = [_figures(audit) for audit in audits.values()]
    names = dict.fromkeys(name for column in columns for name in column)
    if len(audits) > SIDE_BY_SIDE:
        rows = [
            [title, *(own.get(name, "") for name in names)] for title, own in zip(headers[1:], columns, strict=True)
        ]
        return Table("", ["", *names], rows)
    return Table("", headers, [[name, *(column.get(name, "") for column in columns)] for name in names])


def groups(audits: Audits) -> list[Table]:
    return _by_group({name: audit for name, audit in audits.items() if audit.by_group}, words.against, _standing)


def errors(audits: Audits) -> list[Table]:
    judged = {
        name: audit
        for name, audit in audits.items()
        if audit.by_group and (audit.delta_eo is not None or audit.by_group[0].get("rmse") is not None)
    }
    return _by_group(judged, words.errors, _errors)


def parts(audits: Audits) -> list[Table]:
    """For each audit of a score or of labels, a row for each cut-off or label."""
    tables = []
    for name, audit in audits.items():
        if cells := {part: _part(record, audit) for part, record in audit.parts().items()}:
            caption = f"The 95% intervals hold for all {words.each(audit)}s at once."
            headers = [words.each(audit).capitalize(), *next(iter(cells.values()))]
            rows = [[part, *row.values()] for part, row in cells.items()]
            caption += " The ratio is that of the group farthest from the reference." * ("Ratio" in headers)
            labels = (0, *(at for at, heading in enumerate(headers) if heading == "Group"))
            tables.append(Table(f"{plain(name)}: {caption}" if name else caption, headers, rows, labels))
    return tables


def overview(audits: Audits) -> list[Table]:
    """All but the strata, for a terminal or a notebook."""
    return [figures(audits), *parts(audits), *groups(audits), *errors(audits)]


def strata(audit: Figures) -> list[Table]:
    """One table for the categorical columns together, and one for each continuous variable."""
    variables: dict[tuple[str, bool], list[Record]] = {}
    for record in audit.strata:
        variables.setdefault((record["variable"], "median" in record), []).append(record)
    tables = []
    for (variable, continuous), records in variables.items():
        caption = "By tenths of the rows, with rates adjusted for all of F." if continuous else ""
        if len(records) > MAX_TABLE_ROWS:
            caption = f"The {MAX_TABLE_ROWS} largest of {len(records):,} strata; to_dict() has them all."
            records = sorted(records, key=lambda record: -record["rows"])[:MAX_TABLE_ROWS]
        cells = [_stratum(record, audit) for record in records]
        headers = [plain(variable), *(heading for heading, _, _ in cells[0])]
        rows = [[shown(r["stratum"]), *(text for _, text, _ in row)] for r, row in zip(records, cells, strict=True)]
        labels = (0, *(number + 1 for number, (_, _, is_label) in enumerate(cells[0]) if is_label))
        tables.append(Table(caption, headers, rows, labels))
    return tables


def _figures(audit: Figures) -> Line:
    low, high = map(audit.number, audit.interval)
    found = {
        "Gap given F (ΔCF)": audit.number(audit.gap),
        "95% interval": "n/a" if math.isnan(audit.gap) else f"{low} to {high}",
        "p-value": "n/a" if math.isnan(audit.gap) else "< 0.001" if audit.p_value < 0.001 else f"{audit.p_value:.3f}",
        "Uncorrected gap": audit.number(audit.plug_in),
        "Its noise floor": audit.number(audit.noise_floor),
        "Raw gap (ΔDP)": audit.number(audit.delta_dp),
    }
    for name, value in (("Gap given y (ΔEO)", audit.delta_eo), ("Accuracy", audit.accuracy), ("RMSE", audit.rmse)):
        if value is not None:
            found[name] = audit.number(value)
    found |= {"Coverage": f"{audit.coverage:.1%}", "Rows": f"{audit.rows:,}"}
    if audit.unknown_rows:
        found["Rows of unknown group"] = f"{audit.unknown_rows:,}"
        found[f"Their {'mean' if audit.target == 'mean' else 'rate'}"] = audit.number(audit.unknown_rate)
    return found


def _part(record: Record, audit: Figures) -> Line:
    gap, low, high = map(audit.number, (record["gap"], *record["interval"]))
    cells = {
        "Rate": audit.number(record["rate"]),
        "Gap": "n/a" if math.isnan(record["gap"]) else f"{gap} ({low} to {high})",
        "Uncorrected": audit.number(record["plug_in"]),
    }
    if any(r["ratio_interval"] for part in audit.parts().values() for r in part["by_group"]):
        others = [r for r in record["by_group"] if r["group"] != audit.reference]
        far = max(others, key=lambda r: -1 if r["ratio"] is None else abs(r["ratio"] - 1) / (r["ratio"] + 1))
        cells["Ratio"] = _with_interval(far, "ratio", ratio_text)
        cells |= {"Group": shown(far["group"])} if len(others) > 1 else {}
    more = (("ΔEO", "delta_eo"), ("Accuracy", "accuracy"))
    return cells | {heading: audit.number(record[key]) for heading, key in more if key in record}


def _by_group(
    audits: Audits, caption: Callable[[Figures], str], cells: Callable[[Record, Figures], Line]
) -> list[Table]:
    """A row for each group, or in a comparison for each group and audit."""
    found = {name: {r["group"]: cells(r, audit) for r in audit.by_group} for name, audit in audits.items()}
    captions = {name: caption(audit) for name, audit in audits.items()}
    if not found:
        return []
    if len(distinct := set(captions.values())) > 1:
        distinct = {" ".join(f"{plain(name)}: {text}" for name, text in captions.items())}
    every = [row for by_group in found.values() for row in by_group.values()]
    headers = list(dict.fromkeys(heading for row in sorted(every, key=len, reverse=True) for heading in row))
    named, rows = any(found), []
    for group in dict.fromkeys(group for by_group in found.values() for group in by_group):
        block = [(name, by_group[group]) for name, by_group in found.items() if group in by_group]
        for number, (name, row) in enumerate(block):
            labels = ["" if number else shown(group), *[plain(name)] * named]
            rows.append([*labels, *(row.get(heading, "") for heading in headers)])
    return [Table(distinct.pop(), ["Group", *[""] * named, *headers], rows, (0, 1) if named else (0,))]


def _with_interval(record: Record, key: str, write: Callable[[Any], str]) -> str:
    interval = record[f"{key}_interval"]
    return f"{write(record[key])} ({write(interval[0])} to {write(interval[1])})" if interval else "n/a"


def _standing(record: Record, audit: Figures) -> Line:
    is_reference, word = record["group"] == audit.reference, "mean" if audit.target == "mean" else "rate"
    cells = {"Rows": f"{record['rows']:,}"}
    if any(other["coverage"] < 1 for other in audit.by_group):
        cells["Compared"] = f"{record['coverage']:.1%}"
    cells[f"Raw {word}"] = audit.number(record["rate"])
    if audit.categorical or audit.continuous:
        cells["Adjusted"] = audit.number(record["adjusted_rate"])
        # It differs between groups only where they meet the reference at different F.
        if len({audit.number(r["reference_rate"]) for r in audit.by_group} - {"n/a"}) > 1:
            cells["Reference's"] = "" if is_reference else audit.number(record["reference_rate"])
    cells["Difference"] = "reference" if is_reference else _with_interval(record, "difference", audit.number)
    if words.has_ratios(audit):
        cells["Ratio"] = "" if is_reference else _with_interval(record, "ratio", ratio_text)
    return cells


def _errors(record: Record, audit: Figures) -> Line:
    if audit.rmse is not None:
        return {"RMSE": audit.number(record["rmse"])}
    cells = {
        "True positive rate": _with_interval(record, "tpr", audit.number),
        "False positive rate": _with_interval(record, "fpr", audit.number),
    }
    for heading, key in (("AUC", "auc"), ("Calibration error", "calibration_error")):
        if any(other[key] is not None for other in audit.by_group):
            cells[heading] = audit.number(record[key])
    return cells


def _stratum(record: Record, audit: Figures) -> list[tuple[str, str, bool]]:
    """Heading, text, and whether it is a label. Few groups get a column each; of many, the two extremes are named."""

    def rate(group: Any) -> str:
        key = f"{'rate' if audit.decisions else 'mean'} {group}"
        value = record[f"{key}: {record['decision']}" if len(audit.decisions) > 1 else key]
        return "–" if math.isnan(value) else f"{audit.number(value)} of {record[f'rows {group}']:,}"

    gap = "–" if math.isnan(record["gap"]) else f"{audit.number(record['gap'])} ± {audit.number(record['margin'])}"
    cells = [("Gap", gap, False)]
    if len(audit.decisions) > 1:
        cells.append(("Decision", shown(record["decision"]), True))
    if len(audit.groups) <= MAX_RATE_COLUMNS:
        return [*cells, *((shown(group), rate(group), False) for group in audit.groups)]
    cells.insert(0, ("Rows", f"{record['rows']:,}", False))
    for heading, group in (("Highest", record["higher"]), ("Lowest", record["lower"])):
        cells += [
            (heading, "–" if group is None else shown(group), True),
            ("", "" if group is None else rate(group), False),
        ]
    return cells
