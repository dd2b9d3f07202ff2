"""Measures of what the players earn."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.core.measure import Mean, Round


class Payoff(Mean):
    """Each player's mean payoff, which every run reports as `run.payoff`.

    Attributes:
        realized: Count the drawn action in place of the mixed strategy.
    """

    realized: bool = eqx.field(static=True, default=False)

    def value(self, round: Round) -> tuple[Float[Array, ""], ...]:
        if self.realized:
            return tuple(seen.payoffs[seen.action] for seen in round.feedback)
        return tuple(jnp.sum(seen.strategy * seen.payoffs) for seen in round.feedback)


class Regret(Mean):
    """Each player's average external regret, which every run reports as `run.regret`.

    It is the best fixed action's mean payoff minus the player's own, and may be negative.

    Attributes:
        realized: Count the drawn action in place of the mixed strategy.
    """

    realized: bool = eqx.field(static=True, default=False)

    def value(self, round: Round) -> tuple[Float[Array, " _actions"], ...]:
        if self.realized:
            return tuple(seen.payoffs - seen.payoffs[seen.action] for seen in round.feedback)
        return tuple(seen.regrets for seen in round.feedback)

    def result(self, state: Any, rounds: Int[Array, ""]) -> tuple[Float[Array, ""], ...]:
        return tuple(jnp.max(regrets) for regrets in super().result(state, rounds))
