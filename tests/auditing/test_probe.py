import numpy as np
import pytest
import torch
from scipy.special import expit

import cfreg
from tests.auditing.test_audit import coin


@pytest.mark.parametrize(
    ("continuous", "groups"),
    [(True, 2), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(False, 2), (False, 3), (True, 3)])],
)
def test_the_probe_finds_only_what_f_does_not_explain(continuous, groups):
    generator, level, _ = coin(3_000, 4)
    s, noise = (level + generator.integers(4, size=3_000)) * groups // 7, generator.normal(size=(3_000, 2, 2))
    explained, leaking = (
        noise + level[:, None, None],
        noise * (1 + 4 * s[:, None, None]),
    )  # a leak that no linear model sees
    clean, leaky = (
        cfreg.probe(torch.tensor(z, requires_grad=True), f=level, s=s, continuous=continuous)
        for z in (explained, leaking)
    )
    assert max(abs(clean.accuracy - 0.5), abs(clean.baseline - 0.5)) < 0.04 and leaky.accuracy > 0.75


@pytest.mark.slow
def test_the_probe_is_at_chance_on_noise_in_small_strata():
    generator, f, s = coin(4_000, 200)
    assert cfreg.probe(generator.normal(size=(4_000, 80)), f=f.astype(str), s=s) == pytest.approx((0.5, 0.5), abs=0.03)


def test_the_probe_refuses_when_f_determines_s():
    with pytest.raises(ValueError, match="Nothing to compare"):
        cfreg.probe(np.ones((100, 2)), f=np.arange(100) % 2, s=np.arange(100) % 2)


def proxied(rows=1_500):
    """A score that says much of S, and a z that says more."""
    generator = np.random.default_rng(0)
    score = generator.normal(size=rows)
    s = generator.random(rows) < expit(1.5 * score)
    return s + generator.normal(size=rows), score, s


@pytest.mark.parametrize("continuous", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_scale_of_the_weights_changes_nothing(continuous):
    z, score, s = proxied()
    f, weight = score if continuous else score > 0, 1.0 + np.arange(len(s)) % 3
    first, *others = (cfreg.probe(z, f=f, s=s, sample_weight=scale * weight) for scale in (1, 1e-6, 1e6))
    assert first.accuracy > 0.62 and all(other == pytest.approx(first, abs=1e-9) for other in others)


@pytest.mark.slow
def test_weights_choose_the_rows_that_count():
    z, _, s = proxied()
    leaks = np.arange(len(s)) % 2 == 0
    z = np.where(leaks, s, z[::-1] > 0.5)
    high, low = (
        cfreg.probe(z, f=None, s=s, sample_weight=np.where(rows, 1, 1e-3)).accuracy for rows in (leaks, ~leaks)
    )
    assert high > 0.99 and low < 0.55


@pytest.mark.slow
def test_tails_and_missing_value_codes_in_f_change_nothing():
    z, score, s = proxied()
    clean = cfreg.probe(z, f=score, s=s)
    assert clean.accuracy > 0.62 and clean.baseline == pytest.approx(0.5, abs=0.04)
    assert cfreg.probe(z, f=np.exp(5 * score), s=s) == clean
    coded = np.r_[[99_999_999] * 3, score[3:]]
    assert cfreg.probe(z, f=coded, s=s) == pytest.approx(clean, abs=0.04)
    assert cfreg.probe(score, f=coded, s=s).accuracy == pytest.approx(0.5, abs=0.04)
