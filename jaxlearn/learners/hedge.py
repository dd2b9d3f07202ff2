"""Hedge, or exponential weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.schedules import Schedule, as_schedule

# Only an action with no prior weight can outscore the leader; this keeps its `0 * exp(...)` at 0.
_LARGEST_EXPONENT = 30.0


class HedgeState(NamedTuple):
    scores: Sum  # The summed payoffs, less a common shift that keeps the leader near 0.
    last: Float[Array, " actions"] | None
    scheduled_rate: Float[Array, ""] | None
    start: Float[Array, " actions"] | None


class Hedge(Learner):
    """Exponential weights: `p ∝ prior · exp(rate · (S + optimism · last payoffs))`, `S` the summed payoffs.

    With payoffs in [0, 1], a uniform prior and no optimism, the average regret after `n` rounds is at
    most `log(K) / (rate · n) + rate / 8` against any opponent.

        >>> run = jl.play(jl.Stream([[1.0, 0.0]]), jl.Hedge(rate=math.log(3)))
        >>> print(run.strategy[0].round(2))
        [0.75 0.25]

    Freund and Schapire (1997), "A decision-theoretic generalization of on-line learning".

    Attributes:
        rate: A number, a `jl.schedules` object or an optax schedule. The strategy of round `t` applies
            that round's rate to all of `S`.
        prior: Weights for the first strategy; uniform by default. An action with weight 0 is never
            played. `start=` takes its place.
        optimism: The extra weight on the latest payoffs; 1 gives optimistic Hedge.
    """

    rate: Float[Array, "*batch"] | Schedule = field(domain="nonnegative", converter=as_schedule)
    prior: Float[Array, "*batch actions"] | None = field("actions", "weights", default=None)
    optimism: Float[Array, "*batch"] | None = field(domain="nonnegative", default=None)

    def init(self, problem: Problem) -> HedgeState:
        zeros = jnp.zeros(problem.actions)
        last = None if self.optimism is None else zeros
        return HedgeState(Sum.of(zeros), last, self._scheduled_rate(1), problem.start)

    def strategy(self, state: HedgeState) -> Float[Array, " actions"]:
        scores, prior = state.scores.value, self._prior(state)
        if self.optimism is not None and state.last is not None:
            scores = scores + self.optimism * state.last
        rate: Any = state.scheduled_rate if isinstance(self.rate, Schedule) else self.rate
        exponents = (scores - _leading(scores, prior)) * rate
        weights = jnp.exp(exponents) if prior is None else prior * jnp.exp(jnp.minimum(exponents, _LARGEST_EXPONENT))
        return weights / jnp.sum(weights)

    def update(self, state: HedgeState, feedback: Feedback) -> HedgeState:
        payoffs = feedback.centered
        scores = state.scores.add(payoffs - _leading(state.scores.value, self._prior(state)))
        last = None if self.optimism is None else payoffs
        return HedgeState(scores, last, self._scheduled_rate(feedback.round + 1), state.start)

    def _prior(self, state: HedgeState) -> Float[Array, " actions"] | None:
        return self.prior if state.start is None else state.start

    def _scheduled_rate(self, round: Array | int) -> Float[Array, ""] | None:
        return self.rate(round) if isinstance(self.rate, Schedule) else None


def _leading(scores: Float[Array, " actions"], prior: Float[Array, " actions"] | None) -> Float[Array, ""]:
    """The highest score among the actions that can be played."""
    playable = scores if prior is None else jnp.where(prior > 0, scores, jnp.finfo(scores.dtype).min)
    return jax.lax.stop_gradient(jnp.max(playable))
