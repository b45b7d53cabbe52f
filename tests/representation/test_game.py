"""The paper's penalty, and its hand-derived gradients against autograd."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from cfreg import functional
from cfreg.constraint.propensity.network import Network
from cfreg.representation.constants import NOISE_STEPS
from tests.support import Regularizer, Variant, assert_same, response, slow

VARIANT = Variant("representation", "mixed")


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("levels", [0, 6, 40])
def test_the_network_matches_autograd_and_adam(levels, linear):
    torch.manual_seed(0)
    network = Network(3, 8, seed=0, rate=0.01, decay=0.1, linear=linear)
    network.resize(levels, 2)
    network.flat.normal_()
    x, slope = torch.randn(20, 3, requires_grad=True), torch.randn(2, 20)
    codes = np.random.default_rng(0).integers(3, size=(20, 2 * bool(levels))) + ([0, levels - 3] if levels else 0)
    flat = network.flat.clone().requires_grad_()
    weights, judge = flat.view(-1, 8), torch.optim.Adam([flat], 0.01, weight_decay=0.1)
    hidden = x @ weights[:3] + weights[3] + weights[4 + torch.tensor(codes)].sum(1)
    expected = weights[-2:] @ (hidden if linear else hidden.relu()).T
    expected.backward(slope)

    inputs = network.inputs(x.detach(), np.zeros((0, 20)), codes)
    logits, hidden = network.forward(inputs)
    network.backward(inputs, hidden.clone(), slope)
    torch.testing.assert_close(
        (logits, network.gradient, network.to_features(hidden, slope, 3)), (expected, flat.grad, x.grad)
    )
    network.step()
    judge.step()
    torch.testing.assert_close(network.flat, flat)


@pytest.mark.parametrize("groups", [2, 3])
def test_the_gradient_of_the_networks_steepness_matches_autograd(groups):
    torch.manual_seed(0)
    network = Network(4, 8, seed=0, rate=0.01)
    network.resize(0, groups)
    network.flat.normal_()
    z, beside, weight = torch.randn(20, 3, requires_grad=True), torch.randn(20, 1), torch.rand(20)
    flat = network.flat.clone().requires_grad_()
    weights = flat.view(-1, 8)
    logits = (torch.cat([z, beside], 1) @ weights[:4] + weights[4]).relu() @ weights[5:].T
    slopes = [torch.autograd.grad(logit.sum(), z, create_graph=True)[0] for logit in logits.T]
    sum(weight @ slope.square().sum(1) / 2 for slope in slopes).backward()

    _, hidden = network.forward(network.inputs(z.detach(), beside.T.numpy(), np.zeros((20, 0), int)))
    torch.testing.assert_close(network.steepness(hidden, weight, 3), flat.grad, rtol=1e-4, atol=1e-4)


def test_the_penalty_and_the_adversarys_step_are_the_papers():
    made = []

    def adversary(inputs, outputs):
        made.append(nn.Linear(inputs, outputs))
        return made[-1]

    generator = torch.Generator().manual_seed(0)
    f, z = torch.randint(3, (200,), generator=generator), torch.randn(200, 4, generator=generator, requires_grad=True)
    s = (torch.rand(200, generator=generator) < 0.2 + 0.25 * f).long()
    reg = Regularizer(weight=7, adversary=adversary, optimizer=lambda p: torch.optim.SGD(p, 0.5), adversary_steps=1)
    penalty = reg.fit(f=f, s=s).penalty(z, f, s)

    h, propensity = copy.deepcopy(made[0]), functional.empirical_propensity(f=f, s=s)
    guess = h(torch.cat([z, nn.functional.one_hot(f)], 1))[:, 0].sigmoid()
    surrogate = functional.q_surrogate(guess, s, propensity) / functional.weights(s, propensity).mean() - 0.25
    to_z, to_weight = torch.autograd.grad(surrogate, [z, h.weight])
    reg.adversary_step()
    torch.testing.assert_close((penalty, torch.autograd.grad(penalty, z)[0]), (7 * surrogate, 7 * to_z))
    torch.testing.assert_close(made[0].weight, h.weight + 0.5 * to_weight)


def test_the_default_gradient_matches_finite_differences():
    reg, batch = VARIANT.warmed(10), VARIANT.batch(11)
    z = VARIANT.z(batch).detach()
    gradient = response(reg, z, batch.f, batch.s)[1]
    step = 0.02 * gradient / gradient.norm()
    ahead, behind = (response(reg, z + sign * step, batch.f, batch.s)[0] for sign in (1, -1))
    assert (ahead - behind).item() / 0.04 == pytest.approx(gradient.norm().item(), rel=0.02)


def test_the_units_of_z_do_not_matter():
    penalties = []
    for scale in (1, 1e-3, 1e4):
        reg = Regularizer()
        penalties.append([reg(VARIANT.z(b) * scale, f=b.f, s=b.s).item() for b in map(VARIANT.batch, range(8))])
    np.testing.assert_allclose(penalties[1:], penalties[:1] * 2, atol=1e-4)


def test_a_saturated_adversary_still_gives_a_gradient():
    def certain(inputs, outputs):
        layer = nn.Linear(inputs, outputs, bias=False)
        nn.init.constant_(layer.weight, 100)
        return layer

    s = torch.arange(8) % 2
    reg, z = Regularizer(adversary=certain).fit(f=None, s=s), 2.0 * s[:, None] - 1
    penalty = reg.penalty(z.requires_grad_(), None, s)
    (gradient,) = torch.autograd.grad(penalty, z)
    assert penalty.item() == pytest.approx(0.25) and (gradient * z > 0.1).all()


@pytest.mark.parametrize("groups", [2, slow(3)])
def test_a_z_that_depends_on_f_alone_is_not_penalised(groups):
    def settled(leak):
        generator, reg, penalties = torch.Generator().manual_seed(0), Regularizer(), []
        for _ in range(4 * NOISE_STEPS):
            f = torch.randint(4, (256,), generator=generator)
            s = (f + torch.randint(4, (256,), generator=generator)) * groups // 7
            z = torch.randn(256, 3, generator=generator) + (f + leak * s)[:, None]
            penalties.append(reg(z.requires_grad_(), f=f, s=s).item())
        return np.mean(penalties[-30:]), reg.stats()["adversary_accuracy"]

    (fair, chance), (unfair, accuracy) = settled(0), settled(2)
    assert abs(fair) < 0.005 and abs(chance - 0.5) < 0.04
    assert unfair > 0.15 and accuracy > 0.85


def test_an_own_adversary_needs_fit_keeps_to_its_generator_and_resumes():
    def build():
        return Regularizer(
            adversary=lambda i, o: nn.Sequential(nn.Linear(i, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, o))
        )

    def run(reg, seeds):
        for batch in map(VARIANT.batch, seeds):
            reg(VARIANT.z(batch), f=batch.f, s=batch.s)
        return reg

    with pytest.raises(RuntimeError, match="fit"):
        run(build(), [0])
    whole, state = VARIANT.batch(0), torch.get_rng_state()
    half, resumed = run(build().fit(f=whole.f, s=whole.s), range(3)), build()
    resumed.load_state_dict(half.state_dict())
    assert_same(run(resumed, range(3, 6)), run(half, range(3, 6)))
    with torch.no_grad():
        assert resumed.penalty(VARIANT.z(whole), whole.f, whole.s) != 0
    assert torch.get_rng_state().equal(state)


def test_an_own_adversary_gives_one_logit_per_group_beyond_two():
    s = torch.arange(90) % 3
    z, reg = nn.functional.one_hot(s).float().requires_grad_(), Regularizer(adversary=nn.Linear).fit(f=None, s=s)
    penalties = [reg(z, f=None, s=s).item() for _ in range(60)]
    assert penalties[-1] > 0.1 and reg.stats()["adversary_accuracy"] > 0.9


def test_an_own_optimizer_keeps_its_state_when_levels_grow():
    made = []

    def optimizer(parameters):
        made.append(torch.optim.Adadelta(parameters))
        return made[-1]

    reg, batch = VARIANT.warmed(2, optimizer=optimizer), VARIANT.batch(0)
    reg(VARIANT.z(batch), f=batch.f | {"dept": ["new"] * 64}, s=batch.s)
    assert [state["step"] for state in made[-1].state.values()] == [15]


def test_adams_public_twin_takes_over_without_the_private_kernel(monkeypatch):
    expected = VARIANT.warmed().state_dict()
    monkeypatch.delattr(torch, "_fused_adam_")
    found = VARIANT.warmed().state_dict()
    weights = [key for key in expected if key.endswith("network.flat")]
    assert len(weights) == 3
    torch.testing.assert_close([found[key] for key in weights], [expected[key] for key in weights], rtol=0, atol=1e-4)


def test_the_hand_derived_slope_is_that_of_the_plain_formula():
    logits, s, weight = torch.linspace(-6, 6, 40, requires_grad=True), torch.arange(40.0) % 2, torch.rand(40)
    (expected,) = torch.autograd.grad(functional.squared_error(logits.sigmoid(), s, weight).sum(), logits)
    torch.testing.assert_close(functional.squared_error_slope(logits.detach().sigmoid(), s, weight), expected)


def leaking(generator, leak, scale=1.0):
    """Rows whose first feature gives S away, at `scale` times the size of the others."""
    s = torch.randint(2, (256,), generator=generator)
    z = torch.randn(256, 4, generator=generator)
    z[:, 0] = scale * (z[:, 0] + leak * (s - 0.5))
    return z.requires_grad_(), s


def test_swapping_the_groups_does_not_pay():
    generator, reg = torch.Generator().manual_seed(0), Regularizer()
    for leak in [4] * 300 + [-4]:
        z, s = leaking(generator, leak)
        reg(z, f=None, s=s)
    z, s = leaking(generator, -4)
    assert reg(z, f=None, s=s) > 0.03


def test_a_leak_in_a_faint_direction_counts_only_once_the_input_noise_has_faded():
    generator, reg, penalties = torch.Generator().manual_seed(0), Regularizer(), []
    for _ in range(7 * NOISE_STEPS + 100):
        z, s = leaking(generator, 4, scale=0.1)
        penalties.append(reg(z, f=None, s=s).item())
    assert np.mean(penalties[80:100]) < 0.02 and np.mean(penalties[-20:]) > 0.15
