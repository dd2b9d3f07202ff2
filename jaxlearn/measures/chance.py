"""How likely a run's draws were, which `jl.expectation` differentiates."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.measure import Mean, Round


class LogChance(Mean):
    """The mean log probability of a round's draws, times the rounds. A run that keeps it may be differentiated."""

    def value(self, round: Round) -> Float[Array, ""]:
        if round.moves.actions is None:
            return jnp.zeros(())
        own = jnp.asarray(round.environment.log_chance(round.moves))
        return sum((jnp.log(seen.chance).sum() for seen in round.feedback), own)

    def result(self, state: tuple[Array, Array], rounds: Array) -> Float[Array, ""]:
        return super().result(state, rounds) * rounds
