"""Tables and figures for the results page."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tabulate import tabulate


def table(rows: Iterable[Mapping[str, Any]]) -> str:
    cells = [{name: f"{v:.3f}" if isinstance(v, float) else v for name, v in row.items()} for row in rows]
    return tabulate(cells, "keys", "github", disable_numparse=True, missingval="–")


def image(figure: Figure, folder: Path, name: str, description: str) -> str:
    """Save the figure beside the page, and link to it."""
    folder.mkdir(parents=True, exist_ok=True)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(folder / f"{name}.png", dpi=110)
    return f"![{description}]({folder.name}/{name}.png)"
