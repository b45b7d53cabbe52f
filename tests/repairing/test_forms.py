"""Repairs that a lender can defend, and those of regressions and of several classes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import cfreg
from cfreg.metrics import delta_cf
from tests.repairing.test_repair import NEW, NEW_SCORES, NEW_X, REST, SCORES, X, people, true_gap
from tests.support import slow

GIVEN, GROUPS = {"f": REST["f"], "s": REST["s"]}, {"f": NEW["f"], "s": NEW["s"]}


def by_hand(points, x):
    """As the manual says to read the table."""
    total = np.zeros(len(x))
    for name, own in pd.DataFrame(points).groupby("column"):
        listed, missing = own[own.value.notna()], own.points[own.value.isna()].sum()
        if isinstance(listed.value.iloc[0], str):
            found = x[name].astype(object).map(dict(zip(listed.value, listed.points, strict=True))).fillna(0)
        else:
            found = np.interp(x[name], listed.value.astype(float), listed.points)
        total += np.where(x[name].isna(), missing, found.astype(float))
    return total


@pytest.mark.parametrize("threshold", [slow(0.5), 0.97])
def test_an_additive_repair_is_its_table_of_points(threshold, tmp_path):
    x, new = (table.assign(children=np.arange(len(table)) % 5) for table in (X, NEW_X[:5_000]))
    budget = {"max_gap": 0.08} if threshold == 0.5 else {"min_ratio": 0.6, "favourable": 1}
    fixed = cfreg.repair(SCORES, x, **REST, **budget, threshold=threshold, additive=True)
    new.loc[:9, "hobby"], new["children"] = "polo", new.children + (new.index < 50) / 2
    shift = fixed(NEW_SCORES[:5_000], new) - NEW_SCORES[:5_000]
    assert fixed.certified and shift.std() > 0.1 and shift == pytest.approx(by_hand(fixed.points, new), abs=1e-4)
    assert cfreg.load_repair(fixed.save(tmp_path / "repair.pt")).points == fixed.points
    page = fixed.to_html(tmp_path / "record.html").read_text(encoding="utf-8")
    assert 'alt="The points"' in page and "golf" in page and "Bad rate" in page


@pytest.mark.parametrize(("additive", "rows"), [(True, 26_000), slow(False, 26_000), slow(False, 1_500)])
def test_a_monotone_model_stays_so(additive, rows):
    """The frozen score rises with the distance, which is the very column that the gap comes from."""
    scores, x, rest = people(rows, 0)
    fixed = cfreg.repair(scores, x, **rest, max_gap=0.15, additive=additive, monotone={"distance": 1, "income": 1})
    new, grid = NEW_X[:300], np.linspace(-6, 9, 61)
    along = [fixed(NEW_SCORES[:300] + 1e-3 * at, new.assign(distance=at), strict=False) for at in grid]
    assert fixed.strength and (np.diff(along, axis=0) > 0).all()
    assert [each["against"] for each in fixed.directions] == [0, 0]
    assert true_gap(fixed) < fixed.before.gap - 0.05


@pytest.mark.parametrize(
    ("premium", "options"),
    [
        (lambda z: 400 * np.exp(z / 3), {"min_ratio": 0.93}),
        slow(lambda z: 1e-4 * z, {"max_gap": 3e-5}),
        slow(lambda z: 5_000 + 100 * z, {"max_gap": 30, "additive": True}),
    ],
    ids=["positive", "signed", "points"],
)
def test_means_are_evened_out_and_the_overall_mean_is_kept(premium, options):
    fixed = cfreg.repair(premium(SCORES), X, **GIVEN, target="mean", **options)
    before, after = premium(NEW_SCORES), pickle.loads(pickle.dumps(fixed))(premium(NEW_SCORES), NEW_X)
    limits = {name: value for name, value in options.items() if name != "additive"}
    assert fixed.certified and cfreg.audit(after, **GROUPS, target="mean").check(**limits).outcome != "fail"
    assert abs(after.mean() - before.mean()) < 0.015 * before.std() and (after.min() > 0) == (before.min() > 0)
    assert delta_cf(after, **GROUPS, target="mean") < delta_cf(before, **GROUPS, target="mean") / 3
    assert np.corrcoef(before, after)[0, 1] > 0.85
    if "additive" in options:
        assert after - before == pytest.approx(by_hand(fixed.points, NEW_X), abs=1e-2)


@pytest.mark.parametrize("options", [slow({}), {"from_logits": False, "additive": True}])
def test_three_classes(options, tmp_path):
    def classes(z):
        logits = np.column_stack([-z, 0 * z + 1, z])
        return logits if not options else softmax(logits, 1)

    fixed = cfreg.repair(classes(SCORES), X, **GIVEN, max_gap=0.08, **options)
    made = cfreg.load_repair(fixed.save(tmp_path / "repair.pt")).decide(classes(NEW_SCORES), NEW_X)
    assert fixed.certified and fixed.before.gap > 0.15 and delta_cf(made, **GROUPS) < 0.08
    assert (made == classes(NEW_SCORES).argmax(1)).mean() > 0.7 and fixed.to_html(tmp_path / "record.html")
    with pytest.raises(ValueError, match="each of 3 classes"):
        cfreg.repair(classes(SCORES), X, **GIVEN, max_gap=0.08, monotone={"income": 1}, **options)


@pytest.mark.slow
def test_a_best_effort_meets_its_budget():
    repairs = [
        cfreg.repair(z, x, **rest, max_gap=0.06, certify=0.03) for z, x, rest in map(people, [8_000] * 10, range(10))
    ]
    assert sum(true_gap(fixed) <= 0.06 for fixed in repairs) >= 8 and not any(fixed.certified for fixed in repairs)


def test_a_wrong_sign_is_named_and_points_keep_a_premium_positive(monkeypatch):
    monkeypatch.setattr("cfreg.repairing.constants.STEPS", 150)
    scores, x, rest = people(2_000, 0)
    with pytest.warns(cfreg.FairnessWarning, match=r"monotone\['income'\] is -1"):
        fixed = cfreg.repair(scores, x, **rest, max_gap=0.1, additive=True, monotone={"income": -1})
    assert fixed.directions[0]["direction"] == 1
    with pytest.raises(ValueError, match="No prediction is negative"):
        cfreg.repair(np.exp(scores / 2), x, f=rest["f"], s=rest["s"], max_gap=0.2, target="mean", additive=True)


def test_classes_are_not_misread_by_their_scale_or_their_order(monkeypatch):
    monkeypatch.setattr("cfreg.repairing.constants.STEPS", 5)
    z, x, rest = people(2_000, 0)
    logits, given = pd.DataFrame({"deny": -z, "refer": 1.0, "approve": z}), {"f": rest["f"], "s": rest["s"]}
    with pytest.raises(ValueError, match="from_logits=False"):
        cfreg.repair(softmax(logits, 1).round(3), x, **given, max_gap=0.08)
    fixed = pickle.loads(pickle.dumps(cfreg.repair(logits, x, **given, max_gap=0.08)))
    assert np.array_equal(fixed(logits, x), fixed(logits.to_numpy(), x))
    with pytest.raises(ValueError, match="repair's order"):
        fixed(logits.sort_index(axis=1), x)
