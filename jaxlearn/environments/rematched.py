"""A laboratory's population, paired anew each round."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.draws import shuffled
from jaxlearn.core.environment import Environment, Moves, Names, Observation
from jaxlearn.core.fields import count_field
from jaxlearn.core.values import is_traced, require
from jaxlearn.environments.game import Game


class Rematched(Environment):
    """Subjects who are paired at random each round to play a two-player game, and learn each for themselves.

    In expected play a subject faces the mean strategy of those whom it could meet.

        >>> lab = jl.Rematched(jl.games.battle_of_the_sexes(), players=12)
        >>> run = jl.play(lab, jl.Hedge(0.1), rounds=80, key=jax.random.key(0))
        >>> [own.shape for own in run.average]
        [(6, 2), (6, 2)]

    Attributes:
        game: A game of two players, or a batch of them.
        players: The even number of subjects in all.
        roles: With 2, half of them keep each role. With 1, the game must be symmetric, and anyone may meet anyone.
    """

    game: Game
    players: int = count_field("players", least=2)
    roles: int = eqx.field(static=True, default=2)

    def __check_init__(self) -> None:
        require(self.game, Game, "game", "a jl.Game")
        if len(self.game.actions) != 2 or self.players % 2 or self.roles not in (1, 2):
            raise ValueError(
                "Rematched needs a game of 2 players, an even number of subjects, and 1 or 2 roles, "
                f"got {len(self.game.actions)}, {self.players} and {self.roles!r:.20}"
            )
        row, column = self.game.payoffs
        square = self.game.actions[0] == self.game.actions[1]
        if self.roles == 1 and not (
            square and (is_traced(self.game) or (np.asarray(row) == np.asarray(column).mT).all())
        ):
            raise ValueError("roles=1 needs a symmetric game")

    @property
    def actions(self) -> tuple[int, ...]:
        return self.game.actions[: self.roles]

    @property
    def members(self) -> int:
        return self.players // self.roles

    @property
    def names(self) -> Names:
        players, actions, _ = self.game.names
        return Names(players if self.roles == 2 else ("everyone",), actions[: self.roles], self.members)

    def unnamed(self) -> Self:
        return eqx.tree_at(lambda own: own.game, self, self.game.unnamed())

    def payoffs_of(self, player: int) -> Array:
        return self.game.payoffs[player]

    def utility_of(self, player: int) -> Float[Array, "members actions outcomes"]:
        return jax.lax.broadcast(self.game.utility_of(player), (self.members,))

    def outcome_of(self, player: int, strategies: Sequence[Array]) -> Float[Array, "members outcomes"]:
        others = strategies[-1 - player]
        if self.roles == 2:
            return jnp.broadcast_to(others.mean(0), others.shape)
        return (others.sum(0, keepdims=True) - others) / (self.members - 1)

    def observe(self, state: None, moves: Moves, player: int) -> Observation:
        if moves.actions is None:
            outcome = self.outcome_of(player, moves.strategies)
        else:
            met = tuple(actions[self._partners(moves, player)] for actions in moves.actions)
            outcome = dataclasses.replace(moves, actions=met).played(-1 - player)
        return Observation(jnp.dot(outcome, self.game.utility_of(player).T, precision="highest"), outcome)

    def _partners(self, moves: Moves, player: int) -> Array:
        order = shuffled(moves.key, self.members)
        if self.roles == 2 and player == 0:
            return order
        places = jnp.zeros_like(order).at[order].set(jnp.arange(self.members, dtype=order.dtype), unique_indices=True)
        return places if self.roles == 2 else order[places ^ 1]
