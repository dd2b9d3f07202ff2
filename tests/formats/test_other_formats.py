"""`.gam` and `.csv` files, writing all three formats, and games from other libraries."""

import csv

import jax
import numpy as np
import pytest

import jaxlearn as jl

ROW, COLUMN = [[3, 0, 1.5], [0, 2, -1]], [[2, 0, 0.25], [0, 3, 4]]
PAIRS = ',L,C,R\nT,"3, 2","0, 0","1.5, 0.25"\nB,"0, 0","2, 3","-1, 4"\n'
PROFILES = "Ann,Bob,u1,u2\nT,L,3,2\nT,C,0,0\nT,R,1.5,0.25\nB,L,0,0\nB,C,2,3\nB,R,-1,4\n"


@pytest.fixture
def read(tmp_path):
    def read(text, suffix=".csv"):
        (path := tmp_path / f"game{suffix}").write_bytes(text.encode())
        return jl.read_game(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        PAIRS,
        "\ufeffMy game,,,\r\n\r\n" + PAIRS.replace("\n", "\r\n") + ",,,\r\n",
        "Ann \\ Bob;L;C;R\nT;3, 2;0, 0;1,5, 0,25\nB;0, 0;2, 3;-1, 4\n",
        ";L;C;R\nT;3,2;0,0;1.5,0.25\nB;0,0;2,3;\u22121,4\n",
        "\tL\tC\tR\nT\t(3, 2)\t(0, 0)\t(1.5, 0.25)\nB\t(0, 0)\t(2, 3)\t(-1, 4)\n",
        ",,L,C,R,\n,T,3;2,0;0,1.5;0.25,\n,B,0;0,2;3,-1;4,\n",
        PROFILES,
        "sep=;\n" + PROFILES.replace(",", ";").replace(".", ","),
        "Ann,Bob,Bob's payoff,Ann's payoff\nT,L,2,3\nB,C,3,2\nB,R,4,-1\nT,C,0,0\nT,R,0.25,1.5\nB,L,0,0\n",
    ],
)
def test_a_spreadsheet_in_either_layout(read, text):
    game = read(text)
    np.testing.assert_array_equal(game.payoffs, [ROW, COLUMN])
    assert game.action_names == (("T", "B"), ("L", "C", "R")) and game.title == "My game" * ("My game" in text)
    assert game.player_names == (("Ann", "Bob") if "Ann" in text else None)


def test_labels_are_optional_and_may_be_numbers(read):
    assert read('"3, 2","0, 0"\n"0, 0","2, 3"\n').payoffs[1].tolist() == [[2, 0], [0, 3]]
    prices = read("a;b;pa;pb\n0,5;0,5;1,5;1,5\n0,5;1,5;2,5;0,5\n1,5;0,5;0,5;2,5\n1,5;1,5;3,5;3,5\n")
    assert prices.payoffs[0].tolist() == [[1.5, 2.5], [0.5, 3.5]] and prices.action_names[1] == ("0,5", "1,5")


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        (PAIRS.replace('"2, 3"', "2"), ".csv", "row 3: expected the two players' payoffs"),
        (PAIRS.replace(',"-1, 4"', ""), ".csv", "row 3: expected the two players' payoffs"),
        (",L,R\nT,1,-1\nB,-1,1\n", ".csv", "row 1: expected either"),
        (PROFILES.replace("B,C,2,3", "B,L,2,3"), ".csv", "row 6: this profile is already in row 5"),
        (PROFILES.replace("B,C,2,3\n", ""), ".csv", r"no row for the profile \(B, C\)"),
        (PROFILES.replace("2,3", "2,=1+2"), ".csv", "row 6: the payoff '=1\\+2' is not a number"),
        (PROFILES.replace("2,3", "2,"), ".csv", "row 6: the payoff '' is missing"),
        ("2\n2 2\n1 2 3 4 5 6 7", ".gam", "ends after 7 of its 8"),
        ("2\n2 2\n1 2 3 4\n5 6 7 8 9", ".gam", "line 4: there are more"),
        ("3\n9999 9999 9999\n", ".gam", "line 2: .* more than the limit"),
        ("99999999999\n", ".gam", "from 1 to 20 players"),
    ],
)
def test_faults_are_named(read, text, suffix, message):
    with pytest.raises(ValueError, match=message):
        read(text, suffix)


def test_the_order_of_a_gam_file(read):
    np.testing.assert_array_equal(read("2\n2 3\n\n3 0 0 2 1.5 -1\n2 0 0 3 25e-2 4", ".gam").payoffs, [ROW, COLUMN])


def test_quantecons_files(data, float64):
    theory = pytest.importorskip("quantecon.game_theory")
    for path in (paths := list((data / "games" / "quantecon").glob("*.gam"))):
        np.testing.assert_array_equal(jl.read_game(path).payoffs, jl.as_game(theory.from_gam(str(path))).payoffs)
    assert len(paths) == 3


NAMES = {
    "title": '=A "hard", one; \\',
    "player_names": ["@ann", "Bjørn 😀", "'=c"],
    "action_names": [["-1", "+x\ny"], ["a,b", 'q"\\', "=SUM(A1)"], ["1"]],
}


@pytest.mark.parametrize("suffix", [".nfg", ".gam", ".csv"])
def test_writing_loses_no_digits_and_no_names(tmp_path, suffix):
    payoffs = np.random.default_rng(0).normal(size=(3, 2, 3, 1)) * np.array([1e-20, 1, 1e20])[:, None, None, None]
    jl.write_game(jl.Game(*payoffs, **NAMES), first := tmp_path / f"first{suffix}")
    jl.write_game(jl.read_game(first), second := tmp_path / f"second{suffix}")
    with jax.enable_x64(True):
        again = jl.read_game(second)
    np.testing.assert_array_equal(again.payoffs, payoffs)
    assert suffix == ".gam" or (again.names, again.title) == (jl.Game(*payoffs, **NAMES).names, NAMES["title"])
    if suffix == ".csv":
        labels = [cell for row in csv.reader(first.read_text("utf-8-sig").splitlines(True)) for cell in row[:3]]
        assert not any(cell.startswith(tuple("=+-@")) for cell in labels)

    doubled = jax.tree.map(lambda own: 2 * own, jl.Game(*payoffs))
    jl.write_game(doubled, first)
    np.testing.assert_array_equal(jl.read_game(first).payoffs, doubled.payoffs)


def test_every_gambit_file_survives_being_written(data, tmp_path, float64):
    for path in (data / "games" / "gambit").rglob("*.nfg"):
        jl.write_game(game := jl.read_game(path), tmp_path / "copy.nfg")
        again = jl.read_game(tmp_path / "copy.nfg")
        assert np.array_equal(again.payoffs, game.payoffs) and (again.names, again.title) == (game.names, game.title)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (path := tmp_path / "game.csv").write_text("old")
    with pytest.raises(ValueError, match="cannot keep names"):
        jl.write_game(jl.Game(ROW, COLUMN, action_names=[["a", "a"], ["x", "y", "z"]]), path)
    with pytest.raises(ValueError, match="one concrete game"):
        jl.write_game(jl.Game([ROW], COLUMN), path)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["old"]


def test_games_from_nashpy_quantecon_and_open_spiel():
    nashpy, theory, pyspiel = map(pytest.importorskip, ("nashpy", "quantecon.game_theory", "pyspiel"))
    row, column, three = np.array(ROW), np.array(COLUMN), np.arange(36.0).reshape(3, 2, 3, 2)
    named = jl.as_game(pyspiel.create_matrix_game("g", "G", ["T", "B"], ["L", "C", "R"], ROW, COLUMN))
    for game in (nashpy.Game(row, column), theory.NormalFormGame([theory.Player(row), theory.Player(column.T)]), named):
        np.testing.assert_array_equal(jl.as_game(game).payoffs, [ROW, COLUMN])
    assert named.action_names == (("T", "B"), ("L", "C", "R")) and named.title == "G"
    np.testing.assert_array_equal(jl.as_game(pyspiel.create_tensor_game(list(three))).payoffs, three)
    with pytest.raises(TypeError, match="matrix or tensor"):
        jl.as_game(pyspiel.load_game("tic_tac_toe"))


def test_pygambit_reads_what_is_written(tmp_path, float64):
    gambit = pytest.importorskip("pygambit")
    game = jl.Game(
        np.array(ROW) * 1e-7,
        np.array(COLUMN) * 1e22,
        player_names=["Ann", "Bob"],
        action_names=[["T", "B"], ["L", "C", "R"]],
        title="G",
    )
    jl.write_game(game, tmp_path / "game.nfg")
    again = jl.as_game(gambit.read_nfg(str(tmp_path / "game.nfg")))
    assert np.array_equal(again.payoffs, game.payoffs) and (again.names, again.title) == (game.names, "G")
