"""Hedge that can follow a changing best action."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import log_of_start

_STEEP = 30.0


class FixedShare(Learner):
    """`p ← (1 - share) · q + share / K`, where `q ∝ p · exp(rate · payoffs)`. With no share it is Hedge.

    With payoffs in [0, 1], its total regret after `n` rounds against any sequence of actions that switches `m` times
    is at most `(log(K) + m · log(K / share) - (n - 1 - m) · log(1 - share)) / rate + rate · n / 8`.

        >>> print(jl.play(jl.Stream([[1.0, 0.0]]), jl.FixedShare(math.log(3), share=0.2)).strategy[0][0].round(2))
        0.7

    Herbster and Warmuth (1998), "Tracking the best expert".
    """

    rate: Float[Array, "*batch"] = field(domain="nonnegative")
    share: Float[Array, "*batch"] = field(domain="unit")

    def init(self, problem: Problem) -> Sum:
        return Sum.of(jnp.zeros(problem.actions) if problem.start is None else log_of_start(problem.start))

    def strategy(self, state: Sum) -> Float[Array, " actions"]:
        return jax.nn.softmax(state.value)

    def log_strategy(self, state: Sum) -> Float[Array, " actions"]:
        return jax.nn.log_softmax(state.value)

    def update(self, state: Sum, feedback: Feedback) -> Sum:
        moved = state.add(self.rate * feedback.centered - jax.lax.stop_gradient(jnp.max(state.value)))
        # These are the logarithms of the mean weight, and of its ratio to each weight.
        mean = jax.nn.logsumexp(moved.value) - math.log(len(moved.value))
        behind = mean - moved.value
        shared = moved.add(jnp.log1p(self.share * jnp.expm1(jnp.minimum(behind, _STEEP))))
        # Far behind, the ratio would overflow, and the share is nearly all that an action has.
        floor = Sum.of(jnp.logaddexp(moved.value, mean + jnp.log(jnp.where(self.share > 0, self.share, 1))))
        return jax.tree.map(lambda *both: jnp.where((behind > _STEEP) & (self.share > 0), *both), floor, shared)
