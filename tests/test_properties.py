"""What must hold of every learner, in every environment and under both verbs, on seeded random cases."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from reference import FIELDS, assert_matches

import jaxlearn as jl
from jaxlearn.core import fields

pytestmark = pytest.mark.slow

KEY, RUNS, ROUNDS = jax.random.key(0), 24, 12
believer = jl.beliefs.Recursive(0.2)

# Each maker takes the unit of payoff, and gives the learner that plays the same in that unit.
LEARNERS = {
    "AdaHedge": lambda unit: jl.AdaHedge(),
    "AdaptivePlay": lambda unit: jl.AdaptivePlay(jl.beliefs.Window(4), 2, 0.2),
    "Bandit": lambda unit: jl.Bandit(jl.Hedge(0.1), 0.2, (-8 * unit, 8 * unit)),
    "BestResponseDynamics": lambda unit: jl.BestResponseDynamics(0.3, 0.1),
    "Delayed": lambda unit: jl.Delayed(jl.Hedge(0.5 / unit), 2),
    "DiscountedRegretMatching": lambda unit: jl.DiscountedRegretMatching(1.5, 0.5),
    "Exp3": lambda unit: jl.Exp3(0.2, 0.1, (-8 * unit, 8 * unit)),
    "ExperienceWeighted": lambda unit: jl.ExperienceWeighted(0.9, 0.6, 0.3, 2 / unit, 0.5),
    "FictitiousPlay": lambda unit: jl.FictitiousPlay(believer, jl.responses.Logit(0.3 * unit)),
    "FixedShare": lambda unit: jl.FixedShare(0.5 / unit, 0.1),
    "GradientAscent": lambda unit: jl.GradientAscent(0.3 / unit, 0.5),
    "Hedge": lambda unit: jl.Hedge(jl.schedules.Power(1 / unit, -0.5), optimism=0.5),
    "InternalHedge": lambda unit: jl.InternalHedge(0.5 / unit),
    "LogitDynamics": lambda unit: jl.LogitDynamics(0.3 * unit, 0.4, 0.1),
    "MLpol": lambda unit: jl.MLpol(),
    "Noisy": lambda unit: jl.Noisy(jl.Hedge(0.5 / unit), 0.3 * unit),
    "Potential": lambda unit: jl.Potential(jl.potentials.Polynomial(3.0, 0.1 * unit)),
    "PredictiveRegretMatching": lambda unit: jl.PredictiveRegretMatching(),
    "RegretMatching": lambda unit: jl.RegretMatching(),
    "Restarting": lambda unit: jl.Restarting(jl.Hedge(0.5 / unit)),
    "SmoothFictitiousPlay": lambda unit: jl.SmoothFictitiousPlay(0.3 * unit, 0.2),
    "StickyPlay": lambda unit: jl.StickyPlay(jl.beliefs.LimitedMemory(4, 0.5), 0.3 * unit, 0.3),
    "SwapRegret": lambda unit: jl.SwapRegret(jl.Hedge(0.5 / unit)),
}
# Their draws go by the order of the actions or outcomes, so only their law is unchanged by a relabeling.
ORDERED = {"Bandit", "Exp3", "Noisy", "StickyPlay"}
# They learn from the level of their own payoff.
LEVELED = {"Bandit", "Exp3", "ExperienceWeighted"}
FLOWING = ["FictitiousPlay", "InternalHedge", "LogitDynamics", "Potential", "SmoothFictitiousPlay", "SwapRegret"]


def test_every_built_in_learner_is_listed():
    assert sorted(LEARNERS) == jl.learners.__all__


def check_properties(name, verb, tolerance):
    generator = np.random.default_rng(list(name.encode()))
    payoffs, make = generator.uniform(-1, 1, (2, RUNS, 3, 4)), LEARNERS[name]
    keys = {"key": jax.random.split(KEY, RUNS), "sample": name in ("Bandit", "Exp3")} if verb is jl.play else {}

    def run(payoffs=payoffs, learner=None, rounds=ROUNDS, **options):
        return verb(jl.Game(*payoffs), learner or make(1.0), rounds, **keys | options)

    def assert_changes(other, change):
        for field in FIELDS:
            for player, own in enumerate(getattr(whole, field)):
                expected = change(field, player, np.asarray(own))
                np.testing.assert_allclose(
                    getattr(other, field)[player], expected, atol=tolerance * max(abs(expected).max(), 1), err_msg=field
                )

    whole = run()
    for strategy in (*whole.strategy, *whole.average):
        assert strategy.min() >= 0 and abs(strategy.sum(-1) - 1).max() < 1e-9
    assert_matches(run(rounds=7, resume=run(rounds=5)), whole, tolerance=tolerance)
    assert_matches(whole, run(payoffs[:, 5], **({"key": keys["key"][5]} if keys else {})), 5, tolerance)
    for unit in (2.0**-30, 2.0**30):
        scaled = run(unit * payoffs, make(unit))
        scaled = dataclasses.replace(
            scaled, **{own: [part / unit for part in getattr(scaled, own)] for own in ("payoff", "regret")}
        )
        assert_changes(scaled, lambda field, player, own: own)
    if name not in LEVELED:
        assert_changes(run(payoffs + 5), lambda field, player, own: own + 5 * (field == "payoff"))
    if name not in ORDERED:
        orders = [[2, 0, 1], [3, 1, 0, 2]]
        relabeled = run(payoffs[:, :, orders[0]][..., orders[1]])
        assert_changes(relabeled, lambda field, player, own: own[:, orders[player]] if own.ndim > 1 else own)

    leaves, structure = jax.tree.flatten(make(1.0))
    for index, leaf in enumerate(fields.declared_leaves(make(1.0))):
        changed = leaf.value + 1 if leaf.value.dtype.kind == "i" else 0.5 * leaf.value
        other = run(learner=structure.unflatten([*leaves[:index], changed, *leaves[index + 1 :]]))
        assert abs(other.average[0] - whole.average[0]).max() > 1e-4, f"{leaf.path} has no effect"


@pytest.mark.parametrize("name", LEARNERS)
def test_a_learner_in_rounds(name, float64):
    check_properties(name, jl.play, 1e-9)


@pytest.mark.parametrize("name", FLOWING)
def test_a_learner_in_continuous_time(name, float64):
    check_properties(name, functools.partial(jl.flow, rtol=1e-10, atol=1e-11), 2e-6)


RING = [(i, (i + 1) % 5) for i in range(5)]
ENVIRONMENTS = {
    "Congestion": lambda table: jl.Congestion([[1, 0, 1], [0, 1, 1], [1, 1, 0]], table / 9, 4),
    "Game": lambda table: jl.Game(*(table[..., None] * (np.arange(2) - shift) for shift in (0.3, 0.6, 2))),
    "Network": lambda table: jl.Network(RING, table),
    "Polymatrix": lambda table: jl.Polymatrix(RING, np.stack([table] * 5, -3), np.stack([-table] * 5, -3)),
    "Population": jl.Population,
    "PunishLast": jl.adversaries.PunishLast,
    "PunishLikeliest": jl.adversaries.PunishLikeliest,
    "Rematched": lambda table: jl.Rematched(jl.Game.symmetric(table), 6),
}


@pytest.mark.parametrize("name", ENVIRONMENTS)
@pytest.mark.parametrize("order", ["simultaneous", "alternating"])
def test_an_environment_in_sampled_play(name, order, float64):
    tables, keys = np.random.default_rng(list(name.encode())).normal(size=(RUNS, 3, 3)), jax.random.split(KEY, RUNS)
    make, learner = ENVIRONMENTS[name], jl.Hedge(0.5)
    whole = jl.play(make(tables), learner, 70, key=keys, order=order, record=[30])
    first = jl.play(make(tables), learner, 30, key=keys, order=order)
    assert_matches(jl.play(make(tables), learner, 40, resume=first), whole, tolerance=1e-9)
    assert_matches(whole.history, first, (slice(None), 0), 1e-9)
    assert_matches(whole, jl.play(make(tables[7]), learner, 70, key=keys[7], order=order), 7, 1e-9)
    doubled = jl.play(make(2 * tables), jl.Hedge(0.25), 70, key=keys, order=order)
    np.testing.assert_allclose(doubled.regret[0], 2 * whole.regret[0], atol=1e-9)


@pytest.mark.parametrize(
    ("verb", "option"),
    [
        *((jl.play, option) for option in [{"key": KEY}, {"order": "alternating"}, {"start": [[0.9, 0.1], None]}]),
        *((jl.flow, option) for option in [{"key": KEY}, {"step": 2.5}, {"rtol": 0.1, "atol": 0.1}]),
    ],
)
def test_an_option_of_a_verb_has_an_effect(verb, option):
    plain, other = (verb(jl.games.chicken(), jl.Hedge(0.5), 5, **own).average[1] for own in ({}, option))
    assert abs(plain - other).max() > 1e-4


@pytest.mark.parametrize(
    "pair",
    [
        (jl.RegretMatching(), jl.RegretMatching(plus=True)),
        (jl.PredictiveRegretMatching(), jl.PredictiveRegretMatching(plus=False)),
        (jl.Delayed(jl.Hedge(1.0), 1), jl.Delayed(jl.Hedge(1.0), 2)),
        (jl.BestResponseDynamics(), jl.BestResponseDynamics(ties="lowest")),
        (jl.BestResponseDynamics(), jl.BestResponseDynamics(ties="uniform")),
    ],
    ids=str,
)
def test_an_option_that_is_compiled_in_has_an_effect(pair):
    stream = jl.Stream(np.random.default_rng(0).integers(2, size=(30, 3)))
    first, second = (jl.play(stream, own).average[0] for own in pair)
    assert abs(first - second).max() > 1e-4
