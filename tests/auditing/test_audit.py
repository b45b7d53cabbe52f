import dataclasses
import json
import math
import pickle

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


@pytest.mark.parametrize(
    "f", [pytest.param(np.random.default_rng(1).normal(size=2_000), marks=pytest.mark.slow), np.arange(2_000) // 2]
)
def test_a_decision_that_equals_s_is_caught_when_f_hardly_repeats(f):
    s = np.arange(2_000) % 2
    assert cfreg.audit(s, f=f, s=s, categorical=f.dtype.kind == "i").gap > 0.95


@pytest.mark.parametrize(
    "kind",
    ["categorical", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("continuous", "mixed", "many levels"))],
)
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
    for record, truth in zip(audit.by_group, [-0.25, 0, -0.25], strict=True):  # the reference is the middle group
        assert record["difference"] / unit == pytest.approx(truth, abs=0.05)


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_none_of_fifteen_leaves_a_large_gap_open():
    audit = cfreg.audit(np.r_[np.zeros(15), np.arange(3_000) % 50 == 0], f=None, s=np.arange(3_015) < 15)
    assert audit.interval[0] == 0 and 0.16 <= audit.interval[1] <= 0.25
    assert 0.18 <= audit.strata[0]["margin"] <= 0.25


def test_strata_without_events_do_not_add_up_to_certainty_or_to_doubt():
    _, f, s = coin(4_000, 40)
    low, high = cfreg.audit(np.zeros(4_000), f=f, s=s).interval
    assert low == 0 and 3 / 2_000 < high < 0.005  # three events in a group is what 0 of 2,000 leaves open


@pytest.mark.slow
def test_heavy_tails_are_covered_named_and_never_passed():
    s, draws = np.arange(2_040) < 40, [np.random.default_rng(seed).lognormal(0, 2, 2_040) for seed in range(4)]
    audits = [cfreg.audit(claims * (1 + s), f=None, s=s, target="mean") for claims in draws]
    assert all(audit.interval[1] >= np.exp(2) for audit in audits)
    named = [audit for audit in audits if "heavy tails" in audit.summary]
    assert len(named) >= 3 and all(audit.check(max_gap=1e9).outcome == "undecided" for audit in named)
    for light in (np.log(draws[0]), draws[0] ** 0.4, 1.0 * (draws[0] > 100)):
        assert cfreg.audit(light, f=None, s=s, target="mean").check(max_gap=1e9)


@pytest.mark.parametrize("continuous", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_outputs_units_and_origin_change_nothing(continuous):
    generator, level, s = coin(1_000, 5)
    outputs, f = np.sin(level) + 0.6 * s + generator.normal(size=1_000), level + generator.random(1_000) * continuous

    def figures(unit, origin):
        audit = cfreg.audit(origin + unit * outputs, f=f if continuous else level, s=s, target="mean")
        ends = next(r["difference_interval"] for r in audit.by_group if r["group"] != audit.reference)
        return [audit.p_value, *np.divide([audit.gap, *audit.interval, audit.noise_floor, *ends], unit)]

    plain = figures(1, 0)
    assert plain[2] > 0.1 and figures(1e-9, 0) == pytest.approx(plain, rel=1e-4)
    # So large an origin rounds the outputs, which may tip a tree between two splits that are equally good.
    assert figures(1e6, 1e12) == pytest.approx(plain, rel=1e-2 if continuous else 1e-4)


def test_outputs_that_follow_from_the_stratum_have_no_gap_at_all():
    _, f, s = coin(1_000, 7)
    audit = cfreg.audit(0.1 + f / 3, f=f, s=s, target="mean", sample_weight=1 + f % 3 + s / 7)
    assert (audit.gap, audit.interval, audit.p_value) == (0, (0, 0), 1)


@pytest.mark.slow
def test_tails_and_missing_value_codes_in_f_change_nothing():
    rows = synthetic.continuous_rows(3_000, torch.Generator().manual_seed(0))
    f = rows.f.double().numpy()
    coded = np.r_[[[99_999_999, -999]] * 3, f[3:]]
    clean, skewed, coded = (cfreg.audit(rows.y, f=columns, s=rows.s) for columns in (f, np.exp(5 * f), coded))
    assert clean.interval[0] > 0.05 and (skewed.gap, skewed.interval) == (clean.gap, clean.interval)
    assert (coded.gap, *coded.interval) == pytest.approx((clean.gap, *clean.interval), abs=0.025)


def test_labels_that_would_join_alike_stay_apart():
    pairs = pd.DataFrame({"origin": ["Korea, South", "Korea"] * 100, "region": ["East", "South, East"] * 100})
    decided, half = np.arange(200) % 3 == 0, np.arange(200) // 100
    audit = cfreg.audit(decided, f=None, s=pairs, reference=("Korea, South", "East"))
    assert audit.groups == ["'Korea', 'South, East'", "'Korea, South', 'East'"] and audit.reference == audit.groups[1]
    assert len({record["stratum"] for record in cfreg.audit(decided, f=pairs, s=half).strata}) == 2
    assert cfreg.audit(decided, f=None, s=pairs.assign(region="x")).groups == ["Korea, x", "Korea, South, x"]


@pytest.mark.parametrize(
    ("start", "step", "first"), [(20240101, 1, "20240101 to 20240103"), (1, 1e-9, "1 to 1.000000002")]
)
def test_close_numbers_get_bins_with_labels_of_their_own(start, step, first):
    f = float(start) + step * (np.arange(560) % 28)
    labels = [r["stratum"] for r in cfreg.audit(np.arange(560) % 3 == 0, f=f, s=np.arange(560) // 28 % 2).strata]
    assert labels[0] == first and len(set(labels)) == len(labels) == 10


@pytest.mark.parametrize(
    ("columns", "argmax", "independent"),
    [
        ([[1, 0, 1], [0, 0, 0]], False, True),
        ([[0.9, 0.8], [0.1, 0.2]], False, True),
        ([["yes", "no"], ["no", "no"]], False, False),
        ([[1, 0, 0], [0, 0, 1]], True, False),
        ([[0.2, 0.8], [0.6, 0.4]], True, False),
        ([[2.5, -1.0], [0.3, 0.1]], True, True),
    ],
)
def test_an_argmax_is_advised_only_where_the_columns_may_be_classes(columns, argmax, independent):
    with pytest.raises(ValueError, match="one decision per row") as raised:
        cfreg.audit(np.array(columns), f=None, s=[0, 1])
    assert ("argmax" in str(raised.value), "independent labels" in str(raised.value)) == (argmax, independent)


def test_an_audit_is_plain_data_and_survives_a_pickle():
    admitted, department, sex = berkeley()
    audit = cfreg.audit(admitted, f=department, s=sex)
    assert json.loads(json.dumps(dataclasses.asdict(audit)))["reference"] == "men"
    for again in (pickle.loads(pickle.dumps(audit)), dataclasses.replace(audit)):
        assert again == audit and again.check(max_gap=0.05) == audit.check(max_gap=0.05)


def test_only_long_work_shows_a_progress_bar_and_only_in_a_terminal(monkeypatch, capsys):
    generator, f, s = coin(300, 3)
    cfreg.audit(s, f=f, s=s)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("cfreg.alerts.DELAY", 0)
    cfreg.audit(s, f=f, s=s)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    for fair, work in ((f, "testing"), (generator.random(300), "learning the outcome")):
        cfreg.audit(s, f=fair, s=s)
        assert f"cfreg: {work}" in capsys.readouterr().err
