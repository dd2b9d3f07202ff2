"""Exponential weights on the regret of each pair of actions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import log_of_start, logit


class InternalHedgeState(NamedTuple):
    regrets: Sum
    log_start: Float[Array, " actions"] | None


class InternalHedge(Learner):
    """Plays `ψ(rate · Q)`, where `Q[k, l]` sums the gains from playing `l` in place of `k`.

    `ψ(A)` is the stationary law of the chain that jumps from `k` to `l` at the rate `exp(A[k, l])`. With
    payoffs in [0, 1], average internal regret is at most `log(K (K - 1)) / (rate · n) + rate / 8`, and in
    `flow` the second term is absent. So players who all use it approach the correlated equilibria.

        >>> run = jl.play(jl.Stream([[1.0, 0.0]]), jl.InternalHedge(rate=math.log(3)))
        >>> [round(float(p), 4) for p in run.strategy[0]]
        [0.75, 0.25]

    `start=` weighs each jump by the starting probability of the action that it leads to.

    Sorin (2009), "Exponential weight algorithm in continuous time", section 5.2.
    """

    rate: Float[Array, "*batch"] = field(domain="nonnegative")

    def init(self, problem: Problem) -> InternalHedgeState:
        log_start = None if problem.start is None else log_of_start(problem.start)
        return InternalHedgeState(Sum.of(jnp.zeros((problem.actions, problem.actions))), log_start)

    def strategy(self, state: InternalHedgeState) -> Float[Array, " actions"]:
        log_rates = self.rate * state.regrets.value
        if state.log_start is not None:
            log_rates += state.log_start[None, :]
        return logit(log_invariant_measure(log_rates), jnp.ones(()))

    def drift(self, state: InternalHedgeState, feedback: Feedback) -> Any:
        return InternalHedgeState(feedback.swap_regrets, None)  # pyright: ignore[reportArgumentType]


def log_invariant_measure(log_rates: Float[Array, "actions actions"]) -> Float[Array, " actions"]:
    """Returns `log ψ` up to a constant, by the elimination of Grassmann, Taksar and Heyman (1985) in logarithms.

    It never subtracts probabilities, so it stays accurate where a linear solve fails.
    """
    arrivals = []
    for last in range(len(log_rates) - 1, 0, -1):
        # Removing a state sends what would have entered it on to where it would have gone.
        leaving = log_rates[last, :last]
        arrivals.append(log_rates[:last, last] - _log_sum_exp(leaving))
        detours = arrivals[-1][:, None] + leaving[None, :]
        log_rates = jax.lax.optimization_barrier(_log_add_exp(log_rates[:last, :last], detours))
    logs = jnp.zeros(1, log_rates.dtype)
    for arriving in reversed(arrivals):
        logs = jnp.append(logs, _log_sum_exp(logs + arriving))
    return logs


def _log_add_exp(first: Array, second: Array) -> Array:
    """`jnp.logaddexp` without its `log1p`, which is slow, and adds no accuracy that a logarithm needs."""
    larger, smaller = jnp.where(first > second, first, second), jnp.where(first > second, second, first)
    return larger + jnp.log(1 + jnp.exp(smaller - larger))


def _log_sum_exp(values: Array) -> Array:
    if len(values) == 1:
        return values[0]
    largest = jax.lax.stop_gradient(jnp.max(values))
    return largest + jnp.log(jnp.sum(jnp.exp(values - largest)))
