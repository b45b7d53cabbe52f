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

from tests.support import VARIANTS, assert_near, assert_same, network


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


def sharded(model):
    fully_shard(model.encoder)
    return fully_shard(model)


def matches_one_process(variant, wrap, **options):
    model, reg = run(variant, wrap, **options)
    expected, expected_reg = run(variant, None, ALONE, **options)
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


def one_rank_validates_alone(variant):
    reg, batch = variant.warmed(3), variant.batch(7)
    if dist.get_rank() == 0:
        with torch.no_grad():
            assert reg(variant.z(batch), f=batch.f, s=batch.s) != 0
        assert reg.stats()["coverage"] > 0.9 and reg.state_dict()


def traffic_is_flat(variant):
    def traffic(rows):
        reg, batch = variant.warmed(2), variant.batch(3, rows)
        with torch.profiler.profile(record_shapes=True) as profile:
            reg(variant.z(batch), f=batch.f, s=batch.s)
        return [(event.name, event.input_shapes) for event in profile.events() if event.name.startswith("gloo:")]

    small = traffic(32)
    assert small == traffic(3_200) and {name for name, _ in small} == {"gloo:all_reduce"}


CHECKS = (ddp, fsdp, fitted_on_shards, bad_input_raises_everywhere, one_rank_validates_alone, traffic_is_flat)

if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=timedelta(seconds=30))
    ALONE, outcomes = dist.new_subgroups(1)[0], {}
    for check in CHECKS:
        for variant in VARIANTS:
            try:
                outcomes[f"{check.__name__} {variant}"] = check(variant) or "passed"
            except (Exception, pytest.fail.Exception):
                traceback.print_exc()  # the ranks may now be out of step, and never reach the end
                outcomes[f"{check.__name__} {variant}"] = traceback.format_exc()
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(outcomes))
    dist.barrier()
    dist.destroy_process_group()
