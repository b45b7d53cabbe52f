"""Fair trees on top of a booster that was trained elsewhere, and the file that ships."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit

import cfreg
from cfreg.boosting import FairClassifier, FairRegressor, repair
from cfreg.metrics import delta_cf
from tests.support import python
from tests.test_boosting import estimator, library  # noqa: F401


def people(n, seed):
    generator = np.random.default_rng(seed)
    level = generator.integers(3, size=n)
    s = 1 * (generator.random(n) < 0.35 + 0.15 * level)
    x = np.column_stack([generator.normal(size=n), 2 * s + generator.normal(size=n), level, generator.normal(size=n)])
    truth = 1.5 * x[:, 0] + 0.6 * x[:, 1] + 0.3 * level - 1
    y = {
        "binary": 1 * (generator.random(n) < expit(truth)),
        "classes": np.digitize(truth + generator.logistic(size=n), [-1, 1]),
        "counts": generator.poisson(np.exp(0.3 * truth)),
    }
    return x, y, {"f": level, "s": s}


(X, Y, GIVEN), (OLD, OLD_Y, _), (NEW, _, THEIRS) = people(16_000, 0), people(6_000, 1), people(30_000, 2)


def plain_predict(booster, x, **options):
    return booster.predict(xgboost.DMatrix(x) if isinstance(booster, xgboost.Booster) else x, **options)


def own_booster(model):
    return model.booster_ if hasattr(model, "booster_") else model.get_booster()


def test_a_certified_booster_with_its_record(library, tmp_path):  # noqa: F811
    booster = own_booster(estimator(library).fit(OLD, OLD_Y["binary"]))
    before = plain_predict(booster, NEW)
    fixed = repair(booster, X, **GIVEN, y=Y["binary"], max_gap=0.08, from_logits=False)
    after = plain_predict(fixed.booster, NEW)
    assert fixed.certified and 0.02 < delta_cf(after > 0.5, **THEIRS) < 0.08 < 0.2 < delta_cf(before > 0.5, **THEIRS)
    assert type(fixed.booster) is type(booster) and (plain_predict(booster, NEW) == before).all()
    assert fixed.alternatives[0]["accuracy"] > fixed.alternatives[-1]["accuracy"]
    assert "Certified" in fixed.to_html(tmp_path / "page.html").read_text(encoding="utf-8")
    for copy in (fixed, pickle.loads(pickle.dumps(fixed)), cfreg.load_repair(fixed.save(tmp_path / "fixed.pt"))):
        assert copy(before, NEW) == pytest.approx(after, abs=1e-5) and copy.certified
        assert plain_predict(copy.booster, NEW) == pytest.approx(after)


def test_means_under_a_log_link_with_an_offset_and_a_ratio(library):  # noqa: F811
    objective, name = ("poisson", "init_score") if library == "lightgbm" else ("count:poisson", "base_margin")
    model = estimator(library, True, objective=objective).fit(OLD, OLD_Y["counts"], **{name: 0.1 * OLD[:, 1]})
    fixed = repair(model, X, **GIVEN, offset=0.1 * X[:, 1], min_ratio=0.9)
    if library == "lightgbm":
        before, after = (plain_predict(b, NEW) * np.exp(0.1 * NEW[:, 1]) for b in (model.booster_, fixed.booster))
    else:
        rows = xgboost.DMatrix(NEW, base_margin=0.1 * NEW[:, 1])
        before, after = model.get_booster().predict(rows), fixed.booster.predict(rows)
    assert fixed.certified and after.mean() == pytest.approx(before.mean(), rel=0.01)
    assert fixed(before, NEW) == pytest.approx(after, rel=1e-4)
    assert [bool(cfreg.audit(v, **THEIRS, target="mean").check(min_ratio=0.85)) for v in (before, after)] == [
        False,
        True,
    ]


def test_three_classes(library, tmp_path):  # noqa: F811
    model = estimator(library, n_estimators=40).fit(OLD, OLD_Y["classes"])
    fixed = repair(model, X, **GIVEN, y=Y["classes"], max_gap=0.12, from_logits=False)
    made = plain_predict(fixed.booster, NEW).argmax(1)
    assert fixed.certified and delta_cf(made, **THEIRS) < 0.12 < delta_cf(model.predict(NEW), **THEIRS)
    assert (fixed.decide(model.predict_proba(NEW), NEW) == made).mean() > 0.9999 and fixed.to_html(tmp_path / "a.html")


@pytest.mark.parametrize("from_file", [False, True])
def test_constraints_hold_in_both_stages(library, from_file, tmp_path):  # noqa: F811
    limits = {"monotone_constraints": (1, 0, 0, 0), "interaction_constraints": [[0, 2], [1, 3]]}
    if library == "xgboost":
        limits["interaction_constraints"] = str(limits["interaction_constraints"])
    booster = own_booster(estimator(library, **limits).fit(OLD, OLD_Y["binary"]))
    if from_file:
        booster.save_model(path := tmp_path / "model.json")
        booster = type(booster)(model_file=path)
    fixed, raw = (
        repair(booster, X, **GIVEN, max_gap=0.08),
        {"raw_score" if library == "lightgbm" else "output_margin": True},
    )
    base, first, second, both = (
        plain_predict(fixed.booster, NEW + np.array(step), **raw)
        for step in ([0] * 4, [0.2, 0, 0, 0], [0, 1, 0, 0], [0.2, 1, 0, 0])
    )
    assert fixed.strength and (first >= base - 1e-6).all() and both - second == pytest.approx(first - base, abs=1e-4)


def test_categories_keep_their_codes_and_missing_values_their_way(library):  # noqa: F811
    def table(x, order):
        band = pd.Categorical(np.array(list("abcdef"))[np.digitize(x[:, 1], [-0.5, 0.5, 1, 1.5, 2.5])], list(order))
        return pd.DataFrame({"merit": np.where(x[:, 3] > 1, np.nan, x[:, 0]), "band": band})

    if library == "xgboost" and not hasattr(xgboost.Booster, "get_categories"):
        pytest.skip("before 3.1, XGBoost itself goes by each table's own codes")
    settings = {"enable_categorical": True} if library == "xgboost" else {}
    model = estimator(library, **settings).fit(table(OLD, "abcdef"), OLD_Y["binary"])
    booster, new = repair(model, table(X, "fbdace"), **GIVEN, max_gap=0.08).booster, table(NEW, "abcdef")
    assert delta_cf(booster.predict(xgboost.DMatrix(new, **settings) if settings else new) > 0.5, **THEIRS) < 0.08


@pytest.mark.parametrize(
    "make",
    [
        lambda: lightgbm.LGBMClassifier(
            boosting_type="rf", subsample=0.5, subsample_freq=1, n_estimators=3, verbose=-1
        ),
        lambda: lightgbm.LGBMClassifier(objective="multiclassova", num_class=3, n_estimators=3, verbose=-1),
        lambda: xgboost.XGBRFClassifier(n_estimators=3),
        lambda: xgboost.XGBClassifier(booster="gblinear", n_estimators=3),
        lambda: __import__("sklearn.ensemble").ensemble.HistGradientBoostingClassifier(max_iter=3),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_cannot_be_extended_is_sent_to_cfreg_repair(make):
    for attempt in (
        lambda: repair(make().fit(OLD, OLD_Y["classes"]), X, **GIVEN, max_gap=0.1),
        lambda: FairClassifier(make()).fit(X, Y["classes"], **GIVEN),
    ):
        with pytest.raises((TypeError, ValueError), match=r"cfreg\.repair"):
            attempt()


@pytest.mark.parametrize("kind", ["binary", "classes", "counts"])
def test_what_ships_needs_no_cfreg_and_suits_shap_and_onnx(library, kind, tmp_path):  # noqa: F811
    shap, onnxmltools, onnxruntime = map(pytest.importorskip, ("shap", "onnxmltools", "onnxruntime"))
    x, objective = NEW[:200].astype(np.float32), "poisson" if library == "lightgbm" else "count:poisson"
    if kind == "counts":
        model = FairRegressor(estimator(library, True, objective=objective, n_estimators=30)).fit(X, Y[kind], **GIVEN)
        expected, margins = model.predict(x), np.log(model.predict(x))
    else:
        model = FairClassifier(estimator(library, n_estimators=30), max_gap=0.1).fit(X, Y[kind], **GIVEN)
        expected, margins = (
            model.predict_proba(x)[:, 1 if kind == "binary" else slice(None)],
            model.decision_function(x),
        )
    model.booster_.save_model(path := tmp_path / "model.json")
    booster = type(model.booster_)(model_file=path)
    assert plain_predict(booster, x) == pytest.approx(expected, abs=1e-5) and b"cfreg" not in path.read_bytes()
    explainer = shap.TreeExplainer(booster)
    assert explainer.shap_values(x).sum(1) + explainer.expected_value == pytest.approx(margins, abs=1e-3)
    inputs = [("x", onnxmltools.convert.common.data_types.FloatTensorType([None, 4]))]
    if library == "lightgbm":
        converted = onnxmltools.convert_lightgbm(booster, initial_types=inputs, zipmap=False)
    else:
        converted = onnxmltools.convert_xgboost(model.estimator_, initial_types=inputs)
    served = onnxruntime.InferenceSession(converted.SerializeToString()).run(None, {"x": x})[-1]
    assert served[:, slice(None) if kind == "classes" else -1] == pytest.approx(expected, abs=1e-3)


def test_it_needs_no_torch(tmp_path):
    script = """
import pickle, sys, numpy as np, lightgbm, cfreg
x = np.random.default_rng(0).normal(size=(4000, 4))
model = cfreg.boosting.FairClassifier(lightgbm.LGBMClassifier(n_estimators=30, verbose=-1), max_gap=0.1)
model = pickle.loads(pickle.dumps(model.fit(x[:, :2], x.sum(1) > 0, f=None, s=x[:, 0] + x[:, 3] > 0)))
print(model.repair_.strength > 0, "torch" in sys.modules)
"""
    assert python("-c", script).split() == ["True", "False"]
