"""Draws are independent, and depend only on the run's key, the round and the player."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import Cautious, Jittery, Reinforcer, assert_matches, member, random_game
from scipy import stats

import jaxlearn as jl
from jaxlearn.core.draws import pick

KEY = jax.random.key(0)
ACTIONS = {"actions": jl.measures.Action()}
LEARNER = jl.SmoothFictitiousPlay(0.3, 0.2)


def drawn(run):
    return np.stack(run.history.measures["actions"])


def record(game, learner=LEARNER, rounds=40, **options):
    return jl.play(game, learner, rounds, measures=ACTIONS, record=1, **options)


@pytest.fixture(scope="module")
def fixed_play():
    """Draws of three players who never learn, indexed by player, run and round."""
    keys = jax.random.split(KEY, 1000)
    return drawn(record(jl.Game(*np.zeros((3, 4, 4, 4))), jl.Hedge(0.0, [0.1, 0.2, 0.3, 0.4]), 600, key=keys))


def assert_independent(first, second):
    counts = np.bincount((4 * first + second).ravel(), minlength=16)
    chances = np.outer([0.1, 0.2, 0.3, 0.4], [0.1, 0.2, 0.3, 0.4]).ravel()
    assert stats.chisquare(counts, chances * counts.sum()).pvalue > 1e-4


def test_independent_across_players(fixed_play):
    for first, second in itertools.combinations(fixed_play, 2):
        assert_independent(first, second)
        assert_independent(first[:, 1:], second[:, :-1])
        assert_independent(first[:, :-1], second[:, 1:])


@pytest.mark.parametrize("lag", [1, 2, 64, 128])
@pytest.mark.parametrize("axis", [1, 2], ids=["runs", "rounds"])
def test_independent_across_runs_and_rounds(fixed_play, axis, lag):
    early = np.array([i for i in range(fixed_play.shape[axis] - lag) if i // lag % 2 == 0])
    assert_independent(fixed_play.take(early, axis), fixed_play.take(early + lag, axis))


@pytest.mark.slow
def test_the_same_however_a_run_is_made():
    games, keys = random_game((3, 4), 70), jax.random.split(KEY, 70)
    batched = drawn(record(games, key=KEY))
    np.testing.assert_array_equal(drawn(record(games, key=keys)), batched)
    np.testing.assert_array_equal(drawn(record(member(games, 66), key=keys[66])), batched[:, 66])
    np.testing.assert_array_equal(drawn(jax.vmap(lambda g, k: record(g, key=k))(games, keys)), batched)
    np.testing.assert_array_equal(drawn(record(games, rounds=27, resume=record(games, rounds=13, key=KEY))), batched)
    unrecorded = jl.play(games, LEARNER, 40, key=KEY, measures=ACTIONS)
    np.testing.assert_array_equal(unrecorded.measures["actions"], batched[..., -1])
    with jax.enable_x64(True):
        np.testing.assert_array_equal(drawn(record(games, key=KEY)), batched)


def test_one_key_is_split_over_the_batch_and_keys_broadcast():
    game, still = random_game((3, 4)), jl.Hedge(np.zeros((2, 3)))
    run = record(game, still, key=KEY)
    assert (run.key == jax.random.split(KEY, (2, 3))).all()
    shared = drawn(record(game, still, key=jax.random.split(KEY, (2, 1))))
    assert (shared[:, :, 0] == shared[:, :, 2]).all() and (shared[:, 0] != shared[:, 1]).any()


def test_old_style_keys_and_seed_zero():
    game = random_game((3, 4))
    zero = drawn(record(game, key=jax.random.key(0)))
    np.testing.assert_array_equal(drawn(record(game, key=jax.random.PRNGKey(0))), zero)
    assert (drawn(record(game, key=jax.random.key(1))) != zero).any()


def test_sample_false_keeps_expected_play():
    game = random_game((3, 4))
    assert_matches(jl.play(game, LEARNER, 20, key=KEY, sample=False), jl.play(game, LEARNER, 20), tolerance=0)


def test_learners_get_keys_of_their_own():
    class Noise(Cautious):
        def init(self, problem):
            return jax.random.uniform(problem.key, (problem.actions,)), problem.key

        def strategy(self, state):
            return jax.nn.softmax(state[0])

        def update(self, state, feedback):
            return jax.random.uniform(feedback.key, (2,)), feedback.key

    keys = jax.random.split(KEY, 20)
    run = jl.play(jl.games.stag_hunt(), Noise(1.0), 10, key=keys, sample=False, record=range(11))
    values = np.stack(run.history.strategy)[..., 0]
    assert len(np.unique(values)) > 0.99 * values.size
    assert run.state[0][1].shape == (20,) and run.state[0][1].dtype == KEY.dtype


@pytest.mark.parametrize(("learner", "missing"), [(Reinforcer(1.0), "feedback.action"), (Jittery(1.0), "feedback.key")])
def test_a_learner_that_needs_randomness_says_so(learner, missing):
    with pytest.raises(ValueError, match=f"{missing} was read.*key=jax.random.key"):
        jl.play(jl.games.stag_hunt(), learner, 5)


def test_an_impossible_action_is_never_picked():
    short_of_one = jnp.array([0, 0.3, 0, 0.6999, 0])
    uniforms = jnp.array([0, 0.2999, 0.3001, 1 - 2.0**-24])
    assert jax.vmap(pick, (None, 0))(short_of_one, uniforms).tolist() == [1, 1, 3, 3]
