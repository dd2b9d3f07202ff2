"""Reads games from files."""

import os
from pathlib import Path

from jaxlearn.environments.game import Game
from jaxlearn.formats.nfg import parse_nfg
from jaxlearn.formats.text_files import read_text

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
    text = read_text(path)
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from None
