"""Choices from arrays and from tables as people keep them."""

import io

import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl

GAME = jl.Game.symmetric([[3, 0], [5, 1]], action_names=[["Share", "Grab"]] * 2)
ROWS = [
    "session,subject,period,pair,choice,sharing,grabbing",
    "1,1,1,1,Share,0.5,1.25",
    "1,2,1,1,Grab,3,5",
    "1,1,2,1,Grab,0.5,1.25",
    "1,2,2,1,Grab,0.5,1.25",
    "2,1,1,1,Share,3,5",
    "2,2,1,1,Share,3,5",
]
CLEAN = "\n".join(ROWS) + "\n"
WHO = {"session": "session", "round": "period", "action": "choice"}
LAB = {**WHO, "game": GAME, "group": "pair"}
DIRECT = {**WHO, "payoffs": ["sharing", "grabbing"], "actions": ["share", "grab"]}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "lab.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return jl.Choices.from_table(tmp_path / "lab.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Pilot, May 2024\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n\n") + ",,,,,,\n",
        CLEAN.upper(),
        "\n".join([ROWS[0], *ROWS[:0:-1]]),
        CLEAN.replace("Share", "0").replace("Grab", "1"),
        CLEAN.replace("Share", "1.0").replace("Grab", "2.0"),
        CLEAN.replace("1,1,2,1", "1,01,2,1"),
    ],
)
def test_a_file_as_people_save_it(read, text):
    choices = read(text, **LAB)
    assert choices.actions.tolist() == [[0, 1], [1, 1], [0, 0], [0, 0]]
    assert choices.outcomes[choices.mask].tolist() == [1, 1, 0, 1, 0, 0] and choices.mask.sum(1).tolist() == [
        2,
        2,
        1,
        1,
    ]
    assert choices.payoffs[1].tolist() == [[3, 5], [0, 1]] and list(choices.subjects.index) == [
        (1, 1),
        (1, 2),
        (2, 1),
        (2, 2),
    ]
    if "share" in text.lower():
        assert read(text, **DIRECT).payoffs[1].tolist() == [[3, 5], [0.5, 1.25]]


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("1,1,2,1", "\n1,1,1,1", LAB, "row 5: session 1, subject 1, period 1 is already in row 2"),
        ("", "", LAB | {"session": None}, "row 6: .* already in row 2. If the numbers start afresh in each session"),
        ("1,2,2,1,Grab", "1,2,2,1,Grub", LAB, "row 5: choice is 'Grub', which is not among the actions: share, grab"),
        ("1,2,2,1,Grab", "1,2,2,1,", LAB, "row 5: choice is missing"),
        ("1,2,2,1,Grab", "1,,2,1,Grab", LAB, "row 5: subject is empty"),
        ("1,2,2,1,Grab", "1,2,two,1,Grab", LAB, "row 5: period is 'two', which is not a number"),
        ("1,2,2,1,Grab", "1,2,2,7,Grab", LAB, "row 4: session 1, period 2, pair 1 has 1 row, but the game has 2"),
        ("period", "periods", LAB, "no column 'period': did you mean 'periods'"),
        ("sharing", "Choice ", LAB | {"action": "CHOICE"}, "2 columns named"),
        ("Grab,3,5", "Grab,3,5,5", LAB, "row 3: it has 8 cells, but the header, row 1, has 7"),
        ("Grab,3,5", "Grab,3,", DIRECT, "row 3: grabbing is missing"),
        ("", "", LAB | {"game": jl.games.battle_of_the_sexes()}, "not symmetric"),
        ("", "", LAB | {"cluster": "period"}, "row 4: period changes within subject"),
        ("Grab,3,5", 'Grab,3,"5', LAB, "row 3: a quoted cell is not closed"),
        ("Grab,3,5", "Grab,3,\0", LAB, "line 3: it holds a NUL"),
        (CLEAN, "", LAB, "empty"),
        (CLEAN, ROWS[0], LAB, "no rows of data"),
    ],
)
def test_a_fault_is_named_with_its_row(read, old, new, options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN.replace(old, new) if old else CLEAN, **options)


def test_what_is_ambiguous_is_not_guessed(read):
    three = LAB | {"game": jl.games.coordination(3)}
    middle = CLEAN.replace("Share", "1").replace("Grab", "2")
    with pytest.raises(ValueError, match="from 0 or from 1"):
        read(middle, **three)
    assert read(middle, **three, actions=[1, 2, 3]).actions[0].tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"row 2: choice is 0, but row 3 has 3"):
        read(CLEAN.replace("Share", "0").replace("Grab", "3"), **three)

    thousands = CLEAN.replace(",", ";").replace("0.5", "2").replace("1.25", "1.250")
    with pytest.raises(ValueError, match=r"row 2: grabbing is '1\.250', which may have decimals or thousands"):
        read(thousands, **DIRECT)
    assert [read(thousands, **DIRECT, decimal=mark).payoffs[0, 0, 1] for mark in ".,"] == [1.25, 1250]
    with pytest.raises(ValueError, match="not UTF-8"):
        read(CLEAN.replace("Share", "Égal").encode("cp1252"), **LAB)


def test_a_missing_choice_masks_both_players_when_asked(read):
    choices = read(CLEAN.replace("1,2,1,1,Grab", "1,2,1,1,NA"), **LAB, skip_missing=True)
    assert choices.mask.tolist() == [[False, True], [False, True], [True, False], [True, False]]


def test_roles_treatments_and_matches():
    low = jl.Game(np.arange(6).reshape(2, 3), 10 + np.arange(6).reshape(2, 3), player_names=["buyer", "seller"])
    games = {"low": low, "high": jl.Game(*(100 * own for own in low.payoffs))}
    table = pd.DataFrame(
        [
            ("ann", 1, 1, "low", "Buyer", 1, 3),
            ("bob", 1, 1, "low", "Seller", 3, 1),
            ("bob", 2, 1, "high", "Seller", 1, 2),
            ("ann", 2, 1, "high", "Buyer", 2, 1),
        ],
        columns=["subject", "match", "round", "stakes", "role", "action", "other"],
    ).assign(pair=0)
    options = {"game": games, "treatment": "stakes", "role": "role", "match": "match"}
    for meeting in ({"group": "pair"}, {"opponent": "other"}):
        seller = jl.Choices.from_table(table, **options, **meeting, player=1)
        assert seller.actions.tolist() == [[2, 0]] and seller.restart.tolist() == [[False, True]]
        assert seller.payoffs.tolist() == [[[10, 11, 12], [1300, 1400, 1500]]] and list(seller.subjects.index) == [
            "bob"
        ]
    np.testing.assert_allclose(jl.predict_choices(jl.FictitiousPlay(), seller)[0], [[0, 0, 1]] * 2)
    with pytest.raises(ValueError, match="choose one player"):
        jl.Choices.from_table(table, **options, group="pair")
    with pytest.raises(ValueError, match="row 0: it is grouped with row 1, so stakes must be the same"):
        jl.Choices.from_table(table.assign(stakes=["low", "high", "high", "high"]), **options, group="pair", player=0)


def test_three_players_and_a_frame_with_an_index():
    game = jl.Game(*np.random.default_rng(0).integers(9, size=(3, 2, 2, 2)))
    table = pd.read_csv(io.StringIO("subject,round,seat,action,g\n7,1,3,1,0\n8,1,1,0,0\n9,1,2,1,0")).set_index(
        "subject"
    )
    choices = jl.Choices.from_table(table, game=game, role="seat", group="g")
    expected = [game.payoffs[2][0, 1, :], game.payoffs[0][:, 1, 1], game.payoffs[1][0, :, 1]]
    np.testing.assert_array_equal(choices.payoffs[:, 0], expected)
    assert choices.groups("SEAT")[0].tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"actions": [[0, 2]]}, r"from 0 to 1, not 2, at index \[0, 1\]"),
        ({"actions": [[0, 0.5]]}, "whole numbers"),
        ({"actions": [["a", "b"]]}, "from_table"),
        ({"actions": [[0, 1, 1]]}, r"shape \(3, K\) for subject 0"),
        ({"payoffs": [[[1, 0], [np.nan, 0]]]}, r"finite at index \[0, 1\]"),
        ({"mask": [[0, 0]]}, "no choices"),
        ({"utility": np.eye(2)}, "either payoffs"),
        ({"cluster": [0, 1]}, "each of 1 subjects"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jl.Choices(**{"actions": [[0, 1]], "payoffs": [[[1, 0], [1, 0]]]} | arguments)


def test_a_run_must_have_kept_its_actions():
    with pytest.raises(ValueError, match="record=1"):
        jl.Choices.from_run(jl.play(GAME, jl.Hedge(0.1), 5), GAME)
