"""Each hazard in users' rows, through every entry point that it applies to.

The frozen model is unfair in a way that a careless reading would miss. Every entry point must see the true gap and not
pass it, and each one that corrects must meet the budget on new rows. pandas works out the truth.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pytest

import cfreg
from cfreg import cli
from cfreg.boosting import FairClassifier, FairObjective
from cfreg.repairing import constants

ROWS, INPUTS, BUDGET = 10_000, ["merit", "proxy", "noise"], 0.1


def people(seed, rows, exposed=lambda t: 1.0, bias=0.0):
    """The proxy follows sex times `exposed`. A model that ignores the proxy has no gap."""
    random = np.random.default_rng(seed)
    t = pd.DataFrame(random.normal(size=(rows, 3)), columns=["merit", "noise", "income"])
    t = t.assign(
        sex=random.choice(["m", "w"], rows), old=random.random(rows) < 0.4, code=random.integers(40, size=rows)
    )
    t["cell"] = t["grade"] = t.code % 3
    t["proxy"] = random.normal(np.where(t.sex == "m", 1, -1) * exposed(t), 0.5)
    t["score"] = 1.5 * t.merit + t.proxy + bias
    return t.assign(ok=1 * (t.score > 0), y=1 * (random.logistic(t.score) > 0))


def denials(seed, rows):
    return people(seed, rows, lambda t: 0.5, bias=1.5)


def repeated(seed, rows):
    t = people(seed, rows // 2).assign(id=lambda t: t.index * 7)
    return t.loc[t.index.repeat(2)].reset_index(drop=True)


def clusters(seed, rows):
    return repeated(seed, rows).assign(noise=np.random.default_rng(seed).normal(size=rows))


def weights(seed, rows):
    return people(seed, rows, lambda t: t.old * 1.5).assign(weight=lambda t: np.where(t.old, 1, 0.1))


def unknown(seed, rows):
    return people(seed, rows).assign(sex=lambda t: t.sex.mask(t.code < 10))


def missing(seed, rows):
    """The gap runs one way where the grade is missing, and the other way elsewhere."""
    t = people(seed, rows, lambda t: np.where(t.code % 3, -0.6, 1.2))
    return t.assign(grade=t.grade.map({1: "a", 2: "b"}), income=t.income.mask(t.grade == 0))


def codes(seed, rows):
    """Each code's gap has a direction of its own."""
    signs = np.random.default_rng(0).choice([-1, 1], 40)
    return people(seed, rows, lambda t: signs[t.code]).assign(cell=lambda t: t.code, code=lambda t: t.code * 1.0)


def rare(seed, rows):
    return people(seed, rows).assign(sex=lambda t: t.sex.mask(t.index < 4, "x"))


def attributes(seed, rows):
    t = people(seed, rows, lambda t: 0.0)
    t["proxy"] += np.where(t.old, 1, -1)
    t["score"] = 1.5 * t.merit + t.proxy
    return t.assign(ok=1 * (t.score > 0), y=1 * (np.random.default_rng(seed).logistic(t.score) > 0))


class Hazard(NamedTuple):
    table: Callable
    shows: Callable = lambda found: True  # what the frozen model's audit, as a dict, must say
    f: tuple = ("grade",)
    s: tuple = ("sex",)
    columns: tuple = ()  # further options, and the columns that they name
    limits: tuple = (("max_gap", BUDGET),)
    not_for: tuple = ()  # the entry points that it does not apply to

    def arguments(self, t):
        s = t[self.s[0]] if len(self.s) == 1 else cfreg.Each(t[list(self.s)])
        return {"f": t[list(self.f)], "s": s} | {option: t[name] for option, name in self.columns}


def _two_rows_each(found):
    return found["rows"] == 2 * found["clusters"]


HAZARDS = {
    "denials": Hazard(denials, limits=(("min_ratio", 0.75),), not_for=("by_objective",)),
    "clusters": Hazard(clusters, _two_rows_each, columns=(("cluster", "id"),), not_for=("by_objective",)),
    "copies": Hazard(repeated, _two_rows_each, f=("income",)),
    "weights": Hazard(weights, columns=(("sample_weight", "weight"),)),
    "unknown groups": Hazard(unknown, lambda found: found["unknown_rows"] > found["rows"] / 4),
    "a missing category": Hazard(missing, lambda found: "(missing)" in [r["stratum"] for r in found["strata"]]),
    "a missing quantity": Hazard(missing, lambda found: found["categorical"] == ["income is missing"], f=("income",)),
    "codes as floats": Hazard(
        codes, lambda found: found["categorical"] == ["code"], f=("code",), not_for=("by_objective",)
    ),
    "codes beside a quantity": Hazard(
        codes,
        lambda found: found["categorical"] == ["code"],
        f=("code", "income"),
        not_for=("by_objective",),
    ),
    "a rare group": Hazard(rare, lambda found: "x" in found["summary"].partition("Too small")[2]),
    "several attributes": Hazard(attributes, lambda found: len(found["by_attribute"]) == 2, s=("sex", "old")),
}


def truth(made, t, hazard):
    """The worst attribute's gap, and the least ratio of either decision."""
    t = t.assign(weight=t.get("weight", 1.0)).assign(made=lambda t: made * t.weight)
    gaps, ratios = [], []
    for name in hazard.s:
        sums = t[t[name] != "x"].groupby(["cell", name])[["made", "weight"]].sum().unstack()
        rates, share = sums.made / sums.weight, sums.weight.sum(axis=1) / sums.weight.sum().sum()
        gaps.append(share @ (rates.max(axis=1) - rates.min(axis=1)))
        ratios += [adjusted.min() / adjusted.max() for adjusted in (share @ rates, 1 - share @ rates)]
    return max(gaps), min(ratios)


class Seen(NamedTuple):
    audit: dict | None  # of the frozen model
    passed: bool  # the frozen model if there is no `decide`, and else the corrected one
    decide: Callable | None = None


def by_columns(t, hazard, folder):
    found = cfreg.audit(t.ok, **hazard.arguments(t))
    return Seen(found.to_dict(), bool(found.check(**dict(hazard.limits))))


def by_data(t, hazard, folder):
    s = hazard.s[0] if len(hazard.s) == 1 else cfreg.Each(list(hazard.s))
    found = cfreg.audit("ok", f=list(hazard.f), s=s, data=duckdb.from_df(t), **dict(hazard.columns))
    return Seen(found.to_dict(), bool(found.check(**dict(hazard.limits))))


def by_command(t, hazard, folder):
    t.to_parquet(rows := folder / "rows.parquet")
    flags = [part for name, value in hazard.columns + hazard.limits for part in (f"--{name.replace('_', '-')}", value)]
    flags += ["--decision", "ok", "--given", *hazard.f, "--sensitive", *hazard.s, "--json", folder / "audit.json"]
    code = cli.main(["audit", str(rows), *map(str, flags)])
    return Seen(json.loads((folder / "audit.json").read_text()), code == 0)


def by_repair(t, hazard, folder):
    fixed = cfreg.repair(t.score, t[INPUTS], **hazard.arguments(t), **dict(hazard.limits), additive=True)
    return Seen(fixed.before.to_dict(), fixed.certified, lambda new: fixed.decide(new.score, new[INPUTS]))


def booster():
    return lightgbm.LGBMClassifier(n_estimators=40, num_leaves=8, n_jobs=1, verbose=-1)


def by_booster_repair(t, hazard, folder):
    earlier = hazard.table(1, ROWS)
    frozen = booster().fit(earlier[INPUTS], earlier.y)
    fixed = cfreg.boosting.repair(frozen, t[INPUTS], **hazard.arguments(t), **dict(hazard.limits))
    return Seen(fixed.before.to_dict(), fixed.certified, lambda new: fixed.booster.predict(new[INPUTS]) > 0.5)


def by_estimator(t, hazard, folder):
    model = FairClassifier(booster(), **dict(hazard.limits)).fit(t[INPUTS], t.y, **hazard.arguments(t))
    return Seen(model.repair_.before.to_dict(), model.repair_.certified, lambda new: model.predict(new[INPUTS]))


def by_objective(t, hazard, folder):
    arguments = hazard.arguments(t)
    rows = lightgbm.Dataset(t[INPUTS], t.y, weight=arguments.pop("sample_weight", None))
    settings = {"objective": FairObjective(**arguments), "num_leaves": 8, "num_threads": 1, "verbose": -1}
    trained = lightgbm.train(settings, rows, 100)
    return Seen(None, False, lambda new: trained.predict(new[INPUTS]) > 0)


ENTRIES = [by_columns, by_data, by_command, by_repair, by_booster_repair, by_estimator, by_objective]


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        pytest.param(name, entry, id=f"{name}-{entry.__name__}")
        for name, hazard in HAZARDS.items()
        for entry in ENTRIES
        if entry.__name__ not in hazard.not_for
    ],
)
def test_a_hazard_is_read_alike_everywhere(name, entry, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "STEPS", 200)
    hazard, limits = HAZARDS[name], dict(HAZARDS[name].limits)
    seen, new = entry(hazard.table(0, ROWS), hazard, tmp_path), hazard.table(2, 50_000)

    def within(made, luck=0.0):
        gap, ratio = truth(made, new, hazard)
        return gap <= limits.get("max_gap", 1) + luck and ratio >= limits.get("min_ratio", 0) - luck

    assert not within(new.ok, 0.1)
    if seen.audit:
        assert hazard.shows(seen.audit)
        assert seen.audit["gap"] == pytest.approx(truth(new.ok, new, hazard)[0], abs=0.07)
    if seen.decide:
        assert within(np.asarray(seen.decide(new)), 0.0 if seen.passed else 0.025)  # A best effort may just miss.
    assert not seen.passed or (seen.decide and name != "a rare group")
