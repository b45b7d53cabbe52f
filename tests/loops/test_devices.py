import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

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


class Elsewhere(torch.Tensor):
    """A tensor on a device that counts the copies for which the host would wait, and has no float64."""

    waits = 0

    @staticmethod
    def __new__(cls, values):
        assert values.dtype != torch.float64
        made = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, strides=values.stride(), dtype=values.dtype, device="lazy"
        )
        made.held = values
        return made

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError


class Device(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        came = any(isinstance(item, Elsewhere) for item in tree_leaves((args, kwargs)))
        goes = came if kwargs.get("device") is None else kwargs["device"].type == "lazy"
        if func is torch.ops.aten._local_scalar_dense.default:
            Elsewhere.waits += came
        elif func is torch.ops.aten._to_copy.default and came != goes:
            Elsewhere.waits += came or not kwargs.get("non_blocking")
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        plain, named = tree_map_only(Elsewhere, lambda item: item.held, (args, kwargs))
        found = func(*plain, **named)
        if func._schema.is_mutable:
            return kwargs.get("out", args[0]) if found is not None else None
        return tree_map_only(torch.Tensor, Elsewhere, found) if goes else found


@pytest.mark.parametrize("labels_too", [False, True])
def test_a_step_waits_for_a_device_once_at_most(variant, labels_too):
    reg, expected, waits = variant.regularizer(), variant.regularizer(), []
    for step in range(24):
        batch = variant.batch(step)
        f = {
            name: torch.tensor(np.unique(v, return_inverse=True)[1] if name == "dept" else v).int()
            for name, v in batch.f.items()
        }
        f = {name: values.float() if name == "income" else values for name, values in f.items()}
        given = {"f": f, "s": torch.tensor(batch.s == "m"), "sample_weight": torch.arange(64) % 3}
        ((z := variant.z(batch)).square().mean() + expected(z, **given)).backward()
        with Device():
            there, Elsewhere.waits = Elsewhere(z.detach()).requires_grad_(), 0
            given = tree_map_only(torch.Tensor, Elsewhere, given) if labels_too else given
            (there.square().mean() + reg(there, **given)).backward()
            waits.append(Elsewhere.waits)
    assert max(waits[1:]) == 1
    torch.testing.assert_close(there.grad.held, z.grad, rtol=1e-3, atol=1e-5)
