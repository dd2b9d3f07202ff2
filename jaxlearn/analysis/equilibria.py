"""Equilibria, and how far play is from them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlearn.core.broadcasting import broadcasting
from jaxlearn.core.environment import Environment
from jaxlearn.core.fields import Declaration, declare
from jaxlearn.core.values import as_array, require
from jaxlearn.engine.door import call_each
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.tasks import Task
from jaxlearn.environments.game import Game
from jaxlearn.environments.tables import own_action_first
from jaxlearn.measures.equilibrium import gains_from_deviating, require_fixed_game
from jaxlearn.verbs.arguments import as_profile


def nash_gap(game: Environment, strategies: Sequence[Any]) -> Float[Array, "*batch"]:
    """The sum of what the players would gain by each switching to a best response. It is 0 exactly at Nash equilibria.

        >>> float(jl.analysis.nash_gap(jl.games.matching_pennies(), [[1, 0], [0.5, 0.5]]))
        1.0

    Args:
        game: A `Game`, a `Population` or a game of like players.
        strategies: One for each player, such as `run.strategy` or `run.average`.
    """
    require(game, Environment, "game", "a jl.Game or another environment")
    require_fixed_game(game, "nash_gap")
    profile = as_profile(strategies, game, "strategies")
    if any(own is None for own in profile):
        raise ValueError("strategies must have one for every player, and no None")
    return call_each(Batch.of(_Gap(game.unnamed(), profile)))


class _Gap(Task):
    game: Environment
    strategies: Any = declare(Declaration(lambda gap, array: array.shape[-len(gap.game.shapes[0]) :]))

    def __call__(self) -> Array:
        return gains_from_deviating(self.game, self.strategies)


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


def correlated_gap(game: Game, joint: Any) -> Float[Array, "*batch"]:
    """The most that any player gains by always playing one action in place of another, under `joint`.

    It is 0 exactly at the correlated equilibria. `joint` has shape `(*batch, K_0, ..., K_n-1)`, as `JointPlay` gives.
    """
    return functools.reduce(jnp.maximum, (gains.max((-2, -1)) for gains in _swap_gains(game, joint)))


def coarse_correlated_gap(game: Game, joint: Any) -> Float[Array, "*batch"]:
    """The most that any player gains by playing one action throughout, or 0 if none gains.

    It is 0 exactly at the coarse correlated equilibria.
    """
    gaps = (gains.sum(-2).max(-1, initial=0) for gains in _swap_gains(game, joint))
    return functools.reduce(jnp.maximum, gaps)


@broadcasting
def _swap_gains(game: Game, joint: Any) -> list[Array]:
    """For each player, the gain from playing action `l` whenever `joint` calls for `k`, at `[..., k, l]`."""
    require(game, Game, "game", "a jl.Game")
    joint, players = as_array(joint, "joint", "nonnegative"), len(game.actions)
    if joint.shape[-players:] != game.actions:
        raise ValueError(f"joint must end in the game's shape {game.actions}, got {joint.shape}")
    as_array(joint.reshape(*joint.shape[:-players], -1), "joint", "simplex")

    gains = []
    for player, payoffs in enumerate(game.payoffs):
        utility = own_action_first(payoffs, player, players)
        earned = jnp.matmul(
            own_action_first(joint, player, players), (utility - utility[..., :1, :]).mT, precision="highest"
        )
        gains.append(earned - jnp.diagonal(earned, axis1=-2, axis2=-1)[..., None])
    return gains
