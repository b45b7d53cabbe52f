"""What users stored with release 2 opens whole, predicts as it did, and trains on."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import cfreg
from tests.fixtures.release2 import record

pytestmark = pytest.mark.filterwarnings("ignore:The budget")


def stored(archive, name, release=record):
    with zipfile.ZipFile(Path(release.__file__).with_name(f"{archive}.zip")) as files:
        content = files.read(name)
    return {".pickle": pickle.loads, ".json": json.loads}.get(Path(name).suffix, bytes)(content)


def assert_holds(found, expected):
    """All that was there is there still. Wording may change, and keys may be added."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"summary", "method", "reasons"}:
            assert_holds(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-9, nan_ok=True) if isinstance(expected, float) else expected)


def assert_carries_on(case, reg, found, gradients):
    """The next step has the stored prices, but for today's bounds. Those along a continuous F are fitted to cells.

    From then on the controller is today's, so the runs agree on average and not step by step.
    """
    first = 1e-4 if reg.target == "representation" else 0.08 if "categorical" in case else 0.25
    assert (found[0] - gradients[0]).norm() < first * gradients[0].norm()
    assert (found - gradients).mean(0).norm() < 0.7 * gradients.mean(0).norm()
    assert np.isfinite(list(reg.stats().values())).all()


def reopened(case, form, release=record):
    archive = f"loop-{case}"
    if form == "both pickled":
        model, reg = stored(archive, "both.pickle", release)
    else:
        state = torch.load(io.BytesIO(stored(archive, "state.pt", release)), weights_only=True)
        model = release.network(case) if form == "state" else stored(archive, "model.pickle", release)
        reg = release.regularizer(case, model)
        reg.load_state_dict(state["reg"])
        if form == "state":
            model.load_state_dict(state["model"])
    return model, reg


def assert_audit_opens(case, tmp_path, release=record):
    audit, expected = (stored(f"audit-{case}", name, release) for name in ("audit.pickle", "expected.json"))
    check, comparison = stored(f"audit-{case}", "others.pickle", release)
    for found in (audit, pickle.loads(pickle.dumps(audit)), comparison.audits["only"]):
        assert_holds(found.to_dict(), expected["audit"])
        assert_holds([found.check(**limits).to_dict() for limits in release.LIMITS], expected["checks"])
    assert check.to_dict() == expected["checks"][0]
    assert check.headline in audit.to_html(tmp_path / "audit.html", check=check).read_text(encoding="utf-8")


@pytest.mark.parametrize("form", ["state", "both pickled", "hooked model pickled"])
@pytest.mark.parametrize("case", record.LOOPS)
def test_a_regularizer_trains_on(case, form):
    archive, (model, reg) = f"loop-{case}", reopened(case, form)
    expected = stored(archive, "expected.json")
    assert_holds(reg.stats(), expected["stats"])
    assert_holds(reg.threshold, expected["threshold"])
    found = torch.stack([record.step(case, model, reg, record.STEPS + later) for later in range(record.LATER)])
    gradients = torch.tensor(expected["gradients"])
    assert_carries_on(case, reg, found, gradients)


@pytest.mark.parametrize("case", record.AUDITS)
def test_an_audit_gives_its_figures_and_its_verdicts(case, tmp_path):
    assert_audit_opens(case, tmp_path)


@pytest.mark.parametrize("form", ["saved", "pickled"])
@pytest.mark.parametrize("case", record.REPAIRS)
def test_a_repair_gives_its_scores_and_its_record(case, form, tmp_path):
    (path := tmp_path / "repair.pt").write_bytes(stored(f"repair-{case}", "repair.pt"))
    fixed = cfreg.load_repair(path) if form == "saved" else stored(f"repair-{case}", "repair.pickle")
    expected, new = stored(f"repair-{case}", "expected.json"), record.table(case, 1, 200)[:2]
    scores = expected.pop("scores")
    for name, figures in expected.items():
        found = getattr(fixed, name)
        assert_holds(found.to_dict() if hasattr(found, "to_dict") else found, figures)
    for found in (fixed, cfreg.load_repair(fixed.save(path))):
        assert found(*new) == pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize("case", record.TREES)
def test_an_estimator_predicts_and_is_fitted_again(case):
    model, expected = (stored(f"trees-{case}", name) for name in ("estimator.pickle", "expected.json"))
    x, y, f, s = record.people(case, 2, 100)
    for method, outputs in expected["outputs"].items():
        assert getattr(model, method)(x).ravel().tolist() == pytest.approx(np.ravel(outputs).tolist(), abs=1e-5)
    assert (model.stats_, model.threshold_, model.n_features_in_) == (expected["stats"], expected["threshold"], 4)
    x, y, f, s = record.people(case, 3, 2_000)
    y = y > 0 if "classifier" in case else y
    assert model.set_params(weight=0).fit(x, y, f=f, s=s).score(x, y) > 0.55


def test_probabilities_and_a_probe():
    chances, probe = stored("others-inputs", "others.pickle")
    x, _, f, s = record.people("decision-categorical-probable", 0, 300)
    assert cfreg.audit(x[:, 2] > 0, f=f, s=chances).to_dict() == cfreg.audit(x[:, 2] > 0, f=f, s=s).to_dict()
    assert [probe.accuracy, probe.baseline] == stored("others-inputs", "expected.json")["probe"]
