"""Float32 over long horizons and at extreme scales, including the faults that other libraries have had."""

import jax
import numpy as np
import pytest
import reference
from reference import random_game
from scipy.special import expit

import jaxlearn as jl

ROUNDS = 10_000_000
CLOSE = np.float32([0.5, 0.5001])
GAP = float(CLOSE[1]) - 0.5
LEARNERS = [jl.Hedge(1.0), jl.Hedge(1.0, optimism=1.0), jl.SmoothFictitiousPlay(1.0, 0.1), jl.RegretMatching()]


def assert_exact(run, index, worse):
    """`worse[t]` is the exact probability of the worse action after `t` rounds."""
    np.testing.assert_allclose(run.strategy[0][index], [worse[-1], 1 - worse[-1]], atol=1e-5, rtol=0)
    mean = worse[:-1].mean()
    np.testing.assert_allclose(run.average[0][index], [mean, 1 - mean], atol=1e-5, rtol=0)
    np.testing.assert_allclose(run.payoff[0][index], 0.5 + GAP * (1 - mean), atol=1e-6, rtol=0)
    np.testing.assert_allclose(run.regret[0][index], GAP * mean, rtol=1e-3)


@pytest.mark.parametrize("copies", [1, 8], ids=["alone", "in lanes"])
def test_hedge_after_ten_million_rounds(copies):
    rates = np.float32([1e-3, 1e-2, 1.0])
    run = jl.play(jl.Game(CLOSE), jl.Hedge(np.repeat(rates, copies)), ROUNDS)
    for index, rate in enumerate(rates):
        assert_exact(run, index * copies, expit(-float(rate) * GAP * np.arange(ROUNDS + 1)))


def test_smooth_fictitious_play_after_ten_million_rounds():
    t = np.arange(ROUNDS + 1)
    run = jl.play(jl.Game(CLOSE), jl.SmoothFictitiousPlay([1e-4, 1e-5]), ROUNDS)
    assert_exact(run, 0, expit(-GAP * (t > 0) / 1e-4))
    assert_exact(run, 1, expit(-GAP * (t > 0) / 1e-5))
    run = jl.play(jl.Game(CLOSE), jl.SmoothFictitiousPlay(1e-4, recency=[1e-7, 1e-6]), ROUNDS)
    for index, recency in enumerate([1e-7, 1e-6]):
        assert_exact(run, index, expit(GAP * np.expm1(t * np.log1p(-recency)) / 1e-4))


def test_regret_matching_after_ten_million_rounds():
    worse = np.zeros(ROUNDS + 1)
    worse[0] = 0.5
    assert_exact(jl.play(jl.Game(CLOSE), jl.RegretMatching(), ROUNDS), (), worse)


@pytest.mark.slow
def test_the_plain_average_still_moves_after_ten_million_rounds():
    rows = np.zeros((ROUNDS, 2), np.float32)
    rows[: ROUNDS // 2, 0], rows[ROUNDS // 2 :, 1] = 1, 0.99
    run = jl.play(jl.Stream(rows), jl.SmoothFictitiousPlay(0.01))
    np.testing.assert_allclose(run.strategy[0][0], expit(0.5), atol=2e-5)


def test_many_short_calls_lose_nothing():
    def resume(run, _):
        return jl.play(jl.Game(CLOSE), jl.Hedge(0.01), 1, resume=run), None

    run, _ = jax.lax.scan(resume, jl.play(jl.Game(CLOSE), jl.Hedge(0.01), 0), length=1_000_000)
    assert_exact(run, (), expit(-0.01 * GAP * np.arange(1_000_001)))


@pytest.mark.parametrize(
    "make",
    [lambda s: jl.Hedge(0.3 / s), lambda s: jl.SmoothFictitiousPlay(0.2 * s, 0.1), lambda _: jl.RegretMatching()],
)
def test_the_unit_of_payoff_does_not_matter(make):
    scales = np.array([1, 1e-10, 1e10])
    games = jl.Game(*(scales[:, None, None] * np.asarray(array)[None] for array in random_game((3, 4)).payoffs))
    run = jl.play(games, make(scales), 50)
    assert abs(run.strategy[0][0] - 1 / 3).max() > 0.1
    for field in (run.strategy[0], run.average[1], run.regret[0] / scales):
        np.testing.assert_allclose(field[1:], [field[0]] * 2, atol=1e-5)


@pytest.mark.parametrize("learner", LEARNERS)
def test_an_offset_in_payoffs_does_not_matter(learner):
    rows = np.random.default_rng(0).integers(0, 4, (200, 3)) + np.array([0, -5, 71, 1e6])[:, None, None]
    run = jl.play(jl.Stream(rows), learner)
    for field in (run.strategy[0], run.average[0], run.regret[0]):
        np.testing.assert_allclose(field[1:], [field[0]] * 3, atol=1e-7)


@pytest.mark.parametrize(
    "learner", [jl.Hedge(1e30), jl.Hedge(1e30, [0.2, 0.3, 0.5], optimism=0.7), jl.SmoothFictitiousPlay(1e-30, 0.3)]
)
def test_huge_rates_give_best_responses(learner):
    games = jl.Game(*(1e10 * array for array in random_game((3, 3), 64).payoffs))
    run = jl.play(games, learner, 200)
    assert (run.strategy[0].max(-1) > 1 - 1e-6).all()


def test_a_pure_prior_stays_pure_even_when_it_loses():
    run = jl.play(jl.Stream(np.tile([0.0, 1e6], (500, 1))), jl.Hedge([1.0, 1e30], prior=[1, 0]), key=jax.random.key(0))
    np.testing.assert_array_equal(run.strategy[0], [[1, 0]] * 2)
    np.testing.assert_allclose(run.regret[0], 1e6)


def test_an_excluded_action_does_not_disturb_the_others():
    rows = np.tile([0.5, 0.51, 1.0], (100_000, 1))
    run = jl.play(jl.Stream(rows), jl.Hedge(1e-3, prior=[1, 1, 0]))
    np.testing.assert_allclose(run.strategy[0], [expit(-1), expit(1), 0], atol=1e-5)


@pytest.mark.parametrize("learner", LEARNERS)
def test_ties_and_a_player_with_one_action(learner):
    run = jl.play(jl.Game(np.full((3, 1), 0.7), np.arange(3.0)[:, None]), learner, 1000)
    expected = reference.SimpleNamespace(
        strategy=[[1 / 3] * 3, [1]], average=[[1 / 3] * 3, [1]], payoff=[0.7, 1], regret=[0, 0]
    )
    reference.assert_matches(run, expected)
