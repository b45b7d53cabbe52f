import numpy as np
import pytest
import torch

from tests.support import assert_same, network, total_loss, train


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_validation_changes_nothing_even_before_the_first_step(variant, mode):
    model = network()
    reg, batch = variant.regularizer(model), variant.batch(50)
    batch = batch._replace(s=np.where(np.arange(64) % 7, batch.s, "only in validation"))
    for seed in range(6):
        with mode():
            assert total_loss(model, reg, batch) == total_loss(model, None, batch)
            assert reg.penalty(None, batch.f, batch.s).isfinite()
        train(variant, model.train(), reg, [seed])
    assert_same(reg, variant.trained()[1])


def test_an_adversary_first_stepped_in_inference_mode_goes_on_training(variant):
    reg = variant.regularizer()
    for seed, batch in enumerate(map(variant.batch, range(5))):
        with torch.inference_mode(seed % 2 == 0):
            reg.adversary_step(variant.z(batch).detach(), batch.f, batch.s)
    assert_same(reg, variant.warmed())


def test_a_frozen_layer_in_eval_mode_does_not_stop_learning(variant):
    def loss(model, reg, batch):
        model.encoder.eval()
        return total_loss(model, reg, batch)

    assert_same(variant.trained(loss=loss)[1], variant.trained()[1])


def test_it_trains_in_eval_mode_too(variant):
    model = network().eval()
    train(variant, model, reg := variant.regularizer(model).eval(), range(6))
    assert_same(reg, variant.trained()[1])


def test_a_z_without_gradients_adds_nothing_in_eval_mode(variant):
    (model, reg), batch = variant.trained(), variant.batch(50)
    before = reg.state_dict()
    with torch.no_grad():
        model.eval()(batch.x)
    assert reg(f=batch.f, s=batch.s) == 0 != reg.penalty(None, batch.f, batch.s)
    assert_same(reg, before)
