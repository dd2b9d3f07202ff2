"""Hedge, or exponential weights."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem, safe_log
from jaxlearn.core.sums import Sum
from jaxlearn.core.values import as_array, as_count
from jaxlearn.schedules import Power, Schedule, as_schedule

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
    most `log(K) / (rate · n) + rate / 8` against any opponent. In `flow` it is Sorin's CTEW, which in a game
    is the replicator dynamic.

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

    @classmethod
    def star(cls, alpha: Any) -> Self:
        """Sorin's EW*(α), whose weights are `(1 + alpha) ** S`. His EW(A) is `Hedge(A)`."""
        return cls(jnp.log1p(as_array(alpha, "alpha", "nonnegative")))

    @classmethod
    def tuned(cls, rounds: Any, actions: int) -> Self:
        """The rate `sqrt(8 log(K) / n)`, for an average regret of at most `sqrt(log(K) / 2n)` after `n` rounds."""
        rounds = as_array(rounds, "rounds", "count").astype(float)
        return cls(jnp.sqrt(8 * math.log(as_count(actions, "actions", least=1)) / rounds))

    @classmethod
    def anytime(cls, actions: int) -> Self:
        """The rate `sqrt(4 log(K) / t)`, for an average regret of at most `sqrt(log(K) / n)` after every `n`."""
        return cls(Power(math.sqrt(4 * math.log(as_count(actions, "actions", least=1))), -0.5))  # pyright: ignore[reportArgumentType]

    def init(self, problem: Problem) -> HedgeState:
        zeros = jnp.zeros(problem.actions)
        last = None if self.optimism is None else zeros
        return HedgeState(Sum.of(zeros), last, self._scheduled_rate(1), problem.start)

    def strategy(self, state: HedgeState) -> Float[Array, " actions"]:
        exponents, prior = self._exponents(state), self._prior(state)
        weights = jnp.exp(exponents) if prior is None else prior * jnp.exp(jnp.minimum(exponents, _LARGEST_EXPONENT))
        return weights / jnp.sum(weights)

    def log_strategy(self, state: HedgeState) -> Float[Array, " actions"]:
        exponents = self._exponents(state)
        prior = self._prior(state)
        if prior is None:
            return jax.nn.log_softmax(exponents)
        # Summing the weights themselves gives a prior of 0 its one-sided derivative.
        total = jnp.sum(prior * jnp.exp(jnp.minimum(exponents, _LARGEST_EXPONENT)))
        return exponents + safe_log(prior) - jnp.log(total)

    def drift(self, state: HedgeState, feedback: Feedback) -> Any:
        if feedback.continuous and self.optimism is not None:
            raise TypeError("Hedge with optimism has no continuous form: the latest round has no weight there")
        return HedgeState(feedback.centered, None, None, None)  # pyright: ignore[reportArgumentType]

    def refresh(self, state: HedgeState, round: Array, utility: Array | None) -> HedgeState:
        return state._replace(scheduled_rate=self._scheduled_rate(round))

    def update(self, state: HedgeState, feedback: Feedback) -> HedgeState:
        payoffs = self.drift(state, feedback).scores
        scores = state.scores.add(payoffs - _leading(state.scores.value, self._prior(state)))
        moved = state._replace(scores=scores, last=None if self.optimism is None else payoffs)
        return self.refresh(moved, feedback.round + 1, None)

    def _exponents(self, state: HedgeState) -> Float[Array, " actions"]:
        scores = state.scores.value
        if self.optimism is not None and state.last is not None:
            scores = scores + self.optimism * state.last
        rate: Any = state.scheduled_rate if isinstance(self.rate, Schedule) else self.rate
        return (scores - _leading(scores, self._prior(state))) * rate

    def _prior(self, state: HedgeState) -> Float[Array, " actions"] | None:
        return self.prior if state.start is None else state.start

    def _scheduled_rate(self, round: Array | int) -> Float[Array, ""] | None:
        return self.rate(round) if isinstance(self.rate, Schedule) else None


def _leading(scores: Float[Array, " actions"], prior: Float[Array, " actions"] | None) -> Float[Array, ""]:
    """The highest score among the actions that can be played."""
    playable = scores if prior is None else jnp.where(prior > 0, scores, jnp.finfo(scores.dtype).min)
    return jax.lax.stop_gradient(jnp.max(playable))
