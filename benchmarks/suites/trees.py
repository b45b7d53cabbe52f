"""Fair LightGBM and XGBoost, on blind inputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cfreg

from .. import data
from ..markdown import table
from ..sweep import Job

LIBRARIES = ("LightGBM", "XGBoost")
BUDGET = {"max_gap": 0.05}
CASES: dict[str, tuple[str, int, int, list[dict[str, Any]]]] = {  # title, rows, draws, and the fair settings
    "adult": ("Adult, sex given occupation", 0, 5, [{}]),
    "sex": ("ACS, sex given education", 100_000, 5, [{}]),
    "continuous": ("ACS, sex given hours and age", 100_000, 1, [{}]),
    "few": ("ACS, sex given education", 10_000, 100, [BUDGET]),
    "many": ("ACS, sex given education", 200_000, 20, [BUDGET]),
    "work": ("ACS, sex given occupation", 200_000, 20, [BUDGET]),
    "race": ("ACS, four races given education", 200_000, 20, [BUDGET]),
}
LOSSES = {"Poisson": ("poisson", "count:poisson"), "Tweedie": ("tweedie", "reg:tweedie")}


def estimator(library: str, seed: int, rounds: int = 200) -> Any:
    common = {"n_estimators": rounds, "learning_rate": 0.1, "n_jobs": 1, "random_state": seed}
    if library == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(num_leaves=31, verbose=-1, **common)  # type: ignore[arg-type]
    from xgboost import XGBClassifier

    return XGBClassifier(max_leaves=31, max_depth=0, grow_policy="lossguide", **common)


def jobs(size: str) -> Iterator[Job]:
    for case, (_, _, draws, variants) in list(CASES.items())[: 1 if size == "quick" else None]:
        for library in LIBRARIES:
            yield {"case": case, "library": library, "options": None, "seed": 0}
            for seed in range(1 if size == "quick" else draws):
                yield from ({"case": case, "library": library, "options": o, "seed": seed} for o in variants)
    for loss in () if size == "quick" else LOSSES:
        yield from ({"case": loss, "library": library, "options": {}, "seed": 0} for library in LIBRARIES)


def _counts(loss: str, library: str) -> dict[str, Any]:
    """Weekly hours beyond 40, which are 0 for most people."""
    from lightgbm import LGBMRegressor
    from xgboost import XGBRegressor

    (train, x), (test, new) = ((c.part()[:100_000], c.table()[:100_000]) for c in data.acs())
    y, x, new = (x.WKHP - 40).clip(lower=0), x.drop(columns="WKHP"), new.drop(columns="WKHP")
    settings = {name: value for name, value in estimator(library, 0).get_params().items() if value is not None}
    settings["objective"] = LOSSES[loss][library == "XGBoost"]
    plain = (LGBMRegressor if library == "LightGBM" else XGBRegressor)(**settings)
    fair = cfreg.boosting.FairRegressor(plain).fit(x, y, f=train.f, s=train.s).predict(new)
    both = plain.fit(x, y).predict(new), fair
    before, after = (cfreg.metrics.delta_cf(made, f=test.f, s=test.s, target="mean") for made in both)
    return {"before": before, "cf": after, "mean": float(fair.mean() / np.mean(both[0]))}


def run(case: str, library: str, options: dict[str, Any] | None, seed: int) -> dict[str, Any]:
    if case in LOSSES:
        return _counts(case, library)
    if case == "adult":
        task = data.load("adult-blind")
        (rows,) = data.dealt(len(task.train), seed, 24_000)
        (train, x), (test, new) = ((part, part.x.numpy()) for part in (task.train[rows], task.test))
    else:
        if case == "continuous":
            whole, test = (census.part(["WKHP", "AGEP"]) for census in data.acs())
        else:
            whole, test = data.acs_parts(case if case in data.ACS_TASKS else "sex")
        columns, new = (census.table() for census in data.acs())
        (rows,) = data.dealt(len(whole), 100 + seed, CASES[case][1])
        train, x = whole[rows], columns.iloc[rows]

    model, given = estimator(library, seed), {}
    if options is not None:
        model = cfreg.boosting.FairClassifier(model, **options, categorical=case != "continuous", seed=seed)
        given = {"f": train.f, "s": train.s}
    made = model.fit(x, train.y.numpy(), **given).predict(new)
    if case == "continuous":
        gap = cfreg.audit(made[::3], f=test.f[::3], s=test.s[::3]).gap
    else:
        gap = cfreg.metrics.delta_cf(made, f=test.f, s=test.s, categorical=True)
    return {"accuracy": float((made == test.y.numpy()).mean()), "cf": gap}


def section(results: pd.DataFrame, figures: Path) -> str:
    def cell(runs: pd.DataFrame, budgeted: bool) -> str:
        held = f", held in {(runs.cf <= BUDGET['max_gap']).sum()} of {len(runs)}" * budgeted
        return f"{runs.accuracy.mean():.3f} / {runs.cf.mean():.3f}{held}"

    rows = []
    for case, (title, size, _, variants) in CASES.items():
        for options in (None, *variants):
            runs = results[(results.case == case) & results.options.map(lambda ran, wanted=options: ran == wanted)]
            if len(runs):
                model = "plain" if options is None else ", ".join(f"`{k}={v}`" for k, v in options.items()) or "fair"
                cells = {library: cell(own, bool(options)) for library, own in runs.groupby("library")}
                rows.append({"data": f"{title}, {size or 24_000:,} rows" * (options is None), "model": model, **cells})
    for loss in LOSSES:
        if len(runs := results[results.case == loss]):
            cells = {r.library: f"{r.before:.2f} → {r.cf:.2f}, mean × {r['mean']:.3f}" for _, r in runs.iterrows()}
            rows.append({"data": "ACS hours beyond 40, 100,000 rows", "model": f"{loss}, gap in means", **cells})
    return f"""## Boosted trees

200 rounds, a rate of 0.1 and 31 leaves; S is not among the inputs. **Test accuracy / ΔCF,** as the mean over draws of
the training rows: as many as stated under a budget, and otherwise 5. The plain model, the continuous F and the
regressions have one. With the continuous F, the gap is the audit's on a third of the test rows.

{table(rows)}
"""
