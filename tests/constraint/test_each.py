"""Several attributes, each on its own, and people whose group is unknown."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from lightgbm import LGBMClassifier
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate

import cfreg
from cfreg import Each
from cfreg.metrics import delta_cf
from tests.auditing.test_report import written
from tests.support import Regularizer, Variant, assert_same, probable, response


def people(rows, seed):
    """The score leans on a clue to each attribute. Sex is unknown for two in five."""
    generator = np.random.default_rng(seed)
    f, (male, old) = generator.integers(3, size=rows), generator.random((2, rows)) < 0.5
    x = generator.normal(size=(rows, 3)) + np.c_[0 * f, 2 * male - 1, 2 * old - 1]
    score = x @ [2, 0.6, -0.6]
    sex = np.where(generator.random(rows) < 0.6, np.where(male, "m", "w"), None)
    return x, score, generator.logistic(score) > 0, f, {"sex": sex, "age": old}


X, SCORE, Y, F, S = people(20_000, 0)
NEW_X, NEW_SCORE, _, NEW_F, NEW_S = people(50_000, 1)
KNOWN = S["sex"] != None  # noqa: E711


def two(batch, seed):
    """The second is unknown for most rows, and for all of the first batch."""
    known = np.arange(len(batch.s)) % 3 < min(seed, 1)
    return {"sex": batch.s, "age": np.where(known, batch.x[:, 3] > 0, np.nan)}


def stepped(variant, s, seeds, reg=None):
    reg = reg or variant.regularizer()
    for seed in seeds:
        batch = variant.batch(seed)
        reg(variant.z(batch), f=batch.f, s=s(two(batch, seed)))
    return reg


def test_the_penalty_is_the_sum_of_each_attributes_own(variant):
    batch = variant.batch(9)
    z, s = variant.z(batch), two(batch, 9)
    both = stepped(variant, Each, range(6))
    alone = {name: stepped(variant, lambda s, name=name: s[name], range(6)) for name in s}
    expected = sum(response(reg, z, batch.f, s[name])[1] for name, reg in alone.items())
    torch.testing.assert_close(response(both, z, batch.f, Each(s))[1], expected)
    stats, key = both.stats(), next(iter(both.stats()))
    assert [stats[f"{key}/{name}"] for name in s] == [reg.stats()[key] for reg in alone.values()]
    assert stats[key] == max(stats[f"{key}/{name}"] for name in s)


def test_resuming_is_exact_in_any_order_of_the_attributes(variant):
    (resumed := variant.regularizer()).load_state_dict(stepped(variant, Each, range(4)).state_dict())
    stepped(variant, lambda s: Each(dict(reversed(s.items()))), range(4, 8), resumed)
    assert_same(resumed, stepped(variant, Each, range(8)))


def test_validation_reports_each_attribute(variant):
    reg, batch = stepped(variant, Each, range(6)), variant.batch(9, 600)
    reg.validate(variant.z(batch), f=batch.f, s=Each(two(batch, 9)))
    found = {key: value for key, value in reg.stats().items() if key.startswith("validation")}
    assert len(found) == 3 and np.isfinite(list(found.values())).all()


def test_other_attributes_than_at_first_are_refused():
    reg, z = Regularizer(target="decision"), torch.zeros(len(F), requires_grad=True)
    reg(z, f=F, s=Each(S))
    for s in (Each({"sex": S["sex"]}), S["age"]):
        with pytest.raises(ValueError, match=r"s changed.*\['sex', 'age'\]"):
            reg(z, f=F, s=s)


def test_each_attribute_gets_its_own_copy_of_the_users_estimator():
    reg = Regularizer(target="decision", propensity=LogisticRegression()).fit(f=X[:, 1], s=Each(S))
    z = torch.tensor(SCORE[:500], requires_grad=True)
    for _ in range(3):
        reg(z, f=X[:500, 1], s=Each(S)[:500])
    copied = pickle.loads(pickle.dumps(reg))
    torch.testing.assert_close(*(response(each, z, X[:500, 1], Each(S)[:500]) for each in (reg, copied)))


def test_a_row_of_unknown_group_counts_towards_a_fixed_volume():
    reg, z = Regularizer(target="decision", positive_rate=0.2), torch.tensor(SCORE + 3 * ~KNOWN, requires_grad=True)
    for _ in range(5):
        reg(z, f=F, s=S["sex"])
    assert (z.sigmoid() > reg.threshold).double().mean() == pytest.approx(0.2, abs=0.005)
    assert not response(reg, z, F, S["sex"])[1][~KNOWN].any()


@pytest.mark.parametrize(
    "holder",
    [
        list,
        pd.Series,
        pd.Categorical,
        lambda s: pl.Series(list(s)),
        pa.array,
        lambda s: np.where(KNOWN, s, " ").astype(str),
        lambda s: torch.tensor(np.where(KNOWN, s == "w", np.nan)),
        lambda s: pd.array(np.where(KNOWN, s == "w", None), dtype="boolean"),
        lambda s: np.ma.array(s == "w", mask=~KNOWN),
        lambda s: cfreg.Probabilities({g: np.where(KNOWN, s == g, np.nan) for g in "mw"}),
    ],
)
def test_a_missing_group_is_unknown_in_any_container(holder):
    found = cfreg.audit(SCORE > 0, f=F, s=holder(S["sex"]), y=Y)
    assert found.plug_in == pytest.approx(delta_cf(SCORE[KNOWN] > 0, f=F[KNOWN], s=S["sex"][KNOWN]))
    assert (found.rows, found.unknown_rows) == (KNOWN.sum(), (~KNOWN).sum())
    assert (found.unknown_rate, found.accuracy) == pytest.approx(
        [(SCORE[~KNOWN] > 0).mean(), ((SCORE > 0) == Y).mean()]
    )


@pytest.mark.parametrize("table", [dict, pd.DataFrame, lambda s: pl.from_pandas(pd.DataFrame(s)), pa.table])
def test_each_takes_any_table_and_picks_rows(table):
    s = Each(table(S))
    for rows in (slice(3, 900), np.arange(900)[::-1], torch.arange(900), SCORE > 1):
        at = np.arange(len(F))[rows]
        expected = max(delta_cf(Y[at], f=F[at], s=column[at]) for column in S.values())
        assert len(s[rows]) == len(at) and delta_cf(Y[at], f=F[at], s=s[rows]) == expected


def test_one_audit_one_verdict_and_one_page(tmp_path):
    decided = X[:, 0] + 0.3 * X[:, 1] > 0
    found = cfreg.audit(decided, f=F, s=Each(S), reference={"sex": "w"})
    sex, age = cfreg.audit(decided, f=F, s=S["sex"], reference="w"), cfreg.audit(decided, f=F, s=S["age"])
    assert [audit.gap for audit in found.by_attribute.values()] == [sex.gap, age.gap] and found.gap == sex.gap
    check = found.check(max_gap=0.08)
    assert age.check(max_gap=0.08) and check.outcome == "fail" and check.reasons[0].startswith("sex: The gap")
    assert found.check(max_gap=0.3) and found.to_dict()["by_attribute"]["sex"]["reference"] == "w"
    text = written(cfreg.compare(before=found, after=found), tmp_path, check=check).text
    assert all(
        part in text for part in ("Strata: sex", "Strata: age", f"{(~KNOWN).sum():,}", f"{sex.unknown_rate:.3f}")
    )
    assert pickle.loads(pickle.dumps(found)).check(max_gap=0.08) == check and "age\n===" in str(found)
    with pytest.raises(ValueError, match="reference must be a dict"):
        cfreg.audit(decided, f=F, s=Each(S), reference="w")


def test_a_ratio_against_the_reference_protects_one_side_only():
    decided = X[:, 0] + 0.4 * X[:, 1] > 0
    men, women = (cfreg.audit(decided, f=F, s=S["sex"], reference=group, favourable=True) for group in "mw")
    assert men.check(min_ratio=0.8, pairs="reference").outcome == women.check(min_ratio=0.8).outcome == "fail"
    check = women.check(min_ratio=0.8, pairs="reference")
    assert check and "m to w" in check.reasons[0] and check.rows_needed < 1_000
    with pytest.raises(ValueError, match="reference="):
        cfreg.audit(decided, f=F, s=S["sex"]).check(min_ratio=0.8, pairs="reference")


def test_a_regressions_audit_gives_each_groups_error(tmp_path):
    found = cfreg.audit(SCORE, f=F, s=S["age"], y=SCORE + np.where(S["age"], 2, -1), target="mean")
    assert [record["rmse"] for record in found.by_group] == pytest.approx([1, 2]) and "2.00" in written(
        found, tmp_path
    ).text


def test_trees_close_each_gap_and_train_on_unknown_rows():
    model = cfreg.boosting.FairClassifier(LGBMClassifier(verbose=-1, n_jobs=1)).fit(X, Y, f=F, s=Each(S))
    assert (
        delta_cf(model.predict(NEW_X), f=NEW_F, s=Each(NEW_S))
        < 0.035
        < delta_cf(NEW_SCORE > 0, f=NEW_F, s=NEW_S["age"]) / 5
    )
    opportunity = cfreg.boosting.FairClassifier(LGBMClassifier(verbose=-1, n_jobs=1))
    opportunity.fit(X, Y, f=None, s=(deserving := np.where(Y, S["age"], np.nan)))
    assert delta_cf(opportunity.predict(X), f=None, s=deserving) < 0.01 and opportunity.score(X, Y) > 0.78


def test_each_fold_gets_its_rows_of_each_attribute():
    model = cfreg.boosting.FairClassifier(LGBMClassifier(n_estimators=3, verbose=-1), weight=0)
    with config_context(enable_metadata_routing=True):
        found = cross_validate(model, X, Y, cv=2, params={"f": F, "s": Each(S)}, error_score="raise")
    assert min(found["test_score"]) > 0.75


def test_one_certificate_covers_every_attribute(tmp_path):
    fixed = cfreg.repair(SCORE, X, f=F, s=Each(S), max_gap=0.1)
    assert fixed.certified and delta_cf(fixed.decide(NEW_SCORE, NEW_X), f=NEW_F, s=Each(NEW_S)) < 0.1
    loaded = cfreg.load_repair(fixed.save(tmp_path / "repair.pt"))
    assert loaded.after.check(max_gap=0.1) and list(loaded.before.by_attribute) == ["sex", "age"]
    assert "sex: m" in written(loaded, tmp_path).text and "on 10,000 rows" in fixed.summary


@pytest.mark.parametrize(("column", "cause"), [(np.where(KNOWN, "m", None), "single"), ([None] * len(F), "no known")])
def test_an_attribute_without_two_known_groups_is_refused_by_name(column, cause):
    s, z = Each(S | {"race": column}), torch.tensor(SCORE, requires_grad=True)

    def train():
        reg = Regularizer(target="decision")
        for rows in np.split(np.arange(5_000), 50):
            reg(z[rows], f=F[rows], s=s[rows])

    for call in (
        train,
        lambda: Regularizer().fit(f=F, s=s),
        lambda: cfreg.audit(Y, f=F, s=s),
        lambda: delta_cf(Y, f=F, s=s),
        lambda: cfreg.repair(SCORE, X, f=F, s=s, max_gap=0.1),
        lambda: cfreg.boosting.FairClassifier(LGBMClassifier()).fit(X, Y, f=F, s=s),
    ):
        with pytest.raises(ValueError, match=rf"s\['race'\].*{cause}"):
            call()


def test_whatever_is_pickled_names_no_internal_module(monkeypatch):
    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    monkeypatch.setattr("cfreg.repairing.constants.STEPS", 5)
    named, s = set(), Each({"age": S["age"], "sex": probable(S["sex"])})
    found, fixed = cfreg.audit(Y, f=F, s=s), cfreg.repair(SCORE, X, f=F, s=s, max_gap=0.5)
    trees = cfreg.boosting.FairClassifier(LGBMClassifier(n_estimators=2, verbose=-1), weight=0).fit(X, Y, f=F, s=s)
    probe, trained = cfreg.probe(X[:300], f=None, s=Y[:300]), Variant("score", "mixed").trained(2)
    stored = s, found, found.check(max_gap=0.1), cfreg.compare(only=found), fixed, trees, probe, trained
    Reader(io.BytesIO(pickle.dumps(stored))).load()
    assert {module for module in named if module.startswith("cfreg")} == {"cfreg", "cfreg.boosting"}
