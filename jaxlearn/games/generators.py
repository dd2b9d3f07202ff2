"""Random games."""

import math
from collections.abc import Sequence

import jax
from jaxtyping import PRNGKeyArray

from jaxlearn.core.draws import as_key
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import as_shape, float_dtype
from jaxlearn.environments.game import Game


def random(key: PRNGKeyArray, actions: Sequence[int], batch: int | Sequence[int] = ()) -> Game:
    """Games whose payoffs are independent and uniform on [0, 1].

        >>> games = jl.games.random(jax.random.key(0), actions=(2, 3), batch=100)
        >>> games.payoffs[1].shape
        (100, 2, 3)

    Args:
        key: One JAX key.
        actions: The number of actions of each player.
        batch: The number of games, or the shape of the batch.
    """
    if isinstance(actions, int):
        raise TypeError(f"actions must give a count for each player, such as ({actions}, {actions}), got {actions}")
    actions = as_shape(actions, "actions")
    shape = as_shape(batch, "batch") + actions
    size = len(actions) * math.prod(shape) * float_dtype().itemsize
    check_fits(size, f"payoffs of shape {shape}", "ask for fewer games or actions")
    return Game(*(jax.random.uniform(own, shape) for own in jax.random.split(as_key(key), len(actions))))
