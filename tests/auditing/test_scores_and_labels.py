"""Scores at every cut-off, and several labels."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import cfreg
from cfreg import metrics
from cfreg.auditing.auditor import Auditor
from cfreg.data import Declared, Reading
from tests.auditing.test_audit import coin
from tests.auditing.test_report import written

generator, F, S = coin(3_000, 3)
SPREAD = generator.normal(size=3_000) * (1 + S)  # fair at the median alone
LABELS = pd.DataFrame(
    {
        "spam": generator.random(3_000) < 0.5,
        "<b>toxic</b>": generator.random(3_000) < 0.2 + 0.2 * S,
        "threat": generator.random(3_000) < 0.06 - 0.05 * S,
    }
)


@pytest.fixture(scope="module")
def scored():
    return cfreg.audit(SPREAD, f=F, s=S, target="score", y=SPREAD + F > 1, reference=0)


@pytest.fixture(scope="module")
def labelled():
    return cfreg.audit(LABELS, f=F, s=S, target="labels", reference=0)


def test_a_score_that_is_fair_at_the_median_alone_is_caught(scored):
    cutoffs, rates, gaps, band = (
        np.array([record[key] for record in scored.by_cutoff]) for key in ("cutoff", "rate", "gap", "interval")
    )
    truth = np.abs(stats.norm.cdf(cutoffs) - stats.norm.cdf(cutoffs / 2))
    assert rates == pytest.approx(np.arange(19, 0, -1) / 20) == [(cutoff < SPREAD).mean() for cutoff in cutoffs]
    assert (band[:, 0] <= truth).all() and (truth <= band[:, 1]).all() and band[9, 1] < 0.09
    assert (scored.gap, scored.interval, scored.worst) == (gaps.max(), tuple(band.max(0)), cutoffs[gaps.argmax()])
    assert scored.gap == pytest.approx(truth.max(), abs=0.03) and scored.p_value < 0.001
    assert scored.plug_in == pytest.approx(metrics.delta_cf(SPREAD, f=F, s=S, target="score"))
    assert scored.delta_dp == pytest.approx(metrics.delta_dp(SPREAD, s=S, target="score"))
    assert scored.check(max_gap=0.1).outcome == "fail" and scored.check(max_gap=0.25) and not scored.by_label
    assert json.loads(json.dumps(scored.to_dict(), allow_nan=False))["by_cutoff"][0]["cutoff"] == cutoffs[0]


def test_the_groups_and_the_strata_are_those_of_the_worst_cutoff(scored):
    y, decided = SPREAD + F > 1, scored.worst < SPREAD
    alone = cfreg.audit(decided, f=F, s=S, y=y, reference=0)
    assert [record["gap"] for record in scored.strata] == pytest.approx([record["gap"] for record in alone.strata])
    for key in ("rate", "ratio", "tpr", "fpr"):
        assert scored.by_group[1][key] == pytest.approx(alone.by_group[1][key])
    assert scored.by_group[1]["auc"] == pytest.approx(roc_auc_score(y[S == 1], SPREAD[S == 1]))
    assert scored.accuracy is None and scored.by_cutoff[9]["accuracy"] == np.mean((np.median(SPREAD) < SPREAD) == y)
    assert scored.delta_eo == pytest.approx(metrics.delta_eo(SPREAD, y=y, s=S, target="score"))


def test_the_intervals_share_the_error_rate(labelled):
    """Three labels take each interval from 1.96 standard errors to 2.39."""
    alone, among = cfreg.audit(LABELS["<b>toxic</b>"], f=F, s=S, reference=0), labelled.by_label[1]
    assert np.ptp(among["interval"]) / np.ptp(alone.interval) == pytest.approx(2.394 / 1.96, rel=0.02)
    wide, narrow = (np.ptp(groups[1]["difference_interval"]) for groups in (among["by_group"], alone.by_group))
    assert wide / narrow == pytest.approx(2.394 / 1.96, rel=0.02)


def test_each_label_has_its_own_gap_and_ratio(labelled):
    assert [record["label"] for record in labelled.by_label] == list(LABELS) and labelled.worst == "<b>toxic</b>"
    for record, truth in zip(labelled.by_label, (0, 0.2, 0.05), strict=True):
        assert record["interval"][0] <= truth <= record["interval"][1] <= truth + 0.08
        assert record["plug_in"] == pytest.approx(metrics.delta_cf(LABELS[record["label"]], f=F, s=S))
    assert labelled.check(max_gap=0.1).reasons[0].endswith("above 0.1. Labels concerned: <b>toxic</b>.")
    by_ratio = labelled.check(min_ratio=0.45)  # the rare label has the smaller gap, and the worse ratio
    assert by_ratio.outcome == "fail" and by_ratio.reasons[0].startswith("For the label threat, the ratio of 1 to 0")
    assert cfreg.audit(LABELS, f=F, s=S, target="labels", favourable=False).check(min_ratio=0.65)


def test_fair_labels_need_more_rows_than_one_does():
    fair = np.random.default_rng(1).random((3_000, 4)) < 0.4
    one, four = (cfreg.audit(fair[:, :count], f=None, s=S, target="labels").check(max_gap=0.03) for count in (1, 4))
    assert (one.outcome, four.outcome) == ("undecided", "undecided") and 1.4 * one.rows_needed < four.rows_needed


def test_true_labels_are_matched_by_name_and_text_is_one_coding():
    rows, text = {"f": None, "s": S, "target": "labels"}, LABELS.replace({True: "yes", False: "no"}).assign(never="no")
    truth = text.assign(spam=text.spam.to_numpy()[::-1]).iloc[:, ::-1]
    audit = cfreg.audit(text, y=truth, favourable="yes", **rows)
    assert [record["accuracy"] for record in audit.by_label] == [np.mean(text.spam == truth.spam), 1, 1, 1]
    assert [record["rate"] for record in audit.by_label] == pytest.approx([*LABELS.mean(), 0])
    assert audit.delta_eo == pytest.approx(metrics.delta_eo(text.spam, y=truth.spam, s=S))
    assert metrics.delta_eo(text, y=truth, s=S, target="labels") == pytest.approx(audit.delta_eo)
    with pytest.raises(ValueError, match="pass favourable="):
        cfreg.audit(text[:100], **rows | {"s": S[:100]}).check(min_ratio=0.8)


def test_a_score_counts_by_its_order_alone_and_a_low_one_may_be_favourable():
    grade, order = np.digitize(SPREAD + S, [-1, 0, 1]), np.random.default_rng(0).permutation(3_000)
    plain = cfreg.audit(grade, f=F, s=S, target="score", reference=0, y=grade + 2.0)
    other = cfreg.audit(1e-9 * np.exp(grade[order]), f=F[order], s=S[order], target="score", reference=0, favourable=0)
    assert (other.gap, *other.interval) == pytest.approx((plain.gap, *plain.interval), abs=1e-3)
    assert [record["cutoff"] for record in plain.by_cutoff] == [0, 1, 2] and plain.rmse == 2
    assert other.by_group[1]["difference"] == pytest.approx(-plain.by_group[1]["difference"])


@pytest.mark.slow
@pytest.mark.parametrize("target", ["score", "labels"])
def test_mixed_f_with_weights_and_clusters(target):
    generator, level, s = coin(600, 2)
    size = generator.normal(size=600)
    score = np.repeat(np.digitize(size + 1.5 * s + 0.3 * generator.normal(size=600), [0.75, 9]) + (size > 2), 2)
    y_pred = score if target == "score" else np.c_[score > 1, score > 0]
    f, weight = {"level": level.repeat(2), "size": size.repeat(2)}, generator.uniform(1, 2, 1_200)
    audit = cfreg.audit(y_pred, f=f, s=s.repeat(2), target=target, sample_weight=weight, cluster=np.arange(1_200) // 2)
    truth = 2 * stats.norm.cdf(0.75 / 1.09**0.5) - 1
    assert 0.35 < audit.interval[0] < truth < audit.interval[1] < 0.75 and audit.clusters == 600
    assert audit.worst == (0 if target == "score" else 1)


def test_the_quick_verdict_is_the_audits(scored):
    auditor = Auditor(Reading.of({"y_pred": SPREAD, "f": F, "s": S}, Declared(), reference=0), "score", 0)
    assert auditor.audit(brief=True).check(max_gap=0.15, min_ratio=0.5) == scored.check(max_gap=0.15, min_ratio=0.5)


def test_nobody_to_compare_leaves_every_label_undecided(tmp_path):
    audit = cfreg.audit(LABELS, f=S, s=S, target="labels")
    assert all(math.isnan(record["gap"]) for record in audit.by_label) and "cannot be estimated" in audit.summary
    assert audit.check(max_gap=0.5, min_ratio=0.1).outcome == "undecided" and "threat" in written(audit, tmp_path).text


def test_the_page_plots_every_cutoff_and_label_against_the_limit(scored, labelled, tmp_path):
    page = written(cfreg.compare(score=scored, labels=labelled), tmp_path, check=scored.check(max_gap=0.1))
    band, labels = page.plots()[1:3]
    assert "cut-off, as a percentile" in band and "<b>toxic</b>" in labels and "b" not in page.tags
    assert "all cut-offs at once. The dashed line is the limit, 0.1." in page.text
    assert "{:.3f} ({:.3f} to {:.3f})".format(scored.by_cutoff[3]["gap"], *scored.by_cutoff[3]["interval"]) in page.text
    assert f"for the worst cut-off, {scored.worst:.3g}." in scored.summary and "threat" in str(labelled)


@pytest.mark.parametrize(
    ("y_pred", "options", "message"),
    [
        (np.eye(4), {"target": "score"}, "one number per row .* but has 4 columns"),
        (list("abab"), {"target": "score"}, "but holds text"),
        ([0.1, 0.2, 0.3, np.nan], {"target": "score"}, "y_pred has 1 missing"),
        ([0.1, 0.2, 0.3, 0.4], {"target": "score", "favourable": "high"}, "The labels that do: False, True"),
        ([0.1, 0.2, 0.3, 0.4], {}, 'target="score" for every cut-off'),
        (np.ones((4, 2)), {}, 'independent labels: decide each, and pass target="labels"'),
        (np.eye(4) / 2, {"target": "labels"}, r"y_pred\[:, 0\] must be hard decisions .* Apply your thresholds"),
        ({"a": [0, 1, 0, 1], "b": [1, 2, 1, 2]}, {"target": "labels"}, r"the same two values .* holds \[0, 1, 2\]"),
        ({"a": [1] * 4, "b": ["no"] * 4}, {"target": "labels"}, "the same two values"),
        (np.eye(4), {"target": "labels", "y": [0, 1, 0, 1]}, "a column for each of y_pred's 4 labels, but has 1"),
        (np.eye(4), {"target": "labels", "sample_weight": [0] * 4}, "Nothing to compare"),
        ([1, 2, 3, 4], {"target": "score", "sample_weight": [0] * 4}, "Nothing to compare"),
    ],
)
def test_bad_input_is_refused_with_its_cause(y_pred, options, message):
    with pytest.raises(ValueError, match=message):
        cfreg.audit(y_pred, f=None, s=list("abab"), **options)
