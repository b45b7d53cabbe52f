import functools
import json
from collections import defaultdict

import pytest
import torch

from cfreg.loops.ranks import Ranks
from tests.loops.distributed_worker import CHECKS, tier
from tests.support import VARIANTS, torchrun


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    @functools.cache
    def run(name):
        folder = tmp_path_factory.mktemp("ranks")
        try:
            torchrun("-m", "tests.loops.distributed_worker", folder, name)
        except AssertionError as error:  # kept, or each test would wait for the ranks' time-out anew
            return [defaultdict(error.__str__)]
        return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]

    return run


@pytest.mark.ci
@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize(
    ("check", "variant"),
    [
        pytest.param(c, v, id=f"{c.__name__}-{v}", marks=[pytest.mark.slow] * (tier(c, v) == "slow"))
        for c in CHECKS
        for v in VARIANTS
        if tier(c, v)
    ],
)
def test_two_gloo_ranks(outcomes, check, variant):
    for rank in outcomes(tier(check, variant)):
        assert (outcome := rank[f"{check.__name__} {variant}"]) == "passed", outcome


@pytest.mark.parametrize(
    ("config", "model", "transfer_device"),
    [
        ("cpu:gloo,cuda:gloo", "cuda:1", "cpu"),
        ("cpu:gloo,cuda:nccl", "cuda:1", "cpu"),
        ("cuda:nccl", "cuda:1", "cuda:1"),  # also what a bare init_process_group() gives on a GPU machine
        ("cuda:nccl", "cpu", "cuda"),
    ],
)
def test_the_hosts_numbers_travel_on_a_device_that_the_backend_takes(monkeypatch, config, model, transfer_device):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: config)
    ranks = Ranks()
    ranks.device = torch.device(model)
    assert ranks.transfer_device() == torch.device(transfer_device)
