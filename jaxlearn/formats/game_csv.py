"""Games in spreadsheets: a table of cells such as `3, 2`, or a row for each profile."""

import csv
import io
import itertools
import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxlearn.environments.game import Game
from jaxlearn.formats.spreadsheet import Rows, as_text, from_text, looks_numeric, parse_numbers, read_cells
from jaxlearn.formats.tokens import size_fault, spelled

# In order of precedence: a comma may also be a decimal mark.
_SEPARATORS = (r"\s*[;|]\s*", r"\s*,\s+", ",", r"\s+")


def parse_csv(text: str, decimal: str | None = None) -> Game:
    """Returns the game in `text`, or raises a `ValueError` that starts with the number of the faulty row."""
    rows, delimiter = read_cells(text)
    titles = dict(itertools.takewhile(lambda row: _is_title(row[1]), rows.items()))
    rows = _trimmed({number: cells for number, cells in rows.items() if number not in titles})
    if not rows:
        raise ValueError(f"row {max(titles)}: the file ends with no payoffs")
    title = next((from_text(cells[0]) for cells in titles.values() if not cells[0].startswith("sep=")), "")
    parse = _pair_table if _is_pair_table(rows) else _profile_table
    return parse(rows, title, decimal, delimiter)


def format_csv(game: Game) -> str:
    """A row for each profile, which suits any number of players and keeps each payoff a number."""
    (players, actions, _), text = game.names, io.StringIO()
    writer, width = csv.writer(text, lineterminator="\n"), 2 * len(players)
    if game.title:
        writer.writerow([as_text(game.title), *[""] * (width - 1)])
    writer.writerow(map(as_text, [*players, *(f"payoff of {name}" for name in players)]))
    payoffs = zip(*(spelled(own).ravel() for own in game.given_payoffs()), strict=True)
    profiles = itertools.product(*([as_text(name) for name in own] for own in actions))
    writer.writerows((*profile, *earned) for profile, earned in zip(profiles, payoffs, strict=True))
    try:
        again = parse_csv(text.getvalue())
    except ValueError:
        again = None
    if again is None or (again.names, again.title) != (game.names, game.title):
        raise ValueError(
            "a CSV file cannot keep names that are empty, repeated or padded with spaces: write an .nfg file"
        )
    return text.getvalue()


def _is_title(cells: Sequence[str]) -> bool:
    return bool(cells[0]) and not any(cells[1:]) and _pair(cells[0]) is None


def _trimmed(rows: Rows) -> Rows:
    """Drops the empty columns on either side, and pads the short rows."""
    filled = {index for cells in rows.values() for index, cell in enumerate(cells) if cell}
    if rows and (width := max(filled) + 1 - min(filled)) * len(rows) > 10 * sum(map(len, rows.values())) + 1000:
        raise ValueError(
            f"row {max(rows, key=lambda row: len(rows[row]))}: it has {width:,} cells, far more than the others"
        )
    return {
        number: (cells + ("",) * (max(filled) + 1 - len(cells)))[min(filled) : max(filled) + 1]
        for number, cells in rows.items()
    }


def _pair(cell: str) -> list[str] | None:
    inside = cell[1:-1].strip() if cell[:1] + cell[-1:] in ("()", "[]") else cell
    for separator in _SEPARATORS:
        if len(parts := re.split(separator, inside, maxsplit=2)) > 1:
            return parts if len(parts) == 2 and all(map(looks_numeric, parts)) else None
    return None


def _is_pair_table(rows: Rows) -> bool:
    body = list(rows.values())[1:101] or list(rows.values())
    cells = [cell for own in body for cell in own[1:101] or own]
    if 2 * sum(_pair(cell) is not None for cell in cells) <= len(cells):
        return False
    # A cell such as 3,5 may be one number. A table of profiles shows itself by its header, and by repeating its labels.
    header, labels = next(iter(rows.values())), [own[0] for own in body]
    could_be_profiles = all(header) and not len(header) % 2 and (len(header) == 2 or len(set(labels)) < len(labels))
    return not (could_be_profiles and all(looks_numeric(own[-1]) for own in body))


def _pair_table(rows: Rows, title: str, decimal: str | None, delimiter: str) -> Game:
    first = next(iter(rows.values()))
    header = None if _pair(first[-1]) else first
    body = dict(list(rows.items())[header is not None :])
    skipped = int(
        2 * sum(_pair(cells[0]) is not None for cells in body.values()) <= len(body)
        or (header is not None and not header[0])
    )
    counts, numbers, parts = [len(body), len(first) - skipped], list(body), []
    for number, cells in body.items():
        for cell in cells[skipped:]:
            if (pair := _pair(cell)) is None:
                raise ValueError(f"row {number}: expected the two players' payoffs, such as '3, 2', found {cell!r:.40}")
            parts += pair
    _require_size(counts, numbers[-1])
    payoffs = _numbers(parts, numbers, decimal, delimiter).reshape(*counts, 2)
    labels = [[cells[0] for cells in body.values()] if skipped else None, None if header is None else header[skipped:]]
    actions = [range(count) if own is None else map(from_text, own) for own, count in zip(labels, counts, strict=True)]
    players = re.split(r"\s*[\\/]\s*", from_text(header[0])) if header and skipped else []
    return Game(
        *np.moveaxis(payoffs, -1, 0),
        player_names=players if len(players) == 2 and all(players) else None,
        action_names=[list(map(str, own)) for own in actions] if any(labels) else None,
        title=title,
    )


def _profile_table(rows: Rows, title: str, decimal: str | None, delimiter: str) -> Game:
    (top, header), *body = rows.items()
    players, numbers = len(header) // 2, [number for number, _ in body]
    if len(header) % 2 or not all(header) or not body or all(map(looks_numeric, header[players:])):
        raise ValueError(
            f"row {top}: expected either cells that hold both players' payoffs, such as '3, 2', or a header with a "
            "column for each player's action and then one for each player's payoff"
        )
    columns = list(zip(*(cells for _, cells in body), strict=True))
    codes, labels = [], []
    for name, column in zip(header[:players], columns, strict=False):
        if "" in column:
            raise ValueError(f"row {numbers[column.index('')]}: the action of {name!r:.40} is empty")
        own, distinct = pd.factorize(np.array(column, object))
        codes, labels = [*codes, own], [*labels, list(map(from_text, distinct))]
    counts = list(map(len, labels))
    earned = _numbers([cell for _, cells in body for cell in cells[players:]], numbers, decimal, delimiter)
    _require_size(counts, numbers[-1])
    places = np.asarray(np.ravel_multi_index(codes, counts))
    if (repeated := pd.Series(places).duplicated().to_numpy()).any():
        row = int(np.argmax(repeated))
        raise ValueError(
            f"row {numbers[row]}: this profile is already in row {numbers[np.argmax(places == places[row])]}"
        )
    if len(places) < math.prod(counts):
        absent = np.unravel_index(np.argmin(np.bincount(places, minlength=math.prod(counts))), counts)
        profile = ", ".join(own[index] for own, index in zip(labels, absent, strict=True))
        raise ValueError(f"row {numbers[-1]}: the file ends with no row for the profile ({profile:.100})")
    payoffs = earned.reshape(-1, players)[np.argsort(places)].T.reshape(players, *counts)
    names = list(map(from_text, header[:players]))
    return Game(
        *payoffs[_payoff_columns(names, header[players:])], player_names=names, action_names=labels, title=title
    )


def _payoff_columns(players: Sequence[str], headings: Sequence[str]) -> list[int]:
    """Which column pays each player: the one that names it, if each has one, and otherwise they go in order."""
    named = [
        [
            i
            for i, own in enumerate(headings)
            if re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", own, re.IGNORECASE)
        ]
        for name in players
    ]
    order = [own[0] for own in named if len(own) == 1]
    return order if sorted(order) == list(range(len(players))) else list(range(len(players)))


def _numbers(cells: Sequence[str], rows: Sequence[int], decimal: str | None, delimiter: str) -> np.ndarray:
    def fail(position: int, problem: str) -> ValueError:
        return ValueError(
            f"row {rows[position * len(rows) // len(cells)]}: the payoff {cells[position]!r:.40} {problem}"
        )

    numbers = parse_numbers(cells, decimal, delimiter, fail)
    if np.isnan(numbers).any():
        raise fail(int(np.argmax(np.isnan(numbers))), "is missing")
    return numbers


def _require_size(counts: Sequence[int], row: int) -> None:
    if fault := size_fault(len(counts), counts):
        raise ValueError(f"row {row}: {fault}")
