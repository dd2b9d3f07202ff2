"""Smooth fictitious play, with or without recency."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import log_of_start, logit


class SmoothFictitiousPlay(Learner):
    """The logit response `softmax(z / temperature)` to an average `z` of the payoff vectors.

    `z` starts at 0. It is the plain average, or moves by `recency · (payoffs - z)` each round. With
    payoffs in [0, 1] and the plain average, long-run average regret is at most `temperature · log(K)`.

        >>> run = jl.play(jl.Stream([[2.0, 0.0]]), jl.SmoothFictitiousPlay(1 / math.log(3), recency=0.5))
        >>> print(run.strategy[0].round(2))
        [0.75 0.25]

    `start=` sets `z` to `temperature · log(start)`. The plain average forgets that after one round.

    Fudenberg and Levine (1995), "Consistency and cautious fictitious play", and (2014), "Recency,
    consistent learning, and Nash equilibrium".

    Attributes:
        temperature: The noise in the response, in units of payoff.
        recency: The weight of the latest round, from 0 to 1.
    """

    temperature: Float[Array, "*batch"] = field(domain="positive")
    recency: Float[Array, "*batch"] | None = field(domain="unit", default=None)

    def init(self, problem: Problem) -> Sum:
        if problem.start is None:
            return Sum.of(jnp.zeros(problem.actions))
        return Sum.of(self.temperature * log_of_start(problem.start))

    def strategy(self, state: Sum) -> Float[Array, " actions"]:
        return logit(state.value, self.temperature)

    def log_strategy(self, state: Sum) -> Float[Array, " actions"]:
        return jax.nn.log_softmax(state.value / self.temperature)

    def drift(self, state: Sum, feedback: Feedback) -> Float[Array, " actions"]:
        gain = 1 / feedback.round.astype(state.value.dtype) if self.recency is None else self.recency
        return gain * (feedback.centered - state.value)
