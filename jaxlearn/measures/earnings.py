"""Measures of what the players earn."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback
from jaxlearn.core.measure import Mean, Measure, Round
from jaxlearn.core.sums import Sum, move


class Payoff(Mean):
    """Each player's mean payoff, which every run reports as `run.payoff`.

    Attributes:
        realized: Count the drawn action in place of the mixed strategy.
    """

    realized: bool = eqx.field(static=True, default=False)

    def value(self, round: Round) -> tuple[Float[Array, ""], ...]:
        if self.realized:
            return tuple(seen.at_action(seen.payoffs) for seen in round.feedback)
        return tuple(jnp.sum(seen.strategy * seen.payoffs, -1) for seen in round.feedback)


class Regret(Mean):
    """Each player's average external regret, which every run reports as `run.regret`.

    It is the best fixed action's mean payoff minus the player's own, and may be negative.

    Attributes:
        realized: Count the drawn action in place of the mixed strategy.
    """

    realized: bool = eqx.field(static=True, default=False)

    def value(self, round: Round) -> tuple[Float[Array, " _actions"], ...]:
        return _regrets(round, self.realized)

    def result(self, state: Any, rounds: Int[Array, ""]) -> tuple[Float[Array, ""], ...]:
        return tuple(jnp.max(regrets, -1) for regrets in super().result(state, rounds))


class WeightedRegret(Measure):
    """Each player's external regret, with a round that is `n` rounds old weighed by `(1 - recency) ** n`.

    It is Fudenberg and Levine's `c / Λ`. The weights shrink the past in place of growing with the round, so
    nothing overflows at any horizon. A recency of 0 gives `Regret`.

    Attributes:
        recency: The paper's μ.
        realized: Count the drawn action in place of the mixed strategy.
        per_action: Report the regret against each action in place of the largest.
    """

    recency: Float[Array, "*batch"] = field(domain="unit")
    realized: bool = eqx.field(static=True, default=False)
    per_action: bool = eqx.field(static=True, default=False)

    def init(self, example: Round) -> tuple[Sum, ...]:
        return tuple(Sum.of(jnp.zeros_like(term)) for term in (1.0, *_regrets(example, self.realized)))

    def drift(self, state: tuple[Sum, ...], round: Round) -> tuple[Array, ...]:
        terms = (1.0, *_regrets(round, self.realized))
        return tuple(term - self.recency * total.value for total, term in zip(state, terms, strict=True))

    def update(self, state: tuple[Sum, ...], round: Round) -> tuple[Sum, ...]:
        return move(state, self.drift(state, round))

    def result(self, state: tuple[Sum, ...], rounds: Int[Array, ""]) -> tuple[Array, ...]:
        weight, *totals = (total.value for total in state)
        return tuple(
            (total if self.per_action else jnp.max(total, -1)) / jnp.where(rounds > 0, weight, 1) for total in totals
        )


class InternalRegret(Mean):
    """Each player's average internal regret: the most it would gain by playing one action in place of another.

    It is never negative. When it is small for every player, the joint play is near a correlated equilibrium.

    Attributes:
        realized: Count the drawn action in place of the mixed strategy.
        per_pair: Report the `(K, K)` matrix of the gains from playing the column in place of the row.
    """

    realized: bool = eqx.field(static=True, default=False)
    per_pair: bool = eqx.field(static=True, default=False)

    def value(self, round: Round) -> tuple[Array, ...]:
        def counted(seen: Feedback) -> Feedback:
            drawn = jax.nn.one_hot(seen.action, seen.strategy.shape[-1], dtype=seen.strategy.dtype)
            return seen.with_only(seen.payoffs, drawn)

        return tuple((counted(seen) if self.realized else seen).swap_regrets for seen in round.feedback)

    def result(self, state: Any, rounds: Int[Array, ""]) -> tuple[Array, ...]:
        return tuple(gains if self.per_pair else jnp.max(gains, (-2, -1)) for gains in super().result(state, rounds))


class SwapRegret(Mean):
    """Each player's average swap regret: the most it would gain by replacing every action with another."""

    realized: bool = eqx.field(static=True, default=False)

    def value(self, round: Round) -> tuple[Array, ...]:
        return InternalRegret(self.realized).value(round)

    def result(self, state: Any, rounds: Int[Array, ""]) -> tuple[Array, ...]:
        return tuple(jnp.max(gains, -1).sum(-1) for gains in super().result(state, rounds))


def _regrets(round: Round, realized: bool) -> tuple[Float[Array, " _actions"], ...]:
    return tuple(
        seen.payoffs - seen.at_action(seen.payoffs)[..., None] if realized else seen.regrets for seen in round.feedback
    )
