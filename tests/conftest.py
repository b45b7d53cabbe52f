import os

import pytest
import torch

from benchmarks import data
from benchmarks.sources import SOURCES
from tests.support import USUAL, VARIANTS

os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the processes that tests start
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow or ci")
    parser.addoption("--ci", action="store_true", help="run only the tests marked ci")
    parser.addoption(
        "--redraw", action="store_true", help="replace the manual's pictures with those that its code draws"
    )


def tier(item):
    return "slow" if item.get_closest_marker("slow") else "ci" if item.get_closest_marker("ci") else "quick"


def pytest_collection_modifyitems(config, items):
    """The recipes and the manual's pages take longest, so they start first."""
    if not config.getoption("--slow"):
        wanted = "ci" if config.getoption("--ci") else "quick"
        config.hook.pytest_deselected(items=[item for item in items if tier(item) != wanted])
        items[:] = [item for item in items if tier(item) == wanted]
    items.sort(key=lambda item: item.path.name not in ("test_recipes.py", "test_pages.py"))


@pytest.fixture(params=[pytest.param(v, marks=[] if str(v) in USUAL else pytest.mark.slow) for v in VARIANTS], ids=str)
def variant(request):
    """Every target with every kind of F."""
    return request.param


@pytest.fixture
def real_data():
    """`data.load`, skipping the test rather than downloading."""

    def load(name):
        source, folder = SOURCES.get(name.split("-")[0]), os.environ.get("CFREG_DATA", "")
        if source and not (folder and os.path.exists(os.path.join(folder, source.path))):
            pytest.skip(f"needs {source.path} under CFREG_DATA")
        return data.load(name)

    return load
