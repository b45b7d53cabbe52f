"""What users stored with release 3 opens whole, predicts as it did, and trains on."""

from functools import partial

import numpy as np
import pytest
import torch

import cfreg
from tests.fixtures.release3 import record
from tests.storage import test_release2
from tests.storage.test_release2 import assert_audit_opens, assert_carries_on, assert_holds, reopened

pytestmark = pytest.mark.filterwarnings("ignore:The budget")
stored = partial(test_release2.stored, release=record)


@pytest.mark.parametrize("form", ["state", "both pickled", "hooked model pickled"])
@pytest.mark.parametrize("case", record.LOOPS)
def test_a_regularizer_trains_on(case, form):
    archive, (model, reg) = f"loop-{case}", reopened(case, form, record)
    expected = stored(archive, "expected.json")
    assert_holds(reg.stats(), {name: value for name, value in expected["stats"].items() if "weight" not in name})
    assert_holds(reg.threshold, expected["threshold"])
    found = torch.stack([record.step(case, model, reg, record.STEPS + later) for later in range(record.LATER)])
    gradients = torch.tensor(expected["gradients"])
    assert_carries_on(case, reg, found, gradients)


def test_a_stored_ratio_keeps_the_class_that_it_had():
    reg = reopened("decision-categorical-ratio", "state", record)[1]
    with pytest.raises(RuntimeError, match="favourable 1"):
        cfreg.ConditionalFairnessRegularizer(favourable=0).load_state_dict(reg.state_dict())


@pytest.mark.parametrize("case", record.AUDITS)
def test_an_audit_gives_its_figures_and_its_verdicts(case, tmp_path):
    assert_audit_opens(case, tmp_path, record)


@pytest.mark.parametrize("form", ["saved", "pickled"])
@pytest.mark.parametrize("case", [*(f"repair-{c}" for c in record.REPAIRS), *(f"booster-{c}" for c in record.TREES)])
def test_a_repair_gives_its_scores_and_its_record(case, form, tmp_path):
    (path := tmp_path / "repair.pt").write_bytes(stored(case, "repair.pt"))
    fixed = cfreg.load_repair(path) if form == "saved" else stored(case, "repair.pickle")
    expected, (kind, name) = stored(case, "expected.json"), case.split("-", 1)
    if kind == "repair":
        new = record.table(name, 1, 200)[:2]
    else:
        new = np.array(stored(case, "scores.json")["scores"]), record.people(name, 2, 200)[0]
    scores = np.array(expected.pop("scores"))
    for attribute, figures in expected.items():
        found = getattr(fixed, attribute)
        assert_holds(found.to_dict() if hasattr(found, "to_dict") else found, figures)
    for found in (fixed, cfreg.load_repair(fixed.save(path))):
        assert found(*new) == pytest.approx(scores, abs=1e-5) and found.summary == fixed.summary


@pytest.mark.parametrize("case", record.TREES)
def test_an_estimator_predicts_and_is_fitted_again(case):
    model, expected = (stored(f"trees-{case}", name) for name in ("estimator.pickle", "expected.json"))
    x, y, f, s = record.people(case, 2, 100)
    for method, outputs in expected["outputs"].items():
        assert getattr(model, method)(x).ravel().tolist() == pytest.approx(np.ravel(outputs).tolist(), abs=1e-5)
    assert (model.stats_, model.threshold_, model.n_features_in_) == (expected["stats"], expected["threshold"], 4)
    assert (model.repair_ is None) == (expected["record"] is None)
    for name, figures in (expected["record"] or {}).items():
        assert_holds(getattr(model.repair_, name), figures)
    x, y, f, s = record.people(case, 3, 2_000)
    y = y > 0 if "classifier" in case else y
    assert "max_gap" in repr(model.set_params(weight=0, max_gap=0.5)) and model.fit(x, y, f=f, s=s).score(x, y) > 0.55


def test_attributes_an_explanation_and_a_tradeoff():
    each, explanation, tradeoff = stored("others-inputs", "others.pickle")
    x, _, f, s = record.people("decision-categorical-each", 0, 600)
    assert cfreg.audit(x[:, 2] > 0, f=f, s=each).to_dict() == cfreg.audit(x[:, 2] > 0, f=f, s=s).to_dict()
    found = {"explanation": explanation.to_dict(), "tradeoff": tradeoff.to_dict()}
    assert_holds(found, stored("others-inputs", "expected.json"))
