import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

from jaxlearn.responses import Best, Entropy, LogBarrier, Logit, Smoothed, Tsallis

SCALES = np.array([0, 1e-6, 0.1, 1, 10, 1e3, 1e8])


def payoffs(actions):
    """Vectors at many scales, and some with one action ahead of a crowd, which is slowest to solve."""
    generator = np.random.default_rng(0)
    crowd = -np.eye(actions)[:1] * np.array([[-0.5], [-1], [-2]]) * actions
    return np.float32(np.vstack([generator.normal(size=(len(SCALES), actions)) * SCALES[:, None], crowd]))


def by_bisection(vector, inverse_slope):
    """Solves the first-order conditions of a separable regularizer, `slope(p_i) = multiplier - payoff_i`."""
    gaps = vector.max() - vector.astype(float)
    multiplier = optimize.brentq(lambda m: inverse_slope(m + gaps).sum() - 1, 1e-3, 1e6, xtol=1e-14)
    return inverse_slope(multiplier + gaps)


def project(vector):
    vector = vector.astype(float) - vector.max()
    return np.maximum(vector - optimize.brentq(lambda m: np.maximum(vector - m, 0).sum() - 1, -2, 0, xtol=1e-14), 0)


EXACT = {
    "entropy": (Entropy(), lambda v: special.softmax(v.astype(float))),
    "log barrier": (LogBarrier(), lambda v: by_bisection(v, lambda s: 1 / s)),
    "tsallis 0.5": (Tsallis(0.5), lambda v: by_bisection(v, lambda s: s**-2.0)),
    "tsallis 0.9": (Tsallis(0.9), lambda v: by_bisection(v, lambda s: (s / 9) ** -10.0)),
    "tsallis 0.1": (Tsallis(0.1), lambda v: by_bisection(v, lambda s: (9 * s) ** (-1 / 0.9))),
}


@pytest.mark.parametrize("actions", [1, 3, 1000])
@pytest.mark.parametrize(("regularizer", "exact"), EXACT.values(), ids=EXACT)
def test_built_in_regularizers(regularizer, exact, actions):
    vectors = payoffs(actions)
    ours = jax.jit(jax.vmap(Smoothed(0.5, regularizer)))(vectors / 2)
    np.testing.assert_allclose(ours, [exact(vector) for vector in vectors], atol=2e-6)


@pytest.mark.parametrize("name", ["entropy", "log barrier", "tsallis 0.5", "quadratic"])
def test_a_users_own_function(name):
    regularizer, exact = EXACT.get(name, (lambda p: -jnp.sum(p**2) / 2, project))
    vectors = payoffs(6)
    ours = jax.jit(jax.vmap(Smoothed(1.0, lambda p: regularizer(p))))(vectors)
    np.testing.assert_allclose(ours, [exact(vector) for vector in vectors], atol=2e-6)


def test_a_regularizer_that_couples_actions(float64):
    def regularizer(p):
        return Entropy()(p) - 3 * (p[0] + 2 * p[1]) ** 2

    vector = jnp.array([1.0, 2.0, -0.5])
    strategy = jax.jit(Smoothed(0.7, regularizer).__call__)(vector)
    assert np.ptp(vector + 0.7 * jax.grad(regularizer)(strategy)) < 1e-12 and abs(strategy.sum() - 1) < 1e-14


@pytest.mark.parametrize("regularizer", [Tsallis(0.5), lambda p: 2 * jnp.sum(jnp.sqrt(p))], ids=["built in", "own"])
def test_derivatives_match_differences(regularizer, float64):
    vector = np.array([0.3, -1.0, 1.0])

    def exact(temperature):
        return by_bisection(vector / temperature, lambda s: s**-2.0)[0]

    slope = jax.grad(lambda temperature: Smoothed(temperature, regularizer)(vector)[0])
    first, second = jax.jit(lambda x: jax.jvp(slope, (x,), (1.0,)))(0.5)
    np.testing.assert_allclose(first, (exact(0.5001) - exact(0.4999)) / 2e-4, rtol=1e-6)
    np.testing.assert_allclose(second, (exact(0.5001) - 2 * exact(0.5) + exact(0.4999)) / 1e-8, rtol=1e-4)


def test_a_search_that_fails_gives_no_strategy():
    undefined = Smoothed(1.0, lambda p: jnp.sum(jnp.sqrt(p - 0.5)))
    assert np.isnan(jax.jit(undefined.__call__)(jnp.array([0.0, 1, 2]))).all()


def test_ties():
    tied = [0.0, 1.0, 1.0, 1.0]
    assert Best()(tied).tolist() == [0, 1, 0, 0]
    np.testing.assert_allclose(Best("uniform")(tied), [0, 1 / 3, 1 / 3, 1 / 3])
    assert Best("keep")(tied, np.eye(4)[2]).tolist() == [0, 0, 1, 0]
    assert Best("keep")(tied, np.eye(4)[0]).tolist() == Best("keep")(tied).tolist() == [0, 1, 0, 0]
    assert Best()([1e-20, 2e-20]).tolist() == [0, 1]


def test_logit():
    np.testing.assert_allclose(Logit(2.0)([1000, 1000 + 2 * np.log(3)]), [0.25, 0.75], atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Best("random"), "ties must be 'lowest' or 'uniform' or 'keep'"),
        (lambda: Tsallis(1), r"q must be in \(0, 1\)"),
        (lambda: Smoothed(1, Tsallis), "regularizer must be a function of a strategy"),
        (lambda: Logit(1)(np.eye(2)), "one payoff vector"),
        (lambda: Logit([1, 2])([1, 0]), "one payoff vector"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
