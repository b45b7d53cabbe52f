"""`explain`: which inputs a gap comes from."""

import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest

import cfreg

GENERATOR, N = np.random.default_rng(0), 4_000
LEVEL = GENERATOR.integers(3, size=N)
MALE = GENERATOR.random(N) < 0.3 + 0.2 * LEVEL
SEX = np.where(MALE, "<i>m", "w")
TERMS = pd.DataFrame({"noise": 0, "level": 3.0 * LEVEL, "$proxy$": 1.0 * MALE, "other": -0.4 * MALE})
TERMS += GENERATOR.normal(0, 0.5, TERMS.shape)
CHANCE = np.where((GENERATOR.random(N) < 0.9) == MALE, 0.9, 0.1)


@pytest.mark.parametrize("f", [LEVEL, LEVEL + GENERATOR.random(N) / 2], ids=["categorical", "continuous"])
def test_each_input_gets_its_own_part_and_they_sum_to_the_audits(f):
    found = cfreg.explain(TERMS, f=f, s=SEX, reference="w")
    assert [record["input"] for record in found.by_input][:2] == ["$proxy$", "other"]
    for record in found.by_input:
        truth, (low, high) = {"$proxy$": 1, "other": -0.4}.get(record["input"], 0), record["difference_interval"]
        assert record["group"] == "<i>m" and low - 0.02 < truth < high + 0.02 and high - low < 0.15
    whole = cfreg.audit(TERMS.sum(axis=1), f=f, s=SEX, reference="w", target="mean").by_group[0]["difference"]
    assert sum(record["difference"] for record in found.by_input) == pytest.approx(whole)


def test_each_attribute_with_unknown_and_probable_groups():
    s = cfreg.Each(
        {"sex": np.where(np.arange(N) % 3, SEX, None), "guess": cfreg.Probabilities({"a": CHANCE, "b": 1 - CHANCE})}
    )
    found = cfreg.explain(TERMS, f=None, s=s)
    assert list(found.by_attribute) == ["sex", "guess"] and len(found.by_input) == 8
    for own in found.by_attribute.values():
        assert sum(record["difference"] for record in own.by_input) == pytest.approx(own.totals[0]["difference"])


def test_contributions_of_a_booster_and_of_shap():
    import shap

    x = TERMS.set_axis(list("abcd"), axis=1)
    model = lightgbm.LGBMRegressor(n_estimators=20, verbose=-1, n_jobs=1).fit(x, x.sum(axis=1))
    own = cfreg.explain(model.predict(x, pred_contrib=True), inputs=x.columns, f=LEVEL, s=SEX).by_input
    theirs = cfreg.explain(shap.TreeExplainer(model)(x), f=LEVEL, s=SEX).by_input
    assert [r["input"] for r in own] == [r["input"] for r in theirs] and own[0]["input"] == "c"
    assert [r["difference"] for r in own] == pytest.approx([r["difference"] for r in theirs])


def test_it_prints_plots_and_files_with_text_as_text_and_no_tiny_group(tmp_path):
    found = pickle.loads(pickle.dumps(cfreg.explain(TERMS, f=LEVEL, s=np.where(np.arange(N) < 3, "secret", SEX))))
    page = found.to_html(tmp_path / "page.html").read_text(encoding="utf-8")
    assert "$proxy$" in page and "<i>" not in page and "secret" not in page and "image/svg" in page
    assert "All inputs" in str(found) and len(found.plot().axes) == 1
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["by_input"][0]["input"] == "$proxy$"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"contributions": TERMS[1:]}, "Lengths differ"),
        ({"contributions": TERMS[::-1], "s": pd.Series(SEX)}, "indexes"),
        ({"contributions": TERMS.to_numpy().T}, "Lengths differ"),
        ({"contributions": np.zeros((N, 4, 2))}, "one class"),
        ({"contributions": TERMS.assign(sex=SEX)}, "holds text"),
        ({"contributions": TERMS.assign(noise=np.nan)}, "missing"),
        ({"inputs": list("abc")}, "3 names"),
        ({"inputs": TERMS.columns[::-1]}, "another place"),
        ({"contributions": np.tile(TERMS.assign(base=0.3), 3)}, r"3 classes.*\[:, :5\]"),
        ({"f": MALE}, "No group"),
    ],
)
def test_bad_input(change, cause):
    with pytest.raises(ValueError, match=cause):
        cfreg.explain(**{"contributions": TERMS, "f": LEVEL, "s": SEX} | change)
