"""Regret matching and regret matching+."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import normalized


class RegretMatchingState(NamedTuple):
    regrets: Sum
    start: Float[Array, " actions"] | None


class MatchingRegrets(Learner):
    """Plays each action in proportion to its positive regret."""

    def init(self, problem: Problem) -> RegretMatchingState:
        return RegretMatchingState(Sum.of(jnp.zeros(problem.actions)), problem.start)

    def strategy(self, state: RegretMatchingState) -> Float[Array, " actions"]:
        return normalized(jnp.where(state.regrets.value > 0, state.regrets.value, 0), state.start)

    def drift(self, state: RegretMatchingState, feedback: Feedback) -> Any:
        raise TypeError(
            f"{type(self).__name__} has no continuous form, since its flow has no solution from zero regret: "
            "use jl.Potential(jl.potentials.Blackwell(offset=...))"
        )


class RegretMatching(MatchingRegrets):
    """`p ∝ max(R, 0)`, where `R` sums `payoffs - <strategy, payoffs>`.

    While no regret is positive it plays uniformly, or `start=` if that was given. It has nothing to
    tune and ignores the unit of payoff. With payoffs in [0, 1], the average regret after `n` rounds is
    at most `sqrt((K - 1) / n)` against any opponent.

        >>> run = jl.play(jl.Stream([[6.0, 6.0, 0.0]]), jl.RegretMatching())
        >>> print(run.strategy[0].round(2))
        [0.5 0.5 0. ]

    Hart and Mas-Colell (2000), "A simple adaptive procedure leading to correlated equilibrium", and
    Tammelin (2014), "Solving large imperfect information games using CFR+".

    Attributes:
        plus: Clip `R` at 0 after each round.
    """

    plus: bool = eqx.field(static=True, default=False)

    def __check_init__(self) -> None:
        if not isinstance(self.plus, bool | np.bool_):
            raise TypeError(f"plus must be True or False, got {self.plus!r:.60}")

    def update(self, state: RegretMatchingState, feedback: Feedback) -> RegretMatchingState:
        regrets = state.regrets.add(feedback.regrets)
        if self.plus:
            negative = regrets.value < 0
            regrets = jax.tree.map(lambda part: jnp.where(negative, 0, part), regrets)
        return RegretMatchingState(regrets, state.start)
