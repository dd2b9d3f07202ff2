"""Players, batches and layouts."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import Cautious, assert_matches, assert_trees_close, member, random_game

import jaxlearn as jl
from jaxlearn.engine import spans

MIXED_RULES = [reference.hedge(0.5), reference.smooth_fictitious_play(0.2, 0.3), reference.regret_matching()]
ACTIONS = {"actions": jl.measures.Action()}


@pytest.mark.parametrize("order", ["simultaneous", "alternating"])
@pytest.mark.parametrize("key", [None, jax.random.key(0)], ids=["expected", "sampled"])
def test_three_unlike_players(key, order, float64):
    games, alternating = random_game((2, 4, 3), 20), order == "alternating"
    learners = [jl.Hedge(0.5), jl.SmoothFictitiousPlay(0.2, 0.3), jl.RegretMatching()]
    run = jl.play(games, learners, 16, key=key, order=order, record=1, measures=None if key is None else ACTIONS)
    for index in (0, 19):
        actions = None if key is None else [own[index] for own in run.history.measures["actions"]]
        expected = reference.play_game(member(games, index).payoffs, MIXED_RULES, 15, actions, alternating)
        assert_matches(run.history, expected, (index, 14), tolerance=1e-12)


@pytest.mark.parametrize(
    ("actions", "batch"),
    [
        ((4,), 1),
        ((2, 2, 2, 2, 2), 9),
        ((3, 2), 131),
        ((2, 3), 1031),
        ((32, 32), 70),
        ((33, 40), 70),
        ((70, 67), 3),
        ((7, 6, 2), 30),
    ],
    ids=str,
)
@pytest.mark.parametrize("key", [None, jax.random.key(0)], ids=["expected", "sampled"])
def test_every_layout(actions, batch, key):
    games = random_game(actions, batch)
    run = jl.play(games, jl.Hedge(2.0), 4, key=key, record=1, measures=None if key is None else ACTIONS)
    for index in {batch // 2, batch - 1}:
        drawn = None if key is None else [own[index] for own in run.history.measures["actions"]]
        rules = [reference.hedge(2.0)] * len(actions)
        assert_matches(run, reference.play_game(member(games, index).payoffs, rules, 4, drawn), index)


def test_one_large_game_shared_by_many_runs():
    game, rates = random_game((70, 50)), np.linspace(1, 3, 100)
    expected = reference.play_game(game.payoffs, [reference.hedge(3.0)] * 2, 4)
    assert_matches(jl.play(game, jl.Hedge(rates), 4), expected, 99)


def test_batch_axes_broadcast():
    games, rates = random_game((2, 3), (4, 1, 1)), np.array([0.1, 0.5, 1.0, 2.0, 3.0])
    starts = np.array([[[0.9, 0.1]], [[0.3, 0.7]]])
    run = jl.play(games, jl.Hedge(rates), 10, start=[starts, None])
    assert run.ok.shape == (4, 2, 5)
    for g, s, r in [(0, 0, 0), (1, 0, 4), (2, 1, 1), (3, 1, 4)]:
        rules = [reference.hedge(rates[r], starts[s, 0]), reference.hedge(rates[r])]
        assert_matches(run, reference.play_game(member(games, (g, 0, 0)).payoffs, rules, 10), (g, s, r))


def test_broadcasting_does_not_copy_the_games():
    games, rates = random_game((20, 20), (64, 1)), jnp.linspace(0, 1, 512)
    compiled = jax.jit(lambda g, r: jl.play(g, jl.Hedge(r), 10).regret).lower(games, rates).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 512 * games.payoffs[0].nbytes


def test_a_users_own_learner():
    def rule(seen, played):
        return reference.softmax(0.4 * 0.99 ** np.arange(len(seen))[::-1] @ seen)

    games = random_game((3, 3), 64)
    assert_matches(jl.play(games, Cautious(0.4), 30), reference.play_game(member(games, 5).payoffs, [rule] * 2, 30), 5)


def test_zero_rounds_give_a_start_with_means_of_zero():
    run = jl.play(random_game((2, 4)), jl.Hedge(1.0), 0)
    assert run.round == 0 and run.ok and run.history is None
    zeros = {"average": [np.zeros(2), np.zeros(4)], "payoff": [0, 0], "regret": [0, 0]}
    assert_matches(run, reference.SimpleNamespace(strategy=[[0.5] * 2, [0.25] * 4], **zeros))


def test_new_values_compile_nothing(compilations):
    def call(game, temperature, seed, rounds):
        key = jax.random.split(jax.random.key(seed), 37)
        return jl.play(game, jl.SmoothFictitiousPlay(temperature, 0.1), rounds, key=key, start=[[0.5, 0.5], None])

    with compilations() as first:
        call(jl.games.matching_pennies(), 0.1, 0, 10)
    games = [jl.games.stag_hunt(), jl.Game(np.eye(2), [[1, 2], [3, 4]])]
    temperatures = [1, np.float64(0.3), jnp.asarray(2.0), np.int32(3)]
    with compilations() as later:
        for game, temperature in zip(games * 2, temperatures, strict=True):
            call(game, temperature, 1, 200)
    assert first and not later


def test_memory_does_not_grow_with_rounds():
    def scratch(rounds):
        play = jax.jit(lambda g, key: jl.play(g, jl.Hedge(0.1), rounds, key=key).regret)
        return play.lower(random_game((3, 3), 64), jax.random.key(0)).compile().memory_analysis().temp_size_in_bytes

    assert scratch(1_000_000_000) == scratch(1000)


@pytest.mark.parametrize("verb", [jl.play, pytest.param(jl.flow, marks=pytest.mark.slow)])
def test_how_the_work_is_cut_up_changes_nothing(verb, monkeypatch):
    def call(progress):
        options = {"key": jax.random.key(0), "record": [0, 3, 3, 700, 1000], "progress": progress}
        return verb(random_game((3, 3), 300), jl.Hedge(0.5), 1000, **options)

    # A progress bar over so few runs makes the call go in spans.
    whole, in_spans = call(progress=False), call(progress=True)
    assert_trees_close(in_spans, whole, tolerance=0)
    monkeypatch.setattr(spans, "_SPAN_SECONDS", 0)
    monkeypatch.setattr(spans, "_SPAN_HISTORY_BYTES", 0)
    assert_trees_close(call(progress=True), whole, tolerance=0)


def test_inputs_and_settings_are_left_alone():
    payoffs, settings = np.float32([[1, 0], [0, 2]]), dict(jax.config.values)
    game = jl.Game(payoffs, payoffs)
    jl.play(game, jl.Hedge(1.0), 10)
    assert payoffs.tolist() == [[1, 0], [0, 2]] and jax.config.values == settings
    payoffs[0, 0] = 9
    assert game.payoffs[0][0, 0] == 1


def test_objects_follow_the_precision_of_the_call():
    game, learner = jl.games.stag_hunt(), jl.Hedge(0.5)
    with jax.enable_x64(True):
        wide, wide_game = jl.play(game, learner, 10), jl.games.stag_hunt()
    narrow = jl.play(wide_game, learner, 10, resume=wide)
    assert (wide.strategy[0].dtype, narrow.strategy[0].dtype) == (np.float64, np.float32)
    assert_matches(narrow, jl.play(game, learner, 20))


def test_a_failed_run_raises_but_loses_nothing():
    class Explosive(Cautious):
        def update(self, state, feedback):
            return self.rate * state + feedback.payoffs

    game, learner = jl.games.stag_hunt(), Explosive([0.5, 10.0, 0.9])
    with pytest.raises(jl.RunFailed, match=r"1 of 3 runs, first at index \[1\], went non-finite") as raised:
        jl.play(game, learner, 100)
    assert raised.value.run.ok.tolist() == [True, False, True]
    assert "failed: 1" in repr(raised.value.run)
    assert jax.jit(lambda: jl.play(game, learner, 100).ok)().tolist() == [True, False, True]


def test_a_strategy_that_is_no_distribution_raises():
    class Unnormalized(Cautious):
        def strategy(self, state):
            return jnp.ones_like(state)

    with pytest.raises(jl.RunFailed, match=r"left the simplex: player 0 played \[1. 1.\]"):
        jl.play(jl.games.stag_hunt(), Unnormalized(1.0), 5)


def test_progress_shows_only_when_wanted(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    jl.play(jl.games.stag_hunt(), jl.Hedge(1.0), 10)
    assert capsys.readouterr() == ("", "")
    jl.play(jl.games.stag_hunt(), jl.Hedge(1.0), 10, progress=True)
    out, err = capsys.readouterr()
    assert not out and "Playing" in err and "100%" in err


def test_a_rule_can_print_while_it_is_debugged():
    rounds = []

    class Talkative(Cautious):
        def update(self, state, feedback):
            jax.debug.callback(lambda round: rounds.append(int(round)), feedback.round)
            return state

    def call():
        return jl.play(jl.Stream(np.eye(3)), Talkative(1.0))

    jax.block_until_ready([call(), jax.jit(call)()])
    jax.effects_barrier()
    assert sorted(rounds) == [1, 1, 2, 2, 3, 3]


def test_nothing_keeps_the_inputs_alive():
    game = random_game((3, 3), 64)
    payoffs = weakref.ref(game.payoffs[0])
    jl.play(game, jl.Hedge(0.5), 10)
    with jax.checking_leaks():
        jax.eval_shape(lambda game: jl.play(game, jl.Hedge(0.5), 10), game)
    del game
    gc.collect()
    assert payoffs() is None
