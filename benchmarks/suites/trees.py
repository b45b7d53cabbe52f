"""Fair LightGBM and XGBoost, on blind inputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import cfreg

from .. import data
from ..markdown import table
from ..sweep import Job

LIBRARIES = ("LightGBM", "XGBoost")
CASES: dict[str, tuple[str, list[dict[str, Any]]]] = {
    "adult": ("Adult, sex given occupation", [{"weight": 0}, {}]),
    "sex": ("ACS, sex given education", [{}]),
    "race": ("ACS, four races given education", [{}]),
    "continuous": ("ACS, sex given hours and age", [{}]),
    "few": ("ACS, 10,000 rows, 5 splits", [{"max_gap": 0.05}, {"max_gap": 0.05, "validation": "20,000 rows"}]),
}


def estimator(library: str, seed: int, rounds: int = 200) -> Any:
    common = {"n_estimators": rounds, "learning_rate": 0.1, "n_jobs": 1, "random_state": seed}
    if library == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(num_leaves=31, verbose=-1, **common)  # type: ignore[arg-type]
    from xgboost import XGBClassifier

    return XGBClassifier(max_leaves=31, max_depth=0, grow_policy="lossguide", **common)


def jobs(size: str) -> Iterator[Job]:
    for case, (_, variants) in list(CASES.items())[: 1 if size == "quick" else None]:
        for library in LIBRARIES:
            for seed in range(5 if case == "few" else 1):
                yield from ({"case": case, "library": library, "options": o, "seed": seed} for o in (None, *variants))


def run(case: str, library: str, options: dict[str, Any] | None, seed: int) -> dict[str, Any]:
    if case == "adult":
        task = data.load("adult-blind")
        (train, x), (test, new) = ((part, part.x.numpy()) for part in (task.train, task.test))
    else:
        if case == "continuous":
            whole, test = (census.part(["WKHP", "AGEP"]) for census in data.acs())
        else:
            whole, test = data.acs_parts("race" if case == "race" else "sex")
        columns, new = (census.table() for census in data.acs())
        rows, held = data.dealt(len(whole), seed, 10_000 if case == "few" else 100_000, 20_000)
        train, x = whole[rows], columns.iloc[rows]

    model = estimator(library, seed)
    if options is None:
        model.fit(x, train.y.numpy())
    else:
        validation = (columns.iloc[held], whole.f[held], whole.s[held]) if "validation" in options else None
        model = cfreg.boosting.FairClassifier(model, **{k: v for k, v in options.items() if k != "validation"})
        model.fit(x, train.y.numpy(), f=train.f, s=train.s, validation=validation)
    made = model.predict(new)
    if case == "continuous":
        gap = cfreg.audit(made[::3], f=test.f[::3], s=test.s[::3]).gap
    else:
        gap = cfreg.metrics.delta_cf(made, f=test.f, s=test.s)
    return {"accuracy": float((made == test.y.numpy()).mean()), "cf": gap}


def section(results: pd.DataFrame, figures: Path) -> str:
    rows = []
    for case, (title, variants) in CASES.items():
        for options in (None, *variants):
            runs = results[(results.case == case) & results.options.map(lambda ran, wanted=options: ran == wanted)]
            if len(runs):
                model = "plain" if options is None else ", ".join(f"{k}={v}" for k, v in options.items()) or "fair"
                means = runs.groupby("library").mean(numeric_only=True).iterrows()
                cells = {library: f"{run.accuracy:.3f} / {run.cf:.3f}" for library, run in means}
                rows.append({"data": title if options is None else "", "model": model, **cells})
    return f"""## Boosted trees

`FairClassifier` with 200 rounds, a rate of 0.1 and 31 leaves; S is not among the inputs. **Test accuracy / ΔCF.** ACS
income has 100,000 training rows unless stated, and all 332,900 test rows. With the continuous F, the gap is the audit's
on a third of them.

{table(rows)}
"""
