"""Loops that differ from forward, backward and step on fresh tensors."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import cfreg
from cfreg.transfers import copied
from tests.support import Regularizer, Variant, assert_same, network, prediction_loss, recorded, total_loss, train

DECISION = Variant("decision", "categorical")


def gap(model):
    new = DECISION.batch(9_999, 20_000)
    return cfreg.metrics.delta_cf(model(new.x) > 0, f=new.f, s=new.s)


def test_a_line_search_is_refused_by_name():
    model, batch = network(), DECISION.batch(0)
    reg, optimizer = Regularizer(model), torch.optim.LBFGS(model.parameters(), line_search_fn="strong_wolfe")
    with pytest.raises(RuntimeError, match=r"L-BFGS.*reg\.finish"):
        optimizer.step(lambda: total_loss(model, reg, batch))


@pytest.mark.parametrize("penalised", [(True, True), (False, True)])
def test_two_passes_for_each_step_of_sam_close_the_gap(penalised):
    model = network()
    reg, optimizer = Regularizer(model, target="decision"), torch.optim.Adam(model.parameters(), 0.01)
    for batch in (DECISION.batch(seed, 256) for seed in range(300)):
        weights = nn.utils.parameters_to_vector(model.parameters()).detach()
        slope = torch.autograd.grad(total_loss(model, reg if penalised[0] else None, batch), model.parameters())
        slope = nn.utils.parameters_to_vector(slope)
        nn.utils.vector_to_parameters(weights + 0.05 * slope / slope.norm(), model.parameters())
        optimizer.zero_grad()
        total_loss(model, reg, batch).backward()
        nn.utils.vector_to_parameters(weights, model.parameters())
        optimizer.step()
    assert gap(model) < 0.07


def test_the_prices_go_back_with_a_model_that_is_restored_to_its_start(variant):
    model = network()
    reg, start = variant.regularizer(model), copy.deepcopy(model.state_dict())
    train(variant, model, reg, range(50, 60))
    learnt = reg.state_dict()
    model.load_state_dict(copy.deepcopy(model.state_dict()))  # Any other weights leave them.
    assert_same(reg, learnt)
    model.load_state_dict(start)
    train(variant, model, reg, range(6))
    for ours, expected in zip((model, reg), variant.trained(), strict=True):
        assert_same(ours, expected)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_last_batch_of_one_row_may_be_squeezed(width):
    states = []
    for shaped in (torch.squeeze, torch.clone):
        reg, batch = Regularizer(target="decision"), DECISION.batch(0)
        for part in (batch, batch.take(slice(1))):
            z = shaped(part.x[:, 1 : 1 + width].clone().requires_grad_())
            (z.square().sum() + reg(z, f=part.f, s=part.s)).backward()
        states.append(reg)
    assert_same(*states)


@pytest.mark.parametrize("micro_batches", [0, 3])
def test_buffers_that_are_written_over_as_under_cuda_graphs(variant, micro_batches):
    def run(reused):
        reg, kept = variant.regularizer(), {}

        def placed(name, values):
            return kept.setdefault(name, values).copy_(values) if reused else values

        for step, batch in enumerate(map(variant.batch, range(60))):
            numbers = {
                name: np.unique(own, return_inverse=True)[1] if name == "dept" else own for name, own in batch.f.items()
            }
            f = {name: placed(name, torch.tensor(own)) for name, own in numbers.items()}
            z, s = (
                placed("z", variant.z(batch).detach()).detach().requires_grad_(),
                placed("s", torch.tensor(batch.s == "m")),
            )
            (z.square().mean() + (reg.penalty(z, f, s) if micro_batches else reg(z, f=f, s=s))).backward()
            if micro_batches and step % micro_batches == 2:
                reg.adversary_step()
        return reg

    assert_same(run(True), run(False))


def test_torch_func_is_refused_by_name_and_its_passes_are_not_captured():
    model, batch = network(), DECISION.batch(0)
    reg, weights = Regularizer(model), dict(model.named_parameters())
    with pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.func.grad(lambda own: torch.func.functional_call(model, own, batch.x).sum() + reg(f=batch.f, s=batch.s))(
            weights
        )
    loss = torch.func.functional_call(model, weights, batch.x).sum()
    loss = loss + torch.func.vmap(torch.func.jacrev(model))(batch.x[:7]).square().mean()
    (loss + reg(f=batch.f, s=batch.s)).backward()
    assert reg._loop.learner.steps == 1


@pytest.mark.parametrize(("device", "waits"), [("cpu", True), ("mps", True), ("cuda", False)])
def test_a_copy_waits_where_it_could_be_read_too_soon(device, waits):
    class Spy:
        def to(self, device, non_blocking):
            return non_blocking

    assert copied(Spy(), torch.device(device)) is not waits


def test_logits_in_a_plain_dict_are_z():
    reg, batch = Regularizer(), DECISION.batch(0)
    reg({"logits": DECISION.z(batch), "other": batch.x}, f=batch.f, s=batch.s)
    assert reg.target == "score"


def test_a_threshold_that_was_never_learnt_is_an_error():
    with pytest.raises(RuntimeError, match="seen none"):
        _ = Regularizer(positive_rate=0.1).threshold


def test_a_sigmoid_behind_compile_is_recognised():
    model, batch = torch.compile(nn.Sequential(network(), nn.Sigmoid()), backend="aot_eager"), DECISION.batch(0)
    reg = Regularizer(model, threshold=0.8)
    (model(batch.x).sum() + reg(f=batch.f, s=batch.s)).backward()
    assert not reg._loop.options.from_logits


@pytest.mark.parametrize(
    ("steps", "rows", "penalised", "said"),
    [
        (0, 0, True, ""),
        (1, 8, True, "open"),
        (40, 8, True, "open"),
        (200, 256, False, "still open"),
        (400, 512, True, ""),
    ],
)
def test_remove_warns_unless_the_rows_show_a_closed_gap(steps, rows, penalised, said):
    model = network()
    reg, optimizer = Regularizer(model, target="decision"), torch.optim.Adam(model.parameters(), 0.01)
    for batch in (DECISION.batch(seed, rows) for seed in range(steps)):
        optimizer.zero_grad()
        (prediction_loss(model, batch) + reg(f=batch.f, s=batch.s) * penalised).backward()
        optimizer.step()
    with pytest.warns(cfreg.FairnessWarning, match=said) if said else recorded() as warnings:
        reg.remove()
    assert said or (not warnings and (not steps or gap(model) < 0.05))


def validated(*calls):
    """Each call is the rows' seed, whether a copy of the model gives z, and `steer`."""
    model, reg = Variant("decision", "categorical", volume=True).trained()
    average = copy.deepcopy(model)
    with torch.no_grad():
        for seed, by_copy, steer in calls:
            batch = DECISION.batch(seed, 500)
            reg.validate((average if by_copy else model)(batch.x), f=batch.f, s=batch.s, steer=steer)
            reg._loop.capture.clear()
    return reg


def test_rows_that_report_are_never_mixed_with_those_that_steer():
    steering, reporting = [(20, False, None), (21, False, None)], (22, False, False)
    both = validated(steering[0], reporting, steering[1])
    assert both.stats() == validated(*steering).stats()
    assert_same(both, validated(*steering))
    assert validated(*steering, reporting).stats()["validation_gap"] > 0
    assert_same(validated(reporting), validated())


def test_a_copy_of_the_model_steers_only_when_told_to():
    assert_same(validated((20, True, None)), validated())
    assert_same(validated((20, True, True)), validated((20, False, None)))


def test_the_penalty_acts_from_the_second_step(variant):
    reg, batch = variant.warmed(1), variant.batch(1)
    assert reg(variant.z(batch), f=batch.f, s=batch.s) != 0


def test_a_tiny_group_that_cannot_be_moved_does_not_swamp_the_loss():
    """A cross-entropy pulls each row with at most 1 / rows."""
    reg, s = Regularizer(target="decision", weight=1), np.arange(500) < 3
    z = torch.where(torch.from_numpy(s), -0.1, torch.linspace(-1, 3, 500)).requires_grad_()
    with recorded():
        for _ in range(600):
            (slope,) = torch.autograd.grad(reg(z, f=None, s=s), z)
    assert 1 < 500 * slope.abs().max() < 3
