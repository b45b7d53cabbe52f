import pickle
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import cfreg
from cfreg.loops.gradients import made_by
from tests.support import Regularizer, Variant, assert_near, assert_same, network, train

VARIANT = Variant("representation", "categorical")
BATCH = VARIANT.batch(0)


def call(reg):
    return reg(f=BATCH.f, s=BATCH.s)


def test_an_unknown_layer_lists_near_names():
    with pytest.raises(ValueError, match=r"Near names: \['encoder'"):
        Regularizer(network(), "encodr")
    with pytest.raises(ValueError, match="not a submodule"):
        Regularizer(network(), nn.ReLU())


def test_z_is_used_up_but_not_by_a_refused_call():
    reg = Regularizer(model := network(), model.encoder)
    model(BATCH.x)
    with pytest.raises(ValueError, match="Lengths differ"):
        reg(f=None, s=[0, 1])
    call(reg)
    with pytest.raises(RuntimeError, match="captured nothing"):
        call(reg)


def test_an_in_place_relu_after_the_layer_does_not_change_z():
    models = [network(), network()]
    for model, inplace in zip(models, (False, True), strict=True):
        model.encoder[1] = nn.ReLU(inplace)
        train(VARIANT, model, Regularizer(model, "encoder.0"), range(6))
    assert_same(*models)


def test_a_layer_that_fires_twice_is_refused():
    shared = nn.Tanh()
    model = nn.Sequential(nn.Linear(5, 4), shared, nn.Linear(4, 4), shared)
    reg = Regularizer(model, "3")
    model(BATCH.x)
    with pytest.raises(RuntimeError, match="fired 2 times"):
        call(reg)


def test_an_unused_forward_pass_is_simply_replaced():
    def loss(model, reg, batch):
        model(batch.x[:7])
        z = model.encoder(batch.x)  # and the layer may be called by itself
        return nn.functional.binary_cross_entropy_with_logits(model.head(z)[:, 0], batch.y) + reg(f=batch.f, s=batch.s)

    assert_same(VARIANT.trained(loss=loss)[0], VARIANT.trained()[0])


def test_data_parallel_is_refused():
    with pytest.raises(ValueError, match="DistributedDataParallel"):
        Regularizer(nn.DataParallel(network()), "module.encoder")
    reg = Regularizer(model := nn.Linear(5, 2))
    replica = model._replicate_for_data_parallel()  # what DataParallel makes for each GPU
    replica.weight, replica.bias = model.weight * 1, model.bias * 1
    replica(BATCH.x)
    with pytest.raises(RuntimeError, match="DistributedDataParallel"):
        call(reg)


class Wrapping(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.linear, self.wrap = nn.Linear(5, 4), wrap

    def forward(self, x):
        return self.wrap(self.linear(x))


def test_outputs_that_are_not_tensors():
    def penalties(wrap, **options):
        torch.manual_seed(0)
        reg = Regularizer(model := Wrapping(wrap), target="representation", **options)
        return [(model(BATCH.x), call(reg).item())[1] for _ in range(3)]

    expected = penalties(lambda z: z)
    assert penalties(lambda z: SimpleNamespace(logits=z)) == expected
    assert penalties(lambda z: (None, z), select=lambda output: output[1]) == expected
    assert penalties(lambda z: z.view(-1, 2, 2)) == expected
    with pytest.raises(TypeError, match="select="):
        penalties(lambda z: (None, z))
    with pytest.raises(ValueError, match=r"limit is 16,384.*select="):
        penalties(lambda z: z.repeat(1, 5_000))


def test_remove_leaves_no_trace():
    model, reg = VARIANT.trained()
    with pytest.warns(cfreg.FairnessWarning, match="too few to tell"):
        reg.remove()
    assert b"cfreg" not in pickle.dumps(model)
    assert reg(model.encoder(BATCH.x), f=BATCH.f, s=BATCH.s) != 0


def test_several_regularizers_on_one_model_do_not_interfere(variant):
    model = network()
    halves = [variant.regularizer(model, weight=0.5) for _ in range(2)]
    train(variant, model, lambda **rows: sum(reg(**rows) for reg in halves), range(6))
    # Each of them keeps a rare label's volume in full.
    assert_near(model, variant.trained(weight=1)[0], 1e-3 if variant.target == "labels" else 1e-5)


def test_autograd_still_names_the_operations_that_the_guards_look_through_and_for():
    z = torch.randn(4, 2, requires_grad=True)
    views = [torch.clone, lambda t: t.view(8), lambda t: t[None], lambda t: t[None].squeeze()]
    views += [lambda t: t[:, 0], lambda t: t[:2], lambda t: t.double()]
    for view in views:
        assert made_by(view(z.sigmoid()), "Sigmoid") and made_by(view(z.softmax(1)), "Softmax")
        assert not made_by(view(z.sigmoid() * 2), "Sigmoid") and not made_by(view(z.log_softmax(1)), "Softmax")
