"""`reg.finish`: held-out rows in, and the same plain model out, within its budget."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import cfreg
from cfreg.repairing import constants
from tests.support import Regularizer, assert_same, slow

BUDGET = 0.1


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(constants, "STEPS", 100)


def people(seed, rows):
    """x holds merit, a proxy for s, a proxy for age, and f."""
    random = np.random.default_rng(seed)
    f, s, old = random.integers(3, size=rows), random.integers(2, size=rows), random.random(rows) < 0.5
    x = np.c_[random.normal(size=rows), random.normal(2 * s - 1, 0.5), random.normal(2 * old - 1, 0.5), f - 1]
    return torch.tensor(x).float(), f, s, old


(X, F, S, OLD), (NEW, NEW_F, NEW_S, NEW_OLD) = people(0, 8_000), people(1, 40_000)


def network(*tail, outputs=1, bias=True):
    """It leans on both proxies. Its hidden layer holds x, shifted to be positive."""
    first, last = nn.Linear(4, 5), nn.Linear(5, outputs, bias)
    first.load_state_dict({"weight": torch.eye(5, 4), "bias": torch.full((5,), 4.0)})
    row = torch.tensor([1.5, 0.7, 0.5, 0.5, -3.2])
    last.weight.data = row * {1: torch.ones(1), 2: torch.tensor([-0.5, 0.5]), 3: torch.arange(3.0)}[outputs][:, None]
    if bias:
        last.bias.data = torch.tensor([0.0, 0.0, -1.0])[:outputs]
    return nn.Sequential(first, nn.ReLU(), nn.Dropout(0.5), last, *tail)


@torch.no_grad()
def output(model):
    return model.eval()(NEW.to(next(model.parameters()).dtype)).float()


def gap(made, s=NEW_S, **options):
    return cfreg.metrics.delta_cf(made, f=NEW_F, s=s, **options)


@pytest.mark.parametrize(
    ("model", "options", "decide"),
    [
        (network(), {"target": "decision"}, lambda z: z > 0),
        (network(), {}, lambda z: z > 1),
        (network(nn.Sigmoid()), {"threshold": 0.7}, lambda z: z > 0.7),
        (network(outputs=2), {}, lambda z: z.argmax(1)),
        (network(nn.LogSoftmax(1), outputs=3), {}, lambda z: z.argmax(1)),
        (network(nn.Softmax(1), outputs=2), {"select": lambda z: z[:, 1]}, lambda z: z[:, 1] > 0.5),
        (network(outputs=3), {"select": lambda z: z[:, 1], "target": "decision"}, lambda z: z[:, 1] > 0),
        (network(bias=False), {"target": "decision"}, lambda z: z > 0),
        (network().bfloat16(), {"target": "decision"}, lambda z: z > 0),
        (network().double().requires_grad_(False), {"target": "decision"}, lambda z: z > 0),
    ],
    ids=["logit", "score", "sigmoid", "two", "classes", "selected", "one task", "no bias", "bfloat16", "frozen copy"],
)
def test_the_same_plain_model_ends_within_the_budget(model, options, decide):
    before, generator = copy.deepcopy(model), torch.get_rng_state()
    record = Regularizer(model, max_gap=BUDGET, **options).finish(X, f=F, s=S)
    assert model.training and torch.equal(generator, torch.get_rng_state()) and b"cfreg" not in pickle.dumps(model)
    assert record.certified and gap(decide(output(model))) <= BUDGET < gap(decide(output(before))) - 0.1
    assert (decide(output(model)) == decide(output(before))).float().mean() > 0.7
    assert list(model.state_dict()) == list(before.state_dict())
    assert_same(model[0], before[0])


def test_the_certificate_is_about_the_layer_as_it_is_stored():
    model, certifying = network(outputs=2).bfloat16().eval(), np.arange(len(X)) % 2 == 0
    record = Regularizer(model, max_gap=BUDGET).finish(X, f=F, s=S, certify=certifying)
    made = model(X[certifying].bfloat16()).argmax(1)
    assert record.after.plug_in == pytest.approx(cfreg.metrics.delta_cf(made, f=F[certifying], s=S[certifying]))


def test_a_mean_is_kept_while_its_gap_closes():
    model = network()
    record = Regularizer(model, target="mean", max_gap=0.3).finish(X, f=F, s=S)
    assert record.certified and gap(output(model), target="mean") < 0.3
    assert output(model).mean() == pytest.approx(output(network()).mean().item(), abs=0.03)


def test_a_fixed_volume_has_its_threshold_in_the_record_and_in_the_saved_regularizer():
    reg = Regularizer(model := network(), positive_rate=0.2, min_ratio=0.7)
    record = reg.finish(X, f=F, s=S)
    assert record.certified and reg.threshold == record.threshold == pickle.loads(pickle.dumps(reg)).threshold
    assert (output(model).sigmoid() > reg.threshold).float().mean() == pytest.approx(0.2, abs=0.03)


def test_each_attribute_given_a_continuous_f():
    model, s = network(), cfreg.Each({"sex": S, "old": OLD})
    record = Regularizer(model, target="decision").finish(X, f=F + np.linspace(0, 1, len(F)), s=s, max_gap=0.15)
    assert record.certified and all(gap(output(model) > 0, own) < 0.15 for own in (NEW_S, NEW_OLD))


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.other = network(), nn.Linear(4, 1)

    def forward(self, inputs, scale=1.0):
        return {"logits": self.net(inputs * scale).squeeze(), "other": self.other(inputs)}


def parts():
    return np.array_split(np.arange(len(X)), [1, 3_000, 3_000])


@pytest.mark.parametrize(
    "given",
    [
        lambda: {"x": {"inputs": X, "scale": 1.0}, "f": F, "s": S, "batch_size": len(X) - 1},
        lambda: {"x": {"inputs": X.tolist()}, "f": F, "s": S},
        lambda: {"x": pd.DataFrame(X.double().numpy()), "f": F, "s": S},
        lambda: {"x": DataLoader(TensorDataset(X, torch.tensor(F), torch.tensor(S)), 999)},
        lambda: {"x": [(X[i], pd.DataFrame({"f": F[i]}), pl.Series(S[i])) for i in parts()]},
        lambda: {"x": ({"x": X[i], "f": {"f": F[i].tolist()}, "s": cfreg.Each({"s": S[i]})} for i in parts())},
    ],
    ids=["keywords", "lists", "a table", "a loader", "tables in batches", "dicts"],
)
def test_rows_give_the_same_model_however_they_are_held(given):
    expected, model = network(), Keywords()
    Regularizer(expected, target="decision", max_gap=BUDGET).finish(X, f=F, s=S)
    Regularizer(model, target="decision", max_gap=BUDGET).finish(**given())
    torch.testing.assert_close(model.net.state_dict(), expected.state_dict(), rtol=0, atol=0.05)


def test_probabilities_in_batches():
    chance = np.where(S, 0.9, 0.1)
    batches = [(X[i], F[i], cfreg.Probabilities({"a": 1 - chance[i], "b": chance[i]})) for i in parts() if len(i)]
    assert Regularizer(network(), max_gap=BUDGET, target="decision").finish(batches).after.probable


@pytest.mark.parametrize("backend", ["eager", slow("inductor")])
def test_an_average_and_a_compiled_model_after_training(backend):
    model = network()
    compiled = torch.compile(model, backend=backend)
    reg = Regularizer(compiled, target="decision", max_gap=BUDGET)
    (compiled(X).mean() + reg(f=F, s=S)).backward()
    Regularizer(model)
    average = torch.optim.swa_utils.AveragedModel(model)
    assert Regularizer(average, target="decision", max_gap=BUDGET).finish(X, f=F, s=S).certified
    assert gap(output(average) > 0) <= BUDGET and b"cfreg" not in pickle.dumps(average.module)
    assert reg.finish(X, f=F, s=S).certified and gap(output(compiled) > 0) <= BUDGET
    reg.remove()  # One step was too few, but that no longer matters.


def tied():
    model = nn.Sequential(network(outputs=3)[0], nn.Linear(5, 3), nn.Tanh(), nn.Linear(3, 5), nn.Linear(5, 3))
    model[4].weight = model[1].weight
    return model


def changed(change):
    change((model := network())[3])
    return model


SQUARE = nn.Linear(4, 4)


@pytest.mark.parametrize(
    ("model", "options", "given", "said"),
    [
        (network(), {"max_gap": None}, {}, "needs a budget"),
        (network(nn.Tanh()), {}, {}, r"not that of a linear layer.*cfreg\.repair"),
        (changed(lambda layer: layer.bias.data.add_(12)).append(nn.ReLU()), {}, {}, "not that of a linear layer"),
        (network(), {"max_gap": None, "layer": "0"}, {"max_gap": BUDGET}, 'the target is "representation"'),
        (
            changed(lambda layer: layer.weight.data.mul_(4)).append(nn.Sigmoid()).bfloat16(),
            {"positive_rate": 0.1},
            {},
            "coarse",
        ),
        (changed(lambda layer: setattr(layer, "peft_config", {})).requires_grad_(False), {}, {}, "'3' is frozen"),
        (network(), {}, {"x": (X, X)}, "dict of the model's keywords"),
        (tied(), {}, {}, "'4' is tied"),
        (nn.Sequential(SQUARE, nn.Tanh(), SQUARE), {}, {}, "more than once"),
        (changed(lambda layer: layer.requires_grad_(False)), {}, {}, "'3' is frozen"),
        (changed(nn.utils.parametrizations.weight_norm), {}, {}, "computed"),
        (network(outputs=2), {"target": "labels"}, {}, "finish each in turn"),
        (network(), {}, {"x": X[:50], "f": F[:50], "s": S[:50]}, "Too few rows"),
        (network(), {}, {"x": X[:0], "f": F[:0], "s": S[:0]}, "no rows"),
        (network(), {}, {"s": S[1:]}, "Lengths differ"),
        (network(), {}, {"x": X.where(X < 3, torch.nan)}, "missing or infinite"),
        (network(), {}, {"s": ...}, "both f and s"),
        (network(), {}, {"x": [(X, S, F, S)], "f": ..., "s": ...}, "has 4 items"),
        (network(), {}, {"x": [(X, F, S)], "f": ..., "s": ..., "y": S}, "may be shuffled"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_model_as_it_was(model, options, given, said):
    before, reg = copy.deepcopy(model.state_dict()), Regularizer(model, **{"max_gap": BUDGET} | options)
    with pytest.raises((ValueError, TypeError), match=said):
        reg.finish(**{"x": X, "f": F, "s": S} | given)
    assert_same(model, before)
    assert all(module.training for module in model.modules())
    assert sum(len(module._forward_hooks) for module in model.modules()) == 1 + ("layer" in options)


def test_too_few_rows_give_a_best_effort():
    record = Regularizer(model := network(), target="decision", max_gap=0.05).finish(X[:800], f=F[:800], s=S[:800])
    assert not record.certified and "best effort" in record.summary and gap(output(model) > 0) < 0.15


def test_rows_that_the_model_knows_by_heart_are_noticed():
    model = network().eval()
    model[3].weight.data *= 300
    record = Regularizer(model, target="decision", max_gap=BUDGET).finish(X, f=F, s=S, y=model(X)[:, 0] > 0)
    assert not record.certified and "seen these rows" in record.summary


def test_the_record_is_stored_and_shown_but_not_served(tmp_path):
    record = Regularizer(network(), target="decision", max_gap=BUDGET).finish(X, f=F, s=S)
    for own in (record, pickle.loads(pickle.dumps(record)), cfreg.load_repair(record.save(tmp_path / "record.pt"))):
        assert own.summary == record.summary and "the layer '3'" in own.summary
        with pytest.raises(TypeError, match="into the model"):
            own.decide(X[:, 0], X)
        with pytest.raises(ValueError, match="into the model"):
            own.at(0)
    assert "Certified" in record.to_html(tmp_path / "record.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_onnx_gives_the_same_decisions():
    import onnxruntime

    Regularizer(model := network().eval(), target="decision", max_gap=BUDGET).finish(X, f=F, s=S)
    torch.onnx.export(model, (NEW[:5_000],), file := io.BytesIO(), input_names=["x"], dynamo=False)
    served = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": NEW[:5_000].numpy()})[0]
    assert ((served > 0) == (output(model)[:5_000] > 0).numpy()).all()


def test_lists_of_tokens_stay_whole_numbers():
    model = nn.Sequential(nn.EmbeddingBag(30, 8), nn.Linear(8, 1))
    record = Regularizer(model, target="mean", max_gap=9).finish((2 * X + 15).long().tolist(), f=None, s=S)
    assert record.certified and record.after.rows == len(X) / 2
