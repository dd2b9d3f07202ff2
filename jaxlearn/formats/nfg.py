"""Gambit's strategic-form format, `.nfg`."""

import math
from collections.abc import Iterable

import numpy as np

from jaxlearn.environments.game import Game
from jaxlearn.formats.tokens import Tokens, size_fault, spelled


def parse_nfg(text: str) -> Game:
    """Returns the game in `text`, or raises a `ValueError` that starts with the number of the faulty line."""
    tokens = Tokens(text)
    tokens.expect(("NFG",), "'NFG', which starts a Gambit strategic-form file")
    tokens.expect(("1",), "the format version, 1")
    tokens.expect(("R", "D"), "'R' or 'D'")
    title = tokens.string("the title")
    players = tokens.braced(lambda: tokens.string("a player's name"), "the players")
    tokens.require(size_fault(len(players)))
    counts, labels = _strategies(tokens, len(players))
    if tokens.next.startswith('"'):
        tokens.string("the comment")

    body = _outcome_body if tokens.next == "{" else _payoff_body
    table = body(tokens, len(players), math.prod(counts))
    # The first player's action varies fastest.
    payoffs = [column.reshape(counts, order="F") for column in table.T]
    return Game(*payoffs, player_names=players, action_names=labels, title=title)


def format_nfg(game: Game) -> str:
    def quoted(name: str) -> str:
        return '"{}"'.format(name.replace("\\", "\\\\").replace('"', '\\"'))

    def braced(items: Iterable[str]) -> str:
        return f"{{ {' '.join(items)} }}"

    strategies = (
        [braced(map(quoted, own)) for own in game.action_names] if game.action_names else map(str, game.actions)
    )
    header = f"NFG 1 R {quoted(game.title)} {braced(map(quoted, game.names.players))}\n{braced(strategies)}\n"
    profiles = zip(*(spelled(own).ravel("F") for own in game.given_payoffs()), strict=True)
    return "\n".join([header, *map(" ".join, profiles), ""])


def _strategies(tokens: Tokens, players: int) -> tuple[list[int], list[list[str]] | None]:
    def labels_or_count() -> list[str] | int:
        if tokens.next == "{":
            return tokens.braced(lambda: tokens.string("a strategy's label"), "a player's strategies")
        return tokens.whole("a number of strategies or a list of their labels")

    entries = tokens.braced(labels_or_count, "the strategies")
    counts = [entry if isinstance(entry, int) else len(entry) for entry in entries]
    labels = [entry for entry in entries if not isinstance(entry, int)]
    if len(counts) != players:
        tokens.fail(f"there are {players} players, but strategies for {len(counts)}", previous=True)
    if 0 < len(labels) < players:
        tokens.fail("the strategies must be all counts or all lists of labels", previous=True)
    tokens.require(size_fault(players, counts))
    return counts, labels or None


def _payoff_body(tokens: Tokens, players: int, profiles: int) -> np.ndarray:
    payoffs = tokens.rest(tokens.number, players * profiles, f"payoffs ({players} for each of {profiles:,} profiles)")
    return payoffs.reshape(profiles, players)


def _outcome_body(tokens: Tokens, players: int, profiles: int) -> np.ndarray:
    def outcome() -> list[float]:
        tokens.expect(("{",), "'{' to open an outcome, or '}' to end them")
        tokens.string("the outcome's label")
        payoffs = []
        while tokens.next != "}":
            payoffs.append(tokens.number())
            if tokens.next == ",":
                tokens.take()
        if len(payoffs) != players:
            tokens.fail(f"an outcome needs {players} payoffs, one per player, got {len(payoffs)}")
        tokens.take()
        return payoffs

    outcomes = np.array([[0.0] * players, *tokens.braced(outcome, "the outcomes")])

    def index() -> int:
        number = tokens.whole("the number of an outcome")
        if number >= len(outcomes):
            tokens.fail(f"there is no outcome {number!s:.20}: the last is {len(outcomes) - 1}", previous=True)
        return number

    return outcomes[tokens.rest(index, profiles, "outcome numbers (one per profile)").astype(int)]
