"""Primitives that the compiler takes by rewriting them, in plain JAX, in terms of simpler ones.

An expansion takes a primitive's operands, and its parameters by keyword. It returns the primitive's results, with
the same shapes and dtypes, or raises `Unsupported`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxlearn.compiler import bits, linear_algebra, randomness, sorting, special


def _accumulate(combine: Callable[[Array, Array], Array], operand: Array, *, axis: int, reverse: bool) -> Array:
    """The running results of `combine` along an axis."""
    if operand.shape[axis] <= 1:
        return operand

    def step(total: Array, entry: Array) -> tuple[Array, Array]:
        total = combine(total, entry)
        return total, total

    entries = jnp.moveaxis(operand, axis, 0)
    start = lax.full(entries.shape[1:], _identity(combine, operand.dtype), operand.dtype)
    _, totals = lax.scan(step, start, entries, reverse=reverse)
    return jnp.moveaxis(totals, 0, axis)


def _identity(combine: Callable[[Array, Array], Array], dtype: Any) -> float:
    """The number that `combine` ignores."""
    if combine is lax.add:
        return -0.0  # Unlike 0, it leaves every float as it is, so LLVM drops the first addition.
    if combine is lax.mul:
        return 1
    if dtype.kind == "f":
        return jnp.inf if combine is lax.min else -jnp.inf
    return jnp.iinfo(dtype).max if combine is lax.min else jnp.iinfo(dtype).min


def _reduce(*operands: Array, computation: Any, jaxpr: ClosedJaxpr, dimensions: tuple[int, ...]) -> list[Array]:
    """Folds arrays from left to right. The second half of the operands are the starting values."""
    arrays = operands[: len(operands) // 2]
    shape = arrays[0].shape
    kept_axes = [axis for axis in range(len(shape)) if axis not in dimensions]
    kept_shape = [shape[axis] for axis in kept_axes]
    length = math.prod(shape[axis] for axis in dimensions)
    entries = [lax.reshape(array, (length, *kept_shape), (*sorted(dimensions), *kept_axes)) for array in arrays]
    starts = [lax.broadcast(start, kept_shape) for start in operands[len(arrays) :]]
    combine = jaxpr_as_fun(jaxpr)
    for _ in kept_axes:
        combine = jax.vmap(combine)
    return lax.scan(lambda totals, entry: (list(combine(*totals, *entry)), None), starts, entries)[0]


def _maybe_set(
    is_running: Array,
    buffer: Array,
    update: Array,
    *index_arrays: Array,
    i_static: Any,
    i_treedef: Any,
    kwargs: tuple[tuple[str, Any], ...],
    makes_false_steps: bool,
) -> Array:
    """Equinox's write to a loop's buffer. The index comes as two trees, of its arrays and of its other parts."""

    def index_part(static: Any, array: Array | None) -> Any:
        if hasattr(static, "step"):
            return slice(static.start, static.stop, static.step)
        return array if static is None else static

    arrays = jax.tree.unflatten(i_treedef, index_arrays)
    index = jax.tree.map(index_part, i_static, arrays, is_leaf=lambda part: part is None or hasattr(part, "step"))
    if makes_false_steps:
        update = lax.select(is_running, update, buffer.at[index].get(**dict(kwargs)))
    return buffer.at[index].set(update, **dict(kwargs))


def _call_hi_primitive(*operands: Array, _prim: Any) -> list[Array]:
    """A high-level primitive, such as `searchsorted` in JAX 0.12, comes with its own expansion."""
    return jax.tree.leaves(_prim.expand(*jax.tree.unflatten(_prim.in_tree, operands)))


def _mapped_while(*operands: Array, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int) -> Any:
    """A loop under a `vmap` within one run. Its test gives a flag for each member, which leads each carry's axes."""
    end = cond_nconsts + body_nconsts

    def with_test(carry: list[Array]) -> tuple[Array, list[Array]]:
        return jaxpr_as_fun(cond_jaxpr)(*operands[:cond_nconsts], *carry)[0], carry

    def turn(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        running, carry = state

        def kept(new: Array, old: Array) -> Array:
            return lax.select(lax.broadcast_in_dim(running, old.shape, range(running.ndim)), new, old)

        return with_test(list(map(kept, jaxpr_as_fun(body_jaxpr)(*operands[cond_nconsts:end], *carry), carry)))

    return lax.while_loop(lambda state: state[0].any(), turn, with_test(list(operands[end:])))[1]


def _log2(x: Array) -> Array:
    """Exact at the powers of two, since their significand is 1."""
    half_significand, exponent = jnp.frexp(x)
    is_low = half_significand < math.sqrt(0.5)
    significand = jnp.where(is_low, 2 * half_significand, half_significand)
    return (exponent.astype(x.dtype) - is_low.astype(x.dtype)) + lax.log(significand) / math.log(2)


def _polynomial(x: Array, *coefficients: Array, unroll: int | None = None) -> Array:
    """Horner's rule, on coefficients from the constant term up."""
    total = jnp.broadcast_to(coefficients[-1], jnp.broadcast_shapes(x.shape, coefficients[-1].shape))
    for coefficient in reversed(coefficients[:-1]):
        total = lax.add(lax.mul(total, x), coefficient)
    return total


EXPANSIONS: dict[str, Callable[..., Any]] = {
    "random_seed": randomness.random_seed,
    "random_split": randomness.random_split,
    "random_fold_in": randomness.random_fold_in,
    "random_bits": randomness.random_bits,
    "random_clone": lambda keys: keys,
    "random_gamma": randomness.random_gamma,
    "iota_2x32_shape": randomness.iota_2x32_shape,
    "argmax": partial(sorting.position_of_extreme, lax.reduce_max),
    "argmin": partial(sorting.position_of_extreme, lax.reduce_min),
    "lt_to": partial(sorting.compare_totally, lax.lt),
    "le_to": partial(sorting.compare_totally, lax.le),
    "eq_to": partial(sorting.compare_totally, lax.eq),
    "sort": sorting.sort,
    "top_k": sorting.top_k,
    "cumsum": partial(_accumulate, lax.add),
    "cumprod": partial(_accumulate, lax.mul),
    "cummax": partial(_accumulate, lax.max),
    "cummin": partial(_accumulate, lax.min),
    "cumlogsumexp": partial(_accumulate, jnp.logaddexp),
    "reduce": _reduce,
    "mapped_while": _mapped_while,
    "fmuladd": lambda x, y, z: lax.add(lax.mul(x, y), z),
    "log2": _log2,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "polynomial": _polynomial,
    "empty2": lambda *, dtype, memory_space: jnp.zeros((), dtype),
    "bitcast_between_sizes": bits.bitcast_between_sizes,
    "reduce_precision": bits.reduce_precision,
    "nextafter": bits.nextafter,
    "mulhi": bits.mulhi,
    "lu": linear_algebra.lu,
    "lu_pivots_to_permutation": linear_algebra.lu_pivots_to_permutation,
    "triangular_solve": linear_algebra.triangular_solve,
    "cholesky": linear_algebra.cholesky,
    "custom_linear_solve": linear_algebra.custom_linear_solve,
    "digamma": special.digamma,
    "polygamma": special.polygamma,
    "zeta": special.zeta,
    "igamma": special.igamma,
    "igammac": special.igammac,
    "regularized_incomplete_beta": special.regularized_incomplete_beta,
    "bessel_i0e": partial(special.scaled_bessel, 0),
    "bessel_i1e": partial(special.scaled_bessel, 1),
    "call_hi_primitive": _call_hi_primitive,
    # Equinox's loops use these to keep a batch in step. A single run is a batch that is always in step.
    "select_if_vmap": lambda is_running, updated, unchanged: updated,
    "maybe_set": _maybe_set,
    "unvmap_any": lambda flags: jnp.any(flags),
    "unvmap_all": lambda flags: jnp.all(flags),
    "unvmap_max": lambda numbers: jnp.max(numbers),
    "nonbatchable": lambda operand, *, msg, allow_constant_across_batch: operand,
    "nondifferentiable_backward": lambda operand, *, msg, symbolic: operand,
}
