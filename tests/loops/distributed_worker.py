"""Runs on two ranks under torchrun. Each check's outcome goes to a file that test_distributed.py reads."""

import json
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

from cfreg import Each, Quantity
from tests.support import (
    USUAL,
    VARIANTS,
    Regularizer,
    assert_near,
    assert_same,
    network,
    probable,
    response,
    total_loss,
)


def split(variant, step):
    """A batch, and the rank of each row: by group, by level, all on one rank, or uneven."""
    batch = variant.batch(step)
    if step >= 4:
        batch = batch._replace(s=np.where(np.arange(64) < 60, batch.s, "late"))
    level = batch.x[:, 0].numpy()
    return batch, [np.ones(64), batch.s == "m", level == 1, np.zeros(64), np.arange(64) >= 57, np.arange(64) % 2][step]


def run(variant, wrap, group=None, fit=False, **options):
    """With `wrap=None`, one process on the joined batch."""
    model = network()
    reg, parts = variant.regularizer(model, process_group=group, **options), 2 if wrap else 1
    if fit:
        batch = split(variant, 5)[0]
        mine = batch.take((batch.s == "m") == dist.get_rank()) if wrap else batch
        reg.fit(f=mine.f, s=mine.s)
    wrapped = wrap(model) if wrap else model
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(6):
        batch, owner = split(variant, step)
        rows = np.flatnonzero(owner == dist.get_rank()) if wrap else np.arange(64)
        batch, weight = batch.take(rows), (rows % 4 if step % 2 else None)
        loss = nn.functional.binary_cross_entropy_with_logits(wrapped(batch.x)[:, 0], batch.y, reduction="sum")
        optimizer.zero_grad()
        (loss * parts / 64 + reg(f=batch.f, s=batch.s, sample_weight=weight)).backward()
        optimizer.step()
    return model, reg


def long_run(variant, parts, group):
    """Past every lazy schedule. Nothing is fed back through a model, which would let rounding grow."""
    reg = variant.regularizer(process_group=group, **{"adversary_steps": 1} if "repr" in variant.target else {})
    batches = [variant.batch(seed, 192) for seed in range(5)]
    for step in range(420):
        batch = batches[step % 5]
        if step > 20 and "income" in batch.f:  # a drift, which needs new knots, and a missing-value code
            batch = batch._replace(f=batch.f | {"income": np.r_[99_999_999, batch.f["income"][1:] + 30_000]})
        batch = batch.take((batch.s == "m") == dist.get_rank()) if parts == 2 else batch
        reg(variant.z(batch), f=batch.f, s=batch.s)
    return reg


def many_steps(variant):
    reg, expected, batch = long_run(variant, 2, None), long_run(variant, 1, SINGLE_PROCESS), variant.batch(9)
    dist.all_gather_object(states := [None, None], dict(reg.state_dict()))
    assert_same(*states)
    ours, theirs = (response(each, variant.z(batch), batch.f, batch.s)[1] for each in (reg, expected))
    assert (ours - theirs).norm() < (0.1 if variant.target == "representation" else 0.01) * theirs.norm()
    assert reg.stats() == pytest.approx(expected.stats(), abs=0.01)
    if variant.target != "representation":
        with torch.profiler.profile() as profile:
            for _ in range(23):
                reg(variant.z(batch), f=batch.f, s=batch.s)
        assert sum(event.name == "gloo:all_reduce" for event in profile.events()) == 2 * 23


def validation_on_uneven_shards(variant):
    """Also with Probabilities, where the target takes them. One rank's last batch is empty."""

    def run(parts, group, coding):
        reg = variant.regularizer(process_group=group)
        for step in range(9):
            batch = variant.batch(step, 192)
            mine = np.arange(192) % 5 < (0 if step == 7 else 2)
            batch = batch.take(mine == dist.get_rank()) if parts == 2 else batch
            z = variant.z(batch) * (-1 if step in (0, 6, 7) else 1)
            (reg.validate if step in (0, 6, 7) else reg)(z, f=batch.f, s=coding(batch.s))
            if step == 6 and dist.get_rank() == 0:
                reg.stats()
        return reg

    for coding in (np.array, probable)[: 1 if variant.target == "representation" else 2]:
        reg, expected, batch = run(2, None, coding), run(1, SINGLE_PROCESS, coding), variant.batch(9)
        dist.all_gather_object(states := [None, None], dict(reg.state_dict()))
        assert_same(*states)
        assert reg.stats() == pytest.approx(expected.stats(), abs=1e-3)
        ours, theirs = (response(each, variant.z(batch), batch.f, coding(batch.s))[1] for each in (reg, expected))
        assert (ours - theirs).norm() < 0.01 * theirs.norm()


def each_attribute(variant):
    """One attribute is known on a single rank, and only from the third step on."""

    def run(parts, group):
        reg = variant.regularizer(process_group=group)
        for step in range(7):
            batch, first = variant.batch(step, 128), np.arange(128) < 50
            s = Each({"sex": batch.s, "age": np.where(first & (step > 1), batch.x[:, 3] > 0, np.nan)})
            mine = first == dist.get_rank() if parts == 2 else slice(None)
            (reg.validate if step == 5 else reg)(variant.z(batch)[mine], f=batch.take(mine).f, s=s[mine])
        return reg

    reg, expected = run(2, None), run(1, SINGLE_PROCESS)
    dist.all_gather_object(states := [None, None], dict(reg.state_dict()))
    assert_same(*states)
    assert reg.stats() == pytest.approx(expected.stats(), abs=1e-3)


def uneven_inputs_are_refused(variant):
    wrapped, batch = nn.parallel.DistributedDataParallel(model := network()), variant.batch(0)
    reg = variant.regularizer(model)
    with pytest.raises(RuntimeError, match="uneven inputs"), wrapped.join():
        total_loss(wrapped, reg, batch)


def sharded(model):
    fully_shard(model.encoder)
    return fully_shard(model)


def matches_one_process(variant, wrap, **options):
    model, reg = run(variant, wrap, **options)
    expected, expected_reg = run(variant, None, SINGLE_PROCESS, **options)
    states = [None, None]
    dist.all_gather_object(states, dict(reg.state_dict()))
    assert_same(*states)
    if wrap is sharded:
        weights = {name: value.full_tensor() for name, value in model.state_dict().items()}
        (model := network()).load_state_dict(weights)
    assert_near(model, expected, 1e-4)
    assert reg.stats() == pytest.approx(expected_reg.stats(), abs=1e-3)


def ddp(variant):
    matches_one_process(
        variant, nn.parallel.DistributedDataParallel, **({"max_gap": 0.05} if variant.target == "mean" else {})
    )


def fsdp(variant):
    matches_one_process(variant, sharded)


def resumes_exactly(variant):
    """From rank 0's state, while a measurement of the loss is on its way."""
    reg, batch = run(variant, nn.parallel.DistributedDataParallel)[1], variant.batch(7 + dist.get_rank())
    z = torch.cat([batch.x, batch.x[:, :3]], 1).requires_grad_() if "repr" in variant.target else variant.z(batch)
    dist.broadcast_object_list(state := [reg.state_dict()])
    (resumed := variant.regularizer()).load_state_dict(state[0])
    for each in (reg, resumed):
        each(z, f=batch.f, s=batch.s)
    assert_same(reg, resumed)
    reg.penalty(z, batch.f, batch.s)
    with pytest.raises(RuntimeError, match="Save after adversary_step"):
        reg.state_dict()


def fitted_on_shards(variant):
    own = {"adversary": nn.Linear} if variant.target == "representation" else {}
    matches_one_process(variant, nn.parallel.DistributedDataParallel, fit=True, **own)


def bad_input_raises_everywhere(variant):
    reg, batch, rank = variant.warmed(2), variant.batch(2), dist.get_rank()
    for z, s in ((variant.z(batch), batch.s[rank:]), (variant.z(batch) if rank == 0 else None, batch.s)):
        with pytest.raises((RuntimeError, ValueError)[rank], match=r"Lengths differ|z is None"):
            reg(z, f=batch.f, s=s)
    with pytest.raises(ValueError, match="ranks disagree"):
        variant.regularizer()(variant.z(batch), f=batch.f, s=batch.s if rank else batch.s == "m")
    assert_same(reg, variant.warmed(2))


def the_ranks_agree_on_the_default_target(variant):
    """One of them has no rows at first."""
    reg, batch = Regularizer(), variant.batch(0)
    for rows in (slice(64 * dist.get_rank()), slice(None)):
        z, part = batch.x[rows, :2].clone().requires_grad_(), batch.take(rows)
        (nn.functional.cross_entropy(z, part.y.long(), reduction="sum") + reg(z, f=part.f, s=part.s)).backward()
    dist.all_gather_object(states := [None, None], dict(reg.state_dict()))
    assert_same(*states)
    assert reg.target == "score"


def one_rank_validates_alone(variant):
    reg, batch = variant.warmed(3), variant.batch(7)
    if dist.get_rank() == 0:
        with torch.no_grad():
            assert reg.penalty(variant.z(batch), batch.f, batch.s) != 0
        assert reg.stats()["coverage"] > 0.9 and reg.state_dict()


def traffic_is_flat(variant):
    def traffic(rows):
        reg, batch = variant.warmed(2), variant.batch(3, rows)
        with torch.profiler.profile(record_shapes=True) as profile:
            reg(variant.z(batch), f=batch.f, s=batch.s)
        return [(event.name, event.input_shapes) for event in profile.events() if event.name.startswith("gloo:")]

    small = traffic(32)
    assert small == traffic(3_200) and {name for name, _ in small} == {"gloo:all_reduce"}


def an_empty_rank_needs_no_gradient(variant):
    """It has no rows to run a model on, and still takes part in the collectives of the backward pass."""
    reg = variant.regularizer()
    for batch in map(variant.batch, range(4)):
        batch = batch.take(np.arange(64 * dist.get_rank()))
        z = variant.z(batch)
        z = z if len(z) else z.detach()
        (z.square().sum() + reg(z, f=batch.f, s=batch.s)).backward()
    dist.all_gather_object(weights := [None, None], reg.stats()["weight"])
    assert weights[0] == weights[1] != 1


def finishing(variant):
    """Each rank gives its shard, or all the rows, and a sigmoid lies behind DDP."""
    if variant.target != "decision":
        return
    held = variant.batch(0, 4_000)
    for rows, people in ((np.array_split(np.arange(4_000), [1_500])[dist.get_rank()], None), (np.arange(4_000), 2_000)):
        model = nn.Sequential(nn.Linear(5, 1), nn.Sigmoid())
        model[0].load_state_dict({"weight": torch.tensor([[0.0, 1, 1, 1, 0]]), "bias": torch.zeros(1)})
        wrapped, mine = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True), held.take(rows)
        reg = Regularizer(wrapped, target="decision", max_gap=0.2)
        (wrapped(mine.x).mean() + reg(f=mine.f, s=mine.s)).backward()
        assert not reg._loop.options.from_logits
        with pytest.raises(RuntimeError if dist.get_rank() else ValueError, match="Lengths differ"):
            reg.finish(mine.x, f=mine.f, s=mine.s[1 - dist.get_rank() :])
        record = reg.finish(mine.x, f=mine.f, s=mine.s)
        assert record.certified and record.strength and record.after.clusters == people
        dist.all_gather_object(states := [None, None], model.state_dict())
        assert_same(*states)


def a_quantity(variant):
    """The ranks find the bands of their joined batch, though one has all the young or no rows at all."""

    def stats(group, mine):
        reg = variant.regularizer(process_group=group, weight=1)
        for step, batch in enumerate(map(variant.batch, range(6))):
            batch = batch.take(mine(batch.x[:, 3] > (9 if step == 1 else 0)))
            reg(variant.z(batch), f=batch.f, s=Quantity(batch.x[:, 3]))
        return reg._loop.banding.histograms[""].bands, reg.stats()["coverage"]

    (ours, coverage), (alone, expected) = (
        stats(None, lambda old: old.numpy() == dist.get_rank()),
        stats(SINGLE_PROCESS, lambda old: slice(None)),
    )
    assert ours == alone and coverage == pytest.approx(expected, abs=0.01)


CHECKS = (
    a_quantity,
    an_empty_rank_needs_no_gradient,
    finishing,
    ddp,
    fsdp,
    resumes_exactly,
    many_steps,
    each_attribute,
    validation_on_uneven_shards,
    fitted_on_shards,
    bad_input_raises_everywhere,
    the_ranks_agree_on_the_default_target,
    one_rank_validates_alone,
    traffic_is_flat,
    uneven_inputs_are_refused,
)


def tier(check, variant):
    quick = USUAL if check in (ddp, validation_on_uneven_shards) else USUAL[2:3] if check is many_steps else USUAL[1:3]
    return "usual" if str(variant) in quick else "slow" if check is not many_steps or str(variant) in USUAL else None


if __name__ == "__main__":
    dist.init_process_group("gloo" if torch.cuda.is_available() else None, timeout=timedelta(seconds=60))
    SINGLE_PROCESS, outcomes = dist.new_subgroups(1)[0], {}
    for check in CHECKS:
        for variant in (variant for variant in VARIANTS if tier(check, variant) == sys.argv[2]):
            try:
                outcomes[f"{check.__name__} {variant}"] = check(variant) or "passed"
            except (Exception, pytest.fail.Exception):
                traceback.print_exc()  # the ranks may now be out of step, and never reach the end
                outcomes[f"{check.__name__} {variant}"] = traceback.format_exc()
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(outcomes))
    dist.barrier()
    dist.destroy_process_group()
