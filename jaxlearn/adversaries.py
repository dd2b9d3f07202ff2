"""Opponents that adapt to one learner in order to hurt it."""

import abc
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.environment import Environment, Moves, Observation
from jaxlearn.core.fields import field
from jaxlearn.core.values import as_count
from jaxlearn.environments.tables import against_mixture

__all__ = ["Adversary", "PunishLast", "PunishLikeliest"]


def _as_utility(value: Any) -> Any:
    if isinstance(value, numbers.Integral):
        return 1 - np.eye(as_count(value, "the number of actions", least=1))
    return value


class Adversary(Environment):
    """A state machine that chooses each round's outcome, knowing the learner's current mixed strategy.

    It sees the action drawn from that strategy only afterwards, in `update(state, moves)`. A subclass
    defines `choose`, and `init` and `update` if it has a memory.

    Attributes:
        utility: The learner's payoff for each action and outcome, of shape `(*batch, K, Y)`. A number `K`
            stands for the table in which outcome `k` pays 0 to action `k` and 1 to the others.
    """

    utility: Float[Array, "*batch actions outcomes"] = field(("actions", "outcomes"), converter=_as_utility)

    def __check_init__(self) -> None:
        if not self.utility.size:
            raise ValueError(f"utility must not be empty, got shape {self.utility.shape}")

    @abc.abstractmethod
    def choose(self, state: Any, strategy: Float[Array, " actions"]) -> Float[Array, " outcomes"]:
        """Returns this round's distribution over outcomes."""

    def worst_for(self, target: Float[Array, " actions"]) -> Float[Array, " outcomes"]:
        """The outcome that pays an action least (the first, in a tie), averaged over the actions of `target`."""
        worst = jax.nn.one_hot(jnp.argmin(self.utility, axis=1), self.utility.shape[1], dtype=target.dtype)
        return jnp.dot(target, worst, precision="highest")

    @property
    def actions(self) -> tuple[int, ...]:
        return self.utility.shape[-2:-1]

    @property
    def can_flow(self) -> bool:
        return False

    def payoffs_of(self, player: int) -> Array:
        return self.utility

    def utility_of(self, player: int) -> Float[Array, "actions outcomes"]:
        return self.utility

    def observe(self, state: Any, moves: Moves, player: int) -> Observation:
        return against_mixture(self.utility, self.choose(state, moves.strategies[0]))


class PunishLikeliest(Adversary):
    """Chooses the worst outcome for the learner's likeliest action (the first, in a tie).

    >>> run = jl.play(jl.adversaries.PunishLikeliest(2), jl.Hedge(rate=100.0), rounds=100)
    >>> round(float(run.regret[0]), 2)
    0.25
    """

    def choose(self, state: None, strategy: Float[Array, " actions"]) -> Float[Array, " outcomes"]:
        return self.worst_for(jax.nn.one_hot(jnp.argmax(strategy), len(strategy), dtype=strategy.dtype))


class PunishLast(Adversary):
    """Chooses the worst outcome for the action that the learner drew last.

    In expected play it punishes each action by its last probability. In round 1 it punishes all alike.
    """

    def init(self) -> Float[Array, " actions"]:
        return jnp.full(self.actions, 1 / self.actions[0])

    def choose(self, state: Array, strategy: Float[Array, " actions"]) -> Float[Array, " outcomes"]:
        return self.worst_for(state)

    def update(self, state: Array, moves: Moves) -> Float[Array, " actions"]:
        return moves.played(0)
