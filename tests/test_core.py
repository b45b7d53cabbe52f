"""The controller by itself: arrays in, prices out."""

import numpy as np
import pytest

from cfreg.constraint import Pace, constants
from cfreg.constraint.controller import Controller, Goal, Multiplier
from cfreg.constraint.samples import Mix, PointSample, StratumSample
from cfreg.constraint.smooth import Smooth
from cfreg.constraint.space import Chance, OutcomeKind
from cfreg.constraint.strata import Strata
from cfreg.gaps import CellIndex

GENERATOR = np.random.default_rng(0)
N = 4_000
STRATUM = GENERATOR.integers(4, size=N)
CHANCE = np.array([0.3, 0.4, 0.6, 0.7])
GROUP = 1 * (GENERATOR.random(N) < CHANCE[STRATUM])
MARGIN = GENERATOR.normal(size=N) + (GROUP - 0.5) * np.array([1, 1, 0.5, -1])[STRATUM]


def mix(chance, dtype):
    probability = np.array([1 - chance, chance], dtype)
    return Mix(probability, 1 / (probability * (1 - probability)), np.array([0.5, 0.5], dtype))


def on_strata(max_gap):
    controller = Controller(Strata(OutcomeKind(), Pace.loop()), Goal(max_gap))
    controller.resize(2, 4)
    return controller, StratumSample(None, N, N, mix(CHANCE, np.float64), CellIndex(GROUP * 4 + STRATUM, (2, 4)))


def on_a_curve(max_gap):
    controller = Controller(Smooth(OutcomeKind(), Pace.loop(), 1, False, 0), Goal(max_gap))
    controller.resize(2, 1)
    member, scores = np.array([1 - GROUP, GROUP], np.float32), np.array([STRATUM - 1.5], np.float32)
    return controller, PointSample(None, N, N, mix(CHANCE[STRATUM], np.float32), member, 0 * STRATUM, scores)


def gap(decisions):
    rates = [[decisions[(f == STRATUM) & (s == GROUP)].mean() for s in (0, 1)] for f in range(4)]
    return np.abs(np.diff(rates))[:, 0] @ np.bincount(STRATUM) / N


@pytest.mark.parametrize("make", [on_strata, on_a_curve])
@pytest.mark.parametrize("max_gap", [None, 0.1])
def test_a_player_who_follows_the_prices_ends_at_the_budget(make, max_gap):
    (controller, rows), shift = make(max_gap), 0
    for _ in range(600):
        prices = controller.price(rows)
        shift += 0.1 * (N * prices.charge[0] - shift)
        decisions = shift < MARGIN
        controller.ascend(rows, controller.measure(prices, decisions[None], None), Goal(max_gap))
    assert gap(MARGIN > 0) > 0.3 and gap(decisions) == pytest.approx(0.8 * (max_gap or 0), abs=0.01)
    assert controller.space.summary().gaps() == pytest.approx([gap(decisions)], abs=0.005)


def test_the_price_is_r_times_a():
    controller, rows = on_strata(None)
    for _ in range(600):
        controller.ascend(rows, controller.measure(controller.price(rows), MARGIN[None] > 0, None), Goal())
    chance, sign = CHANCE[STRATUM], np.array([1, 1, 1, -1])[STRATUM]  # a has gone to its bound, on the gap's side
    np.testing.assert_allclose(N * controller.price(rows).charge[0], sign * (GROUP - chance) / (chance * (1 - chance)))


def first_step(stratum, group, outcome, strata):
    """The controller after one look at these rows, in which the groups are even."""
    controller, n = Controller(Strata(OutcomeKind(), Pace.loop()), Goal()), len(group)
    controller.resize(2, strata)
    cells = CellIndex(group * strata + stratum, (2, strata))
    rows = StratumSample(None, n, n, mix(np.full(strata, 0.5), np.float64), cells)
    controller.ascend(rows, controller.measure(controller.price(rows), outcome[None], None), Goal())
    return controller


@pytest.mark.parametrize(("n", "trusted"), [(20, 0.5), (980, 0.98)])
def test_a_is_the_integral_plus_the_recent_gap_which_few_rows_shrink(n, trusted):
    group = np.arange(n) % 2
    controller = first_step(0 * group, group, group == 1, 1)  # a gap of 1
    gain, own = constants.INTEGRAL * Pace.loop().haste(1), (1 - trusted) * n / (n + 4 * constants.OWN_PRIOR)
    assert controller.integral[1, 0, 0] == pytest.approx(gain * (trusted + constants.OWN_INTEGRAL * own))
    assert controller.recent[1, 0, 0] == pytest.approx(
        constants.PROPORTIONAL * Pace.loop().haste(1) * min(1, n / constants.FULL_BATCH) * trusted
    )


@pytest.mark.parametrize(("rows", "follows"), [(2, True), (2_000, False)])
def test_a_stratum_without_a_gap_follows_the_others_as_far_as_its_rows_are_few(rows, follows):
    stratum, group = np.arange(20 * rows) // rows, np.arange(20 * rows) % 2
    integral = first_step(stratum, group, (group == 1) & (stratum > 0), 20).integral[1, 0]
    assert (integral[0] > 0.9 * integral[1]) == follows


def test_strata_whose_gaps_stay_open_push_no_other():
    (controller, rows), shift = on_strata(None), 0
    for _ in range(900):
        shift += 0.1 * (N * controller.price(rows).charge[0] - shift)
        decisions = np.where(STRATUM == 3, shift < MARGIN, GROUP == 1)
        controller.ascend(rows, controller.measure(controller.price(rows), decisions[None], None), Goal())
    assert abs(np.diff([decisions[(STRATUM == 3) & (s == GROUP)].mean() for s in (0, 1)])) < 0.01


def test_the_multiplier_answers_a_change_at_once_and_climbs_only_while_it_binds():
    def course(binding):
        budget, found = Multiplier(1, Goal(0.05)), []
        for _ in range(3):
            budget.update(np.array([2.0]), 0.1, 0.5, np.array([binding]))
            found.append(budget.value.item() / constants.START)
        return found

    jump = 2**0.5
    assert course(False) == pytest.approx([jump] * 3)
    assert course(True) == pytest.approx(jump * 2 ** np.array([0.1, 0.2, 0.3]))


@pytest.mark.parametrize(("error", "aim"), [(0.0, 0.08), (0.02, 0.1 - np.hypot(0.02, 0.033)), (0.5, 0.04)])
def test_the_aim_lies_inside_a_budget_by_a_fifth_and_the_held_out_rows_error(error, aim):
    group = np.arange(200) % 2
    found = first_step(0 * group, group, np.arange(200) % 20 == 1, 1).space.summary()  # a gap of 0.1
    assert Goal(0.1).over(found, Chance(np.array([error]), np.zeros(1))) == pytest.approx([0.1 / aim])
