import jax
import numpy as np
import pytest
import reference
from reference import Jittery, Reinforcer

import jaxlearn as jl

ROWS = np.random.default_rng(0).uniform(size=(12, 2, 3))


def test_steps_like_the_definition(compilations):
    player = jl.online(jl.SmoothFictitiousPlay([[0.1], [0.5], [1.0]]), actions=3, batch=2).update(ROWS[0])
    with compilations() as seen:
        for payoffs in ROWS[1:]:
            player = player.update(payoffs)
    assert not seen and player.round == 12 and player.strategy.shape == (3, 2, 3)
    expected = reference.play_stream(ROWS[:, 1], reference.smooth_fictitious_play(0.5))
    np.testing.assert_allclose(player.strategy[1, 1], expected.strategy[0], atol=1e-6)


def test_is_a_differentiable_scan_carry(float64):
    def last(rate):
        player = jl.online(jl.Hedge(rate), 3, start=[0.5, 0.25, 0.25])
        return jax.lax.scan(lambda player, row: (player.update(row), None), player, ROWS[:, 0])[0].strategy[0]

    totals = ROWS[:, 0].sum(0)
    p = reference.softmax(0.3 * totals + np.log([0.5, 0.25, 0.25]))
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(last))(0.3), [p[0], p[0] * (totals[0] - p @ totals)])


def test_passes_on_actions_and_keys():
    player = jl.online(Reinforcer(1.0), 3, batch=2).update([1.0, 2.0, 3.0], action=[2, 0])
    assert player.state.tolist() == [[0, 0, 3], [1, 0, 0]]
    key = jax.random.key(0)
    noise = jl.online(Jittery(1.0), 3, batch=2).update(np.zeros(3), key=key).state
    np.testing.assert_allclose(noise[1], jax.random.normal(jax.random.split(key)[1], (3,)), atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2],), r"shape \(\*batch, 3\), got \(2,\)"),
        (([1, np.nan, 0],), "payoffs must be finite"),
        ((ROWS[0], 0), r"batch shape \(\), but the update has \(2,\)"),
        (([1, 2, 3], 3), "action must be from 0 to 2, got 3"),
        (([1, 2, 3],), "feedback.action was read"),
    ],
)
def test_bad_updates(arguments, message):
    with pytest.raises(ValueError, match=message):
        jl.online(Reinforcer(1.0), 3).update(*arguments)


def test_a_belief_learner_takes_outcomes():
    utility, learner = ROWS[0], jl.FictitiousPlay(jl.beliefs.Recursive(0.5), jl.responses.Logit(0.2))
    player = jl.online(learner, 2, utility=utility).update(outcome=2).update(outcome=0)
    belief = np.array([0.5, 0, 0.25]) + 0.25 / 3
    np.testing.assert_allclose(player.strategy, reference.softmax(utility @ belief / 0.2), atol=1e-6)
    with pytest.raises(ValueError, match="give utility= and outcome="):
        jl.online(learner, 2)
