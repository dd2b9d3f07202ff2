"""Each bound on random games and parameters, against fixed and adaptive sequences."""

import jax
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.beliefs import LimitedMemory, Recursive
from jaxlearn.responses import Logit

ROUNDS, CASES = 300, 400
PENNIES = np.array([[1.0, -1], [-1, 1]])


def environments(utility, generator):
    shape = (*utility.shape[:-2], ROUNDS)
    period = generator.choice([1, 3, 50, ROUNDS], shape[:-1])[..., None]
    cycling = np.arange(ROUNDS) // period % utility.shape[-1]
    outcomes = np.where(
        generator.random((*shape[:-1], 1)) < 0.7, cycling, generator.integers(utility.shape[-1], size=shape)
    )
    return {"fixed": jl.Stream.from_outcomes(utility, outcomes), "adaptive": jl.adversaries.PunishLikeliest(utility)}


@pytest.mark.parametrize("kind", ["fixed", "adaptive"])
def test_theorem_2_holds_at_every_round(kind):
    generator = np.random.default_rng(0)
    scale, zeta, recency = (10 ** generator.uniform(*span, CASES) for span in [(-3, 3), (-2, 0), (-2.5, 0)])
    utility = scale[:, None, None] * generator.choice([-1, 1, -0.3, 0.5], (CASES, 3, 4))
    prior, temperature = generator.dirichlet(np.full(4, 0.3), CASES), zeta * scale / np.log(3)
    learner = jl.FictitiousPlay(Recursive(recency, prior), Logit(temperature))
    measures = {"c": jl.measures.WeightedRegret(recency)}
    history = jl.play(environments(utility, generator)[kind], learner, ROUNDS, measures=measures, record=1).history
    rounds = history.round[:, None]
    tight = jl.bounds.recency_regret(rounds, utility, temperature, recency, prior)
    assert 0.4 < (history.measures["c"][0].T / tight).max() <= 1
    assert (tight <= 1.00001 * jl.bounds.recency_regret_in_paper(rounds, 3, scale, zeta, recency)).all()


def test_the_constants():
    utility = [[1, -1, 0], [-0.5, 0.5, 0.25]]
    best = jl.bounds.best_temperature(utility, 0.01)
    limits = jl.bounds.recency_regret(10**6, utility, best * np.array([0.9, 1, 1.1]), 0.01)
    assert limits.argmin() == 1 and float(limits[1]) == pytest.approx(3 * np.sqrt(0.01 * np.log(2) / 2))
    total_weight = sum((4 / 3) ** t for t in range(1, 7))
    expected = 7 * 2 * (1 / (0.25 * total_weight) + 0.1 + 2 / 7 * np.log(3) * 0.25 / 0.1)
    assert float(jl.bounds.recency_regret_in_paper(6, 3, 2.0, 0.1, 0.25)) == pytest.approx(expected)
    # D = 4, the first counts are (3, 2), and w = 0.8 ** 3.
    odds, noise = 0.512 / 0.488, 0.5 * np.log(2)
    expected = noise + 16 * (0.2 + 0.5 / 5) / 4 + 0.2 + (0.4 + noise) * odds + np.sqrt(2 / 5) / 0.488
    assert float(jl.bounds.memory_regret(3, PENNIES, 0.5, LimitedMemory(5, 0.5, 2), 0.1, True)) == pytest.approx(
        expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fixed", "adaptive"])
def test_the_memory_bound_holds_in_expectation(kind):
    generator, shape = np.random.default_rng(1), (40, 1)
    utility = generator.choice([-1, 1, -0.3, 0.5], (*shape, 2, 3))
    size, temperature = generator.choice([2, 5, 40, 1000], shape), 10 ** generator.uniform(-1.3, 0, shape)
    memory = LimitedMemory(size, 10 ** generator.uniform(-2, -0.3, shape), prior=generator.dirichlet(np.ones(3), shape))
    measures = {"each": jl.measures.WeightedRegret(memory.recency, per_action=True)}
    environment = jl.adversaries.PunishLast(utility) if kind == "adaptive" else environments(utility, generator)[kind]
    keys = jax.random.split(jax.random.key(0), 200)
    history = jl.play(
        environment, jl.StickyPlay(memory, temperature, 0.02), ROUNDS, key=keys, measures=measures, record=10
    ).history
    each = history.measures["each"][0]
    bounds = [
        jl.bounds.memory_regret(history.round, utility, temperature, memory, 0.02, flag) for flag in (False, True)
    ]
    assert 0.2 < (each.mean(1).max(-1) / bounds[0]).max() <= 1
    assert (each.max(-1).mean(1) <= bounds[kind == "adaptive"]).all()


def hostile(actions):
    """Adversaries that punish the likeliest action, or leave one action ahead whatever the learner does."""
    utility = np.random.default_rng(0).integers(0, 2, (64, actions, actions))
    utility[0], utility[1] = 1 - np.eye(actions), np.eye(actions)[:, [0] * actions]
    return jl.adversaries.PunishLikeliest(utility)


RATES = np.array([[0.02], [0.2], [2.0]])
BOUNDS = {
    "hedge": (jl.Hedge(RATES), lambda n: jl.bounds.hedge_regret(n, 4, RATES[..., None])),
    "star": (jl.Hedge.star(RATES), lambda n: jl.bounds.star_regret(n, 4, RATES[..., None])),
    "anytime": (jl.Hedge.anytime(4), lambda n: jl.bounds.anytime_regret(n, 4)),
    "restarts": (jl.Restarting.exponential_weights(), lambda n: jl.bounds.restart_regret(n, 4)),
    "smooth": (
        jl.SmoothFictitiousPlay(RATES),
        lambda n: jl.bounds.smooth_fictitious_play_regret(n, 4, RATES[..., None]),
    ),
    "potential": (
        jl.Potential(jl.potentials.Polynomial([[2], [4]])),
        lambda n: jl.bounds.regret_matching_regret(n, 4, [[[2]], [[4]]]),
    ),
    "internal": (jl.InternalHedge(RATES), lambda n: jl.bounds.internal_regret(n, 4, RATES[..., None])),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_sorins_bounds_hold_at_every_round(name):
    (learner, bound) = BOUNDS[name]
    measure = jl.measures.InternalRegret() if name == "internal" else jl.measures.Regret()
    history = jl.play(hostile(4), learner, 1000, record=1, measures={"regret": measure}).history
    assert 0.3 < (np.asarray(history.measures["regret"][0]) / np.asarray(bound(history.round))).max() <= 1.00001


def test_the_bandit_bounds():
    rounds, keys = 1000, jax.random.split(jax.random.key(0), (100, 1))
    exploration, rate = np.array([0.1, 0.1, 0.1]).reshape(3, 1, 1), np.array([0.01, 0.1 / 3, 0.05]).reshape(3, 1, 1)

    class Estimate(jl.measures.Mean):
        def value(self, round):
            (seen,) = round.feedback
            return round.moves.played(0) * seen.payoffs / seen.chance

    measures = {
        "each": jl.measures.WeightedRegret(0, True, True),
        "estimate": Estimate(),
        "earned": jl.measures.Payoff(True),
    }
    found = jl.play(hostile(3), jl.Exp3(exploration, rate), rounds, key=keys, measures=measures).measures
    bound = jl.bounds.bandit_regret(rounds, 3, exploration, rate)
    np.testing.assert_allclose(bound.ravel(), [0.231, 0.205, 1.622], atol=1e-3)
    assert 0.4 < (found["each"][0].mean(1, keepdims=True).max(-1) / bound).max() <= 1
    estimated = found["estimate"].max(-1) - found["earned"][0]
    assert 0.3 < (estimated / jl.bounds.bandit_estimated_regret(rounds, 3, exploration, rate)).max() <= 1


@pytest.mark.slow
def test_the_flows_bounds_are_sharp():
    game = jl.Game([1.0, 0, 0])
    reached = [
        jl.flow(game, own, 50.0).regret[0] for own in (jl.Hedge(2.0), jl.Potential(jl.potentials.Polynomial(2.0, 1.0)))
    ]
    bounds = [jl.bounds.flow_regret(50, 3, 2), jl.bounds.polynomial_flow_regret(50, 3, 1)]
    np.testing.assert_allclose([reached, bounds], [[np.log(3) / 100, 0.73205081 / 50]] * 2, rtol=1e-4)


@pytest.mark.slow
def test_the_sandwich():
    rows = np.random.default_rng(0).uniform(size=(300, 20, 3)) ** np.array([[[1, 3, 9]]])
    for duration in (0.01, 3.0, 100.0):
        both = jl.compare_discretization(jl.Stream(rows), duration)
        low, high = jl.bounds.sandwich(both.discrete.payoff, duration / 20, sharp=True)
        assert (
            (both.lower <= low) & (low <= both.exact.payoff + 1e-7) & (both.exact.payoff <= high) & (high <= both.upper)
        ).all()
        np.testing.assert_allclose(both.ode.payoff, both.exact.payoff, atol=1e-5)


def test_sorins_constants():
    rounds = np.array([4, 36, 100, 292, 1000])
    np.testing.assert_allclose(jl.bounds.restart_regret(rounds, 1) * 2 * rounds, [4, 20, 36, 84, 180], rtol=1e-6)
    ours = [
        jl.bounds.smooth_fictitious_play_regret(4, 3, 0.5),
        jl.bounds.internal_regret(600, 3),
        jl.bounds.internal_flow_regret(10, 3),
        jl.bounds.internal_regret_in_paper(10_000, 3),
        jl.bounds.sampling_margin(200, 0.01, 6),
        jl.bounds.bandit_regret(8, 3, 0.5, 0.25),
    ]
    expected = [
        (1.5 * np.log(3) + 2 / 3 + (1 + 1 / 2 + 1 / 3) / 4) / 4,
        np.sqrt(np.log(6) / 1200),
        np.log(6) / 10,
        4 * np.log(6) / np.log(1e4) + np.log(1e4) / 100,
        np.sqrt(np.log(600) / 400),
        (1 + 3 + np.log(3)) / 2,
    ]
    np.testing.assert_allclose(ours, expected, rtol=1e-5)
