"""Tables on which a careless audit or repair would pass a model that is unfair, or fail one that is fair."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import cfreg
from benchmarks import populations
from cfreg.auditing import engines
from cfreg.repairing import constants


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(constants, "STEPS", 20)


def people(rows=8_000, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 3))
    logit = 1.5 * x[:, 0]
    return logit, x, generator.logistic(logit) > 0, {"f": generator.integers(3, size=rows), "s": x[:, 2] > 0}


@pytest.mark.parametrize(("coded", "good"), [([0, 1], 0), ([False, True], False), ([1, 2], 1), ([-1.0, 1.0], -1)])
def test_a_ratio_must_hold_for_either_decision_unless_one_is_named(coded, good):
    rows = populations.denials(0).arguments
    rows["y_pred"] = np.array(coded)[rows["y_pred"]]
    unnamed = cfreg.audit(**rows).check(min_ratio=0.8)
    assert (unnamed.outcome, unnamed.rows_needed) == ("undecided", None) and f"favourable={good}" in unnamed.reasons[0]
    for label, outcome in ((coded[0], "fail"), (coded[1], "pass")):
        check = cfreg.audit(**rows, favourable=label).check(min_ratio=0.8)
        assert check.outcome == outcome and f"the decision {str(label).removesuffix('.0')}." in check.reasons[0]
    assert "too" in cfreg.audit(**rows).check(min_ratio=0.6).reasons[0] and cfreg.audit(**rows).check(min_ratio=0.6)


def test_labels_and_cutoffs_need_both_ratios_too():
    rows = populations.denials(0).arguments
    denied = rows.pop("y_pred")
    for outcome, target in ((np.c_[denied, denied], "labels"), (denied + 0.5, "score")):
        assert cfreg.audit(outcome, **rows, target=target).check(min_ratio=0.8).outcome == "undecided"
        assert cfreg.audit(outcome, **rows, target=target, favourable=1).check(min_ratio=0.8)


def test_a_repair_certifies_no_ratio_of_denials(hasty):
    rows = populations.denials(0).arguments
    scores, x = 4.0 * rows.pop("y_pred") - 2, np.random.default_rng(0).normal(size=20_000)
    assert cfreg.repair(scores, x, **rows, min_ratio=0.8, favourable=1).certified
    fixed = cfreg.repair(scores, x, **rows, min_ratio=0.8)
    assert not fixed.certified and "favourable=0" in fixed.summary


@pytest.mark.parametrize("groups", [(0.6, 0.2, 0.2), (0.1, 0.5, 0.4)])
@pytest.mark.parametrize("kind", ["categorical", "continuous", "probable"])
def test_each_pair_of_groups_needs_its_own_coverage(groups, kind):
    rows = populations.enclave(0, 8_000, groups).arguments | {"reference": 0}
    if kind == "continuous":
        rows |= {"f": rows["f"] + np.random.default_rng(1).random(8_000), "categorical": None}
    if kind == "probable":
        rows["s"] = cfreg.Probabilities({group: 1.0 * (rows["s"] == group) for group in range(3)})
    found = cfreg.audit(**rows)
    check = found.check(max_gap=0.5)
    assert (check.outcome, check.rows_needed) == ("undecided", None) and "1 with 0" in check.reasons[0]
    assert found.by_group[1]["coverage"] == pytest.approx(0.1, abs=0.03)
    assert "of 1 against 0" in str(passed := found.check(max_gap=0.5, min_coverage=0)) or "2 against 0" in str(passed)


def test_strata_that_a_rare_group_misses_by_chance_do_not_count_against_it():
    generator = np.random.default_rng(0)
    f, s = generator.integers(1_000, size=30_000), generator.choice(3, 30_000, p=[0.6, 0.37, 0.03])
    check = cfreg.audit(generator.random(30_000) < 0.7, f=f, s=s, categorical=True, favourable=1).check(min_ratio=0.8)
    assert check and "none of the rows uncompared, and 4" in check.reasons[-1]


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ({"gap": 0.2, "rows": 20_000, "count": 500}, {}),
        ({"gap": 0.2, "rows": 20_000, "count": 500}, {"continuous": True}),
        ({"gap": 0.15, "rows": 20_000, "count": 100, "step": 1}, {}),
        ({"gap": 0.15, "rows": 20_000, "count": 100, "step": 0.37}, {}),
        ({"gap": 0.05, "rows": 5_000, "count": 1_000}, {}),
    ],
)
def test_codes_held_as_floats_give_the_audit_of_codes(layout, options):
    rows = populations.postcodes(0, **layout).arguments
    found, exact = cfreg.audit(**rows, **options), cfreg.audit(**rows, categorical=True)
    assert (found.gap, found.interval) == (exact.gap, exact.interval) and "read as categories" in found.summary


def test_an_honest_credit_score_passes_and_the_pass_says_what_it_assumes():
    rows = populations.credit(0).arguments
    for outcome in (rows["y_pred"], rows["f"] > 650):
        found = cfreg.audit(**rows | {"y_pred": outcome})
        check = found.check(max_gap=0.08)
        assert check and found.continuous == ["f"] and not found.notes and "vary smoothly" in check.reasons[-1]


def test_rows_repeated_by_a_join_count_once():
    rows = populations.joined(0, 0, 600).arguments
    person = np.unique(rows["f"], axis=0, return_inverse=True)[1]
    found, told = cfreg.audit(**rows), cfreg.audit(**rows, cluster=person)
    assert found.interval[0] == 0 and found.interval == pytest.approx(told.interval, abs=0.03)
    assert found.clusters == 600 and "copies of one person" in found.summary and not told.notes


def test_a_value_that_many_people_share_is_no_copy():
    _, x, y, rest = people(3_000)
    assert cfreg.audit(y, f=np.maximum(x[:, 1], 0), s=rest["s"]).clusters is None


@pytest.mark.parametrize("certify", [0.5, np.arange(6_000) % 8 == 0])
def test_a_repair_does_not_certify_on_copies_of_its_fitting_rows(hasty, certify):
    logit, x, _, rest = people(1_500)
    rows = np.repeat(np.arange(1_500), 4)
    fixed = cfreg.repair(logit[rows], x[rows], f=x[rows, 1], s=rest["s"][rows], max_gap=0.3, certify=certify)
    assert fixed._record.fitting_rows == 3_000 and (fixed.after.clusters or fixed.after.rows) == 750


@pytest.mark.parametrize("target", ["decision", "score", "labels", "mean"])
def test_outcomes_that_are_all_alike_are_no_evidence(target):
    _, _, y, rest = people()
    outcome = np.c_[y, y & False] if target == "labels" else np.arange(8_000) < 3 * (target == "decision")
    check = cfreg.audit(1 * outcome, **rest, target=target).check(max_gap=0.1)
    assert (check.outcome, check.rows_needed) == ("undecided", None) and "all alike" in check.reasons[0]


def test_an_integer_score_given_as_decisions_is_named():
    logit, _, _, rest = people()
    for measure in (cfreg.audit, cfreg.metrics.delta_cf):
        with pytest.raises(ValueError, match='target="score"'):
            measure((300 + 550 * expit(logit)).astype(int), **rest)
    assert 'target="score"' in str(cfreg.audit((10 * expit(logit)).astype(int), **rest).check(max_gap=0.5))


@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.2])
def test_a_repair_refuses_scores_that_are_no_logits(threshold):
    logit, x, _, rest = people()
    for scores in (300 + 550 * expit(logit), 100 * expit(logit), np.log(expit(logit))):
        with pytest.raises(ValueError, match=r"threshold=.*from_logits"):
            cfreg.repair(scores, x, **rest, max_gap=0.1, threshold=threshold)


def test_a_rare_event_needs_only_its_threshold(hasty):
    logit, x, _, rest = people()
    logit = logit - logit.max() - 0.01
    with pytest.raises(ValueError, match="rare event"):
        cfreg.repair(logit, x, **rest, max_gap=0.1)
    assert cfreg.repair(logit, x, **rest, max_gap=0.1, threshold=0.01).certified


@pytest.mark.parametrize("model", [RandomForestClassifier(30, random_state=0), DecisionTreeClassifier()], ids=repr)
def test_a_model_that_has_seen_the_rows_earns_no_certificate(hasty, model):
    _, x, y, rest = people(4_000)
    for seen, trained in ((True, (x, y)), (False, people(4_000, 1)[1:3])):
        scores = model.fit(*trained).predict_proba(x)[:, 1]
        fixed = cfreg.repair(scores, x, **rest, y=y, max_gap=0.2, from_logits=False)
        check = cfreg.audit(scores > 0.5, **rest, y=y, scores=scores).check(max_gap=0.2)
        assert fixed.certified == bool(check) == (not seen)
        assert ("seen these rows" in fixed.summary) == ("seen these rows" in str(check)) == seen


@pytest.mark.parametrize("blank", ["", " "])
def test_a_blank_decision_is_not_a_denial(blank):
    logit, _, _, given = people()
    with pytest.raises(ValueError, match="y_pred is blank"):
        cfreg.audit(np.array(["no", blank, "yes"])[np.digitize(logit, [0, 1])], **given, favourable="yes")


def test_a_gap_is_not_closed_by_refusing_nearly_everyone():
    logit, x, _, given = people()
    scores = logit + 1.5 * given["s"] - 0.75
    fixed = cfreg.repair(scores, x[:, 1], **given, max_gap=0.1)
    assert fixed.decide(scores, x[:, 1]).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("classes", [False, True])
def test_a_rare_group_in_thin_strata_cannot_hide_in_the_gap(classes):
    generator = np.random.default_rng(0)
    f, s = generator.integers(500, size=60_000), generator.choice(["A", "B"], 60_000)
    made, s[:40] = generator.choice(3, 60_000, p=[0.6, 0.3, 0.1]), "C"
    made[:40] = np.maximum(made[:40], 1)
    found = cfreg.audit(made if classes else made == 0, f=f, s=s, categorical=True)
    check = found.check(max_gap=0.3)
    assert found.interval[1] < 0.3 and (check.outcome, check.rows_needed) == ("undecided", None)
    assert "C differ by" in check.reasons[0] or "C and" in check.reasons[0]


def test_rare_groups_do_not_hide_a_plain_fail():
    sizes, approved = np.array([9_000, 1_500, 1_200, 45, 90]), np.array([8_100, 1_170, 1_130, 35, 77])
    rows = {"f": None, "s": list("abcde") * 2, "count": np.r_[approved, sizes - approved]}
    for seed in range(6):
        found = cfreg.audit([1] * 5 + [0] * 5, **rows, seed=seed)
        assert found.check(max_gap=0.05).outcome == "fail" and 0.11 < found.interval[0] < found.gap < 0.17


def test_clusters_of_uneven_size_count_as_fewer():
    _, _, y, rest = people()
    check = cfreg.audit(y, **rest, cluster=np.maximum(np.arange(8_000), 2_400)).check(max_gap=0.5)
    assert check.outcome == "undecided" and "False (11) and True (1" in check.reasons[0]
    draws = [populations.uneven(seed) for seed in range(20)]
    assert sum(bool(cfreg.audit(**draw.arguments).check(max_gap=draw.gap)) for draw in draws) <= 2


@pytest.mark.parametrize("option", ["cluster", "sample_weight"])
def test_a_sample_that_lacks_the_tables_largest_cluster_cannot_pass(monkeypatch, option):
    monkeypatch.setattr(engines, "MAX_SAMPLE", 4_000)
    logit, _, _, rest = people(40_000)
    table = pd.DataFrame(rest | {"z": logit, "cluster": np.maximum(np.arange(40_000), 5_000)})
    table["sample_weight"] = np.where(table.index, 1, 5_000)
    check = cfreg.audit("z", f="f", s="s", data=table, target="score", **{option: option}).check(max_gap=0.5)
    assert check.outcome == "undecided" and "The sample leaves out one" in check.reasons[0]


def test_the_outcome_among_the_fair_variables_is_refused():
    logit, _, y, rest = people()
    for made, f, target in ((y, np.where(y, "yes", "no"), "decision"), (logit, logit, "score")):
        with pytest.raises(ValueError, match=r"f\['copy'\] is the outcome"):
            cfreg.audit(made, f={"grade": rest["f"], "copy": f}, s=rest["s"], target=target)
    assert cfreg.audit(y, f=y, s=rest["s"], y=y).gap == 0  # a perfect model, under equalized odds


def test_round_amounts_are_no_codes():
    generator = np.random.default_rng(0)
    amount = np.round(np.exp(9 + 0.6 * generator.normal(size=6_000)), -2)
    found = cfreg.audit(generator.random(6_000) < 0.5, f=amount, s=generator.integers(2, size=6_000))
    assert found.continuous == ["f"] and found.check(max_gap=0.08)


def test_probabilities_are_not_corrected_as_logits_of_a_score():
    logit, x, _, rest = people()
    with pytest.raises(ValueError, match="from_logits=False"):
        cfreg.repair(expit(logit), x, **rest, max_gap=0.1, target="score")


@pytest.mark.parametrize("target", ["decision", "labels", "score", "mean"])
@pytest.mark.parametrize("table", [False, True])
def test_a_missing_truth_leaves_the_row_out_of_the_errors_alone(target, table):
    logit, x, y, rest = people(2_000)
    made, truth = (logit, logit + x[:, 1]) if target == "mean" else (logit if target == "score" else 1 * (logit > 0), y)
    rows = pd.DataFrame(rest | {"y_pred": made, "y": pd.Series(1.0 * truth).mask(x[:, 1] > 0.5)})

    def audit(rows):
        given = {name: name if table else rows[name] for name in rows}
        return cfreg.audit(**given, data=rows if table else None, target=target)

    found, everyone, labelled = audit(rows), audit(rows.drop(columns="y")), audit(rows.dropna())
    assert (found.rows, found.plug_in) == (2_000, pytest.approx(everyone.plug_in))
    keys = {"mean": ["rmse"], "score": ["auc"]}.get(target, ["tpr", "fpr"])
    for ours, theirs in zip(found.by_group, labelled.by_group, strict=True):
        assert [ours[key] for key in keys] == pytest.approx([theirs[key] for key in keys])
    assert (found.accuracy, found.rmse) == pytest.approx((labelled.accuracy, labelled.rmse))


@pytest.mark.parametrize(
    "held", [lambda d: d, lambda d: d.dt.date, lambda d: d.dt.tz_localize("UTC"), lambda d: d - d.min()]
)
def test_a_date_in_f_is_a_quantity(held):
    _, x, y, rest = people(1_000)
    days = pd.Series(np.floor(500 * x[:, 0])).mask(x[:, 1] > 1)
    found = cfreg.audit(y, f=held(pd.Timestamp("2024") + pd.to_timedelta(days, "D")), s=rest["s"])
    assert found.interval == cfreg.audit(y, f=days, s=rest["s"], continuous=True).interval and len(found.strata) < 13


def test_a_column_of_f_that_is_wholly_missing_is_refused():
    _, _, y, rest = people(100)
    with pytest.raises(ValueError, match=r"f\['grade'\] is missing in every row"):
        cfreg.audit(y, f={"grade": [None] * 100}, s=rest["s"])


@pytest.mark.parametrize("role", ["y_pred", "f", "s", "cluster", "y"])
def test_one_long_cell_costs_no_more_than_its_own_text(role):
    generator, peaks, found = np.random.default_rng(0), [], []
    columns = {name: pd.Series(generator.choice(["a", "b"], 5_000)) for name in ("y_pred", "f", "s", "y")}
    columns["cluster"] = pd.Series(np.arange(5_000) // 2).astype(str)
    for length in (2, 2_000):
        given = columns | {role: columns[role].mask(columns[role].index == 0, "c" * length)}
        tracemalloc.start()
        found.append(cfreg.audit(**given).plug_in)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert found[0] == found[1] and peaks[1] < peaks[0] + 5_000 * 2_000 // 2


@pytest.mark.parametrize("column", ["rate", "reason", "copy"])
def test_a_column_that_gives_the_decision_away_by_its_gaps_is_refused(column):
    random = np.random.default_rng(0)
    t = pd.DataFrame({"s": random.integers(2, size=4_000), "u": random.random(4_000)})
    t["ok"] = 1 * (random.random(4_000) < 0.3 + 0.4 * t.s)
    t["rate"], t["reason"] = t.u.mask((t.ok == 0) | (t.index < 8)), (t.u > 0.5).astype(str).mask(t.ok == 1)
    t["copy"] = t.ok.mask(t.index < 8)
    with pytest.raises(ValueError, match=f"{column}.* the outcome that is being audited"):
        cfreg.audit("ok", f=column, s="s", data=t)


def test_a_pair_among_uneven_clusters_is_no_surer_than_the_gap():
    found = cfreg.audit(**populations.uneven(0).arguments | {"f": None}, favourable=True)
    (other,) = (record for record in found.by_group if record["group"] != found.reference)
    assert found.interval[1] <= np.abs(other["difference_interval"]).max() < 1.1 * found.interval[1]
