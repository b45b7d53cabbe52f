"""A repair in service: which batches it takes, and which it refuses."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cfreg
from tests.repairing.test_repair import NEW_SCORES, NEW_X, repaired

SCORES, X = NEW_SCORES[:50], NEW_X[:50]


def test_other_spellings_change_no_score():
    typed = X.assign(hobby=" " + X.hobby.str.upper(), dept=X.dept.astype(str).str.title())
    assert (repaired()(SCORES, typed) == repaired()(SCORES, X)).all()


@pytest.mark.parametrize(
    "change",
    [{"hobby": None}, {"hobby": ""}, {"dept": "music"}, {"distance": np.nan}, {"income": X.income / 1e6}],
    ids=lambda change: next(iter(change)),
)
def test_a_column_that_is_wholly_missing_or_unseen_is_named(change):
    fixed, odd = repaired(), X.assign(**change)
    for serve in (fixed, fixed.decide, fixed.features):
        with pytest.raises(ValueError, match=rf"{next(iter(change))}.*strict=False"):
            serve(SCORES, odd)
        assert len(serve(SCORES, odd, strict=False)) == 50 and len(serve(SCORES[:49], odd[:49])) == 49


@pytest.mark.parametrize(
    "scale", [expit, lambda z: 100 * expit(z), lambda z: np.log(expit(z)), lambda z: 600 + 20 * z, lambda z: z / 100]
)
def test_scores_on_another_scale_are_refused(scale):
    with pytest.raises(ValueError, match="not on the scale"):
        repaired().decide(scale(NEW_SCORES[:80]), NEW_X[:80])


@functools.cache
def sparse(rows, seed):
    """Scores that mostly lie within 0 to 1, a column that is mostly missing, and one of mostly rare labels."""
    generator = np.random.default_rng(seed)
    x = pd.DataFrame({"town": generator.zipf(1.1, rows).astype(str), "debt": generator.pareto(1, rows)})
    x.loc[generator.random(rows) < 0.95, "debt"] = np.nan
    return generator.normal(0.5, 0.3, rows), x


def test_random_batches_are_never_refused(monkeypatch):
    monkeypatch.setattr("cfreg.repairing.constants.STEPS", 5)
    fixed = cfreg.repair(*sparse(600, 0), f=None, s=np.arange(600) % 2, max_gap=0.3)
    scores, x = sparse(200_000, 1)
    batches = [*(slice(start, start + 50) for start in range(0, 20_000, 50)), slice(1), slice(None)]
    assert sum(len(fixed.decide(scores[rows], x[rows])) for rows in batches) == 220_001


@pytest.mark.parametrize("rows", [1, 50])
def test_predict_proba_is_not_read_as_logits(rows):
    chances = expit(np.outer(SCORES[:rows], [-1, 1])).astype(np.float32)
    with pytest.raises(ValueError, match="sum to 1"):
        repaired()(chances, X[:rows])
