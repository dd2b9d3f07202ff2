"""A learner as an optax optimizer."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from jaxlearn.core.learner import Learner
from jaxlearn.core.values import as_array, require
from jaxlearn.verbs.online import Online, online


class LearnerState(NamedTuple):
    """An `Online` for each array of parameters, less the learner, which need not consist of arrays."""

    players: Any


def as_optax(learner: Learner) -> optax.GradientTransformation:
    """Turns a learner into an optimizer for parameters whose last axis is a probability distribution.

    The parameters given to `init` are the start, payoffs are minus the gradients, and each update leads from the
    parameters to the learner's next strategy. In a chain it goes last, after such steps as clipping.

        >>> import optax
        >>> optimizer, weights = jl.as_optax(jl.Hedge(rate=math.log(3))), jax.numpy.array([0.5, 0.5])
        >>> updates, state = optimizer.update(jax.numpy.array([0.0, 1.0]), optimizer.init(weights), weights)
        >>> print(optax.apply_updates(weights, updates).round(2))
        [0.75 0.25]
    """
    require(learner, Learner, "learner", "a jl.Learner")

    def begin(path: Any, start: Any) -> Online:
        name = f"params{jax.tree_util.keystr(path)}"
        start = as_array(start, name, "simplex")
        if not start.ndim:
            raise ValueError(f"{name} must have a last axis of probabilities, got one number")
        player = online(learner, start.shape[-1], start=start)
        if player.strategy.shape != start.shape:
            raise ValueError(
                f"{name} has shape {start.shape}, but the learner's batch makes it {player.strategy.shape}"
            )
        return _with_learner(player, None)

    def init(params: Any) -> LearnerState:
        return LearnerState(jax.tree.map_with_path(begin, params))

    def step(gradient: Array, player: Online) -> Online:
        return _with_learner(_with_learner(player, learner).update(-jnp.asarray(gradient)), None)

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, LearnerState]:
        players = jax.tree.map(step, updates, state.players)
        if params is None:
            params = jax.tree.map(lambda _, player: player.strategy, updates, state.players)
        changes = jax.tree.map(
            lambda now, player: (player.strategy - now).astype(jnp.result_type(now)), params, players
        )
        return changes, LearnerState(players)

    return optax.GradientTransformation(init, update)


def _with_learner(player: Online, learner: Learner | None) -> Online:
    return eqx.tree_at(lambda own: own.learner, player, learner, is_leaf=lambda node: node is None)
