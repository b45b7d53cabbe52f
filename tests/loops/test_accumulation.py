import pytest
import torch

from tests.support import assert_near, network, prediction_loss


def run(variant, parts):
    model = network()
    reg, optimizer, whole = variant.regularizer(model), torch.optim.SGD(model.parameters(), 0.1), variant.batch(99, 500)
    reg.fit(f=whole.f, s=whole.s)
    for batch in map(variant.batch, range(6)):
        optimizer.zero_grad()
        for rows in torch.arange(64).chunk(parts):
            part = batch.take(rows.numpy())
            ((prediction_loss(model, part) + reg.penalty(None, part.f, part.s)) / parts).backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1
        optimizer.step()
        reg.adversary_step()
    return model, reg


def test_four_micro_batches_with_clipping_equal_one_batch(variant):
    (model, reg), (expected, expected_reg) = run(variant, 4), run(variant, 1)
    assert_near(model, expected)
    assert reg.stats() == pytest.approx(expected_reg.stats(), abs=1e-4)
