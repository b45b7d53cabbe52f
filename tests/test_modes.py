from contextlib import nullcontext

import numpy as np
import pytest
import torch

from tests.support import assert_same, network, total_loss, train


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, nullcontext])
def test_validation_changes_nothing_even_before_the_first_step(variant, mode):
    model = network()
    reg, batch = variant.regularizer(model), variant.batch(50)
    batch = batch._replace(s=np.where(np.arange(64) % 7, batch.s, "only in validation"))
    for seed in range(6):
        model.train(mode is not nullcontext)  # the regularizer is not told
        with mode():
            assert total_loss(model, reg, batch).isfinite()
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


def test_training_in_eval_mode_by_mistake_warns(variant):
    model = network().eval()
    with pytest.warns(UserWarning, match="model.train"):
        train(variant, model, variant.regularizer(model), range(100))
