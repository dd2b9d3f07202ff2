"""GameTracer's format, `.gam`: the numbers of players and actions, and then a block of payoffs for each player."""

import math

from jaxlearn.environments.game import Game
from jaxlearn.formats.tokens import Tokens, size_fault, spelled


def parse_gam(text: str) -> Game:
    """Returns the game in `text`, or raises a `ValueError` that starts with the number of the faulty line."""
    tokens = Tokens(text)
    players = tokens.whole("the number of players")
    tokens.require(size_fault(players))
    counts = [tokens.whole(f"the number of player {player + 1}'s actions") for player in range(players)]
    tokens.require(size_fault(players, counts))
    profiles = math.prod(counts)
    payoffs = tokens.rest(tokens.number, players * profiles, f"payoffs ({profiles:,} for each of {players} players)")
    # The first player's action varies fastest.
    return Game(*(block.reshape(counts, order="F") for block in payoffs.reshape(players, profiles)))


def format_gam(game: Game) -> str:
    blocks = (" ".join(spelled(own).ravel("F")) for own in game.given_payoffs())
    return "\n".join([str(len(game.actions)), " ".join(map(str, game.actions)), "", *blocks, ""])
