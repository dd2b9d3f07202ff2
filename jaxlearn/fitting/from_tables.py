"""Finds the choices in a long table: who each subject is, what it chose, and whom it faced."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlearn.core.memory import check_fits
from jaxlearn.fitting.lab_games import LabGames, decode
from jaxlearn.formats.table import Table, as_labels


def choices_in_table(
    table: Any,
    game: Any,
    payoffs: Sequence[str] | None,
    player: int | None,
    actions: Sequence[Any] | None,
    skip_missing: bool,
    decimal: str | None,
    **given: str | None,
) -> dict[str, Any]:
    """Returns the arguments of `Choices`. `given` names the table's columns, by their part."""
    columns = {part: name for part, name in given.items() if name is not None}
    _check_layout(game, payoffs, columns)
    table = Table.of(table, [*columns.values(), *(payoffs or ())], decimal)
    for name in columns.values():
        table.find(name)
    keys = {part: table.labels(columns[part]) for part in ("session", "subject", "match", "group") if part in columns}
    keys["round"] = table.numbers([columns["round"]])[:, 0]
    _check_unique(table, keys, columns)

    if payoffs is None:
        games = LabGames(table, game, columns, actions)
        chosen = games.actions(columns["action"], games.roles, skip_missing)
        seen = {"outcomes": games.outcomes(chosen, _meetings(table, keys, columns, games), skip_missing)}
        kept, names, complete = games.rows_of(player), games.action_names(player), seen["outcomes"] >= 0
    else:
        names = tuple(map(str, actions or payoffs))
        if len(names) != len(payoffs):
            raise ValueError(
                f"actions must list {len(payoffs)} labels, one for each column of payoffs, got {len(names)}"
            )
        kept = np.ones(len(table.cells), bool)
        chosen = decode(table, columns["action"], kept, names, "actions", actions is not None, skip_missing)
        seen = {"payoffs": table.numbers(payoffs, gaps=skip_missing)}
        games, complete = None, np.isfinite(seen["payoffs"]).all(1)

    people = _codes(keys, "session", "subject")
    order = np.lexsort((keys["round"], _codes(keys, "match"), people))
    order = order[kept[order]]
    rows, present = _by_subject(order, people[order])
    matches = _codes(keys, "match")[rows]
    if games is not None:
        seen["utility"] = games.utility(rows)
    subjects = _traits(table, keys, columns, rows)
    return {
        **{name: array if name == "utility" else array[rows] for name, array in seen.items()},
        "actions": chosen[rows],
        "mask": present & ((chosen >= 0) & complete)[rows],
        "restart": np.diff(matches, prepend=matches[:, :1]) != 0,
        "cluster": _cluster(table, columns.get("cluster"), rows, subjects.index),
        "subjects": subjects,
        "action_names": names,
    }


def _check_layout(game: Any, payoffs: Any, columns: Mapping[str, str]) -> None:
    if (game is None) == (payoffs is None):
        raise TypeError("the payoffs must come either from a game, or from a column for each action")
    if game is not None and ("group" in columns) == ("opponent" in columns):
        raise TypeError("a game needs either the column of groups or that of the opponent's action, and not both")
    if game is None and (unused := sorted({"group", "opponent", "treatment", "role"} & {*columns})):
        raise TypeError(f"{unused[0]} has no use without a game")
    if isinstance(payoffs, str):
        raise TypeError(f"payoffs must list a column for each action, got {payoffs!r}")


def _codes(keys: Mapping[str, np.ndarray], *parts: str) -> np.ndarray:
    """Numbers the distinct combinations of those `parts` that there are, in order."""
    codes = np.zeros(len(keys["round"]), int)
    for part in parts:
        if part in keys:
            own, labels = pd.factorize(keys[part], sort=True)
            codes = pd.factorize(codes * len(labels) + own, sort=True)[0]
    return codes


def _describe(keys: Mapping[str, np.ndarray], columns: Mapping[str, str], row: Any, *parts: str) -> str:
    values = {columns[part]: keys[part][row] for part in parts if part in keys}
    return ", ".join(
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}" for name, value in values.items()
    )


def _check_unique(table: Table, keys: Mapping[str, np.ndarray], columns: Mapping[str, str]) -> None:
    parts = ("session", "subject", "match", "round")
    codes = _codes(keys, *parts)
    if (repeated := pd.Series(codes).duplicated().to_numpy()).any():
        row = np.argmax(repeated)
        absent = " or ".join(part for part in ("session", "match") if part not in keys)
        raise table.error(
            row,
            f"{_describe(keys, columns, row, *parts)} is already in {table.row(np.argmax(codes == codes[row]))}"
            + f". If the numbers start afresh in each {absent}, name that column too" * bool(absent),
        )


def _meetings(
    table: Table, keys: Mapping[str, np.ndarray], columns: Mapping[str, str], games: LabGames
) -> np.ndarray | None:
    """The rows that played each other, of shape `(meetings, players)` and in the order of their roles."""
    if "group" not in keys:
        return None
    parts = ("session", "match", "round", "group")
    codes = _codes(keys, *parts)
    sizes = np.bincount(codes)[codes]
    if (wrong := sizes != games.players).any():
        row = np.argmax(wrong)
        raise table.error(
            row,
            f"{_describe(keys, columns, row, *parts)} has {sizes[row]} row{'s' * int(sizes[row] > 1)}, but the "
            f"game has {games.players} players. Each needs a row, with an empty action if it made no choice",
        )
    return np.lexsort((games.roles, codes)).reshape(-1, games.players)


def _by_subject(order: np.ndarray, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays sorted rows out as `(subjects, rounds)`, padded with each subject's last, and says which are real."""
    _, firsts, lengths = np.unique(people, return_index=True, return_counts=True)
    check_fits(
        100 * len(lengths) * int(lengths.max()),
        f"{len(lengths):,} subjects of up to {lengths.max():,} rounds",
        "split the longest",
    )
    steps = np.arange(lengths.max())
    return order[firsts[:, None] + np.minimum(steps, lengths[:, None] - 1)], steps < lengths[:, None]


def _traits(table: Table, keys: Mapping[str, np.ndarray], columns: Mapping[str, str], rows: np.ndarray) -> pd.DataFrame:
    """The columns that are constant for each subject."""
    levels = {columns[part]: keys[part][rows[:, 0]].tolist() for part in ("session", "subject") if part in keys}
    index = pd.DataFrame(levels).set_index(list(levels)).index
    traits = {}
    for name, column in table.cells.items():
        try:
            # Most columns differ between a subject's first and last rows, which is quick to see.
            if all(
                _is_constant(as_labels(column.iloc[own.ravel()]).reshape(own.shape)) for own in (rows[:, [0, -1]], rows)
            ):
                traits[name] = as_labels(column.iloc[rows[:, 0]])
        except TypeError:
            continue  # A DataFrame's cells may hold lists, which are no labels.
    return pd.DataFrame(traits, index).infer_objects()


def _is_constant(labels: np.ndarray) -> bool:
    return bool((labels == labels[:, :1]).all())


def _cluster(table: Table, name: str | None, rows: np.ndarray, subjects: pd.Index) -> np.ndarray | None:
    if name is None:
        return None
    labels = table.labels(name)[rows]
    if not _is_constant(labels):
        subject, round = np.argwhere(labels != labels[:, :1])[0]
        raise table.error(
            rows[subject, round], f"{name} changes within subject {subjects[subject]}, so it cannot be a cluster"
        )
    return labels[:, 0]
