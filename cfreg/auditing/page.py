"""Audits as HTML. Every piece of text passes through `_tag` or tabulate, which escape it."""

import base64
import math
from collections.abc import Mapping
from html import escape
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from .._runtime.alerts import warn
from . import report

if TYPE_CHECKING:
    from .result import Audit

MAX_TABLE_ROWS = 200
_HINT = "The plots are left out because matplotlib is not installed: pip install matplotlib"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem }
h1 { font-size: 1.7rem; margin-bottom: 0 } h2 { font-size: 1.2rem; margin-top: 2.2rem } h3 { font-size: 1rem }
.finding { background: #f1f4f8; border-left: 4px solid #3b6ea5; padding: .6rem .9rem }
.note { color: #566070; font-size: .9rem } .scroll { overflow-x: auto } img { max-width: 100% }
p { overflow-wrap: break-word } th, td { white-space: nowrap }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92rem }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #dde2e9; text-align: left }
"""


def _tag(name: str, text: Any, css: str = "") -> str:
    return f"<{name}{css and f' class={css}'}>{escape(report.plain(text))}</{name}>"


def _table(rows: list[list[str]], headers: list[str], left: int) -> str:
    align = ["left"] * left + ["right"] * (len(rows[0]) - left)
    return f"<div class=scroll>{tabulate(rows, headers, 'html', disable_numparse=True, colalign=align)}</div>"


def summary(audits: Mapping[str, "Audit"]) -> str:
    headers = ["", *map(report.plain, audits)] if any(audits) else []
    findings = [_tag("p", sentence, "finding") for sentence in report.sentences(audits)]
    return "\n".join([*findings, _table(report.figures(audits), headers, left=1)])


def document(audits: Mapping[str, "Audit"]) -> str:
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>Conditional fairness audit</title><style>{_STYLE}</style></head><body>",
        _tag("h1", "Conditional fairness audit"),
        *(_tag("p", scope, "note") for scope in dict.fromkeys(map(_scope, audits.values()))),
        summary(audits),
        *_plots(audits),
        _tag("h2", "Strata"),
    ]
    for name, audit in audits.items():
        parts += [_tag("h3", name) if name else "", _strata(audit)]
    parts.append(_tag("h2", "Method"))
    parts += [_tag("p", note) for note in dict.fromkeys(n for audit in audits.values() for n in report.method(audit))]
    for name, audit in audits.items():
        versions = ", ".join(f"{package} {version}" for package, version in audit.versions.items())
        parts.append(_tag("p", f"{name and f'{name}: '}seed {audit.seed}; {versions}.", "note"))
    return "\n".join([*parts, "</body></html>\n"])


def _scope(audit: "Audit") -> str:
    fair = ", ".join([*audit.categorical, *(f"{name} (continuous)" for name in audit.continuous)]) or "none"
    counted = f" Rates are those of the decision {audit.decisions[0]}." if len(audit.decisions) == 1 else ""
    return f"Sensitive attribute S: {', '.join(audit.sensitive)}. Fair variables F: {fair}.{counted}"


def _plots(audits: Mapping[str, "Audit"]) -> list[str]:
    if find_spec("matplotlib") is None:
        warn(_HINT)
        return [_tag("p", _HINT, "note")]
    from . import plots

    parts = []
    for title, caption, svg in plots.draw(audits):
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
        parts += [_tag("h2", title), _tag("p", caption, "note"), f'<img alt="{escape(title)}" src="{source}">']
    return parts


def _strata(audit: "Audit") -> str:
    records = audit.strata
    note = ""
    if len(records) > MAX_TABLE_ROWS:
        records = sorted(records, key=lambda record: -record["rows"])[:MAX_TABLE_ROWS]
        note = _tag("p", f"The {MAX_TABLE_ROWS} largest of {len(audit.strata):,}; to_dict() has them all.", "note")
    labels = [key for key in ("variable", "stratum", "decision", "higher") if key in records[0]]
    figures = ["gap", "margin", "rows", *(key for key in records[0] if " " in key)]

    def figure(value: float) -> str:
        return f"{value:,}" if isinstance(value, int) else "–" if math.isnan(value) else report.number(value, audit)

    rows = [
        [
            *(report.plain("–" if record[key] is None else record[key]) for key in labels),
            *(figure(record[key]) for key in figures),
        ]
        for record in records
    ]
    headers = [{"margin": "± (95%)"}.get(key, report.plain(key)) for key in (*labels, *figures)]
    return note + _table(rows, headers, left=len(labels))
