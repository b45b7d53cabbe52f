"""Audits as HTML, from the templates beside this file. Jinja2 escapes every piece of text."""

import base64
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

from ...alerts import warn
from ...data.anonymity import FEWEST_SHOWN
from ...data.labels import plain
from ..check import Check
from . import opening, tables, words
from .words import Audits

_HINT = "The plots are left out because matplotlib is not installed: pip install matplotlib"


@cache
def _templates() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "scope": words.scope}
    environment.globals |= {"opening": opening, "tables": tables, "words": words, "fewest": FEWEST_SHOWN}
    return environment


def summary(audits: Audits) -> str:
    """For a notebook, which brings its own style."""
    return _templates().get_template("notebook.html").render(attributes=words.by_attribute(audits))


def document(audits: Audits, checks: Mapping[str, Check], template: str = "audit.html", **more: Any) -> str:
    attributes, limits = words.by_attribute(audits), next((check.limits for check in checks.values()), None)
    if hint := _hint():
        plots: dict[str, Any] = dict.fromkeys(attributes, dict.fromkeys(("groups", "parts", "along_f"), ()))
    else:
        from .plots import draw

        plots = {name: draw(own, limits) for name, own in attributes.items()}
    page = _templates().get_template(template)
    return page.render(audits=audits, attributes=attributes, checks=checks, plots=plots, hint=hint, **more)


def brief(title: str, figure: Callable[[], Any], contents: list[tables.Table], notes: list[str]) -> str:
    """A page of one plot and some tables."""
    plots = []
    if not (hint := _hint()):
        from .plots import plot

        plots.append(plot(title, "", figure()))
    return (
        _templates()
        .get_template("brief.html")
        .render(title=title, plots=plots, contents=contents, notes=notes, hint=hint)
    )


def _hint() -> str:
    if hint := _HINT * (find_spec("matplotlib") is None):
        warn(hint)
    return hint
