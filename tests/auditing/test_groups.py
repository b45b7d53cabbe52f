"""Each group against the reference, its error rates, and clusters."""

import enum

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

import cfreg
from benchmarks import populations
from tests.auditing.test_audit import coin
from tests.support import berkeley


def counted(*cells):
    """Rows from (stratum, group, accepted, applied)."""
    rows = [(row < accepted, f, s) for f, s, accepted, applied in cells for row in range(applied)]
    return dict(pd.DataFrame(rows, columns=["y_pred", "f", "s"]).items())


def groups(audit):
    return {record["group"]: record for record in audit.by_group}


def test_adjusted_rates_are_over_everyones_f_where_the_pair_is_found():
    rows = counted(
        (0, "a", 60, 100), (0, "b", 20, 50), (0, "c", 5, 50), (1, "a", 20, 200), (1, "b", 20, 100), (2, "b", 40, 40)
    )
    a, b, c = cfreg.audit(**rows).by_group
    assert [(r["group"], r["rows"]) for r in (a, b, c)] == [("a", 300), ("b", 190), ("c", 50)]
    keys = "coverage", "rate", "adjusted_rate", "reference_rate", "difference", "ratio"
    assert [b[key] for key in keys] == pytest.approx([150 / 190, 80 / 190, 0.28, 0.3, -0.02, 0.28 / 0.3])
    assert [c[key] for key in keys] == pytest.approx([1, 0.1, 0.1, 0.6, -0.5, 1 / 6])
    assert (a["difference"], a["ratio"], a["difference_interval"], a["ratio_interval"]) == (0, 1, (0, 0), (1, 1))
    assert (a["adjusted_rate"], a["tpr"], a["auc"]) == (pytest.approx(0.3), None, None)


def test_with_many_rows_the_intervals_are_the_textbook_ones():
    b = groups(cfreg.audit(**counted((0, "a", 3_000, 6_000), (0, "b", 1_600, 4_000))))["b"]
    ends = 1.96 * np.array([-1, 1])
    assert b["difference_interval"] == pytest.approx(-0.1 + ends * np.sqrt(0.25 / 6_000 + 0.24 / 4_000), abs=3e-4)
    assert b["ratio_interval"] == pytest.approx(0.8 * np.exp(ends * np.sqrt(0.5 / 3_000 + 0.6 / 1_600)), abs=1e-3)


@pytest.mark.parametrize("continuous", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_mix_of_f_is_uncertain_too(continuous):
    """Every cell is unanimous, so all the error is in the strata's shares."""
    _, f, s = coin(2_000, 2)
    low, high = cfreg.audit(f == s, f=f, s=s, reference=0, continuous=continuous).by_group[1]["difference_interval"]
    assert (high - low) / 2 == pytest.approx(1.96 / np.sqrt(2_000), rel=0.15)


def test_the_reference_is_the_largest_group_unless_it_is_named():
    admitted, department, sex = berkeley()
    default, named = (cfreg.audit(admitted, f=department, s=sex, reference=group) for group in (None, "women"))
    assert (default.reference, named.reference) == ("men", "women") and "the reference, women" in str(named)
    women, men = groups(default)["women"], groups(named)["men"]
    assert women["difference"] == pytest.approx(0.0426, abs=1e-4) and women["difference"] == -men["difference"]
    assert women["ratio_interval"] == pytest.approx(1 / np.array(men["ratio_interval"][::-1]))
    assert (default.gap, default.interval) == (named.gap, named.interval)


@pytest.mark.parametrize("label", [1, 1.0, True, np.int8(1), torch.tensor(1), enum.Enum("Sex", "FEMALE").FEMALE])
def test_a_label_may_be_given_in_any_type(label):
    audit = cfreg.audit(np.arange(90) % 2 + 1, f=None, s=np.arange(90) % 3, reference=label, favourable=label)
    assert (audit.reference, audit.favourable) == (1, 1)


@pytest.mark.parametrize("continuous", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_favourable_label_sets_whose_rates_are_shown_and_not_the_gap(continuous):
    generator, level, s = coin(1_000, 3)
    approved, f = generator.random(1_000) < 0.2 + 0.2 * s, level + generator.random(1_000) if continuous else level
    text = np.where(approved, "approve", "deny")
    plain, default = cfreg.audit(approved, f=f, s=s), cfreg.audit(text, f=f, s=s)
    named = cfreg.audit(text, f=f, s=s, favourable="approve")
    assert named.by_group == plain.by_group and named.decisions == ["approve"] and "decision approve" in str(named)
    assert (default.gap, *default.interval, default.p_value) == pytest.approx(
        (plain.gap, *plain.interval, plain.p_value)
    )
    assert default.favourable == "deny" and default.by_group[1]["rate"] == pytest.approx(1 - approved[s == 1].mean())
    assert all(record["ratio"] is None for record in default.by_group) and "pass favourable=" in str(default)


def test_among_classes_the_groups_are_compared_on_the_favourable_one():
    generator, f, s = coin(900, 3)
    decided = generator.integers(3, size=900)
    classes, binary = cfreg.audit(decided, f=f, s=s, favourable=1), cfreg.audit(decided == 1, f=f, s=s)
    assert classes.by_group == binary.by_group and classes.plug_in == pytest.approx(
        cfreg.metrics.delta_cf(decided, f=f, s=s)
    )


def test_a_regression_has_ratios_only_if_no_output_is_negative():
    generator, f, s = coin(2_000, 4)
    pay = (10 + f) * (1 - 0.3 * s) + generator.normal(0, 0.5, 2_000)
    positive, signed = (cfreg.audit(outputs, f=f, s=s, target="mean", reference=0) for outputs in (pay, pay - 10))
    assert positive.by_group[1]["ratio"] == pytest.approx(0.7, abs=0.005) and signed.by_group[1]["ratio"] is None
    assert positive.check(min_ratio=0.8).outcome == "fail"
    with pytest.raises(ValueError, match="negative"):
        signed.check(min_ratio=0.8)


def test_a_ratio_over_a_rate_of_zero_has_a_lower_end_only():
    b = groups(cfreg.audit(**counted((0, "a", 0, 300), (0, "b", 50, 100))))["b"]
    assert b["ratio"] is None and 20 < b["ratio_interval"][0] < 50 and b["ratio_interval"][1] == np.inf


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "c"}, r"reference is 'c', which does not occur in s. The labels that do: 'a', 'b'\."),
        ({"favourable": "1"}, r"favourable is '1', which does not occur in y_pred. The labels that do: 0, 1\."),
        ({"favourable": 1, "target": "mean"}, "favourable names a decision"),
        ({"scores": [0.1] * 4}, "need y"),
        ({"scores": np.ones((4, 2)), "y": [0, 1, 0, 1]}, "scores must be one number per row, but has 2 columns"),
        ({"cluster": [1, 2, 3]}, "cluster has 3 rows"),
        ({"cluster": [1, 2, None, 3]}, "cluster has 1 missing"),
        ({"cluster": np.ones((4, 2))}, "cluster must be one id per row"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        cfreg.audit([0, 1, 1, 0], f=None, s=list("abab"), **options)


def test_true_positive_rates_stand_beside_a_small_delta_eo():
    y, s = np.arange(10_000) % 50 == 0, np.arange(10_000) // 5_000
    audit = cfreg.audit(y & (np.arange(10_000) // 50 % 10 < np.where(s, 3, 9)), f=None, s=s, y=y)
    assert audit.delta_eo == pytest.approx(0.012) and "0.900 (" in str(audit) and "0.300 (" in str(audit)
    for record, hits in zip(audit.by_group, (90, 30), strict=True):
        assert (record["tpr"], record["fpr"]) == pytest.approx((hits / 100, 0))
        assert record["tpr_interval"] == pytest.approx(stats.binomtest(hits, 100).proportion_ci(), abs=0.015)
        assert record["fpr_interval"] == pytest.approx(stats.binomtest(0, 4_900).proportion_ci(), abs=1e-4)


def test_a_group_without_positives_has_no_true_positive_rate():
    y, s = np.r_[np.arange(500) % 2, np.zeros(500)], np.repeat(["a", "b"], 500)
    audit = cfreg.audit(y, f=None, s=s, y=y)
    assert [(r["tpr"], r["fpr"]) for r in audit.by_group] == [(1, 0), (None, 0)]
    assert "the true positive rate does not exist, and ΔEO leaves it out, for: b." in str(audit)


@pytest.mark.slow
@pytest.mark.parametrize("favourable", [1, 0])
def test_scores_add_each_groups_auc_and_calibration_error(favourable):
    generator, f, s = coin(20_000, 3)
    chance, weight = generator.uniform(0.1, 0.7, 20_000), generator.uniform(1, 3, 20_000)
    y, scores = generator.random(20_000) < chance, chance + 0.2 * s
    rows = {"f": f, "s": s, "y": y, "sample_weight": weight, "favourable": favourable}
    audit, logits = (cfreg.audit(scores > 0.5, scores=given, **rows) for given in (scores, 9 * scores - 4))
    for group, (record, other) in enumerate(zip(audit.by_group, logits.by_group, strict=True)):
        own, deserving = s == group, (s == group) & (y == favourable)
        assert (
            record["auc"]
            == other["auc"]
            == pytest.approx(roc_auc_score(y[own], scores[own], sample_weight=weight[own]))
        )
        assert (
            record["calibration_error"] == pytest.approx(0.2 * group, abs=0.02) and other["calibration_error"] is None
        )
        assert record["tpr"] == pytest.approx(np.average((scores > 0.5) == favourable, weights=weight * deserving))


@pytest.mark.parametrize("kind", ["categorical", pytest.param("continuous", marks=pytest.mark.slow)])
def test_copies_of_a_row_in_one_cluster_are_no_more_evidence(kind):
    generator, level, s = coin(600, 4)
    f = level if kind == "categorical" else generator.random(600)
    rows = {"y_pred": generator.random(600) < 0.3 + 0.2 * s, "f": f, "s": s, "y": generator.random(600) < 0.5}
    copies = {name: np.repeat(column, 8) for name, column in rows.items()}

    def widths(**rows):
        audit = cfreg.audit(**rows, reference=0)
        intervals = [audit.by_group[1][f"{key}_interval"] for key in ("difference", "ratio", "tpr")]
        return np.ptp([audit.interval, *intervals], axis=1)

    once = widths(**rows)
    assert widths(**copies, cluster=np.arange(4_800) // 8) == pytest.approx(once, rel=0.1 if f is level else 0.35)
    if f is level:
        assert widths(**copies)[3] < 0.4 * once[3]
    else:  # ties in a continuous F give the copies away
        assert widths(**copies) == pytest.approx(once, rel=0.35)


def test_clusters_that_span_strata_widen_the_intervals():
    generator, _, s = coin(500, 1)
    decided = generator.random(500) < 0.3 + 0.2 * s
    once = cfreg.audit(decided, f=None, s=s)
    spread = cfreg.audit(
        np.tile(decided, 8), f=np.arange(4_000) // 500, s=np.tile(s, 8), cluster=np.arange(4_000) % 500
    )
    assert spread.clusters == 500 and spread.interval == pytest.approx(once.interval, abs=0.01)
    for ours, theirs in zip(spread.by_group, once.by_group, strict=True):
        assert ours["difference_interval"] == pytest.approx(theirs["difference_interval"], abs=0.003)


def test_clusters_in_which_one_groups_gain_is_the_others_loss_widen_the_difference():
    wins = np.random.default_rng(0).random(1_000) < 0.5
    audit = cfreg.audit(np.r_[wins, ~wins], f=None, s=np.arange(2_000) // 1_000, cluster=np.arange(2_000) % 1_000)
    assert np.ptp(audit.by_group[1]["difference_interval"]) / 2 == pytest.approx(1.96 / np.sqrt(1_000), rel=0.03)


def test_the_order_of_rows_and_the_ids_of_clusters_change_nothing():
    rows = populations.strata(0, 0.1, rows=800, count=4, repeats=4, moving=True).arguments
    order = np.random.default_rng(0).permutation(800)
    other = {name: rows[name][order] for name in ("y_pred", "f", "s")} | {
        "cluster": (-rows["cluster"][order]).astype(str)
    }
    first, second = cfreg.audit(**rows), cfreg.audit(**other)
    assert (first.gap, *first.interval, first.p_value) == pytest.approx((second.gap, *second.interval, second.p_value))
    alone = cfreg.audit(**rows | {"cluster": np.arange(800)})
    assert alone.to_dict() == cfreg.audit(**rows | {"cluster": None}).to_dict()
