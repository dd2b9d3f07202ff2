"""The learners and games that the command knows by name."""

import inspect
import math
import re
from typing import Any

import jaxlearn as jl
from jaxlearn.cli.spelling import build, signature
from jaxlearn.engine.packing import Batch


def _classes(module: Any) -> dict[str, Any]:
    parts = {name: getattr(module, name) for name in module.__all__}
    return {name: part for name, part in parts.items() if isinstance(part, type) and not inspect.isabstract(part)}


_LEARNERS = _classes(jl.learners) | {
    "reinforcement": jl.ExperienceWeighted.reinforcement,
    "weighted_fictitious_play": jl.ExperienceWeighted.weighted_fictitious_play,
}
_PARTS = {
    "Beliefs": _classes(jl.beliefs),
    "Responses and regularizers": _classes(jl.responses),
    "Potentials": _classes(jl.potentials),
    "Schedules": _classes(jl.schedules),
}
_GAMES = {
    name: maker
    for name in jl.games.__all__
    if "key" not in inspect.signature(maker := getattr(jl.games, name)).parameters
} | {
    "bimatrix": lambda row, column: jl.Game(row, column),
    "symmetric": lambda payoffs: jl.Game.symmetric(payoffs),
    "zero_sum": lambda payoffs: jl.Game.zero_sum(payoffs),
}


def describe() -> str:
    """Lists everything that can be spelled."""
    groups = {"Learners": _LEARNERS, **_PARTS, "Named games": _GAMES}
    # Click keeps the line breaks of a paragraph that starts with \b.
    return "\n\n".join(
        "\n  ".join([f"\b\n{heading}:", *(signature(*part).removesuffix("()") for part in parts.items())])
        for heading, parts in groups.items()
    )


def game(spelled: str) -> jl.Game:
    """A named game, or that in a file."""
    if re.fullmatch(r"(jl\.games\.)?\w+(\(.*\))?", spelled, re.DOTALL):
        return build(spelled, _GAMES, {}, "game")
    return jl.read_game(spelled)


def learner(spelled: str) -> jl.Learner:
    parts = {name: part for group in _PARTS.values() for name, part in group.items()}
    built = build(spelled, _LEARNERS, parts | _LEARNERS, "learner")
    if shape := Batch.of(built).shape:
        raise ValueError(f"{spelled:.60} spells {math.prod(shape)} learners: give each hyperparameter one value")
    return built
