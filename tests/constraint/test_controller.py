"""How the prices answer a gap, where the model stands still or follows a script."""

import pytest
import torch

from tests.support import Regularizer

pytestmark = pytest.mark.filterwarnings("ignore::cfreg.FairnessWarning")  # no model closes these gaps

ROW = torch.arange(2_000)
S, LEVEL, RANK = ROW % 2, ROW // 2 % 2, (ROW // 4 + 0.5) / 500


def logits(*rates):
    """Just either side of the cut-off, with these rates for the two groups of each stratum."""
    return (torch.tensor(rates)[LEVEL, S] > RANK).float().sub(0.5).mul(1e-3).requires_grad_()


def steps(reg, z, count, f=LEVEL, y=ROW // 4 % 2):
    """Beside a cross-entropy. Returns the price of the second group in each stratum."""
    for _ in range(count):
        penalty = reg(z, f=f, s=S)
        (torch.nn.functional.binary_cross_entropy_with_logits(z, y.float()) + penalty).backward()
    slope = torch.autograd.grad(reg.eval()(z, f=f, s=S), z)[0]
    reg.train()
    return (slope[[1, 3]] * 4 * len(z)).tolist()


def test_the_same_gap_in_log_odds_gets_the_same_price_at_any_rate():
    even, rare = steps(Regularizer(target="decision", weight=1), logits((0.476, 0.524), (0.046, 0.056)), 60)
    assert rare == pytest.approx(even, rel=0.25) and even > 0.1  # In rates, the two gaps differ fivefold.


def test_a_price_that_was_long_at_its_bound_soon_falls_when_the_gap_turns():
    steps(reg := Regularizer(target="decision", weight=1), logits((0.2, 0.8), (0.2, 0.8)), 600)
    assert max(steps(reg, logits((0.55, 0.45), (0.55, 0.45)), 200)) < 1


def test_a_budget_that_is_out_of_reach_stops_raising_the_weight():
    steps(reg := Regularizer(target="decision", max_gap=0.05), logits((0.3, 0.7), (0.7, 0.3)), 500)
    assert reg.stats()["weight"] == pytest.approx(4, rel=0.01)


def test_the_price_at_the_bound_is_the_gaps_own_slope():
    """Between two even groups, a row counts 2 in the gap, and the bound is 1.5."""
    found = steps(Regularizer(target="decision", weight=1), logits((0.3, 0.7), (0.7, 0.3)), 300)
    assert found == pytest.approx([3, -3], rel=1e-3)


@pytest.mark.parametrize("kind", [torch.int64, torch.float32])
def test_prices_stay_low_where_f_holds_the_label(kind):
    reg, z = Regularizer(target="decision", weight=1), logits((0.3, 0.7), (0.7, 0.3))
    assert steps(reg, z, 300, LEVEL.to(kind), LEVEL) == pytest.approx([1.5, -1.5], rel=0.02)


@pytest.mark.parametrize(("rows", "follows"), [(2, True), (2_000, False)])
def test_a_stratum_without_a_gap_follows_the_others_as_far_as_its_rows_are_few(rows, follows):
    s, level = torch.arange(20 * rows) % 2, torch.arange(20 * rows) // rows
    reg, z = (
        Regularizer(target="decision", weight=1),
        (((s == 1) & (level > 0)).float() - 0.5).mul(1e-3).requires_grad_(),
    )
    reg(z, f=level, s=s)
    slope = torch.autograd.grad(reg(z, f=level, s=s), z)[0]
    assert (slope[1] > 0.9 * slope[-1]) == follows


@pytest.mark.parametrize("special", [7.0, float("nan")], ids=["a common value", "a missing one"])
def test_a_value_with_a_gap_of_its_own_gets_a_price_of_its_own(special):
    """Its neighbours in rank have the opposite gap."""
    amount = torch.where(LEVEL == 1, special, 6.0 + 2 * (ROW // 4 * 0.618 % 1) + 1e-4)
    near, own = steps(Regularizer(target="decision", weight=1), logits((0.6, 0.4), (0.4, 0.6)), 100, amount)
    assert near < -1 < 1 < own


def test_opposite_prices_at_their_bound_are_not_taken_for_luck():
    steps(reg := Regularizer(target="decision"), logits((0.4, 0.6), (0.6, 0.4)), 150)
    first, second = steps(reg, logits((0.5, 0.5), (0.5, 0.5)), 150)
    assert first > 1 > -1 > second


def test_a_gap_that_turns_with_two_columns_together_gets_its_prices():
    """Along either column alone, there is none."""
    first, second = (ROW // 2 * 0.618 % 1) - 0.5, (ROW // 2 * 0.4142 % 1) - 0.5
    favoured = (first * second > 0) == (S == 1)
    z = (1e-3 * (favoured.float() - 0.5)).requires_grad_()
    steps(reg := Regularizer(target="decision", weight=1), z, 30, f := torch.column_stack([first, second]))
    slope = torch.autograd.grad(reg(z, f=f, s=S), z)[0] * 4 * len(z)
    assert slope[favoured].mean() > 1 and slope[~favoured].mean() < -1


@pytest.mark.parametrize("lead", [(1.0, 1.0), (1.0, -1.0)], ids=["shared", "own"])
def test_a_model_that_follows_its_prices_slowly_swings_less_and_less(lead):
    """Each group in each stratum has a logit of its own, which the loss hardly holds."""
    reg, start = Regularizer(target="decision", weight=1), torch.tensor(lead)[LEVEL] * (S - 0.5)
    shift, gaps = torch.zeros(2, 2, requires_grad=True), []
    optimizer = torch.optim.SGD([shift], 0.1)
    for _ in range(500):
        z = RANK.logit() + start + shift[LEVEL, S]
        optimizer.zero_grad()
        (shift.square().sum() / 200 + reg(z, f=LEVEL, s=S)).backward()
        optimizer.step()
        gaps.append(float(((z > 0) * start.sign()).mean() * 2))
    assert max(map(abs, gaps[-100:])) < 0.75 * gaps[0]


def test_an_attribute_that_is_known_only_in_every_other_batch_keeps_learning():
    reg, unknown = Regularizer(target="decision", weight=1), torch.full((len(ROW),), float("nan"))
    for step in range(200):
        z = logits((0.5, 0.5), (0.5, 0.5)) if step < 60 else logits((0.3, 0.7), (0.3, 0.7))
        reg(z, f=LEVEL, s=unknown if step % 2 else S)
    assert min(steps(reg, z, 0)) > 1
