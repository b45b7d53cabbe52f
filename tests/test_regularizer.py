"""The contract that every target keeps, for every kind of F."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import Regularizer, assert_near, assert_same, is_finite, network, prediction_loss, response, train


def test_weight_zero_is_the_plain_model_bit_for_bit(variant):
    train(variant, plain := network(), None, range(6))
    assert_same(variant.trained(weight=0)[0], plain)
    assert not variant.trained()[0].encoder[0].weight.equal(plain.encoder[0].weight)


def test_global_generators_are_untouched(variant):
    model = network()
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    batch = variant.batch(0)
    train(variant, model, variant.regularizer(model).fit(f=batch.f, s=batch.s), range(3))
    assert torch.get_rng_state().equal(torch_state) and (np.random.get_state()[1] == numpy_state).all()


@pytest.mark.parametrize("step_first", [False, True])
def test_the_two_hooks_equal_the_one_line_before_or_after_backward(variant, step_first):
    model = network()
    reg, optimizer = variant.regularizer(model), torch.optim.SGD(model.parameters(), 0.1)
    for batch in map(variant.batch, range(6)):
        optimizer.zero_grad()
        loss = prediction_loss(model, batch) + reg.penalty(None, batch.f, batch.s)
        for action in (reg.adversary_step, loss.backward)[:: 1 if step_first else -1]:
            action()
        optimizer.step()
    for ours, expected in zip((model, reg), variant.trained(), strict=True):
        assert_same(ours, expected)


def test_a_hooked_z_equals_a_passed_one(variant):
    def passed(model, reg, batch):
        output = model.head(hidden := model.encoder(batch.x))
        z = hidden if variant.target == "representation" else variant.pick(output)
        return prediction_loss(lambda _: output, batch) + reg(z, f=batch.f, s=batch.s)

    train(variant, model := network(), variant.regularizer(), range(6), loss=passed)
    assert_near(model, variant.trained()[0])


def test_the_penalty_is_linear_in_a_reassigned_weight(variant):
    reg, batch = variant.warmed(), variant.batch(9)
    penalty, gradient = response(reg, variant.z(batch), batch.f, batch.s)
    reg.weight = 3
    torch.testing.assert_close(response(reg, variant.z(batch), batch.f, batch.s), (3 * penalty, 3 * gradient))
    assert penalty > 0 and reg.stats()["weight"] == 3


def test_nothing_is_registered(variant):
    model, reg = variant.trained()
    assert not [*reg.parameters(), *reg.buffers(), *reg.children()]
    assert type(model) is nn.Sequential and list(model.state_dict()) == list(network().state_dict())


def test_awkward_batches_stay_finite(variant):
    batch, reg = variant.batch(0), variant.regularizer()
    late = batch._replace(s=np.where(np.arange(64) % 5, batch.s, "x"), f=dict(batch.f))
    if "dept" in batch.f:
        late.f["dept"] = np.where(late.s == "x", "new", batch.f["dept"])
    for part in (
        batch.take(slice(0)),
        batch.take([0]),
        batch.take(batch.s == "m"),
        variant.batch(1),
        late,
        late,
        batch.take(slice(0)),
    ):
        z = variant.z(part)
        penalty = reg(z, f=part.f, s=part.s)
        penalty.backward()
        assert penalty.shape == () and penalty.isfinite() and z.grad.isfinite().all()
    gradient = response(reg, variant.z(late), late.f, late.s)[1]
    assert is_finite(reg) and gradient.isfinite().all() and gradient[late.s != "x"].any()
    alone = "dept" in batch.f and (variant.kind == "categorical" or variant.target != "representation")
    assert gradient[late.s == "x"].any() != alone  # It has a stratum to itself, which an MLP cannot know so soon.


@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("rows", [slice(3), slice(None)])
def test_a_non_finite_z_poisons_nothing(variant, bad, rows):
    reg, batch = variant.warmed(), variant.batch(9)
    z = variant.z(batch).detach()
    z[rows] = bad
    reg(z.requires_grad_(), f=batch.f, s=batch.s)
    assert is_finite(reg) and np.isfinite(list(reg.stats().values())).all()
    assert 0 < response(reg, variant.z(batch), batch.f, batch.s)[1].abs().max() < 1


def test_changing_z_after_the_penalty_does_not_reach_the_queue(variant):
    reg, batch = variant.warmed(4), variant.batch(4)
    z = variant.z(batch) * 1
    reg.penalty(z, batch.f, batch.s)
    z.zero_()
    reg.adversary_step()
    assert_same(reg, variant.warmed(5))


def test_a_given_batch_replaces_the_queue(variant):
    reg, queued, given = variant.warmed(4), variant.batch(8), variant.batch(4)
    reg.penalty(variant.z(queued), queued.f, queued.s)
    with torch.no_grad():
        reg.eval().adversary_step(variant.z(given), given.f, given.s)
    reg.adversary_step()
    assert_same(reg, variant.warmed(5))


def test_a_forgotten_adversary_step_is_named():
    reg, z = Regularizer(), torch.randn(4, 2, requires_grad=True)
    with pytest.raises(RuntimeError, match="adversary_step"):
        for _ in range(300):
            reg.penalty(z, None, [0, 1, 0, 1])


def test_stats_have_the_same_keys_from_the_start(variant):
    keys = {"adversary_accuracy" if variant.target == "representation" else "gap", "weight", "coverage"}
    stats = variant.warmed(20).stats()
    assert set(stats) == set(variant.regularizer().stats()) == keys
    assert all(type(value) is float and value > 0.1 for value in stats.values())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "representation", "max_gap": 0.05}, 'max_gap has no meaning for target="representation"'),
        ({"target": "decision", "max_gap": 5}, "below 1"),
        ({"target": "mean", "max_gap": -1}, "max_gap must be finite and not negative"),
        ({"weight": -1}, "weight must be finite and not negative"),
        ({"weight": float("nan")}, "weight must be finite"),
        ({"target": "decision", "threshold": 1}, "between 0 and 1"),
        ({"target": "mean", "threshold": 0.8}, "threshold has no meaning"),
        ({"target": "representation", "from_logits": False}, "from_logits has no meaning"),
        ({"target": "decision", "adversary": nn.Linear}, "adversary has no meaning"),
        ({"adversary": nn.Linear(2, 1)}, "adversary must be a function"),
        ({"target": "decisions"}, "target must be one of"),
        ({"propensity": "forest"}, "propensity must be one of"),
        ({"propensity": object()}, "predict_proba"),
        ({"categorical": ["a"], "continuous": ["a"]}, "both name"),
        ({"categorical": True, "continuous": True}, "contradict"),
        ({"adversary_steps": 0}, "adversary_steps"),
        ({"target": "decision", "positive_rate": 0.1, "threshold": 0.5}, "contradict"),
        ({"target": "decision", "positive_rate": 5}, "positive_rate is a share of the rows and must lie between"),
        ({"target": "decision", "min_ratio": 1.25}, "min_ratio is the lowest rate over the highest"),
        ({"target": "decision", "min_ratio": "0.8"}, "min_ratio must be a number"),
        ({"target": "decision", "favourable": "approve"}, "favourable must be the number of a class"),
        ({"target": "decision", "threshold": [0.2, 0.4]}, 'only target="labels" takes several'),
        ({"target": "labels", "threshold": [0.2, 4]}, "between 0 and 1"),
        ({"target": "labels", "positive_rate": 0.1}, "positive_rate has no meaning"),
        ({"target": "score", "threshold": 0.8}, "threshold has no meaning"),
        ({"target": "score", "min_ratio": 0.8}, "min_ratio has no meaning"),
        ({"layer": "encoder"}, "model is None"),
    ],
)
def test_contradictory_options_are_refused_at_construction(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        Regularizer(**options)
