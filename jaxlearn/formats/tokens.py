"""What the text formats of games share: their limits, their tokens and their numbers."""

import array
import math
import re
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

import numpy as np

from jaxlearn.core.values import float_dtype
from jaxlearn.environments.game import MOST_PLAYERS

T = TypeVar("T")

MOST_PAYOFFS = 10_000_000

# A string, a brace or comma, a word, or a quote that is never closed.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{},]|[^\s{},"]+|"', re.DOTALL)
_DECIMAL = re.compile(r"[+-]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][+-]?+[0-9]++)?+")
_FRACTION = re.compile(r"([+-]?[0-9]{1,1000})/([0-9]{1,1000})")
_WHOLE = re.compile(r"\+?[0-9]{1,1000}")


def size_fault(players: int, counts: Sequence[int] = ()) -> str | None:
    """Why a file cannot hold a game of this size, if it cannot."""
    if not 1 <= players <= MOST_PLAYERS:
        return f"a game must have from 1 to {MOST_PLAYERS} players, got {players!s:.20}"
    if 0 in counts:
        return "every player needs at least one strategy"
    if math.prod(counts) * players > MOST_PAYOFFS:
        limit = f"{MOST_PAYOFFS // players:,} profiles ({MOST_PAYOFFS:,} payoffs)"
        return f"the game declares {' × '.join(map(str, counts)):.60} profiles, more than the limit of {limit}"
    return None


def spelled(payoffs: np.ndarray) -> np.ndarray:
    """Each number in the fewest digits that give it back exactly."""
    return np.array([text.removesuffix(".0").replace("e+", "e") for text in payoffs.astype(str).flat], object).reshape(
        payoffs.shape
    )


class Tokens:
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

    def require(self, fault: str | None) -> None:
        """Raises about what was just read, if it has a fault."""
        if fault:
            self.fail(fault, previous=True)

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
