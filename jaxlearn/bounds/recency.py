"""The bounds of Fudenberg and Levine (2014). A `utility` has shape `(*batch, K, Y)`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.beliefs import Beliefs, LimitedMemory, track
from jaxlearn.core.broadcasting import broadcasting
from jaxlearn.core.learner import Feedback
from jaxlearn.core.sums import Sum
from jaxlearn.core.values import as_array, require


@broadcasting
def memory_error(size: Any, num_outcomes: Any, adaptive: bool = False) -> Array:
    """Theorem 1: bounds the expected L1 distance of a limited memory from the recursive belief.

    It holds at every round, for every `discard` and `candidates`, if both start at the same belief.

        >>> float(jl.bounds.memory_error(size=16, num_outcomes=2))
        0.25

    Args:
        adaptive: Whether the outcomes may react to the memory, as in a game.
    """
    size, outcomes = as_array(size, "size", "count"), as_array(num_outcomes, "num_outcomes", "count")
    return jnp.sqrt(_real(outcomes - (not adaptive)) / _real(size))


def memory_variance(memory: LimitedMemory, outcomes: Any, num_outcomes: int) -> Float[Array, "*batch T Y"]:
    """Theorem 1, exactly: the variance of each of the memory's beliefs after each of these fixed `outcomes`."""
    require(memory, LimitedMemory, "memory", "a jl.beliefs.LimitedMemory")
    return track(_Variance(memory), outcomes, num_outcomes)


@broadcasting
def stationary_variance(memory: LimitedMemory, frequency: Any) -> Array:
    """The long-run variance of the memory's belief in an outcome that comes independently with `frequency`."""
    require(memory, LimitedMemory, "memory", "a jl.beliefs.LimitedMemory")
    frequency = as_array(frequency, "frequency", "unit")
    size, chosen = _real(memory.size), _real(memory.size if memory.candidates is None else memory.candidates)
    # The chance that one observation is discarded, given that another is.
    also = memory.discard * (chosen - 1) / jnp.maximum(size - 1, 1)
    return frequency * (1 - frequency) * (1 / size + (1 - 1 / size) * also / (2 - also))


@broadcasting
def recency_regret(rounds: Any, utility: Any, temperature: Any, recency: Any, prior: Any = None) -> Array:
    """Theorem 2, tightened: bounds `WeightedRegret(recency)` on every sequence of outcomes.

    It is for `FictitiousPlay(Recursive(recency, prior), Logit(temperature))`. With `w = (1 - recency) ** rounds`
    and `D` the most that the gap between two actions' payoffs changes from one outcome to another, it is

        temperature · log K + recency · D² / (8 · temperature) + (first + temperature · log K) · w / (1 - w),

    where `first` is the span of the payoffs that the prior expects.
    """
    recency = as_array(recency, "recency", "(0, 1]")
    prior = None if prior is None else as_array(prior, "prior", "weights")
    return _regret(rounds, _as_utility(utility), temperature, recency, recency, prior)


@broadcasting
def recency_regret_in_paper(rounds: Any, actions: Any, payoff_bound: Any, zeta: Any, recency: Any) -> Array:
    """Theorem 2 as printed, `7U (1 / (μ Λ) + ζ + B μ / ζ)`, with `B = 2 log(K) / 7`.

    It is for the regularizer `U · entropy / log K`, so the logit's temperature is `ζ U / log K`.
    """
    rounds, actions = as_array(rounds, "rounds", "count"), as_array(actions, "actions", "[2, inf)")
    payoff_bound, zeta = as_array(payoff_bound, "payoff_bound", "positive"), as_array(zeta, "zeta", "(0, 1]")
    recency = as_array(recency, "recency", "(0, 1]")
    return 7 * payoff_bound * (_prior_odds(rounds, recency) + zeta + 2 / 7 * jnp.log(actions) * recency / zeta)


@broadcasting
def best_temperature(utility: Any, recency: Any) -> Array:
    """The temperature that minimizes `recency_regret` in the long run, where it is `D · sqrt(recency · log(K) / 2)`."""
    utility, recency = _as_utility(utility), as_array(recency, "recency", "(0, 1]")
    return _swing(utility) * jnp.sqrt(recency / (8 * float(np.log(utility.shape[-2]))))


@broadcasting
def memory_regret(
    rounds: Any, utility: Any, temperature: Any, memory: LimitedMemory, slack: Any = 0.0, adaptive: bool = False
) -> Array:
    """Bounds the expectation of `WeightedRegret(memory.recency)`. Single runs can exceed it.

    It is for `StickyPlay(memory, temperature, slack)` or, with no slack, `FictitiousPlay(memory, Logit(temperature))`.
    It is `recency_regret` with `recency + (1 - discard) / size` in the middle term, plus `2 U · slack`, where `U` is
    the largest absolute payoff. It also bounds each action's own expected regret against any adversary.

    Args:
        adaptive: Whether the outcomes may react to the learner. That adds `U · sqrt(Y / size) / (1 - w)`.
    """
    require(memory, LimitedMemory, "memory", "a jl.beliefs.LimitedMemory")
    utility, slack = _as_utility(utility), as_array(slack, "slack", "[0, 0.5)")
    outcomes, largest = utility.shape[-1], jnp.abs(utility).max((-2, -1))
    if memory.prior is not None and memory.prior.shape[-1] != outcomes:
        raise ValueError(f"the memory's prior has {memory.prior.shape[-1]} outcomes, and utility has {outcomes}")
    first_counts = jnp.vectorize(
        lambda size, prior: LimitedMemory(size, 1.0, prior=prior).init(outcomes, None),  # pyright: ignore[reportArgumentType]
        signature="(),(y)->(y)",
    )(memory.size, jnp.ones(outcomes) if memory.prior is None else memory.prior)
    jumps = memory.recency + (1 - memory.discard) / _real(memory.size)
    bound = _regret(rounds, utility, temperature, memory.recency, jumps, _real(first_counts)) + 2 * largest * slack
    if adaptive:
        odds = _prior_odds(as_array(rounds, "rounds", "count"), memory.recency)
        bound += largest * memory_error(memory.size, outcomes, adaptive=True) * (1 + odds)
    return bound


class _Variance(Beliefs):
    """Follows a memory's mean and variance, and reports the variance where a belief would be."""

    memory: LimitedMemory

    def init(self, outcomes: int, start: Array | None) -> tuple[Sum, Sum]:
        return Sum.of(self.memory.belief(self.memory.init(outcomes, start))), Sum.of(jnp.zeros(outcomes))

    def belief(self, state: tuple[Sum, Sum]) -> Array:
        return state[1].value

    def update(self, state: tuple[Sum, Sum], feedback: Feedback) -> tuple[Sum, Sum]:
        (mean, variance), memory = state, self.memory
        recency, size = memory.recency, _real(memory.size)
        spared = 0 if memory.candidates is None else _real(memory.size - memory.candidates)
        # Between the events that two given observations are discarded.
        covariance = -recency * memory.discard * spared / (size * jnp.maximum(size - 1, 1))
        surprise = jnp.abs(mean.value - feedback.outcome)
        added = (recency * (1 - recency) - covariance) * surprise / size + covariance * surprise**2
        return (
            mean.add(recency * feedback.outcome - recency * mean.value),
            variance.add(added - (recency * (2 - recency) - covariance) * variance.value),
        )


def _regret(rounds: Any, utility: Array, temperature: Any, recency: Array, jumps: Array, prior: Array | None) -> Array:
    """`jumps` is the mean square of the weight that a round gets, over its mean."""
    rounds, temperature = as_array(rounds, "rounds", "count"), as_array(temperature, "temperature", "positive")
    weights = jnp.ones(utility.shape[-1]) if prior is None else prior
    first = jnp.ptp(jnp.sum(utility * (weights / weights.sum(-1, keepdims=True))[..., None, :], -1), -1)
    noise = temperature * float(np.log(utility.shape[-2]))
    return noise + jumps * _swing(utility) ** 2 / (8 * temperature) + (first + noise) * _prior_odds(rounds, recency)


def _prior_odds(rounds: Array, recency: Array) -> Array:
    """The weight of the prior over that of the observations, the paper's `1 / (μ Λ)`."""
    return 1 / jnp.expm1(-_real(rounds) * jnp.log1p(-recency))


def _swing(utility: Array) -> Array:
    """`D`: the most that the gap between two actions' payoffs changes from one outcome to another."""
    return jnp.ptp(utility[..., :, None, :] - utility[..., None, :, :], -1).max((-2, -1))


def _as_utility(utility: Any) -> Array:
    utility = as_array(utility, "utility")
    if utility.ndim < 2:
        raise ValueError(f"utility must have shape (*batch, actions, outcomes), got {utility.shape}")
    return utility


def _real(count: Array) -> Array:
    return count.astype(float)
