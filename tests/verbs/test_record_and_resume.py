import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import FIELDS, assert_matches, assert_trees_close, random_game

import jaxlearn as jl

GAME, LEARNER, KEY = (random_game((2, 3)), jl.Hedge(jl.schedules.Power(1.0, -0.5), optimism=1.0), jax.random.key(0))
MEASURES = {"joint": jl.measures.JointPlay()}


@pytest.mark.parametrize(
    ("record", "rounds"), [(50, [50, 100]), ([0, 1, 65, 130], [0, 1, 65, 130]), (200, []), ([], [])], ids=str
)
def test_each_entry_is_what_a_shorter_run_returns(record, rounds):
    games = random_game((2, 3), 10)
    run = jl.play(games, LEARNER, 130, key=KEY, record=record, measures=MEASURES)
    assert run.history.round.tolist() == rounds and run.history.average[1].shape == (10, len(rounds), 3)
    for entry, stop in enumerate(rounds):
        short = jl.play(games, LEARNER, stop, key=KEY, measures=MEASURES)
        assert_matches(run.history, short, np.s_[:, entry])
        np.testing.assert_allclose(run.history.measures["joint"][:, entry], short.measures["joint"], atol=1e-6)
    assert_matches(run, jl.play(games, LEARNER, 130, key=KEY, measures=MEASURES))


def test_a_history_longer_than_one_span():
    rates = np.linspace(0, 1e-3, 2000)
    history = jl.play(jl.Game([0.0, 1.0]), jl.Hedge(rates), 1500, record=1).history
    exact = 1 / (1 + np.exp(rates[:, None] * np.arange(1, 1501)[None]))
    np.testing.assert_allclose(history.strategy[0][..., 0], exact, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"key": KEY}, {"key": KEY, "sample": False, "order": "alternating", "start": [[0.9, 0.1], None]}]
)
def test_resuming_gives_one_longer_call(options):
    whole = jl.play(GAME, LEARNER, 100, measures=MEASURES, record=7, **options)
    first = jl.play(GAME, LEARNER, 30, measures=MEASURES, record=7, **options)
    resumed = jl.play(GAME, LEARNER, 70, record=7, resume=first)
    for field in (*FIELDS, "measures", "history", "round"):
        assert_trees_close(getattr(resumed, field), getattr(whole, field))
    assert_trees_close(resumed.state, whole.state, tolerance=0)


def test_a_history_survives_an_unrecorded_resume():
    first = jl.play(GAME, LEARNER, 30, record=10)
    assert_trees_close(jl.play(GAME, LEARNER, 5, resume=first).history, first.history, tolerance=0)


def test_a_stream_resumes_with_its_new_rows():
    rows = np.random.default_rng(0).uniform(size=(20, 3))
    first = jl.play(jl.Stream(rows), jl.SmoothFictitiousPlay(0.1), 8)
    run = jl.play(jl.Stream(rows[8:]), jl.SmoothFictitiousPlay(0.1), resume=first)
    assert run.round == 20
    assert_matches(run, reference.play_stream(rows, reference.smooth_fictitious_play(0.1)))


def test_one_run_can_branch_into_many_futures():
    first = jl.play(GAME, LEARNER, 30, key=KEY)
    futures = jl.play(GAME, LEARNER, 30, resume=first, key=jnp.stack([KEY, jax.random.key(1)]))
    assert_matches(futures, jl.play(GAME, LEARNER, 60, key=KEY), 0)
    assert futures.payoff[0][0] != futures.payoff[0][1]


def test_a_run_is_a_scan_carry():
    games = random_game((2, 3), 10)

    def resume(run, _):
        return jl.play(games, LEARNER, 10, resume=run), run.round

    run, rounds = jax.lax.scan(resume, jl.play(games, LEARNER, 0, key=KEY, measures=MEASURES), length=5)
    assert rounds.tolist() == [0, 10, 20, 30, 40]
    assert_matches(run, jl.play(games, LEARNER, 50, key=KEY, measures=MEASURES))


@pytest.mark.slow
def test_recording_a_traced_resume():
    first, whole = jl.play(GAME, LEARNER, 7), jl.play(GAME, LEARNER, 17, record=[10, 15])
    for record in (5, [10, 15]):
        run = jax.jit(lambda first, record=record: jl.play(GAME, LEARNER, 10, resume=first, record=record))(first)
        assert run.ok
        assert_trees_close(run.history, whole.history)
    assert not jax.jit(lambda first: jl.play(GAME, LEARNER, 10, resume=first, record=[3]).ok)(first)
    with pytest.raises(ValueError, match="record=4 must divide rounds=10"):
        jax.jit(lambda first: jl.play(GAME, LEARNER, 10, resume=first, record=4))(first)


@pytest.mark.parametrize("record", [None, 5])
def test_runs_of_different_ages_resume_under_vmap(record):
    runs = jax.tree.map(lambda *parts: jnp.stack(parts), *(jl.play(GAME, LEARNER, n, key=KEY) for n in (3, 9)))
    resumed = jax.vmap(lambda run: jl.play(GAME, LEARNER, 10, resume=run, record=record))(runs)
    for index, rounds in enumerate((13, 19)):
        assert_matches(resumed, jl.play(GAME, LEARNER, rounds, key=KEY), index)
    if record:
        assert resumed.history.round.tolist() == [[5, 10], [10, 15]]
        assert_matches(resumed.history, jl.play(GAME, LEARNER, 15, key=KEY), (1, 1))


def test_a_pickled_run_resumes():
    stored = pickle.dumps(jl.play(GAME, LEARNER, 30, key=KEY, measures=MEASURES, record=10))
    resumed = jl.play(GAME, LEARNER, 30, resume=pickle.loads(stored), record=10)
    assert_trees_close(resumed.history, jl.play(GAME, LEARNER, 60, key=KEY, measures=MEASURES, record=10).history)


@pytest.mark.parametrize("wide", [False, True], ids=["float32", "float64"])
def test_a_history_keeps_every_type_exactly(wide):
    def values(count):
        return {
            "flag": count % 2 == 0,
            "small": (-count).astype(jnp.int8),
            "unsigned": jnp.uint32(2**32 - 1) - count.astype(jnp.uint32),
            "half": count.astype(jnp.float16) / 4,
            "complex": count * 1j,
            "odd": jnp.array([jnp.nan, -jnp.inf, 1 / 3]) * count,
        }

    class Types(jl.measures.Action):
        def result(self, state, rounds):
            return values(rounds)

    with jax.enable_x64(wide):
        run = jl.play(
            random_game((2, 3), 70), jl.Hedge(0.5), 5, key=jax.random.key(0), record=1, measures={"t": Types()}
        )
        for name, wanted in jax.vmap(values)(jnp.arange(1, 6, dtype=jnp.int32)).items():
            np.testing.assert_array_equal(run.history.measures["t"][name][69], wanted, strict=True)
