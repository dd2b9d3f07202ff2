"""The samplers' laws against SciPy's, in float32, across their regimes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxlearn.beliefs import samplers

DRAWS = 400_000
LARGEST = 2**31 - 1
binomial, hypergeometric = jax.jit(samplers.binomial), jax.jit(samplers.hypergeometric)


def assert_follows(draws, law):
    """A chi-squared test on bins that reach far into both tails."""
    draws, (low, high) = np.asarray(draws, np.int64), law.support()
    assert low <= draws.min() and draws.max() <= high
    edges = np.unique(np.clip(np.round(law.mean() + law.std() * np.linspace(-4, 4, 41)), low, high))
    edges = np.union1d(edges, np.clip(np.round(law.mean()) + np.arange(-2, 3), low, high))
    below = law.cdf(edges)
    edges = edges[(below > 10 / DRAWS) & (below < 1 - 10 / DRAWS)]
    expected = DRAWS * np.diff(law.cdf(edges), prepend=0, append=1)
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    assert len(edges) and stats.chisquare(observed, expected).pvalue > 1e-4
    assert abs(draws.mean() - law.mean()) < 4.5 * law.std() / np.sqrt(DRAWS) + 3e-7 * law.mean()


@pytest.mark.parametrize(
    ("trials", "chance"),
    [
        *[(1, 0.3), (2, 0.5), (21, 0.05), (20, 0.95), (32, 0.5), (33, 0.5), (319, 0.05), (321, 0.05), (999, 0.05)],
        *[(100, 1e-5), (10**6, 1e-6), (10**6, 2e-5), (10**6, 0.05), (10**6, 0.5), (10**6, 0.9999)],
        *[(LARGEST, 1e-9), (LARGEST, 1e-7), (LARGEST, 0.3)],
    ],
)
def test_binomial(trials, chance):
    draws = binomial(jax.random.key(0), jnp.full(DRAWS, trials), jnp.float32(chance))
    assert_follows(draws, stats.binom(trials, float(np.float32(chance))))


def hypergeometric_law(total, marked, draws):
    """SciPy's probabilities near the mean, since its distribution function is slow for large counts."""
    mean = marked * draws / total
    reach = 9 * np.sqrt(min(mean, marked - mean, draws - mean) + 1) + 9
    counts = np.arange(int(max(0, marked + draws - total, mean - reach)), int(min(marked, draws, mean + reach)) + 1)
    chances = special.softmax(stats.hypergeom.logpmf(counts, total, marked, draws))
    return stats.rv_discrete(values=(counts, chances))()


@pytest.mark.parametrize(
    "counts",
    [
        *[(2, 1, 1), (4, 2, 2), (21, 7, 1), (21, 20, 20), (50, 40, 7), (50, 7, 40), (64, 32, 32), (66, 33, 33)],
        *[(100, 60, 70), (1000, 30, 500), (1000, 40, 500), (10**6, 1000, 1), (10**6, 4000, 3999)],
        *[(10**6, 5000, 5000), (10**6, 333_333, 500_000), (10**6, 999_000, 900_000), (LARGEST, 10**5, 10**5)],
        (LARGEST, 10**9, 10**5),
    ],
    ids=str,
)
def test_hypergeometric(counts):
    draws = hypergeometric(jax.random.key(0), *(jnp.full(DRAWS, count) for count in counts))
    assert_follows(draws, hypergeometric_law(*counts))


def test_certain_counts():
    key, trials = jax.random.key(0), jnp.tile(jnp.array([0, 1, 50, LARGEST]), DRAWS // 4)
    assert (binomial(key, trials, jnp.float32(1)) == trials).all()
    assert not binomial(key, 0 * trials, jnp.float32(0.3)).any()
    for marked, draws, expected in [(trials, trials // 3, trials // 3), (trials // 3, trials, trials // 3)]:
        assert (hypergeometric(key, trials, marked, draws) == expected).all()
    assert not hypergeometric(key, trials, 0 * trials, trials // 2).any()


def test_a_chance_that_is_not_a_number_ends_the_search():
    assert binomial(jax.random.key(0), jnp.full(DRAWS, 1000), jnp.float32(np.nan)).shape == (DRAWS,)


def test_log_factorials_keep_their_accuracy_in_float32():
    for n, d in [(0, 0), (0, 1), (2, -2), (3, 1), (40, -40), (40, 12), (40, 15), (10**6, -3000), (2**30, 10**5)]:
        exact = np.sign(d) * np.log1p(np.arange(min(0, d), max(0, d)) / (n + 1)).sum()
        ours = samplers._factorial_bend(jnp.float32(n), jnp.float32(d))
        np.testing.assert_allclose(ours, exact, rtol=2e-6, atol=3e-7)
