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
    learner, measures = (
        jl.FictitiousPlay(Recursive(recency, prior), Logit(temperature)),
        {"c": jl.measures.WeightedRegret(recency)},
    )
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
