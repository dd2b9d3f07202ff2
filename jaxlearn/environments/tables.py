"""Reads payoff tables, for the environments that have them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.core.environment import Observation
from jaxlearn.core.values import as_array


def select(array: Array, indices: Mapping[int, Int[Array, ""]]) -> Array:
    """`array` at one index along each of some axes. The indices must be in range."""
    starts = [jnp.asarray(indices.get(axis, 0), jnp.int32) for axis in range(array.ndim)]
    sizes = [1 if axis in indices else size for axis, size in enumerate(array.shape)]
    return jax.lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False).squeeze(tuple(indices))


def joint(distributions: Sequence[Float[Array, " _actions"]]) -> Float[Array, "..."]:
    """The product of independent distributions, with one axis for each."""
    return functools.reduce(lambda a, b: jnp.tensordot(a, b, 0, precision="highest"), distributions, jnp.ones(()))


def own_action_first(array: Any, player: int, players: int) -> Any:
    """Lays out an array over a game's profiles, in NumPy or JAX, by the player's action and outcome."""
    batch = array.ndim - players
    order = [*range(batch), batch + player, *(batch + other for other in range(players) if other != player)]
    return array.transpose(order).reshape(*array.shape[:batch], array.shape[batch + player], -1)


def as_square(payoffs: Any) -> Float[Array, "*batch actions actions"]:
    """Converts the payoffs of a symmetric game."""
    payoffs = as_array(payoffs, "payoffs")
    if payoffs.ndim < 2 or payoffs.shape[-1] != payoffs.shape[-2] or not payoffs.shape[-1]:
        raise ValueError(f"a symmetric game's payoffs must have shape (*batch, K, K), got {payoffs.shape}")
    return payoffs


def against_outcome(utility: Float[Array, "actions outcomes"], outcome: Int[Array, ""]) -> Observation:
    """What a player with `utility` observes when `outcome` happens."""
    return Observation(select(utility, {1: outcome}), jax.nn.one_hot(outcome, utility.shape[1], dtype=utility.dtype))


def against_mixture(utility: Float[Array, "actions outcomes"], outcome: Float[Array, " outcomes"]) -> Observation:
    """What a player with `utility` observes in expectation over the distribution `outcome`."""
    return Observation(jnp.dot(utility, outcome, precision="highest"), outcome)
