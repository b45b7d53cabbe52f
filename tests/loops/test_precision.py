import pytest
import torch

from tests.support import assert_near, assert_same, is_finite, network, prediction_loss, total_loss, train


def test_autocast_does_not_reach_the_adversary(variant):
    with torch.autocast("cpu", torch.bfloat16):
        reg = variant.warmed()
    assert_same(reg, variant.warmed())


def test_a_model_under_autocast(variant):
    model, reg = variant.trained(loss=torch.autocast("cpu", torch.bfloat16)(total_loss))
    assert_near(model, variant.trained()[0], 0.02)
    assert is_finite(reg)


def test_a_grad_scaler_that_overflows_once(variant):
    model = network()
    reg, optimizer, scaler = (
        variant.regularizer(model),
        torch.optim.SGD(model.parameters(), 0.1),
        torch.amp.GradScaler("cpu", 1024),
    )
    for seed in range(7):
        batch = variant.batch(seed)
        optimizer.zero_grad()
        scaler.scale(total_loss(model, reg, batch._replace(x=batch.x * torch.nan) if seed == 6 else batch)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_near(model, variant.trained()[0])
    assert is_finite(reg) and scaler.get_scale() == 512


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.02), (torch.float64, 1e-5)])
def test_other_dtypes_also_as_the_default(variant, dtype, tolerance):
    model, batches = network().to(dtype), [variant.batch(seed) for seed in range(6)]

    def loss(model, reg, _):
        batch = batches.pop(0)
        return prediction_loss(model, batch._replace(x=batch.x.to(dtype))) + reg(f=batch.f, s=batch.s)

    torch.set_default_dtype(dtype)
    try:
        reg = variant.regularizer(model).to(dtype)
        train(variant, model, reg, range(6), loss)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_near(model, variant.trained()[0], tolerance)
    assert all(tensor.dtype != torch.bfloat16 for tensor in reg.state_dict().values())
