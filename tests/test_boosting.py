"""Fair trees, and what they rely on in LightGBM and XGBoost."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cfreg
from cfreg.boosting import FairClassifier, FairObjective, FairRegressor
from cfreg.metrics import delta_cf
from tests.support import python

N = 6_000
GENERATOR = np.random.default_rng(0)
LEVEL = GENERATOR.integers(3, size=N)
SHARE = 0.35 + 0.15 * LEVEL
S = 1 * (GENERATOR.random(N) < SHARE)
X = np.column_stack([GENERATOR.normal(size=N), 3 * S + GENERATOR.normal(size=N), LEVEL])
TRUTH = 1.5 * X[:, 0] + 0.5 * X[:, 1] + 0.3 * LEVEL - 1.5
Y = 1 * (GENERATOR.random(N) < expit(TRUTH))
GIVEN = {"f": LEVEL, "s": S}
short = pytest.mark.filterwarnings("ignore:After|The budget|The decisions have collapsed")


@pytest.fixture(params=["lightgbm", "xgboost"])
def library(request):
    return request.param


def estimator(library, regressor=False, **settings):
    settings = {"n_estimators": 120, "learning_rate": 0.1, "max_depth": 3, "n_jobs": 1} | settings
    if library == "lightgbm":
        return (lightgbm.LGBMRegressor if regressor else lightgbm.LGBMClassifier)(verbose=-1, **settings)
    return (xgboost.XGBRegressor if regressor else xgboost.XGBClassifier)(**settings)


def data(library, rows=slice(None), y=Y, **more):
    return (lightgbm.Dataset if library == "lightgbm" else xgboost.DMatrix)(X[rows], y[rows], **more)


def boost(library, objective, rows=None, rounds=120, params=None, **more):
    """The raw margins of a booster from the library's own `train`."""
    rows, params = rows or data(library), {"learning_rate": 0.1, "max_depth": 3, "nthread": 1} | (params or {})
    if library == "lightgbm":
        return lightgbm.train(params | {"objective": objective, "verbose": -1}, rows, rounds, **more).predict(
            X, raw_score=True
        )
    return xgboost.train(params, rows, rounds, obj=objective, **more).predict(data(library), output_margin=True)


def ratio(made):
    return min(ratios := [group["ratio"] for group in cfreg.audit(made, **GIVEN).by_group]) / max(ratios)


@pytest.mark.parametrize(
    "f",
    [LEVEL, LEVEL * 1.5, pytest.param({"a": LEVEL > 0, "b": LEVEL * 1.5}, marks=pytest.mark.slow)],
    ids=["categorical", "continuous", "mixed"],
)
@pytest.mark.parametrize("max_gap", [None, 0.1])
def test_the_boosters_own_margin_is_fair_and_the_objective_knows_its_gap(library, f, max_gap):
    made = boost(library, objective := FairObjective(f=f, s=S, max_gap=max_gap)) > 0
    gap = delta_cf(made, **GIVEN)
    assert gap == pytest.approx(max_gap or 0, abs=0.025) and objective.stats()["gap"] == pytest.approx(gap, abs=0.01)
    assert (made == Y).mean() > 0.72 and delta_cf(TRUTH > 0, **GIVEN) > 0.3


def test_a_threshold_a_volume_and_a_ratio(library):
    assert delta_cf(boost(library, FairObjective(**GIVEN, threshold=0.2)) > logit(0.2), **GIVEN) < 0.02
    margin = boost(library, objective := FairObjective(**GIVEN, positive_rate=0.1, min_ratio=0.8), rounds=200)
    made = expit(margin) > objective.threshold
    assert made.mean() == pytest.approx(0.1, abs=0.005) and ratio(made) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("y", [Y, 1_000 * TRUTH], ids=["logistic", "squared"])
def test_a_score(library, y):
    margin = boost(library, FairObjective(**GIVEN, target="score"), data(library, y=y), 200)
    assert delta_cf(margin, **GIVEN, target="score") < 0.05 and np.corrcoef(margin, X[:, 0])[0, 1] > 0.85


def test_means_in_the_users_units(library):
    y = 50_000 + 1_000 * TRUTH
    for max_gap in (None, 300):
        found = FairRegressor(estimator(library, True), max_gap=max_gap).fit(X, y, **GIVEN).predict(X)
        assert delta_cf(found, **GIVEN, target="mean") == pytest.approx(max_gap or 0, abs=50)
        assert found.mean() == pytest.approx(y.mean(), abs=20)


def test_probabilities_subsampling_and_a_second_run(library):
    clue = np.where(GENERATOR.random(N) < 0.85, S, 1 - S)
    chance = expit(logit(SHARE) + logit(0.85) * (2 * clue - 1))
    objective, params = (
        FairObjective(f=LEVEL, s=cfreg.Probabilities({"a": 1 - chance, "b": chance})),
        {"subsample": 0.5},
    )
    first, second = (
        boost(library, objective, params=params | {"subsample_freq": 1} if library == "lightgbm" else params)
        for _ in range(2)
    )
    assert delta_cf(first > 0, **GIVEN) < 0.07 and (first == second).all()


def test_weights_count_in_the_loss_and_in_the_gap(library):
    weight, s = np.where(X[:, 0] > 0, 3.0, 1.0) * (np.arange(N) % 5 > 0), np.where(np.arange(N) % 5, S, np.nan)
    made = boost(library, objective := FairObjective(f=LEVEL, s=s, max_gap=0.1), data(library, weight=weight)) > 0
    assert objective.stats()["gap"] == pytest.approx(delta_cf(made, **GIVEN, sample_weight=weight), abs=0.006)
    assert objective.stats()["gap"] == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("settings", [{}, {"scale_pos_weight": 3}])
@pytest.mark.parametrize("weight", [None, 1 + 2 * (X[:, 0] > 0)], ids=["even", "weighted"])
def test_at_weight_0_it_is_the_librarys_own_model_starting_score_included(library, weight, settings):
    plain = estimator(library, n_estimators=60 if settings else 5, **settings).fit(X, Y, sample_weight=weight)
    ours = FairClassifier(clone(plain), weight=0).fit(X, Y, **GIVEN, sample_weight=weight)
    assert np.abs(ours.predict_proba(X) - plain.predict_proba(X)).mean() < (0.02 if settings else 1e-4)


def test_lightgbms_class_weights_are_under_the_users_labels():
    y = np.array(["no", "yes"])[Y]
    plain = estimator("lightgbm", n_estimators=5, class_weight={"no": 1, "yes": 4}).fit(X, y)
    ours = FairClassifier(clone(plain), weight=0).fit(X, y, **GIVEN)
    assert ours.predict_proba(X) == pytest.approx(plain.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize("on", [True, "true", "false"])
@pytest.mark.parametrize("name", ["is_unbalance", "unbalance", "unbalanced_sets"])
def test_lightgbms_balancing_is_applied_under_each_of_its_names(name, on):
    y = Y * (X[:, 0] > 0.5)
    plain = estimator("lightgbm", n_estimators=40, **{name: on}).fit(X, y)
    ours = FairClassifier(clone(plain), weight=0).fit(X, y, **GIVEN)
    assert ours.predict_proba(X)[:, 1].mean() == pytest.approx(plain.predict_proba(X)[:, 1].mean(), abs=0.005)


def test_what_ships_is_a_plain_booster_on_the_users_table(library, tmp_path):
    table = pd.DataFrame({"a": np.where(np.arange(N) % 9, X[:, 0], np.nan), "b": X[:, 1]})
    table["dept"], y = pd.Categorical(np.array(["law", "art", "maths"])[LEVEL]), np.array(["approve", "refuse"])[1 - Y]
    settings, s = {"enable_categorical": True} if library == "xgboost" else {}, np.array(["secret-a", "secret-b"])[S]
    model = FairClassifier(estimator(library, **settings), min_ratio=0.85, favourable="approve")
    made = model.fit(table, y, f=table.dept, s=s).predict(table) == "approve"
    assert ratio(made) == pytest.approx(0.85, abs=0.03) and list(model.feature_names_in_) == list(table)
    assert model.predict_proba(table).sum(1) == pytest.approx(1) and model.score(table, y) > 0.7
    assert b"secret" not in (stored := pickle.dumps(model)) and len(stored) < len(pickle.dumps(model.booster_)) + 5_000
    assert (pickle.loads(stored).predict(table) == model.predict(table)).all()
    assert b"cfreg" not in pickle.dumps(model.booster_)
    model.booster_.save_model(path := tmp_path / "model.json")
    if library == "lightgbm":
        parts = lightgbm.Booster(model_file=path).predict(table, pred_contrib=True)
    else:
        parts = xgboost.Booster(model_file=path).predict(xgboost.DMatrix(table, **settings), pred_contribs=True)
    assert parts.sum(1) == pytest.approx(model.decision_function(table), abs=1e-4)


@pytest.mark.parametrize("settings", [{}, pytest.param({"boosting_type": "dart"}, marks=pytest.mark.slow)])
def test_validation_holds_the_budget_on_rows_that_deep_trees_have_not_seen(library, settings):
    settings = {"booster": "dart", "rate_drop": 0.02} if settings and library == "xgboost" else settings
    model, seen = (
        FairClassifier(estimator(library, max_depth=5, n_estimators=150, **settings), max_gap=0.1),
        slice(1_500),
    )
    new = {"f": LEVEL[1_500:], "s": S[1_500:]}
    model.fit(X[seen], Y[seen], f=LEVEL[seen], s=S[seen], validation=(X[1_500:], *new.values()))
    gap = delta_cf(model.predict(X[1_500:]), **new)
    assert model.stats_["validation_gap"] == pytest.approx(gap) and gap == pytest.approx(0.09, abs=0.025)


@short
def test_scikit_learn_routes_f_and_s_to_each_fold(library):
    model, chances = FairClassifier(estimator(library, n_estimators=60)), cfreg.Probabilities({"a": 1 - S, "b": S})
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), model)
        found = cross_validate(
            pipeline, X, Y, cv=2, params={"f": LEVEL, "s": chances}, return_estimator=True, error_score="raise"
        )
        grid = {"max_gap": [0.05, 0.3], "estimator__max_depth": [2]}
        search = GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, Y, f=pd.DataFrame({"a": LEVEL}), s=S)
    assert all(delta_cf(fitted.predict(X), **GIVEN) < 0.1 for fitted in found["estimator"])
    assert search.best_params_["max_gap"] == 0.3 and not hasattr(model, "booster_")


def test_what_cannot_work_is_refused(library):
    objective, module = FairObjective(**GIVEN), lightgbm if library == "lightgbm" else xgboost
    stopping = {"valid_sets": [data(library)], "callbacks": [lightgbm.early_stopping(5)]}
    if library == "xgboost":
        stopping = {"evals": [(data(library), "held")], "early_stopping_rounds": 5}
    for cause, attempt in {
        "Early stopping": lambda: boost(library, objective, **stopping),
        "trains on 100 rows, but s has 6,000": lambda: boost(library, objective, data(library, slice(100))),
        "scale_pos_weight has no effect": lambda: boost(library, objective, params={"scale_pos_weight": 2}),
        "needs 0 and 1": lambda: boost(library, objective, data(library, y=Y + 1)),
        "cross_validate": lambda: module.cv(
            {"objective": FairObjective(f=None, s=S[: N // 2])} if library == "lightgbm" else {},
            data(library), nfold=2, **{"obj": FairObjective(f=None, s=S[: N // 2])} if library == "xgboost" else {},
        ),
        "Early stopping keeps": lambda: FairClassifier(estimator(library, early_stopping_rounds=5)).fit(X, Y, **GIVEN),
        "two classes, but y has 3": lambda: FairClassifier(estimator(library)).fit(X, LEVEL, **GIVEN),
        "bring their own": lambda: FairRegressor(estimator(library, True, objective="poisson")).fit(X, Y, **GIVEN),
        "cannot wrap": lambda: FairRegressor(estimator(library)).fit(X, Y, **GIVEN),
        "but is a LogisticRegression": lambda: FairClassifier(LogisticRegression()).fit(X, Y, **GIVEN),
        "one of y's labels": lambda: FairClassifier(estimator(library), min_ratio=0.8).fit(X, Y.astype(str), **GIVEN),
        "indexes": lambda: FairClassifier(estimator(library)).fit(pd.DataFrame(X), Y, f=None, s=pd.Series(S)[::-1]),
        r"\(X, f, s\)": lambda: FairClassifier(estimator(library)).fit(X, Y, **GIVEN, validation=(X, Y)),
        "not pickled": lambda: pickle.dumps(objective),
        "contradict": lambda: FairObjective(**GIVEN, threshold=0.5, positive_rate=0.1),
        "for trees": lambda: FairObjective(**GIVEN, target="representation"),
    }.items():  # fmt: skip
        with pytest.raises((ValueError, TypeError), match=cause):
            attempt()


def test_too_few_rounds_are_named(library):
    with pytest.warns(cfreg.FairnessWarning, match="After 8 rounds the gap is still"):
        FairClassifier(estimator(library, n_estimators=8, learning_rate=0.2), weight=1).fit(X, Y, **GIVEN)
    with pytest.warns(cfreg.FairnessWarning, match="max_gap=0.02"):
        boost(library, FairObjective(**GIVEN, max_gap=0.02), rounds=10)


@pytest.mark.slow
def test_it_loads_on_first_use_and_needs_neither_library():
    script = "import sys, cfreg; cfreg.boosting.FairObjective; print({'lightgbm', 'xgboost'} & set(sys.modules))"
    assert python("-c", script).strip() == "set()"
