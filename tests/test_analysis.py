import itertools

import numpy as np

import jaxlearn as jl


def test_strict_equilibria_equal_a_search():
    payoffs, margins = np.random.default_rng(0).integers(0, 5, (3, 60, 1, 2, 3, 2)), [0, 1, 2]
    ours = np.asarray(jl.analysis.strict_equilibria(jl.Game(*payoffs), margins))
    assert ours.shape == (60, 3, 2, 3, 2) and 0 < ours[:, 2].sum() < ours[:, 0].sum()
    for game, profile in itertools.product(range(60), np.ndindex(2, 3, 2)):
        loss = min(
            payoffs[player, game, 0][profile]
            - payoffs[player, game, 0][(*profile[:player], other, *profile[player + 1 :])]
            for player, size in enumerate((2, 3, 2))
            for other in range(size)
            if other != profile[player]
        )
        assert ours[game, :, *profile].tolist() == [loss > 0 and loss >= margin for margin in margins]


def test_one_action_players_and_a_margin_met_but_for_rounding():
    game = jl.Game([[0.7], [0.6]], [[0], [0]])
    assert jl.analysis.strict_equilibria(game, [0.1, 0.1001])[..., 0].tolist() == [[True, False], [False, False]]
