"""The learner protocol: what a rule must define, and what it gets to see."""

import abc
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxlearn.core.values import is_traced

T = TypeVar("T")

NO_KEY = "it needs randomness, and none was given: pass key=jax.random.key(seed)"
NO_ACTION = (
    "no action was drawn: pass key=jax.random.key(seed) to play and leave sample on, or action= to an online update"
)
NO_OUTCOMES = (
    "this setting shows only payoff vectors: use a Game or Stream.from_outcomes(utility, outcomes), "
    "or give utility= and outcome= to an online learner"
)


def available(value: T | None, name: str, reason: str) -> T:
    """Returns `value`, or explains why this setting cannot give it."""
    if value is None:
        raise ValueError(f"{name} was read, but {reason}")
    return value


class Problem(eqx.Module):
    """What a learner knows before the first round.

    Attributes:
        actions: The number of its actions.
        start: The first strategy that the caller asked for, or `None`.
        outcome_start: The distribution of outcomes that the other players' starts give, or `None`.
    """

    actions: int = eqx.field(static=True)
    start: Float[Array, " actions"] | None = None
    _utility: Float[Array, "actions outcomes"] | None = None
    _key: PRNGKeyArray | None = None
    outcome_start: Float[Array, " outcomes"] | None = None

    @property
    def utility(self) -> Float[Array, "actions outcomes"]:
        """Its payoff for each action and outcome."""
        return available(self._utility, "problem.utility", NO_OUTCOMES)

    @property
    def outcomes(self) -> int:
        """The number of outcomes: in a game, of the other players' joint actions."""
        return available(self._utility, "problem.outcomes", NO_OUTCOMES).shape[1]

    @property
    def key(self) -> PRNGKeyArray:
        """A key of its own."""
        return available(self._key, "problem.key", NO_KEY)


class Feedback(eqx.Module):
    """What a learner sees after a round. What it does not read is never computed.

    Attributes:
        payoffs: What each of its actions would have earned.
        strategy: The mixed strategy that it played.
        round: The number of the round, from 1.
    """

    payoffs: Float[Array, " actions"]
    strategy: Float[Array, " actions"]
    round: Int[Array, ""]
    _action: Int[Array, ""] | None = None
    _outcome: Float[Array, " outcomes"] | None = None
    _key: PRNGKeyArray | None = None
    _utility: Float[Array, "actions outcomes"] | None = None

    @property
    def action(self) -> Int[Array, ""]:
        """The action drawn from `strategy`."""
        return available(self._action, "feedback.action", NO_ACTION)

    @property
    def outcome(self) -> Float[Array, " outcomes"]:
        """The distribution of what it faced: one-hot in sampled play."""
        return available(self._outcome, "feedback.outcome", NO_OUTCOMES)

    @property
    def key(self) -> PRNGKeyArray:
        """A key of its own, new each round."""
        return available(self._key, "feedback.key", NO_KEY)

    @property
    def utility(self) -> Float[Array, "actions outcomes"]:
        """Its payoff for each action and outcome."""
        return available(self._utility, "feedback.utility", NO_OUTCOMES)

    @property
    def centered(self) -> Float[Array, " actions"]:
        """`payoffs` less their maximum, so that a common offset cannot swamp their differences."""
        return self.payoffs - jax.lax.stop_gradient(jnp.max(self.payoffs))

    @property
    def regrets(self) -> Float[Array, " actions"]:
        """`payoffs - <strategy, payoffs>`, accurate even where it is far smaller than the payoffs."""
        centered = self.centered
        return centered - jnp.sum(self.strategy * centered)


class Learner(eqx.Module):
    """A learning rule: hyperparameters, declared with `jl.field`, and three pure functions.

    Write them for one player of one game. `play` adds the batch, the loop and the speed.
    """

    @abc.abstractmethod
    def init(self, problem: Problem) -> Any:
        """Returns the first state: any pytree of arrays."""

    @abc.abstractmethod
    def strategy(self, state: Any) -> Float[Array, " actions"]:
        """Returns the mixed strategy to play from `state`."""

    @abc.abstractmethod
    def update(self, state: Any, feedback: Feedback) -> Any:
        """Returns the next state, with the structure, shapes and dtypes of `state`."""

    def __repr__(self) -> str:
        def spell(leaf: Any) -> Any:
            if (
                not isinstance(leaf, jax.Array)
                or is_traced(leaf)
                or leaf.size > 10
                or not jnp.issubdtype(leaf.dtype, jnp.number)
            ):
                return leaf
            return np.asarray(leaf).astype(str).astype(float if eqx.is_inexact_array(leaf) else int).tolist()

        return eqx.tree_pformat(jax.tree.map(spell, self))
