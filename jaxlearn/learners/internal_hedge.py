"""Exponential weights on the regret of each pair of actions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import log_of_start, logit

_UNROLLED = 7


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
    size = len(log_rates)
    if size == 1:
        return jnp.zeros(1, log_rates.dtype)
    if size <= _UNROLLED:
        smaller, arriving = _remove(log_rates, size - 1)
        logs = log_invariant_measure(smaller)
        return jnp.append(logs, _log_sum_exp(logs + arriving))

    def remove(log_rates: Array, last: Array) -> tuple[Array, Array]:
        smaller, arriving = _remove(log_rates, last)
        return jnp.pad(smaller, (0, 1)), arriving

    def restore(logs: Array, removed: tuple[Array, Array]) -> tuple[Array, None]:
        return jnp.where(jnp.arange(size) == removed[0], _log_sum_exp(logs[:-1] + removed[1]), logs), None

    # A loop cannot shrink its matrix, so it wastes work, but it compiles as fast at any size.
    states = jnp.arange(1, size)
    _, arrivals = jax.lax.scan(remove, log_rates, states, reverse=True)
    return jax.lax.scan(restore, jnp.zeros(size, log_rates.dtype), (states, arrivals))[0]


def _remove(log_rates: Array, last: Array | int) -> tuple[Array, Array]:
    """Removes state `last`, sending what would enter it on to where it would go. Later states are gone already.

    Returns the matrix less its final row and column, and each state's rate into `last` over the rate out of it.
    """
    kept, never = jnp.arange(len(log_rates) - 1) < last, jnp.finfo(log_rates.dtype).min / 4
    leaving = jnp.where(kept, log_rates[last, :-1], never)
    arriving = jnp.where(kept, log_rates[:-1, last] - _log_sum_exp(leaving), never)
    return _log_add_exp(log_rates[:-1, :-1], arriving[:, None] + leaving[None, :]), arriving


def _log_add_exp(first: Array, second: Array) -> Array:
    """`jnp.logaddexp` without its `log1p`, which is slow, and adds no accuracy that a logarithm needs."""
    larger, smaller = jnp.where(first > second, first, second), jnp.where(first > second, second, first)
    return larger + jnp.log(1 + jnp.exp(smaller - larger))


def _log_sum_exp(values: Array) -> Array:
    if len(values) == 1:
        return values[0]
    largest = jax.lax.stop_gradient(jnp.max(values))
    return largest + jnp.log(jnp.sum(jnp.exp(values - largest)))
