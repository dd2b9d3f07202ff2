"""The classic two-player games."""

from typing import Any

import numpy as np

from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import as_count
from jaxlearn.environments.game import Game


def matching_pennies() -> Game:
    """The first player wins 1 if the coins match and loses 1 if not. Only uniform play is an equilibrium."""
    return Game.zero_sum([[1, -1], [-1, 1]], **_named("Matching pennies", "heads", "tails"))


def rock_paper_scissors() -> Game:
    """A win pays 1, a loss -1 and a tie 0. Only uniform play is an equilibrium."""
    payoffs = [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]
    return Game.zero_sum(payoffs, **_named("Rock-paper-scissors", "rock", "paper", "scissors"))


def shapley() -> Game:
    """Shapley's game: a win at rock-paper-scissors pays 1 and all else 0. Fictitious play cycles in it."""
    payoffs = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    return Game.symmetric(payoffs, **_named("Shapley's game", "rock", "paper", "scissors"))


def coordination(actions: int = 2) -> Game:
    """Both players get 1 if they choose alike, and 0 if not."""
    actions = as_count(actions, "actions", least=1)
    check_fits(16 * actions**2, f"a game of {actions:,} actions", "ask for fewer")
    return Game.symmetric(np.eye(actions), player_names=("row", "column"), title="Coordination")


def stag_hunt() -> Game:
    """Stag pays 1 with a partner and 0 alone; hare pays 0.75. Stag is efficient, hare risk dominant."""
    return Game.symmetric([[1, 0], [0.75, 0.75]], **_named("Stag hunt", "stag", "hare"))


def prisoners_dilemma() -> Game:
    """Temptation 5, reward 3, punishment 1 and sucker's payoff 0. Defecting is dominant."""
    return Game.symmetric([[3, 0], [5, 1]], **_named("Prisoner's dilemma", "cooperate", "defect"))


def battle_of_the_sexes() -> Game:
    """Meeting pays 3 at one's own favorite and 2 at the other's; missing each other pays 0."""
    return Game([[3, 0], [0, 2]], [[2, 0], [0, 3]], **_named("Battle of the sexes", "opera", "football"))


def chicken() -> Game:
    """Going straight wins 1 from a player who swerves, but a crash costs each of them 10."""
    return Game.symmetric([[0, -1], [1, -10]], **_named("Chicken", "swerve", "straight"))


def _named(title: str, *actions: str) -> dict[str, Any]:
    return {"title": title, "player_names": ("row", "column"), "action_names": (actions, actions)}
