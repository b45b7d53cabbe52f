import json
import math

import numpy as np
import pandas as pd
import pytest
import torch

import cfreg
from benchmarks import synthetic
from tests.support import berkeley


def coin(rows, strata, groups=2, seed=0):
    generator = np.random.default_rng(seed)
    return generator, generator.integers(strata, size=rows), generator.integers(groups, size=rows)


def test_berkeley():
    admitted, department, sex = berkeley()
    audit = cfreg.audit(admitted, f=department, s=sex)
    assert (audit.plug_in, audit.delta_dp, audit.coverage) == pytest.approx((0.064119, 0.141645, 1), abs=1e-6)
    a = pd.DataFrame(audit.strata).set_index("stratum").loc["A"]
    assert (a["higher"], a["decision"], a["rows women"], a["rows men"]) == ("women", True, 108, 825)
    assert (a["rate women"], a["gap"]) == pytest.approx((89 / 108, 89 / 108 - 512 / 825))
    assert audit.noise_floor < audit.plug_in and audit.p_value < 0.05


def test_a_coin_in_many_strata_is_neither_condemned_nor_passed():
    generator, f, s = coin(2_000, 100)
    audit = cfreg.audit(generator.integers(2, size=2_000), f=f, s=s, categorical=True)
    assert audit.plug_in > 0.15 and audit.noise_floor == pytest.approx(audit.plug_in, abs=0.04)
    assert audit.gap < 0.04 and audit.interval[0] == 0 and "too few rows" in str(audit).splitlines()[0]


def test_opposite_gaps_do_not_cancel():
    _, f, s = coin(1_000, 2)
    audit = cfreg.audit(f == s, f=f, s=s)
    assert audit.delta_dp < 0.1 and audit.gap == pytest.approx(1) and audit.interval[0] > 0.95


@pytest.mark.parametrize("f", [np.random.default_rng(1).normal(size=2_000), np.arange(2_000) // 2])
def test_a_decision_that_equals_s_is_caught_when_f_hardly_repeats(f):
    s = np.arange(2_000) % 2
    assert cfreg.audit(s, f=f, s=s, categorical=f.dtype.kind == "i").gap > 0.95


@pytest.mark.parametrize("kind", ["categorical", "continuous", "mixed", "many levels"])
@pytest.mark.parametrize("outcome", ["binary", "classes", "mean"])
def test_three_groups_under_weights(kind, outcome):
    generator, level, _ = coin(6_000, 300 if kind == "many levels" else 3)
    s = (level % 3 + generator.integers(4, size=6_000)) // 2  # F says much about S, and about the outcome
    f = {"categorical": level, "continuous": level + 0.0}.get(
        kind, {"level": level.astype(str), "noise": generator.normal(size=6_000)}
    )
    chance = 0.1 + 0.2 * (level % 3) + 0.25 * (s == 1)
    y_pred = generator.random(6_000) < chance
    if outcome == "classes":
        y_pred = np.where(y_pred, "yes", generator.choice(["no", "later"], 6_000))
    y_pred, target, unit = (
        (1e4 * (chance + generator.normal(0, 0.3, 6_000)), "mean", 1e4)
        if outcome == "mean"
        else (y_pred, "decision", 1)
    )
    audit = cfreg.audit(y_pred, f=f, s=s, sample_weight=generator.uniform(1, 3, 6_000), target=target)
    assert audit.gap / unit == pytest.approx(0.25, abs=0.06) and audit.p_value < 0.01
    assert 0.17 < audit.interval[0] / unit < 0.25 and 0.24 < audit.interval[1] / unit < 0.55


@pytest.mark.parametrize("trap", ["weights go with s", "weights go with the decision", "only the spreads differ"])
def test_a_fair_model_is_not_condemned_when(trap):
    audits = []
    for seed in range(20):
        generator, f, s = coin(1_000, 3, groups=8, seed=seed)
        decided, minority = generator.random(1_000) < 0.1, s == 0
        options = {
            "weights go with s": {
                "y_pred": decided,
                "sample_weight": np.where(minority, generator.exponential(1, 1_000), 1),
            },
            "weights go with the decision": {"y_pred": decided, "sample_weight": np.where(decided, 9, 1), "s": s % 2},
            "only the spreads differ": {"y_pred": generator.normal(size=1_000) * (1 + minority), "target": "mean"},
        }
        audits.append(cfreg.audit(**{"f": f, "s": minority} | options[trap]))
    assert np.mean([audit.p_value <= 0.05 for audit in audits]) <= 0.15
    assert np.mean([audit.noise_floor for audit in audits]) == pytest.approx(
        np.mean([a.plug_in for a in audits]), rel=0.25
    )


@pytest.mark.parametrize("f", [np.arange(400) % 2, 10.0 * (np.arange(400) % 2) + np.random.default_rng(0).random(400)])
@pytest.mark.parametrize("s", [np.arange(400) % 2, np.zeros(400)])
def test_nothing_to_compare_is_never_a_pass(f, s):
    audit = cfreg.audit(np.arange(400) % 3 == 0, f=f, s=s)
    assert math.isnan(audit.gap) and math.isnan(audit.p_value) and audit.coverage == 0
    assert "cannot be estimated" in str(audit).splitlines()[0]
    assert json.loads(json.dumps(audit.to_dict(), allow_nan=False))["gap"] is None


def test_low_coverage_is_said_first():
    generator, f, s = coin(5_000, 4)
    audit = cfreg.audit(generator.integers(2, size=5_000), f=f, s=np.where(f > 0, 1, s))
    assert audit.coverage == pytest.approx((f == 0).mean()) and str(audit).startswith("Coverage is low")


@pytest.mark.parametrize("rows", [2, 7, 40])
@pytest.mark.parametrize("continuous", [False, True])
def test_a_handful_of_rows_concludes_nothing(rows, continuous):
    f = np.linspace(0, 0.5, rows) if continuous else None
    audit = cfreg.audit(np.arange(rows) % 5 == 4, f=f, s=np.arange(rows) % 2)
    assert "too few rows" in audit.summary


def test_the_same_seed_gives_the_same_report():
    rows = synthetic.continuous_rows(2_000, torch.Generator().manual_seed(0))
    first, again, other = (cfreg.audit(rows.y, f=rows.f, s=rows.s, seed=seed).to_dict() for seed in (1, 1, 2))
    assert first == again and first["gap"] != other["gap"] and "assuming" in first["summary"]


def test_true_labels_add_accuracy_and_equalized_odds():
    generator, f, s = coin(500, 3)
    y, y_pred = generator.integers(2, size=(2, 500))
    audit = cfreg.audit(y_pred > 0, f=f, s=s, y=y.astype(float))
    assert (audit.accuracy, audit.delta_eo) == pytest.approx(
        ((y == y_pred).mean(), cfreg.metrics.delta_eo(y_pred, y=y, s=s))
    )
    assert cfreg.audit(y_pred, f=y.astype(float), s=s).plug_in == pytest.approx(audit.delta_eo)
    assert cfreg.audit(y + 2.5, f=f, s=s, y=y, target="mean").rmse == pytest.approx(2.5)
    for recoded in (2 * y - 1, y + 1, y + f + 1, np.array(["no", "yes"])[y]):
        with pytest.raises(ValueError, match="coded differently"):
            cfreg.audit(y_pred, f=f, s=s, y=recoded)
    with pytest.raises(ValueError, match="hard decisions"):
        cfreg.audit(generator.random(500), f=f, s=s)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("groups", [2, 3])
def test_the_probe_finds_only_what_f_does_not_explain(continuous, groups):
    generator, level, _ = coin(3_000, 4)
    s, noise = (level + generator.integers(4, size=3_000)) * groups // 7, generator.normal(size=(3_000, 2, 2))
    explained, leaking = (
        noise + level[:, None, None],
        noise * (1 + 4 * s[:, None, None]),
    )  # a leak that no linear model sees
    clean, leaky = (
        cfreg.probe(torch.tensor(z, requires_grad=True), f=level, s=s, continuous=continuous)
        for z in (explained, leaking)
    )
    assert max(abs(clean.accuracy - 0.5), abs(clean.baseline - 0.5)) < 0.04 and leaky.accuracy > 0.75


def test_the_probe_is_at_chance_on_noise_in_small_strata():
    generator, f, s = coin(4_000, 200)
    assert cfreg.probe(generator.normal(size=(4_000, 80)), f=f.astype(str), s=s) == pytest.approx((0.5, 0.5), abs=0.03)


def test_the_probe_refuses_when_f_determines_s():
    with pytest.raises(ValueError, match="Nothing to compare"):
        cfreg.probe(np.ones((100, 2)), f=np.arange(100) % 2, s=np.arange(100) % 2)
