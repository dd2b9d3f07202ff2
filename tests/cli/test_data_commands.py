"""`jaxlearn fit` and `jaxlearn aggregate`."""

import csv
import json
import math
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from jaxlearn.cli.main import app

# After one round in which the first action pays 1 more, three of four subjects take it.
LAB = "subject,round,action,a,b\n" + "".join(
    f"{who},{round},{'b' if (who, round) == ('=d', 2) else 'a'},1,0\n"
    for who in ("a", "b", "c", "=d")
    for round in (1, 2)
)
LOAD = "day,=low,high,actual\n2024-01-02,2,4,2\n2024-01-01,1,3,1\n2024-01-03,5,,\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.csv").write_text(LAB)
    (tmp_path / "load.csv").write_text(LOAD)
    return lambda line: CliRunner().invoke(app, line.split())


def test_fit_compares_models_and_writes_text_as_text(run, tmp_path):
    models = json.loads(
        run("fit lab.csv --payoffs a,b --learner Hedge(1) --learner SmoothFictitiousPlay(1) --json").stdout
    )["models"]
    assert [own["estimates"][0]["estimate"] for own in models] == pytest.approx(
        [math.log(3), 1 / math.log(3)], rel=1e-5
    )
    assert models[0]["log_likelihood"] == pytest.approx(math.log(0.5**4 * 0.75**3 * 0.25))
    printed = run("fit lab.csv --payoffs a,b --learner Hedge(1) --by subject --output each.csv").stdout
    assert "on the edge" in printed and "not identified" in printed
    assert [row["subject"] for row in csv.DictReader((tmp_path / "each.csv").read_text().splitlines())] == [
        "'=d",
        "a",
        "b",
        "c",
    ]


def test_aggregate_sorts_by_time_and_predicts_what_is_to_come(run, tmp_path):
    result = json.loads(run("aggregate load.csv --target actual --time day --json --output out.csv").stdout)
    assert result["predictions"] == [2, 2, 5] and result["combination"] == pytest.approx(
        {"rounds": 2, "loss": 0.5, "rmse": 0.5**0.5}
    )
    assert (tmp_path / "out.csv").read_text().splitlines()[:2] == [
        "day,prediction,weight of =low,weight of high",
        "2024-01-01,2.0,0.5,0.5",
    ]
    assert "next weight" in run("aggregate load.csv --target actual --time day").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit lab.csv --payoffs a,b --round period", "has no column 'period'"),
        ("fit lab.csv", "either from a game"),
        ("fit lab.csv --payoffs a,b --output nowhere/out.csv", "nowhere/out.csv: No such file"),
        ("fit lab.csv --payoffs a,b --output lab.csv", "is an input"),
        ("fit lab.csv --game stag_hunt --game chicken --group round", "--treatment"),
        ("aggregate load.csv", "--target"),
        ("aggregate load.csv --target actual", "'day' does not look like forecasts"),
        ("aggregate load.csv lab.csv --target a --forecasts high", "3 rows of data, but lab.csv has 8"),
        ("aggregate lab.csv --target a --forecasts b --time round", "row 4: round 1 is already in row 2"),
    ],
)
def test_errors_are_one_line_and_leave_no_file(run, tmp_path, line, message):
    result = run(line)
    assert result.exit_code == 1 and message in result.stderr and result.stderr.count("\n") == 1
    assert (
        sorted(path.name for path in tmp_path.iterdir()) == ["lab.csv", "load.csv"]
        and (tmp_path / "lab.csv").read_text() == LAB
    )


def test_help_needs_no_jax():
    script = "import sys; from jaxlearn.cli.main import app; app(['--help'], standalone_mode=False); "
    script += "sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
