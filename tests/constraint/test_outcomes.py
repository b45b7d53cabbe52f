"""Scores, labels, a fixed volume, a ratio, and S that is only probable: each does its job in a small real run."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional as F

import cfreg
from cfreg.constraint import Processes, Schedule
from cfreg.constraint.targets.quantiles import Quantiles
from cfreg.metrics import delta_cf
from tests.support import Regularizer, Variant, assert_same, probable, response

N = 24_000
GENERATOR = torch.Generator().manual_seed(0)
LEVEL = torch.randint(3, (N,), generator=GENERATOR)
SHARES = torch.tensor([[0.5, 0.3, 0.2], [0.35, 0.35, 0.3], [0.2, 0.4, 0.4]])[LEVEL]
S = torch.multinomial(SHARES, 1, generator=GENERATOR)[:, 0]
X = torch.column_stack([torch.randn(N, 2, generator=GENERATOR), LEVEL - 1, F.one_hot(S)])
TRUTH = X[:, 0] * torch.tensor([1.2, 2, 2.4])[S] + torch.tensor([-0.8, 0.8, 0])[S] + X[:, 2] / 2  # spreads differ too
Y = torch.bernoulli(TRUTH.sigmoid(), generator=GENERATOR)
GIVEN = {"categorical": LEVEL, "continuous": LEVEL * 1.5, "mixed": pd.DataFrame({"a": LEVEL > 0, "b": LEVEL * 1.5})}
kinds = pytest.mark.parametrize(
    "kind", ["categorical", *(pytest.param(k, marks=pytest.mark.slow) for k in list(GIVEN)[1:])]
)


def fit(y=Y, kind="categorical", s=S, criterion=F.binary_cross_entropy_with_logits, unit=1, steps=500, **options):
    torch.manual_seed(0)
    y = y.reshape(N, -1)
    model = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Linear(24, y.shape[1]))
    reg, optimizer, f = Regularizer(**options), torch.optim.Adam(model.parameters(), fused=True), GIVEN[kind]
    for step, rows in enumerate(torch.randint(N, (steps, 1_000))):
        z, optimizer.param_groups[0]["lr"] = unit * model(X[rows]), 0.01 * min(1, 2 * (1 - step / steps))
        optimizer.zero_grad()
        (criterion(z, unit * y[rows]) + reg(z, f=f.iloc[rows] if kind == "mixed" else f[rows], s=s[rows])).backward()
        optimizer.step()
    return unit * model(X).detach().squeeze(1), reg


def worst_cut(z):
    return max(delta_cf(z > cut, f=LEVEL, s=S) for cut in z.quantile(torch.arange(1, 20) / 20))


def ratio(made):
    rates = [group["adjusted_rate"] for group in cfreg.audit(made, f=LEVEL, s=S).by_group]
    return min(rates) / max(rates)


@kinds
def test_a_score_is_fair_at_every_cut_off(kind):
    z, reg = fit(kind=kind, target="score")
    assert worst_cut(z) < 0.05 < 0.3 < worst_cut(TRUTH) and np.corrcoef(z, X[:, 0])[0, 1] > 0.9
    assert reg.stats()["gap"] == pytest.approx(worst_cut(z), abs=0.025)


def test_a_scores_budget_holds_for_the_worst_cut_off():
    assert worst_cut(fit(target="score", max_gap=0.1)[0]) == pytest.approx(0.1, abs=0.025)


def test_a_scores_units_do_not_matter():
    small, large = (fit(TRUTH, criterion=F.mse_loss, unit=unit, steps=100, target="score")[0] for unit in (1e-2, 1e3))
    assert (small * 100 - large / 1_000).std() < 0.02 and worst_cut(small) < worst_cut(TRUTH) - 0.03


@kinds
def test_each_label_has_its_own_threshold_and_budget(kind):
    truth, thresholds = torch.column_stack([TRUTH, X[:, 1] - TRUTH, TRUTH - 4, 2 * X[:, 1]]), [0.5, 0.7, 0.3, 0.5]
    z, reg = fit(truth.sigmoid(), kind, target="labels", threshold=thresholds, max_gap=0.06)
    before, after = (
        [delta_cf(made, f=LEVEL, s=S) for made in (logits.sigmoid() > torch.tensor(thresholds)).T]
        for logits in (truth, z)
    )
    assert min(before[:3]) > 0.1 and after[:3] == pytest.approx([0.048] * 3, abs=0.025) and after[3] < 0.04
    assert reg.threshold == tuple(thresholds) and reg.stats()["gap"] == pytest.approx(max(after), abs=0.025)


@kinds
def test_a_fixed_volume_is_accepted_fairly(kind):
    z, reg = fit(kind=kind, target="decision", positive_rate=0.05)
    made = z.sigmoid() > reg.threshold
    assert type(reg.threshold) is float and made.float().mean().item() == pytest.approx(0.05, abs=0.005)
    assert ratio(made) > 0.8 > 0.1 > ratio(TRUTH.quantile(0.95) < TRUTH)
    with pytest.raises(ValueError, match="contradict"):
        reg.threshold = 0.5


@kinds
@pytest.mark.parametrize("favourable", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_ratio_of_the_favourable_decision_ends_at_its_budget(kind, favourable):
    z, reg = fit((TRUTH - 1).sigmoid(), kind, target="decision", min_ratio=0.85, favourable=favourable, steps=700)
    assert ratio((z > 0) == favourable) == pytest.approx(0.88, abs=0.05)  # 1.5 points of a rate
    assert reg.stats()["ratio"] == pytest.approx(0.88, abs=0.05)


@pytest.mark.slow
def test_with_two_budgets_the_tighter_one_binds():
    made = fit(target="decision", min_ratio=0.6, max_gap=0.05)[0] > 0
    assert 0.02 < delta_cf(made, f=LEVEL, s=S) <= 0.05 and ratio(made) > 0.8


def test_the_ratio_of_one_of_several_classes_and_an_assigned_one():
    reg, z = Regularizer(target="decision", favourable=2), torch.column_stack([TRUTH, X[:, 1], -TRUTH])
    reg(z.requires_grad_(), f=LEVEL, s=S)
    reg.min_ratio = 0.8
    (loaded := Regularizer(target="decision", favourable=2)).load_state_dict(reg.state_dict())
    assert loaded.min_ratio == 0.8 and loaded.stats()["ratio"] == pytest.approx(ratio(z.argmax(1) == 2), abs=1e-3)
    with pytest.raises(ValueError, match="favourable is 3, but the classes are 0 to 2"):
        Regularizer(target="decision", favourable=3)(z, f=LEVEL, s=S)


@pytest.mark.parametrize(
    "variant", [Variant("score", "mixed"), Variant("labels", "mixed"), Variant("decision", "mixed", True)], ids=str
)
def test_probabilities_of_yes_are_as_good_as_logits(variant):
    logits, chances = variant.regularizer(), variant.regularizer(from_logits=False)
    for batch in map(variant.batch, range(6)):
        z = variant.z(batch).double()
        found = logits(z, f=batch.f, s=batch.s), chances(z.sigmoid(), f=batch.f, s=batch.s)
    assert (
        found[0] != 0
        and found[1].item() == pytest.approx(found[0].item())
        and logits.threshold == pytest.approx(chances.threshold)
    )


@pytest.mark.parametrize(
    ("options", "shape", "cause"),
    [
        ({"target": "score"}, (8, 2), "one score a row"),
        ({"target": "labels", "threshold": [0.5, 0.2]}, (8, 3), "threshold has 2 values, but z has 3 labels"),
        ({"target": "labels"}, (8, 3, 2), r"shape \(n, labels\)"),
        ({"target": "decision", "positive_rate": 0.1}, (8, 3), "positive_rate applies to binary decisions"),
    ],
)
def test_a_z_of_the_wrong_shape(options, shape, cause):
    with pytest.raises(ValueError, match=cause):
        Regularizer(**options)(torch.randn(shape, requires_grad=True), f=None, s=S[:8])


@pytest.mark.parametrize("size", [16, 512])
def test_a_running_quantile_is_unbiased_and_follows_a_jump(size):
    generator, quantiles, found = np.random.default_rng(0), Quantiles(np.array([0.95])), []
    quantiles.start(generator.normal(size=size), None, Processes())
    for step in range(3_000):
        values = generator.exponential(size=size) + 500 * (step > 200)
        quantiles.learn(quantiles.count(values, None), size, Schedule.batches().memory)
        found.append(quantiles.values()[0])
    assert np.mean(found[2_000:]) == pytest.approx(500 + np.log(20), abs=0.1)


@functools.cache
def proxy(signal):
    clue = signal * F.one_hot(S) + torch.randn(N, 3, generator=torch.Generator().manual_seed(1))
    return cfreg.Probabilities(dict(zip("abc", (SHARES.log() + signal * clue).softmax(1).T, strict=True)))


@kinds
def test_probabilities_measure_the_true_gap_and_close_it(kind):
    z, reg = fit(kind=kind, s=proxy(1.5), target="decision", weight=0, steps=200)
    true, likeliest = (delta_cf(z > 0, f=LEVEL, s=s) for s in (S, proxy(1.5).values.argmax(0)))
    reg.validate(z, f=GIVEN[kind], s=proxy(1.5))
    assert [reg.stats()["gap"], reg.stats()["validation_gap"]] == pytest.approx([true] * 2, abs=0.035)
    assert likeliest < true - 0.08
    assert delta_cf(fit(kind=kind, s=proxy(1.5), target="decision")[0] > 0, f=LEVEL, s=S) < true / 4


def test_probabilities_that_say_nothing_are_named():
    with pytest.raises(ValueError, match="say almost nothing beyond F"):
        fit(s=proxy(0), target="decision", steps=125)


def test_probabilities_under_every_target(variant):
    """Sure ones are labels. Unsure ones resume exactly, in any order of the columns, and after `fit`."""
    batch = variant.batch(9)
    if variant.target == "representation":
        with pytest.raises(TypeError, match="each row's own group"):
            variant.regularizer()(variant.z(batch), f=batch.f, s=probable(batch.s))
        return
    sure, fitted = variant.regularizer(), variant.regularizer().fit(f=batch.f, s=probable(batch.s))
    for each in map(variant.batch, range(5)):
        sure(variant.z(each), f=each.f, s=probable(each.s, 1.0))
        fitted(variant.z(each), f=each.f, s=probable(each.s))
    ours, theirs = (
        response(reg, variant.z(batch), batch.f, s)[1]
        for reg, s in ((sure, probable(batch.s, 1.0)), (variant.warmed(), batch.s))
    )
    assert (ours - theirs).norm() < 0.15 * theirs.norm()
    resumed, (w, m) = copy.deepcopy(fitted), probable(batch.s).values
    for _ in range(8):
        fitted(variant.z(batch), f=batch.f, s=probable(batch.s))
        resumed(variant.z(batch), f=batch.f, s=cfreg.Probabilities(pd.DataFrame({"m": m, "w": w})))
    assert_same(resumed, fitted)
    for s, cause in ((batch.s, "held Probabilities"), (cfreg.Probabilities({"m": m, "x": w}), "groups of s changed")):
        with pytest.raises(ValueError, match=cause):
            resumed(variant.z(batch), f=batch.f, s=s)
    assert_same(resumed, fitted)


def test_your_own_propensity_is_fitted_to_the_probabilities():
    Regularizer(target="decision", propensity=(own := LogisticRegression())).fit(f=LEVEL, s=proxy(0.5))
    assert own.predict_proba(np.eye(3)) == pytest.approx(
        SHARES[[int((k == LEVEL).nonzero()[0]) for k in range(3)]].numpy(), abs=0.01
    )


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"a": [0.5, -0.1], "b": [0.5, 1.1]}, r"Probabilities\['a'\] must not be negative"),
        ({"a": [0.5, None], "b": [0.5, 1]}, r"Probabilities\['a'\] has 1 missing"),
        ({"a": [50, 10], "b": [50, 90]}, "row 0 sums to 100"),
        ({"a": [0.5, 0.5], "b": [0.5, 0.48]}, "row 1 sums to 0.98"),
        ({"a": [0.5], "b": [0.5, 1]}, "Lengths differ"),
        ({"a": [0.5, 1]}, "1 column"),
        (np.eye(2), "2 unnamed column"),
    ],
)
def test_bad_probabilities(columns, cause):
    with pytest.raises(ValueError, match=cause):
        cfreg.Probabilities(columns)


def test_probabilities_are_rescaled_picked_by_position_and_keep_their_index():
    s = cfreg.Probabilities(pd.DataFrame({"a": [0.2, 0.5, 0.995], "b": [0.8, 0.505, 0]}, index=[7, 8, 9]))
    assert len(s) == 3 and s.values.sum(0) == pytest.approx(1)
    for rows in (slice(2, 3), [2], 2, torch.tensor([2]), np.array([False, False, True]), pd.Series([2])):
        assert s[rows].values.tolist() == [[1], [0]]
    with pytest.raises(ValueError, match="indexes"):
        Regularizer(target="decision").fit(f=pd.Series([0, 0, 1], [9, 8, 7]), s=s)
    with pytest.raises(TypeError, match="each row's own group"):
        cfreg.metrics.delta_dp([0, 1, 1], s=s)


def test_a_rare_labels_price_rises_faster_than_a_common_ones_with_the_same_gap():
    s, step = torch.arange(2_000) % 2, torch.arange(2_000) // 2
    z = torch.stack([step < 500 + 10 * s, step < 5 + 10 * s], 1).float().sub(0.5).requires_grad_()  # gaps of 0.01
    reg = Regularizer(target="labels")
    for _ in range(100):
        penalty = reg(z, f=None, s=s)
    common, rare = torch.autograd.grad(penalty, z)[0][1]
    assert rare > 3 * common > 0
