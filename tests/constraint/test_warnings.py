"""A run that has gone wrong says so, once, and a sound one of the same shape does not."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import cfreg
from tests.support import Regularizer, recorded

BCE = F.binary_cross_entropy_with_logits
GENERATOR = torch.Generator().manual_seed(0)
N = 20_000
S = (torch.rand(N, generator=GENERATOR) < 0.4).long()
STRATUM = torch.randint(4, (N,), generator=GENERATOR)
X = torch.randn(N, 3, generator=GENERATOR) * torch.tensor([1, 0.5, 1]) + torch.tensor([0, 2, 0]) * (S[:, None] - 0.5)
LABELS = torch.bernoulli(X.sigmoid(), generator=GENERATOR)
DECIDED = torch.bernoulli((X @ torch.tensor([2, 0.7, 2])).sigmoid(), generator=GENERATOR)
CLASSES = (X + torch.randn(N, 3, generator=GENERATOR)).argmax(1)


def run(loss, outputs=1, steps=60, size=256, tail=None, f=STRATUM, s=S, **options):
    """The warnings of a short run. `loss` takes the model and the rows."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, outputs), tail or nn.Identity())
    reg, optimizer = Regularizer(model, **{"target": "decision"} | options), torch.optim.Adam(model.parameters(), 0.01)
    with recorded() as messages:
        for rows in torch.randint(N, (steps, size)):
            optimizer.zero_grad()
            (loss(model, rows) + reg(f=f[rows], s=s[rows])).backward()
            optimizer.step()
    return messages


def assert_said(messages, *words):
    assert len(messages) == 1 and all(word in messages[0] for word in words), messages


@pytest.mark.parametrize(
    ("outputs", "options"),
    [
        (3, {}),
        (2, {}),
        (3, {"weight": 20}),
        (3, {"tail": nn.Unflatten(1, (3, 1))}),
        (3, {"tail": nn.Unflatten(1, (3, 1)), "select": lambda z: z[..., 0]}),
    ],
)
def test_independent_labels(outputs, options):
    def loss(model, rows):
        return BCE(model(X[rows]).flatten(1), LABELS[rows, :outputs])

    with pytest.raises(ValueError, match=r'independent labels.*target="labels"'):
        run(loss, outputs, **options)


def test_independent_labels_in_a_passed_z_and_as_probabilities():
    model, reg = nn.Linear(3, 3), Regularizer(target="decision")
    with pytest.raises(ValueError, match="independent labels"):
        for _ in range(10):
            (BCE(z := model(X[:99]), LABELS[:99]) + reg(z, f=None, s=S[:99])).backward()
    with pytest.raises(ValueError, match=r"sums to 2\.7.*independent labels"):
        Regularizer(target="decision", from_logits=False)(torch.full((8, 3), 0.9, requires_grad=True), f=None, s=S[:8])


@pytest.mark.parametrize(
    ("criterion", "options"),
    [
        (F.cross_entropy, {"weight": 20}),
        (nn.CrossEntropyLoss(torch.tensor([1.0, 5, 0.2]), label_smoothing=0.2), {}),
        (lambda z, y: F.cross_entropy(z.bfloat16(), y), {}),
        (lambda z, y: F.cross_entropy(z, y) + 1e-3 * z.logsumexp(1).square().mean(), {}),
        (F.multi_margin_loss, {}),
        (F.nll_loss, {"tail": nn.LogSoftmax(1)}),
        (lambda z, y: F.nll_loss(z.log(), y), {"tail": nn.Softmax(1), "from_logits": False}),
    ],
)
def test_true_classes_raise_no_alarm(criterion, options):
    assert not run(lambda model, rows: criterion(model(X[rows]), CLASSES[rows]), 3, **options)


def test_classes_under_autocast_raise_no_alarm():
    assert not run(
        torch.autocast("cpu")(lambda model, rows: F.cross_entropy(model(X[rows]), CLASSES[rows])), 3, weight=20
    )


def plain(model, rows, labels=DECIDED):
    return BCE(model(X[rows])[:, 0], labels[rows])


@pytest.mark.parametrize("options", [{}, {"target": "representation", "layer": "1"}])
@pytest.mark.parametrize(
    "loss",
    [
        lambda model, rows: -F.logsigmoid(model(X[rows]) - model(X[rows.roll(1)])).mean(),
        lambda model, rows: plain(model, rows) + model(X[:9]).square().mean(),
        lambda model, rows: model(X[:9]).square().mean() + plain(model, rows),
        lambda model, rows: (plain(model, rows), model(X[:5]))[0] + plain(model, rows.roll(1)),
    ],
    ids=["a reward model", "unlabelled rows last", "unlabelled rows first", "an unused pass between"],
)
def test_two_passes_in_one_loss_are_an_error(loss, options):
    with pytest.raises(RuntimeError, match="Pass z yourself"):
        run(loss, steps=1, **options)


def test_a_second_pass_that_gives_the_same_z_is_no_error():
    assert not run(lambda model, rows: (plain(model, rows), model(X[rows]))[0], steps=5)


def test_passes_that_the_loss_does_not_train_on_do_not_count():
    def with_a_teacher(model, rows):
        plain(model, rows[:9]).backward()  # a step of its own, without the penalty
        model(X[:5])  # unused
        loss = plain(model, rows)
        with torch.no_grad():
            model(X[:7])
        return loss

    assert not run(with_a_teacher, steps=20)


def test_a_rare_decision_whose_volume_cannot_be_kept():
    labels = torch.bernoulli((3 * X[:, 2] + 9 * S - 13).sigmoid(), generator=torch.Generator().manual_seed(0))
    x = torch.column_stack([X[:, ::2], 3.0 * S])
    said = run(lambda model, rows: BCE(model(x[rows])[:, 0], labels[rows]), steps=900, size=512)
    assert any("accepting almost nobody" in message and "positive_rate=" in message for message in said)


def test_a_rare_decision_with_no_gap_is_left_alone():
    labels = torch.bernoulli((2 * X[:, 0] - 4).sigmoid(), generator=torch.Generator().manual_seed(0))
    assert not run(lambda *on: plain(*on, labels), steps=400, size=512)


@pytest.mark.parametrize("unit", [pytest.param(0.01, marks=pytest.mark.slow), 30])
def test_a_squared_error_is_on_scale_in_any_units(unit):
    y = unit * (X.sum(1) + LABELS[:, 0])
    assert not run(lambda model, rows: F.mse_loss(model(X[rows])[:, 0], y[rows]), steps=600, target="mean")


@pytest.mark.parametrize(
    ("size", "f"),
    [(4, torch.arange(N) % 30), pytest.param(256, torch.randn(N, 30, generator=GENERATOR), marks=pytest.mark.slow)],
    ids=["batch", "width"],
)
def test_a_budget_below_the_noise(size, f):
    assert_said(run(plain, steps=600, size=size, f=f, max_gap=0.01), "max_gap=0.01 lies below", "batch size")


def test_a_small_group_that_is_thin_on_a_continuous_f():
    s = torch.where(torch.arange(N) % 50 == 0, 2, S)
    assert_said(
        run(lambda *on: plain(*on, LABELS[:, 0]), steps=450, size=64, f=X[:, 2], s=s), "small group '2'", "too few"
    )


def test_a_small_group_that_is_confined_to_one_stratum():
    f = np.arange(N) % 12
    s, reg = np.where((f == 0) & (np.arange(N) % 5 == 0), "few", np.where(S, "a", "b")), Regularizer(target="decision")
    z = (X[:, 0] - 9 * torch.tensor(s == "few")).requires_grad_()
    with pytest.warns(cfreg.FairnessWarning, match=r"small group 'few'.*own rows the gap is 0\.(5|4[89])"):
        for rows in np.split(np.arange(N), 10) * 43:
            reg(z[rows], f=f[rows], s=s[rows])


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ({"s": np.arange(64) + 18}, ["64 different numbers", "cfreg.Quantity"]),
        ({"f": torch.arange(700.0, 764.0).bfloat16()}, ["f arrived as torch.bfloat16", "steps of 4", "integers"]),
        ({"f": {"income": np.linspace(3e4, 6e4, 64).astype(np.float16)}}, ["f['income']", "float16"]),
        ({"s": ["a", "b", "nan", "None"] * 16}, ["['nan']", "missing values"]),
        ({"s": ["a", "<NA>"] * 32}, ["['<NA>']"]),
    ],
)
def test_suspicious_columns(rows, words):
    reg = Regularizer(target="decision")
    with pytest.raises(ValueError) as refused:
        reg(torch.randn(64, requires_grad=True), **{"f": None, "s": S[:64]} | rows)
    assert_said([str(refused.value)], *words)


def test_half_precision_that_loses_nothing_is_taken_quietly():
    f = {"standardised": X[:64, 0].bfloat16(), "code": STRATUM[:64].half(), "cover": ["None", "full"] * 32}
    assert Regularizer()(torch.randn(64, 2, requires_grad=True), f=f, s=S[:64].bfloat16()).isfinite()
    assert Regularizer()(torch.randn(64, requires_grad=True), f=None, s=["None", "some"] * 32) == 0


def test_a_row_in_place_of_a_column():
    with pytest.raises(ValueError, match=r"z has shape \(1, 64\) and s has shape \(1, 64\)"):
        Regularizer(target="decision")(torch.randn(1, 64, requires_grad=True), f=None, s=S[None, :64])


def test_a_warning_points_at_the_users_line():
    with pytest.warns(cfreg.FairnessWarning) as caught:
        Regularizer(target="decision")(torch.randn(2, requires_grad=True), f=["a", "nan"], s=["a", "b"])
    assert caught[0].filename == __file__
