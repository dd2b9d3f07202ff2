"""`play` under the caller's own `jit`, `vmap`, `grad` and `jvp`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from reference import Jittery, Reinforcer, assert_matches, member, random_game

import jaxlearn as jl

KEY = jax.random.key(0)


def test_jit_with_arguments_or_constants():
    games, learner = random_game((10, 10), 70), jl.Hedge(0.3)
    plain = jl.play(games, learner, 70, key=KEY)
    assert_matches(jax.jit(lambda g, own, key: jl.play(g, own, 70, key=key))(games, learner, KEY), plain)
    assert_matches(jax.jit(lambda: jl.play(games, learner, 70, key=KEY))(), plain)


def test_nested_vmap_over_a_batch():
    games, rates = random_game((2, 3), (2, 5)), jnp.array([0.1, 0.5, 2.0])
    over_games = jax.vmap(lambda g, rate: jl.play(g, jl.Hedge(rate), 20), (0, None))
    mapped = jax.vmap(over_games, (None, 0))(games, rates)
    assert_matches(mapped, jl.play(games, jl.Hedge(rates[:, None, None]), 20))


def test_it_runs_with_jit_disabled():
    with jax.disable_jit():
        run = jl.play(jl.Stream([[1.0, 0.0]]), jl.Hedge(1.0))
    assert_matches(run, reference.play_stream([[1, 0]], reference.hedge(1.0)))


def slope(function, point, step=1e-5):
    return (function(point + step) - function(point - step)) / (2 * step)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(), (3,), (40,)], ids=["alone", "together", "in lanes"])
def test_derivatives_match_differences_of_the_reference(batch, float64):
    games, index = random_game((2, 3), batch), tuple(size - 1 for size in batch)

    def ours(rate):
        return jl.play(games, jl.Hedge(rate), 70, record=[3, 67]).history.regret[1][*index, 1]

    def theirs(rate):
        return reference.play_game(member(games, index).payoffs, [reference.hedge(rate)] * 2, 67).regret[1]

    value, gradient = jax.value_and_grad(ours)(0.2)
    np.testing.assert_allclose([value, gradient], [theirs(0.2), slope(theirs, 0.2)], rtol=1e-6)
    np.testing.assert_allclose(jax.jvp(ours, (0.2,), (1.0,))[1], gradient, rtol=1e-10)


def test_second_derivatives_and_derivatives_of_a_vmap(float64):
    rows = np.random.default_rng(0).uniform(size=(2, 10, 3))

    def ours(rate):
        return jax.vmap(lambda own: jl.play(jl.Stream(own), jl.Hedge(rate)).payoff[0])(rows).sum()

    def theirs(rate):
        return sum(reference.play_stream(own, reference.hedge(rate)).payoff[0] for own in rows)

    np.testing.assert_allclose(jax.hessian(ours)(0.7), slope(lambda x: slope(theirs, x, 1e-3), 0.7, 1e-3), rtol=1e-4)


def test_derivatives_in_payoffs_and_priors(float64):
    a, b = (np.asarray(array) for array in random_game((2, 2)).payoffs)

    def ours(a, prior):
        return jl.play(jl.Game(a, b), jl.Hedge(0.5, prior), 10).payoff[0]

    def theirs(a, prior):
        return reference.play_game([a, b], [reference.hedge(0.5, prior)] * 2, 10).payoff[0]

    prior, nudge = np.array([0.3, 0.7]), np.array([[0.0, 1], [0, 0]])
    in_payoffs, in_prior = jax.grad(ours, (0, 1))(a, prior)
    np.testing.assert_allclose(in_payoffs[0, 1], slope(lambda x: theirs(a + x * nudge, prior), 0), rtol=1e-6)
    np.testing.assert_allclose(in_prior[1], slope(lambda x: theirs(a, prior + x * nudge[0]), 0), rtol=1e-6)


@pytest.mark.parametrize("learner", [jl.Hedge(50.0), jl.SmoothFictitiousPlay(0.01, 0.5), jl.RegretMatching(True)])
def test_gradients_are_finite_at_pure_starts_and_ties(learner):
    def objective(learner, game, start):
        return jl.play(game, learner, 20, start=[start, None]).payoff[0].sum()

    game = jl.Game.symmetric([[[3, 0], [5, 1]], [[1, 1], [1, 1]]])
    gradient = jax.grad(objective, (0, 1, 2))(learner, game, jnp.array([1.0, 0.0]))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient))
    assert abs(gradient[1].payoffs[0]).sum() > 0.5


def test_a_derivative_reaches_what_a_schedule_closes_over():
    def regret(make, rate):
        return jl.play(jl.Stream([[1.0, 0], [1, 0]]), jl.Hedge(make(rate))).regret[0]

    direct = jax.grad(lambda rate: regret(lambda x: x, rate))(0.5)
    np.testing.assert_allclose(jax.grad(lambda rate: regret(optax.constant_schedule, rate))(0.5), direct, rtol=1e-6)


STREAM = jl.Stream([[1.0, 0], [0, 2], [1, 0]])


@pytest.mark.parametrize(
    ("environment", "kind", "measures"),
    [
        (jl.games.stag_hunt(), jl.Hedge, None),
        (jl.adversaries.PunishLast(2), jl.Hedge, None),
        (STREAM, Reinforcer, None),
        (STREAM, Jittery, None),
        (STREAM, jl.Hedge, {"realized": jl.measures.Regret(realized=True)}),
    ],
)
def test_a_derivative_that_would_ignore_the_draws_is_refused(environment, kind, measures):
    with pytest.raises(TypeError, match=r"depend on random draws.*jl\.expectation"):
        jax.grad(lambda rate: jl.play(environment, kind(rate), 3, key=KEY, measures=measures).regret[0])(0.5)


def test_draws_that_cannot_matter_do_not_stop_a_derivative():
    def regret(rate, **options):
        return jl.play(STREAM, jl.Hedge(rate), **options).regret[0]

    sampled = jax.grad(regret)(0.5, key=KEY, measures={"action": jl.measures.Action()})
    assert sampled == pytest.approx(float(jax.grad(regret)(0.5))) and sampled != 0


@pytest.mark.slow
def test_a_network_is_shared_and_trainable():
    class Neural(jl.Learner):
        network: eqx.nn.MLP = jl.field(shared=True)

        def init(self, problem):
            return jnp.zeros(problem.actions)

        def strategy(self, state):
            return jax.nn.softmax(self.network(state))

        def update(self, state, feedback):
            return state + feedback.regrets

    learner, rows = Neural(eqx.nn.MLP(3, 3, 40, 1, key=KEY)), jax.random.uniform(KEY, (40, 6, 3))

    def by_hand(learner, rows):
        state, earned = jnp.zeros(3), 0
        for payoffs in rows:
            mean = learner.strategy(state) @ payoffs
            state, earned = state + payoffs - mean, earned + mean / len(rows)
        return earned

    expected = eqx.filter_jit(eqx.filter_value_and_grad(lambda own: jax.vmap(lambda r: by_hand(own, r))(rows).mean()))
    ours = eqx.filter_value_and_grad(lambda own: jl.play(jl.Stream(rows), own).payoff[0].mean())
    reference.assert_trees_close(ours(learner), expected(learner))
    assert jl.play(jl.Stream(rows), learner).payoff[0].mean() == pytest.approx(float(expected(learner)[0]), abs=1e-6)


@pytest.mark.parametrize("rounds", [0, 1, 26])
@pytest.mark.parametrize("rate", [0.3, np.zeros(8)], ids=["alone", "in lanes"])
def test_a_job_that_the_compiler_can_fold_away(rounds, rate):
    def call():
        return jl.play(jl.Game([0.0, 1.0]), jl.Hedge(rate), rounds)

    assert_matches(jax.jit(call)(), call())
