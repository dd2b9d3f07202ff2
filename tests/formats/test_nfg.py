import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlearn as jl
from jaxlearn.formats.nfg import parse_nfg

HEAD = 'NFG 1 R "title" { "A" "B" }\n'
COUNTS, LABELS = "{ 2 3 }\n", '{ { "u" "d" } { "l" "m" "r" } }\n'
PAYOFFS = "1 2 3 4 5 6 0 0 9 10 1 2\n"
OUTCOMES = '{ { "a" 1, 2 } { "b" 3 4 } { "" 5,6 } { "" 9, 10 } }\n1 2 3 0 4 1\n'
EXPECTED = [[[1, 5, 9], [3, 0, 1]], [[2, 6, 10], [4, 0, 2]]]


@pytest.fixture
def read(tmp_path):
    def read(text, name="game.nfg"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return jl.read_game(str(tmp_path / name))

    return read


@pytest.mark.parametrize("body", [PAYOFFS, OUTCOMES])
@pytest.mark.parametrize("comment", ["", '"a {comment},\non two lines" '])
@pytest.mark.parametrize("strategies", [COUNTS, LABELS])
def test_either_header_with_either_body(read, strategies, comment, body):
    game = read(HEAD + strategies + comment + body)
    np.testing.assert_array_equal(game.payoffs, EXPECTED)
    assert (game.title, game.player_names) == ("title", ("A", "B"))
    assert game.action_names == ((("u", "d"), ("l", "m", "r")) if strategies == LABELS else None)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: "\n\n" + text.replace(" ", "\t ") + "\n\n",
        lambda text: re.sub(r"\s*([{}])\s*", r"\1", text),
        lambda text: text.replace(" R ", " D "),
    ],
)
def test_files_as_people_save_them(read, save):
    np.testing.assert_array_equal(read(save(HEAD + LABELS + OUTCOMES), "GAME.NFG").payoffs, EXPECTED)


def test_every_spelling_of_a_number(read, float64):
    game = read(
        'NFG 1 R "" { "" } { 9 } .5 5/2 -1/3 +4 1e3 -2.5E-2 7. 0.1234567890123456 ' + "1" * 400 + "/" + "2" * 400
    )
    assert game.payoffs[0].tolist() == [0.5, 2.5, -1 / 3, 4, 1000, -0.025, 7, 0.1234567890123456, 0.5]


def test_labels_stay_text(read):
    game = read(r'NFG 1 R "say \"hi\"" { "Zoë 囚" } { { "" "" "a\\" "C:\dir" "{ 1, 2 }" } } 1 2 3 4 5')
    assert (game.title, game.player_names) == ('say "hi"', ("Zoë 囚",))
    assert game.action_names == (("", "", "a\\", "C:\\dir", "{ 1, 2 }"),)


def test_the_first_players_action_varies_fastest(read):
    profiles = [(i, j, k) for k in range(4) for j in range(3) for i in range(2)]
    game = read('NFG 1 R "" { "" "" "" } { 2 3 4 } ' + " ".join(f"{i} {j} {k}" for i, j, k in profiles))
    np.testing.assert_array_equal(game.payoffs, np.indices((2, 3, 4)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected 'NFG'.*found the end of the file"),
        ('EFG 2 R ""', "line 1: expected 'NFG'.*found 'EFG'"),
        ('NFG 2 R ""', "line 1: expected the format version"),
        ('NFG 1 R\n"title { }', "line 2: .*a quote that is never closed"),
        ('NFG 1 R "" { } { }', "from 1 to 20 players, got 0"),
        (HEAD + "{ 2 }\n1 2", "line 2: there are 2 players, but strategies for 1"),
        (HEAD + "{ 2 0 }", "line 2: every player needs at least one strategy"),
        (HEAD + '{ 2 { "a" } }', "all counts or all lists"),
        (HEAD + "{ 2 -3 }", "line 2: expected a number of strategies"),
        (
            HEAD + "{ 99999 99999 }\n1",
            "line 2: the game declares 99999 × 99999 profiles, more than the limit of 5,000,000",
        ),
        (HEAD + COUNTS + "1 2 3\n\n", "line 3: the file ends after 3 of its 12 payoffs"),
        (HEAD + COUNTS + PAYOFFS + "7", "line 4: there are more than the 12 payoffs"),
        (HEAD + COUNTS + "1\nnan", "line 4: expected a payoff.*found 'nan'"),
        (HEAD + COUNTS + "1,5", "line 3: expected a payoff.*found ','"),
        (HEAD + COUNTS + "1/0", "line 3: expected a payoff.*found '1/0'"),
        (HEAD + COUNTS + "1e999999999", "line 3: the payoff 1e999999999 does not fit in float32"),
        (HEAD + COUNTS + '{\n{ "" 1 } }', "line 4: an outcome needs 2 payoffs, one per player, got 1"),
        (HEAD + COUNTS + '{ { "" 1 2 }', "line 3: .*found the end of the file"),
        (HEAD + COUNTS + '{ { "" 1 2 } }\n1 1\n2', "line 5: there is no outcome 2: the last is 1"),
        (HEAD + COUNTS + '{ { "" 1 2 } }\n1 1', "line 4: the file ends after 2 of its 6 outcome numbers"),
        ((HEAD + '{ { "é" } { "" } } 1 1').encode("latin-1"), "line 2: the text is not UTF-8"),
    ],
)
def test_a_malformed_file_names_its_line(read, text, message):
    with pytest.raises(ValueError, match=f"game.nfg, .*{message}"):
        read(text)


def test_another_kind_of_file(read):
    with pytest.raises(ValueError, match=r"must end in \.nfg"):
        read(HEAD, "game.efg")


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 130), st.integers(0, 8), st.text('{}",\\ 0129/.e-\n', max_size=6))
def test_any_edit_gives_a_game_or_a_line(position, removed, inserted):
    text = HEAD + LABELS + OUTCOMES
    try:
        game = parse_nfg(text[:position] + inserted + text[position + removed :])
    except ValueError as error:
        assert re.match(r"line \d+: ", str(error))
    else:
        assert np.isfinite(game.payoffs).all()


def test_the_example_is_shapleys_game():
    game = jl.read_game(Path(__file__).parents[2] / "examples" / "shapley.nfg")
    np.testing.assert_array_equal(game.payoffs, jl.games.shapley().payoffs)


def test_all_of_gambits_samples(data, float64):
    paths = sorted((data / "games" / "gambit").rglob("*.nfg"))
    assert len(paths) == 60
    for path in paths:
        game = jl.read_game(path)
        # A second reading, which trusts the file: drop the strings, and take the numbers after the header.
        bare = re.sub(r'"(\\.|[^"\\])*"', '""', path.read_text(), flags=re.DOTALL)
        tail = [float(Fraction(word)) for word in bare.rsplit("}", 1)[1].replace('""', "").split()]
        outcomes = [
            [float(Fraction(x)) for x in row.replace(",", " ").split()]
            for row in re.findall(r'""\s*([-\d.][^{}"]*)}', bare)
        ]
        rows = [([[0] * len(game.actions), *outcomes])[int(i)] for i in tail] if outcomes else tail
        ours = np.stack([np.ravel(array, order="F") for array in game.payoffs], 1)
        np.testing.assert_array_equal(ours.ravel(), np.ravel(rows), err_msg=path.name)


def test_a_published_equilibrium_of_a_gambit_sample(data):
    # Nau, Gomez Canovas and Hansen (2004), section 4: the unique equilibrium is irrational.
    game = jl.read_game(data / "games/gambit/catalog/journals/ijgt/nau2004/sec4.nfg")
    root = np.sqrt(601)
    p, q, r = ([x, 1 - x] for x in ((53 - root) / 46, (root - 13) / 24, (root - 23) / 4))
    a, b, c = game.payoffs
    for values in (np.einsum("ijk,j,k", a, q, r), np.einsum("ijk,i,k", b, p, r), np.einsum("ijk,i,j", c, p, q)):
        assert np.ptp(values) < 1e-9
