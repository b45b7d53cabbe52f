"""A figure as SVG, without matplotlib's global settings, which other threads and the user's own plots share."""

import io
import re
from typing import Any

from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

_POINTS = 72  # The points in an inch. A point is SVG's unit.


def styled(figure: Figure) -> Figure:
    """Text stays text: "$10 to $20" is a label, and no formula."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        for formatter in (axis.get_major_formatter() for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(formatter, ScalarFormatter):
                formatter.set_useMathText(False)
                formatter.set_usetex(False)
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)
    return figure


class _Renderer(RendererSVG):
    """It leaves the text for the browser to draw, which has fonts for every script."""

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> tuple[float, float, float]:
        known = re.sub(r"[^ -\u017f\u2013-\u2026\u2212]", "M", s)  # Measuring a glyph that the font lacks would warn.
        return super().get_text_width_height_descent(known, prop, False)

    def draw_text(
        self, gc: Any, x: float, y: float, s: str, prop: Any, angle: float, ismath: Any = False, mtext: Any = None
    ) -> None:
        # The browser's font may be wider or narrower, so the text is anchored on the side that it is aligned to.
        align = mtext.get_horizontalalignment() if mtext and not angle else "left"
        share, anchor = {"left": (0, "start"), "center": (0.5, "middle"), "right": (1, "end")}[align]
        x += share * self.get_text_width_height_descent(s, prop, False)[0]
        font = f"font: {prop.get_size_in_points():g}px 'DejaVu Sans', Verdana, sans-serif"
        style = f"{font}; text-anchor: {anchor}; fill: {to_hex(gc.get_rgb())}"
        self.writer.element("text", s, style=style, transform=f"translate({x:.2f} {y:.2f}) rotate({-angle:g})")


class _Canvas(FigureCanvasSVG):
    renderer: RendererSVG

    def get_renderer(self) -> RendererSVG:
        """The one that the layout measures with."""
        return self.renderer


def svg(figure: Figure) -> bytes:
    """The same figure gives the same bytes."""
    styled(figure).set_dpi(_POINTS)
    width, height = figure.get_size_inches() * _POINTS
    _Canvas(figure).renderer = renderer = _Renderer(
        width, height, text := io.StringIO(), metadata={"Date": None, "Creator": None}
    )
    figure.draw(renderer)
    renderer.finalize()
    numbers: dict[str, int] = {}  # matplotlib's ids are random.
    found = re.sub(
        r'(id="|href="#|url\(#)([mp][0-9a-f]{10})\b',
        lambda m: f"{m[1]}i{numbers.setdefault(m[2], len(numbers))}",
        text.getvalue(),
    )
    return found.encode()
