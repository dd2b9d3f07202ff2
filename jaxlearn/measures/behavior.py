"""Measures of what the players do."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.core.fields import field
from jaxlearn.core.measure import Mean, Measure, Round
from jaxlearn.core.sums import Sum, move
from jaxlearn.environments.tables import joint


class Average(Mean):
    """Each player's mean mixed strategy, which every run reports as `run.average`."""

    def value(self, round: Round) -> tuple[Float[Array, " _actions"], ...]:
        return tuple(feedback.strategy for feedback in round.feedback)


class WeightedAverage(Measure):
    """Each player's mean mixed strategy, with round `t` weighed by `t ** power`. CFR+ has a power of 1, and DCFR 2."""

    power: Float[Array, "*batch"] = field(domain="nonnegative", default=1.0)

    def init(self, example: Round) -> tuple[Sum, ...]:
        return tuple(Sum.of(jnp.zeros_like(term)) for term in (1.0, *example.moves.strategies))

    def drift(self, state: tuple[Sum, ...], round: Round) -> tuple[Array, ...]:
        # The sums are kept in units of the latest weight, so that they cannot overflow.
        now = round.moves.round.astype(self.power.dtype)
        if round.moves.time is None:
            fading = -jnp.expm1(self.power * jnp.log1p(-1 / jnp.maximum(now, 2)))
        else:
            fading = self.power / now
        return tuple(
            term - fading * total.value for total, term in zip(state, (1.0, *round.moves.strategies), strict=True)
        )

    def update(self, state: tuple[Sum, ...], round: Round) -> tuple[Sum, ...]:
        return move(state, self.drift(state, round))

    def result(self, state: tuple[Sum, ...], rounds: Int[Array, ""]) -> tuple[Array, ...]:
        return tuple(total.value / jnp.where(rounds > 0, state[0].value, 1) for total in state[1:])


class Action(Measure):
    """The action that each player drew last, or -1 before the first round. It needs sampled play.

    With `record=1`, `run.history.measures` holds every action of the run.
    """

    def init(self, example: Round) -> tuple[Int[Array, ""], ...]:
        return tuple(jnp.full_like(feedback.action, -1) for feedback in example.feedback)

    def update(self, state: tuple[Array, ...], round: Round) -> tuple[Int[Array, ""], ...]:
        return tuple(feedback.action for feedback in round.feedback)


class JointPlay(Mean):
    """The distribution of play over action profiles, of shape `(*batch, K_0, ..., K_n-1)`.

    In sampled play it is the frequency of each drawn profile. In expected play it is the mean product of
    the mixed strategies, which is correlated when they move together.
    """

    def value(self, round: Round) -> Float[Array, "..."]:
        if round.environment.members is not None:
            raise TypeError(
                f"JointPlay needs players who each have an axis, and a {type(round.environment).__name__} has too many"
            )
        return joint([round.moves.played(player) for player in range(len(round.feedback))])
