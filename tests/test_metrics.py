import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate

from cfreg import metrics
from cfreg.datasets import load_adult
from tests.support import berkeley


def test_berkeley():
    admitted, department, sex = berkeley()
    assert metrics.delta_dp(admitted, s=sex) == pytest.approx(0.141645, abs=1e-6)
    assert metrics.delta_cf(admitted, f=department, s=sex) == pytest.approx(0.064119, abs=1e-6)


def test_adult_matches_table_1():
    train, test = load_adult()
    assert (len(train), len(test), len(train.f.unique())) == (30_162, 15_060, 14)
    assert 1 - np.concatenate([train.s, test.s]).mean() == pytest.approx(0.325, abs=5e-4)
    assert np.concatenate([train.y, test.y]).mean() == pytest.approx(0.248, abs=5e-4)


@pytest.mark.slow
def test_sex_is_an_input_only_when_asked_for():
    without, with_sex = load_adult()[0], load_adult(include_sensitive=True)[0]
    assert not any(name.startswith("sex") for name in without.feature_names)
    assert with_sex.x[:, :-1].equal(without.x) and with_sex.x[:, -1].equal(without.s.float())


@pytest.mark.parametrize("groups", [2, 4])
def test_rates_agree_with_fairlearn(groups):
    generator = np.random.default_rng(0)
    f, s, y, weight = *generator.integers([[5], [groups], [2]], size=(3, 3000)), generator.random(3000)
    decided = generator.random(3000) < 0.2 + 0.03 * f * s + 0.1 * y

    def judged(control):
        frame = MetricFrame(
            metrics=selection_rate, y_true=y, y_pred=decided, sensitive_features=s, control_features=control,
            sample_params={"sample_weight": weight},
        )  # fmt: skip
        return (
            frame.difference()
            if control is None
            else np.average(frame.difference(), weights=np.bincount(control, weight))
        )

    assert metrics.delta_cf(decided, f=f, s=s, sample_weight=weight) == pytest.approx(judged(f))
    assert metrics.delta_eo(decided, y=y, s=s, sample_weight=weight) == pytest.approx(judged(y))
    assert metrics.delta_dp(decided, s=s, sample_weight=weight) == pytest.approx(judged(None))


def test_a_stratum_with_one_group_is_left_out():
    assert metrics.delta_cf([1, 0, 1, 1, 0, 0, 0], f=[0, 0, 1, 1, 2, 2, 2], s=[0, 1, 0, 1, 0, 0, 0]) == 0.5


def test_classes_are_compared_by_total_variation():
    assert metrics.delta_dp(list("aabc") + list("abbb"), s=[0] * 4 + [1] * 4) == 0.5


def test_labels_give_the_worst_labels_gap():
    decided, s = {"a": [1, 1, 0, 0, 1, 0, 0, 0], "b": [0, 0, 0, 0, 1, 1, 1, 0]}, [0] * 4 + [1] * 4
    assert metrics.delta_dp(decided, s=s, target="labels") == 0.75


def test_a_score_gives_the_worst_gap_of_its_percentiles():
    generator = np.random.default_rng(0)
    f, s, weight = generator.integers([[3], [2], [4]], size=(3, 1_000))
    scores = generator.normal(size=1_000) * (1 + s)
    gaps = [metrics.delta_cf(scores > cutoff, f=f, s=s) for cutoff in np.quantile(scores, np.arange(1, 20) / 20)]
    assert metrics.delta_cf(scores, f=f, s=s, target="score") == pytest.approx(max(gaps))
    repeated = metrics.delta_dp(np.exp(scores).repeat(weight), s=s.repeat(weight), target="score")
    assert metrics.delta_dp(scores, s=s, sample_weight=weight, target="score") == pytest.approx(repeated)


def test_tied_scores_get_a_cutoff_on_each_side():
    scores, s = np.r_[np.linspace(0, 0.9, 48), np.ones(52)], np.arange(100) >= 48
    assert metrics.delta_dp(scores, s=s, target="score") == metrics.delta_dp(-scores, s=s, target="score") == 1


def test_means_and_float_categories():
    assert metrics.delta_cf([1.5, 2.0, 7.0, 4.0], f=[1.0, 1.0, 2.0, 2.0], s=[0, 1, 0, 1], target="mean") == 1.75


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y_pred": [0.2, 0.9, 0.4, 0.1]}, "y_pred must be hard decisions"),
        ({"y_pred": np.eye(4)}, "argmax"),
        ({"f": [0.1, 0.2, 0.3, 0.4]}, "cfreg.audit"),
        ({"s": [1, 1, 1, 1]}, "single group"),
        ({"f": [0, 1, 0, 1]}, "no stratum of f holds two groups"),
        ({"y_pred": [], "f": [], "s": []}, "Nothing to compare"),
        ({"sample_weight": [0, 0, 0, 0]}, "Nothing to compare"),
        ({"target": "regression"}, "target must be"),
        (
            {"y_pred": pd.Series([1, 0, 1, 1]), "s": pd.Series([0, 1, 0, 1], index=[3, 2, 1, 0])},
            "indexes of y_pred and s",
        ),
    ],
)
def test_refusals(changes, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.delta_cf(**{"y_pred": [1, 0, 1, 1], "f": [0, 0, 1, 1], "s": [0, 1, 0, 1]} | changes)
