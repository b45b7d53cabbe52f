"""How the prices answer a gap, where the model stands still or follows a script."""

import pytest
import torch

from tests.support import Regularizer, slow

pytestmark = pytest.mark.filterwarnings("ignore::cfreg.FairnessWarning")  # no model closes these gaps

ROW = torch.arange(2_000)
S, LEVEL, RANK = ROW % 2, ROW // 2 % 2, (ROW // 4 + 0.5) / 500


def logits(*rates):
    """Just either side of the cut-off, with these rates for the two groups of each stratum."""
    return (torch.tensor(rates)[LEVEL, S] > RANK).float().sub(0.5).mul(1e-3).requires_grad_()


def steps(reg, z, count, f=LEVEL):
    """Beside a cross-entropy. Returns the price of the second group in each stratum."""
    for _ in range(count):
        penalty = reg(z, f=f, s=S)
        (torch.nn.functional.binary_cross_entropy_with_logits(z, (ROW // 4 % 2).float()) + penalty).backward()
    slope = torch.autograd.grad(reg.eval()(z, f=f, s=S), z)[0]
    reg.train()
    return (slope[[1, 3]] * 4 * len(z)).tolist()


def test_the_same_gap_in_log_odds_gets_the_same_price_at_any_rate():
    even, rare = steps(Regularizer(target="decision", weight=1), logits((0.476, 0.524), (0.046, 0.056)), 60)
    assert rare == pytest.approx(even, rel=0.15) and even > 0.1


def test_a_price_that_was_long_at_its_bound_soon_falls_when_the_gap_turns():
    steps(reg := Regularizer(target="decision", weight=1), logits((0.2, 0.8), (0.2, 0.8)), 600)
    assert max(steps(reg, logits((0.55, 0.45), (0.55, 0.45)), 200)) < 1


@pytest.mark.parametrize("options", [{}, {"max_gap": 0.05}], ids=str)
@pytest.mark.parametrize("mixed", [False, slow(True)], ids=["categorical", "mixed"])
def test_the_weight_rises_for_a_gap_that_stays_open_unless_the_prices_pull_both_ways(options, mixed):
    def weight(*rates):
        f = {"level": LEVEL, "amount": (ROW // 4 * 0.618) % 1} if mixed else LEVEL
        steps(reg := Regularizer(target="decision", **options), logits(*rates), 500, f)
        return reg.stats()["weight"]

    assert weight((0.3, 0.7), (0.7, 0.3)) < 1.5 < 3 < weight((0.3, 0.7), (0.3, 0.7))


def test_opposite_prices_at_their_bound_are_not_taken_for_luck():
    steps(reg := Regularizer(target="decision"), logits((0.4, 0.6), (0.6, 0.4)), 150)
    first, second = steps(reg, logits((0.5, 0.5), (0.5, 0.5)), 150)
    assert first > 1 > -1 > second
