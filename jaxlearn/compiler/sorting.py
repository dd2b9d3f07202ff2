"""JAX's primitives that put numbers in order, in terms of comparisons, reductions and scans."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Counting makes n² comparisons of whole vectors, and merging makes n log n, each of which waits for a few gathers.
LONGEST_COUNTED = 64


def position_of_extreme(reduce: Callable[..., Array], operand: Array, *, axes: tuple[int], index_dtype: Any) -> Array:
    """The first position of the number that `reduce` picks, or of a NaN if there is one."""
    (axis,) = axes
    if operand.dtype == bool:
        operand = lax.convert_element_type(operand, np.int32)
    other_axes = [other for other in range(operand.ndim) if other != axis]
    extreme = lax.broadcast_in_dim(reduce(operand, axes), operand.shape, other_axes)
    is_extreme = lax.eq(operand, extreme)
    if operand.dtype.kind == "f":
        is_extreme = lax.bitwise_or(is_extreme, lax.ne(operand, operand))
    positions = lax.broadcasted_iota(index_dtype, operand.shape, axis)
    last = lax.full_like(positions, operand.shape[axis] - 1)
    return lax.reduce_min(lax.select(is_extreme, positions, last), axes)


def compare_totally(compare: Callable[[Array, Array], Array], left: Array, right: Array) -> Array:
    """Compares in IEEE 754's total order: -NaN < -inf < -0 < 0 < inf < NaN."""
    return compare(_ordinal(left), _ordinal(right))


def sort(*operands: Array, dimension: int, is_stable: bool, num_keys: int) -> list[Array]:
    """Sorts by the first `num_keys` operands, always stably. The two zeros are equal, and every NaN comes last."""
    ordinals = [_ordinal(_standardized(key)) for key in operands[:num_keys]]
    return _rearranged(operands, ordinals, dimension, operands[0].shape[dimension])


def top_k(operand: Array, *, k: int, axis: int, is_stable: bool = True) -> list[Array]:
    """The `k` largest numbers in the total order, and their positions. The earlier of two equal numbers is first."""
    positions = lax.broadcasted_iota(np.int32, operand.shape, axis)
    return _rearranged([operand, positions], [~_ordinal(operand)], axis, k)


def _standardized(key: Array) -> Array:
    """Replaces -0 by 0, and every NaN by the same positive one."""
    if key.dtype.kind != "f":
        return key
    key = lax.select(key == 0, lax.full_like(key, 0), key)
    return lax.select(lax.ne(key, key), lax.full_like(key, np.nan), key)


def _ordinal(key: Array) -> Array:
    """Integers that are in the same order as the entries of `key` are in the total order."""
    if key.dtype == bool:
        return lax.convert_element_type(key, np.int32)
    if key.dtype.kind != "f":
        return key
    integer = np.dtype(f"i{key.dtype.itemsize}")
    bits = lax.bitcast_convert_type(key, integer)
    return lax.select(bits < 0, bits ^ np.array(np.iinfo(integer).max, integer), bits)


def _rearranged(operands: Sequence[Array], ordinals: Sequence[Array], axis: int, count: int) -> list[Array]:
    """The first `count` entries of each operand along `axis`, in the lexicographic order of `ordinals`."""
    length = operands[0].shape[axis]
    if length <= 1 or operands[0].size == 0:
        return [lax.slice_in_dim(operand, 0, count, axis=axis) for operand in operands]

    def rearrange(rows: Sequence[Array], keys: Sequence[Array]) -> list[Array]:
        order = _order_by_counting(keys, count) if length <= LONGEST_COUNTED else _order_by_merging(keys)[:count]
        return [row.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False) for row in rows]

    function = rearrange
    for _ in range(operands[0].ndim - 1):
        function = jax.vmap(function)
    to_last = functools.partial(jnp.moveaxis, source=axis, destination=-1)
    results = function([to_last(operand) for operand in operands], [to_last(ordinal) for ordinal in ordinals])
    return [jnp.moveaxis(result, -1, axis) for result in results]


def _precedes(left: Sequence[Array], right: Sequence[Array], wins_tie: Array | None = None) -> Array:
    """Whether the keys `left` come before the keys `right`. Equal keys do so only where `wins_tie` holds."""
    earlier = wins_tie
    for left_key, right_key in zip(left[::-1], right[::-1], strict=True):
        is_less = lax.lt(left_key, right_key)
        earlier = is_less if earlier is None else is_less | (lax.eq(left_key, right_key) & earlier)
    assert earlier is not None
    return earlier


def _order_by_counting(keys: Sequence[Array], count: int) -> Array:
    """The positions of the first `count` entries in order. An entry's rank is the number of entries before it."""
    (length,) = keys[0].shape
    pairs = (length, length)
    entries = [lax.broadcast_in_dim(key, pairs, [0]) for key in keys]
    rivals = [lax.broadcast_in_dim(key, pairs, [1]) for key in keys]
    rival_is_earlier = lax.lt(lax.broadcasted_iota(np.int32, pairs, 1), lax.broadcasted_iota(np.int32, pairs, 0))
    is_behind = _precedes(rivals, entries, rival_is_earlier)
    ranks = lax.reduce_sum(lax.convert_element_type(is_behind, np.int32), [1])

    places = (count, length)
    belongs = lax.eq(lax.broadcast_in_dim(ranks, places, [1]), lax.broadcasted_iota(np.int32, places, 0))
    positions = lax.broadcasted_iota(np.int32, places, 1)
    return lax.reduce_sum(lax.select(belongs, positions, lax.full_like(positions, 0)), [1])


def _order_by_merging(keys: Sequence[Array]) -> Array:
    """The positions of all entries in order. Each pass merges neighboring sorted stretches of one width."""
    (length,) = keys[0].shape
    positions = lax.iota(np.int32, length)
    entry = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)

    def merge(order: Array, width: Array) -> tuple[Array, None]:
        def take_next(left: Array, place: Array) -> tuple[Array, Array]:
            start = place & -(2 * width)
            middle = start + width
            left = lax.select(place == start, start, left)
            right = middle + place - left  # Whatever has not come from the left stretch has come from the right.
            left_head = entry(order, left)
            right_head = entry(order, right)
            right_is_less = _precedes([entry(key, right_head) for key in keys], [entry(key, left_head) for key in keys])
            right_remains = (right < middle + width) & (right < length)
            takes_right = right_remains & (right_is_less | (left == middle))
            return lax.select(takes_right, left, left + 1), lax.select(takes_right, right_head, left_head)

        return lax.scan(take_next, jnp.int32(0), positions)[1], None

    passes = lax.iota(np.int32, (length - 1).bit_length())
    return lax.scan(merge, positions, lax.shift_left(np.int32(1), passes))[0]
