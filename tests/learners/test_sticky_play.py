"""Absorption against Markov chains that were solved exactly."""

import jax
import numpy as np
import pytest
from reference import assert_trees_close

import jaxlearn as jl
from jaxlearn.beliefs import LimitedMemory

RUNS = 100_000
KEYS = jax.random.split(jax.random.key(0), RUNS)
END = {"end": jl.measures.Absorption()}
COORDINATION, STAG = [[1, 0], [0, 1]], [[1, 0], [0.75, 0.75]]

# Payoffs, M, k, p, temperature, slack, each player's first counts, the mean time, and the chance of (0, 0).
CHAINS = [
    (COORDINATION, 2, 2, 0.5, 0.25, 0.05, (1, 1), (1, 1), 32 / 7, 0.5),
    (COORDINATION, 2, 2, 0.5, 0.25, 0.05, (2, 0), (0, 2), 32 / 7, 0.5),
    (COORDINATION, 2, 2, 0.5, 0.25, 0.05, (2, 0), (1, 1), 26 / 7, 0.75),
    (STAG, 4, 4, 0.5, 0.1, 0.1, (2, 2), (2, 2), 3.89157364988, 0.008041443144),
    (STAG, 4, 2, 1.0, 0.1, 0.1, (2, 2), (2, 2), 3.96400591536, 0.001928916209),
    (STAG, 4, 4, 0.5, 0.1, 0.05, (2, 2), (2, 2), 3.99307546057, 0),
    (COORDINATION, 20, 20, 0.1, 0.1, 0.1, (10, 10), (10, 10), 38.1228498966, 0.5),
]


def absorbed(run):
    return run.measures["end"].absorbed


def assert_chain(end, time, share):
    assert end.absorbed.all() and (end.profile == end.profile[:, :1]).all()
    times = np.asarray(end.round, float)
    assert abs(times.mean() - time) < 4 * times.std() / np.sqrt(len(times))
    assert abs(np.mean(np.asarray(end.profile[:, 0]) == 0) - share) <= 4 * np.sqrt(share * (1 - share) / len(times))


@pytest.mark.slow
def test_two_player_chains():
    payoffs, size, candidates, discard, temperature, slack, *priors, _, _ = (
        np.array(column)[:, None] for column in zip(*CHAINS, strict=True)
    )
    learners = [jl.StickyPlay(LimitedMemory(size, discard, candidates, own), temperature, slack) for own in priors]
    end = jl.play(jl.Game.symmetric(payoffs), learners, 192, key=KEYS[:40_000], measures=END).measures["end"]
    for index, (*_, time, share) in enumerate(CHAINS):
        assert_chain(jax.tree.map(lambda array, index=index: array[index], end), time, share)


@pytest.mark.slow
def test_three_player_unanimity():
    table = np.zeros((2, 2, 2))
    table[0, 0, 0] = table[1, 1, 1] = 1
    learner = jl.StickyPlay(LimitedMemory(2, 0.5, prior=[1, 0, 0, 1]), 0.25, 0.05)
    assert_chain(
        jl.play(jl.Game(*[table] * 3), learner, 150, key=KEYS, measures=END).measures["end"], 8.35640729197, 0.5
    )


@pytest.mark.slow
def test_the_trap_game():
    row = np.array([[0.5, -0.5, 0], [-0.5, 0.5, 0], [-1, -1, 1]])
    column = row * np.array([[-1, -1, 1], [-1, -1, 1], [1, 1, 1]])
    learner = jl.StickyPlay(LimitedMemory(4, 0.5, prior=[2, 2, 0]), 0.25, 0.1)
    run = jl.play_until(absorbed, jl.Game(row, column.T), learner, 10**6, key=KEYS[:2000], measures=END)
    end = run.measures["end"]
    assert (end.profile == 2).all() and end.round.max() <= run.round <= 1.25 * end.round.max() + 64
    assert float(end.round.mean()) == pytest.approx(1973, rel=4 / np.sqrt(2000))


@pytest.mark.slow
def test_being_stuck_is_not_being_absorbed():
    learner = jl.StickyPlay(LimitedMemory(4, 0.5), 0.1, 0.1)
    games = jl.Game(np.eye(2), np.stack([np.eye(2), np.eye(2), 1 - np.eye(2)]))
    start = [[[0, 1], [1, 0], [1, 0]], [0, 1]]
    first = jl.play(games, learner, 0, key=KEYS[0], start=start, measures=END)
    assert np.all([state.stuck for state in first.state])
    end = first.measures["end"]
    assert (end.absorbed.tolist(), end.round.tolist()) == ([True, False, False], [0, -1, -1])
    assert end.profile.tolist() == [[1, 1], [-1, -1], [-1, -1]]
    later = jl.play(games, learner, 20_000, key=KEYS[0], start=start, measures=END)
    assert absorbed(later).tolist() == [True, True, False] and later.average[0][0].tolist() == [0, 1]


def test_parameters_from_the_theorem(float64):
    for epsilon, temperature, recency, size in [
        (0.5, 0.144269504089, 7.21347520444e-3, 200),
        (0.1, 0.0288539008178, 2.88539008178e-4, 5000),
        (0.01, 0.00288539008178, 2.88539008178e-6, 500_000),
    ]:
        learner = jl.StickyPlay.from_theorem(epsilon, 0.5, 1.0, actions=2, outcomes=2)
        ours = [learner.temperature, learner.memory.discard, learner.memory.size, learner.slack]
        np.testing.assert_allclose(ours, [temperature, recency, size, epsilon / 10], rtol=1e-10)
        bound = jl.bounds.memory_regret(
            10**9, [[1, -1], [-1, 1]], learner.temperature, learner.memory, learner.slack, True
        )
        assert 0.8 * epsilon < bound <= epsilon


def test_an_equilibrium_that_is_just_strict_enough_absorbs():
    for psi in (0.01, 0.03, 0.1):
        learner = jl.StickyPlay.from_theorem(1.0, psi, 2.0, actions=3, outcomes=3)
        run = jl.play(jl.Population(2 * psi * np.eye(3)), learner, 0, key=KEYS[0], start=[[0, 1, 0]], measures=END)
        assert absorbed(run)


def test_stopping_early_gives_a_shorter_play_also_under_jit():
    def until(level):
        return jl.play_until(lambda run: run.strategy[0][1] > level, jl.Game([0.0, 1.0]), jl.Hedge(0.003), 2010)

    # The log-odds pass log 9 after 733 rounds, and never reach log 999.
    for level, rounds in [(0.9, 26 + 64 * 12), (0.999, 2010)]:
        expected = jl.play(jl.Game([0.0, 1.0]), jl.Hedge(0.003), rounds)
        for run in (until(level), jax.jit(lambda level: until(level + 0.0))(level)):
            assert_trees_close(
                (run.round, run.strategy, run.regret), (expected.round, expected.strategy, expected.regret)
            )


CASES = {
    "size must be at least 2": lambda: jl.StickyPlay(LimitedMemory([5, 1], 0.5), 0.1, 0.1),
    "discard=1 needs fewer candidates": lambda: jl.StickyPlay(LimitedMemory(5, 1.0), 0.1, 0.1),
    "Cournot": lambda: jl.StickyPlay(LimitedMemory(5, 1.0, [4, 5]), 0.1, 0.1),
    r"slack must be in \(0, 0.5\)": lambda: jl.StickyPlay(LimitedMemory(5, 0.5), 0.1, 0.5),
    "memory must be a jl.beliefs.LimitedMemory, got int": lambda: jl.StickyPlay(5, 0.1, 0.1),
    "need a memory of .* raise epsilon": lambda: jl.StickyPlay.from_theorem(1e-6, 0.5, 1, actions=2, outcomes=2),
    "every player to use StickyPlay": lambda: jl.play(jl.games.chicken(), jl.Hedge(1), 1, measures=END),
    "cannot take a Stream": lambda: jl.play_until(absorbed, jl.Stream(np.eye(2)), jl.Hedge(1), 2),
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input(message):
    with pytest.raises((TypeError, ValueError), match=message):
        CASES[message]()
