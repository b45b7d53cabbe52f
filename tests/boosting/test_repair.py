"""Fair trees on top of a booster that was trained elsewhere, and the file that ships."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cfreg
from cfreg.boosting import FairClassifier, FairObjective, FairRegressor, repair
from cfreg.metrics import delta_cf
from cfreg.repairing import certificate, constants
from tests.boosting.test_estimators import estimator, library  # noqa: F401
from tests.support import python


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


def corrected(entry, monkeypatch, rows=GIVEN, **options):
    """The record, and the decisions on new rows, from either repair or from the estimator."""
    monkeypatch.setattr(constants, "STEPS", 200)
    frozen = estimator("lightgbm", n_estimators=40)
    if entry == "estimator":
        model = FairClassifier(frozen, **options).fit(X, Y["binary"], **rows)
        return model.repair_, model.predict(NEW)
    before, after = (frozen.fit(OLD, OLD_Y["binary"]).predict(x, raw_score=True) for x in (X, NEW))
    fixed = (
        repair(frozen, X, **rows, **options)
        if entry == "booster"
        else cfreg.repair(before, X, **rows, **options, additive=True)
    )
    return fixed, fixed.decide(after, NEW)


ENTRIES = ["network", "booster", "estimator"]


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_fixed_volume(entry, monkeypatch):
    fixed, made = corrected(entry, monkeypatch, max_gap=0.08, positive_rate=0.3)
    assert made.mean() == pytest.approx(0.3, abs=0.015) and delta_cf(made, **THEIRS) < 0.08 and fixed.threshold > 0.6
    assert [each["approval_rate"] for each in fixed.alternatives] == pytest.approx(
        [0.3] * len(fixed.alternatives), abs=0.03
    )


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_ratio_to_the_reference_holds_from_below_only(entry, monkeypatch):
    options = {"min_ratio": 0.8, "favourable": 1, "pairs": "reference"}
    (ahead, _), (behind, made) = (corrected(entry, monkeypatch, **options, reference=group) for group in (0, 1))
    assert ahead.certified and ahead.strength == 0 < behind.strength and behind.after.reference == 1
    assert cfreg.audit(made, **THEIRS, reference=1).by_group[0]["ratio"] > 0.8
    with pytest.raises(ValueError, match="Pass reference="):
        corrected(entry, monkeypatch, **options)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_repair_at_another_strength(entry, monkeypatch, tmp_path):
    fixed = corrected(entry, monkeypatch, max_gap=0.1, positive_rate=0.3)[0]
    loaded, scores = cfreg.load_repair(fixed.save(tmp_path / "repair.pt")), estimator("lightgbm", n_estimators=40)
    scores = scores.fit(OLD, OLD_Y["binary"]).predict(NEW, raw_score=True)
    fairest = min(fixed.alternatives, key=lambda each: each["gap"])
    for whole in (fixed, loaded, pickle.loads(pickle.dumps(fixed))):
        frozen, fairer = whole.at(0), whole.at(fairest["strength"])
        assert (frozen(scores, NEW) == scores).all() and not frozen.certified and frozen.after.gap == fixed.before.gap
        assert fairer.certified and fairer.check and fairer.after.gap == fairest["gap"] < fixed.after.gap
        assert fairer.summary.startswith("Certified") and fairer.changes != fixed.changes
        assert fairer.at(fixed.strength)(scores, NEW) == pytest.approx(fixed(scores, NEW), abs=1e-6)
    made = fairer.decide(scores, NEW)
    assert delta_cf(made, **THEIRS) < 0.05 and made.mean() == pytest.approx(0.3, abs=0.03)
    assert "Certified" in fairer.to_html(tmp_path / "page.html").read_text(encoding="utf-8")
    assert (cfreg.load_repair(fairer.save(tmp_path / "repair.pt")).decide(scores, NEW) == made).all()
    with pytest.raises(ValueError, match="was not tried"):
        fixed.at(7)


def test_the_strengths_that_are_tested_owe_nothing_to_the_certifying_rows(monkeypatch):
    started, search = [], certificate.Certifier.search
    monkeypatch.setattr(
        certificate.Certifier, "search", lambda self, first, *more: search(self, started.append(first) or first, *more)
    )
    records = [
        FairClassifier(estimator("lightgbm", n_estimators=30), max_gap=0.1)
        .fit(X, Y["binary"], **GIVEN, validation=(OLD, f, s))
        .repair_
        for f, s in ((OLD[:, 2].astype(int), 1 * (OLD[:, 1] > 1)), (OLD[:, 2].astype(int), 1 * (OLD[:, 3] > 0)))
    ]
    assert started[0] == started[1] and records[0].strength > records[1].strength == 0


def test_rows_that_are_alike_in_every_input_are_one_person_only_where_chance_makes_none():
    rows, model = np.arange(2_000).repeat(4), FairClassifier(estimator("lightgbm", n_estimators=20), max_gap=0.5)
    given = {name: column[rows] for name, column in GIVEN.items()}
    for x, clusters in ((X[rows], 500), (X[rows].round() / 3, None)):
        assert model.fit(x, Y["binary"][rows], **given).repair_.before.clusters == clusters


def test_a_softmax_of_two_classes_is_a_binary_model(library):  # noqa: F811
    frozen = estimator(
        library, n_estimators=30, objective="multiclass" if library == "lightgbm" else "multi:softprob", num_class=2
    )
    model = FairClassifier(frozen, positive_rate=0.1).fit(X, Y["binary"], **GIVEN)
    assert model.predict(NEW).mean() == pytest.approx(0.1, abs=0.015) and delta_cf(model.predict(NEW), **THEIRS) < 0.02
    assert plain_predict(model.booster_, NEW) == pytest.approx(model.predict_proba(NEW), abs=1e-5)
    fixed = repair(frozen.fit(OLD, OLD_Y["binary"]), X, **GIVEN, max_gap=0.08, threshold=0.7, from_logits=False)
    after = plain_predict(fixed.booster, NEW)
    assert fixed(frozen.predict_proba(NEW), NEW) == pytest.approx(after, abs=1e-5)
    assert fixed.certified and delta_cf(after[:, 1] > 0.7, **THEIRS) < 0.08


@pytest.mark.parametrize("kind", ["binary", "classes"])
def test_parallel_trees_keep_their_shap_values(kind):
    shap, frozen = (
        pytest.importorskip("shap"),
        estimator("xgboost", n_estimators=10, num_parallel_tree=2, subsample=0.8),
    )
    model = FairClassifier(frozen, max_gap=0.1).fit(X, Y[kind], **GIVEN)
    explainer = shap.TreeExplainer(model.booster_)
    found = explainer.shap_values(NEW[:50]).sum(1) + explainer.expected_value
    assert found == pytest.approx(model.decision_function(NEW[:50]), abs=1e-3) and model.stats_["validation_gap"] < 0.1


def test_names_beyond_ascii(library):  # noqa: F811
    x = pd.DataFrame(X, columns=["âge", "年収", "c", "d"])
    model = FairClassifier(estimator(library, n_estimators=20)).fit(x, Y["binary"], **GIVEN)
    assert delta_cf(model.predict(x), **GIVEN) < 0.03 and list(model.feature_names_in_) == list(x)


def test_the_librarys_estimator_warns_that_it_lacks_the_threshold():
    model = FairClassifier(estimator("lightgbm", n_estimators=20), threshold=0.2).fit(X, Y["binary"], **GIVEN)
    with pytest.warns(cfreg.FairnessWarning, match="threshold_=0.2"):
        assert ((model.estimator_.predict_proba(NEW)[:, 1] > 0.2) == model.predict(NEW)).all()


def test_what_the_libraries_would_get_wrong_is_refused_with_the_way_to_do_it():
    y, small = Y["binary"], estimator("lightgbm", n_estimators=3)
    towns = pd.DataFrame({"town": pd.Categorical(np.where(y, "Zürich", "Bern"))})
    attempts = {
        r"pipeline\[-1\]": lambda: repair(make_pipeline(StandardScaler(), small).fit(X, y), X, **GIVEN, max_gap=0.1),
        "at its end": lambda: FairClassifier(make_pipeline(StandardScaler(), small)).fit(X, y, **GIVEN),
        "calibrated.predict_proba": lambda: FairClassifier(CalibratedClassifierCV(small)).fit(X, y, **GIVEN),
        "pred_early_stop": lambda: FairClassifier(estimator("lightgbm", pred_early_stop=True)).fit(X, y, **GIVEN),
        "pass a DataFrame": lambda: cross_validate(
            FairClassifier(small), X, y, params=GIVEN | {"f": {"level": GIVEN["f"]}}, error_score="raise"
        ),
        "sets each leaf anew": lambda: xgboost.train(
            {"objective": "reg:absoluteerror"}, xgboost.DMatrix(X, y), obj=FairObjective(**GIVEN, target="mean")
        ),
    }
    if hasattr(xgboost.Booster, "get_categories"):
        attempts["'Zürich'"] = lambda: FairClassifier(estimator("xgboost", enable_categorical=True)).fit(
            towns, y, **GIVEN
        )
    for cause, attempt in attempts.items():
        with pytest.raises((TypeError, ValueError), match=cause):
            attempt()
