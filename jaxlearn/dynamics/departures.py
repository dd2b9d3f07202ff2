"""Limits the steps of `flow` under a derivative.

The control of the error sees only the solution, which may be at rest while small departures from it, and so its
derivatives, are not.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import eval_jaxpr
from jaxtyping import Array

from jaxlearn.core.draws import irregular
from jaxlearn.core.graph import has_forward_mode
from jaxlearn.dynamics.solver import error_order

Map = Callable[[Array], Array]

# A step of this many times `tolerance ** (1 / order)` over the rate has an error near the tolerance.
_REACH = 3.0


def step_for_derivatives(solver: Any, drift: Map, states: int, elapsed: Array, tolerance: Array) -> Array:
    """The longest step that follows small departures from the solution to about `tolerance`.

    `drift` takes a change in the learners' `states` numbers to their rates. `elapsed` is the time since any jump.
    """
    import diffrax

    origin, order = jnp.zeros(states, tolerance.dtype), error_order(solver)
    unlimited = jnp.full_like(tolerance, jnp.inf)
    if not states or (product := _linearized(drift, origin)) is None:
        return unlimited

    def fastest() -> Array:
        # Two products with the Jacobian, from a direction with no symmetry, estimate its fastest rate.
        return jnp.sqrt(jnp.max(jnp.abs(product(product(irregular(states))))))

    def fastest_alive() -> Array:
        # An implicit solver is chosen for its long steps on fast rates, so those count only until they have died away.
        rates = jnp.linalg.eigvals(jax.vmap(product)(jnp.eye(states, dtype=origin.dtype)))
        left = jnp.minimum(rates.real, 0) * jax.lax.stop_gradient(elapsed)
        return jnp.max(jnp.abs(rates) * jnp.exp(left / order))

    rate = fastest_alive() if isinstance(solver, diffrax.AbstractImplicitSolver) else fastest()
    longest = _REACH * tolerance ** (1 / order) / rate
    return jax.lax.stop_gradient(jnp.where(longest > 0, longest, unlimited))


def _linearized(function: Map, origin: Array) -> Map | None:
    """Multiplies by the Jacobian or by its transpose, which has the same rates. `None` if it has no derivative."""
    closed = jax.make_jaxpr(function)(origin)

    def frozen(point: Array) -> Array:
        return eval_jaxpr(closed.jaxpr, jax.lax.stop_gradient(closed.consts), point)[0]

    def pulled(probe: Array) -> Array:
        return jax.vjp(frozen, origin)[1](probe)[0]

    if has_forward_mode(closed.jaxpr.eqns):
        return lambda probe: jax.jvp(frozen, (origin,), (probe,))[1]
    try:
        jax.eval_shape(pulled, origin)
    except (ValueError, NotImplementedError):
        return None
    return pulled
