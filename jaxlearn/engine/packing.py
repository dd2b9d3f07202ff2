"""Splits pytrees into plain arrays, which may change between calls, and a skeleton, which is compiled in."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core import fields
from jaxlearn.core.draws import as_key
from jaxlearn.core.values import constant, float_dtype


class Skeleton(NamedTuple):
    """A pytree without its arrays. Each slot is `("array",)`, `("key", impl)` or `("fixed", type, value)`."""

    structure: Any
    slots: tuple[tuple[Any, ...], ...]

    def unpack(self, arrays: Sequence[Any]) -> Any:
        """Rebuilds the pytree around `arrays`."""
        remaining = iter(arrays)

        def fill(slot: tuple[Any, ...]) -> Any:
            if slot[0] == "key":
                return jax.random.wrap_key_data(next(remaining), impl=slot[1])
            return next(remaining) if slot[0] == "array" else slot[2]

        return self.structure.unflatten([fill(slot) for slot in self.slots])


def pack(tree: Any) -> tuple[list[Array], Skeleton]:
    """Returns the arrays of `tree`, with floats in the working precision and keys as integers."""
    leaves, structure = jax.tree.flatten(tree)
    arrays, slots = [], []
    for leaf in leaves:
        if not fields.is_dynamic(leaf):
            slots.append(("fixed", type(leaf), leaf))
        elif isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            slots.append(("key", jax.random.key_impl(leaf)))
            arrays.append(jax.random.key_data(leaf))
        else:
            slots.append(("array",))
            arrays.append(_strongly_typed(leaf))
    return arrays, Skeleton(structure, tuple(slots))


class _Frozen(eqx.Module):
    value: Any = eqx.field(static=True)


def freeze(tree: Any) -> Any:
    """Hides the leaves that are not arrays, so that `tree` can be returned from `jit`. `thaw` undoes it."""
    return jax.tree.map(lambda leaf: leaf if fields.is_dynamic(leaf) else _Frozen(leaf), tree)


def thaw(tree: Any) -> Any:
    def is_frozen(node: Any) -> bool:
        return isinstance(node, _Frozen)

    return jax.tree.map(lambda leaf: leaf.value if is_frozen(leaf) else leaf, tree, is_leaf=is_frozen)


class Batch(NamedTuple):
    """Many objects in one pytree: each array has batch axes, which broadcast, and then `rank` of its own."""

    arrays: list[Array]
    ranks: tuple[int, ...]
    paths: tuple[str, ...]
    skeleton: Skeleton
    shape: tuple[int, ...]

    @staticmethod
    def of(tree: Any) -> "Batch":
        """Reads the batch axes off the declarations of `tree`'s fields."""
        leaves = list(fields.leaves(tree))
        arrays, skeleton = pack(tree)
        ranks = tuple(array.ndim - len(leaf.batch) for array, leaf in zip(arrays, leaves, strict=True))
        return Batch(arrays, ranks, tuple(leaf.path for leaf in leaves), skeleton, _common_shape(leaves))

    def one(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        """The shapes and dtypes of one member's arrays."""
        pairs = zip(self.arrays, self.ranks, strict=True)
        return tuple(jax.ShapeDtypeStruct(array.shape[array.ndim - rank :], array.dtype) for array, rank in pairs)

    def with_keys(self, path: str) -> "Batch":
        """Lets a single key, whose data is at `path`, stand for one key per member."""
        index = self.paths.index(path)
        if not self.shape or self.arrays[index].ndim > 1:
            return self
        keys = _split(self.arrays[index], self.shape)
        return self._replace(arrays=[*self.arrays[:index], keys, *self.arrays[index + 1 :]])


@jax.jit(static_argnums=1)
def _split(key_data: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.key_data(jax.random.split(as_key(key_data), shape))


def _strongly_typed(leaf: Any) -> Array:
    array = leaf if isinstance(leaf, jax.Array) else constant(np.array(leaf))
    dtype = float_dtype() if array.dtype in (np.float32, np.float64) else array.dtype
    return jnp.astype(array, dtype) if array.dtype != dtype or array.weak_type else array


def _common_shape(leaves: list[fields.Leaf]) -> tuple[int, ...]:
    first_with_shape = {leaf.batch: leaf.path for leaf in reversed(leaves) if leaf.batch}
    try:
        shape = np.broadcast_shapes(*first_with_shape)
    except ValueError:
        given = ", ".join(f"{path} has {shape}" for shape, path in reversed(first_with_shape.items()))
        raise ValueError(
            f"the batch shapes do not broadcast: {given}. For every combination, give each its own axis, "
            "as in x[:, None]."
        ) from None
    if 0 in shape:
        raise ValueError(f"the batch is empty: its shape is {shape}")
    return shape


def source_index(runs: Array, shape: tuple[int, ...], batch: tuple[int, ...]) -> Array:
    """The flat index into `batch` of each run of `shape`, the shape that it broadcasts to."""
    if math.prod(batch) == math.prod(shape):
        return runs
    index = jnp.zeros_like(runs)
    for axis, size in enumerate(batch, start=len(shape) - len(batch)):
        if size > 1:
            index = index * size + runs // math.prod(shape[axis + 1 :]) % size
    return index
