"""One population that plays a symmetric game against itself."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.draws import pick, scored
from jaxlearn.core.environment import Environment, Moves, Observation
from jaxlearn.core.fields import field
from jaxlearn.environments.tables import against_mixture, against_outcome, as_square


class Population(Environment):
    """One learner that stands for a whole population and meets its own strategy.

    In sampled play the opponent's action is a second, independent draw from that strategy.

        >>> hawk_dove = jl.Population([[-1, 2], [0, 1]])
        >>> run = jl.play(hawk_dove, jl.Hedge(0.1), rounds=500, start=[[0.9, 0.1]])
        >>> print(run.strategy[0].round(2))
        [0.5 0.5]

    Attributes:
        payoffs: `payoffs[own action, opponent's action]`, of shape `(*batch, K, K)`.
    """

    payoffs: Float[Array, "*batch actions actions"] = field(("actions", "actions"), converter=as_square)

    @property
    def actions(self) -> tuple[int, ...]:
        return self.payoffs.shape[-1:]

    def payoffs_of(self, player: int) -> Array:
        return self.payoffs

    def utility_of(self, player: int) -> Float[Array, "actions actions"]:
        return self.payoffs

    def outcome_of(self, player: int, strategies: Sequence[Array]) -> Float[Array, " actions"]:
        return strategies[0]

    def observe(self, state: None, moves: Moves, player: int) -> Observation:
        (strategy,) = moves.strategies
        if moves.actions is not None and moves.time is not None:
            raise TypeError("a Population has no sampled flow: leave out the key")
        if moves.uniform is None:
            return against_mixture(self.payoffs, strategy)
        return against_outcome(self.payoffs, scored(pick(strategy, moves.uniform)))

    def log_chance(self, moves: Moves) -> Float[Array, ""]:
        assert moves.uniform is not None
        return jnp.log(moves.strategies[0][scored(pick(moves.strategies[0], moves.uniform))])
