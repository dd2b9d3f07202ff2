"""Checks, while tracing, what users' learners, environments and measures return."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.graph import depends_on
from jaxlearn.core.learner import Learner, Problem
from jaxlearn.core.values import float_dtype


def first_state(state: Any, owner: Any) -> Any:
    """Turns the result of `owner.init` into arrays that a loop can carry."""
    try:
        return jax.tree.map(jnp.asarray, state)
    except TypeError:
        raise TypeError(f"{type(owner).__name__}.init must return a pytree of arrays, got {state!r:.80}") from None


def next_state(before: Any, after: Any, owner: Any) -> Any:
    """Returns `after` once it has the structure, shapes and dtypes of `before`."""
    name = f"{type(owner).__name__}.update"
    if jax.tree.structure(before) != jax.tree.structure(after):
        raise TypeError(
            f"{name} must return a state with the structure that init gave, "
            f"{jax.tree.structure(before)}, got {jax.tree.structure(after)}"
        )

    def conform(path: Any, old: Array, new: Array) -> Array:
        new = jnp.asarray(new)
        if jnp.issubdtype(old.dtype, jnp.integer) and jnp.issubdtype(new.dtype, jnp.integer):
            new = new.astype(old.dtype)
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise TypeError(
                f"{name} must keep the shape and dtype of state{jax.tree_util.keystr(path)}, "
                f"{old.dtype}{list(old.shape)}, got {new.dtype}{list(new.shape)}"
            )
        return new

    return jax.tree.map_with_path(conform, before, after)


def strategy_of(learner: Learner, state: Any, shape: tuple[int, ...]) -> Float[Array, "*members actions"]:
    """Returns the learner's strategy once it has one probability per action."""
    strategy = jnp.asarray(learner.strategy(state), float_dtype())
    if strategy.shape != shape:
        raise ValueError(f"{type(learner).__name__}.strategy must have shape {shape}, got {strategy.shape}")
    return strategy


def begin_learner(learner: Learner, problem: Problem) -> Any:
    """Returns the learner's first state, or raises if it would ignore the start that it was given."""

    def init(starts: tuple[Array | None, Array | None]) -> Any:
        return first_state(
            learner.init(dataclasses.replace(problem, start=starts[0], outcome_start=starts[1])), learner
        )

    if problem.start is not None and not depends_on(init, (problem.start, problem.outcome_start)):
        raise ValueError(
            f"{type(learner).__name__} cannot honor start=: its first state uses neither problem.start "
            "nor the other players' starts"
        )
    return first_state(learner.init(problem), learner)
