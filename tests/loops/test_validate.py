"""`validate`: the gap that is reported, and closed, is that of rows that the model does not train on."""

import copy
import math

import numpy as np
import pytest
import torch

import cfreg
from benchmarks import loop, synthetic
from tests.support import KINDS, Regularizer, Variant, assert_same, network, recorded, response, total_loss, train


def validate(variant, model, reg, batch, **options):
    with torch.inference_mode():
        model(batch.x)
        reg.validate(f=batch.f, s=batch.s, **options)


def test_reporting_changes_nothing_in_training_whatever_the_labels(variant):
    model = network()
    reg, held = variant.regularizer(model), variant.batch(50, 100)
    held = held._replace(s=np.where(np.arange(100) % 7, held.s, "only here"))
    for seeds in (range(3), range(3, 6)):
        validate(variant, model, reg, held, steer=False)
        train(variant, model, reg, seeds)
    assert_same(model, variant.trained()[0])
    assert list(reg.stats())[-1].startswith("validation_") and list(reg.stats().values())[-1] > 0


def test_many_batches_in_any_order_are_one_call_and_a_step_ends_the_pass(variant):
    whole, parts, held = variant.warmed(), variant.warmed(), variant.batch(50, 300)
    parts.validate(variant.z(held) * 0 + 1, f=held.f, s=held.s, steer=False)
    for reg in (whole, parts):
        reg(variant.z(batch := variant.batch(5)), f=batch.f, s=batch.s)
    whole.validate(-variant.z(held), f=held.f, s=held.s)
    for part in map(held.take, (slice(200, 300), slice(0), slice(1), slice(1, 200))):
        parts.validate(-variant.z(part), f=part.f, s=part.s)
        parts.stats()
    assert parts.stats() == pytest.approx(whole.stats(), rel=1e-5)
    for reg in (whole, parts):
        reg(variant.z(batch), f=batch.f, s=batch.s)
    torch.testing.assert_close(*(response(reg, variant.z(batch), batch.f, batch.s) for reg in (whole, parts)))


def test_steering_resumes_exactly_and_no_row_is_saved(variant):
    model, reg = variant.trained(5)
    size = sum(tensor.nbytes for tensor in reg.state_dict().values())
    validate(variant, model, reg, variant.batch(50, 20_000))
    assert sum(tensor.nbytes for tensor in reg.state_dict().values()) < size + 2_000
    other, loaded = copy.deepcopy((model, reg))
    assert loaded.stats() == reg.stats()
    for pair in ((model, reg), (other, loaded)):
        train(variant, *pair, range(5, 9))
    assert_same(other, model)
    assert_same(loaded, reg)
    assert model.head.weight.equal(variant.trained(9)[0].head.weight) == (variant.target == "representation")


@pytest.mark.parametrize("steps", [0, 5])
@pytest.mark.parametrize("target", ["decision", "labels", "mean"])
def test_the_figure_is_the_metrics_also_with_weights_and_new_labels(target, steps):
    variant = Variant(target, "categorical")
    reg, held, weight = variant.warmed(steps), variant.batch(50, 500), np.arange(500) % 3
    for s in (held.s, np.where(np.arange(500) % 4, held.s, "new")):
        (fresh := copy.deepcopy(reg)).validate(z := variant.z(held).detach(), f=held.f, s=s, sample_weight=weight)
        gap = cfreg.metrics.delta_cf(
            z if target == "mean" else z > 0, f=held.f, s=s, sample_weight=weight, target=target
        )
        assert fresh.stats()["validation_gap"] == pytest.approx(gap, rel=1e-5)


@pytest.mark.parametrize("steps", [0, 30])
@pytest.mark.parametrize("size", [0, 0.15])
@pytest.mark.parametrize("kind", KINDS[1:])
def test_along_a_continuous_f_it_finds_a_gap_that_changes_sign_and_invents_none(kind, size, steps):
    variant = Variant("decision", kind)
    reg, held = variant.warmed(steps), variant.batch(50, 8_000)
    difference = size * torch.tanh(2 * held.x[:, 1])
    z = torch.bernoulli(0.5 + difference * held.x[:, 2] / 2, generator=torch.Generator().manual_seed(0)) * 4 - 2
    reg.validate(z, f=held.f, s=held.s)
    assert reg.stats()["validation_gap"] == pytest.approx(difference.abs().mean().item(), abs=0.025)


def test_the_representations_figure_is_the_adversarys_accuracy():
    variant = Variant("representation", "mixed")
    reg, held = variant.regularizer(), variant.batch(50, 2_000)
    reg.validate(held.x, f=held.f, s=held.s)
    assert math.isnan(reg.stats()["validation_adversary_accuracy"])
    for z, accuracy in ((held.x, 1), (held.x * torch.tensor([1, 1, 0, 1, 1]), 0.5)):
        (reg := variant.warmed(400)).validate(z, f=held.f, s=held.s)
        assert reg.stats()["validation_adversary_accuracy"] == pytest.approx(accuracy, abs=0.08)


def test_a_pass_between_the_forward_pass_and_the_penalty_does_not_take_its_z():
    variant = Variant("decision", "categorical")

    def loss(model, reg, batch):
        found = total_loss(model, None, batch)
        validate(variant, model, reg, variant.batch(50, 99), steer=False)
        return found + reg(f=batch.f, s=batch.s)

    assert_same(variant.trained(loss=loss)[0], variant.trained()[0])


def test_a_refused_pass_changes_nothing(variant):
    reg, held = variant.warmed(), variant.batch(50)
    with pytest.raises(ValueError, match="Lengths differ"):
        reg.validate(variant.z(held), f=held.f, s=held.s[1:])
    assert_same(reg, variant.warmed())


@pytest.mark.parametrize("kind", [KINDS[0], pytest.param(KINDS[1], marks=pytest.mark.slow)])
def test_a_budget_is_held_on_the_held_out_rows(kind):
    """A model of one number, whose gap is 0.15 wider on new rows than on its own."""
    variant, bias = Variant("decision", kind), torch.zeros((), requires_grad=True)
    reg, optimizer = variant.regularizer(max_gap=0.1), torch.optim.SGD([bias], 0.3)
    *batches, held = (variant.batch(seed, 1_000 if seed < 7 else 20_000) for seed in range(8))
    for step in range(500):
        batch = batches[step % 7]
        optimizer.zero_grad()
        (bias**2 / 8 + reg(2 * batch.x[:, 3] + (0.5 + bias) * batch.x[:, 2], f=batch.f, s=batch.s)).backward()
        optimizer.step()
        if step % 25 == 24:
            reg.validate(z := 2 * held.x[:, 3] + (0.9 + bias) * held.x[:, 2], f=held.f, s=held.s)
    assert 0.05 < cfreg.metrics.delta_dp(z > 0, s=held.s) < 0.1 and reg.stats()["validation_gap"] < 0.1


@pytest.mark.slow
def test_a_network_that_memorises_is_warned_and_validate_mends_it():
    task, found = synthetic.wide(5), {}
    for steer in (None, True):
        with recorded() as messages:
            model, reg = loop.regularized(task, 0, 128, steer, target="decision")
        made = model(task.test.x)[:, 0] > 0
        found[steer] = cfreg.metrics.delta_cf(made, f=task.test.f, s=task.test.s), (made == task.test.y).float().mean()
        assert ["reg.validate" in message for message in messages] == ([] if steer else [True])
    assert found[True][0] < found[None][0] / 2 and found[True][1] > found[None][1] - 0.05
    assert reg.stats()["validation_gap"] == pytest.approx(found[True][0], abs=0.04)


def test_a_few_held_out_rows_steer_only_a_little():
    """The training rows have no gap, and the held-out ones the same gap in either case."""

    def price(rows):
        reg, row = Regularizer(target="decision", weight=1), torch.arange(2_000)
        z, s = (row // 2 % 2 - 0.5).requires_grad_(), row % 2
        reg(z, f=None, s=s)
        reg.validate((row[:rows] // 2 % 10 < 4 + 2 * s[:rows]).float() - 0.5, f=None, s=s[:rows])
        reg(z, f=None, s=s)
        return torch.autograd.grad(reg(z, f=None, s=s), z)[0][1].item()

    assert 0 < 5 * price(40) < price(2_000)


def test_a_fixed_volume_is_that_of_the_held_out_rows():
    reg, z, s = Regularizer(target="decision", positive_rate=0.1), torch.linspace(-3, 3, 4_000), np.arange(4_000) % 2
    reg(3 * z.requires_grad_(), f=None, s=s)
    reg.validate(z, f=None, s=s)
    assert (z.sigmoid() > reg.threshold).float().mean().item() == pytest.approx(0.1, abs=0.006)


@pytest.mark.parametrize("validates", [False, True])
def test_logits_that_all_flee_the_threshold_are_warned_of_until_rows_are_held_out(validates):
    reg, side, s = Regularizer(target="decision"), torch.tensor([-1.0, 1] * 32), np.arange(64) // 32
    with recorded() as messages:
        for step in range(150):
            reg((3 + step / 30) * side.requires_grad_(), f=None, s=s)
            if validates and step == 9:
                reg.validate(side, f=None, s=s, steer=False)
    assert ["by heart" in message and "reg.validate" in message for message in messages] == [True] * (not validates)
