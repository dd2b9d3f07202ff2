"""The games behind a long table: which one each row played, in which role, and what its labels stand for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlearn.core.values import as_count, require
from jaxlearn.environments.game import Game
from jaxlearn.environments.tables import own_action_first
from jaxlearn.formats.table import Table, label_key


class LabGames:
    """The games of a table's rows, all of one shape. An action of -1 is a missing one.

    Attributes:
        roles: The player that each row is. In a symmetric game with no column of roles, all are player 0.
    """

    def __init__(self, table: Table, game: Any, columns: Mapping[str, str], actions: Sequence[Any] | None) -> None:
        if isinstance(game, Mapping) != ("treatment" in columns):
            raise TypeError(
                "several games need the column of treatments that tells them apart, and one game needs none"
            )
        by_label = game if isinstance(game, Mapping) else {None: game}
        self._table, self._columns, self._spelled, self._games = table, columns, actions, list(by_label.values())
        _check_games(self._games, symmetric="role" not in columns)
        first, every = self._games[0], np.ones(len(table.cells), bool)
        self.players, self._sizes = len(first.actions), first.actions
        if "opponent" in columns and self.players != 2:
            raise ValueError(f"a column of the opponent's action needs a game of 2 players, got {self.players}")
        self._treatments = self.roles = np.zeros(len(every), int)
        if "treatment" in columns:
            self._treatments = decode(table, columns["treatment"], every, list(by_label), "games", exact=True)
        if "role" in columns:
            self.roles = decode(table, columns["role"], every, first.names.players, "players")

    def actions(self, column: str, roles: np.ndarray, skip_missing: bool) -> np.ndarray:
        """Reads a column of actions, each taken by the player in `roles`."""
        indices, vocabularies = np.full(len(roles), -1), {}
        for treatment, game in enumerate(self._games):
            for role in np.unique(roles):
                unnamed = game.action_names is None
                names = (None,) * self._sizes[role] if unnamed else game.names.actions[role]
                names = names if self._spelled is None else tuple(self._spelled)
                if len(names) != self._sizes[role]:
                    raise ValueError(f"actions must list the {self._sizes[role]} actions of the game, got {len(names)}")
                vocabularies[names] = vocabularies.get(names, False) | (
                    (self._treatments == treatment) & (roles == role)
                )
        for names, rows in vocabularies.items():
            found = decode(self._table, column, rows, names, "actions", self._spelled is not None, skip_missing)
            indices[rows] = found[rows]
        return indices

    def outcomes(self, chosen: np.ndarray, meetings: np.ndarray | None, skip_missing: bool) -> np.ndarray:
        """Each row's outcome, from the rows that met, or else from the column of the opponent's action."""
        if meetings is None:
            return self.actions(
                self._columns["opponent"], 1 - self.roles if "role" in self._columns else self.roles, skip_missing
            )
        self._check_meetings(meetings)
        outcomes = np.zeros_like(chosen)
        for seat in range(self.players):
            others = np.delete(chosen[meetings], seat, 1)
            joint = np.ravel_multi_index(tuple(others.T), np.delete(self._sizes, seat), mode="clip")  # pyright: ignore
            outcomes[meetings[:, seat]] = np.where((others >= 0).all(1), joint, -1)
        return outcomes

    def rows_of(self, player: int | None) -> np.ndarray:
        """Which rows are to be fitted."""
        if player is None:
            if len({self._sizes[role] for role in np.unique(self.roles)}) > 1:
                raise ValueError(
                    f"the roles have different numbers of actions, {self._sizes}: choose one player to fit"
                )
            return np.ones(len(self.roles), bool)
        if "role" not in self._columns or not (rows := self.roles == as_count(player, "player")).any():
            raise ValueError(
                f"no row has the role of player {player}: name the column of roles, and count players from 0"
            )
        return rows

    def action_names(self, player: int | None) -> Sequence[Any]:
        return self._spelled or self._games[0].names.actions[self.roles[0] if player is None else player]

    def utility(self, rows: np.ndarray) -> np.ndarray:
        """The payoff table of each of `rows`, `(subjects, rounds)`, or of each subject if none of them changes."""
        kinds, codes = np.unique(self._treatments[rows] * self.players + self.roles[rows], return_inverse=True)
        pairs = (divmod(int(kind), self.players) for kind in kinds)
        tables = np.stack(
            [own_action_first(np.asarray(self._games[game].payoffs[role]), role, self.players) for game, role in pairs]
        )
        return tables[codes[:, 0] if (codes == codes[:, :1]).all() else codes]

    def _check_meetings(self, meetings: np.ndarray) -> None:
        table, demands = self._table, {"treatment": self._treatments[meetings] == self._treatments[meetings[:, :1]]}
        if "role" in self._columns:
            demands["role"] = self.roles[meetings] == np.arange(self.players)
        for part, holds in demands.items():
            if not holds.all():
                rows = meetings[np.argmin(holds.all(1))]
                need = "be the same for all" if part == "treatment" else "differ"
                raise table.error(
                    rows[0],
                    f"it is grouped with {', '.join(map(table.row, rows[1:]))}, so {self._columns[part]} must {need}",
                )


def decode(
    table: Table,
    column: str,
    rows: np.ndarray,
    names: Sequence[Any],
    what: str,
    exact: bool = False,
    skip_missing: bool = False,
) -> np.ndarray:
    """The index in `names` of each cell of `column` in `rows`. Unless `exact`, cells may number them from 0 or 1."""
    codes, distinct = pd.factorize(table.column(column).where(rows), use_na_sentinel=False)
    keys, known = [label_key(cell) for cell in distinct], [None if name is None else label_key(name) for name in names]
    # An action may be called "none".
    named = np.array([key in known and not pd.isna(cell) for key, cell in zip(keys, distinct, strict=True)])
    missing = rows & table.missing(column) & ~named[codes]
    if not skip_missing:
        table.require(
            ~missing, f"{column} is missing" + ": fill it in, or ask to skip missing choices" * (what == "actions")
        )
    rows = rows & ~missing
    seen, count = {keys[code] for code in np.unique(codes[rows])}, len(names)
    # Names such as the bids 2, 4 and 6 rule out numbering.
    numbers_are_names = any(isinstance(key, int) for key in known) and known not in (
        [*range(count)],
        [*range(1, count + 1)],
    )
    numeric = (
        2 * np.isin(codes[rows], [code for code, key in enumerate(keys) if isinstance(key, int)]).sum() > rows.sum()
    )
    if numeric and not (exact or numbers_are_names or seen <= {*known}):
        known = _numbering(
            table,
            column,
            what,
            count,
            [rows & (codes == keys.index(n)) if n in seen else None for n in (0, count)],
            seen,
        )
    for key in seen:
        if known.count(key) > 1:
            raise ValueError(f"two of the {what} are called {key!r}, so {column} cannot tell them apart")
    indices = np.where(rows, np.array([known.index(key) if key in known else -1 for key in keys])[codes], -1)
    if (unknown := rows & (indices < 0)).any():
        row = np.argmax(unknown)
        listed = ", ".join(str(index if key is None else key) for index, key in enumerate(known[:20]))
        raise table.error(
            row, f"{column} is {str(distinct[codes[row]])!r:.40}, which is not among the {what}: {listed}"
        )
    return indices


def _numbering(table: Table, column: str, what: str, count: int, ends: list[Any], seen: set[Any]) -> list[Any]:
    """The numbers in use, given the rows that hold 0 and those that hold `count`, where there are any."""
    if ends[0] is not None and ends[1] is not None:
        rare, common = sorted((0, 1), key=lambda end: ends[end].sum())
        raise table.error(
            np.argmax(ends[rare]),
            f"{column} is {rare * count}, but {table.row(np.argmax(ends[common]))} has {common * count}: "
            f"the {count} {what} are numbered either from 0 or from 1",
        )
    if ends[0] is None and ends[1] is None and seen <= {*range(count)}:
        raise ValueError(
            f"{table.source}: {column} is never 0 or {count}, so the {what} may be numbered from 0 or from 1: "
            + ("list the actions in order" if what == "actions" else "use their names")
        )
    return [*range(count)] if ends[1] is None else [*range(1, count + 1)]


def _check_games(games: Sequence[Any], symmetric: bool) -> None:
    if not games:
        raise ValueError("the dict of games is empty")
    for game in games:
        require(game, Game, "game", "a jl.Game, such as jl.Game.symmetric(payoffs)")
        if game.actions != games[0].actions or any(own.ndim > len(game.actions) for own in game.payoffs):
            raise ValueError(
                f"the games must be single games of one shape, got payoffs of shape {game.payoffs[0].shape}"
            )
        if len(game.actions) < 2:
            raise ValueError("a game must have two players or more: for one, give a column of payoffs for each action")
        own = [np.moveaxis(np.asarray(payoffs), player, 0) for player, payoffs in enumerate(game.payoffs)]
        swaps = (own[0].swapaxes(1, axis) for axis in range(2, len(own)))
        if symmetric and not all(np.array_equal(own[0], other) for other in (*own, *swaps)):
            raise ValueError("the game is not symmetric, so name the column that gives each row's role")
