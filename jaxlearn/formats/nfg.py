"""Parses Gambit's strategic-form format, `.nfg`."""

import array
import math
import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

import numpy as np

from jaxlearn.core.values import float_dtype
from jaxlearn.environments.game import Game

T = TypeVar("T")

MOST_PLAYERS = 20
MOST_PAYOFFS = 10_000_000

# A string, a brace or comma, a word, or a quote that is never closed.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{},]|[^\s{},"]+|"', re.DOTALL)
_DECIMAL = re.compile(r"[+-]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?+[0-9]++)?+")
_FRACTION = re.compile(r"([+-]?[0-9]{1,1000})/([0-9]{1,1000})")
_WHOLE = re.compile(r"\+?[0-9]{1,1000}")


def parse_nfg(text: str) -> Game:
    """Returns the game in `text`, or raises a `ValueError` that starts with the number of the faulty line."""
    tokens = _Tokens(text)
    tokens.expect(("NFG",), "'NFG', which starts a Gambit strategic-form file")
    tokens.expect(("1",), "the format version, 1")
    tokens.expect(("R", "D"), "'R' or 'D'")
    title = tokens.string("the title")
    players = tokens.braced(lambda: tokens.string("a player's name"), "the players")
    if not 1 <= len(players) <= MOST_PLAYERS:
        tokens.fail(f"a game must have from 1 to {MOST_PLAYERS} players, got {len(players)}", previous=True)
    counts, labels = _strategies(tokens, len(players))
    if tokens.next.startswith('"'):
        tokens.string("the comment")

    body = _outcome_body if tokens.next == "{" else _payoff_body
    table = body(tokens, len(players), math.prod(counts))
    # The first player's action varies fastest.
    payoffs = [column.reshape(counts, order="F") for column in table.T]
    return Game(*payoffs, player_names=players, action_names=labels, title=title)


def _strategies(tokens: "_Tokens", players: int) -> tuple[list[int], list[list[str]] | None]:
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
    if 0 in counts:
        tokens.fail("every player needs at least one strategy", previous=True)
    if math.prod(counts) * players > MOST_PAYOFFS:
        sizes = " × ".join(map(str, counts))
        limit = f"{MOST_PAYOFFS // players:,} profiles ({MOST_PAYOFFS:,} payoffs)"
        tokens.fail(f"the game declares {sizes:.60} profiles, more than the limit of {limit}", previous=True)
    return counts, labels or None


def _payoff_body(tokens: "_Tokens", players: int, profiles: int) -> np.ndarray:
    payoffs = tokens.rest(tokens.number, players * profiles, f"payoffs ({players} for each of {profiles:,} profiles)")
    return payoffs.reshape(profiles, players)


def _outcome_body(tokens: "_Tokens", players: int, profiles: int) -> np.ndarray:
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


class _Tokens:
    """Reads a file token by token. `next` is the one to come, and empty at the end."""

    def __init__(self, text: str) -> None:
        self._text, self._matches = text, _TOKEN.finditer(text)
        self._largest = float(np.finfo(float_dtype()).max)
        self.next, self._at, self._previous_at = "", 0, 0
        self.take()

    def take(self) -> str:
        token, self._previous_at, match = self.next, self._at, next(self._matches, None)
        self.next, self._at = (match[0], match.start()) if match else ("", self._at)
        return token

    def fail(self, message: str, previous: bool = False) -> NoReturn:
        line = self._text.count("\n", 0, self._previous_at if previous else self._at) + 1
        raise ValueError(f"line {line}: {message}")

    def unexpected(self, expected: str) -> NoReturn:
        found = {"": "the end of the file", '"': "a quote that is never closed"}.get(self.next, repr(self.next[:30]))
        self.fail(f"expected {expected}, found {found}")

    def expect(self, allowed: tuple[str, ...], what: str) -> None:
        if self.next not in allowed:
            self.unexpected(what)
        self.take()

    def string(self, what: str) -> str:
        if len(self.next) < 2 or self.next[0] != '"':
            self.unexpected(f"{what} in straight double quotes")
        return re.sub(r'\\(["\\])', r"\1", self.take()[1:-1])

    def whole(self, what: str) -> int:
        if not _WHOLE.fullmatch(self.next):
            self.unexpected(what)
        return int(self.take())

    def number(self) -> float:
        if _DECIMAL.fullmatch(self.next):
            value = float(self.next)
        elif (fraction := _FRACTION.fullmatch(self.next)) and int(fraction[2]):
            numerator, denominator = int(fraction[1]), int(fraction[2])
            value = numerator / denominator if abs(numerator) // denominator < self._largest else math.inf
        else:
            self.unexpected("a payoff, such as 3, -0.5, 1e3 or 5/2")
        if abs(value) > self._largest:
            self.fail(f"the payoff {self.next:.30} does not fit in {float_dtype()}")
        self.take()
        return value

    def braced(self, read: Callable[[], T], what: str) -> list[T]:
        """Reads items between braces."""
        self.expect(("{",), f"'{{' to open {what}")
        items = []
        while self.next != "}":
            items.append(read())
        self.take()
        return items

    def rest(self, read: Callable[[], float], count: int, what: str) -> np.ndarray:
        """Reads exactly `count` numbers, which end the file."""
        numbers = array.array("d")
        while self.next:
            numbers.append(read())
            if len(numbers) > count:
                self.fail(f"there are more than the {count:,} {what} expected", previous=True)
        if len(numbers) < count:
            self.fail(f"the file ends after {len(numbers):,} of its {count:,} {what}")
        return np.asarray(numbers)
