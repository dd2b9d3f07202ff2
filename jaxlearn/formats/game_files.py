"""Reads and writes games, in the format that a file's name ends in."""

import os
from pathlib import Path
from typing import Any

from jaxlearn.core.values import is_traced, require, require_choice
from jaxlearn.environments.game import Game
from jaxlearn.formats.gam import format_gam, parse_gam
from jaxlearn.formats.nfg import format_nfg, parse_nfg
from jaxlearn.formats.text_files import read_text, replacing
from jaxlearn.formats.tokens import size_fault


def read_game(path: str | os.PathLike[str], *, decimal: str | None = None) -> Game:
    """Reads a Gambit `.nfg`, GameTracer `.gam` or spreadsheet `.csv` file, with any title and names that it has.

    Args:
        decimal: A CSV file's decimal mark, `"."` or `","`, where its numbers could have either.

    Raises:
        ValueError: The file is malformed, or has more than ten million payoffs. The message gives the line or row.
        OSError: The file cannot be read.
    """
    if decimal is not None:
        require_choice(decimal, (".", ","), "decimal")
    parse, text = _format(path := Path(path), decimal)[0], read_text(path)
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from None


def write_game(game: Game, path: str | os.PathLike[str]) -> None:
    """Writes one game as `.nfg`, `.gam` or `.csv`, with all its digits. `.gam` has no place for names."""
    require(game, Game, "game", "a jl.Game")
    if is_traced(game) or any(own.ndim > len(game.actions) for own in game.payoffs):
        raise ValueError(
            f"a file holds one concrete game, got payoffs of shape {max(own.shape for own in game.payoffs)}"
        )
    if fault := size_fault(len(game.actions), game.actions):
        raise ValueError(fault)
    spell = _format(Path(path))[1]
    with replacing(path) as draft:
        # Excel needs the byte-order mark to read UTF-8.
        draft.write_text(spell(game), encoding="utf-8-sig" if draft.suffix.lower() == ".csv" else "utf-8", newline="")


def _format(path: Path, decimal: str | None = None) -> tuple[Any, Any]:
    suffix = path.suffix.lower()
    if suffix == ".csv":
        from jaxlearn.formats.game_csv import format_csv, parse_csv

        return lambda text: parse_csv(text, decimal), format_csv
    if suffix not in (".nfg", ".gam"):
        raise ValueError(f"{path}: a game file's name must end in .nfg, .gam or .csv")
    return (parse_nfg, format_nfg) if suffix == ".nfg" else (parse_gam, format_gam)
