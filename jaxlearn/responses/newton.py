"""Maximizes a concave function over the simplex, for regularizers that have no faster way."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_MOST_STEPS = 200
# The Hessian of a log barrier, 1 / p², must still fit in float32.
_LEAST_PROBABILITY = 1e-18


def maximize_on_simplex(regularizer: Callable[[Array], Any], payoffs: Float[Array, " actions"]) -> Array:
    """Returns the `p` that maximizes `<p, payoffs> + regularizer(p)`, or NaN if the search does not settle."""
    arrays, rest = eqx.partition((regularizer, payoffs), eqx.is_array)
    fixed_regularizer, fixed_payoffs = eqx.combine(jax.lax.stop_gradient(arrays), rest)

    def improve(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        strategy, _, steps = search
        change = _relative_change(fixed_regularizer, fixed_payoffs, strategy)
        small = (strategy * change**2 < jnp.finfo(change.dtype).eps) & (change < 0.01)
        return _apply(strategy, change), small.all(), steps + 1

    uniform = jnp.full(len(payoffs), 1 / len(payoffs), payoffs.dtype)
    first = uniform, jnp.array(False), jnp.int32(0)
    strategy, settled, _ = jax.lax.while_loop(lambda search: ~search[1] & (search[2] < _MOST_STEPS), improve, first)
    # Two more steps from the solution carry its first and second derivatives.
    for _ in range(2):
        strategy = _apply(strategy, _relative_change(regularizer, payoffs, strategy))
    return jnp.where(settled, strategy, jnp.nan)


def _relative_change(regularizer: Callable[[Array], Any], payoffs: Array, strategy: Array) -> Array:
    """Newton's step in `log p`, damped by the size of the gradient so that it can also reach the boundary."""
    gradient = payoffs + jax.grad(regularizer)(strategy)
    residual = gradient - jax.lax.stop_gradient(jnp.sum(strategy * gradient))
    here, size = jax.lax.stop_gradient((strategy, jnp.abs(residual)))
    matrix = jnp.diag(size) - jax.lax.stop_gradient(jax.hessian(regularizer)(here)) * here[None, :]
    scale = 1 / jnp.maximum(jnp.abs(jnp.diag(matrix)), _LEAST_PROBABILITY)[:, None]
    # The last unknown is the multiplier of the constraint that the probabilities keep their sum.
    system = jnp.block([[matrix * scale, scale], [here[None, :], jnp.zeros((1, 1))]])
    return jnp.linalg.solve(system, jnp.append(residual * scale[:, 0], 0))[:-1]


def _apply(strategy: Array, change: Array) -> Array:
    weights = jnp.maximum(strategy * jnp.exp(jnp.clip(change, -1, 1)), _LEAST_PROBABILITY)
    return weights / jnp.sum(weights)
