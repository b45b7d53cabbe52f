"""Pass, fail or undecided."""

import json

import numpy as np
import pytest

import cfreg
from benchmarks.suites.planning import fair_rows, uneven_rows
from cfreg.auditing.auditor import Auditor
from cfreg.auditing.check import Limits
from cfreg.auditing.estimators.learners import Features
from cfreg.data import Declared, Reading, read
from tests.auditing.test_audit import coin
from tests.auditing.test_groups import counted, groups

LIMITS = {"max_gap": 0.05, "min_ratio": 0.8}


@pytest.mark.parametrize(
    ("accepted", "rows", "by_gap", "by_ratio"),
    [
        (0.5, 4_000, "pass", "pass"),
        (0.5, 60, "undecided", "undecided"),
        (0.46, 4_000, "undecided", "pass"),
        (0.41, 4_000, "fail", "undecided"),
        (0.35, 4_000, "fail", "fail"),
        (0.7, 4_000, "fail", "fail"),
    ],
)
def test_each_limit_and_both(accepted, rows, by_gap, by_ratio):
    audit = cfreg.audit(**counted((0, "a", rows / 2, rows), (0, "b", round(accepted * rows), rows)))
    assert (audit.check(max_gap=0.05).outcome, audit.check(min_ratio=0.8).outcome) == (by_gap, by_ratio)
    both = audit.check(**LIMITS)
    assert both.outcome == min(by_gap, by_ratio, key=["fail", "undecided", "pass"].index)
    assert bool(both) == (both.outcome == "pass") and str(both).lower().startswith(both.outcome)
    assert (both.rows_needed is None) == (both.outcome == "fail")
    assert json.loads(json.dumps(both.to_dict()))["limits"] == LIMITS | {"min_coverage": 0.8}


def test_the_verdict_turns_exactly_at_the_intervals_ends():
    audit = cfreg.audit(**counted((0, "a", 500, 1_000), (0, "b", 360, 900)))
    for ends, option, verdicts in (
        (audit.interval, "max_gap", ["fail", "undecided", "undecided", "pass"]),
        (audit.by_group[1]["ratio_interval"], "min_ratio", ["pass", "undecided", "undecided", "fail"]),
    ):
        assert [audit.check(**{option: end + step}).outcome for end in ends for step in (-1e-6, 1e-6)] == verdicts


@pytest.mark.parametrize("reference", "abc")
def test_the_ratio_is_that_of_the_worst_pair_whatever_the_reference(reference):
    rows = counted((0, "a", 5_000, 10_000), (0, "b", 3_480, 8_000), (0, "c", 4_640, 8_000))
    check = cfreg.audit(**rows, reference=reference).check(min_ratio=0.8)
    assert check.outcome == "fail" and "ratio of b to c is 0.750" in check.reasons[0]


def test_a_group_that_fails_is_not_listed_again_against_every_other():
    rows = counted((0, "a", 2_500, 5_000), (0, "b", 600, 2_000), (0, "c", 85, 200))
    reasons = cfreg.audit(**rows).check(min_ratio=0.7).reasons
    assert len(reasons) == 1 and "b to a is 0.600" in reasons[0]


def test_failing_allows_for_the_number_of_groups():
    pair = (0, "a", 500, 1_000), (0, "b", 350, 1_000)
    assert cfreg.audit(**counted(*pair)).check(min_ratio=0.8).outcome == "fail"
    check = cfreg.audit(**counted(*pair, *((0, name, 430, 900) for name in "cdefghi"))).check(min_ratio=0.8)
    assert check.outcome == "undecided" and any(
        "b to a is 0.700" in r and "number of pairs" in r for r in check.reasons
    )


@pytest.mark.parametrize("continuous", [False, True])
def test_nine_people_all_refused_are_named_and_nothing_passes(continuous):
    generator, level, s = coin(3_000, 2)
    s, f = np.where(np.arange(3_000) < 9, "tiny", np.array(["a", "b"])[s]), generator.random(3_000)
    audit = cfreg.audit((f > 0.2) & (s != "tiny"), f=f if continuous else level, s=s)
    assert "Too small to decide" in audit.summary and "tiny (9)" in audit.summary and groups(audit)["tiny"]["rate"] == 0
    assert not audit.check(max_gap=1, min_coverage=0) and not audit.check(min_ratio=1e-9, min_coverage=0)
    assert audit.check(min_ratio=0.8).outcome == ("undecided" if continuous else "fail")


def test_a_group_of_few_clusters_is_too_small():
    rows = counted((0, "a", 500, 1_000), (0, "b", 100, 200))
    assert cfreg.audit(**rows).check(max_gap=0.9)
    check = cfreg.audit(**rows, cluster=np.arange(1_200) // 8).check(max_gap=0.9)
    assert check.outcome == "undecided" and "b (25)" in check.reasons[0] and 1_440 < check.rows_needed < 2_000


@pytest.mark.parametrize("continuous", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_group_that_is_never_compared_is_named_and_no_rows_can_help(continuous):
    generator, f, s = coin(4_000, 10)
    s = np.where(f == 0, "apart", np.array(["a", "b"])[s])
    audit = cfreg.audit((generator.random(4_000) < 0.5) & (f > 0), f=f, s=s, continuous=continuous)
    apart, check = groups(audit)["apart"], audit.check(max_gap=0.5, min_coverage=0)
    assert "sharing no F with another group: apart." in audit.summary and "groups that were compared" in audit.summary
    assert (apart["coverage"], apart["rate"], apart["difference"], apart["ratio_interval"]) == (0, 0, None, None)
    assert (check.outcome, check.rows_needed) == ("undecided", None)


def test_every_group_needs_its_own_coverage():
    audit = cfreg.audit(**counted((0, "a", 2_500, 5_000), (0, "b", 150, 300), (1, "b", 0, 200)))
    assert audit.coverage > 0.95 and "b (60.0%)" in audit.summary
    assert not audit.check(max_gap=0.2) and audit.check(max_gap=0.2, min_coverage=0.6)


def test_a_group_that_meets_others_but_not_the_reference_is_named():
    audit = cfreg.audit(**counted((0, "a", 900, 1_800), (0, "b", 250, 500), (1, "b", 250, 500), (1, "c", 250, 500)))
    assert "no F with the reference, a: c." in audit.summary and audit.check(max_gap=0.5).outcome == "undecided"


@pytest.mark.parametrize("s", [np.arange(400) % 2, np.zeros(400)])
def test_nobody_to_compare_is_undecided(s):
    check = cfreg.audit(np.arange(400) % 3 == 0, f=np.arange(400) % 2, s=s).check(**LIMITS, min_coverage=0)
    assert (check.outcome, check.rows_needed, len(check.reasons)) == ("undecided", None, 1)


def test_accepting_nobody_does_not_pass():
    audit = cfreg.audit(**counted((0, "a", 0, 5_000), (0, "b", 0, 5_000)))
    assert {audit.check(max_gap=0.05).outcome, audit.check(min_ratio=0.8).outcome} == {"undecided"}


@pytest.mark.parametrize("limit", [{"max_gap": 0.05}, {"min_ratio": 0.8}])
def test_the_rows_needed_are_the_textbook_sample_size(limit):
    rows = counted((0, "a", 100, 200), (0, "b", 100, 200))
    # Both ends must clear the limit, each nine times in ten.
    needed = 2 * (1.96 + 1.28) ** 2 * (0.5 / 0.05**2 if "max_gap" in limit else 0.25 * 1.64 / 0.1**2)
    assert cfreg.audit(**rows, favourable=True).check(**limit).rows_needed == pytest.approx(needed, rel=0.1)


def test_an_estimate_near_the_limit_needs_more_rows_and_one_beyond_it_none():
    audits = [cfreg.audit(**counted((0, "a", 1_000, 2_000), (0, "b", b, 2_000))) for b in (950, 920, 890)]
    checks = [audit.check(max_gap=0.05) for audit in audits]
    assert {check.outcome for check in checks} == {"undecided"}
    assert 4_000 < 4 * checks[0].rows_needed < checks[1].rows_needed and checks[2].rows_needed is None


@pytest.mark.parametrize(("gap", "truth"), [(0, 125_000), (0.03, 350_000)])
def test_rows_that_cannot_tell_a_small_gap_from_none_plan_within_a_factor_of_two_for_either(gap, truth):
    audits = [cfreg.audit(**uneven_rows(seed, 50_000, (0.78, 0.09, 0.06, 0.07), 24, gap)) for seed in range(3)]
    assert truth / 2 < np.median([audit.check(max_gap=0.05).rows_needed for audit in audits]) < 2 * truth


@pytest.mark.slow
def test_a_fair_model_passes_with_the_rows_that_it_was_told():
    def checks(rows):
        return [cfreg.audit(**fair_rows(seed, rows, (2 / 3, 1 / 3))).check(**LIMITS) for seed in range(12)]

    needed = int(np.median([check.rows_needed or np.inf for check in checks(2_000)]))
    assert sum(map(bool, checks(needed // 2))) <= 7 and sum(map(bool, checks(2 * needed))) >= 11


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({}, "needs a limit"),
        ({"min_coverage": 0.5}, "needs a limit"),
        ({"max_gap": 5}, "For 5 points pass 0.05"),
        ({"max_gap": float("nan")}, "max_gap must be a positive number"),
        ({"max_gap": "0.05"}, "but is '0.05'"),
        ({"max_gap": 0.05, "min_coverage": 80}, "min_coverage must be a share"),
        ({"min_ratio": 80}, "min_ratio must be between 0 and 1"),
        ({"min_ratio": 0.8}, r"pass favourable= to the audit, one of \['approve', 'deny'\]"),
    ],
)
def test_bad_limits_are_refused(limits, message):
    with pytest.raises(ValueError, match=message):
        cfreg.audit(["approve", "deny"] * 50, f=None, s=np.arange(100) // 50).check(**limits)


@pytest.mark.parametrize("continuous", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_one_auditor_judges_many_outcomes_at_any_confidence(continuous, monkeypatch):
    generator, f, s = coin(1_500, 4)
    luck = generator.random(1_500)
    decisions = [luck < 0.4 + gap * s for gap in (0.0, 0.3)]
    whole = Auditor(Reading.of({"y_pred": decisions[0], "f": f, "s": s}, Declared(None, continuous)), "decision", 0)
    fair, unfair = (whole.decided(read({"y_pred": d}).columns["y_pred"]) for d in decisions)
    auditor = whole.attributes[""]
    audit = cfreg.audit(decisions[0], f=f, s=s, continuous=continuous)
    assert auditor.judge(unfair).check(Limits(0.15)).outcome == "fail"

    monkeypatch.delattr(Features, "propensity")  # it is not learnt again, and no test is run
    monkeypatch.delattr("cfreg.auditing.estimators.categorical.significance")
    judge = auditor.judge(fair)
    assert judge.bounds.gap.interval(0.95)[1] == audit.interval[1]
    limits = Limits(audit.interval[1] + 1e-6)
    assert [judge.check(limits, confidence).outcome for confidence in (0.95, 0.975)] == ["pass", "undecided"]
