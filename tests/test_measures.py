import jax
import jax.numpy as jnp
import numpy as np
import reference
from reference import random_game

import jaxlearn as jl

GAME, RULES = random_game((2, 3)), [reference.hedge(0.5)] * 2


def test_sampled_measures_count_the_draws():
    measures = {
        "regret": jl.measures.Regret(realized=True),
        "payoff": jl.measures.Payoff(realized=True),
        "joint": jl.measures.JointPlay(),
        "action": jl.measures.Action(),
    }
    run = jl.play(GAME, jl.Hedge(0.5), 100, key=jax.random.key(0), measures=measures, record=range(101))
    assert [own[0] for own in run.history.measures["action"]] == [-1, -1]
    rows, columns = (np.asarray(own[1:]) for own in run.history.measures["action"])
    counts = np.zeros((2, 3))
    np.add.at(counts, (rows, columns), 1)
    np.testing.assert_allclose(run.measures["joint"], counts / 100, atol=1e-6)
    a, b = map(np.asarray, GAME.payoffs)
    earned = np.array([a[rows, columns].mean(), b[rows, columns].mean()])
    np.testing.assert_allclose(run.measures["payoff"], earned, atol=1e-6)
    best = [a[:, columns].mean(1).max(), b[rows].mean(0).max()]
    np.testing.assert_allclose(run.measures["regret"], best - earned, atol=1e-6)


def test_joint_play_in_expectation():
    p, q = reference.play_game(GAME.payoffs, RULES, 40).played
    run = jl.play(GAME, jl.Hedge(0.5), 40, measures={"joint": jl.measures.JointPlay()})
    np.testing.assert_allclose(run.measures["joint"], p.T @ q / 40, atol=1e-6)


def test_a_users_own_measures_with_a_batched_field():
    class FirstPassage(jl.Measure):
        level: jax.Array = jl.field(domain="unit")

        def init(self, example):
            return -1

        def update(self, state, round):
            return jnp.where((state < 0) & (round.moves.strategies[0][1] > self.level), round.moves.round, state)

    class Spread(jl.measures.Mean):
        def value(self, round):
            return {"table": jnp.ptp(round.environment.payoffs[0]), "lead": round.states[0].scores.value.max() < 9}

    run = jl.play(jl.Game([0, 2]), jl.Hedge(0.05), 30, measures={"when": FirstPassage([0.6, 0.9, 0.99]), "x": Spread()})
    # Round t plays the better action with log-odds 0.1 (t - 1): past log 1.5 at t = 6, and past log 9 at t = 23.
    assert run.measures["when"].tolist() == [6, 23, -1]
    assert jax.tree.map(lambda x: x.tolist(), run.measures["x"]) == {"table": [2] * 3, "lead": [1] * 3}
