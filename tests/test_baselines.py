"""The paper's baselines in the regularizer's place, and `tradeoff`."""

import copy
import json
import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import cfreg
from cfreg.baselines import ALFR, CFAIR, LAFTR
from tests.loops.test_any_loop import BCE, LEVEL, N, S, X, Y
from tests.support import Regularizer, assert_same, slow

# An adversary that answers z itself: ¼, ½ and ¾.
Z = torch.tensor([-1.0, 0, 0, 1, 1, 1])[:, None] * math.log(3)
GROUP, STRATUM = torch.tensor([1, 1, 0, 1, 0, 0]), torch.tensor([0, 0, 0, 1, 1, 1])
L4, L2, L43 = math.log(4), math.log(2), math.log(4 / 3)


def first_input(inputs, outputs):
    layer = nn.Linear(inputs, outputs)
    layer.weight.data, layer.bias.data = torch.eye(1, inputs), torch.zeros(1)
    return layer


@pytest.mark.parametrize(
    ("method", "f", "loss"),
    [
        (ALFR, STRATUM, (L4 + L2 + L2 + L43 + L4 + L4) / 6),
        (LAFTR, None, ((9 + 4 + 1) / 3 + (4 + 9 + 9) / 3) / 16 / 2 - 0.25),
        (LAFTR, STRATUM, ((9 + 4) / 2 + 4 + 1 + (9 + 9) / 2) / 16 / 4 - 0.25),
        (CFAIR, STRATUM, ((L4 + L2) / 2 + L2 + L43 + L4) / 4),
    ],
)
def test_each_loss_by_hand(method, f, loss):
    rival = method(weight=3, adversary=first_input, optimizer=partial(torch.optim.SGD, lr=0)).fit(f=f, s=GROUP)
    assert rival.penalty(Z.clone().requires_grad_(), f, GROUP).item() == pytest.approx(-3 * loss)
    rival.adversary_step(Z[:3], None if f is None else f[:3], GROUP[:3])
    assert rival.penalty(Z.clone().requires_grad_(), f, GROUP).item() == pytest.approx(-3 * loss)


def trained(method, f, s=S, steps=400, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 1))
    rival, optimizer = method(model, layer="1", **options), torch.optim.Adam(model.parameters(), 0.005)
    for rows in torch.randint(N, (steps, 256)):
        optimizer.zero_grad()
        (BCE(model(X[rows])[:, 0], Y[rows]) + rival(f=None if f is None else f[rows], s=s[rows])).backward()
        optimizer.step()
    rival.remove()
    return model(X)[:, 0].detach() > 0, rival


@pytest.mark.parametrize(
    ("method", "f", "s"),
    [
        (LAFTR, LEVEL, S),
        slow(LAFTR, X[:, 2], S),
        slow(LAFTR, LEVEL, S * (1 + LEVEL % 2 * torch.arange(N) % 2)),
        (ALFR, None, S),
        (CFAIR, Y.long(), S),
    ],
    ids=["LAFTR-CF", "continuous", "three groups", "ALFR", "CFAIR"],
)
def test_the_one_line_closes_the_gap(method, f, s):
    plain, fair = (trained(method, f, s, steps, weight=weight)[0] for weight, steps in ((0, 150), (8, 500)))
    before, after = (
        cfreg.audit(made[:6_000], f=None if f is None else f[:6_000], s=s[:6_000]).gap for made in (plain, fair)
    )
    assert after < before / 2 and (fair == Y).float().mean() > 0.7


def test_a_continuous_f_is_cut_into_the_stated_bins():
    cells = trained(LAFTR, X[:, ::2], steps=40, bins=3)[1]._loop.learner.constraints[""].cells.sum(0)
    assert cells / cells.sum() == pytest.approx(np.full(9, 1 / 9), abs=0.02)
    for method, options, cause in (
        (LAFTR, {"bins": 400}, "fewer bins"),
        (CFAIR, {}, "labels"),
        (LAFTR, {"bins": 1}, "from 2"),
        (LAFTR, {"target": "decision"}, "makes a representation fair"),
    ):
        with pytest.raises(ValueError, match=cause):
            trained(method, X[:, ::2], steps=1, **options)


def test_it_resumes_exactly_and_only_as_itself():
    rival, z = trained(LAFTR, LEVEL, steps=5)[1], torch.randn(64, 8, requires_grad=True)
    (loaded := LAFTR()).load_state_dict(rival.state_dict())
    copies = [loaded, pickle.loads(pickle.dumps(rival)), copy.deepcopy(rival)]
    for each in (rival, *copies):
        each(z, f=LEVEL[:64], s=S[:64])
    for each in copies:
        assert_same(each, rival)
    for other in (ALFR(), Regularizer(target="representation")):
        with pytest.raises(RuntimeError, match="LAFTR with 4 bins"):
            other.load_state_dict(rival.state_dict())


def shifted(setting, seed):
    return X @ torch.tensor([1.5, setting["proxy"], 1]) + 0.1 * seed > 0


METHODS = {"$b<i>": [{"proxy": 0.8}, {"proxy": 0}], "_a": [{"proxy": 0.4}]}


def test_tradeoff_has_each_settings_means_and_spreads_in_order(tmp_path):
    found = cfreg.tradeoff(shifted, METHODS, f=LEVEL, s=S, y=Y, seeds=2)
    assert [(row["method"], row["setting"]["proxy"]) for row in found.rows] == [
        ("$b<i>", 0.8),
        ("$b<i>", 0),
        ("_a", 0.4),
    ]
    runs = [shifted({"proxy": 0.8}, seed) for seed in range(2)]
    own = [[(made == Y).float().mean().item(), cfreg.metrics.delta_cf(made, f=LEVEL, s=S)] for made in runs]
    figures = [found.rows[0][key] for key in ("accuracy", "gap", "accuracy_spread", "gap_spread")]
    assert figures == pytest.approx([*np.mean(own, 0), *np.std(own, 0)], abs=1e-4)
    page = found.to_html(tmp_path / "page.html").read_text(encoding="utf-8")
    assert "proxy=0.4" in str(found) and "<i>" not in page and "image/svg" in page and json.dumps(found.to_dict())
    assert len(found.plot().axes[0].get_legend().get_texts()) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": Y[1:]}, "Lengths differ"),
        ({"methods": {"a": 3}}, "list of settings"),
        ({"seeds": 0}, "nothing to run"),
        ({"continuous": ["age"]}, "names 'age'"),
    ],
)
def test_tradeoff_refuses_before_it_trains(change, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        cfreg.tradeoff(**{"run": pytest.fail, "methods": METHODS, "f": LEVEL, "s": S, "y": Y} | change)
