"""Audits as HTML. Every piece of text passes through `tag`, which escapes it."""

import base64
from collections.abc import Iterable, Mapping
from html import escape
from importlib.util import find_spec
from typing import Any

from ..._runtime.alerts import warn
from ...inputs.ranks import FEWEST_SHOWN
from ..check import Check
from ..labels import plain
from . import tables, words
from .words import Audits

_TITLE = "Conditional fairness audit"
_HINT = "The plots are left out because matplotlib is not installed: pip install matplotlib"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.7em; margin-bottom: 0 } h2 { font-size: 1.2em; margin: 1.8em 0 .3em } h3 { font-size: 1em }
.finding, .verdict { background: #f1f4f8; border-left: 4px solid #3b6ea5; padding: .6em .9em; margin: 1em 0;
                     print-color-adjust: exact }
.verdict p { font-size: 1.1em; font-weight: 600; margin: 0 } .verdict ul { margin: .3em 0 0; padding-left: 1.2em }
.pass { background: #edf7ef; border-color: #2c7a3f } .fail { background: #fceeed; border-color: #b3261e }
.undecided { background: #fdf6e5; border-color: #b27a00 }
.note { color: #566070; font-size: .9em; margin: .3em 0 } img { max-width: 100% } figure { margin: 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .88em; margin-bottom: 1em }
th, td { padding: .25em .55em; border-bottom: 1px solid #dde2e9; text-align: right; vertical-align: top }
th { vertical-align: bottom } td span { white-space: nowrap }
.label { text-align: left } .long { overflow-wrap: anywhere; min-width: 8em } td.long:first-child { min-width: 14em }
@media screen { .scroll { overflow-x: auto } }
@media print { body { font-size: 9.5pt; margin: 0; padding: 0; max-width: none }
               tr, figure, .verdict, .finding { break-inside: avoid } h2, h3, .note { break-after: avoid } }
@page { margin: 15mm }
"""


def summary(audits: Audits) -> str:
    """For a notebook, which brings its own style."""
    shown = tables.overview(audits)
    return "\n".join([*(tag("p", sentence) for sentence in words.summaries(audits)), *map(table, shown)])


def document(audits: Audits, checks: Mapping[str, Check], title: str = _TITLE, opening: Iterable[str] = ()) -> str:
    """`opening` is HTML that comes before the verdicts."""
    leading, each, later = _plots(audits, checks)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style></head><body>",
        tag("h1", title),
        *opening,
        *(tag("p", scope, "note") for scope in dict.fromkeys(map(words.scope, audits.values()))),
    ]
    findings = [tag("p", sentence, "finding") for sentence in words.summaries(audits)]
    parts += [_verdict(name, check) for name, check in checks.items()] or findings
    parts += section("Groups", [*map(table, tables.groups(audits)), *leading])
    parts += section("The gap overall", [*(findings if checks else []), table(tables.figures(audits))])
    kinds = " and ".join(dict.fromkeys(words.each(audit) for audit in audits.values() if audit.parts()))
    parts += section(f"Each {kinds}", [*each, *map(table, tables.parts(audits))])
    parts += [*section("Errors", map(table, tables.errors(audits))), *later]

    notes = dict.fromkeys(note for audit in audits.values() for note in words.method(audit))
    parts += section("Method", (tag("p", note) for note in [*([words.VERDICT] if checks else []), *notes]))
    for name, audit in audits.items():
        versions = ", ".join(f"{package} {version}" for package, version in audit.versions.items())
        parts.append(tag("p", f"{name and f'{name}: '}seed {audit.seed}; {versions}.", "note"))
    note = (
        f"Gaps come with a 95% margin, and rates with their rows.{words.of_the_worst(audits)} Figures of fewer than "
        f"{FEWEST_SHOWN} rows are left out of this page."
    )
    parts += section("Strata", [tag("p", note, "note")])
    for name, audit in audits.items():
        parts += [tag("h3", name) if name else "", *map(table, tables.strata(audit))]
    return "\n".join([*parts, "</body></html>\n"])


def tag(name: str, text: Any, css: str = "") -> str:
    opening = f'{name} class="{css}"' if css else name
    return f"<{opening}>{escape(plain(text))}</{name}>"


def section(title: str, parts: Iterable[str]) -> list[str]:
    return [tag("h2", title), *found] if (found := list(parts)) else []


def _verdict(name: str, check: Check) -> str:
    reasons = "".join(tag("li", reason) for reason in check.reasons)
    headline = tag("p", f"{name}: {check.headline}" if name else check.headline)
    return f'<div class="verdict {check.outcome}">{headline}<ul>{reasons}</ul></div>'


def table(content: tables.Table) -> str:
    def cell(kind: str, column: int, text: str) -> str:
        if kind == "td" and column not in content.labels:  # a figure may part from its interval, but neither is broken
            return f"<td>{' '.join(tag('span', part) for part in text.replace(' (', '|(').split('|'))}</td>"
        # Only a long label may be broken anywhere, or the browser would squeeze short ones to a letter a line.
        return tag(kind, text, " ".join(["label"] * (column in content.labels) + ["long"] * (len(text) > 16)))

    def row(kind: str, cells: list[str]) -> str:
        return f"<tr>{''.join(cell(kind, *numbered) for numbered in enumerate(cells))}</tr>"

    head = f"<thead>{row('th', content.headers)}</thead>" if content.headers else ""
    body = "\n".join(row("td", cells) for cells in content.rows)
    caption = tag("p", content.caption, "note") if content.caption else ""
    return f'{caption}<div class="scroll"><table>{head}<tbody>{body}</tbody></table></div>'


def figure(plot: Any, titled: bool) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(plot.svg).decode()}"
    image = f'<img alt="{escape(plot.title)}" src="{source}">'
    return f"<figure>{tag('h2', plot.title) if titled else ''}{tag('p', plot.caption, 'note')}{image}</figure>"


def _plots(audits: Audits, checks: Mapping[str, Check]) -> tuple[list[str], list[str], list[str]]:
    """The plot of the groups, those of cut-offs and labels, and the sections of all the others."""
    if find_spec("matplotlib") is None:
        warn(_HINT)
        return [tag("p", _HINT, "note")], [], []
    from . import plots

    limits = next((check.limits for check in checks.values()), None)
    leading, later = plots.draw(audits, limits.min_ratio if limits else None)
    each = plots.draw_parts(audits, limits.max_gap if limits else None)
    return [figure(p, False) for p in leading], [figure(p, False) for p in each], [figure(p, True) for p in later]
