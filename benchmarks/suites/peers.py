"""cfreg against its peers, each under the same limits on the gap."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import cfreg

from .. import data
from ..markdown import image, table
from ..methods import METHODS
from ..sweep import Job, timed

LEVELS = (0.03, 0.05, 0.10)


def jobs(size: str) -> Iterator[Job]:
    quick = size == "quick"
    for seed in range({"quick": 1, "standard": 3, "full": 5}[size]):
        for name in ("adult",) if quick else ("adult", "dutch", "compas"):
            for method, (_, settings) in METHODS.items():
                for setting in settings[-1:] if quick else settings:
                    yield {"data_set": name, "method": method, "setting": setting, "seed": seed, "quick": quick}


def run(data_set: str, method: str, setting: Any, seed: int, quick: bool) -> dict[str, Any]:
    task = data.load(data_set).held_out(fold=seed).shortened(quick)
    predict, seconds = timed(lambda: METHODS[method].train(task, setting, seed))
    result = {"seconds": seconds}
    for prefix, part in (("validation_", task.validation), ("", task.test)):
        assert part is not None
        audit = cfreg.audit(predict(part), f=part.f, s=part.s, y=part.y, seed=seed)
        found: dict[str, Any] = {
            "accuracy": audit.accuracy,
            "cf": audit.plug_in,
            "corrected": audit.gap,
            "floor": audit.noise_floor,
        }
        result |= {prefix + name: value for name, value in found.items()}
    return result


def chosen(settings: pd.DataFrame, level: float, gap: str = "validation_corrected") -> pd.Series | None:
    """The most accurate setting that meets the level, judged on validation rows alone."""
    fair = settings[settings[gap] <= level]
    return fair.loc[fair.validation_accuracy.idxmax()] if len(fair) else None


def cell(run: pd.Series | None) -> str | None:
    return None if run is None else f"{run.accuracy:.3f} / {run.cf:.3f}"


def _row(method: str, settings: pd.DataFrame) -> dict[str, Any]:
    row = {"method": method} | {f"ΔCF ≤ {level:.2f}": cell(chosen(settings, level)) for level in LEVELS}
    fairest = settings.sort_values(["validation_corrected", "validation_cf"]).iloc[0]
    return row | {
        "fairest": cell(fairest),
        "its floor": fairest.floor,
        "CPU s": f"{settings.seconds.mean():.1f}",
    }


def section(results: pd.DataFrame, figures: Path) -> str:
    # A resumed sweep may have changed machines, so the times are those of one seed.
    results = results.assign(seconds=results.seconds.where(results.seed == 0))
    means = results.groupby(["data_set", "method", "setting"], dropna=False).mean().reset_index()
    by_data = list(means.groupby("data_set"))
    figure = Figure((4.2 * len(by_data), 4.3), layout="constrained")
    tables = []
    for axes, (name, runs) in zip(figure.subplots(1, len(by_data), squeeze=False)[0], by_data, strict=True):
        methods = {method: runs[runs.method == method].sort_values("cf") for method in METHODS}
        tables.append(f"**{name}**\n\n{table(_row(method, settings) for method, settings in methods.items())}")
        for number, (method, settings) in enumerate(methods.items()):
            style = "k*" if method == "plain" else f"C{number - 1}{'o-' if 'cfreg' in method else '.--'}"
            bold = method == "cfreg decision"
            axes.plot(
                settings.cf, settings.accuracy, style, label=method, linewidth=2.5 if bold else 1, zorder=2 + bold
            )
        axes.axvspan(0, methods["cfreg decision"].floor.iloc[0], color="0.92", label="noise floor")
        axes.set(title=name, xlabel="test ΔCF", ylabel="test accuracy", xlim=(0, None))
        axes.set_ylim(bottom=max(axes.get_ylim()[0], methods["cfreg decision"].accuracy.min() - 0.035))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    body = "\n\n".join(tables)
    return f"""## Against the peers, under the same limits

Every method trains the standard loop's network, with S among its inputs. It gets
{means.groupby(["data_set", "method"]).size().max()} settings of its one trade-off parameter and
{results.seed.nunique()} seeds. Each seed holds out another fifth of the training rows for validation.

For each level, the table takes the most accurate setting that meets it on the validation rows, and gives its
**test accuracy / test ΔCF**. The choice goes by the audit's corrected gap, because so few rows have a noise floor above
the levels. A dash means that no setting met the level. "Fairest" is chosen on the validation rows too.
The methods in one column meet the same limit, but their gaps are not equal, so read both figures of a cell.

CPU time is that of one run on a busy machine, so it is only a guide.
The figure shows every setting.

{image(figure, figures, "peers", "Test accuracy against test ΔCF for every method and setting")}

{body}
"""
