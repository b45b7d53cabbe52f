"""Each public name is in the reference, and its docstring has its arguments and an example that runs."""

import doctest
import inspect
import re
import warnings
from operator import attrgetter

import pytest
import torch

import cfreg
from tests.support import ROOT

NAMES = [
    name
    for page in sorted((ROOT / "docs" / "reference").glob("*.md"))
    for name in re.findall(r"(?m)^::: cfreg\.(.*)", page.read_text(encoding="utf-8"))
]
RESULTS = ("Audit", "Check", "Repair", "datasets.Split", "FairnessWarning")  # Users do not construct these.
LONG = ("repair", "load_repair", "boosting.repair", "huggingface.FairTrainer")


def docstring(name):
    return inspect.getdoc(attrgetter(name)(cfreg))


def arguments(name):
    """Those that its docstring describes, and those of any name that it refers to for the others."""
    others = re.findall(r"are\s+those\s+of\s+`cfreg\.([\w.]+)`", docstring(name))
    return set(re.findall(r"(?m)^    \**(\w+): ", docstring(name))).union(*map(arguments, others))


def test_every_public_name_is_in_the_reference_and_its_index():
    modules = ("baselines", "boosting", "datasets", "functional", "huggingface", "metrics", "training")
    public = {f"{module}.{name}" for module in modules for name in getattr(cfreg, module).__all__} | set(cfreg.__all__)
    assert public - set(NAMES) == {*modules, "__version__", "training.Adversarial", "training.History"} & public
    index = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in NAMES if f"`{name}`" not in index] == []


@pytest.mark.parametrize("name", [name for name in NAMES if name not in RESULTS])
def test_every_argument_is_described(name):
    parameters = inspect.signature(attrgetter(name)(cfreg)).parameters.values()
    assert {own.name for own in parameters if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)} <= arguments(name)


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.ci] * (name in LONG)) for name in NAMES])
def test_the_example_runs_and_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    example = doctest.DocTestParser().get_doctest(docstring(name), {"cfreg": cfreg, "torch": torch}, name, None, 0)
    with warnings.catch_warnings():
        failed, attempted = doctest.DocTestRunner().run(example)
    assert not failed and (attempted or name in ("Repair", "datasets.Split"))
