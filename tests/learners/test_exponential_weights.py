"""Sorin's rules in discrete time, against values derived independently."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import Cautious, assert_matches, random_game

import jaxlearn as jl

ROWS = np.array([[1, 0, 0.5], [0, 1, 0.25], [0.25, 0.75, 1], [1, 0.5, 0]])
KEY = jax.random.key(0)


def test_the_named_rates(float64):
    run = jl.play(jl.Stream(ROWS), jl.Hedge.star(0.5))
    np.testing.assert_allclose(
        [*run.strategy[0], 4 * run.payoff[0]], [0.355051025722, 0.355051025722, 0.289897948557, 1.97370168043]
    )
    rates = [jl.Hedge.tuned(100, 3).rate, jl.Hedge.anytime(3).rate(100)]
    np.testing.assert_allclose(rates, np.sqrt(np.array([8, 4]) * np.log(3) / 100))


@pytest.mark.parametrize(
    ("potential", "rule"),
    [
        (jl.potentials.Exponential(0.5), reference.hedge(0.5)),
        (jl.potentials.Blackwell(), reference.regret_matching()),
        (lambda regrets: jnp.sum(jax.nn.softplus(regrets)), reference.potential(lambda r: 1 / (1 + np.exp(-r)))),
    ],
)
def test_potentials(potential, rule):
    assert_matches(jl.play(jl.Stream(ROWS), jl.Potential(potential)), reference.play_stream(ROWS, rule))


def test_a_high_power_does_not_overflow_and_a_falling_potential_fails():
    strategy = jl.Potential(jl.potentials.Polynomial(30.0)).strategy(jl.Sum.of(jnp.array([1e10, 0.9e10, -1.0])))
    np.testing.assert_allclose(strategy, np.array([1, 0.9**29, 0]) / (1 + 0.9**29), atol=1e-5)
    with pytest.raises(jl.RunFailed):
        jl.play(jl.Stream(ROWS), jl.Potential(lambda regrets: jnp.sum(regrets**2)))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: jl.Exp3(0.3), [0.376915097939, 0.308995055714, 0.314089846347]),
        (lambda: jl.Bandit(jl.Hedge(0.09), 0.3), [0.372866376187, 0.31151333382, 0.315620289993]),
    ],
)
def test_bandits_on_given_arms(make, expected, float64):
    player = jl.online(make(), 3)
    for row, arm in zip(ROWS, [0, 1, 2, 0], strict=True):
        player = player.update(row, action=arm)
    np.testing.assert_allclose(player.strategy, expected, atol=1e-11)


def test_the_inner_learner_sees_only_the_realized_payoff():
    rows, learner = 10 * np.random.default_rng(0).uniform(size=(40, 3)) - 5, jl.Bandit(Cautious(0.1), 0.2, (-5, 5))
    options = {"key": KEY, "record": range(41), "measures": {"arm": jl.measures.Action()}}
    run = jl.play(jl.Stream(rows), learner, **options)
    drawn, strategies = np.eye(3)[run.history.measures["arm"][0][1:]], run.history.strategy[0][:-1]
    np.testing.assert_allclose(
        run.state[0].inner, 0.99 ** np.arange(40)[::-1] @ (drawn * (rows + 5) / 10 / strategies), rtol=1e-5
    )
    scrambled = jl.play(jl.Stream(np.where(drawn, rows, -rows)), learner, **options)
    np.testing.assert_array_equal(scrambled.strategy, run.strategy)
    with pytest.raises(ValueError, match="shows only payoff vectors"):
        jl.play(jl.games.stag_hunt(), jl.Bandit(jl.FictitiousPlay(), 0.1), 1, key=KEY)


def test_payoffs_out_of_range_are_refused():
    game = jl.games.matching_pennies()
    for learner in (jl.Exp3(0.1), jl.Restarting(jl.Exp3(0.1))):
        with pytest.raises(ValueError, match=r"needs payoffs from 0 to 1, got some from -1 to 1: pass payoff_range"):
            jl.play(game, learner, 10, key=KEY)
    with pytest.raises(ValueError, match="needs payoffs from 0 to 1"):
        jl.online(jl.Exp3(0.1), 2).update([0, 2], action=0)
    learner = jl.Exp3(0.1, payoff_range=[[0, 1], [-1, 1]])
    assert jax.jit(lambda game: jl.play(game, learner, 10, key=KEY).ok)(game).tolist() == [False, True]


def test_the_tunings_and_a_bandits_start():
    definition, analysis, best = (jl.Exp3.tuned(1000, 3, tuning) for tuning in ("definition", "analysis", "best"))
    ours = [definition.exploration, definition.inner(3).rate, analysis.rate, best.exploration]
    np.testing.assert_allclose(ours, [0.1, 0.1 / 3, 0.01, np.sqrt(3 * np.log(3) / (np.e - 1) / 1000)], rtol=1e-6)
    np.testing.assert_allclose(jl.online(definition, 2, start=[0.95, 0.05]).strategy, [0.95, 0.05], atol=1e-6)
    with pytest.raises(ValueError, match=r"at least exploration / actions, 0\.05"):
        jl.online(definition, 2, start=[1, 0])
    with pytest.raises(ValueError, match="Cautious cannot honor start="):
        jl.online(jl.Restarting(Cautious(1.0)), 2, start=[1, 0])


def test_exp3_runs_a_million_rounds():
    run = jl.play(jl.Game([0.3, 1.0, 0.6]), jl.Exp3([0.03, 0.9]), 1_000_000, key=KEY)
    np.testing.assert_allclose(run.strategy[0], [[0.01, 0.98, 0.01], [0.3, 0.4, 0.3]], atol=1e-6)


def test_restarts_give_the_inner_learner_fresh_rounds_and_its_prior():
    outcomes = np.random.default_rng(0).integers(4, size=45)
    learner = jl.Restarting(jl.FictitiousPlay(jl.beliefs.Window(3), jl.responses.Logit(0.5)))
    run = jl.play(jl.Stream.from_outcomes(ROWS.T, outcomes), learner)
    rule = reference.restarting(
        lambda _: lambda seen, _: reference.softmax(2 * (seen[-3:] if len(seen) else ROWS).mean(0))
    )
    assert_matches(run, reference.play_stream(ROWS[outcomes], rule))


def test_internal_hedge(float64):
    run = jl.play(jl.Stream(ROWS), jl.InternalHedge(0.5), measures={"most": jl.measures.InternalRegret()})
    pairs = [
        [0, 0.07942543077, -0.109330393319],
        [0.058326050112, 0, -0.132647046974],
        [0.199696509594, 0.178597128936, 0],
    ]
    np.testing.assert_allclose(run.state[0].regrets.value, pairs, atol=1e-11)
    np.testing.assert_allclose(
        [*run.strategy[0], 4 * run.measures["most"][0]],
        [0.348768152845, 0.351428403733, 0.299803443422, 0.199696509594],
    )
    np.testing.assert_allclose(
        jl.online(jl.InternalHedge(0.5), 3, start=[0.7, 0, 0.3]).strategy, [0.7, 0, 0.3], atol=1e-12
    )


@pytest.mark.slow
@pytest.mark.parametrize("key", [None, KEY], ids=["expected", "sampled"])
def test_regrets_are_the_gaps_of_the_joint_play(key):
    games, realized = random_game((2, 3, 4), 5), key is not None
    measures = {
        "joint": jl.measures.JointPlay(),
        "internal": jl.measures.InternalRegret(realized),
        "external": jl.measures.Regret(realized),
    }
    found = jl.play(games, jl.Hedge(1.0), 30, key=key, measures=measures).measures
    np.testing.assert_allclose(
        jl.analysis.correlated_gap(games, found["joint"]), np.max(found["internal"], 0), atol=1e-6
    )
    np.testing.assert_allclose(
        jl.analysis.coarse_correlated_gap(games, found["joint"]), np.max(found["external"], 0).clip(0), atol=1e-6
    )
