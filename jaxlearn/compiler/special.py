"""JAX's special functions, by their series and continued fractions.

Section numbers are those of NIST's Digital Library of Mathematical Functions.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# The Bernoulli numbers B₂ to B₁₆. With them, the asymptotic series reach float64's precision from `_SHIFT` on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 12

# At this argument both series of a Bessel function reach float64's precision in twice as many terms.
_BESSEL_SWITCH = 20

# A continued fraction needs about √a terms for a parameter a, so this is enough for any a that leaves a correct digit.
_MOST_TERMS = 100_000


def digamma(x: Array) -> Array:
    """Reflects a negative argument, shifts a small one up, and sums the asymptotic series (5.5, 5.11)."""
    positive = jnp.where(x < 0, 1 - x, x)
    is_small = positive < _SHIFT
    shifted = jnp.where(is_small, positive + _SHIFT, positive)
    inverse_square = 1 / (shifted * shifted)
    series = lax.full_like(x, 0)
    for index in range(len(_BERNOULLI), 0, -1):
        series = (series + _BERNOULLI[index - 1] / (2 * index)) * inverse_square
    recurrence = jnp.where(is_small, _sum_over_shift(lambda term: 1 / term, positive), 0)
    result = lax.log(shifted) - (0.5 / shifted + series + recurrence)

    reflected = result - math.pi / lax.tan(math.pi * (x - lax.round(x)))
    reflected = jnp.where(x == lax.floor(x), np.nan, reflected)
    return jnp.where(x < 0, reflected, jnp.where(x == 0, -1 / x, result))


def zeta(power: Array, start: Array) -> Array:
    """Hurwitz's zeta function: its first terms, and the Euler-Maclaurin formula for the others (25.11)."""
    power, start = jnp.broadcast_arrays(power, start)
    shifted = start + _SHIFT
    inverse_square = 1 / (shifted * shifted)
    series = lax.full_like(power, 0)
    for index in range(len(_BERNOULLI), 0, -1):
        growth = (power + (2 * index - 1)) * (power + 2 * index) * inverse_square
        series = _BERNOULLI[index - 1] / math.factorial(2 * index) + series * growth
    remainder = lax.pow(shifted, 1 - power) * (1 / (power - 1) + 0.5 / shifted + series * power * inverse_square)
    result = _sum_over_shift(lambda term: lax.pow(term, -power), start) + remainder

    is_pole = (start <= 0) & (start == lax.floor(start))
    result = jnp.where(is_pole, jnp.where(power % 2 == 0, np.inf, np.nan), result)
    return jnp.where(power == 1, np.inf, jnp.where(power < 1, np.nan, result))


def polygamma(order: Array, x: Array) -> Array:
    order, x = jnp.broadcast_arrays(order, x)
    sign = 2 * (order % 2) - 1
    result = jnp.where(order == 0, digamma(x), sign * lax.exp(lax.lgamma(order + 1)) * zeta(order + 1, x))
    return jnp.where((order < 0) | (order != lax.floor(order)), np.nan, result)


def scaled_bessel(order: int, x: Array) -> Array:
    """exp(-|x|) I(x) of order 0 or 1, by its power series (10.25) or its asymptotic series (10.40)."""
    size = lax.abs(x)

    def nest(sums: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        near, far = sums
        near = 1 + near * (size * size) / (4 * index * (index + order))
        far = 1 + far * ((2 * index - 1) ** 2 - 4 * order) / (8 * index * size)
        return (near, far), None

    ones = lax.full_like(x, 1)
    (near, far), _ = lax.scan(nest, (ones, ones), lax.iota(x.dtype, 2 * _BESSEL_SWITCH) + 1, reverse=True)
    near = near * lax.exp(-size) * (size / 2) ** order
    result = jnp.where(size < _BESSEL_SWITCH, near, far * lax.rsqrt(size) / math.sqrt(2 * math.pi))
    return result * lax.sign(x) if order else result


def _entry_by_entry(function: Callable[..., Array]) -> Callable[..., Array]:
    """Extends a function of numbers to arrays by a loop, so that each entry takes only the terms that it needs."""

    @functools.wraps(function)
    def extended(*operands: Array) -> Array:
        arrays = jnp.broadcast_arrays(*operands)
        results = lax.map(lambda numbers: function(*numbers), [array.reshape(-1) for array in arrays])
        return results.reshape(arrays[0].shape)

    return extended


@_entry_by_entry
def igamma(shape: Array, x: Array) -> Array:
    tail, is_upper = _gamma_tail(shape, x)
    return jnp.where(is_upper, 1 - tail, tail)


@_entry_by_entry
def igammac(shape: Array, x: Array) -> Array:
    tail, is_upper = _gamma_tail(shape, x)
    return jnp.where(is_upper, tail, 1 - tail)


@_entry_by_entry
def regularized_incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    """The continued fraction of 8.17, for whichever tail it converges on faster."""
    is_upper = x > (a + 1) / (a + b + 2)
    near = jnp.where(is_upper, b, a)
    point = jnp.where(is_upper, 1 - x, x)

    def term(index: Array) -> tuple[Array, float]:
        half = lax.floor(index / 2)
        factor = jnp.where(index == 2 * half, half * (a + b - near - half), -(near + half) * (a + b + half))
        return factor * point / ((near + index - 1) * (near + index)), 1.0

    log_beta = lax.lgamma(a) + lax.lgamma(b) - lax.lgamma(a + b)
    tail = lax.exp(a * lax.log(x) + b * lax.log1p(-x) - log_beta) / (near * _continued_fraction(1 + 0 * x, term))
    result = jnp.where(is_upper, 1 - tail, tail)

    result = jnp.where((a == 0) | (b == np.inf), 1, result)
    result = jnp.where((b == 0) | (a == np.inf), 0, result)
    result = jnp.where((x == 0) | (x == 1), x, result)
    is_valid = (a >= 0) & (b >= 0) & (a + b > 0) & (lax.min(a, b) < np.inf) & (x >= 0) & (x <= 1)
    return jnp.where(is_valid, result, np.nan)


def _gamma_tail(shape: Array, x: Array) -> tuple[Array, Array]:
    """The mass of a gamma distribution on one side of x (8.9), and whether that is the upper side."""
    is_upper = x > shape + 1

    def term(index: Array) -> tuple[Array, Array]:
        half = lax.floor(index / 2)
        lower_numerator = x * jnp.where(index == 2 * half, half, -(shape + half))
        numerator = jnp.where(is_upper, index * (shape - index), lower_numerator)
        return numerator, jnp.where(is_upper, x - shape + 2 * index + 1, shape + index)

    fraction = _continued_fraction(jnp.where(is_upper, x - shape + 1, shape), term)
    tail = lax.exp(shape * lax.log(x) - x - lax.lgamma(shape)) / fraction
    tail = jnp.where((x == 0) | (x == np.inf) | (shape == 0) | (shape == np.inf), 0, tail)
    is_valid = (shape >= 0) & (x >= 0) & (shape + x > 0) & (lax.min(shape, x) < np.inf)
    return jnp.where(is_valid, tail, np.nan), is_upper | (shape == 0) | (x == np.inf)


def _continued_fraction(start: Array, term: Callable[[Array], tuple[Array, Any]]) -> Array:
    """start + a₁ / (b₁ + a₂ / (b₂ + ...)) by Lentz's method, where `term` gives the a and the b of an index.

    It stops after two negligible changes in a row, because the odd and the even terms can differ greatly in size.
    """
    limits = jnp.finfo(start.dtype)
    smallest = math.sqrt(limits.tiny)  # It stands in for a divisor of 0, and its reciprocal leaves room for a product.

    def extend(state: tuple[Any, ...]) -> tuple[Any, ...]:
        index, value, above, below, quiet_terms = state
        numerator, denominator = term(index)
        above = denominator + numerator / above
        above = jnp.where(above == 0, smallest, above)
        below = denominator + numerator / below
        below = jnp.where(below == 0, smallest, below)
        change = above / below
        quiet_terms = jnp.where(lax.abs(change - 1) > limits.eps, 0, quiet_terms + 1)
        return index + 1, value * change, above, below, quiet_terms

    first = (lax.full_like(start, 1), start, start, lax.full_like(start, np.inf), np.int32(0))
    return lax.while_loop(lambda state: (state[4] < 2) & (state[0] < _MOST_TERMS), extend, first)[1]


def _sum_over_shift(function: Callable[[Array], Array], start: Array) -> Array:
    """The sum of `function` at start, start + 1, and so on below start + `_SHIFT`. It adds the last terms first."""

    def add(total: Array, offset: Array) -> tuple[Array, None]:
        return total + function(start + offset), None

    return lax.scan(add, lax.full_like(start, 0), lax.iota(start.dtype, _SHIFT), reverse=True)[0]
