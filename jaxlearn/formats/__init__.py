"""Reads games from files."""

import os
from pathlib import Path

from jaxlearn.environments.game import Game
from jaxlearn.formats.nfg import parse_nfg

_PARSERS = {".nfg": parse_nfg}


def read_game(path: str | os.PathLike[str]) -> Game:
    """Reads a Gambit `.nfg` file, with its title and the names of its players and actions.

    Raises:
        ValueError: The file is malformed, or declares more than ten million payoffs. The message gives the line.
        OSError: The file cannot be read.
    """
    path = Path(path)
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise ValueError(f"{path}: a game file's name must end in {' or '.join(_PARSERS)}")
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: the text is not UTF-8; save the file with that encoding") from None
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from None
