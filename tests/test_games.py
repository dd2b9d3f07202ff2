import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxlearn as jl


@pytest.mark.parametrize(
    ("name", "pure", "mixed"),
    [
        ("matching_pennies", [], [[1 / 2] * 2] * 2),
        ("rock_paper_scissors", [], [[1 / 3] * 3] * 2),
        ("shapley", [], [[1 / 3] * 3] * 2),
        ("coordination", [(0, 0), (1, 1)], [[1 / 2] * 2] * 2),
        ("stag_hunt", [(0, 0), (1, 1)], [[3 / 4, 1 / 4]] * 2),
        ("prisoners_dilemma", [(1, 1)], None),
        ("battle_of_the_sexes", [(0, 0), (1, 1)], [[3 / 5, 2 / 5], [2 / 5, 3 / 5]]),
        ("chicken", [(0, 1), (1, 0)], [[9 / 10, 1 / 10]] * 2),
    ],
)
def test_classic_games_have_their_equilibria(name, pure, mixed):
    a, b = map(np.asarray, getattr(jl.games, name)().payoffs)
    profiles = itertools.product(*map(range, a.shape))
    assert [(i, j) for i, j in profiles if a[i, j] == a[:, j].max() and b[i, j] == b[i].max()] == pure
    if mixed:
        assert np.ptp(a @ mixed[1]) < 1e-9 and np.ptp(mixed[0] @ b) < 1e-9


def test_paper_beats_rock():
    for game in (jl.games.rock_paper_scissors(), jl.games.shapley()):
        rock, paper = map(game.action_names[0].index, ("rock", "paper"))
        assert game.payoffs[0][paper, rock] == game.payoffs[1][rock, paper] == 1


def test_random_games_are_uniform_and_independent():
    games = jl.games.random(jax.random.PRNGKey(0), (2, 3, 4), (10, 20))
    assert games.actions == (2, 3, 4) and [array.shape for array in games.payoffs] == [(10, 20, 2, 3, 4)] * 3
    values = np.reshape(games.payoffs, (3, -1))
    assert stats.kstest(values.ravel(), "uniform").pvalue > 1e-3
    assert abs(np.corrcoef(values) - np.eye(3)).max() < 0.06


@pytest.mark.parametrize("players", [2, 4])
def test_correlated_payoffs_run_from_zero_sum_to_common_interest(players):
    wanted = np.array([-1 / (players - 1), 0.4, 1.0])
    payoffs = np.array(jl.games.correlated(jax.random.key(0), (2,) * players, wanted[:, None], batch=4000).payoffs)
    for index, correlation in enumerate(wanted):
        expected = correlation + (1 - correlation) * np.eye(players)
        np.testing.assert_allclose(np.cov(payoffs[:, index].reshape(players, -1)), expected, atol=0.04)
    assert abs(payoffs[:, 0].sum(0)).max() < 1e-5 and (payoffs[0, 2] == payoffs[1, 2]).all()
    with pytest.raises(ValueError, match="correlation must be in"):
        jl.games.correlated(jax.random.key(0), (2, 2, 2), -0.6)


def test_potential_games_have_no_gain_around_any_square():
    payoffs = np.array(jl.games.potential(jax.random.key(0), (2, 3, 2), batch=5).payoffs)
    for one, other in [(0, 1), (0, 2), (1, 2)]:
        gap = payoffs[one] - payoffs[other]
        assert abs(np.diff(np.diff(gap, axis=1 + one), axis=1 + other)).max() < 1e-6 < abs(gap).max()


def test_markets_have_their_textbook_equilibria():
    def equilibria(game):
        return np.argwhere(jl.analysis.strict_equilibria(game)).tolist()

    # Three firms each make (a - c) / (4 b), and a batch of costs shifts that.
    assert equilibria(jl.games.cournot(range(7), cost=[2, 6], intercept=14, players=3)) == [[0, 3, 3, 3], [1, 2, 2, 2]]
    bertrand = jl.games.bertrand([1, 1.5, 2, 3], cost=1, intercept=10, slope=2)
    assert equilibria(bertrand) == [[1, 1]] and bertrand.payoffs[1][3, 2] == 6 and bertrand.action_names[0][1] == "1.5"
    auction = jl.games.first_price_auction([0, 1, 2], values=[5, 3])
    assert auction.payoffs[0].tolist() == [[2.5, 0, 0], [4, 2, 0], [3, 3, 1.5]] and auction.payoffs[1][0, 2] == 1
    with pytest.raises(ValueError, match="coarser grid"):
        jl.games.cournot(range(1000), players=5)
