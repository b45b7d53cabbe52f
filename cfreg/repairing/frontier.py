"""The plot of what each strength costs and buys."""

import numpy as np
from matplotlib.figure import Figure

from ..auditing.rendering import plots
from .certificate import Search


def draw(record: Search) -> plots.Plot:
    found, limits = record.alternatives, record.check.limits
    cost, label = (
        ("changed", "Share of decisions changed") if found[0]["accuracy"] is None else ("accuracy", "Accuracy")
    )
    if record.after.target != "decision":
        cost, label = "strength", "Strength of the correction"
    shown = [pair for pair in (("gap", limits.max_gap), ("ratio", limits.min_ratio)) if pair[1] is not None]
    chosen = [each["strength"] for each in found].index(record.strength)
    with plots.styled():
        figure = Figure((9, 3.6), layout="constrained")
        for axes, (name, limit) in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
            x, y = np.array([[each[cost], each[name]] for each in found]).T
            if name == "gap":
                axes.vlines(x, *np.array([each["interval"] for each in found]).T, color="#b8c7da")
            axes.plot(x, y, "o-", color="#3b6ea5", markersize=4)
            axes.axhline(limit, **plots.LIMIT)
            axes.plot(x[chosen], y[chosen], "o", markersize=12, fillstyle="none", color="#1c2430")
            for at, text in {0: "frozen", chosen: "chosen"}.items():
                axes.annotate(text, (x[at], y[at]), (8, -14), textcoords="offset points")
            axes.margins(0.06, 0.12)
            axes.set(xlabel=label, ylabel={"gap": "Gap given F", "ratio": "Ratio of the worst pair"}[name])
        caption = "Each point is one strength, and the dashed line is the budget. A gap's bar is its interval."
        return plots.plot("The frontier", caption, figure)
