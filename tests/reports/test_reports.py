import jax
import numpy as np

import jaxlearn as jl

NAMED = {"player_names": ["Ann", "Bo"], "action_names": [["up", "down"], ["l", "m", "r"]]}
TABLE = np.array([[1.0, 1, 1], [0, 0, 0]])


def play(**options):
    learners = [jl.Hedge(0, prior=[[1, 0], [1, 1]]), jl.Hedge(0)]
    return jl.play(jl.Game(TABLE, -TABLE, **NAMED), learners, 10, **options)


def test_a_run_prints_as_a_table():
    heading, _, _, first, second, *rest = repr(play(record=5)).splitlines()
    assert heading.startswith("2 runs, 10 rounds of expected play")
    assert " ".join(first.split()) == "Ann 0.7500 ± 0.2500 0.250 ± 0.250 up 0.7500 ± 0.2500 0.7500 ± 0.2500"
    assert second.split()[:2] == ["down", "0.2500"] and rest[-1] == "history entries: 2"


def test_many_actions_print_briefly_and_names_cannot_drive_the_terminal():
    game = jl.Game(np.arange(100.0), player_names=["\x1b[2Jred\nline"])
    text = str(jl.play(game, jl.Hedge(1.0), 10))
    assert len(text.splitlines()) == 16 and "(88 rarer)" in text and " 99 " in text
    assert "\x1b" not in text and r"\x1b[2Jred line" in text


def test_traced_and_abstract_runs_print_too():
    seen = []
    abstract = jax.eval_shape(lambda: (run := play(), seen.append(repr(run)))[0])
    assert "f32[2,3]" in seen[0] and "Run(" in repr(abstract)


def test_to_xarray():
    run = play(record=5, measures={"joint": jl.measures.JointPlay()})
    dataset = run.to_xarray()
    assert dataset["average"].dims == ("run", "player", "action") and dataset["round"] == 10
    np.testing.assert_allclose(dataset["average"].sel(run=1), [[0.5, 0.5, np.nan], [1 / 3] * 3], atol=1e-6)
    assert dataset["action_name"].sel(player=1, action=2) == "r" and dataset["measures.joint"].shape == (2, 2, 3)
    np.testing.assert_allclose(run.history.to_xarray()["regret"].sel(round=5, player=0), [0, 0.5], atol=1e-6)


def test_to_pandas():
    run = play(record=5)
    table = run.to_pandas()
    assert len(table) == 2 * 5 and not table.isna().any().any()
    row = table.query("run == 1 and player_name == 'Ann' and action_name == 'down'").squeeze()
    assert (row["round"], row["average"], row["payoff"], row["regret"]) == (10, 0.5, 0.5, 0.5)
    assert run.history.to_pandas()["round"].value_counts().to_dict() == {5: 10, 10: 10}


def test_a_mapped_run_converts():
    runs = jax.vmap(lambda rate: jl.play(jl.games.chicken(), jl.Hedge(rate), 10, record=5))(np.float32([0, 1, 2]))
    assert repr(runs).startswith("3 runs, 10 rounds")
    assert len(runs.to_pandas()) == 3 * 4 and len(runs.history.to_pandas()) == 3 * 2 * 4


def test_a_learner_prints_its_values():
    assert repr(jl.Hedge(jl.schedules.Power(0.1, -0.5), prior=[1, 3])) == (
        "Hedge(rate=Power(scale=0.1, exponent=-0.5), prior=[1.0, 3.0])"
    )
