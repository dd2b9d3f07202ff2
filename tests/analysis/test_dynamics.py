"""Gaps, logit equilibria, stability and Lyapunov exponents against published values and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import random_game
from scipy import optimize

import jaxlearn as jl

OCHS = [[[1.1141, 0], [0, 0.2785]], [[0, 1.1141], [1.1141, 0]]]
UNIFORM = [[0.5, 0.5]] * 2


def test_the_nash_gap_of_a_batch_and_as_a_measure():
    games, measures = random_game((2, 3, 2), 4), {"last": jl.measures.NashGap(), "mean": jl.measures.NashGap(True)}
    run = jl.play(games, jl.Hedge(0.5), 10, measures=measures, record=[0, 10])
    for name, strategies in (("last", run.strategy), ("mean", run.average)):
        own = [np.asarray(strategy[3]) for strategy in strategies]
        vectors = [reference.payoff_vector(np.asarray(games.payoffs[i][3]), i, own) for i in range(3)]
        expected = sum(u.max() - u @ p for u, p in zip(vectors, own, strict=True))
        np.testing.assert_allclose(
            [run.measures[name][3], jl.analysis.nash_gap(games, strategies)[3]], expected, atol=1e-6
        )
    assert (run.history.measures["mean"][:, 0] == run.history.measures["last"][:, 0]).all()
    slope = jax.grad(lambda p: jl.analysis.nash_gap(jl.games.matching_pennies(), [jnp.stack([p, 1 - p]), UNIFORM[0]]))
    assert slope(0.8) == pytest.approx(2)
    with pytest.raises(TypeError, match="stays the same"):
        jl.play(jl.Stream([[1, 0]]), jl.Hedge(1.0), measures=measures)


@pytest.mark.slow
def test_ochss_logit_equilibria_in_any_unit_and_their_slope(float64):
    units = np.array([1, 1e-8, 1e8])[:, None]
    row, column = jl.analysis.logit_equilibrium(
        jl.Game(*(units[..., None, None] * own for own in OCHS)), units * [1, 0.5]
    )
    np.testing.assert_allclose(row[..., 0], [[0.5867840364, 0.6175219458]] * 3, atol=1e-9)
    np.testing.assert_allclose(column[..., 0], [[0.4518070317, 0.3719816648]] * 3, atol=1e-9)

    def first(temperature):
        return jl.analysis.logit_equilibrium(jl.Game(*OCHS), temperature)[0][..., 0]

    assert jax.grad(first)(0.5) == pytest.approx(
        float(np.diff(first(np.array([0.49999, 0.50001])))[0] / 2e-5), rel=1e-6
    )


def test_the_principal_branch_selects_risk_dominance_and_keeps_symmetry():
    sure = np.array([0.5001, 0.499, 0.75, 0.5])
    hunts = jl.Game.symmetric([[[1, 0], [own, own]] for own in sure])
    np.testing.assert_allclose(jl.analysis.logit_equilibrium(hunts, 0.01)[0][:, 0], [0, 1, 0, 0.5], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("actions", [(4, 5), (2, 3, 2)])
def test_random_games_against_a_fine_continuation(actions):
    games = random_game(actions, 300)
    ours = np.concatenate(jl.analysis.logit_equilibrium(games, 0.01), -1)
    for index in range(0, 300, 15):
        np.testing.assert_allclose(ours[index], fine_continuation(reference.member(games, index), 100), atol=2e-4)


def fine_continuation(game, precision):
    """Integrates the branch's tangent by arc length, with tight tolerances."""
    from scipy.integrate import solve_ivp

    tables = [np.moveaxis(np.asarray(own, float), i, 0) for i, own in enumerate(game.payoffs)]

    def miss(point):
        strategies, logs = np.split(np.exp(point[:-1]), np.cumsum(game.actions)[:-1]), []
        for player, table in enumerate(tables):
            for other in reversed([own for i, own in enumerate(strategies) if i != player]):
                table = table @ other
            logs.append(point[-1] * table - np.log(np.exp(point[-1] * table).sum()))
        return point[:-1] - np.concatenate(logs)

    def tangent(_, point):
        jacobian = np.stack([miss(point + 1e-30j * nudge).imag * 1e30 for nudge in np.eye(len(point))], 1)
        direction = np.linalg.svd(jacobian)[2][-1]
        return direction * np.sign(np.linalg.det(np.vstack([jacobian, direction])))

    def arrived(_, point):
        return point[-1] - precision

    arrived.terminal, first = True, np.append(np.repeat(-np.log(game.actions), game.actions), 0)
    return np.exp(solve_ivp(tangent, (0, 1e4), first, events=arrived, rtol=1e-9, atol=1e-10).y[:-1, -1])


def assert_eigenvalues(ours, expected, tolerance=1e-5):
    assert ours.shape == np.shape(expected)
    assert abs(np.subtract.outer(np.asarray(ours), expected)).min(0).max() < tolerance


@pytest.mark.slow
def test_stability_of_matching_pennies_under_three_forms_of_hedge():
    pennies, rate = jl.games.matching_pennies(), 0.2
    plain = jl.analysis.local_stability(pennies, jl.Hedge(rate), UNIFORM)
    assert_eigenvalues(plain.eigenvalues, [1 + 1j * rate, 1 - 1j * rate])
    assert plain.growth == pytest.approx(np.log(1 + rate**2) / 2, abs=1e-6) and not plain.stable

    optimistic = jl.analysis.local_stability(pennies, jl.Hedge(rate, optimism=1), UNIFORM)
    roots = np.roots([1, -1 - 2j * rate, 1j * rate])
    assert_eigenvalues(optimistic.eigenvalues, [*roots, *roots.conj()], 1e-4)
    assert optimistic.stable and jl.analysis.local_stability(pennies, jl.Hedge(1e-3, optimism=1), UNIFORM).stable

    flowing = jl.analysis.local_stability(pennies, jl.Hedge(rate), UNIFORM, continuous=True)
    assert_eigenvalues(flowing.eigenvalues, [1j * rate, -1j * rate])
    assert not flowing.stable


@pytest.mark.slow
def test_stability_at_pure_and_mixed_points_of_a_stag_hunt():
    points = [[[1, 0], [0, 1], [0.75, 0.25]]] * 2
    rounds, flow = (
        jl.analysis.local_stability(jl.games.stag_hunt(), jl.Hedge(2.0), points, continuous=own)
        for own in (False, True)
    )
    np.testing.assert_allclose(rounds.growth, [-0.5, -1.5, np.log(1 + 2 * 3 / 16)], atol=1e-5)
    np.testing.assert_allclose(flow.growth, [-0.5, -1.5, 2 * 3 / 16], atol=1e-5)
    assert flow.stable.tolist() == [True, True, False]


@pytest.mark.slow
def test_stability_of_beliefs_its_slope_and_what_is_refused(float64):
    def growth(recency, **options):
        learner = jl.FictitiousPlay(jl.beliefs.Recursive(recency), jl.responses.Logit(0.25))
        return jl.analysis.local_stability(jl.games.matching_pennies(), learner, UNIFORM, **options).growth

    # The eigenvalues are 1 - μ ± 4μi.
    np.testing.assert_allclose(jax.value_and_grad(growth)(0.1), [np.log(0.97) / 2, (-1.8 + 3.2) / 0.97 / 2])
    assert growth(0.1, continuous=True) == pytest.approx(-0.1)
    with pytest.raises(ValueError, match="does not rest"):
        jl.analysis.local_stability(jl.games.stag_hunt(), jl.Hedge(0.01), UNIFORM)
    with pytest.raises(ValueError, match="changes with time"):
        jl.analysis.local_stability(
            jl.games.matching_pennies(), jl.FictitiousPlay(response=jl.responses.Logit(1.0)), UNIFORM
        )


@pytest.mark.slow
def test_a_delay_destabilizes_and_a_tie_has_no_linearization():
    # With x the lead of the hawks, x(t + 1) = x(t) - rate · x(t - 2) / 2.
    rates, hawk_dove = np.array([0.6, 1.4]), jl.Population([[-1, 2], [0, 1]])
    found = jl.analysis.local_stability(hawk_dove, jl.Delayed(jl.Hedge(rates), 2), UNIFORM[:1])
    np.testing.assert_allclose(
        found.growth, [np.log(abs(np.roots([1, -1, 0, own / 2])).max()) for own in rates], atol=1e-6
    )
    assert found.stable.tolist() == [True, False]
    for learner in (jl.RegretMatching(), jl.FictitiousPlay(jl.beliefs.Recursive(0.1), jl.responses.Best("uniform"))):
        with pytest.raises(ValueError, match="a kink or a jump"):
            jl.analysis.local_stability(jl.games.matching_pennies(), learner, UNIFORM)


def test_lyapunov_exponents_of_the_map_for_two_routes(float64):
    rates, expected = np.array([2.0, 8.0, 11.0, 16.0]), []
    for rate in rates:
        logit, total = 0.0, 0.0
        for round in range(20_000):
            share = 1 / (1 + np.exp(-logit))
            total += np.log(abs(1 - rate * share * (1 - share))) * (round >= 2000) / 18_000
            logit += rate * (0.7 - share)
        expected.append(total)
    ours = jl.analysis.lyapunov_exponent(
        jl.Population([[-0.3, 0], [0, -0.7]]), jl.Hedge(rates), 20_000, start=[[0.5, 0.5]]
    )
    np.testing.assert_allclose(ours[:3], expected[:3], atol=1e-4)
    assert ours[0] == pytest.approx(np.log(1 - 2 * 0.21), abs=1e-4) and ours[3] == pytest.approx(expected[3], abs=0.02)
    assert ours[3] > 0.1


@pytest.mark.slow
def test_the_lyapunov_exponent_of_a_flow_is_the_growth_at_its_rest_point():
    game, learner = jl.Game.symmetric([[1, 0], [0, 1.2]]), jl.SmoothFictitiousPlay(0.8, recency=0.5)
    rest = optimize.brentq(lambda p: p - 1 / (1 + np.exp(-(p - 1.2 * (1 - p)) / 0.8)), 0, 1)
    expected = 0.5 * (-1 + 2.2 * rest * (1 - rest) / 0.8)
    assert jl.analysis.lyapunov_exponent(game, learner, duration=200.0) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_logit_equilibria_of_a_batch_that_is_cut_into_parts(float64):
    games, temperatures = random_game((2, 3), 23), np.array([[1.0], [0.5], [0.2]])
    row, column = jl.analysis.logit_equilibrium(games, temperatures)
    earned = np.einsum("gij,tgj->tgi", games.payoffs[0], column), np.einsum("gij,tgi->tgj", games.payoffs[1], row)
    for strategy, payoffs in zip((row, column), earned, strict=True):
        np.testing.assert_allclose(strategy, jax.nn.softmax(payoffs / temperatures[..., None]), atol=1e-9)

    def total(scale):
        return jl.analysis.logit_equilibrium(games, scale * temperatures)[0][..., 0].sum()

    np.testing.assert_allclose(jax.grad(total)(1.0), (total(1 + 1e-5) - total(1 - 1e-5)) / 2e-5, rtol=1e-6)
