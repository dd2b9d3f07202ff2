"""Restates matrix products and indexing on short axes as plain arithmetic, which vectorizes across runs.

Each rule is written for one run. It takes the operands' shapes and which of them differ between runs, and
returns an equivalent function, or `None` to leave the primitive as it is.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

# Up to this length, visiting a whole axis costs less than a library call or a scattered load.
SHORT = 32

Shapes = Sequence[tuple[int, ...]]
Function = Callable[..., Array]


def rewrite(equation: Any, batched: Sequence[bool]) -> Any | None:
    """Returns a closed jaxpr that computes the same as `equation`, if there is a better one."""
    rule = _RULES.get(equation.primitive.name)
    operands = [var.aval for var in equation.invars]
    if rule is None or any(jnp.issubdtype(aval.dtype, jax.dtypes.prng_key) for aval in operands):
        return None
    function = rule([aval.shape for aval in operands], batched, **equation.params)
    if function is None:
        return None
    dtype = equation.outvars[0].aval.dtype
    return jax.make_jaxpr(lambda *arrays: function(*arrays).astype(dtype))(
        *(jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in operands)
    )


def unrolled_threefry(first_key: Array, second_key: Array, left: Array, right: Array) -> list[Array]:
    """JAX's hash, written out as plain arithmetic so that it stays in registers."""
    keys = first_key, second_key, first_key ^ second_key ^ np.uint32(0x1BD11BDA)
    left, right = left + keys[0], right + keys[1]
    for stage in range(1, 6):
        for bits in (13, 15, 26, 6) if stage % 2 else (17, 29, 16, 24):
            left = left + right
            right = left ^ ((right << np.uint32(bits)) | (right >> np.uint32(32 - bits)))
        left, right = left + keys[stage % 3], right + keys[(stage + 1) % 3] + np.uint32(stage)
    return [left, right]


def _dot_general(shapes: Shapes, batched: Sequence[bool], *, dimension_numbers: Any, **_: Any) -> Function | None:
    contracted, paired = dimension_numbers
    free = [[a for a in range(len(shapes[i])) if a not in (*contracted[i], *paired[i])] for i in (0, 1)]
    # A long product that the runs share an operand of is one matrix multiplication.
    if not all(batched) and any(shapes[0][axis] > SHORT for axis in contracted[0]):
        return None

    def product(left: Array, right: Array) -> Array:
        left, right = (x.transpose(*contracted[i], *paired[i], *free[i]) for i, x in enumerate((left, right)))
        common = left.ndim - len(free[0])
        left, right = (
            lax.expand_dims(left, range(left.ndim, left.ndim + len(free[1]))),
            lax.expand_dims(right, range(common, left.ndim)),
        )
        return _total(left * right, range(len(contracted[0])))

    return product


def _dynamic_slice(shapes: Shapes, batched: Sequence[bool], *, slice_sizes: Sequence[int]) -> Function | None:
    cut = [axis for axis, size in enumerate(slice_sizes) if size != shapes[0][axis]]
    if (
        not any(batched[1:])
        or any(slice_sizes[axis] != 1 for axis in cut)
        or math.prod(shapes[0][a] for a in cut) > SHORT
    ):
        return None

    def masked_sum(array: Array, *starts: Array) -> Array:
        for axis in cut:
            chosen = _is_at(array.shape, axis, jnp.clip(starts[axis], 0, array.shape[axis] - 1))
            array = lax.expand_dims(_total(lax.select(chosen, array, jnp.zeros_like(array)), [axis]), [axis])
        return array

    return masked_sum


def _dynamic_update_slice(shapes: Shapes, batched: Sequence[bool]) -> Function | None:
    cut = [axis for axis, size in enumerate(shapes[1]) if size != shapes[0][axis]]
    if not (cut and any(batched[2:])) or any(shapes[1][axis] != 1 or shapes[0][axis] > SHORT for axis in cut):
        return None

    def masked_update(array: Array, update: Array, *starts: Array) -> Array:
        places = (_is_at(array.shape, axis, jnp.clip(starts[axis], 0, array.shape[axis] - 1)) for axis in cut)
        return lax.select(functools.reduce(jnp.logical_and, places), jnp.broadcast_to(update, array.shape), array)

    return masked_update


def _scatter(
    combine: Function, shapes: Shapes, batched: Sequence[bool], *, dimension_numbers: Any, mode: Any, **_: Any
) -> Function | None:
    """Covers `array.at[index]` with one whole number for each indexed axis."""
    shape, index_shape, update_shape = shapes
    axes = dimension_numbers.scatter_dims_to_operand_dims
    others = [axis for axis in range(len(shape)) if axis not in axes]
    one_place = len(index_shape) == 1 and update_shape == tuple(shape[axis] for axis in others)
    if not (axes and one_place) or any(shape[axis] > SHORT for axis in axes):
        return None

    def masked_update(array: Array, index: Array, update: Array) -> Array:
        places = [
            jnp.clip(index[i], 0, shape[axis] - 1) if mode == lax.GatherScatterMode.CLIP else index[i]
            for i, axis in enumerate(axes)
        ]
        chosen = functools.reduce(jnp.logical_and, map(functools.partial(_is_at, shape), axes, places))
        return lax.select(chosen, combine(array, lax.broadcast_in_dim(update, shape, others)), array)

    return masked_update


def _cumsum(shapes: Shapes, batched: Sequence[bool], *, axis: int, reverse: bool) -> Function | None:
    if reverse or len(shapes[0]) != 1 or shapes[0][0] > SHORT:
        return None

    def triangle_sum(array: Array) -> Array:
        index = jnp.arange(len(array))
        return _total(jnp.where(index[:, None] <= index[None, :], array[:, None], 0), [0])

    return triangle_sum


def _select_if_vmap(shapes: Shapes, batched: Sequence[bool], **_: Any) -> Function:
    return jnp.where


def _maybe_set(shapes: Shapes, batched: Sequence[bool], **_: Any) -> Function | None:
    if len(shapes) != 4 or shapes[0] or shapes[3] or shapes[1][1:] != shapes[2]:
        return None
    return lambda wanted, rows, row, index: jnp.where(wanted & _is_at(rows.shape, 0, index), row[None], rows)


def _is_at(shape: tuple[int, ...], axis: int, index: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, shape, axis) == index.astype(jnp.int32)


def _total(array: Array, axes: Sequence[int]) -> Array:
    for axis in sorted(axes, reverse=True):
        array = array.any(axis) if array.dtype == bool else array.sum(axis, dtype=array.dtype)
    return array


_RULES: dict[str, Callable[..., Function | None]] = {
    "cumsum": _cumsum,
    "dot_general": _dot_general,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    # A diffrax solver keeps its stages with these two primitives of Equinox.
    "maybe_set": _maybe_set,
    "select_if_vmap": _select_if_vmap,
    "scatter": functools.partial(_scatter, lambda _, new: new),
    "scatter-add": functools.partial(_scatter, jnp.add),
}
