"""The paper's theorems, on distributions small enough to enumerate."""

import itertools

import pytest
import torch

from cfreg import functional

F, S, Z = torch.tensor(list(itertools.product(range(2), range(2), range(3)))).T
PROPENSITY = torch.tensor([0.2, 0.7], dtype=torch.float64)[F]
EVERY_H = [torch.tensor(values, dtype=torch.float64)[3 * F + Z] for values in itertools.product((0, 1), repeat=6)]
SOFT_H = [torch.rand(6, generator=torch.Generator().manual_seed(seed)).double()[3 * F + Z] for seed in range(20)]


def joint(leak):
    z_given_f = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6]], dtype=torch.float64)[F, Z]
    return (
        (0.4 + 0.2 * F.double())
        * torch.where(S == 1, PROPENSITY, 1 - PROPENSITY)
        * (z_given_f + leak * S.double() * (Z - 1))
    )


def q(h, leak):
    return functional.q(h, S, PROPENSITY, sample_weight=joint(leak)).item()


def test_q_is_zero_for_every_h_under_conditional_independence():
    assert max(abs(q(h, 0)) for h in EVERY_H + SOFT_H) < 1e-12


def test_q_is_not_zero_otherwise():
    # The best h picks Z = 2, where the groups differ by 0.1: Σ P(f) π (1 − π) × 0.1.
    assert max(q(h, 0.1) for h in EVERY_H) == pytest.approx((0.4 * 0.16 + 0.6 * 0.21) * 0.1)


def test_q_of_h_and_its_complement_cancel():
    assert max(abs(q(h, 0.1) + q(1 - h, 0.1)) for h in SOFT_H) < 1e-8


def test_the_surrogate_bounds_q_and_meets_it_for_hard_h():
    def slack(h):
        return functional.q_surrogate(h, S, PROPENSITY, sample_weight=joint(0.1)).item() - q(h, 0.1)

    assert min(map(slack, SOFT_H)) > 0
    assert max(abs(slack(h)) for h in EVERY_H) < 1e-8


def test_with_no_f_the_weights_are_laftr_dps():
    s = torch.tensor([1, 0, 0, 1, 0, 0, 0])
    weights = functional.weights(s, functional.empirical_propensity(f=None, s=s))
    torch.testing.assert_close(weights * 7 / (2 * 5), torch.where(s == 1, 1 / 2, 1 / 5))  # equation 25


def test_counted_propensity_ignores_rows_of_weight_zero():
    found = functional.empirical_propensity(
        f=["a", "a", None, "b", "b"], s=[0, 1, None, 1, 0], sample_weight=[3, 1, 0, 1, 1]
    )
    assert found.tolist() == [0.25, 0.25, 0, 0.5, 0.5]


def test_shapes_are_never_broadcast():
    with pytest.raises(ValueError, match="shapes differ"):
        functional.q(torch.rand(12, 1), S, PROPENSITY)


def test_other_codings_of_s_and_a_continuous_f_are_refused():
    for formula in (functional.q, functional.q_surrogate):
        with pytest.raises(ValueError, match="s must hold 0 or 1"):
            formula(SOFT_H[0], S + 1, PROPENSITY)
    with pytest.raises(ValueError, match="fractional"):
        functional.empirical_propensity(f=SOFT_H[0], s=S)
