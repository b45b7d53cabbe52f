"""The one line with no option set: under any loss, in a short run, and with what it must say at the end."""

import copy

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F

import cfreg
from cfreg.metrics import delta_cf
from tests.support import Regularizer, assert_near, assert_same, network, recorded, slow, train

BCE = F.binary_cross_entropy_with_logits
GENERATOR = torch.Generator().manual_seed(0)
N = 20_000
S = (torch.rand(N, generator=GENERATOR) < 0.4).long()
LEVEL = torch.randint(4, (N,), generator=GENERATOR)
X = torch.randn(N, 3, generator=GENERATOR) * torch.tensor([1, 0.5, 1]) + torch.tensor([0, 2, 0]) * (S[:, None] - 0.5)
TRUTH = X @ torch.tensor([1.5, 0.8, 1.0])
Y = torch.bernoulli(TRUTH.sigmoid(), generator=GENERATOR)
PAY = TRUTH + torch.randn(N, generator=GENERATOR)
CLASSES = (X + torch.randn(N, 3, generator=GENERATOR)).argmax(1)


def run(loss=BCE, y=Y, steps=300, size=256, outputs=1, tail=None, wrap=None, f=LEVEL, rate=0.01, **options):
    """The outputs on all rows, and the regularizer."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, outputs), tail or nn.Identity())
    reg, optimizer = Regularizer(model, **options), torch.optim.Adam(model.parameters(), rate, eps=1e-12)

    def total(x, y, f, s):
        return loss(model(x).squeeze(1), y) + reg(f=f, s=s)

    total = wrap(total) if wrap else total
    for step, rows in enumerate(torch.randint(N, (steps, size))):
        optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        total(X[rows], y[rows], f[rows], S[rows]).backward()
        optimizer.step()
    return model(X).detach().squeeze(1), reg


def gap(outcome, **options):
    return delta_cf(outcome, f=LEVEL, s=S, **options)


@pytest.mark.parametrize(
    ("width", "options", "target"),
    [
        (1, {}, "score"),
        (1, {"max_gap": 0.1}, "score"),
        (3, {}, None),
        (1, {"adversary_steps": 2}, "representation"),
        (1, {"threshold": 0.5}, "decision"),
        (1, {"positive_rate": 0.2}, "decision"),
        (1, {"min_ratio": 0.8}, "decision"),
        (3, {"max_gap": 0.1}, "decision"),
    ],
)
def test_the_default_target(width, options, target):
    reg, z = Regularizer(**options).fit(f=LEVEL, s=S), X[:64, :width].requires_grad_()
    reg(z, f=LEVEL[:64], s=S[:64])
    (resumed := Regularizer(**{k: v for k, v in options.items() if k == "positive_rate"})).load_state_dict(
        reg.state_dict()
    )
    assert reg.target == resumed.target == target and reg.weight is resumed.weight is None


def _through_layer_norm(z, y):
    return F.cross_entropy(F.layer_norm(z, (3,)) * torch.tensor([1, 2, 3]), y)


@pytest.mark.parametrize(
    ("loss", "options", "target"),
    [
        (F.cross_entropy, {"outputs": 2, "y": Y.long()}, "score"),
        (F.cross_entropy, {"outputs": 3}, "decision"),
        (nn.CrossEntropyLoss(torch.tensor([1.0, 5, 0.2]), label_smoothing=0.2), {"outputs": 3}, "decision"),
        (lambda z, y: F.cross_entropy(z.bfloat16(), y), {"outputs": 3}, "decision"),
        (F.nll_loss, {"outputs": 3, "tail": nn.LogSoftmax(1)}, "decision"),
        (lambda p, y: F.nll_loss(p.log(), y), {"outputs": 2, "y": Y.long(), "tail": nn.Softmax(1)}, "score"),
        (F.cross_entropy, {"outputs": 3, "layer": "2"}, "representation"),
        (BCE, {"outputs": 3, "y": 1.0 * (X > 0)}, "representation"),
        (F.mse_loss, {"outputs": 3, "y": X}, "representation"),
        (_through_layer_norm, {"outputs": 3}, "representation"),
    ],
)
def test_the_first_backward_pass_tells_classes_from_a_representation(loss, options, target):
    assert run(loss, steps=1, **{"y": CLASSES} | options)[1].target == target


@pytest.mark.parametrize("tail", [None, nn.LogSoftmax(1), nn.Softmax(1)], ids=str)
def test_two_logits_are_made_fair_as_their_difference_is(tail):
    loss = {nn.LogSoftmax: F.nll_loss, nn.Softmax: lambda p, y: F.nll_loss(p.log(), y)}.get(type(tail), F.cross_entropy)
    z, reg = run(loss, Y.long(), outputs=2, tail=tail)
    (resumed := Regularizer()).load_state_dict(reg.state_dict())
    assert gap(z[:, 1] > z[:, 0]) < 0.05 and resumed.target == "score" and resumed.stats() == reg.stats()
    assert reg.stats()["weight"] == pytest.approx(run()[1].stats()["weight"], rel=0.3)


def test_the_target_waits_for_a_gradient_that_says_something():
    reg, z, rows = Regularizer(), X[:64].clone().requires_grad_(), {"f": None, "s": S[:64]}
    reg.validate(z, **rows)
    assert {"validation_gap", "validation_adversary_accuracy", "gap", "adversary_accuracy"} < set(reg.stats())
    for factor in (0, np.inf, 1):
        assert reg.target is None
        (factor * F.cross_entropy(z, CLASSES[:64]) + (penalty := reg(z, **rows))).backward()
    assert penalty == 0 and reg.target == "decision"


def test_a_ratio_holds_for_both_decisions_unless_one_is_named():
    def ratio_of_refusals(**options):
        z = run(
            y=torch.bernoulli((TRUTH + 2).sigmoid(), generator=torch.Generator().manual_seed(1)),
            min_ratio=0.7,
            **options,
        )[0]
        rates = [(z[group == S] < 0).float().mean() for group in (0, 1)]
        return min(rates) / max(rates)

    assert ratio_of_refusals(favourable=1) < 0.5 < 0.65 < ratio_of_refusals(steps=800)


def test_equalized_odds_that_are_out_of_reach_leave_the_ranking_alone():
    """The first group's label is nearly noise, so only ruining the second group's scores could close the gap."""
    y = torch.bernoulli((X[:, 0] * (0.3 + 4 * S)).sigmoid(), generator=torch.Generator().manual_seed(1))
    z = run(y=y, f=y.long(), steps=600, size=512, target="decision")[0]
    assert roc_auc_score(y[S == 1], z[S == 1]) > roc_auc_score(y[S == 1], X[S == 1, 0]) - 0.02


def test_fit_and_calls_that_do_not_learn_leave_the_target_open():
    reg = Regularizer().fit(f=LEVEL, s=S)
    with torch.no_grad():
        reg(X[:9], f=LEVEL[:9], s=S[:9])
    (named := Regularizer(target="mean")).load_state_dict(reg.state_dict())
    assert reg.target is None and named.target == "mean"


@pytest.mark.parametrize("factor", [1e-3, 500])
def test_a_run_does_not_depend_on_the_scale_of_its_loss(variant, factor):
    def trained(factor):
        model = network()
        reg, optimizer = variant.regularizer(model), torch.optim.SGD(model.parameters(), 0.1 / factor)
        for step, batch in enumerate(map(variant.batch, range(8))):
            loss, penalty = factor * BCE(model(batch.x)[:, 0], batch.y), reg(f=batch.f, s=batch.s)
            optimizer.zero_grad()
            (loss + penalty).backward()
            if step > 1:  # the first two show the scale
                optimizer.step()
        return model, reg.stats()["weight"]

    (model, weight), (usual, its) = trained(factor), trained(1)
    assert weight == pytest.approx(factor * its, rel=0.02)
    assert_near(model, usual, 2e-3)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (BCE, {}),
        (F.binary_cross_entropy, {"tail": nn.Sigmoid()}),
        (BCE, {"select": torch.sigmoid}),
        (F.cross_entropy, {"outputs": 3, "y": CLASSES}),
        (F.nll_loss, {"outputs": 3, "y": CLASSES, "tail": nn.LogSoftmax(1)}),
        (lambda p, y: F.nll_loss(p.log(), y), {"outputs": 3, "y": CLASSES, "tail": nn.Softmax(1)}),
        (F.cross_entropy, {"outputs": 2, "y": Y.long(), "select": lambda z: z[:, 1] - z[:, 0]}),
        (lambda z, y: BCE(z[:, 0], y) + F.mse_loss(z[:, 1], y), {"outputs": 2, "select": lambda z: z[:, 0]}),
    ],
)
def test_the_scale_of_a_cross_entropy_is_found_however_z_is_written(loss, options):
    reg = run(lambda *pair: 40 * loss(*pair), steps=100, target="decision", **options)[1]
    assert reg.stats()["weight"] == pytest.approx(40, rel=0.3)


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: BCE(z, y, reduction="sum"),
        lambda z, y: BCE(z, y, pos_weight=torch.tensor(4.0)),
        lambda z, y: (BCE(z, y, reduction="none") * (y - z.sigmoid()).square()).mean(),
        lambda z, y: (1 - (2 * y - 1) * z).relu().mean(),
    ],
    ids=["sum", "weighted", "focal", "hinge"],
)
def test_any_loss_of_a_decision(loss):
    z = run(loss)[0]
    assert gap(z > 0) < 0.05 and np.corrcoef(z, TRUTH)[0, 1] > 0.8


@pytest.mark.parametrize("target", [None, "mean"])
@pytest.mark.parametrize("loss", [F.mse_loss, F.l1_loss, F.huber_loss, lambda z, y: F.mse_loss(z, y).sqrt()])
def test_any_loss_of_a_regression_in_dollars(loss, target):
    (dollars := nn.Linear(1, 1).requires_grad_(False)).weight[:], dollars.bias[:] = 5_000, 40_000
    z = run(loss, 40_000 + 5_000 * PAY, tail=dollars, target=target)[0] / 5_000
    assert gap(z, target="mean") < 0.2 < 1.5 < gap(TRUTH, target="mean") and np.corrcoef(z, TRUTH)[0, 1] > 0.8


@pytest.mark.parametrize("whole", [False, True], ids=["model", "step"])
def test_a_summed_loss_under_compile(whole):
    """A compiled step hides the loss's gradient, so there the strength is searched for."""

    def compiled(function):
        return torch.compile(function, backend="aot_eager")

    if whole:
        z = run(lambda z, y: BCE(z, y, reduction="sum"), steps=700, wrap=compiled, target="decision")[0]
        assert gap(z > 0) < 0.04
        return
    model = nn.Linear(3, 1)
    reg, fast = Regularizer(model, target="decision"), compiled(nn.Sequential(model))
    for rows in torch.arange(1_280).split(256):
        (BCE(fast(X[rows])[:, 0], Y[rows], reduction="sum") + reg(f=LEVEL[rows], s=S[rows])).backward()
    assert reg.stats()["weight"] == pytest.approx(256, rel=0.3)


def test_the_scale_resumes_exactly_from_any_step(variant):
    whole = variant.trained(5)
    for steps in (1, 4):
        model, before = variant.trained(steps)
        (reg := variant.regularizer(cfreg.strip(model))).load_state_dict(before.state_dict())
        train(variant, model, reg, range(steps, 5))
        assert_same(reg, whole[1])


@pytest.mark.parametrize("target", [None, "decision"])
def test_a_short_run_of_small_batches(target):
    """Where one such run ends is luck, so this takes the mean of several."""
    gaps = [gap(run(steps=steps, size=16, target=target)[0] > 0) for steps in range(170, 250, 20)]
    assert np.mean(gaps) < 0.08 < 0.25 < gap(TRUTH > 0)


@pytest.mark.parametrize("side", [1, 0])
def test_a_rare_decision_keeps_its_volume(side):
    truth = X @ torch.tensor([0.3, 1.5, 1.5]) - 3
    y = torch.bernoulli(truth.sigmoid(), generator=torch.Generator().manual_seed(1))
    made = (run(y=y if side else 1 - y, steps=800, size=512, target="decision")[0] > 0) == side
    assert float(made.float().mean()) == pytest.approx(float((truth > 0).float().mean()), rel=0.3) and gap(made) < 0.03


def test_a_label_that_is_fair_already_keeps_its_ranking():
    y = torch.column_stack([Y, torch.bernoulli((2 * X[:, 0]).sigmoid(), generator=torch.Generator().manual_seed(1))])
    z = run(y=y, outputs=2, steps=600, size=512, target="labels")[0]
    assert np.corrcoef(z[:, 1], X[:, 0])[0, 1] > 0.99 and max(gap(own > 0) for own in z.T) < 0.03


@pytest.mark.parametrize("shape", [(32, 8), (32, 8, 1)])
def test_a_rankers_lists(shape):
    listed, flat, z = Regularizer(target="score"), Regularizer(target="score"), TRUTH[:256].requires_grad_()
    real, query = torch.arange(256) % 8 < 6, LEVEL[:32]
    for _ in range(3):
        f = {"level": LEVEL[:256].view(32, 8), "query": query}
        ours = listed(z.view(shape), f=f, s=S[:256].view(32, 8), sample_weight=real.view(32, 8))
        f = {"level": LEVEL[:256], "query": query.repeat_interleave(8)}
        assert ours == flat(z, f=f, s=S[:256], sample_weight=real)
    assert ours != 0
    with pytest.raises(ValueError, match='target="score"'):
        Regularizer()(z.view(8, 32), f=None, s=S[:256].view(8, 32))


def test_within_budget():
    reg, fair = Regularizer(target="decision", max_gap=0.05), X[:, 0]
    with pytest.raises(ValueError, match="needs a budget"):
        assert Regularizer().within_budget
    found = [reg.within_budget]
    for z, rows in ((fair, N), (TRUTH, N), (fair, 300)):
        reg(X[:64, 0].requires_grad_(), f=None, s=S[:64])
        reg.validate(z[:rows], f=None, s=S[:rows])
        found.append(reg.within_budget)
    assert found == [False, True, False, False]


@pytest.mark.parametrize("options", [{}, {"max_gap": 0.08}])
def test_validate_corrects_for_a_sampler_that_balances_classes_and_groups(options):
    torch.manual_seed(1)  # not the stream that drew S
    y = torch.bernoulli((TRUTH - 1.5).sigmoid())
    cell, model = 2 * S + y.long(), nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1))
    chance = (1 / cell.bincount()[cell])[: N // 2]
    reg, optimizer = Regularizer(model, target="decision", **options), torch.optim.Adam(model.parameters(), 0.01)
    for step, rows in enumerate(torch.multinomial(chance, 800 * 256, True).split(256)):
        optimizer.param_groups[0]["lr"] = 0.01 * min(1, 2 * (1 - step / 800))
        optimizer.zero_grad()
        (BCE(model(X[rows])[:, 0], y[rows]) + reg(f=LEVEL[rows], s=S[rows])).backward()
        optimizer.step()
        if step % 50 == 49:
            reg.validate(model(X[N // 2 :]), f=LEVEL[N // 2 :], s=S[N // 2 :])
    assert gap(model(X)[:, 0] > 0) < options.get("max_gap", 0.035) + 0.01  # the luck of these rows


def test_a_copy_of_the_model_before_validate_is_told_the_way():
    reg = Regularizer(model := nn.Linear(3, 1))
    copy.deepcopy(model)(X)
    with pytest.raises(RuntimeError, match=r"EMA.*validate\(ema\(x\)"):
        reg.validate(f=LEVEL, s=S)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "gap is still open"),
        ({"target": "mean"}, "gap is still open"),
        ({"layer": "1"}, "adversary guesses S"),
        ({"target": "decision", "max_gap": 0.02}, "budget is missed"),
    ],
)
def test_a_run_that_ends_too_soon_says_so_and_a_finished_one_does_not(options, words):
    reg = Regularizer(**{name: value for name, value in options.items() if name != "layer"})
    with recorded() as messages:
        for rows in torch.arange(20 * 64).split(64):
            reg((X if "layer" in options else TRUTH)[rows].requires_grad_(), f=LEVEL[rows], s=S[rows])
        reg.remove()
    assert len(messages) == 1 and words in messages[0]
    run(steps=700, **options | {"max_gap": options.get("max_gap") and 0.1})[1].remove()


def test_a_run_with_a_single_group_ends_in_an_error():
    reg = Regularizer()
    reg(X[:64, 0].requires_grad_(), f=None, s=0 * S[:64])
    with pytest.raises(ValueError, match="a single group"):
        reg.remove()


@pytest.mark.parametrize(
    ("options", "smoothing"),
    [({}, 0), ({"target": "mean"}, 0), ({"target": "decision"}, 0.3), ({"target": "labels"}, 0)],
)
@pytest.mark.parametrize("kind", [torch.int64, slow(torch.float32)])
def test_memorisation_is_named_for_every_target_and_moderate_logits(options, smoothing, kind):
    torch.manual_seed(0)
    model, y = nn.Embedding(500, 1), Y[:500]
    mean = options.get("target") == "mean"
    reg, optimizer = Regularizer(model, **options), torch.optim.Adam(model.parameters(), 0.05 if mean else 0.2)
    with recorded() as messages:
        for rows in torch.randint(500, (1_200 if mean else 200, 250)):
            optimizer.zero_grad()
            loss = (F.mse_loss if mean else BCE)(model(rows)[:, 0], y[rows] * (1 - smoothing) + smoothing / 2)
            (loss + reg(f=y[rows].to(kind), s=S[rows])).backward()
            optimizer.step()
        reg.remove()
    assert any("by heart" in message for message in messages)


def test_a_leak_in_a_faint_direction_is_reported_while_the_input_noise_lasts():
    reg = Regularizer(weight=0)
    for rows in torch.randint(N, (150, 256), generator=torch.Generator().manual_seed(0)):
        reg(torch.column_stack([X[rows, ::2], 0.2 * S[rows]]), f=None, s=S[rows])
    assert reg.stats()["adversary_accuracy"] > 0.9


@pytest.mark.parametrize("options", [{}, {"target": "mean"}, {"positive_rate": 0.4}], ids=str)
def test_batches_of_one_row_show_their_gap_and_get_a_price(options):
    reg, z = Regularizer(**options), TRUTH[:400].clone().requires_grad_()
    for row in torch.arange(400).split(1):
        reg(z[row], f=None, s=S[row]).backward()
    lifted = z.grad[200:] < 0
    assert reg.stats()["gap"] > 0.1 and lifted[S[200:400] == 0].sum() > 3 * lifted[S[200:400] == 1].sum()
