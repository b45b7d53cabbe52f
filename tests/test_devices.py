import pytest
import torch

from tests.support import Variant, assert_near, assert_same, is_finite, network, total_loss, train

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def on_cuda(model, reg, batch):
    return total_loss(model, reg, batch._replace(x=batch.x.cuda(), y=batch.y.cuda()))


def test_the_default_device_is_not_ours(variant):
    reg, batches = variant.regularizer(), [(variant.z(b), b.f, b.s) for b in map(variant.batch, range(5))]
    with torch.device("meta"):
        for z, f, s in batches:
            reg(z, f=f, s=s)
        state = reg.state_dict()
    assert_same(state, variant.warmed())


def test_the_penalty_follows_z_with_f_and_s_on_the_cpu(variant):
    """Meta tensors have no values, so this also shows that the penalty never waits for the device."""
    reg, batch = variant.warmed(), variant.batch(9)
    z = variant.z(batch).detach().to("meta").requires_grad_()
    reg.penalty(z, batch.f, batch.s, sample_weight=torch.arange(64) % 3).backward()
    assert z.grad.is_meta


@cuda
def test_moving_to_a_gpu_midway(variant):
    model, reg = variant.trained(3)
    train(variant, model.cuda(), reg, range(3, 6), on_cuda)
    assert_near(model.cpu(), variant.trained()[0], 1e-4)
    variant.regularizer().load_state_dict(reg.state_dict())


@cuda
def test_float16_autocast(variant):
    model = network().cuda()
    reg = variant.regularizer(model)
    train(variant, model, reg, range(6), torch.autocast("cuda")(on_cuda))
    assert_near(model.cpu(), variant.trained()[0], 0.01)
    assert is_finite(reg)


@cuda
def test_an_own_adversary_and_labels_on_the_gpu():
    batch = Variant("representation", "categorical").batch(0)
    s, z = torch.tensor(batch.s == "m").cuda(), batch.x.cuda().requires_grad_()
    reg = Variant("representation", "categorical").regularizer(adversary=torch.nn.Linear).fit(f=None, s=s)
    penalties = [reg(z, f=None, s=s).item() for _ in range(30)]
    assert penalties[-1] > penalties[0]


def test_an_own_adversary_under_another_default_device():
    variant = Variant("representation", "mixed")
    batches = [(variant.z(batch), batch.f, batch.s) for batch in map(variant.batch, range(3))]

    def run():
        reg = variant.regularizer(adversary=torch.nn.Linear).fit(f=batches[0][1], s=batches[0][2])
        for z, f, s in batches:
            reg(z, f=f, s=s)
        return reg.state_dict()

    with torch.device("meta"):
        state = run()
    assert_same(state, run())
