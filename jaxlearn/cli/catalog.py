"""The learners and games that the command knows by name."""

import functools
import inspect
import math
import re
from collections.abc import Sequence
from typing import Any

import jax

import jaxlearn as jl
from jaxlearn.cli.spelling import build, literal, signature
from jaxlearn.core.values import as_count
from jaxlearn.engine.packing import Batch

_NAMED = re.compile(r"(?:jl\.games\.)?(\w+)(?:\(.*\))?", re.DOTALL)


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
_MEASURES = _classes(jl.measures)


def _games(seed: int = 0) -> dict[str, Any]:
    def seeded(maker: Any) -> Any:
        if "key" not in inspect.signature(maker).parameters:
            return maker
        return functools.partial(maker, jax.random.key(as_count(seed, "the seed"), impl="threefry2x32"))

    return {name: seeded(getattr(jl.games, name)) for name in dir(jl.games)} | {
        "bimatrix": lambda row, column: jl.Game(row, column),
        "symmetric": lambda payoffs: jl.Game.symmetric(payoffs),
        "zero_sum": lambda payoffs: jl.Game.zero_sum(payoffs),
    }


def describe() -> str:
    """Lists everything that can be spelled."""
    groups = {"Learners": _LEARNERS, **_PARTS, "Measures": _MEASURES, "Named games": _games()}
    # Click keeps the line breaks of a paragraph that starts with \b.
    return "\n\n".join(
        "\n  ".join([f"\b\n{heading}:", *(signature(*part).removesuffix("()") for part in parts.items())])
        for heading, parts in groups.items()
    )


def game(spelled: str, seed: int = 0) -> jl.Game:
    """A named game, or that in a file. A generator's games come from `seed`."""
    return build(spelled, _games(seed), {}, "game") if _NAMED.fullmatch(spelled) else jl.read_game(spelled)


def game_along(spelled: str, axes: Sequence[str], seed: int) -> Any:
    """The game as a function of those `axes` that are arguments of it."""
    games, named = _games(seed), _NAMED.fullmatch(spelled)
    if named is None or named[1] not in games:
        return game(spelled, seed)

    def function(**values: Any) -> jl.Game:
        return build(spelled, games, {}, "game", values)

    taken = [name for name in axes if name in inspect.signature(games[named[1]]).parameters]
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in taken]
    function.__signature__ = inspect.Signature(parameters)  # pyright: ignore[reportFunctionMemberAccess]
    return function


def measures(spelled: Sequence[str] | None) -> dict[str, jl.Measure]:
    """Each measure, by its spelling."""
    return {own.removesuffix("()"): build(own, _MEASURES, {}, "measure") for own in spelled or ()}


def starts(spelled: Sequence[str] | None) -> list[Any] | None:
    """Each player's first strategy, if they are given."""
    return [literal(own, "start") for own in spelled] if spelled else None


def learners(spelled: Sequence[str]) -> Any:
    """One learner for all the players, or a list."""
    return learner(spelled[0]) if len(spelled) == 1 else list(map(learner, spelled))


def learner(spelled: str) -> jl.Learner:
    parts = {name: part for group in _PARTS.values() for name, part in group.items()}
    built = build(spelled, _LEARNERS, parts | _LEARNERS, "learner")
    if shape := Batch.of(built).shape:
        raise ValueError(f"{spelled:.60} spells {math.prod(shape)} learners: give each hyperparameter one value")
    return built
