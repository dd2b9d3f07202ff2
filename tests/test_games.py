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
