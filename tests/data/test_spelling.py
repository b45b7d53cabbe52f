"""Case and surrounding spaces do not count in text labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier

import cfreg
from tests.support import Variant, assert_same

generator = np.random.default_rng(0)
S, F = generator.choice(["Émigré", "Native"], 3_000), generator.choice(["North", "South"], 3_000)
Y = np.where(generator.random(3_000) < 0.4 + 0.2 * (S == "Native"), "Yes", "No")


def typed(labels):
    """A third of the rows as someone else would have typed them."""
    forms = [str, str, str, str, str.upper, lambda label: f"\t{label.lower()}\xa0".replace("é", "e\u0301")]
    return np.array([forms[row % 6](label) for row, label in enumerate(labels)])


def test_an_audit_is_that_of_the_clean_labels_and_shows_the_commonest_spelling():
    clean = cfreg.audit(Y, f=F, s=S, y=Y[::-1], reference="Native", favourable="Yes")
    found = cfreg.audit(typed(Y), f=typed(F), s=typed(S), y=typed(Y)[::-1], reference=" native", favourable="YES")
    assert found.to_dict() == clean.to_dict()


def test_decisions_and_true_labels_may_each_have_their_own_spelling():
    assert cfreg.audit(Y, f=F, s=S, y=np.char.lower(Y)).accuracy == 1
    assert cfreg.metrics.delta_eo(typed(Y), y=typed(F), s=typed(S)) == cfreg.metrics.delta_eo(Y, y=F, s=S)
    labels = cfreg.audit({"a": Y, "b": np.char.upper(Y)}, f=F, s=S, target="labels").by_label
    assert labels[0]["gap"] == labels[1]["gap"]


@pytest.mark.parametrize("as_categories", [pd.Categorical, lambda labels: pl.Series(labels, dtype=pl.Categorical)])
def test_a_column_typed_as_categorical_is_taken_literally(as_categories):
    twins = np.where(S == "Native", "a", "A")
    assert cfreg.audit(Y, f=F, s=as_categories(twins)).groups == ["A", "a"]


def test_training_takes_a_later_spelling_for_the_first():
    variant = Variant("decision", "categorical")
    clean, other = variant.warmed(), variant.warmed()
    for batch in map(variant.batch, range(5, 8)):
        clean(variant.z(batch), f=batch.f, s=batch.s)
        other(variant.z(batch), f={"dept": typed(batch.f["dept"])}, s=np.char.upper(batch.s))
    assert_same(clean, other)


def test_trees_take_two_spellings_for_one_class():
    x = np.c_[Y == "Yes", S == "Native"] + generator.normal(size=(3_000, 2))
    model = cfreg.boosting.FairClassifier(LGBMClassifier(n_estimators=5, verbose=-1), weight=0, favourable="yes")
    assert model.fit(x, typed(Y), f=F, s=S).classes_.tolist() == ["No", "Yes"]
    assert model.score(x, np.char.lower(Y)) == model.score(x, Y) > 0.6
