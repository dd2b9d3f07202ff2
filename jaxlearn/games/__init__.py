"""Named games from the literature, and generators of random ones."""

from jaxlearn.games.classic import (
    battle_of_the_sexes,
    chicken,
    coordination,
    matching_pennies,
    prisoners_dilemma,
    rock_paper_scissors,
    shapley,
    stag_hunt,
)
from jaxlearn.games.generators import random

__all__ = [
    "battle_of_the_sexes",
    "chicken",
    "coordination",
    "matching_pennies",
    "prisoners_dilemma",
    "random",
    "rock_paper_scissors",
    "shapley",
    "stag_hunt",
]
