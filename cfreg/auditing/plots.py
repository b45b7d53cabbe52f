"""The page's plots, as SVG. This is the only module that imports matplotlib."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .report import plain

if TYPE_CHECKING:
    from .result import Audit

MAX_STRATA, MAX_CURVES, MAX_GROUPS = 40, 12, 10
_STYLE: Any = {
    "text.parse_math": False,  # "$10 to $20" is a label, not a formula
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "cfreg",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}
_BARS = "Bars are 95% intervals for each point alone, so a few miss by chance."

Audits = Mapping[str, "Audit"]
Record = dict[str, Any]


def draw(audits: Audits) -> list[tuple[str, str, bytes]]:
    """Title, caption and image of each plot."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        plots = [*_forest(audits), *_curves(audits), *_overlap(audits)]
        return [(title, caption, _svg(figure)) for title, caption, figure in plots]


def _svg(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()


def _short(label: Any) -> str:
    text = plain(label)
    return text if len(text) <= 40 else f"{text[:39]}…"


def _legend(axes: Axes, handles: list[Any], labels: list[Any]) -> None:
    if any(label != "" for label in labels):
        # The space keeps a label that starts with an underscore from being hidden.
        axes.legend(
            handles, [f" {_short(label)}" for label in labels], frameon=False, loc="upper left", bbox_to_anchor=(1, 1)
        )


def _pair(audits: Audits) -> list[Any] | None:
    """The two groups, if every audit has the same two and a gap therefore has a sign."""
    groups = next(iter(audits.values())).groups
    return (
        groups
        if all(a.groups == groups and len(groups) == 2 and len(a.decisions) < 2 for a in audits.values())
        else None
    )


def _axis_label(audits: Audits) -> str:
    pair = _pair(audits)
    return f"{_short(pair[1])} minus {_short(pair[0])}" if pair else "largest gap between two groups"


def _signed(records: list[Record], audits: Audits) -> list[float]:
    pair = _pair(audits)
    return [-record["gap"] if pair and record["higher"] == pair[0] else record["gap"] for record in records]


def _compared(audit: "Audit", along: str | None) -> list[Record]:
    """The records that have a gap: those of the strata, or those along one continuous variable."""
    records = [record for record in audit.strata if not math.isnan(record["gap"])]
    return [record for record in records if (record["variable"] if "median" in record else None) == along]


def _forest(audits: Audits) -> Iterator[tuple[str, str, Figure]]:
    sizes = {record["stratum"]: record["rows"] for audit in audits.values() for record in _compared(audit, None)}
    if not sizes:
        return
    shown = {stratum: row for row, stratum in enumerate(sorted(sizes, key=lambda key: -sizes[key])[:MAX_STRATA])}
    figure = Figure((9, 1 + len(shown) * (0.18 + 0.08 * len(audits))), layout="constrained")
    axes, handles = figure.subplots(), []
    for number, audit in enumerate(audits.values()):
        records = [record for record in _compared(audit, None) if record["stratum"] in shown]
        rows = [shown[record["stratum"]] + 0.6 * ((number + 0.5) / len(audits) - 0.5) for record in records]
        margins = [record["margin"] for record in records]
        handles.append(
            axes.errorbar(_signed(records, audits), rows, xerr=margins, fmt="o", markersize=4, linewidth=1.2)
        )
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.set_yticks(range(len(shown)), [f"{_short(stratum)} ({sizes[stratum]:,})" for stratum in shown])
    axes.set(xlabel=_axis_label(audits), ylim=(len(shown) - 0.5, -0.5))
    _legend(axes, handles, list(audits))
    which = f"The {len(shown)} largest of {len(sizes):,} strata" if len(sizes) > len(shown) else "The strata"
    yield "The gap in each stratum", f"{which} that hold two groups, with their rows. {_BARS}", figure


def _curves(audits: Audits) -> Iterator[tuple[str, str, Figure]]:
    variables = list(
        dict.fromkeys(name for audit in audits.values() for name in audit.continuous if _compared(audit, name))
    )
    for variable in variables[:MAX_CURVES]:
        figure = Figure((9, 3), layout="constrained")
        axes, handles = figure.subplots(), []
        for audit in audits.values():
            records = _compared(audit, variable)
            middles, margins = ([record[key] for record in records] for key in ("median", "margin"))
            handles.append(
                axes.errorbar(middles, _signed(records, audits), yerr=margins, fmt="o-", markersize=4, linewidth=1.2)
            )
        axes.axhline(0, color="0.3", linewidth=0.8)
        axes.set(xlabel=_short(variable), ylabel=_axis_label(audits))
        _legend(axes, handles, list(audits))
        yield f"The gap along {plain(variable)}", f"By tenths of the rows, adjusted for all of F. {_BARS}", figure


def _overlap(audits: Audits) -> Iterator[tuple[str, str, Figure]]:
    drawn: list[Audit] = []
    for name, audit in audits.items():
        if any(a.groups == audit.groups and np.allclose(a.overlap, audit.overlap, atol=0.05) for a in drawn):
            continue  # audits of the same rows have the same overlap
        figure = Figure((9, 3), layout="constrained")
        axes = figure.subplots()
        handles = [
            axes.stairs(row, np.linspace(0, 1, len(row) + 1), fill=True, alpha=0.45)
            for row in audit.overlap[:MAX_GROUPS]
        ]
        axes.set(xlabel=f"share of {_short(audit.groups[-1])} among rows with the same F", ylabel="share of the group")
        _legend(axes, handles, audit.groups[:MAX_GROUPS])
        caption = "Groups can be compared where their histograms meet. Near 0 and 1, F all but gives S away."
        yield f"Overlap: {plain(name)}" if drawn else "Overlap", caption, figure
        drawn.append(audit)
