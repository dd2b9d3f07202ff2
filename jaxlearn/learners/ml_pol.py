"""Polynomial weights with a rate for each action that tunes itself."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import normalized


class MLpolState(NamedTuple):
    regrets: Sum  # In units of `largest`, as `squares` is, so that no unit of payoff overflows.
    squares: Sum
    largest: Float[Array, ""]
    start: Float[Array, " actions"] | None


class MLpol(Learner):
    """`p ∝ max(R, 0) / (B + V)`, where `R` sums each action's regrets, `V` their squares, and `B` is the top square.

    It has nothing to tune and ignores the unit of payoff. While no regret is positive it plays uniformly, or `start=`.

        >>> print(jl.play(jl.Stream([[5.0, 4.0, 0.0]]), jl.MLpol()).strategy[0].round(2))
        [0.61 0.39 0.  ]

    Gaillard, Stoltz and van Erven (2014), "A second-order bound with excess losses", with `B` as in the opera package.
    """

    def init(self, problem: Problem) -> MLpolState:
        zeros = Sum.of(jnp.zeros(problem.actions))
        return MLpolState(zeros, zeros, jnp.zeros(()), problem.start)

    def strategy(self, state: MLpolState) -> Float[Array, " actions"]:
        regrets = state.regrets.value
        return normalized(jnp.where(regrets > 0, regrets, 0) / (1 + state.squares.value), state.start)

    def update(self, state: MLpolState, feedback: Feedback) -> MLpolState:
        largest = jnp.maximum(state.largest, jnp.max(jnp.abs(feedback.regrets)))
        unit = jnp.where(largest > 0, largest, 1)
        shrink, regrets = jnp.where(largest > state.largest, state.largest / unit, 1), feedback.regrets / unit
        return MLpolState(
            jax.tree.map(lambda part: part * shrink, state.regrets).add(regrets),
            jax.tree.map(lambda part: part * shrink**2, state.squares).add(regrets**2),
            largest,
            state.start,
        )
