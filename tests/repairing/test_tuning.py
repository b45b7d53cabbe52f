"""A budget holds on new rows, however far the booster and the fair trees have fitted the luck of their own."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier

from cfreg import FairnessWarning
from cfreg.boosting import FairClassifier
from cfreg.boosting.libraries import trees_of
from cfreg.boosting.margins import _without_own_influence
from cfreg.boosting.stage import BoosterRows
from cfreg.data import Declared, Reading
from cfreg.metrics import delta_cf
from cfreg.repairing.tuning import _bandwidth


def booster(**settings):
    return LGBMClassifier(n_estimators=200, n_jobs=1, verbose=-1, **settings)


def people(rows, seed, proxy=1.2, direct=0.0):
    """`direct` is what S adds to the label's logit, beyond all that x says."""
    generator = np.random.default_rng(seed)
    f = generator.integers(3, size=rows)
    s = generator.random(rows) < 0.35 + 0.1 * f
    x = np.column_stack([generator.normal(size=(rows, 3)), generator.normal(proxy * (s - 0.5)), f])
    return x, generator.logistic(x @ [1.5, 0, 0, 1, 0.3] + direct * (s - 0.5) - 0.7) > 0, {"f": f, "s": s}


@pytest.mark.parametrize("class_weight", [None, {0: 1, 1: 4}])
def test_a_classifiers_own_rows_are_made_to_show_the_gap_and_the_volume_of_new_ones(class_weight):
    (x, y, groups), trained, held = people(66_000, 0, direct=3), np.arange(6_000), np.arange(6_000, 66_000)
    model = booster(class_weight=class_weight).fit(x[trained], 1 * y[trained])
    inputs = BoosterRows(trees_of(model), x, None)
    reading, first = Reading.of(groups, Declared()), np.arange(66_000) < 6_000
    mended = _without_own_influence(inputs, reading.take(first), reading.take(~first), 1 * y)

    def figures(source, rows):
        decisions = source.margins(rows)[0] > 0
        return [delta_cf(decisions, **{name: column[rows] for name, column in groups.items()}), decisions.mean()]

    assert figures(inputs, trained)[0] > figures(inputs, held)[0] + 0.1
    assert figures(mended, trained) == pytest.approx(figures(inputs, held), abs=0.035)
    assert (mended.margins(held) == inputs.margins(held)).all()


@pytest.mark.parametrize("class_weight", [None, {False: 1, True: 4}])
def test_a_volume_under_a_budget_holds_on_new_rows(class_weight):
    (x, y, groups), new = people(8_000, 1), people(20_000, 2)[0]
    model = FairClassifier(booster(class_weight=class_weight), max_gap=0.1, positive_rate=0.2).fit(x, y, **groups)
    assert model.predict(new).mean() == pytest.approx(0.2, abs=0.02)


def test_scores_that_are_far_from_the_cut_off_do_not_widen_its_bandwidth():
    z = np.random.default_rng(0).normal(0, 2, (1, 2_500))
    certain = np.where(np.abs(z) > 2, 36 * np.sign(z), z)  # as a forest's probabilities of 0 and 1 are
    assert _bandwidth(z) < _bandwidth(certain) < 3 * _bandwidth(z) < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("setting", [{}, {"proxy": 2.0}, {"direct": 1.5}], ids=["weak proxy", "strong proxy", "direct"])
def test_a_budget_alone_holds_from_few_rows(setting):
    (new, _, theirs), model = people(100_000, 99, **setting), FairClassifier(booster(), max_gap=0.05)
    draws = (people(10_000, seed, **setting) for seed in range(20))
    gaps = [delta_cf(model.fit(x, y, **groups).predict(new), **theirs) for x, y, groups in draws]
    assert sum(gap <= 0.05 for gap in gaps) >= 17 and np.mean(gaps) > 0.02


def test_coarse_inputs_that_open_the_gap_the_other_way_do_not_miss_in_silence():
    def coarse(x):
        return np.c_[np.digitize(x[:, 0], [-0.6, 0, 0.6]), np.digitize(x[:, 3], [-0.6, 0.6]), x[:, 4]]

    (x, y, groups), (new, _, theirs) = people(20_000, 13, proxy=2.5), people(100_000, 99, proxy=2.5)
    with pytest.warns(FairnessWarning, match="budget is missed"):
        model = FairClassifier(booster().set_params(n_estimators=40), max_gap=0.03).fit(coarse(x), y, **groups)
    assert delta_cf(model.predict(coarse(new)), **theirs) > 0.04
