"""`repair` on a frozen LightGBM: what it costs, and how often its certificate is granted or wrong."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import cfreg

from .. import data, synthetic
from ..markdown import table
from ..sweep import Job, timed
from .trees import estimator

ROWS, LENDERS_ROWS = 30_000, 50_000
DRAWS = {"acs": 100, "each": 100, "synthetic": 20}
RISING = {"AGEP": 1, "WKHP": 1, "SCHL": 1}
FORMS: dict[str, dict[str, Any]] = {"free": {}, "additive, monotone": {"additive": True, "monotone": RISING}}
SHARES = (0.5, 0.97)  # of the frozen model's true gap: the budget
TITLES = {"acs": "ACS, sex given education", "synthetic": "Synthetic, continuous F"}
TITLES["each"] = "ACS, `Each` of sex and white or not, additive and monotone"
Decide = Callable[[np.ndarray, Any], np.ndarray]


class Population(NamedTuple):
    draw: Callable[[int], tuple[np.ndarray, Any, data.Part]]  # scores, x and the rest
    true_gap: Callable[[Decide], float]
    frozen_gap: float


def jobs(size: str) -> Iterator[Job]:
    for case in ("adult",) if size == "quick" else ("adult", *FORMS):
        yield from ({"case": case, "share": 0, "seed": seed} for seed in range(1 if size == "quick" else 5))
    for case in () if size == "quick" else DRAWS:
        shares = SHARES[: 1 if case == "each" else None]
        yield from ({"case": case, "share": share, "seed": seed} for seed in range(DRAWS[case]) for share in shares)


def _census(each: bool) -> tuple[Any, Any]:
    train, test = data.acs()
    frozen = estimator("LightGBM", 0, 100).fit(train.table()[:100_000], train.y[:100_000].numpy())
    x, everyone = test.table(), test.part()
    scores, attributes = frozen.predict(x, raw_score=True), {"sex": everyone.s}
    if each:
        attributes["white"] = torch.tensor(test.columns.RAC1P.to_numpy() == 0)
        everyone = replace(everyone, s=cfreg.Each(attributes))

    def true_gap(decide: Decide) -> float:
        made = decide(scores, x)
        return max(cfreg.metrics.delta_cf(made, f=everyone.f, s=s) for s in attributes.values())

    def draw(seed: int) -> tuple[np.ndarray, Any, data.Part]:
        rows = np.random.default_rng(seed).integers(len(x), size=ROWS)
        return scores[rows], x.iloc[rows], everyone[rows]

    return draw, true_gap


def _synthetic() -> tuple[Any, Any]:
    task = synthetic.continuous()
    frozen = estimator("LightGBM", 0, 100).fit(task.train.x.numpy(), task.train.y.numpy())
    known: dict[float, np.ndarray] = {}  # the true gap asks about the same rows each time

    def scored(part: data.Part) -> tuple[np.ndarray, np.ndarray]:
        x, key = part.x.numpy(), float(part.x.double().sum())
        if key not in known:
            known[key] = frozen.predict(x, raw_score=True)
        return known[key], x

    def draw(seed: int) -> tuple[np.ndarray, Any, data.Part]:
        part = synthetic.continuous_rows(ROWS, torch.Generator().manual_seed(1_000 + seed))
        return *scored(part), part

    return draw, lambda decide: task.true_gap and task.true_gap(lambda part: torch.tensor(decide(*scored(part))))


@functools.cache
def _population(case: str) -> Population:
    draw, true_gap = _synthetic() if case == "synthetic" else _census(case == "each")
    return Population(draw, true_gap, true_gap(lambda scores, x: scores > 0))


def _adult(seed: int) -> dict[str, Any]:
    task = data.load("adult-blind")
    frozen, fitting = timed(lambda: estimator("LightGBM", 0, 100).fit(task.train.x.numpy(), task.train.y.numpy()))
    x, y, f, s = (torch.cat([getattr(part, name) for part in (task.train, task.test)]).numpy() for name in "xyfs")
    scores, new = frozen.predict(x, raw_score=True), np.arange(len(x)) >= len(task.train)
    fixed, seconds = timed(lambda: cfreg.repair(scores, x, f=f, s=s, y=y, max_gap=0.08, certify=new, seed=seed))
    figures = {
        f"{when}_{name}": getattr(getattr(fixed, when), name)
        for when in ("before", "after")
        for name in ("accuracy", "plug_in")
    }
    return {"granted": float(fixed.certified), **figures, "seconds": seconds, "frozen_seconds": fitting}


@functools.cache
def _scorecard() -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=300).fit(data.acs()[0].x[:100_000], data.acs()[0].y[:100_000])


def _lender(form: str, seed: int) -> dict[str, Any]:
    """The frozen score rises with each of RISING, so a row breaks the order wherever the correction falls."""
    train, test = data.acs()
    rows = 100_000 + data.dealt(len(train.y) - 100_000, seed, LENDERS_ROWS)[0]
    scores, later = (_scorecard().decision_function(x) for x in (train.x[rows], test.x))
    part, new, everyone = train.part()[rows], test.table(), test.part()
    fixed = cfreg.repair(scores, train.table().iloc[rows], f=part.f, s=part.s, max_gap=0.08, seed=seed, **FORMS[form])
    after, broken = fixed(later, new), np.zeros(len(new), bool)
    for slope, name in zip(_scorecard().coef_[0], RISING, strict=False):
        broken |= fixed(later + slope / train.columns[name].std(), new.assign(**{name: new[name] + 1})) < after - 1e-6
    return {
        "granted": float(fixed.certified),
        "after_accuracy": float(((after > 0) == everyone.y.numpy()).mean()),
        "gap": cfreg.metrics.delta_cf(after > 0, f=everyone.f, s=everyone.s),
        "broken": float(broken.mean()),
    }


def run(case: str, share: float, seed: int) -> dict[str, Any]:
    if case not in DRAWS:
        return _adult(seed) if case == "adult" else _lender(case, seed)
    population = _population(case)
    (scores, x, part), budget = population.draw(seed), share * population.frozen_gap
    options = FORMS["additive, monotone" if case == "each" else "free"]
    fixed = cfreg.repair(scores, x, f=part.f, s=part.s, max_gap=budget, seed=seed, **options)
    gap = population.true_gap(fixed.decide)
    wrong = fixed.certified and gap > budget
    return {
        "granted": float(fixed.certified),
        "wrong": float(wrong),
        "gap": gap,
        "budget": budget,
        "frozen": population.frozen_gap,
    }


def section(results: pd.DataFrame, figures: Path) -> str:
    adult = results[results.case == "adult"]
    mean = adult.mean(numeric_only=True)
    text = f"""## Repair

A frozen LightGBM of 100 rounds on blind Adult has {mean.before_accuracy:.3f} / {mean.before_plug_in:.3f}
(accuracy / ΔCF). Fitted on the training rows and certified on the test rows, `max_gap=0.08` was granted for
{adult.granted.sum():.0f} of {len(adult)} seeds, at {mean.after_accuracy:.3f} / {mean.after_plug_in:.3f}.
It took {mean.seconds:.1f} CPU seconds, and the frozen model's own fit {mean.frozen_seconds:.1f}.
"""
    rows = [
        {
            "population": TITLES[case],
            "frozen gap": runs.frozen.mean(),
            "budget": runs.budget.mean(),
            "attempts": len(runs),
            "granted": int(runs.granted.sum()),
            "wrong": int(runs.wrong.sum()),
            "mean true gap": runs.gap.mean(),
        }
        for (case, _), runs in results[results.case.isin(DRAWS)].groupby(["case", "share"])
    ]
    if not rows:
        return text
    forms = [
        {
            "correction": form,
            "certified": f"{runs.granted.sum():.0f} of {len(runs)}",
            "accuracy / ΔCF": f"{runs.after_accuracy.mean():.3f} / {runs.gap.mean():.3f}",
            "order broken": f"{runs.broken.mean():.1%}",
        }
        for form, runs in results[results.case.isin(FORMS)].groupby("case")
    ]
    return f"""{text}
A logistic regression on ACS income, sex given education, repaired from {LENDERS_ROWS:,} rows at `max_gap=0.08`.
Its score rises with age, hours and schooling. The order is broken for a test row if one more of any lowers its score.

{table(forms)}

Each attempt below draws 30,000 rows from a known population, and keeps half of them for the certificate. It is wrong
if it certifies a model whose true gap is over the budget. The ACS population is the 332,900 test rows.

{table(rows)}
"""
