"""Takes single steps with a diffrax solver. diffrax is imported on first use."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxlearn.core.values import require

Field = Callable[[Float[Array, ""], Any], Any]


def as_solver(solver: Any, adaptive: bool) -> Any:
    """Checks `solver`, which defaults to Tsit5."""
    import diffrax

    solver = diffrax.Tsit5() if solver is None else solver
    require(solver, diffrax.AbstractSolver, "solver", "a diffrax solver, such as diffrax.Dopri8()")
    if adaptive and not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        raise ValueError(f"{type(solver).__name__} gives no estimate of its error: pass a fixed step=")
    return solver


def error_order(solver: Any) -> float:
    """The power of the step size that the solver's error estimate grows as."""
    import diffrax

    return solver.error_order(diffrax.ODETerm(lambda t, y, _: y))


def take_step(solver: Any, field: Field, zero: Any, length: Array, tolerance: Array) -> tuple[Any, Any]:
    """Solves `y' = field(t, y)` from `y(0) = zero`, a pytree of zeros, and returns `y(length)` and its likely error."""
    import diffrax

    explicit = isinstance(solver, diffrax.AbstractERK) and isinstance(solver.tableau, diffrax.ButcherTableau)
    if explicit and type(solver).step is diffrax.AbstractERK.step:
        return _explicit_step(solver.tableau, field, zero, length)
    if isinstance(solver, diffrax.AbstractImplicitSolver):
        solver = _with_tolerance(solver, tolerance)
    origin, unravel = ravel_pytree(zero)

    def vector_field(time: Any, change: Array, _: None) -> Array:
        return ravel_pytree(field(jnp.asarray(time, change.dtype), unravel(change)))[0]

    @jax.checkpoint  # pyright: ignore[reportPrivateImportUsage]
    def step(start: Array, length: Array, origin: Array) -> tuple[Array, Array]:
        term = diffrax.ODETerm(vector_field)
        state = solver.init(term, start, length, origin, None)
        change, error, _, _, result = solver.step(term, start, length, origin, None, state, False)
        solved = result == diffrax.RESULTS.successful
        return jnp.where(solved, change, jnp.nan), jnp.zeros_like(change) if error is None else error

    change, error = step(jnp.zeros_like(length), length, origin)
    return unravel(change), unravel(error)


def _explicit_step(tableau: Any, field: Field, zero: Any, length: Array) -> tuple[Any, Any]:
    """The Runge-Kutta step of a Butcher tableau. Unlike diffrax's own, it is plain arithmetic on each array apart."""
    slopes = [field(float(tableau.c1) * length, zero)]

    def combined(weights: Sequence[float]) -> Any:
        def total(*parts: Array) -> Array:
            terms = [float(weight) * part for weight, part in zip(weights, parts, strict=True) if weight]
            return length * functools.reduce(operator.add, terms)

        return jax.tree.map(total, *slopes) if any(weights) else zero

    for node, weights in zip(tableau.c, tableau.a_lower, strict=True):
        slopes.append(field(float(node) * length, combined(weights)))
    return combined(tableau.b_sol), combined(tableau.b_error)


def _with_tolerance(solver: Any, tolerance: Array) -> Any:
    """Fills in what an implicit solver's root finder leaves to `diffeqsolve`."""
    finder = solver.root_finder
    for name in ("rtol", "atol"):
        if not eqx.is_array_like(getattr(finder, name)):
            finder = eqx.tree_at(lambda own, name=name: getattr(own, name), finder, tolerance)
    if not callable(finder.norm):
        finder = eqx.tree_at(lambda own: own.norm, finder, lambda y: jnp.max(jnp.abs(y)))
    return eqx.tree_at(lambda own: own.root_finder, solver, finder)
