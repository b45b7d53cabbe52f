"""Decisions as they are really made: any cut-off, a fixed volume, a ratio, several labels, and a probable S."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

import cfreg

from .. import data, loop, synthetic
from ..data import Part
from ..markdown import table
from ..sweep import Job

SCORED = {"adult": "Adult, AUC", "adult-blind": "Blind Adult, AUC", "cps-log": "CPS log earnings, RMSE"}
LIMITS: list[dict[str, float]] = [{"positive_rate": 0.05}, {"min_ratio": 0.8}]
LABELS = ("favours the group", "disfavours it", "rare", "fair already")


def jobs(size: str) -> Iterator[Job]:
    quick = size == "quick"
    for seed in range(1 if quick else 5):
        for weight in (0, None):
            common = {"weight": weight, "seed": seed, "quick": quick}
            yield from ({"measure": "score", "case": name} | common for name in list(SCORED)[: 1 if quick else None])
            yield from ({"measure": "limit", "case": number} | common for number in range(len(LIMITS)))
            yield from ({"measure": "labels", "case": kind} | common for kind in ("categorical", "continuous"))
            yield from ({"measure": "probable", "case": "acs"} | common for _ in range(not quick))


def _gap(decisions: Tensor, part: Part) -> float:
    return cfreg.metrics.delta_cf(decisions, f=part.f, s=part.s, categorical=True)


def _score(case: str, weight: float | None, seed: int, quick: bool) -> dict[str, Any]:
    task = data.load(case).shortened(quick)
    test, z = task.test, loop.regularized(task, seed, weight=weight)[0](task.test.x)[:, 0].detach()
    skill = float((z - test.y).square().mean().sqrt() if task.regression else roc_auc_score(test.y, z))
    return {"skill": skill, "gap": max(_gap(z > cut, test) for cut in z.quantile(torch.arange(1, 20) / 20))}


def _limit(case: int, weight: float | None, seed: int, quick: bool) -> dict[str, Any]:
    task, found = data.load("adult").shortened(quick), {}
    model, reg = loop.regularized(task, seed, target="decision", weight=weight, **LIMITS[case])  # type: ignore[arg-type]
    for name, part in (("training_", task.train), ("", task.test)):
        made = model(part.x)[:, 0].sigmoid() > reg.threshold
        ratios = [group["ratio"] for group in cfreg.audit(made, f=part.f, s=part.s).by_group]
        found[f"{name}ratio"] = min(ratios) / max(ratios) if None not in ratios else float("nan")
    return found | {"accepted": made.float().mean().item(), "skill": (made == part.y).float().mean().item()}


def _labels(case: str, weight: float | None, seed: int, quick: bool) -> dict[str, Any]:
    task = synthetic.labels(case == "continuous").shortened(quick)
    test, made = task.test, loop.regularized(task, seed, target="labels", weight=weight)[0](task.test.x) > 0
    found = {name: _gap(made[:, at], test) for at, name in enumerate(LABELS)}
    return found | {"accepted": made[:, 2].float().mean().item(), "skill": (made == test.y).float().mean().item()}


def _probable(case: str, weight: float | None, seed: int, quick: bool) -> dict[str, Any]:
    """The gap is that of the true races on all the test rows. The audit sees only the probabilities of 60,000."""
    task = data.acs_task(seed, 100_000, s="RAC1P")
    train, test = (data.four_races(replace(part, f=data.degrees(part.f))) for part in (task.train, task.test))
    model = loop.regularized(replace(task, train=data.probable(train, seed)), seed, target="decision", weight=weight)[0]
    made, some = model(test.x)[:, 0] > 0, torch.randint(len(test), (60_000,))
    gap, seen = _gap(made, test), data.probable(test, seed + 100)[some]
    low, high = cfreg.audit(made[some], f=seen.f, s=seen.s).interval
    return {
        "gap": gap,
        "low": low,
        "high": high,
        "covered": float(low <= gap <= high),
        "skill": (made == test.y).float().mean().item(),
    }


MEASURES: dict[str, Callable[..., dict[str, Any]]] = {
    "score": _score,
    "limit": _limit,
    "labels": _labels,
    "probable": _probable,
}


def run(measure: str, **options: Any) -> dict[str, Any]:
    return MEASURES[measure](**options)


def section(results: pd.DataFrame, figures: Path) -> str:
    def rows(measure: str, title: Callable[[Any], str], **columns: str) -> str:
        means = results[results.measure == measure].groupby(["case", results.weight.isna()]).mean(numeric_only=True)
        return table(
            {"": "" if fair else title(case), "model": "fair" if fair else "plain"}
            | {heading: run[name] for name, heading in columns.items()}
            for (case, fair), run in means.iterrows()
        )

    ratios = {"accepted": "accepted", "skill": "accuracy", "training_ratio": "ratio in training", "ratio": "ratio"}
    labels = {"skill": "accuracy", **dict(zip(LABELS, LABELS, strict=True)), "accepted": "rate of the rare one"}
    audited = {"skill": "accuracy", "gap": "true ΔCF", "low": "audit, low", "high": "audit, high", "covered": "covered"}
    text = f"""## Scores, volumes, ratios, labels and probabilities

The standard loop with the defaults, on test rows; mean of {results.seed.nunique()} seeds.

A score, with no options. The gap is the worst of the 19 cut-offs from the 5th to the 95th percentile.

{rows("score", SCORED.__getitem__, skill="skill", gap="worst ΔCF")}

A fixed volume and a ratio, on Adult. The ratio is that of the two sexes' adjusted rates.

{rows("limit", lambda case: "`{}={}`".format(*next(iter(LIMITS[case].items()))), **ratios)}

`target="labels"`: each label's ΔCF on a synthetic task with four, from 20,000 training rows.

{rows("labels", "{} F".format, **labels)}
"""
    if "covered" not in results:
        return text
    return f"""{text}
`Probabilities`, on 100,000 rows of blind ACS income: four races given five levels of education. Training and the
audit see only a calibrated, noisy proxy for race. The true gap is that of all 332,900 test rows.

{rows("probable", lambda case: "ACS income", **audited)}
"""
