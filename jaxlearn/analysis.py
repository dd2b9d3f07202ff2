"""Properties of games, for a whole batch at once."""

import functools
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxlearn.core.values import as_array, require
from jaxlearn.environments.game import Game

__all__ = ["strict_equilibria"]


def strict_equilibria(game: Game, margin: Any = 0.0) -> Bool[Array, "..."]:
    """Marks the pure profiles from which every deviation loses, and loses at least `margin`.

        >>> print(jl.analysis.strict_equilibria(jl.games.stag_hunt(), margin=0.5))
        [[False False]
         [False  True]]

    Args:
        game: A game or a batch of games.
        margin: The δ of a δ-strict equilibrium. Its axes are batch axes. A loss that misses it only by
            rounding counts.

    Returns:
        An array of shape `(*batch, K_0, ..., K_n-1)`. For one game, `np.argwhere` lists the profiles.
    """
    require(game, Game, "game", "a jl.Game")
    players = len(game.actions)
    margin = as_array(margin, "margin", "nonnegative")[(..., *[None] * players)]

    def holds(payoffs: Array, axis: int) -> Array:
        if payoffs.shape[axis] == 1:
            return jnp.broadcast_arrays(jnp.ones_like(payoffs, bool), margin)[0]
        # A tie for the best puts the runner-up level with it, so neither is strict.
        runner_up = jnp.sort(payoffs, axis).take(jnp.array([payoffs.shape[axis] - 2]), axis)
        rounding = jnp.finfo(payoffs.dtype).eps * (jnp.abs(payoffs) + jnp.abs(runner_up))
        loss, rounding, least = jnp.broadcast_arrays(payoffs - runner_up, rounding, margin)
        return (loss > 0) & (loss + rounding >= least)

    verdicts = [holds(payoffs, player - players) for player, payoffs in enumerate(game.payoffs)]
    return functools.reduce(jnp.logical_and, jnp.broadcast_arrays(*verdicts))
