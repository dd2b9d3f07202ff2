"""Hedge with a rate that tunes itself."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import log_of_start


class AdaHedgeState(NamedTuple):
    scores: Sum  # The summed payoffs, less a common shift that keeps the leader near 0.
    gap: Sum
    log_prior: Float[Array, " actions"]


class AdaHedge(Learner):
    """`p ∝ exp(η · S)` with `η = log(K) / Δ`, where `Δ` sums each round's gap `log <p, exp(η · regrets)> / η`.

    It has nothing to tune and ignores the unit of payoff. With payoffs in [0, 1], the average regret after `n`
    rounds is at most `sqrt(log(K) / n) + (4 / 3 · log(K) + 2) / n`, and far less where one action stays ahead.

        >>> round(float(jl.play(jl.Stream([[2.0, 0.0]]), jl.AdaHedge()).strategy[0][0]), 2)
        0.8

    De Rooij, van Erven, Grünwald and Koolen (2014), "Follow the leader if you can, hedge if you must".
    """

    def init(self, problem: Problem) -> AdaHedgeState:
        zeros = jnp.zeros(problem.actions)
        log_prior = zeros if problem.start is None else log_of_start(problem.start)
        return AdaHedgeState(Sum.of(zeros), Sum.of(jnp.zeros(())), log_prior)

    def strategy(self, state: AdaHedgeState) -> Float[Array, " actions"]:
        return jax.nn.softmax(state.log_prior + _times_rate(state.scores.value, state))

    def log_strategy(self, state: AdaHedgeState) -> Float[Array, " actions"]:
        return jax.nn.log_softmax(state.log_prior + _times_rate(state.scores.value, state))

    def update(self, state: AdaHedgeState, feedback: Feedback) -> AdaHedgeState:
        exponents = _times_rate(feedback.regrets, state)
        # The first form keeps its accuracy at small rates, and the second at large ones.
        gentle = jnp.log1p(jnp.sum(feedback.strategy * jnp.expm1(jnp.minimum(exponents, 1))))
        mixed = jnp.where(jnp.max(exponents) < 1, gentle, jax.nn.logsumexp(self.log_strategy(state) + exponents))
        # The rate is infinite until the actions' payoffs first differ.
        gap = jnp.where(state.gap.value > 0, mixed * state.gap.value / _log_actions(state), jnp.max(feedback.regrets))
        scores = state.scores.add(feedback.centered - jax.lax.stop_gradient(jnp.max(state.scores.value)))
        return AdaHedgeState(scores, state.gap.add(jnp.maximum(gap, 0)), state.log_prior)


def _times_rate(amounts: Array, state: AdaHedgeState) -> Array:
    begun = state.gap.value > 0
    return jnp.where(begun, amounts / jnp.where(begun, state.gap.value, 1) * _log_actions(state), 0)


def _log_actions(state: AdaHedgeState) -> float:
    return math.log(max(len(state.log_prior), 2))
