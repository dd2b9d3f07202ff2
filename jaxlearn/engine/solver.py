"""Takes single steps with a diffrax solver. diffrax is imported on first use."""

import contextlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.values import require

Field = Callable[[Float[Array, ""], Float[Array, " n"]], Float[Array, " n"]]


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


def take_step(solver: Any, field: Field, size: int, length: Array, tolerance: Array) -> tuple[Array, Array]:
    """Solves `y' = field(t, y)` from `y(0) = 0`, and returns `y(length)` and an estimate of its error."""
    import diffrax

    explicit, field = isinstance(solver, diffrax.AbstractERK), jax.jit(field)
    if explicit:
        solver = eqx.tree_at(lambda own: own.scan_kind, solver, "lax", is_leaf=lambda node: node is None)
    elif isinstance(solver, diffrax.AbstractImplicitSolver):
        solver = _with_tolerance(solver, tolerance)

    def vector_field(t: Any, y: Array, _: None) -> Array:
        with jax.disable_jit(False):
            return field(jnp.asarray(t, y.dtype), y)

    def step(zero: Array, length: Array, origin: Array) -> tuple[Array, Array]:
        term = diffrax.ODETerm(vector_field)
        with _unrolled() if explicit else contextlib.nullcontext():
            state = solver.init(term, zero, length, origin, None)
            change, error, _, _, result = solver.step(term, zero, length, origin, None, state, False)
            solved = result == diffrax.RESULTS.successful
        return jnp.where(solved, change, jnp.nan), jnp.zeros_like(change) if error is None else error

    # The engine's interpreter looks inside a `jit`, and leaves a checkpoint, with its loops, to `jax.vmap`.
    wrapped = jax.jit(step) if explicit else jax.checkpoint(step)  # pyright: ignore[reportPrivateImportUsage]
    return wrapped(jnp.zeros_like(length), length, jnp.zeros(size, length.dtype))


@contextlib.contextmanager
def _unrolled() -> Any:
    """Runs an explicit solver's loop over its stages while tracing, which leaves plain arithmetic."""
    with jax.disable_jit(), jax.ensure_compile_time_eval():
        yield


def _with_tolerance(solver: Any, tolerance: Array) -> Any:
    """Fills in what an implicit solver's root finder leaves to `diffeqsolve`."""
    finder = solver.root_finder
    for name in ("rtol", "atol"):
        if not eqx.is_array_like(getattr(finder, name)):
            finder = eqx.tree_at(lambda own, name=name: getattr(own, name), finder, tolerance)
    if not callable(finder.norm):
        finder = eqx.tree_at(lambda own: own.norm, finder, lambda y: jnp.max(jnp.abs(y)))
    return eqx.tree_at(lambda own: own.root_finder, solver, finder)
