"""The audit when S is only probable."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cfreg
from benchmarks import populations
from cfreg.auditing.verdict import ASSUMED
from tests.auditing.test_audit import coin
from tests.auditing.test_report import written


def two(second):
    return cfreg.Probabilities({"a": 1 - second, "b": second})


def figures(audit):
    return [audit.gap, *audit.interval, audit.plug_in, audit.delta_dp, audit.coverage]


@pytest.mark.parametrize("kind", ["decisions", "classes", "means", "weights and clusters"])
def test_certain_probabilities_give_the_audit_of_the_groups(kind):
    generator, f, s = coin(3_000, 4, groups=3)
    decided = generator.random(3_000) < 0.1 + 0.05 * f + 0.2 * s
    rows = {"y_pred": decided, "f": f, "reference": 0} | {
        "decisions": {},
        "classes": {"y_pred": np.where(decided, 2, generator.integers(2, size=3_000)), "favourable": 2},
        "means": {"y_pred": decided + generator.random(3_000), "target": "mean"},
        "weights and clusters": {"sample_weight": 1 + generator.random(3_000), "cluster": np.arange(3_000) // 2},
    }[kind]
    known, probable = (cfreg.audit(s=given, **rows) for given in (s, cfreg.Probabilities(pd.get_dummies(s))))
    assert probable.plug_in == pytest.approx(known.plug_in)
    assert figures(probable) == pytest.approx(figures(known), abs=0.015)
    for ours, theirs in zip(probable.by_group, known.by_group, strict=True):
        for key in ("rows", "rate", "adjusted_rate", "ratio", "difference_interval"):
            assert ours[key] == pytest.approx(theirs[key], abs=1e-3)


def test_the_rates_and_their_error_are_those_of_least_squares():
    rows = populations.strata(0, 0.2, rows=20_000, count=1, groups=(5, 3, 2), told=1).arguments
    b, decided = rows["s"].values.T, 1.0 * rows["y_pred"]
    rates, inverse = np.linalg.lstsq(b, decided, rcond=None)[0], np.linalg.inv(b.T @ b)
    errors = b @ (inverse[2] - inverse[0]) * (decided - b @ rates)
    found = cfreg.audit(**rows, reference=0).by_group
    assert [record["adjusted_rate"] for record in found] == pytest.approx(rates)
    ends = rates[2] - rates[0] + np.array([-1.96, 1.96]) * np.linalg.norm(errors)
    assert found[2]["difference_interval"] == pytest.approx(ends, abs=5e-4)


def test_the_gap_is_not_diluted_and_its_interval_widens_as_the_probabilities_say_less():
    draws = [populations.strata(0, 0.2, rows=12_000, count=4, layout="aligned", told=told) for told in (3, 1, 0.3)]
    audits = [cfreg.audit(**draw.arguments, reference=0) for draw in draws]
    for draw, audit in zip(draws, audits, strict=True):
        low, high = audit.by_group[1]["ratio_interval"]
        assert audit.interval[0] < 0.2 < audit.interval[1] and low < draw.adjusted[1, 0] / draw.adjusted[0, 1] < high
    sure, fair, weak = (np.ptp(audit.interval) for audit in audits)
    assert sure < 0.05 and 1.7 * sure < fair < weak / 2 and audits[1].check(min_ratio=0.85).outcome == "fail"
    rows = draws[1].arguments
    assert cfreg.metrics.delta_cf(**rows | {"s": rows["s"].values.argmax(0)}) < 0.13  # the likeliest group hides much


def test_with_continuous_f():
    draw = populations.smooth(0, 0.25, rows=3_000, dirty=True, told=2)
    audit = cfreg.audit(**draw.arguments, reference=0)
    assert 0.12 < audit.interval[0] < 0.25 < audit.interval[1] < 0.38 and audit.coverage > 0.9
    assert audit.by_group[1]["difference"] == pytest.approx(0.25, abs=0.06)
    assert sum(record["rows"] for record in audit.strata if record["variable"] == "income") == 3_000


@pytest.mark.parametrize("f", ["none", "categorical", "continuous"])
def test_probabilities_that_say_nothing_beyond_f_estimate_nothing(f):
    generator, level, _ = coin(2_000, 4)
    fair = {"none": np.zeros(2_000, int), "categorical": level, "continuous": generator.normal(size=2_000)}[f]
    chance = expit(fair - 1)
    audit = cfreg.audit(generator.random(2_000) < chance, f=None if f == "none" else fair, s=two(chance.round(4)))
    check = audit.check(max_gap=0.99, min_ratio=0.01, min_coverage=0)
    assert math.isnan(audit.gap) and "cannot be estimated: the probabilities say too little" in audit.summary
    assert (check.outcome, check.rows_needed) == ("undecided", None) and "cannot be estimated" in check.reasons[0]
    assert {record["ratio"] for record in json.loads(json.dumps(audit.to_dict(), allow_nan=False))["by_group"]} == {
        None
    }


def test_the_assumption_is_in_every_summary_verdict_and_page(tmp_path):
    rows = populations.strata(0, count=3, told=3).arguments
    audit = cfreg.audit(**rows, y=rows["y_pred"])
    passed = audit.check(max_gap=0.1, min_ratio=0.8)
    assert passed and (audit.accuracy, audit.delta_eo, audit.by_group[0]["tpr"]) == (1, None, None)
    assert all(ASSUMED in text for text in (audit.summary, str(passed), written(audit, tmp_path).text))
    assert "calibrated" not in str(cfreg.audit(**rows | {"s": rows["s"].values.argmax(0)}))


@pytest.mark.parametrize("share", [0, 0.002])
def test_a_group_that_is_never_the_likeliest_is_named_and_nothing_passes(share):
    generator, f, s = coin(3_000, 3)
    rare = 2 * share * generator.random(3_000)
    chances = cfreg.Probabilities({"rare": rare, "a": (1 - rare) * s, "b": (1 - rare) * (1 - s)})
    audit = cfreg.audit(generator.random(3_000) < 0.5, f=f, s=chances)
    assert "probabilities worth fewer than 30 independent rows: rare (0)" in audit.summary and audit.interval[1] < 0.15
    assert audit.check(max_gap=0.5).outcome == "undecided" and audit.by_group[2]["rows"] == round(rare.sum())


def test_the_order_of_rows_and_groups_and_rows_of_no_weight_change_nothing():
    rows = populations.strata(0, 0.2, rows=1_500, count=4, groups=(3, 2, 1), told=2).arguments
    order = np.r_[np.random.default_rng(0).permutation(1_500), :50]
    shuffled = cfreg.Probabilities(dict(zip("zyx", rows["s"].values[:, order], strict=True)))
    other = cfreg.audit(rows["y_pred"][order], f=rows["f"][order], s=shuffled, sample_weight=np.arange(1_550) < 1_500)
    assert figures(other) == pytest.approx(figures(cfreg.audit(**rows)))


def test_copies_of_a_row_in_one_cluster_are_no_more_evidence():
    rows, copies = populations.strata(0, 0.3, rows=1_000, count=2, told=2).arguments, np.arange(4_000) // 4
    once = cfreg.audit(**rows, reference=0)
    again = cfreg.audit(rows["y_pred"][copies], f=rows["f"][copies], s=rows["s"][copies], cluster=copies, reference=0)
    assert again.by_group[1]["ratio_interval"] == pytest.approx(once.by_group[1]["ratio_interval"], rel=0.01)
    assert again.interval == pytest.approx(once.interval, abs=0.02)


def test_labels_with_probabilities():
    draw = populations.graded(0, "labels", 0.6, told=2)
    for record, part in zip(cfreg.audit(**draw.arguments).by_label, draw.parts, strict=True):
        assert part.gap - 0.11 < record["interval"][0] <= part.gap <= record["interval"][1] < part.gap + 0.1


def test_what_needs_known_groups_refuses_probabilities():
    rows = {"f": None, "s": two(np.array([0.1, 0.9, 0.3, 0.5]))}
    with pytest.raises(ValueError, match="need known groups"):
        cfreg.audit([0, 1, 1, 0], y=[0, 1, 1, 0], scores=[0.1, 0.9, 0.8, 0.2], **rows)
    for function in (cfreg.metrics.delta_cf, cfreg.probe):
        with pytest.raises(TypeError, match="own group is needed"):
            function([0, 1, 1, 0], **rows)
