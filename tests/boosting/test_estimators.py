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
from sklearn.utils.estimator_checks import check_estimator

import cfreg
from cfreg.boosting import FairClassifier, FairObjective, FairRegressor, libraries
from cfreg.metrics import delta_cf
from tests.support import python, slow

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
    assert gap == pytest.approx(0.8 * (max_gap or 0), abs=0.025) and objective.stats()["gap"] == pytest.approx(
        gap,
        abs=0.01 if f is LEVEL else 0.02,  # Along a continuous F it takes off what chance would show.
    )
    assert (made == Y).mean() > 0.72 and delta_cf(TRUTH > 0, **GIVEN) > 0.3


def test_a_threshold_a_volume_and_a_ratio(library):
    assert delta_cf(boost(library, FairObjective(**GIVEN, threshold=0.2)) > logit(0.2), **GIVEN) < 0.02
    margin = boost(library, objective := FairObjective(**GIVEN, positive_rate=0.1, min_ratio=0.8), rounds=200)
    made = expit(margin) > objective.threshold
    assert made.mean() == pytest.approx(0.1, abs=0.005) and ratio(made) == pytest.approx(0.84, abs=0.06)


@pytest.mark.parametrize("y", [Y, 1_000 * TRUTH], ids=["logistic", "squared"])
def test_a_score(library, y):
    margin = boost(library, FairObjective(**GIVEN, target="score"), data(library, y=y), 200)
    assert delta_cf(margin, **GIVEN, target="score") < 0.05 and np.corrcoef(margin, X[:, 0])[0, 1] > 0.85


def test_means_in_the_users_units(library):
    y = 50_000 + 1_000 * TRUTH
    for max_gap, least, most in ((None, 0, 60), (600, 300, 600)):  # the held-out rows' standard error is 100
        found = FairRegressor(estimator(library, True), max_gap=max_gap).fit(X, y, **GIVEN).predict(X)
        assert least < delta_cf(found, **GIVEN, target="mean") < most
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
    assert objective.stats()["gap"] == pytest.approx(0.08, abs=0.015)


@pytest.mark.parametrize("settings", [{}, {"scale_pos_weight": 3}])
@pytest.mark.parametrize("weight", [None, 1 + 2 * (X[:, 0] > 0)], ids=["even", "weighted"])
def test_at_weight_0_it_is_the_librarys_own_model_starting_score_included(library, weight, settings):
    plain = estimator(library, n_estimators=60 if settings else 5, **settings).fit(X, Y, sample_weight=weight)
    ours = FairClassifier(clone(plain), weight=0).fit(X, Y, **GIVEN, sample_weight=weight)
    assert np.abs(ours.predict_proba(X) - plain.predict_proba(X)).mean() < 1e-6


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
    assert ratio(made) > 0.85 and list(model.feature_names_in_) == list(table)
    assert model.predict_proba(table).sum(1) == pytest.approx(1) and model.score(table, y) > 0.7
    assert table.b[0].tobytes() not in (stored := pickle.dumps(model))
    assert len(stored) < 3 * len(pickle.dumps(model.booster_))  # The record has the fair trees at other strengths.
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
    assert model.stats_["validation_gap"] == pytest.approx(gap) and 0.04 < gap < 0.1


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
        "sample_weight leaves": lambda: FairClassifier(estimator(library)).fit(X, Y, **GIVEN, sample_weight=Y),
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


def test_another_link_in_xgboosts_parameters_is_refused():
    with pytest.raises(ValueError, match="keeps the link of objective='count:poisson'"):
        boost("xgboost", FairObjective(**GIVEN, target="mean"), params={"objective": "count:poisson"})


@pytest.mark.filterwarnings("ignore:The argument 'eval_set'")
def test_early_stopping_under_text_labels_keeps_the_best_round_and_adds_to_it(library):
    y, held = np.array(["no", "yes"])[Y], slice(4_000, None)
    stop = {"callbacks": [lightgbm.early_stopping(5, verbose=False)]} if library == "lightgbm" else {"verbose": False}
    base = estimator(library, n_estimators=999, **{"early_stopping_rounds": 5} if library == "xgboost" else {})
    plain, fair = (
        FairClassifier(base, weight=weight).fit(
            X[:4_000], y[:4_000], f=LEVEL[:4_000], s=S[:4_000], eval_set=[(X[held], np.char.upper(y[held]))], **stop
        )
        for weight in (0, 1)
    )
    expected = clone(base).fit(X[:4_000], Y[:4_000], eval_set=[(X[held], Y[held])], **stop)
    assert plain.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-6)
    assert delta_cf(fair.predict(X), **GIVEN) < 0.04


@pytest.mark.parametrize("kind", ["dart", "warm", "linear", "sigmoid", "custom"])
def test_the_librarys_own_ways_of_fitting(library, kind):
    if library == "xgboost" and kind in ("linear", "sigmoid"):
        pytest.skip("LightGBM's alone")

    def logistic(y, margin):
        return expit(margin) - y, expit(margin) * expit(-margin)

    dart = {"boosting_type": "dart"} if library == "lightgbm" else {"booster": "dart", "rate_drop": 0.1}
    settings = {
        "dart": dart,
        "linear": {"linear_tree": True},
        "sigmoid": {"sigmoid": 2},
        "custom": {"objective": logistic},
    }
    warm = {"init_model" if library == "lightgbm" else "xgb_model": estimator(library, n_estimators=9).fit(X, Y)}
    model = FairClassifier(estimator(library, n_estimators=30, **settings.get(kind, {})))
    model.fit(X, Y, **GIVEN, **warm if kind == "warm" else {})
    served = model.booster_.predict(X if library == "lightgbm" else data(library))
    assert served == pytest.approx(model.predict_proba(X)[:, 1], abs=1e-5) and delta_cf(served > 0.5, **GIVEN) < 0.03


@pytest.mark.parametrize(
    ("library", "settings", "y"),
    [
        ("lightgbm", {"subsample": 0.5, "subsample_freq": 1}, Y),
        ("xgboost", {"subsample": 0.5}, Y),
        ("xgboost", {"subsample": 0.5, "tree_method": "exact"}, Y),
        ("xgboost", {"booster": "dart", "rate_drop": 0.3}, Y),
        ("xgboost", {"num_parallel_tree": 2}, Y + (TRUTH > 1)),
    ],
)
def test_the_margins_that_a_fit_ends_with_are_those_that_it_predicts(library, settings, y):
    model, offset = estimator(library, n_estimators=10, **settings), X.T[:1].copy() if y is Y else None
    params = {} if offset is None else {"init_score" if library == "lightgbm" else "base_margin": offset[0]}
    before, (trees, margins) = model.get_params(), libraries.kind(library).fitted(model, X, y, params)
    assert margins == pytest.approx(trees.margins(X, offset), abs=1e-4)
    assert model.get_params().get("callbacks") == before.get("callbacks") and b"cfreg" not in pickle.dumps(model)


def test_an_offset_is_part_of_what_is_made_fair(library):
    name, offset = "init_score" if library == "lightgbm" else "base_margin", 0.5 * X[:, 1] - 0.7
    model = FairClassifier(estimator(library), max_gap=0.1).fit(X, Y, **GIVEN, **{name: offset})
    assert delta_cf(made := model.predict(X, offset=offset), **GIVEN) < 0.1
    assert (model.predict(X, **{name: offset}) == made).all()
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)
    with pytest.raises(ValueError, match=r"\(X, f, s, offset\)"):
        model.fit(X, Y, **GIVEN, validation=(X, LEVEL, S), **{name: offset})


@pytest.mark.parametrize("loss", [("poisson", "count:poisson"), ("tweedie", "reg:tweedie")])
def test_a_log_link_closes_the_gap_in_means_and_keeps_the_mean(library, loss):
    y, base = GENERATOR.poisson(np.exp(0.3 * TRUTH)), estimator(library, True, objective=loss[library == "xgboost"])
    plain, fair = clone(base).fit(X, y).predict(X), FairRegressor(base).fit(X, y, **GIVEN).predict(X)
    assert delta_cf(fair, **GIVEN, target="mean") < delta_cf(plain, **GIVEN, target="mean") / 10
    assert fair.mean() == pytest.approx(plain.mean(), rel=1e-4)


def test_predict_passes_the_librarys_options_on_or_refuses_them(library):
    model = FairClassifier(estimator(library, n_estimators=20)).fit(X, Y, **GIVEN)
    raw, partial = (
        ("raw_score", {"num_iteration": 5}) if library == "lightgbm" else ("output_margin", {"iteration_range": (0, 5)})
    )
    assert model.predict(X, **{raw: True}) == pytest.approx(model.decision_function(X))
    with pytest.raises(ValueError, match="leave out the fair trees"):
        model.predict(X, **partial)
    if library == "lightgbm":
        assert model.predict(X, pred_contrib=True).sum(1) == pytest.approx(model.decision_function(X))


def test_a_missed_budget_is_named_and_not_rewarded(library):
    x = np.column_stack([X[:, 0], S])
    stuck = FairRegressor(estimator(library, True, monotone_constraints=(0, 1)), max_gap=0.05)
    with pytest.warns(cfreg.FairnessWarning, match="budget is missed"):
        stuck.fit(x, 1.0 * Y, **GIVEN)
    free = FairRegressor(estimator(library, True), max_gap=0.05).fit(x, 1.0 * Y, **GIVEN)
    assert stuck.score(x, Y) < 0 < free.score(x, Y) and free.repair_.after.gap < 0.05 < 0.2 < free.repair_.before.gap


def test_validation_rows_with_labels_of_their_own_count(library):
    f = np.where(np.arange(N) % 3, LEVEL, 7)
    model = FairClassifier(estimator(library), max_gap=0.1).fit(X, Y, **GIVEN, validation=(X, f, S))
    assert model.stats_["validation_gap"] == pytest.approx(delta_cf(model.predict(X), f=f, s=S))


@pytest.mark.parametrize(
    ("kind", "y", "given", "options"),
    [
        (
            FairClassifier,
            Y,
            {"s": cfreg.Each({"a": S, "b": np.where(LEVEL > 0, X[:, 0] > 1, np.nan)})},
            {"max_gap": 0.2},
        ),
        (FairClassifier, Y, {"s": cfreg.Probabilities({"a": 0.9 - 0.8 * S, "b": 0.1 + 0.8 * S})}, {"max_gap": 0.15}),
        slow(FairClassifier, Y, {}, {"max_gap": 0.15, "target": "score"}),
        (FairClassifier, Y, {"sample_weight": np.arange(N) % 3}, {"min_ratio": 0.7, "positive_rate": 0.2}),
        (FairClassifier, np.digitize(TRUTH, [-1, 1]), {}, {"max_gap": 0.15}),
        (FairRegressor, 20 + TRUTH, {}, {"min_ratio": 0.97}),
        slow(FairClassifier, Y, {"f": LEVEL + X[:, 0] / 9}, {"max_gap": 0.15}),
    ],
)
def test_the_record_of_each_kind_of_budget(kind, y, given, options):
    model = kind(estimator("lightgbm", kind is FairRegressor, n_estimators=40), **options).fit(X, y, **GIVEN | given)
    record = pickle.loads(pickle.dumps(model)).repair_
    assert record.strength > 0 and record.after.gap < 0.7 * record.before.gap and record.check.outcome != "fail"
    assert str(record) and record.booster.current_iteration() == model.booster_.current_iteration()


class _Given:
    def fit(self, X, y, sample_weight=None):
        s = np.arange(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))) % 2
        return super().fit(X, y, f=None, s=s, sample_weight=sample_weight)


class GivenClassifier(_Given, FairClassifier):
    pass


class GivenRegressor(_Given, FairRegressor):
    pass


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [GivenClassifier, GivenRegressor])
def test_scikit_learns_own_checks(library, kind):
    base = estimator(
        library, kind is GivenRegressor, n_estimators=30, **{"min_child_samples": 1} if library == "lightgbm" else {}
    )
    found = check_estimator(kind(base), on_fail=None)
    failed = {(check["check_name"], str(check["exception"])[:150]) for check in found if check["status"] == "failed"}
    assert not {name: why for name, why in failed if name not in UNLIKE_SCIKIT_LEARN}


UNLIKE_SCIKIT_LEARN = {
    "check_sample_weight_equivalence_on_dense_data": "the libraries bin by rows, and the test's own s follows them too",
    "check_sample_weight_equivalence_on_sparse_data": "likewise",
    "check_supervised_y_2d": "a column of labels is taken without a warning",
    "check_complex_data": "it is refused in other words",
    "check_estimators_empty_data_messages": "XGBoost refuses it in other words",
    "check_fit2d_1sample": "one row is refused, as a single group",
}


def test_too_few_rounds_are_named(library):
    with pytest.warns(cfreg.FairnessWarning, match="After 5 rounds the gap is still"):
        boost(library, FairObjective(**GIVEN), rounds=5)
    with pytest.warns(cfreg.FairnessWarning, match="max_gap=0.02"):
        boost(library, FairObjective(**GIVEN, max_gap=0.02), rounds=10)


@pytest.mark.slow
def test_it_loads_on_first_use_and_needs_neither_library():
    script = "import sys, cfreg; cfreg.boosting.FairObjective; print({'lightgbm', 'xgboost'} & set(sys.modules))"
    assert python("-c", script).strip() == "set()"


def test_a_booster_that_knows_its_rows_by_heart_is_fair_on_new_ones(library):
    deep, seen, record = estimator(library, max_depth=8, n_estimators=300, learning_rate=0.4), slice(2_000), {}
    more = {"eval_set": [(X[-200:], Y[-200:])]}
    more |= {"callbacks": [lightgbm.record_evaluation(record)]} if library == "lightgbm" else {"verbose": False}
    plain, recorded = deep.fit(X[seen], Y[seen], **more), repr(record)
    model, new = FairClassifier(deep), {"f": LEVEL[2_000:], "s": S[2_000:]}
    model.fit(X[seen], Y[seen], f=LEVEL[seen], s=S[seen], **more)
    assert plain.score(X[seen], Y[seen]) > 0.99 and repr(record) == recorded
    assert delta_cf(model.predict(X[2_000:]), **new) < delta_cf(plain.predict(X[2_000:]), **new) / 4


def test_named_columns_are_matched_by_name(library):
    table = pd.DataFrame(X, columns=["merit", "the proxy", "level"])
    other = table[["level", "the proxy", "merit"]].assign(id=0)
    models = [FairClassifier(estimator(library, n_estimators=30), max_gap=0.1) for _ in range(2)]
    for model, held in zip(models, (table, other), strict=True):
        model.fit(
            table[:3_000], Y[:3_000], f=LEVEL[:3_000], s=S[:3_000], validation=(held[3_000:], LEVEL[3_000:], S[3_000:])
        )
    assert np.array_equal(models[0].predict_proba(table), models[1].predict_proba(other))
    with pytest.raises(ValueError, match="lacks the column 'merit'"):
        models[0].predict(other.drop(columns="merit"))

    plain = estimator(library, n_estimators=30).fit(table[:1_000], Y[:1_000])
    first, second = (cfreg.boosting.repair(plain, x, **GIVEN, max_gap=0.15) for x in (table, other))
    scores = logit(plain.predict_proba(table)[:, 1])
    assert first.strength > 0 and np.array_equal(first(scores, table), second(scores, other))


@short
def test_a_fair_model_is_one_to_start_from(library):
    first = FairClassifier(estimator(library, n_estimators=10)).fit(X, Y, **GIVEN)
    start = {"init_model" if library == "lightgbm" else "xgb_model": first}
    second = clone(first).fit(X, Y, **GIVEN, **start)
    assert libraries.trees_of(second.booster_).rounds > libraries.trees_of(first.booster_).rounds + 10


def test_a_repair_takes_the_estimators_own_label_as_favourable():
    plain = estimator("lightgbm", n_estimators=20).fit(X[:1_000], np.where(Y[:1_000], "a yes", "no"))
    by_label, by_number = (
        cfreg.boosting.repair(plain, X, **GIVEN, min_ratio=0.7, favourable=good) for good in ("A yes", 0)
    )
    assert by_label.summary == by_number.summary


def test_vector_leaves_are_refused_by_name():
    with pytest.raises(ValueError, match="multi_strategy"):
        FairClassifier(estimator("xgboost", n_estimators=2, multi_strategy="multi_output_tree")).fit(X, LEVEL, **GIVEN)
