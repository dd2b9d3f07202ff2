"""`expectation` against sums over every way that a short game can go."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import Cautious, Jittery, softmax

import jaxlearn as jl

KEY, RUNS = jax.random.key(0), 200_000
A, B = np.array([[3.0, 0.0], [0.5, 1.0]]), np.array([[2.0, 1.0], [0.0, 2.5]])


def enumerate_game(rate, rounds=3, alternating=False):
    """The expectation of the second player's mean payoff."""
    total = 0.0
    for draws in itertools.product(range(2), repeat=2 * rounds + 1):
        rows, columns = draws[: rounds + 1], draws[rounds + 1 :]
        first, second, chance, earned = np.zeros(2), np.zeros(2), 1.0, 0.0
        for t in range(rounds):
            p, q, faced = softmax(rate * first), softmax(rate * second), B[rows[t + alternating]]
            chance, earned = chance * p[rows[t]] * q[columns[t]], earned + q @ faced / rounds
            first, second = first + A[:, columns[t]], second + faced
        total += chance * softmax(rate * first)[rows[-1]] * earned
    return total


def enumerate_population(rate, rounds=3):
    total = 0.0
    for opponents in itertools.product(range(2), repeat=rounds):
        scores, chance = np.zeros(2), 1.0
        for opponent in opponents:
            chance, scores = chance * softmax(rate * scores)[opponent], scores + A[:, opponent]
        total += chance * softmax(rate * scores)[0]
    return total


def assert_unbiased(estimate, exact, rate=0.6):
    """Twenty independent estimates of the value and its slope must have the exact ones within four standard errors."""
    both = jax.jit(jax.value_and_grad(estimate))
    samples = np.array([both(rate, key) for key in jax.random.split(KEY, 20)])
    expected = np.array([exact(rate), (exact(rate + 1e-5) - exact(rate - 1e-5)) / 2e-5])
    errors = samples.std(0, ddof=1) / 20**0.5
    assert (abs(samples.mean(0) - expected) < 4 * errors).all()
    assert (errors < 0.02 * abs(expected)).all()


@pytest.mark.slow
@pytest.mark.parametrize("order", ["simultaneous", "alternating"])
def test_a_game(order):
    def estimate(rate, key):
        return jl.expectation(
            lambda run: run.payoff[1], jl.Game(A, B), jl.Hedge(rate), 3, key=key, runs=RUNS, order=order
        )

    assert_unbiased(estimate, lambda rate: enumerate_game(rate, alternating=order == "alternating"))


def test_a_populations_own_draws():
    def estimate(rate, key):
        return jl.expectation(
            lambda run: run.strategy[0][..., 0], jl.Population(A), jl.Hedge(rate), 3, key=key, runs=RUNS
        )

    assert_unbiased(estimate, enumerate_population)


def test_two_runs_are_unbiased_too_for_a_count_of_actions():
    def chance_of_the_first(rate, key):
        stream, measures = jl.Stream([[1.0, 0.0], [0.0, 0.0]]), {"last": jl.measures.Action()}
        return jl.expectation(
            lambda run: run.measures["last"][0] == 0, stream, jl.Hedge(rate), key=key, runs=2, measures=measures
        )

    def estimate(rate, key):
        return jax.vmap(chance_of_the_first, (None, 0))(rate, jax.random.split(key, 10_000)).mean()

    assert_unbiased(estimate, lambda rate: softmax([rate, 0])[0])


@pytest.mark.slow
def test_second_derivatives():
    def estimate(rate, key):
        return jl.expectation(lambda run: run.payoff[1], jl.Game(A, B), jl.Hedge(rate), 3, key=key, runs=RUNS)

    assert_unbiased(jax.grad(estimate), lambda rate: (enumerate_game(rate + 1e-3) - enumerate_game(rate - 1e-3)) / 2e-3)


@pytest.mark.slow
def test_the_baseline_removes_an_offset_and_batch_axes_stay():
    def means(rates, offset):
        return jl.expectation(lambda run: run.payoff[1] + offset, jl.Game(A, B), jl.Hedge(rates), 3, key=KEY, runs=500)

    rates, slopes = jnp.array([0.2, 0.6]), jax.jit(jax.jacfwd(means))
    np.testing.assert_allclose(slopes(rates, 100.0), slopes(rates, 0.0), atol=1e-3)
    assert np.count_nonzero(slopes(rates, 0.0)) == 2
    played = jl.play(jl.Game(A, B), jl.Hedge(rates), 3, key=jax.random.split(KEY, (500, 1)))
    np.testing.assert_allclose(means(rates, 0.0), played.payoff[1].mean(0), rtol=1e-6)


class Perturbed(Cautious):
    def update(self, state, feedback):
        noisy = self.rate * feedback.payoffs + jax.random.gumbel(feedback.key, state.shape)
        return state.at[jnp.argmax(noisy)].add(1)


def forgetful(discard=0.5, temperature=1.0):
    return jl.FictitiousPlay(jl.beliefs.LimitedMemory(3, discard), jl.responses.Logit(temperature))


def slope_of(make, **options):
    def mean(value):
        return jl.expectation(lambda run: run.payoff[0], jl.Game(A, B), make(value), 3, key=KEY, **options)

    return jax.eval_shape(jax.grad(mean), 0.5)


@pytest.mark.parametrize(
    ("make", "options"),
    [(forgetful, {}), (Perturbed, {}), (lambda value: forgetful(temperature=value), {"sample": False})],
)
def test_a_learners_own_discrete_draws_are_refused(make, options):
    with pytest.raises(TypeError, match="discrete draw of its own"):
        slope_of(make, **options)


@pytest.mark.parametrize("make", [Jittery, lambda value: forgetful(temperature=value), jl.Exp3])
def test_own_draws_whose_chances_stay_fixed_are_covered(make):
    if make is jl.Exp3:
        make = lambda value: jl.Exp3(value, payoff_range=(0, 3))  # noqa: E731
    assert slope_of(make).shape == ()


def test_bad_arguments():
    game, learner = jl.Game(A, B), jl.Hedge(0.5)
    with pytest.raises(ValueError, match="takes the mean itself"):
        jl.expectation(lambda run: run.payoff[0].mean(), game, learner, 3, key=KEY)
    with pytest.raises(ValueError, match="single key"):
        jl.expectation(lambda run: run.payoff[0], game, learner, 3, key=jax.random.split(KEY), runs=5)
