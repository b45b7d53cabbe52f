import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks import synthetic
from cfreg.constraint import Options, Processes, propensity
from cfreg.data import Declared, encode_all, read
from tests.support import Regularizer, assert_same, response

ROWS = synthetic.continuous_rows(10_000, torch.Generator().manual_seed(0))
RAW = ROWS.f.double().numpy() * [30_000, 0.01] + [1.7e9, 0.3]


def estimate(model, f, s, streaming, weight=None):
    schema, batch = encode_all(read({"f": f, "s": s}, weight), Declared())
    found = propensity.build(model, schema, Options(propensity=model))
    if streaming:
        first, *parts = map(batch.take, np.array_split(np.arange(len(batch)), 20) * 22)
        found.start(first, Processes())
        for part in parts:
            found.learn(part, found.measure(part, None), Processes())
    else:
        found.fit(batch)
    return found.at_points(batch).mix.probability[1]


@pytest.mark.parametrize("streaming", [False, True])
class TestModels:
    def test_counts_are_the_weighted_shares(self, streaming):
        f, weight = (ROWS.f[:, 0] > 0).long().numpy(), np.linspace(1, 5, 10_000)
        expected = (np.bincount(f, weight * ROWS.s.numpy()) / np.bincount(f, weight))[f]
        np.testing.assert_allclose(
            estimate("counts", f, ROWS.s, streaming, weight), expected, 2e-3 if streaming else 1e-7
        )

    def test_logistic_agrees_with_scikit_learn_on_raw_columns(self, streaming):
        expected = LogisticRegression().fit(ROWS.f, ROWS.s).predict_proba(ROWS.f)[:, 1]
        assert np.abs(estimate("logistic", RAW, ROWS.s, streaming) - expected).mean() < 0.02

    def test_the_mlp_finds_the_truth(self, streaming):
        assert (
            np.abs(estimate("mlp", RAW, ROWS.s, streaming) - synthetic.continuous_propensity(ROWS.f).numpy()).mean()
            < 0.05
        )


def test_fit_freezes_the_estimate(variant):
    whole = variant.batch(99, 500)
    reg = variant.regularizer().fit(f=whole.f, s=whole.s)
    before = {key: value for key, value in reg.state_dict().items() if "propensity" in key}
    for batch in map(variant.batch, range(3)):
        reg(variant.z(batch), f=batch.f, s=batch.s)
    assert before
    assert_same({key: reg.state_dict()[key] for key in before}, before)


def test_labels_that_fit_did_not_see_are_taken_in(variant):
    whole, batch = variant.batch(99, 500), variant.batch(0, 200)
    reg, s = variant.regularizer().fit(f=whole.f, s=whole.s), np.where(np.arange(200) % 4, batch.s, "x")
    for _ in range(8):
        reg(variant.z(batch), f=batch.f, s=s)
    assert response(reg, variant.z(batch), batch.f, s)[1][s == "x"].any()
    with pytest.raises(ValueError, match="labels that fit"):
        variant.regularizer(propensity=LogisticRegression()).fit(f=whole.f, s=whole.s)(variant.z(batch), f=batch.f, s=s)


def test_an_own_estimator_needs_fit_also_after_loading(variant):
    reg, resumed = (variant.regularizer(propensity=LogisticRegression()) for _ in range(2))
    batch = variant.batch(0, 300)
    z, rows = variant.z(batch), {"f": batch.f, "s": batch.s}
    reg.fit(**rows)
    for _ in range(4):
        reg(z, **rows)
    resumed.load_state_dict(reg.state_dict())
    with pytest.raises(RuntimeError, match="fit"):
        resumed(z, **rows)
    torch.testing.assert_close(response(resumed.fit(**rows), z, **rows), response(reg, z, **rows))
    assert response(reg, z, **rows)[0] > 0


def test_counts_refuse_a_continuous_f():
    with pytest.raises(ValueError, match="categorical="):
        Regularizer(propensity="counts").fit(f=ROWS.f, s=ROWS.s)
