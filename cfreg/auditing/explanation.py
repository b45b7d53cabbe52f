"""`explain`: which inputs a gap comes from. Each input's contribution is audited as a regression's output."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..alerts import progress
from ..data import Column, ColumnChoice, Declared, Outcome, Reading
from ..data.labels import shown
from ..storage import files
from ..storage.records import public
from .auditor import AttributeAuditor, Auditor
from .constants import CONFIDENCE
from .decided import Decided
from .figures import Record, decimals, json_safe
from .rendering import page, terminal
from .rendering.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRINTED = 15  # The inputs that are shown for each group, in the terminal and in the plot.
_METHOD = (
    "Each figure is a group's mean contribution less the reference's, at the same F, with its 95% interval. They sum "
    "to the difference in the model's score. They say how this model comes by its gap, and not what would happen "
    "without an input, whose proxies may take its place."
)


@public
@dataclass(frozen=True, repr=False)
class Explanation:
    """What `cfreg.explain` found. Under `Each`, every record also names its `attribute`."""

    by_input: list[Record]  # input, group, difference and difference_interval, the largest in size first
    totals: list[Record]  # group, reference, difference and difference_interval, of the rows' sums

    @property
    def by_attribute(self) -> "dict[str, Explanation]":
        names = dict.fromkeys(total["attribute"] for total in self.totals if "attribute" in total)
        return {
            name: Explanation(*([r for r in records if r["attribute"] == name] for records in vars(self).values()))
            for name in names
        }

    def _comparisons(self) -> dict[str, list[Record]]:
        """Under a title for each group: its total, and then its inputs."""
        found = {}
        for total in self.totals:
            title = f"{shown(total['attribute'])}: " if "attribute" in total else ""
            own = [r for r in self.by_input if all(r.get(key) == total.get(key) for key in ("attribute", "group"))]
            found[f"{title}{shown(total['group'])} against {shown(total['reference'])}"] = [total, *own]
        return found

    def _tables(self, most: int | None = None) -> list[Table]:
        tables = []
        for title, records in self._comparisons().items():
            size, rows = max(abs(record["difference"]) for record in records), []
            for record in records[: most and most + 1]:
                low, high = (decimals(end, size) for end in record["difference_interval"])
                name = shown(record["input"]) if "input" in record else "All inputs"
                rows.append([name, f"{decimals(record['difference'], size)} ({low} to {high})"])
            rest = len(records) - len(rows)
            tables.append(
                Table(title + f" ({rest} smaller inputs not shown)" * bool(rest), ["Input", "Difference"], rows)
            )
        return tables

    def __repr__(self) -> str:
        return terminal.laid_out(self._tables(_PRINTED))

    def plot(self) -> "Figure":
        """The largest inputs for each group. It needs matplotlib."""
        from .rendering.plots import contributions

        return contributions({title: own[1 : _PRINTED + 1] for title, own in self._comparisons().items()})

    def to_dict(self) -> dict[str, Any]:
        return json_safe({**vars(self), "method": _METHOD})

    def to_html(self, path: str | PathLike[str]) -> Path:
        """Write one self-contained page."""
        return files.write(path, page.brief("Where the gap comes from", self.plot, self._tables(), [_METHOD]).encode())


def explain(
    contributions: Any,
    *,
    f: Any,
    s: Any,
    inputs: Sequence[Any] | None = None,
    reference: Any = None,
    sample_weight: Any = None,
    cluster: Any = None,
    categorical: ColumnChoice = None,
    continuous: ColumnChoice = None,
    seed: int = 0,
) -> Explanation:
    """Split each group's difference in a model's score, given `f`, among the model's inputs.

    A group that is too small to be judged is left out. The other arguments are those of `cfreg.audit`.

    Args:
        contributions: (n, inputs), what each input adds to each row's score. These may be SHAP values, SHAP's
            `Explanation`, a booster's own contributions, or a linear model's terms.
        inputs: Their names, if `contributions` has none. A booster's last column, its base value, needs no name.

    Returns:
        A result whose `by_input` has a dict for each `input` and `group`, with its `difference` from the reference and
            a `difference_interval`, the largest first. It has `totals`, `plot()`, `to_dict()` and `to_html(path)`.

    Raises:
        ValueError: `contributions` holds several classes, or no group can be compared with the reference.

    Examples:
        >>> terms = {"tenure": [0.5] * 200 + [0.0] * 200, "debt": [0.1, -0.1] * 200}
        >>> cfreg.explain(terms, f=None, s=["a"] * 200 + ["b"] * 200).by_input[0]["input"]
        'tenure'
    """
    if hasattr(contributions, "feature_names"):  # SHAP's
        contributions, inputs = contributions.values, contributions.feature_names if inputs is None else inputs
    if len(shape := getattr(contributions, "shape", ())) > 2:
        raise ValueError(f"contributions has shape {tuple(shape)}. Pick one class's, as in contributions[:, :, 1].")
    given = {"contributions": contributions, "f": f, "s": s, "cluster": cluster, "sample_weight": sample_weight}
    reading = Reading.of(given, Declared(categorical, continuous), reference=reference).to_show()
    named = _named(columns := reading.rows.columns["contributions"], inputs)
    total = np.array([column.values for column in columns], np.float64).sum(0)
    auditors = Auditor(reading.with_columns(y_pred=[Column("contributions", None, None, total)]), "mean", seed)
    by_input, totals = list[Record](), list[Record]()
    for attribute, auditor in auditors.require_two_groups().attributes.items():
        parts, own = _split(auditor, _output(total), named)
        more = {"attribute": attribute} if attribute else {}
        by_input, totals = by_input + [more | part for part in parts], totals + [more | each for each in own]
    if not totals:
        raise ValueError("No group has enough rows at the same F as the reference to be compared with it.")
    return Explanation(sorted(by_input, key=lambda record: -abs(record["difference"])), totals)


def _output(values: Any) -> Decided:
    return Decided(Outcome(np.array([values], np.float64), []))


def _named(columns: list[Column], inputs: Sequence[Any] | None) -> list[tuple[Any, np.ndarray]]:
    if text := [column.title for column in columns if column.text]:
        raise ValueError(f"{text[0]} holds text. Pass what each input adds to the score, and not the inputs.")
    names = [at if column.name is None else column.name for at, column in enumerate(columns)]
    bases = np.flatnonzero([column.values[0] and not np.ptp(column.values * 1.0) for column in columns]) + 1
    if len(bases) > 1 and bases[-1] == len(columns) > len(bases) and (np.diff(bases) == bases[0]).all():
        raise ValueError(
            f"contributions holds {len(bases)} classes side by side, each with its base value. Pick one class's, as in "
            f"contributions[:, :{bases[0]}]."
        )
    if inputs is not None:
        own, names = {column.name: at for at, column in enumerate(columns)}, np.array(list(inputs), object).tolist()
        if moved := [name for at, name in enumerate(names) if isinstance(name, str) and own.get(name, at) != at]:
            raise ValueError(f"inputs has {moved[0]!r} in another place than contributions has. Leave inputs out.")
        base = len(names) == len(columns) - 1 and not np.ptp(columns[-1].values * 1.0)
        if len(names) + base != len(columns):
            raise ValueError(f"inputs has {len(names)} names, but contributions has {len(columns)} columns.")
    return [(name, column.values) for name, column in zip(names, columns, strict=False)]


def _split(
    auditor: AttributeAuditor, total: Decided, named: list[tuple[Any, np.ndarray]]
) -> tuple[list[Record], list[Record]]:
    reference, whole = auditor.reference, auditor.judge(total).withheld().bounds.pairs
    every = [whole, *(auditor.judge(_output(values)).bounds.pairs for _, values in progress(named, "each input"))]
    found = np.array([[p.rate - p.rate.T, *p.difference_interval(CONFIDENCE)] for p in every])[..., reference]
    # Models of a continuous F are not linear in the outcome. What that leaves over goes to the least certain inputs.
    doubt = np.square(found[1:, 2] - found[1:, 1]) + 1e-300
    found[1:] += (doubt / doubt.sum(0) * (found[0, 0] - found[1:, 0].sum(0)))[:, None]
    parts, totals = [], []
    for group in np.flatnonzero(whole.met[:, reference]):
        first, *others = (
            {"group": auditor.groups[group], "difference": difference, "difference_interval": (low, high)}
            for difference, low, high in found[:, :, group].tolist()
        )
        totals.append(first | {"reference": auditor.groups[reference]})
        parts += [{"input": name} | record for (name, _), record in zip(named, others, strict=True)]
    return parts, totals
