import json

import pytest

from tests.distributed_worker import CHECKS
from tests.support import torchrun


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun("-m", "tests.distributed_worker", folder)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_two_gloo_ranks(outcomes, check, variant):
    for rank in outcomes:
        assert rank[f"{check} {variant}"] == "passed", rank[f"{check} {variant}"]
