"""Each hazard in users' rows, through every entry point that it applies to.

The frozen model is unfair in a way that a careless reading would miss. Every entry point must see the true gap and not
pass it, and each one that corrects must meet the budget on new rows. pandas works out the truth.
"""

import json
import pickle
from collections.abc import Callable
from typing import NamedTuple

import duckdb
import lightgbm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch import nn

import cfreg
from cfreg import cli
from cfreg.boosting import FairClassifier, FairObjective
from cfreg.data.copies import fingerprints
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
    "denials": Hazard(denials, limits=(("min_ratio", 0.75),)),
    "clusters": Hazard(clusters, _two_rows_each, columns=(("cluster", "id"),), not_for=("by_objective", "by_loop")),
    "copies": Hazard(repeated, _two_rows_each, f=("income",)),
    "weights": Hazard(weights, columns=(("sample_weight", "weight"),)),
    "unknown groups": Hazard(unknown, lambda found: found["unknown_rows"] > found["rows"] / 4),
    "a missing category": Hazard(missing, lambda found: "(missing)" in [r["stratum"] for r in found["strata"]]),
    "a missing quantity": Hazard(missing, lambda found: found["categorical"] == ["income is missing"], f=("income",)),
    "codes as floats": Hazard(codes, lambda found: found["categorical"] == ["code"], f=("code",)),
    "codes beside a quantity": Hazard(
        codes,
        lambda found: found["categorical"] == ["code"],
        f=("code", "income"),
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


def by_finish(t, hazard, folder):
    model = nn.Linear(3, 1)
    model.load_state_dict({"weight": torch.tensor([[1.5, 1, 0]]), "bias": torch.zeros(1)})
    model.bias.data += (t.score - 1.5 * t.merit - t.proxy).mean()
    reg = cfreg.ConditionalFairnessRegularizer(model, target="decision", **dict(hazard.limits))
    record = reg.finish(t[INPUTS], **hazard.arguments(t))
    return Seen(record.before.to_dict(), record.certified, lambda new: model(inputs(new))[:, 0] > 0)


def inputs(t):
    return torch.tensor(t[INPUTS].to_numpy()).float()


def by_objective(t, hazard, folder):
    arguments = hazard.arguments(t)
    rows = lightgbm.Dataset(t[INPUTS], t.y, weight=arguments.pop("sample_weight", None))
    arguments |= {name: limit for name, limit in hazard.limits if name == "min_ratio"}
    settings = {"objective": FairObjective(**arguments), "num_leaves": 8, "num_threads": 1, "verbose": -1}
    trained = lightgbm.train(settings, rows, 100)
    return Seen(None, False, lambda new: trained.predict(new[INPUTS]) > 0)


def by_loop(t, hazard, folder):
    torch.manual_seed(0)
    model, arguments = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1)), hazard.arguments(t)
    reg = cfreg.ConditionalFairnessRegularizer(model, target="decision", min_ratio=dict(hazard.limits).get("min_ratio"))
    x, y, optimizer = (
        inputs(t),
        torch.tensor(t.y.to_numpy()).float(),
        torch.optim.Adam(model.parameters()),
    )
    arguments["f"] = {name: t[name].to_numpy() for name in hazard.f}
    for step, rows in enumerate(torch.randint(len(t), (400, 500)).numpy()):
        optimizer.param_groups[0]["lr"] = 0.02 * min(1, 2 - step / 200)
        loss = nn.functional.binary_cross_entropy_with_logits(model(x[rows])[:, 0], y[rows])
        given = {name: taken(column, rows) for name, column in arguments.items()}
        optimizer.zero_grad()
        (loss + reg(**given)).backward()
        optimizer.step()
    return Seen(None, False, lambda new: model(inputs(new))[:, 0] > 0)


def taken(data, rows):
    if isinstance(data, dict):
        return {name: column[rows] for name, column in data.items()}
    return data.to_numpy()[rows] if isinstance(data, pd.Series) else data[rows]


ENTRIES = [
    by_columns,
    by_data,
    by_command,
    by_repair,
    by_booster_repair,
    by_estimator,
    by_finish,
    by_objective,
    by_loop,
]


@pytest.mark.ci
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


def fair_trees(t, **given):
    options = {name: given.pop(name) for name in ("max_gap", "min_ratio", "reference", "pairs") if name in given}
    return FairClassifier(booster(), **options).fit(t[INPUTS], t.y, f=None, s=t.sex, **given)


@pytest.mark.filterwarnings("ignore::cfreg.FairnessWarning")
def test_a_large_group_in_few_clusters_is_fitted_for_and_the_model_can_be_stored():
    t, new = people(0, 6_000), people(1, 20_000)
    model = pickle.loads(pickle.dumps(fair_trees(t, max_gap=BUDGET, cluster=t.code % 10 + 10 * (t.sex == "m"))))
    assert cfreg.metrics.delta_dp(model.predict(new[INPUTS]), s=new.sex) < BUDGET
    assert not model.repair_.certified and model.repair_.alternatives[0]["accuracy"] is None
    with pytest.raises(ValueError, match="a quarter of the clusters"):
        fair_trees(t, max_gap=BUDGET, cluster=t.grade)


@pytest.mark.filterwarnings("ignore::cfreg.FairnessWarning")
def test_a_reference_too_small_to_be_shown_blocks_the_certificate():
    found = fair_trees(rare(0, 3_000), min_ratio=0.5, reference="X", pairs="reference").repair_
    assert found.check.outcome == "undecided" and "10 people: x." in found.summary


@pytest.mark.parametrize("shared", ["nothing", "clusters", "rows", "perhaps clusters"])
def test_validation_rows_certify_only_if_they_are_new(shared):
    t, new = people(0, 2_000), people(1, 2_000)
    new.iloc[: 200 * (shared == "rows")] = t.iloc[: 200 * (shared == "rows")]
    ids = {"clusters": new.index + 1_999, "perhaps clusters": None}.get(shared, new.index + 2_000)
    found = fair_trees(t, max_gap=0.6, cluster=t.index, validation=(new[INPUTS], None, new.sex, None, ids)).repair_
    assert found.certified == (shared == "nothing")
    assert {"nothing": "Certified", "perhaps clusters": "not known"}.get(shared, "not new") in found.summary


def test_sparse_rows_with_missing_values_are_told_apart():
    x = np.c_[np.random.default_rng(0).random(500), np.full(500, np.nan)].repeat(2, axis=0)
    assert len(np.unique(fingerprints(scipy.sparse.csr_array(x)))) == len(np.unique(fingerprints(x))) == 500


def test_a_repair_knows_the_attribute_with_gaps_and_takes_no_position_for_a_name(monkeypatch):
    monkeypatch.setattr(constants, "STEPS", 20)
    t = people(0, 2_000)
    x = pd.DataFrame({0: t.proxy, 1: t.sex.mask(t.code < 4)})
    found = cfreg.repair(t.score, x, f=None, s=pd.DataFrame({0: t.sex}), max_gap=0.3, additive=True)
    assert {point["column"] for point in found.points} == {"0"}


def test_dates_are_a_quantity_however_they_are_held(tmp_path):
    t = people(0, 2_000).assign(day=lambda t: pd.Timestamp("2024") + pd.to_timedelta(t.index % 700, "D"))
    wanted = cfreg.audit(t.ok, f=t.day, s=t.sex).gap
    assert cfreg.audit(t.ok, f=t.day.dt.to_period("D"), s=t.sex).gap == pytest.approx(wanted)
    t.to_csv(tmp_path / "rows.csv")
    flags = ["--decision", "ok", "--sensitive", "sex", "--given", "day", "--json"]
    cli.main(["audit", str(tmp_path / "rows.csv"), *flags, str(tmp_path / "audit.json")])
    assert json.loads((tmp_path / "audit.json").read_text())["gap"] == pytest.approx(wanted)
    with pytest.raises(ValueError, match="has dates or durations, but categories are needed"):
        cfreg.metrics.delta_cf(t.ok, f=t.day, s=t.sex)
