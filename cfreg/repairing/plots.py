"""The plots of a repair's page: what each strength costs and buys, and an additive correction's curves."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..auditing.constants import MAX_CURVES
from ..auditing.rendering import plots
from .record import Search

_LIMITED = {"gap": "Gap given F", "ratio": "Ratio of the worst pair"}


def frontier(record: Search) -> plots.Plot:
    found, limits = record.alternatives, record.check.limits
    costs = {key: label for key, label in record.costs().items() if all(each.get(key) is not None for each in found)}
    if "accuracy" not in costs:
        costs["changed"] = "Mean change" if record.after.target == "mean" else "Share of decisions changed"
    shown = [pair for pair in (("gap", limits.max_gap), ("ratio", limits.min_ratio)) if pair[1] is not None]
    chosen = [each["strength"] for each in found].index(record.strength)
    figure = Figure((9, 3.2 * len(shown)), layout="constrained")
    grid = figure.subplots(len(shown), len(costs), sharey="row", squeeze=False)
    for row, (name, limit) in zip(grid, shown, strict=True):
        row[0].set_ylabel(_LIMITED[name])
        for axes, (cost, label) in zip(row, costs.items(), strict=True):
            x, y = np.array([[each[cost], each[name]] for each in found]).T
            if name == "gap":
                axes.vlines(x, *np.array([each["interval"] for each in found]).T, color="#b8c7da")
            axes.plot(x, y, "o-", color="#3b6ea5", markersize=3)
            axes.axhline(limit, **plots.LIMIT)
            axes.plot(x[chosen], y[chosen], "o", markersize=12, fillstyle="none", color="#1c2430")
            axes.plot(x[0], y[0], "s", color="#1c2430")
            axes.locator_params("x", nbins=3)
            axes.set_xlabel(label)
    caption = "Each point is one strength. The square is the frozen model, the ring the one chosen, and the dashed "
    return plots.plot("The frontier", f"{caption}line the budget. A gap's bar is its interval.", figure)


def curves(columns: dict[str, list[dict[str, Any]]]) -> list[plots.Plot]:
    """`columns` has each one's points. A plot holds a few, on one scale."""
    names, found = list(columns), []
    ends = [0.0, *(point["points"] for points in columns.values() for point in points)]
    for some in (names[start : start + MAX_CURVES] for start in range(0, len(names), MAX_CURVES)):
        figure = Figure((9, 2.2 * (rows := -(-len(some) // 3))), layout="constrained")
        for at, (name, title) in enumerate(zip(some, plots.fitted(some), strict=True), 1):
            axes, points = figure.add_subplot(rows, 3, at), [p for p in columns[name] if p["value"] is not None]
            values, heights = [p["value"] for p in points], [p["points"] for p in points]
            if any(isinstance(value, str) for value in values):
                axes.bar(range(len(values)), heights, color="#3b6ea5")
                labels = [label[:14] for label in plots.fitted(values)] if len(values) <= MAX_CURVES else []
                axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
            else:
                axes.plot(values, heights, ".-", color="#3b6ea5")
            axes.axhline(0, color="#b8c7da", linewidth=1)
            axes.set(title=title, ylim=(1.05 * min(ends) - 1e-9, 1.05 * max(ends) + 1e-9))
        found.append(plots.plot("The points", "What each column adds to the score.", figure))
    return found
