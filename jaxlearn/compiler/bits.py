"""JAX's primitives that work on the bits of numbers, in terms of shifts and masks."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def _unsigned(dtype: Any) -> np.dtype:
    return np.dtype(f"u{np.dtype(dtype).itemsize}")


def _bits(operand: Array) -> Array:
    return lax.bitcast_convert_type(operand, _unsigned(operand.dtype))


def bitcast_between_sizes(operand: Array, *, new_dtype: Any) -> Array:
    """Splits each number into parts along a new last axis, or joins the last axis. The lowest part is first."""
    old_width = 8 * operand.dtype.itemsize
    new_width = 8 * np.dtype(new_dtype).itemsize
    if new_width < old_width:
        shape = (*operand.shape, old_width // new_width)
        copies = lax.broadcast_in_dim(_bits(operand), shape, range(operand.ndim))
        shifts = lax.broadcasted_iota(copies.dtype, shape, operand.ndim) * new_width
        result = lax.convert_element_type(copies >> shifts, _unsigned(new_dtype))
    else:
        parts = lax.convert_element_type(_bits(operand), _unsigned(new_dtype))
        shifts = lax.broadcasted_iota(parts.dtype, parts.shape, parts.ndim - 1) * old_width
        result = lax.reduce_or(parts << shifts, [parts.ndim - 1])
    return lax.bitcast_convert_type(result, new_dtype)


def reduce_precision(operand: Array, *, exponent_bits: int, mantissa_bits: int) -> Array:
    """Rounds to the nearest number of a narrower format, which has no subnormal numbers. Ties go to even."""
    limits = jnp.finfo(operand.dtype)
    dropped = limits.nmant - mantissa_bits
    result = operand
    if dropped > 0:
        bits = _bits(operand)
        just_under_half = bits.dtype.type(2 ** (dropped - 1) - 1)
        bits = bits + just_under_half + ((bits >> dropped) & 1)
        result = lax.bitcast_convert_type((bits >> dropped) << dropped, operand.dtype)
    if exponent_bits < limits.nexp:
        bias = 2 ** (exponent_bits - 1) - 1
        size = lax.abs(result)
        result = lax.select(size < 2.0 ** (1 - bias), result * 0, result)
        result = lax.select(size >= 2.0 ** (bias + 1), result * np.inf, result)
    return lax.select(lax.ne(operand, operand), operand, result)


def nextafter(start: Array, target: Array) -> Array:
    """The next float toward `target`. It compares bits, because a subnormal number equals 0 as a float."""
    start, target = jnp.broadcast_arrays(start, target)
    start_bits = _bits(start)
    target_bits = _bits(target)
    sign = start_bits.dtype.type(2 ** (8 * start.dtype.itemsize - 1))
    start_size = start_bits & ~sign
    target_size = target_bits & ~sign

    shrinks = (start_size > target_size) | ((start_bits ^ target_bits) >= sign)
    bits = lax.select(shrinks, start_bits - 1, start_bits + 1)
    bits = lax.select(start_size == 0, (target_bits & sign) | 1, bits)
    has_arrived = (start_bits == target_bits) | ((start_size | target_size) == 0)
    result = lax.select(has_arrived, target, lax.bitcast_convert_type(bits, start.dtype))
    return lax.select(jnp.isnan(start) | jnp.isnan(target), lax.full_like(start, np.nan), result)


def mulhi(left: Array, right: Array) -> Array:
    """The high half of a product, by long multiplication of half-words, since no wider dtype may be available."""
    left, right = jnp.broadcast_arrays(left, right)
    half = 4 * left.dtype.itemsize
    low_mask = _unsigned(left.dtype).type(2**half - 1)
    left_high = _bits(left) >> half
    left_low = _bits(left) & low_mask
    right_high = _bits(right) >> half
    right_low = _bits(right) & low_mask

    first_middle = left_high * right_low + ((left_low * right_low) >> half)
    second_middle = left_low * right_high + (first_middle & low_mask)
    high = left_high * right_high + (first_middle >> half) + (second_middle >> half)
    high = lax.bitcast_convert_type(high, left.dtype)
    if left.dtype.kind == "u":
        return high
    # Read as unsigned, a negative factor is too large by one unit of the high half.
    return high - jnp.where(left < 0, right, 0) - jnp.where(right < 0, left, 0)
