"""The game by itself: arrays in, prices out."""

import numpy as np
import pytest

from cfreg.core import Basis, Cells, Game, Goal, Odds, Outcomes, PointRows, Smooth, Strata, StratumRows

GENERATOR = np.random.default_rng(0)
N = 4_000
STRATUM = GENERATOR.integers(4, size=N)
CHANCE = np.array([0.3, 0.4, 0.6, 0.7])
GROUP = 1 * (GENERATOR.random(N) < CHANCE[STRATUM])
MARGIN = GENERATOR.normal(size=N) + (GROUP - 0.5) * np.array([1, 1, 0.5, -1])[STRATUM]


def odds(chance, dtype):
    probability = np.array([1 - chance, chance], dtype)
    return Odds(probability, 1 / (probability * (1 - probability)), np.array([0.5, 0.5], dtype))


def on_strata(max_gap):
    game = Game(Strata(Outcomes()), Goal(max_gap))
    game.resize(2, 4)
    return game, StratumRows(None, N, N, odds(CHANCE, np.float64), Cells(GROUP * 4 + STRATUM, (2, 4)))


def on_a_curve(max_gap):
    game = Game(Smooth(Outcomes(), Basis(1, False, 0)), Goal(max_gap))
    game.resize(2, 1)
    member, scores = np.array([1 - GROUP, GROUP], np.float32), np.array([STRATUM - 1.5], np.float32)
    return game, PointRows(None, N, N, odds(CHANCE[STRATUM], np.float32), member, 0 * STRATUM, scores)


def gap(decisions):
    rates = [[decisions[(f == STRATUM) & (s == GROUP)].mean() for s in (0, 1)] for f in range(4)]
    return np.abs(np.diff(rates))[:, 0] @ np.bincount(STRATUM) / N


@pytest.mark.parametrize("make", [on_strata, on_a_curve])
@pytest.mark.parametrize("max_gap", [None, 0.1])
def test_a_player_who_follows_the_prices_ends_at_the_budget(make, max_gap):
    (game, rows), shift = make(max_gap), 0
    for _ in range(600):
        quote = game.quote(rows)
        shift += 0.1 * (N * quote.charge[0] - shift)
        decisions = shift < MARGIN
        game.ascend(rows, game.measure(quote, decisions[None], None), Goal(max_gap))
    assert gap(MARGIN > 0) > 0.3 and gap(decisions) == pytest.approx(max_gap or 0, abs=0.01)
    assert game.space.summary().gaps() == pytest.approx([gap(decisions)], abs=0.005)


def test_the_price_is_r_times_a():
    game, rows = on_strata(None)
    for _ in range(600):
        game.ascend(rows, game.measure(game.quote(rows), MARGIN[None] > 0, None), Goal())
    chance, sign = CHANCE[STRATUM], np.array([1, 1, 1, -1])[STRATUM]  # a has gone to its bound, on the gap's side
    np.testing.assert_allclose(N * game.quote(rows).charge[0], sign * (GROUP - chance) / (chance * (1 - chance)))
