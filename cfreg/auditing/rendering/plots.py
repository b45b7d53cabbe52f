"""The page's plots, as SVG. matplotlib is an extra, so this is imported only to draw."""

import math
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...data.labels import plain, shown
from ..check import Limits
from ..constants import LABEL_WIDTH, MAX_CURVES, MAX_OVERLAP_GROUPS, MAX_PLOTTED_STRATA
from ..figures import Figures, Record
from .svg import styled, svg
from .words import Audits, has_ratios, of_the_worst

LIMIT: Any = {"color": "#b3261e", "linestyle": "dashed", "linewidth": 1}
_BARS = "Bars are 95% intervals for each point alone, so a few miss by chance."
_WIDTH, _LINE = 9, 0.17  # The width of the page and the height of a line of text, in inches.
# The range of ratios that is drawn, so that one tiny group's interval does not shrink all the others.
_RATIOS = (0.0, 2.0)


class Plot(NamedTuple):
    title: str
    caption: str
    svg: bytes


def draw(audits: Audits, limits: Limits | None) -> dict[str, list[Plot]]:
    """The plot of the groups, those of cut-offs and labels, and those along F."""
    found = {name: audit for name, audit in audits.items() if not math.isnan(audit.gap)}
    scored, labelled = ({name: a for name, a in found.items() if a.target == kind} for kind in ("score", "labels"))
    max_gap = limits.max_gap if limits else None
    return {
        "groups": [*_along_s(audits), *_groups(audits, limits)],
        "parts": [one(some, max_gap) for one, some in ((_cutoffs, scored), (_labels, labelled)) if some],
        "along_f": [*_forest(audits), *_curves(audits), *_overlap(audits)],
    }


def plot(title: str, caption: str, figure: Figure) -> Plot:
    return Plot(title, caption, svg(figure))


def fitted(labels: Iterable[Any]) -> list[str]:
    """Labels wrapped to three lines or so. A longer one loses its middle, unless that is what tells it apart."""
    texts = [shown(label) for label in labels]
    cut = [text if len(text) <= 3 * LABEL_WIDTH else f"{text[:LABEL_WIDTH]} … {text[-LABEL_WIDTH:]}" for text in texts]
    return [textwrap.fill(text, LABEL_WIDTH) for text in (cut if len(set(cut)) == len(cut) else texts)]


def _legend(axes: Axes, handles: list[Any], labels: list[Any]) -> None:
    if any(label != "" for label in labels):
        # The space keeps a label that starts with an underscore from being hidden.
        names = [f" {name}".replace("\n", "\n ") for name in fitted(labels)]
        figure: Any = axes.figure
        needed = 0.9 + sum(0.22 + _LINE * name.count("\n") for name in names)
        figure.set_figheight(max(figure.get_figheight(), needed))
        axes.legend(handles, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _rows(labels: list[str], audits: Audits) -> tuple[Figure, Axes, np.ndarray]:
    """Axes with a row for each label, and each audit's offset within a row."""
    height = max(_LINE * (1 + max(label.count("\n") for label in labels)), 0.1 * len(audits)) + 0.08
    figure = Figure((_WIDTH, 1 + len(labels) * height), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return figure, axes, 0.6 * ((np.arange(len(audits)) + 0.5) / len(audits) - 0.5)


def _groups(audits: Audits, limits: Limits | None) -> Iterator[Plot]:
    key = "ratio" if all(map(has_ratios, audits.values())) else "difference"
    others = [[r for r in audit.by_group if r["group"] != audit.reference] for audit in audits.values()]
    if not (ends := [end for records in others for record in records for end in record[f"{key}_interval"] or ()]):
        return
    rows = {group: row for row, group in enumerate(dict.fromkeys(r["group"] for records in others for r in records))}
    figure, axes, offsets = _rows(fitted(rows), audits)
    parity, caption = float(key == "ratio"), f"Each group's {key} against the reference, with its 95% interval."
    ends.append(parity)
    if key == "ratio":
        if limits and (least := limits.min_ratio):
            ends += (lines := [least, 1 / least] if limits.pairs == "all" else [least])
            axes.axvspan(least, 1 / least if lines[1:] else 2 * _RATIOS[1], color="#edf7ef")
            axes.vlines(lines, -0.5, len(rows) - 0.5, **LIMIT)
            caption += f" The dashed lines are the limit, {least:g}, and its inverse." if lines[1:] else _dashed(least)
        ends = np.clip(ends, *_RATIOS).tolist()
    pad = 0.04 * (max(ends) - min(ends)) or 1
    left, right = min(ends) - pad, max(ends) + pad
    axes.axvline(parity, color="0.3", linewidth=0.8)
    handles = []
    for number, (records, offset) in enumerate(zip(others, offsets, strict=True)):
        handles += axes.plot([], [], "o-", color=f"C{number}", markersize=4)
        for record in records:
            row, interval = rows[record["group"]] + offset, record[f"{key}_interval"]
            if interval is None:
                axes.text(left + pad, row, "no interval", color=f"C{number}", verticalalignment="center", size=8)
                continue
            axes.plot(np.minimum(interval, right), [row, row], color=f"C{number}", linewidth=1.4)
            axes.plot(np.nan if record[key] is None else record[key], row, "o", color=f"C{number}", markersize=4)
            if interval[1] > right:
                axes.plot(right, row, ">", color=f"C{number}", markersize=5, clip_on=False)
    axes.set(xlabel=f"{key} against the reference", xlim=(left, right))
    _legend(axes, handles, list(audits))
    yield plot(f"Each group's {key}", caption, figure)


def _along_s(audits: Audits) -> Iterator[Plot]:
    if not all(audit.banded for audit in audits.values()):
        return
    bands = list(dict.fromkeys(band for audit in audits.values() for band in audit.groups))
    figure, handles = Figure((_WIDTH, 3.6), layout="constrained"), []
    axes, first = figure.subplots(), next(iter(audits.values()))
    for number, audit in enumerate(audits.values()):
        records = [record for record in audit.by_group if record["difference_interval"]]
        at = [bands.index(record["group"]) for record in records]
        ends = np.reshape([np.add(r["reference_rate"], r["difference_interval"]) for r in records], (-1, 2))
        handles += axes.plot(at, [record["adjusted_rate"] for record in records], "o-", color=f"C{number}", ms=4)
        axes.vlines(at, *(ends if audit.target == "mean" else ends.clip(0, 1)).T, color=f"C{number}")
    axes.set_xticks(range(len(bands)), bands, rotation=30, horizontalalignment="right", rotation_mode="anchor")
    name, what = fitted(first.sensitive)[0], "mean" if first.target == "mean" else "rate"
    axes.set(xlabel=name, ylabel=f"adjusted {what}")
    _legend(axes, handles, list(audits))
    caption = (
        f"Each band's {what} at the same F. A bar is its 95% interval, against the reference band, which has none."
    )
    yield plot(f"The {what} along {name}", caption, figure)


def _cutoffs(audits: Audits, max_gap: float | None) -> Plot:
    """Against percentiles, on which the scores of different models can be compared."""
    figure = Figure((_WIDTH, 3.4), layout="constrained")
    axes, handles = figure.subplots(), []
    for number, audit in enumerate(audits.values()):
        rates, gaps, band = (np.array([r[key] for r in audit.by_cutoff]) for key in ("rate", "gap", "interval"))
        below = 100 * (1 - rates if audit.favourable else rates)
        handles += axes.plot(below, gaps, "o-", color=f"C{number}", markersize=4)
        axes.fill_between(below, *band.T, color=f"C{number}", alpha=0.2)
    if max_gap:
        axes.axhline(max_gap, **LIMIT)
    axes.set(xlabel="cut-off, as a percentile of the scores", ylabel="gap", xlim=(0, 100), ylim=(0, None))
    _legend(axes, handles, list(audits))
    return plot("The gap at each cut-off", f"The 95% band holds for all cut-offs at once.{_dashed(max_gap)}", figure)


def _labels(audits: Audits, max_gap: float | None) -> Plot:
    names = list(dict.fromkeys(record["label"] for audit in audits.values() for record in _worst_labels(audit)))
    (figure, axes, offsets), handles = _rows(fitted(names), audits), []
    for number, (audit, offset) in enumerate(zip(audits.values(), offsets, strict=True)):
        records = [record for record in audit.by_label if record["label"] in names]
        rows = [names.index(record["label"]) + offset for record in records]
        axes.hlines(rows, *np.transpose([record["interval"] for record in records]), color=f"C{number}", linewidth=1.4)
        handles += axes.plot([r["gap"] for r in records], rows, "o", color=f"C{number}", markersize=4, clip_on=False)
    if max_gap:
        axes.axvline(max_gap, **LIMIT)
    axes.set(xlabel="gap", xlim=(0, None))
    _legend(axes, handles, list(audits))
    caption = f"The labels with the largest gaps. The 95% intervals hold for all labels at once.{_dashed(max_gap)}"
    return plot("The gap for each label", caption, figure)


def _worst_labels(audit: Figures) -> list[Record]:
    return sorted(audit.by_label, key=lambda record: -record["gap"])[:MAX_PLOTTED_STRATA]


def _dashed(max_gap: float | None) -> str:
    return f" The dashed line is the limit, {max_gap:g}." if max_gap else ""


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
    return " minus ".join(fitted(pair[::-1])) if pair else "largest gap between two groups"


def _signed(records: list[Record], audits: Audits) -> list[float]:
    pair = _pair(audits)
    return [-record["gap"] if pair and record["higher"] == pair[0] else record["gap"] for record in records]


def _compared(audit: Figures, along: str | None) -> list[Record]:
    """The records that have a gap: those of the strata, or those along one continuous variable."""
    records = [record for record in audit.strata if not math.isnan(record["gap"])]
    return [record for record in records if (record["variable"] if "median" in record else None) == along]


def _forest(audits: Audits) -> Iterator[Plot]:
    sizes = {record["stratum"]: record["rows"] for audit in audits.values() for record in _compared(audit, None)}
    if len(sizes) < 2:
        return
    largest = sorted(sizes, key=lambda stratum: -sizes[stratum])[:MAX_PLOTTED_STRATA]
    labels = fitted(largest)
    largest = largest[: MAX_PLOTTED_STRATA * 2 // (2 + max(label.count("\n") for label in labels))]  # to fit a page
    labels = [f"{label} ({sizes[stratum]:,})" for label, stratum in zip(labels, largest, strict=False)]
    (figure, axes, offsets), handles = _rows(labels, audits), []
    for offset, audit in zip(offsets, audits.values(), strict=True):
        records = [record for record in _compared(audit, None) if record["stratum"] in largest]
        rows = [largest.index(record["stratum"]) + offset for record in records]
        margins = [record["margin"] for record in records]
        handles.append(
            axes.errorbar(_signed(records, audits), rows, xerr=margins, fmt="o", markersize=4, linewidth=1.2)
        )
    axes.axvline(0, color="0.3", linewidth=0.8)
    most = max(np.inf if audit.target == "mean" else 1.02 for audit in audits.values())  # that a gap can be
    least = -most if _pair(audits) else -0.02 * axes.get_xlim()[1]
    axes.set(xlabel=_axis_label(audits), xlim=np.clip(axes.get_xlim(), least, most))
    _legend(axes, handles, list(audits))
    which = f"The {len(largest)} largest of {len(sizes):,} strata" if len(sizes) > len(largest) else "The strata"
    caption = f"{which} that hold two groups, with their rows. {_BARS}{of_the_worst(audits)}"
    yield plot("The gap in each stratum", caption, figure)


def _curves(audits: Audits) -> Iterator[Plot]:
    variables = list(
        dict.fromkeys(name for audit in audits.values() for name in audit.continuous if _compared(audit, name))
    )
    for variable in variables[:MAX_CURVES]:
        figure = Figure((_WIDTH, 3), layout="constrained")
        axes, handles = figure.subplots(), []
        for audit in audits.values():
            records = _compared(audit, variable)
            middles, margins = ([record[key] for record in records] for key in ("median", "margin"))
            handles.append(
                axes.errorbar(middles, _signed(records, audits), yerr=margins, fmt="o-", markersize=4, linewidth=1.2)
            )
        axes.axhline(0, color="0.3", linewidth=0.8)
        axes.set(xlabel=fitted([variable])[0], ylabel=_axis_label(audits).replace(" minus ", "\nminus "))
        _legend(axes, handles, list(audits))
        yield plot(
            f"The gap along {plain(variable)}",
            f"By tenths of the rows, adjusted for all of F. {_BARS}{of_the_worst(audits)}",
            figure,
        )


def _overlap(audits: Audits) -> Iterator[Plot]:
    drawn: list[Figures] = []
    for name, audit in audits.items():
        if not audit.overlap or not (audit.categorical or audit.continuous):
            continue
        if any(a.groups == audit.groups and np.allclose(a.overlap, audit.overlap, atol=0.05) for a in drawn):
            continue  # audits of the same rows have the same overlap
        lines = sum(label.count("\n") + 1.5 for label in fitted(audit.groups[:MAX_OVERLAP_GROUPS]))
        figure = Figure((_WIDTH, max(3, 0.8 + _LINE * lines)), layout="constrained")
        axes = figure.subplots()
        handles = [
            axes.stairs(row, np.linspace(0, 1, len(row) + 1), linewidth=1.5)
            for row in audit.overlap[:MAX_OVERLAP_GROUPS]
        ]
        axes.set(xlabel=f"share of {fitted(audit.groups)[-1]}\namong rows with the same F", ylabel="share of the group")
        _legend(axes, handles, audit.groups[:MAX_OVERLAP_GROUPS])
        caption = "Groups can be compared where their histograms meet. Near 0 and 1, F all but gives S away."
        yield plot(f"Overlap: {plain(name)}" if drawn else "Overlap", caption, figure)
        drawn.append(audit)


def contributions(comparisons: dict[str, list[Record]]) -> Figure:
    """A panel of bars for each of the first comparisons."""
    panels = list(comparisons.items())[:MAX_CURVES]
    figure = Figure((_WIDTH, sum(0.9 + 0.25 * len(records) for _, records in panels)), layout="constrained")
    for axes, (title, records) in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        at = -np.arange(len(records))
        axes.barh(at, [record["difference"] for record in records], color="#3b6ea5")
        axes.hlines(at, *np.transpose([record["difference_interval"] for record in records]), color="#1c2430")
        axes.set_yticks(at, fitted(record["input"] for record in records))
        axes.set(title=fitted([title])[0], xlabel="Difference in the score, given F")
    return styled(figure)


def tradeoffs(rows: list[Record], score: str) -> Figure:
    """A line through each method's settings. `score` is the key of what they cost."""
    methods, handles = list(dict.fromkeys(row["method"] for row in rows)), []
    axes = (figure := Figure((_WIDTH * 0.8, 4), layout="constrained")).subplots()
    for method in methods:
        keys = "gap", score, f"{score}_spread", "gap_spread"
        x, y, down, across = np.array([[row[key] for key in keys] for row in rows if row["method"] == method]).T
        handles.append(axes.errorbar(x, y, down, across, fmt="o-", markersize=4, elinewidth=0.7))
    axes.set(xlabel="Gap given F", ylabel="RMSE" if score == "rmse" else "Accuracy", xlim=(0, None))
    _legend(axes, handles, methods)
    return styled(figure)
