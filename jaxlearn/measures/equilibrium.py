"""How far play is from a Nash equilibrium."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.environment import Environment, Moves
from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback
from jaxlearn.core.measure import Ending, Measure, Round
from jaxlearn.core.values import require
from jaxlearn.measures.behavior import WeightedAverage


class NashGap(Measure):
    """The sum of the players' gains from deviating, as in `jl.analysis.nash_gap`.

    Attributes:
        average: Judge `run.average` in place of `run.strategy`.
        power: Judge the average in which round `t` weighs `t ** power`.
    """

    average: bool = eqx.field(static=True, default=False)
    power: Float[Array, "*batch"] | None = field(domain="nonnegative", default=None)

    def __check_init__(self) -> None:
        require(self.average, bool, "average", "True or False")

    def init(self, example: Round) -> Any:
        require_fixed_game(example.environment, "NashGap")
        return None if self.power is None else WeightedAverage(self.power).init(example)

    def update(self, state: Any, round: Round) -> Any:
        return None if self.power is None else WeightedAverage(self.power).update(state, round)

    def drift(self, state: Any, round: Round) -> Any:
        return None if self.power is None else WeightedAverage(self.power).drift(state, round)

    def conclude(self, state: Any, ending: Ending) -> Float[Array, ""]:
        judged = ending.average if self.average else ending.strategy
        if self.power is not None:
            judged = WeightedAverage(self.power).result(state, ending.rounds)
        # Before any round there is no average, and the first strategy stands in for it.
        judged = [jnp.where(ending.rounds > 0, *both) for both in zip(judged, ending.strategy, strict=True)]
        return gains_from_deviating(ending.environment, judged)


def require_fixed_game(environment: Environment, name: str) -> None:
    """Raises unless the payoffs follow from the strategies alone."""
    if not environment.can_flow or environment.horizon is not None or environment.varies_with_time:
        raise TypeError(f"{name} needs a game that stays the same, got a {type(environment).__name__}")


def gains_from_deviating(environment: Environment, strategies: Sequence[Array]) -> Float[Array, ""]:
    """Their sum over all the players of one game."""
    moves = Moves(tuple(strategies), None, jnp.int32(1), jnp.int32(0))
    seen = (Feedback(environment.observe(None, moves, i).payoffs, own, moves.round) for i, own in enumerate(strategies))
    return sum((jnp.max(own.regrets, -1).sum() for own in seen), jnp.zeros(()))
