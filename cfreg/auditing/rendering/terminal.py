"""Audits as text."""

from tabulate import tabulate

from ...data.labels import plain
from . import tables, words
from .words import Audits


def text(audits: Audits) -> str:
    each = words.by_attribute(audits).items()
    return "\n\n".join(f"{plain(name)}\n{'=' * len(plain(name))}\n" * bool(name) + _one(own) for name, own in each)


def _one(audits: Audits) -> str:
    return "\n\n".join(["\n".join(words.summaries(audits)), laid_out(tables.overview(audits))])


def laid_out(contents: list[tables.Table]) -> str:
    parts = []
    for caption, headers, rows, labels in contents:
        align = ["left" if column in labels else "right" for column in range(len(rows[0]))]
        parts.append(f"{caption}\n{tabulate(rows, headers, disable_numparse=True, colalign=align)}".lstrip("\n"))
    return "\n\n".join(parts)
