import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr
from typer.testing import CliRunner

import jaxlearn as jl
from jaxlearn.cli.main import app

KEY = jax.random.key(0)


def assert_is(point, run):
    for field in reference.FIELDS:
        for player, own in enumerate(getattr(run, field)):
            ours = point[field].sel(player=player).values
            np.testing.assert_allclose(ours[: len(own)] if own.ndim else ours, own, atol=1e-5)


def test_each_point_is_the_run_that_its_labels_name(compilations):
    def games(correlation):
        return jl.games.correlated(KEY, (2, 3), correlation, batch=4)

    def sweep(temperatures):
        learners = [jl.SmoothFictitiousPlay(1.0), jl.FictitiousPlay(jl.beliefs.Recursive(0.9), jl.responses.Logit(0.3))]
        over = {"0.temperature": temperatures, "correlation": [-1, 0, 0.5], "recency": [0.1, 0.2]}
        return jl.sweep(games, learners, 20, over=over, seeds=[3, 7], start=[[[0.9, 0.1], [0.3, 0.7]], None])

    sweep([1.0, 2.0])
    with compilations() as seen:
        results = sweep([0.5, 0.7])
    assert not seen and results["ok"].dims == ("0.temperature", "correlation", "recency", "game", "start", "seed")
    point = results.sel({"0.temperature": 0.7, "correlation": 0.5, "recency": 0.1, "game": 2, "start": 1, "seed": 7})
    learners = [
        jl.SmoothFictitiousPlay(0.7, 0.1),
        jl.FictitiousPlay(jl.beliefs.Recursive(0.1), jl.responses.Logit(0.3)),
    ]
    assert_is(
        point, jl.play(reference.member(games(0.5), 2), learners, 20, key=jax.random.key(7), start=[[0.3, 0.7], None])
    )


def test_named_games_vector_axes_and_a_function_of_learners():
    games = {"stag": jl.games.stag_hunt(), "chicken": jl.games.chicken()}
    over = {"step": [1, 2], "prior": [[1, 3], [3, 1]], "idle": [0, 1]}
    results = jl.sweep(games, lambda step, idle: jl.Hedge(step / 10), 10, over=over, record=5)
    point = results.sel(game="chicken", step=2, prior=0, idle=1, round=5)
    assert_is(point, jl.play(games["chicken"], jl.Hedge(0.2, [1, 3]), 5))


@pytest.mark.slow
def test_flows_and_like_players():
    lab = jl.Rematched(jl.games.chicken(), players=6)
    results = jl.sweep(lab, jl.Hedge(1.0), duration=2.0, over={"rate": [0.1, 0.2]})
    expected = jl.flow(jl.games.chicken(), jl.Hedge(0.2), 2.0).average[1]
    np.testing.assert_allclose(results["average"].sel(rate=0.2, member=2, player=1), expected, atol=1e-5)


def test_failed_runs_are_flagged_and_the_rest_kept():
    with pytest.warns(RuntimeWarning, match="1 of 2 runs failed"):
        results = jl.sweep(lambda size: jl.Game([size, -size]), jl.Hedge(1.0), 5, over={"size": [1.0, 3e38]})
    assert results["ok"].values.tolist() == [True, False]


def test_each_format_holds_the_results_and_what_made_them(tmp_path):
    game = jl.Game(
        [[1, 0, 2], [0, 1, 0]],
        [[0, 1, 0], [1, 0, 2]],
        player_names=["=a", "ü"],
        action_names=[["x", "y"], ["l", "l", "r"]],
    )
    options = {
        "over": {"rate": [0.1, 0.2]},
        "seeds": 3,
        "measures": {"gap": jl.measures.NashGap(), "joint": jl.measures.JointPlay()},
    }
    results = jl.sweep({"=first": game}, jl.Hedge(1.0, optimism=0.5), 10, save=tmp_path / "out.nc", **options)
    assert (results.attrs["jax_version"], results.attrs["seeds"], results.attrs["rounds"]) == (
        jax.__version__,
        "0 to 2",
        10,
    )
    assert "optimism=0.5" in results.attrs["learners"] and "NashGap" in results.attrs["options"]
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "out.nc"), results)

    for name in ("out.parquet", "out.csv"):
        jl.save_sweep(results, tmp_path / name)
    parquet, table = pd.read_parquet(tmp_path / "out.parquet"), pd.read_csv(tmp_path / "out.csv")
    assert parquet.attrs == json.loads(table["provenance"][0]) == results.attrs and set(table["game"]) == {"'=first"}
    for own in (parquet, table):
        assert len(own) == 6 and sum(name.startswith("average") for name in own) == 5
        row, point = own.query("rate == 0.2 and seed == 1").iloc[0], results.sel(rate=0.2, seed=1, game="=first")
        assert (
            np.float32(row["average[ü, r]"]) == point["average"][1, 2]
            and np.float32(row["measures.joint[1, 2]"]) == point["measures.joint"][1, 2]
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": {"rte": [1]}}, "'rte' is neither a field"),
        ({"over": {"rate": [-1]}}, "rate must be at least 0"),
        ({"over": {"rate": 0.1}}, "must list its values"),
        ({"over": {"seed": [1]}}, "cannot be called"),
        ({"over": {"plus": [True]}, "learners": jl.RegretMatching()}, "compiled in"),
        ({"learners": jl.Hedge([1.0, 2.0])}, "name their values in over="),
        ({"environment": lambda size: jl.games.coordination(size), "over": {"size": [2, 3]}}, "same kinds, sizes"),
        ({"environment": lambda size: None}, "no axis"),
        ({"key": KEY}, "seeds="),
        ({"duration": 1.0}, "either rounds"),
        ({"seeds": 2 * 10**9}, "GB"),
        ({"save": "results.txt"}, "must end in"),
        ({"save": "nowhere/results.nc", "rounds": 2 * 10**9}, "No such file"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        jl.sweep(**{"environment": jl.games.chicken(), "learners": jl.Hedge(1.0), "rounds": 3} | options)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's record of peak memory")
def test_a_million_runs_fit_in_memory(tmp_path):
    script = f"""
import re, jax, numpy as np, jaxlearn as jl
games = jl.games.random(jax.random.key(0), (3, 3), 1000)
over = {{"rate": np.linspace(0, 1, 100)}}
jl.sweep(games, jl.Hedge(0.1), 10, over=over, seeds=10, save={str(tmp_path / "all.parquet")!r})
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 1.5e6


@pytest.mark.slow
def test_the_commands(tmp_path):
    def call(*arguments):
        return CliRunner().invoke(app, [*arguments, "--learner", "Hedge(1)"], catch_exceptions=False).stdout

    axes = ["--over", "rate=geomspace(0.1, 0.4, 3)", "--over", "correlation=-1,1", "--measure", "NashGap"]
    printed = call(
        "sweep",
        "correlated((2, 2), batch=5)",
        *axes,
        "--rounds",
        "9",
        "--game-seed",
        "4",
        "--json",
        "--output",
        str(tmp_path / "a.nc"),
    )
    run = jl.play(
        jl.games.correlated(jax.random.key(4), (2, 2), 1, 5), jl.Hedge(0.2), 9, measures={"gap": jl.measures.NashGap()}
    )
    expected = {
        "rate": 0.2,
        "correlation": 1,
        "payoff": np.mean(run.payoff),
        "regret": np.mean(run.regret),
        "NashGap": float(run.measures["gap"].mean()),
    }
    assert json.loads(printed)["means"][3] == pytest.approx(expected, abs=1e-6)
    assert xr.load_dataset(tmp_path / "a.nc").attrs["game_seed"] == 4
    assert "chicken" in call("sweep", "chicken", "stag_hunt", "--rounds", "9", "--seeds", "2")

    flowed = call(
        "flow", "symmetric([[3, 2], [4, 2]])", "--duration", "10", "--start", "0.9,0.1", "--start", "0.9,0.1", "--json"
    )
    assert json.loads(flowed)["players"][0]["strategy"]["mean"][0] == pytest.approx(0.14074972, abs=1e-4)
