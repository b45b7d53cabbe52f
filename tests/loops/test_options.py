"""Options that are assigned during a run, and taking cfreg off a model."""

import copy
import pickle

import pytest
import torch
from torch import nn

import cfreg
from tests.support import Regularizer, Variant, assert_same, network, train

VARIANT = Variant("decision", "mixed")


@pytest.mark.parametrize("options", [{"max_gap": 0.02}, {"threshold": 0.7}, {"max_gap": None}, {"weight": 3}])
def test_an_option_assigned_before_training_is_as_if_given(options):
    model = network()
    reg = VARIANT.regularizer(model, max_gap=0.3)
    for name, value in options.items():
        setattr(reg, name, value)
        assert getattr(reg, name) == value
    train(VARIANT, model, reg, range(30))
    assert_same(model, VARIANT.trained(30, **{"max_gap": 0.3} | options)[0])
    assert not model.head.weight.equal(VARIANT.trained(30, max_gap=0.3)[0].head.weight)


@pytest.mark.parametrize("kind", ["categorical", "continuous"])
def test_a_budget_and_a_threshold_assigned_midway_take_effect_and_are_restored(kind):
    variant = Variant("decision", kind)
    reg, batch = variant.warmed(40), variant.batch(0, 4_000)
    z = torch.tensor(1.0 + 2 * (batch.s == "m"), requires_grad=True)  # everyone passes 0.5, and only men 0.9
    for threshold, gap in ((0.9, 1), (0.6, 0)):
        reg.threshold = threshold
        for _ in range(40):
            reg(z, f=batch.f, s=batch.s)
        assert reg.stats()["gap"] == pytest.approx(gap, abs=0.15)
    reg.max_gap = 0.5
    for _ in range(20):
        reg(z, f=batch.f, s=batch.s)
    assert reg.stats()["weight"] < 0.2
    (loaded := variant.regularizer()).load_state_dict(reg.state_dict())
    assert (loaded.max_gap, loaded.threshold, loaded.stats()) == (0.5, 0.6, reg.stats())
    reg.max_gap = None
    assert reg.stats()["weight"] == 1


@pytest.mark.parametrize(
    ("target", "name", "value", "cause"),
    [
        ("decision", "max_gap", 5, "below 1"),
        ("decision", "threshold", 1.5, "between 0 and 1"),
        ("decision", "threshold", None, "must be a number"),
        ("mean", "max_gap", -1, "not negative"),
        ("mean", "threshold", 0.8, "no meaning"),
        ("representation", "max_gap", 0.05, "no meaning"),
    ],
)
def test_a_bad_value_is_refused_as_at_construction(target, name, value, cause):
    reg = Variant(target, "categorical").warmed()
    with pytest.raises((ValueError, TypeError), match=cause):
        setattr(reg, name, value)
    assert_same(reg, Variant(target, "categorical").warmed())


def test_a_threshold_for_classes_is_refused_when_assigned():
    (reg := Regularizer(target="decision"))(torch.randn(4, 3, requires_grad=True), f=None, s=[0, 1, 0, 1])
    with pytest.raises(ValueError, match="binary decisions"):
        reg.threshold = 0.8


@pytest.mark.parametrize("name", ["target", "from_logits", "propensity", "adversary_steps", "seed", "continuous"])
def test_assigning_any_other_option_is_refused(name):
    reg = VARIANT.warmed()
    with pytest.raises(AttributeError, match=f"{name} is fixed"):
        setattr(reg, name, "mean")
    assert_same(reg, VARIANT.warmed())


def test_an_option_that_the_target_would_ignore_is_refused():
    with pytest.raises(ValueError, match="adversary_steps has no meaning"):
        Regularizer(target="decision", adversary_steps=10)


def test_strip_cleans_a_copy_and_leaves_the_original_and_other_hooks(variant):
    model, reg = variant.trained(2)
    model.head.register_forward_hook(print)
    best = copy.deepcopy(model)
    assert b"cfreg" in pickle.dumps(best)
    assert cfreg.strip(best) is best and b"cfreg" not in pickle.dumps(best)
    assert len(best.head._forward_hooks) == 1 and not best._forward_hooks_always_called
    train(variant, model, reg, range(2, 4))
    with pytest.raises(RuntimeError, match=r"cfreg\.strip took it off"):
        train(variant, cfreg.strip(model), reg, [4])
    with pytest.raises(TypeError, match=r"nn\.Module"):
        cfreg.strip(model.state_dict())


def test_a_copy_has_an_adversary_of_its_own():
    module, batch = nn.Linear(5, 1), VARIANT.batch(0)
    reg = Regularizer(adversary=lambda *_: module).fit(f=None, s=batch.s)
    reg(batch.x.requires_grad_(), f=None, s=batch.s)
    before = module.weight.clone()
    copy.deepcopy(reg)(batch.x, f=None, s=batch.s)
    assert module.weight.equal(before)
