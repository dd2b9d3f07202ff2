"""Measures of what the players do."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.core.measure import Mean, Measure, Round
from jaxlearn.environments.tables import joint


class Average(Mean):
    """Each player's mean mixed strategy, which every run reports as `run.average`."""

    def value(self, round: Round) -> tuple[Float[Array, " _actions"], ...]:
        return tuple(feedback.strategy for feedback in round.feedback)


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
        return joint([round.moves.played(player) for player in range(len(round.feedback))])
