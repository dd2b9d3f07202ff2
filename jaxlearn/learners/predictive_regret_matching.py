"""Regret matching that expects the next round to be like the last."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.values import require
from jaxlearn.learners.regret_matching import RegretMatching, RegretMatchingState


class PredictiveState(NamedTuple):
    matching: RegretMatchingState
    last: Float[Array, " actions"]


class PredictiveRegretMatching(Learner):
    """`p ∝ max(R + r, 0)`, where `R` is as in `RegretMatching` and `r` is the latest round's regrets.

    With alternating updates and `jl.measures.WeightedAverage(2)` it is PCFR+ on a matrix game.

        >>> run = jl.play(jl.Stream([[4.0, 0.0], [0.0, 3.0]]), jl.PredictiveRegretMatching())
        >>> print(run.strategy[0].round(2))
        [0.25 0.75]

    Farina, Kroer and Sandholm (2021), "Faster game solving via predictive Blackwell approachability".

    Attributes:
        plus: Clip `R` at 0 after each round.
    """

    plus: bool = eqx.field(static=True, default=True)

    def __check_init__(self) -> None:
        require(self.plus, bool, "plus", "True or False")

    def init(self, problem: Problem) -> PredictiveState:
        return PredictiveState(RegretMatching(self.plus).init(problem), jnp.zeros(problem.actions))

    def strategy(self, state: PredictiveState) -> Float[Array, " actions"]:
        return RegretMatching(self.plus).strategy(
            state.matching._replace(regrets=state.matching.regrets.add(state.last))
        )

    def update(self, state: PredictiveState, feedback: Feedback) -> PredictiveState:
        return PredictiveState(RegretMatching(self.plus).update(state.matching, feedback), feedback.regrets)
