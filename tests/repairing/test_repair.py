"""`repair`: the certificate, what it reads, and what is stored."""

import functools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import cfreg
from cfreg.auditing.estimators.continuous import Modelled
from cfreg.metrics import delta_cf
from cfreg.repairing import constants
from tests.support import Variant


def people(rows, seed, bias=0.6):
    """Scores, x and the rest. A postcode and a hobby give S away, and income is sometimes missing."""
    generator = np.random.default_rng(seed)
    level = generator.integers(3, size=rows)
    s, skill = generator.random(rows) < 0.35 + 0.15 * level, generator.normal(size=rows)
    clue = 2.5 * s + generator.normal(size=rows)
    x = pd.DataFrame({
        "income": np.where(generator.random(rows) < 0.1, np.nan, 30_000 * np.exp(skill)),
        "distance": clue,
        "hobby": np.where(generator.random(rows) < 0.2 + 0.6 * s, "golf", np.where(skill > 1, None, "chess")),
        "dept": pd.Categorical(np.array(["law", "art", "maths"])[level]),
    })  # fmt: skip
    scores = 2 * skill + bias * (clue - 1.25) + 0.3 * level - 0.5
    return scores, x, {"f": level, "s": np.where(s, "<b>m", "w"), "y": generator.random(rows) < expit(scores)}


SCORES, X, REST = people(26_000, 0)
NEW_SCORES, NEW_X, NEW = people(100_000, 1)
FEW = people(600, 2)


def true_gap(fixed, scores=NEW_SCORES):
    return delta_cf(fixed.decide(scores, NEW_X), f=NEW["f"], s=NEW["s"])


@functools.cache
def repaired():
    return cfreg.repair(SCORES, X, **REST, max_gap=0.08)


@pytest.fixture
def hasty(monkeypatch):
    """For tests that do not depend on how good the correction is."""
    monkeypatch.setattr(constants, "STEPS", 20)


def test_the_mildest_strength_that_passes_is_certified_and_holds_on_new_rows():
    fixed = repaired()
    assert fixed.certified and fixed.summary.startswith("Certified") and fixed.after.check(max_gap=0.08)
    assert fixed.before.gap > 0.2 and 0.035 < true_gap(fixed) < 0.08
    strengths, outcomes = ([each[name] for each in fixed.alternatives] for name in ("strength", "outcome"))
    at = strengths.index(fixed.strength)
    assert strengths == sorted(strengths) and len(strengths) > 20 and fixed.alternatives[0]["changed"] == 0
    assert set(outcomes[at:]) == {"pass"} and outcomes[at - 1] != "pass"
    assert fixed.alternatives[at]["accuracy"] == pytest.approx(fixed.after.accuracy)
    men, women = fixed.changes
    assert men["lose"] > 0.05 > men["gain"] and women["after"] == pytest.approx(
        women["before"] + women["gain"] - women["lose"]
    )


def test_nothing_is_fitted_on_the_certifying_rows_nor_on_the_labels(hasty):
    (scores, x, rest), (other_scores, other_x, other) = FEW, people(600, 3)
    mask, state = np.arange(600) % 2 == 0, torch.get_rng_state()
    first = cfreg.repair(scores, x, **rest, max_gap=0.01, certify=mask)
    swapped = {name: np.where(mask, other[name], rest[name]) for name in "fs"}
    second = cfreg.repair(
        np.where(mask, other_scores, scores),
        x.mask(pd.Series(mask), other_x, axis=0),
        **swapped,
        max_gap=0.01,
        certify=mask,
    )
    assert (
        "Not certified" in first.summary
        and not first.certified
        and first.strength > 0
        and (first(scores, x) == second(scores, x)).all()
    )
    assert torch.get_rng_state().equal(state)


def test_a_model_within_the_budget_is_left_as_it_is(hasty):
    for rows, certified in ((12_000, True), (1_000, False)):
        scores, x, rest = people(rows, 4, bias=0)
        fixed = cfreg.repair(chances := expit(scores), x, **rest, max_gap=0.07, from_logits=False)
        assert (
            fixed.certified == certified and (fixed(chances, x) == chances).all() and "left as it is" in fixed.summary
        )


@pytest.mark.slow
def test_without_a_certificate_it_says_why_and_does_its_best():
    scores, x, rest = people(3_000, 6)
    fixed = cfreg.repair(scores, x, **rest, max_gap=0.06, certify=0.2)
    assert (
        not fixed.certified and fixed.rows_needed > 1_200 and f"{fixed.rows_needed:,} certifying rows" in fixed.summary
    )
    assert true_gap(fixed) < 0.1


@pytest.mark.slow
def test_few_rows_of_a_wide_x_are_not_learnt_by_heart():
    def wide(rows, seed):
        scores, x, rest = people(rows, seed)
        noise = np.random.default_rng(seed).normal(size=(rows, 200))
        return scores, noise + 0.3 * x.distance.to_numpy()[:, None] * (np.arange(200) < 40), rest

    new_scores, new_x, new = wide(30_000, 7)
    repairs = [cfreg.repair(scores, x, **rest, max_gap=0.05) for scores, x, rest in (wide(3_000, n) for n in range(7))]
    gaps = [delta_cf(fixed.decide(new_scores, new_x), f=new["f"], s=new["s"]) for fixed in repairs]
    assert np.mean(gaps) < 0.06 and max(gaps) < 0.09, "1,500 rows give the gap to about 0.03"


@pytest.mark.slow
@pytest.mark.parametrize("case", ["ratio", "rare", "score", "continuous", "probable", "scorecard"])
def test_other_jobs(case):
    scores, new, given = SCORES, NEW_SCORES, REST | {"max_gap": 0.1}
    if case == "ratio":
        given |= {"max_gap": None, "min_ratio": 0.8, "favourable": 0, "threshold": 0.3}
    elif case == "rare":
        given |= {"max_gap": None, "min_ratio": 0.7, "threshold": 0.96}
    elif case == "score":
        given |= {"target": "score"}
    elif case == "continuous":
        given |= {"f": REST["f"] + np.random.default_rng(0).random(len(X))}
    elif case == "probable":
        told = (REST["s"] == "w") == (np.random.default_rng(0).random(len(X)) < 0.9)
        chance = expit(logit(0.65 - 0.15 * REST["f"]) + logit(0.9) * (2 * told - 1))
        given |= {"s": cfreg.Probabilities({"w": chance, "m": 1 - chance})}
    else:
        scores, new = 40 * SCORES, 40 * NEW_SCORES
    fixed, groups = cfreg.repair(scores, X, **given), {"f": NEW["f"], "s": NEW["s"]}
    made = fixed.decide(new, NEW_X)
    assert fixed.certified and fixed.strength > 0 and ("calibrated" in fixed.summary) == (case == "probable")
    if case == "score":
        assert 0.04 < delta_cf(fixed(new, NEW_X), **groups, target="score") < 0.1
    elif case in ("ratio", "rare"):
        assert cfreg.audit(made, **groups, favourable=case == "rare").check(min_ratio=given["min_ratio"])
        assert made.mean() == pytest.approx((expit(new) > given["threshold"]).mean(), rel=0.2)
    else:
        assert 0.03 < true_gap(fixed, new) < 0.1


@pytest.mark.parametrize(
    "contain",
    [
        list,
        lambda z: z.astype(np.float32)[:, None],
        lambda z: torch.tensor(z, requires_grad=True),
        lambda z: pd.Series(z, name="risk"),
        lambda z: pd.DataFrame({"no": -z / 2, "yes": z / 2}),
        lambda z: pl.Series("risk", z),
    ],
)
def test_scores_come_back_as_they_went_in(contain):
    fixed, given = repaired(), contain(SCORES[:50].copy())
    found, expected = fixed(given, X[:50]), fixed(SCORES[:50], X[:50])
    assert type(found) is type(given) and np.shape(found) == np.shape(given) and not getattr(found, "requires_grad", 0)
    assert getattr(found, "dtype", None) == getattr(given, "dtype", None)
    values = np.asarray(found).reshape(50, -1)
    assert values @ [-1, 1][-values.shape[1] :] == pytest.approx(expected, abs=1e-4)
    assert list(fixed.decide(given, X[:50])) == list(expected > 0)


def test_probabilities_are_repaired_as_their_logits_are(hasty):
    scores, x, rest = FEW
    first = cfreg.repair(scores, x, **rest, max_gap=0.01)(scores, x)
    both = np.column_stack([expit(-scores), expit(scores)])
    second = cfreg.repair(both, x, **rest, max_gap=0.01, from_logits=False)(both, x)
    assert second[:, 1] == pytest.approx(expit(first), abs=1e-4) and second.sum(1) == pytest.approx(1)


def test_x_may_come_in_any_container_and_order_with_new_categories_and_gaps():
    fixed, scores, x = repaired(), SCORES[:200], X[:200]
    expected, plain = fixed(scores, x), x.astype({"dept": object, "hobby": object})
    for other in (x.iloc[:, ::-1].assign(id=1), pl.from_pandas(x), plain.to_numpy(), {n: plain[n].tolist() for n in x}):
        assert (fixed(scores, other) == expected).all()
    assert fixed(scores[:1], x[:1]) == pytest.approx(expected[:1], abs=1e-5) and not len(fixed(scores[:0], x[:0]))
    assert np.isfinite(
        fixed(scores, x.assign(hobby="polo", dept=None, distance=np.nan, income=1e30), strict=False)
    ).all()
    shift = torch.export.export(fixed.module, (inputs := fixed.features(scores, x),)).module()(inputs)
    assert scores + shift[:, 0].numpy() == pytest.approx(expected) and b"cfreg" not in pickle.dumps(fixed.module)
    for cause, arguments in {
        r"lacks the column\(s\) \['hobby'\]": (scores, x.drop(columns="hobby")),
        "holds numbers, but held text": (scores, x.assign(hobby=1)),
        "Lengths differ": (scores[1:], x),
        "indexes": (pd.Series(scores)[::-1], x),
        "like probabilities": (expit(scores), x),
    }.items():
        with pytest.raises(ValueError, match=cause):
            fixed(*arguments)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scores": expit(FEW[0])}, "from_logits=False"),
        ({"from_logits": False}, "outside 0 to 1"),
        ({"scores": np.ones((600, 3)), "threshold": 0.4}, "3 classes"),
        ({"monotone": {"hobby": 1}}, "'hobby', which holds text"),
        ({"monotone": {"dept": 1}}, "'dept', which holds text or categories"),
        ({"monotone": {"age": 1}}, "'age', which is not in x.*income"),
        ({"monotone": {"income": "up"}}, "must be 1"),
        ({"x": FEW[1][1:]}, "Lengths differ"),
        ({"s": pd.Series(FEW[2]["s"])[::-1]}, "indexes of x and s disagree"),
        ({"x": None}, "x is None"),
        ({"x": np.ones((600, 2))}, "tells no rows apart"),
        ({"certify": 0.1}, "Too few rows: 540 to fit on and 60 to certify"),
        ({"certify": np.arange(600)}, "a mask"),
        ({"certify": np.arange(600) % 2 == 0, "cluster": np.arange(600) // 2}, "splits a cluster"),
        ({"certify": np.arange(600) >= 300, "cluster": np.arange(600).clip(299)}, "too few clusters"),
        ({"max_gap": None}, "needs a budget"),
        ({"max_gap": 8}, "below 1"),
        ({"confidence": 95}, "confidence is a probability"),
        ({"target": "labels"}, '"decision", "score" or "mean"'),
        ({"y": FEW[2]["f"]}, "y must be 0 or 1"),
    ],
)
def test_bad_input(change, cause):
    with pytest.raises(ValueError, match=cause):
        cfreg.repair(**{"scores": FEW[0], "x": FEW[1], **FEW[2], "max_gap": 0.1} | change)


def test_a_label_as_favourable_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="Pass 1 if a high score is the good decision"):
        cfreg.repair(*FEW[:2], **FEW[2], min_ratio=0.8, favourable="approve")


@pytest.mark.parametrize(
    "coding",
    [
        lambda s: s,
        lambda s: 7.0 * (s == "w"),
        lambda s: np.where(s == "w", np.nan, 1),
        lambda s: np.where(np.arange(len(s)) % 2, np.char.upper(np.asarray(s, str)), s),
    ],
)
def test_s_among_the_columns_is_left_out_unless_it_is_asked_for(hasty, coding, tmp_path):
    scores, x, rest = FEW
    table, other = x.assign(v7=coding(rest["s"])), x.assign(v7=coding(np.where(rest["s"] == "w", "m", "w")))
    fixed, kept = (cfreg.repair(scores, table, **rest, max_gap=0.1, use_sensitive=use) for use in (False, True))
    loaded = cfreg.load_repair(fixed.save(tmp_path / "repair.pt"))
    assert "does not read x['v7']" in loaded.summary and "does not read" not in kept.summary
    assert fixed.strength and (fixed(scores, table) == loaded(scores, other)).all()
    assert (fixed(scores, x) == fixed(scores, table)).all() and (kept(scores, table) != kept(scores, other)).any()


def test_one_groups_indicator_is_left_out_and_a_proxy_is_not(hasty):
    generator = np.random.default_rng(0)
    race = generator.choice(4, 4_000, p=[0.6, 0.3, 0.08, 0.02])
    x = {f"race {group}": race == group for group in range(4)}
    x |= {"proxy": (race == 0) ^ (generator.random(4_000) < 0.05), "rare": generator.random(4_000) < 0.005}
    fixed = cfreg.repair(generator.normal(race / 2), x, f=None, s=cfreg.Each({"race": race}), max_gap=0.2)
    assert [name for name in x if f"x[{name!r}]" in fixed.summary] == list(x)[:4]


def test_clusters_stay_on_one_side_and_rows_of_weight_0_play_no_part(hasty):
    (scores, x, rest), rows = FEW, np.arange(600)
    assert cfreg.repair(scores, x, **rest, max_gap=0.1, cluster=rows // 6).after.clusters == 50
    known = rows % 3 > 0
    weighted = cfreg.repair(
        scores, x, f=rest["f"], s=np.where(known, rest["s"], None), max_gap=0.01, sample_weight=known
    )
    dropped = cfreg.repair(scores[known], x[known], f=rest["f"][known], s=rest["s"][known], max_gap=0.01)
    assert weighted(scores, x) == pytest.approx(dropped(scores, x), abs=1e-4) and weighted.after.rows == 200


def test_the_page_is_the_whole_record_and_labels_stay_text(tmp_path):
    page = repaired().to_html(tmp_path / "record.html").read_text(encoding="utf-8")
    assert all(
        words in page for words in ("Certified against", "one attempt", 'alt="The frontier"', "Gain it", "after")
    )
    assert "<b>" not in page and "&lt;b&gt;m" in page


def test_a_saved_repair_loads_whole_and_a_damaged_or_newer_one_is_refused(tmp_path):
    fixed, path = repaired(), tmp_path / "repair.pt"
    for loaded in (cfreg.load_repair(fixed.save(path)), pickle.loads(pickle.dumps(fixed))):
        assert (loaded(SCORES, X) == fixed(SCORES, X)).all() and loaded.summary == fixed.summary and loaded.check
        assert loaded.alternatives == fixed.alternatives and loaded.after.to_dict() == fixed.after.to_dict()
    state, content = torch.load(path, weights_only=True), path.read_bytes()
    for cause, other in {
        "newer cfreg": state | {"format_version": torch.tensor(99)},
        "checksum": state | {"correction.module.0.0": state["correction.module.0.0"] + 1},
        "not a repair": {"weight": torch.ones(1)},
        "of a regularizer": Variant("decision", "categorical").warmed().state_dict(),
    }.items():
        torch.save(other, path)
        with pytest.raises(ValueError, match=cause):
            cfreg.load_repair(path)
    path.write_bytes(content[:-99])
    with pytest.raises(ValueError, match="damaged"):
        cfreg.load_repair(path)


def test_a_released_repair_gives_the_scores_that_it_gave(tmp_path):
    """Never rewrite this file."""
    fixed, (scores, x, _) = cfreg.load_repair(Path(__file__).parents[1] / "fixtures" / "repair-1.pt"), FEW
    assert fixed(scores, x)[:3] == pytest.approx([0.59326, -2.943712, -3.315867], abs=1e-5) and fixed.certified
    assert "Gain it" in fixed.to_html(tmp_path / "record.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_corrected_score_never_falls_as_the_frozen_one_rises():
    for fixed in (repaired(), cfreg.repair(*FEW[:2], **FEW[2], max_gap=0.01, target="score")):
        rising = [fixed(np.full(200, score), X[:200], strict=False) for score in np.linspace(-9, 9, 73)]
        assert fixed.strength and (np.diff(rising, axis=0) > 0).all()


def test_the_record_says_how_often_the_correction_runs_against_the_model(tmp_path):
    found = {each["column"]: each for each in cfreg.load_repair(repaired().save(tmp_path / "r.pt")).directions}
    assert list(found) == ["income", "distance"] and [each["direction"] for each in found.values()] == [1, 1]
    assert found["distance"]["against"] > 0.7


def test_the_alternatives_carry_what_a_lender_weighs(hasty):
    (scores, x, rest), mask = FEW, np.arange(600) < 300
    for good in (0, 1):
        frozen = cfreg.repair(scores, x, **rest, max_gap=0.1, favourable=good, certify=mask).alternatives[0]
        approved, y = (scores[mask] > 0) == good, rest["y"][mask]
        expected = approved.mean(), roc_auc_score(y, scores[mask]), (y[approved] != good).mean()
        assert (frozen["approval_rate"], frozen["auc"], frozen["bad_rate"]) == pytest.approx(expected)


def test_whole_numbers_that_are_codes_are_read_as_such():
    generator = np.random.default_rng(0)
    job = generator.integers(80, size=30_000)
    mix = generator.uniform(0.02, 0.98, 80)[job]
    scores, given = generator.normal(size=30_000) + 2 * mix - 1, {"f": None, "s": generator.random(30_000) < mix}
    fixed = cfreg.repair(scores, {"job": 7 * job}, **given, max_gap=0.06)
    assert fixed.before.gap > 0.2 and fixed.certified


def test_a_continuous_f_learns_the_outcome_twice_for_all_strengths(hasty, monkeypatch):
    calls, learn = [], Modelled.learn
    monkeypatch.setattr(Modelled, "learn", lambda *given: calls.append(1) or learn(*given))
    scores, x, rest = people(2_000, 3)
    fixed = cfreg.repair(scores, x, f=rest["f"] + np.linspace(0, 1, 2_000), s=rest["s"], max_gap=0.5, certify=0.7)
    assert fixed.certified and len(fixed.alternatives) > 4 and len(calls) == 2
