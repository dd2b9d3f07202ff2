"""Belief processes against their definitions, and against values derived in exact arithmetic."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import jaxlearn as jl
from jaxlearn import beliefs
from jaxlearn.beliefs import BaseRateNeglect, Empirical, LimitedMemory, Recursive, WeightedSample, Window, track

SEEN, PRIOR = [0, 2, 2, 1, 0, 2], [0.5, 0.25, 0.25]
PHI_6 = [0.335815429688, 0.185119628906, 0.479064941406]
KEYS = jax.random.split(jax.random.key(0), 200_000)


def test_three_models_give_one_belief(float64):
    for process in (
        Recursive(0.25, PRIOR),
        WeightedSample(4 / 3, PRIOR),
        BaseRateNeglect(0.75, PRIOR),
        BaseRateNeglect(0.75, concentration=[3, 2, 2]),
    ):
        np.testing.assert_allclose(track(process, SEEN, 3)[-1], PHI_6, atol=1e-12)


def test_a_weighted_sample_weighs_as_it_says(float64):
    weights = 4.0 ** np.arange(1, 7)
    totals = np.cumsum(weights[:, None] * np.eye(3)[SEEN], 0) + 4 / 3 * np.array([PRIOR])
    ours = track(WeightedSample(4, PRIOR), SEEN, 3)
    np.testing.assert_allclose(ours, totals / totals.sum(1, keepdims=True), atol=1e-14)
    # The paper's λ = M / pk would be 4 here, and gives another belief than μ = 1/4 does.
    np.testing.assert_allclose(ours[-1], [0.188354492188, 0.046936035156, 0.764709472656], atol=1e-12)


def test_the_dirichlet_posterior(float64):
    flat = track(BaseRateNeglect(0.75, concentration=[1, 1, 1]), SEEN, 3)[-1]
    np.testing.assert_allclose(flat, [0.300267300267, 0.171072171072, 0.528660528661], atol=1e-12)
    process = BaseRateNeglect(0.75, concentration=[3, 2, 2], estimate="mean")
    state = jl.play(jl.Stream.from_outcomes(np.eye(3), SEEN), jl.FictitiousPlay(process)).state[0].beliefs
    np.testing.assert_allclose(process.posterior(state), [2.34326171875, 1.740478515625, 2.916259765625], atol=1e-12)
    np.testing.assert_allclose(process.belief(state), [0.334751674107, 0.248639787946, 0.416608537946], atol=1e-12)


def test_the_mean_is_that_of_the_tempered_density(float64):
    seen, retentions = [0, 0, 1, 0], [0.6, 1.0]
    ours = track(BaseRateNeglect(retentions, concentration=[0.5, 2], estimate="mean"), seen, 2)[:, -1, 0]
    for retention, mean in zip(retentions, ours, strict=True):

        def density(x, retention=retention):
            value = stats.beta.pdf(x, 0.5, 2)
            for outcome in seen:
                value = value**retention * (x, 1 - x)[outcome]
            return value

        assert mean == pytest.approx(
            integrate.quad(lambda x: x * density(x), 0, 1)[0] / integrate.quad(density, 0, 1)[0]
        )


@pytest.mark.slow
def test_frequencies_and_windows():
    seen = np.random.default_rng(0).integers(3, size=(20, 30))
    counts = np.cumsum(np.eye(3)[seen], 1)
    expected = (counts + np.array([[PRIOR]])) / np.arange(2, 32)[None, :, None]
    np.testing.assert_allclose(track(Empirical([2, 1, 1]), seen, 3), expected, atol=1e-6)
    for size in (1, 7):
        expected = np.stack([np.eye(3)[seen[:, max(0, t + 1 - size) : t + 1]].mean(1) for t in range(30)], 1)
        np.testing.assert_allclose(track(Window(size), seen, 3), expected, atol=1e-6)


def test_conversions():
    assert (
        beliefs.recency_from_memory(size=8, discard=0.5, candidates=4) == 0.25 == beliefs.recency_from_memory(8, 0.25)
    )
    assert beliefs.discard_from_recency(0.25, size=8, candidates=4) == 0.5
    assert beliefs.growth_from_recency(0.25) == 8 / (8 - 0.5 * 4)
    assert beliefs.recency_from_growth(4 / 3) == pytest.approx(0.25)
    assert (beliefs.retention_from_recency(0.25), beliefs.recency_from_retention(0.75)) == (0.75, 0.25)


@pytest.mark.slow
def test_float32_neither_stalls_nor_drifts_at_a_recency_of_a_millionth():
    rounds, recency = 20_000_000, 1e-6
    process = Recursive(recency)
    outcomes = np.stack([np.zeros(rounds, np.int8), np.tile(np.int8([0, 0, 1, 2]), rounds // 4)])
    stream = jl.Stream.from_outcomes(np.eye(3), outcomes)
    first = jl.play(stream, jl.FictitiousPlay(process), 1_000_000)
    for run in (first, jl.play(stream, jl.FictitiousPlay(process))):
        weight = np.exp(int(run.round) * np.log1p(-recency))
        exact = weight / 3 + (1 - weight) * np.array([[1, 0, 0], [0.5, 0.25, 0.25]])
        np.testing.assert_allclose(run.state[0].beliefs.value, exact, atol=1.5e-6)


def test_a_derivative_in_the_recency():
    slope = jax.grad(lambda recency: track(Recursive(recency), [0, 0, 0], 2)[-1, 1])(0.2)
    np.testing.assert_allclose(slope, -1.5 * 0.8**2, rtol=1e-6)


def test_the_law_of_one_memory_step():
    counts = np.rint(4 * track(LimitedMemory(4, 0.5, 2, PRIOR), [2], 3, KEYS)[:, 0])
    law = {(2, 1, 1): 3 / 8, (2, 0, 2): 1 / 6, (1, 1, 2): 1 / 3, (1, 0, 3): 1 / 12, (0, 1, 3): 1 / 24}
    observed = [(counts == np.array([state])).all(1).sum() for state in law]
    assert sum(observed) == len(KEYS)
    assert stats.chisquare(observed, len(KEYS) * np.array([*law.values()])).pvalue > 1e-4


VARIANCES = [
    [0.022094863000, 0.015244382140, 0.024326852166],
    [0.026890542358, 0.018113879487, 0.030452800915],
    [0.012999733504, 0.009928446543, 0.012591733752],
]


def test_the_exact_variances(float64):
    memory = LimitedMemory(8, [0.5, 0.25, 1.0], [4, 8, 2], PRIOR)
    np.testing.assert_allclose(jl.bounds.memory_variance(memory, SEEN, 3)[:, -1], VARIANCES, atol=1e-12)


@pytest.mark.slow
def test_one_call_sweeps_size_discard_and_candidates():
    size, candidates = [[8], [8], [8], [10**6], [2**31 - 1]], [[4], [8], [2], [500_000], [2**30]]
    memory = LimitedMemory(size, [[0.5], [0.25], [1.0], [0.5], [0.5]], candidates, PRIOR)
    errors = np.asarray(track(memory, SEEN, 3, KEYS[:50_000])[:, :, -1], float) - np.array([[PHI_6]])
    variances = np.asarray(jl.bounds.memory_variance(memory, SEEN, 3)[:, 0, -1])
    assert (abs(errors.mean(1)) < 4.5 * np.sqrt(variances / 50_000) + 1e-7).all()
    np.testing.assert_allclose(errors.var(1), variances, rtol=0.03)
    distance = abs(errors).sum(-1).mean(1)
    np.testing.assert_allclose(distance[:3], [0.349869088438, 0.386093875867, 0.269178800779], rtol=0.01)
    assert (distance < jl.bounds.memory_error(np.ravel(size), 3)).all()


@pytest.mark.slow
def test_stationary_laws():
    memory = LimitedMemory(5, [[1.0], [0.5], [0.3], [0.4]], [[1], [3], [5], [1]])
    expected = [0.042, 0.066, 0.071647058824, 0.042]
    np.testing.assert_allclose(jl.bounds.stationary_variance(memory, 0.3)[:, 0], expected, rtol=1e-6)
    outcomes = np.random.default_rng(0).random((40_000, 120)) > 0.3
    stream = jl.Stream.from_outcomes(np.eye(2), outcomes)
    counts = np.asarray(jl.play(stream, jl.FictitiousPlay(memory), key=KEYS[0]).state[0].beliefs)
    assert (counts.sum(-1) == 5).all() and counts.dtype == np.int32
    np.testing.assert_allclose((counts[..., 0] / 5).var(1), expected, rtol=0.03)
    for one_candidate in counts[[0, 3], :, 0]:
        assert stats.chisquare(np.bincount(one_candidate), 40_000 * stats.binom.pmf(range(6), 5, 0.3)).pvalue > 1e-4


def test_a_memory_draws_from_a_mixed_outcome():
    learners = [jl.FictitiousPlay(LimitedMemory(1, 1.0)), jl.Hedge(0, [0.2, 0.8])]
    counts = jl.play(jl.games.chicken(), learners, 1, key=KEYS, sample=False).state[0].beliefs
    assert float(counts[:, 0].mean()) == pytest.approx(0.2, abs=0.004)


@pytest.mark.parametrize(
    ("size", "prior", "counts"),
    [
        (10, [0.3, 0.7, 0], [3, 7, 0]),
        (4, [1, 1, 1], [2, 1, 1]),
        (7, [0.1, 0.35, 0.55], [1, 2, 4]),
        (1, [0, 1, 2], [0, 0, 1]),
    ],
)
def test_first_counts_round_by_largest_remainder(size, prior, counts):
    assert LimitedMemory(size, 0.5, prior=prior).init(3, None).tolist() == counts


@pytest.mark.parametrize("prior", [[1, 1, 1], [0, 1, 0], [0, 0.3, 0.7]])
def test_first_counts_of_the_largest_memory(prior):
    counts = np.asarray(LimitedMemory(2**31 - 1, 0.5, prior=prior).init(3, None), np.int64)
    assert counts.sum() == 2**31 - 1 and ((counts > 0) == (np.array(prior) > 0)).all()
    np.testing.assert_allclose(counts / counts.sum(), np.divide(prior, sum(prior)), atol=1e-6)


CASES = {
    r"candidates must be at most size, got 9 > 4": lambda: LimitedMemory([10, 4], 0.5, 9),
    r"discard must be in \(0, 1\], got 0": lambda: LimitedMemory(4, 0),
    "size must be a whole number from 1": lambda: LimitedMemory(2.5, 0.5),
    "size must be a whole number, got": lambda: Window([2, 3]),
    r"growth must be in \[1, inf\), got 0.9": lambda: WeightedSample(0.9),
    "retention=1.*pass concentration=": lambda: BaseRateNeglect(1),
    "below 1 has no mode": lambda: BaseRateNeglect(0.9, concentration=[0.5, 2]),
    "either prior or concentration": lambda: BaseRateNeglect(0.9, [1, 1], [2, 2]),
    "estimate must be 'mode' or 'mean'": lambda: BaseRateNeglect(0.9, estimate="median"),
    "needs randomness": lambda: track(LimitedMemory(4, 0.5), SEEN, 3),
    "outcomes must be from 0 to 1, got 2": lambda: track(Empirical(), SEEN, 2),
    r"Recursive.prior has shape \(3,\).* 4 outcomes": lambda: track(Recursive(0.1, PRIOR), SEEN, 4),
    "depend on random draws": lambda: jax.grad(lambda p: track(LimitedMemory(4, p), SEEN, 3, KEYS[0]).sum())(0.5),
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input(message):
    with pytest.raises((TypeError, ValueError), match=message):
        CASES[message]()


def test_a_recency_that_float32_would_spoil_is_refused():
    for make in (lambda: jl.beliefs.WeightedSample(1 + 1e-7), lambda: jl.beliefs.BaseRateNeglect([0.5, 1 - 1e-6])):
        with pytest.raises(ValueError, match="give that recency to Recursive"):
            make()
