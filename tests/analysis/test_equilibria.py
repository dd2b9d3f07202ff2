import itertools

import jax
import numpy as np
import reference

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


A1 = [[0, 1, -1], [0.5, 0, 2], [-2, 0.25, 0]]
A2 = [[0, 300, -400, -401], [299, 0, -402, -400], [-400, -403, 0, 100], [-401, -399, 102, 0]]


def test_the_invariant_measure_and_its_derivative(float64):
    measure, slope = jax.jvp(jl.analysis.invariant_measure, (np.array(A1),), (np.outer(*np.eye(3)[:2]),))
    np.testing.assert_allclose(measure, [0.1074651012245, 0.1393320485707, 0.7532028502048], atol=1e-12)
    np.testing.assert_allclose(slope, [-0.08278732489341, 0.01679766450682, 0.06598966038659], atol=1e-12)
    expected = [0.1395815371639, 0.379421956061, 0.4236603176851, 0.05733618909003]
    np.testing.assert_allclose(jl.analysis.invariant_measure(A2), expected, atol=1e-12)
    with jax.enable_x64(False):
        np.testing.assert_allclose(jl.analysis.invariant_measure(A2), expected, atol=5e-5)
        assert np.isfinite(jax.jacrev(jl.analysis.invariant_measure)(np.float32(A2))).all()


def test_the_invariant_measure_is_lipschitz():
    generator = np.random.default_rng(0)
    matrices, nudges = 3 * generator.normal(size=(20_000, 3, 3)), 0.01 * generator.choice([-1, 1], (20_000, 3, 3))
    moved = abs(jl.analysis.invariant_measure(matrices + nudges) - jl.analysis.invariant_measure(matrices)).max()
    assert 0.8 < moved / (0.01 * jl.bounds.invariant_measure_lipschitz(3)) <= 1


def test_a_coarse_equilibrium_that_is_not_correlated():
    # On a tie both could win by switching, but no single action beats a tie on average.
    game, ties = jl.games.rock_paper_scissors(), np.eye(3) / 3
    assert jl.analysis.coarse_correlated_gap(game, ties) < 1e-7
    np.testing.assert_allclose(jl.analysis.correlated_gap(game, [ties, np.full((3, 3), 1 / 9)]), [1 / 3, 0], atol=1e-7)


def test_the_invariant_measure_of_many_states(float64):
    matrix, nudge = np.random.default_rng(0).normal(size=(2, 12, 12))
    measure, slope = jax.jvp(jl.analysis.invariant_measure, (matrix,), (nudge,))
    np.testing.assert_allclose(measure, reference.invariant_measure(matrix), atol=1e-13)
    ahead, behind = (reference.invariant_measure(matrix + step * nudge) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-5, atol=1e-8)
