"""`tradeoff`: accuracy against the gap, for any methods over their settings."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..alerts import progress
from ..data.containers import length
from ..data.labels import shown
from ..storage import files
from ..storage.records import public
from .figures import Record, decimals, json_safe
from .rendering import page, terminal
from .rendering.tables import Table
from .run import audit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@public
@dataclass(frozen=True, repr=False)
class Tradeoff:
    """What `cfreg.tradeoff` found."""

    rows: list[Record]  # method, setting, accuracy (or rmse) and gap, with accuracy_spread and gap_spread
    seeds: list[int]

    @property
    def _score(self) -> str:
        return "rmse" if "rmse" in self.rows[0] else "accuracy"

    def _named(self) -> list[Record]:
        """With each setting as text."""
        methods = [row["method"] for row in self.rows]
        return [
            row | {"setting": _text(row["setting"], methods[:at].count(row["method"]))}
            for at, row in enumerate(self.rows)
        ]

    def _table(self) -> Table:
        def cell(row: Record, key: str) -> str:
            size = max(each[key] for each in self.rows) if self._score == "rmse" else 0
            return f"{decimals(row[key], size)} ± {decimals(row[f'{key}_spread'], size)}"

        rows = [[shown(r["method"]), shown(r["setting"]), cell(r, self._score), cell(r, "gap")] for r in self._named()]
        caption = f"Means of {len(self.seeds)} seed(s), ± their standard deviation. The gap is the audit's, given F."
        return Table(
            caption, ["Method", "Setting", "RMSE" if self._score == "rmse" else "Accuracy", "Gap"], rows, (0, 1)
        )

    def __repr__(self) -> str:
        return terminal.laid_out([self._table()])

    def plot(self) -> "Figure":
        """It needs matplotlib."""
        from .rendering.plots import tradeoffs

        return tradeoffs(self.rows, self._score)

    def to_dict(self) -> dict[str, Any]:
        return json_safe({"rows": self._named(), "seeds": self.seeds})

    def to_html(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained page."""
        return files.write(path, page.brief("Accuracy against the gap", self.plot, [self._table()], []).encode())


def _text(setting: Any, place: int) -> str:
    if isinstance(setting, functools.partial):
        setting = setting.keywords
    if isinstance(setting, Mapping):
        return ", ".join(f"{key}={_text(value, place)}" for key, value in setting.items()) or "default"
    if isinstance(setting, list | tuple):
        return ", ".join(_text(part, place) for part in setting)
    return (
        getattr(setting, "__name__", "<lambda>").replace("<lambda>", f"no. {place + 1}")
        if callable(setting)
        else str(setting)
    )


def tradeoff(
    run: Callable[[Any, int], Any],
    methods: Mapping[str, Iterable[Any]],
    *,
    f: Any,
    s: Any,
    y: Any,
    seeds: int | Iterable[int] = 3,
    **options: Any,
) -> Tradeoff:
    """Train each method at each of its settings and seeds, and audit the results.

    Args:
        run: A function `run(setting, seed)` that trains a model, and returns its (n,) decisions on the test rows.
        methods: Each method's name, and its list of settings. A setting is anything that `run` understands.
        f: The fair variables of the n test rows.
        s: Their groups.
        y: Their true labels.
        seeds: The number of seeds, or the seeds themselves.
        **options: For `cfreg.audit`, such as `continuous`, `sample_weight` or `target="mean"`.

    Returns:
        A result whose `rows` have each setting's `method`, `setting`, mean `accuracy` and `gap`, and their standard
            deviations as `accuracy_spread` and `gap_spread`. It has `plot()`, `to_dict()` and `to_html(path)`.

    Raises:
        TypeError: A method has no list of settings, or `run` returns None.

    Examples:
        >>> score, s = torch.linspace(0, 1, 400), torch.arange(400) % 2
        >>> found = cfreg.tradeoff(lambda cut, seed: score > cut, {"cut": [0.5, 0.75]}, f=None, s=s, y=score > 0.5)
        >>> [row["accuracy"] for row in found.rows]
        [1.0, 0.75]
    """
    if not isinstance(methods, Mapping) or not all(
        hasattr(own, "__iter__") and not isinstance(own, str | Mapping) for own in methods.values()
    ):
        raise TypeError('methods must give each name a list of settings, as in {"DCFR": [1, 5, 20]}.')
    seeds = list(range(seeds)) if isinstance(seeds, Integral) else list(map(int, seeds))  # type: ignore[arg-type]
    settings = [(name, setting) for name, own in methods.items() for setting in own]
    if not settings or not seeds:
        raise ValueError("There is nothing to run: tradeoff needs a setting and a seed.")
    if options.get("target") == "score":
        raise ValueError("A score has no accuracy. Let run return decisions.")
    audit(y, f=f, s=s, y=y, **options)  # so that bad input is refused before anything is trained
    score, figures = "rmse" if options.get("target") == "mean" else "accuracy", []
    for (name, setting), seed in progress([(each, seed) for each in settings for seed in seeds], "training"):
        if (made := run(setting, seed)) is None:
            size = length(y)
            raise TypeError(f"run must return the decisions on the {size:,} test rows, but for {name!r} it gave None.")
        found = audit(made, f=f, s=s, y=y, **options)
        figures.append([getattr(found, score), found.gap])
    rows = []
    for (name, setting), own in zip(settings, np.reshape(figures, (len(settings), len(seeds), 2)), strict=True):
        keys, values = (score, "gap", f"{score}_spread", "gap_spread"), np.r_[own.mean(0), own.std(0)].tolist()
        rows.append({"method": name, "setting": setting} | dict(zip(keys, values, strict=True)))
    return Tradeoff(rows, seeds)
