"""What users stored with release 1 loads whole, and training carries on as it did there."""

import importlib
import io
import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch

from tests.fixtures.release1 import record
from tests.storage.test_release2 import assert_carries_on, assert_holds
from tests.support import python

pytestmark = pytest.mark.filterwarnings("ignore:The budget")
PICKLED = [case for case in record.CASES if "estimator" not in case]


def stored(case, name):
    with zipfile.ZipFile(Path(record.__file__).with_name(f"{case}.zip")) as archive:
        content = archive.read(name)
    return pickle.loads(content) if name.endswith(".pickle") else torch.load(io.BytesIO(content), weights_only=True)


def assert_continues(case, model, reg):
    expected = stored(case, "expected.pt")
    assert {key: reg.stats()[key] for key in expected["stats"]} == pytest.approx(expected["stats"], rel=1e-6)
    gradients = torch.stack([record.step(case, model, reg, record.STEPS + later) for later in range(record.LATER)])
    assert_carries_on(case, reg, gradients, expected["gradients"])


@pytest.mark.parametrize("case", record.CASES)
def test_a_state_dict(case):
    state, model = stored(case, "state.pt"), record.network(case)
    reg = record.regularizer(case, model)
    model.load_state_dict(state["model"])
    reg.load_state_dict(state["reg"])
    if "estimator" in case:
        record.fit(case, reg)
    assert_continues(case, model, reg)


@pytest.mark.parametrize("case", PICKLED)
def test_a_pickle_of_the_model_and_the_regularizer(case):
    assert_continues(case, *stored(case, "both.pickle"))


@pytest.mark.parametrize("case", PICKLED)
def test_a_pickle_of_the_hooked_model_alone(case):
    model = stored(case, "model.pickle")
    reg = record.regularizer(case, model)
    reg.load_state_dict(stored(case, "state.pt")["reg"])
    assert_continues(case, model, reg)


def test_a_pickled_audit(tmp_path):
    audit = stored("audit", "audit.pickle")
    with zipfile.ZipFile(Path(record.__file__).with_name("audit.zip")) as archive:
        assert_holds(audit.to_dict(), json.loads(archive.read("expected.json")))
    assert "There is a gap" in audit.to_html(tmp_path / "audit.html").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="Run it again"):
        audit.check(max_gap=0.05)


def test_modules_that_have_gone_exist_only_once_a_pickle_names_them():
    script = """
import pickle, sys, cfreg
print([name for name, module in sys.modules.items() if name.startswith("cfreg") and not hasattr(module, "__file__")])
print(pickle.loads(b"ccfreg.inputs.probabilities\\nProbabilities\\n.") is cfreg.Probabilities)
"""
    assert python("-c", script).split() == ["[]", "True"]
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("cfreg.inputs.never_there")
