"""The protocol of a belief process."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.learner import Feedback, Problem

MOST_OUTCOMES = 50_000


class Beliefs(eqx.Module):
    """A process that turns observed outcomes into a distribution over the next one, written for one run."""

    @abc.abstractmethod
    def init(self, outcomes: int, start: Float[Array, " outcomes"] | None) -> Any:
        """Returns the first state. `start`, if there is one, takes the place of the prior."""

    @abc.abstractmethod
    def belief(self, state: Any) -> Float[Array, " outcomes"]:
        """Returns the distribution that `state` stands for."""

    @abc.abstractmethod
    def update(self, state: Any, feedback: Feedback) -> Any:
        """Returns the state after `feedback.outcome`."""

    def drift(self, state: Any, feedback: Feedback) -> Any:
        """Returns the rate of change of `state`, for `flow`."""
        raise TypeError(f"{type(self).__name__} beliefs have no continuous form")


def begin_beliefs(process: Beliefs, problem: Problem) -> Any:
    """Returns the first state of a learner's beliefs, which start at the other players' starts."""
    if problem.outcomes > MOST_OUTCOMES:
        raise ValueError(
            f"this player faces {problem.outcomes:,} outcomes, and beliefs can track at most {MOST_OUTCOMES:,}. "
            "Use SmoothFictitiousPlay, which responds to average payoffs and tracks no outcomes."
        )
    return process.init(problem.outcomes, problem.outcome_start)


def first_belief(outcomes: int, start: Array | None, prior: Array | None = None) -> Float[Array, " outcomes"]:
    """The start if there is one, or else the prior, or else the uniform distribution."""
    weights = prior if start is None else start
    return jnp.full(outcomes, 1 / outcomes) if weights is None else weights / jnp.sum(weights)


def proportions(counts: Float[Array, " outcomes"]) -> Float[Array, " outcomes"]:
    """`counts` over their sum. Rounding can leave one that has faded away just below 0."""
    counts = jnp.where(counts < 0, 0, counts)
    return counts / jnp.sum(counts)
