"""Damaged files and text give a result or a clear error, and soon."""

import contextlib
import dis
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxlearn as jl
from jaxlearn.cli import catalog
from jaxlearn.pipelines.files import read_series

pytestmark = pytest.mark.slow

PIECES = [*"\",;\t\n\r ()[]{}|\\/=-+.'0129eé\0", "", "9" * 400, "1e999", "nan", "NA", "True", "None", "lambda", "**"]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(PIECES)), min_size=1, max_size=4)
LAB = {"round": "t", "action": "a", "game": jl.games.chicken(), "group": "g"}
READERS = {
    "pairs.csv": ('Title\nA \\ B,L,R\nT,"3, 2","0, 0.5"\nB,"(1, 1)","2, 3"\n', jl.read_game),
    "profiles.csv": ("A;B;u;v\nT;L;1,5;2\nT;R;0;0\nB;L;1;1\nB;R;2;3\n", jl.read_game),
    "game.gam": ("2\n2 2\n\n1 2 3 4\n5 6 7 8.5\n", jl.read_game),
    "lab.csv": ("subject,t,g,a\n1,1,1,0\n2,1,1,1\n1,2,1,1\n2,2,1,1\n", lambda path: jl.Choices.from_table(path, **LAB)),
    "series.csv": ("t,a,b,y\n1,1.5,2,3\n2,,2.5,3\n3,1,2,\n", lambda path: read_series(path, None, "y", [], "t", None)),
}
SPELLINGS = {
    "FictitiousPlay(Recursive(1/20, prior=[1, 2]), response=Logit(0.1))": catalog.learner,
    "Delayed(Noisy(Hedge(Power(1, -0.5)), 0.1), 3)": catalog.learner,
    "AdaptivePlay(Window(12), 5, 0.1)": catalog.learner,
    "cournot([1, 2], cost=0.5, players=2)": catalog.game,
    "correlated((2, 2), -0.5, batch=2)": catalog.game,
    "bimatrix([[1, 0]], [[0, 1]])": catalog.game,
}
seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def damaged(text, edits):
    for place, length, piece in edits:
        first = int(place * len(text))
        text = text[:first] + piece + text[first + length :]
    return text


@contextlib.contextmanager
def result_or_clear_error(*kinds):
    """An error is clear if the package itself raised it."""
    try:
        yield
    except kinds as error:
        last = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        frame = last.tb_frame
        assert frame.f_globals["__name__"].startswith("jaxlearn.") or isinstance(error, OSError), error
        assert frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"] or isinstance(error, OSError), error


@pytest.mark.parametrize("name", READERS)
@settings(seeded, max_examples=200)
@given(edits=EDITS)
def test_a_damaged_file(name, tmp_path, edits):
    text, read = READERS[name]
    (path := tmp_path / name).write_bytes(damaged(text, edits).encode())
    with result_or_clear_error(ValueError):
        read(path)


@pytest.mark.parametrize("text", SPELLINGS)
@settings(seeded, max_examples=200)
@given(edits=EDITS)
def test_damaged_text(text, edits):
    with result_or_clear_error(ValueError, TypeError, OSError):
        SPELLINGS[text](damaged(text, edits))


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        '"' * 10**6,
        "a," * 10**6,
        "1, " * 10**5 + "\n" + "x\n" * 10**5,
        '"' + " " * 10**5 + 'x",1\n' * 3,
        "a\\'," * 10**5,
        "(" * 10**6,
        "x,y\n" + '"1' + " " * 10**5 + '2 3",' + "1" * 10**5,
    ],
    ids=lambda text: repr(text[:4]),
)
def test_a_hostile_table_does_not_hang(tmp_path, text):
    (path := tmp_path / "hostile.csv").write_text(text)
    began = time.process_time()
    for read in (jl.read_game, READERS["lab.csv"][1]):
        with pytest.raises(ValueError):
            read(path)
    # This tells linear work, which takes a second, from quadratic, which takes minutes.
    assert time.process_time() - began < 20
