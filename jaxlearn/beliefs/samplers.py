"""Binomial and hypergeometric draws whose cost does not grow with their counts.

Both laws have the form `odds**x / (∏ (a + x)! ∏ (b - x)!)`, so one sampler serves both: inversion where the
mean is small, and elsewhere Stadlober's (1990) ratio of uniforms. Neither approximates the law. Their
probabilities carry float32's rounding, which is about 1e-6.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxlearn.core.draws import as_uniform, random_words
from jaxlearn.core.values import float_dtype

_LARGEST_INVERTED_MEAN = 16
_STEPS_PER_CHECK = 4
# Stream 0 is what `jax.random.fold_in` and `split` use.
_INVERSION_STREAM, _FIRST_REJECTION_STREAM = 1, 2


class _Law(NamedTuple):
    """A law on the whole numbers from 0 to the least of `falling`. `rising` holds each `a` but the one that is 0."""

    odds: Array | float
    rising: tuple[Array, ...]
    falling: tuple[Array, ...]
    mean: Array
    variance: Array
    mode: Array
    log_chance_of_zero: Array


def binomial(key: PRNGKeyArray, trials: Int[Array, "..."], chance: Float[Array, ""]) -> Int[Array, "..."]:
    """Returns the number of successes in each number of `trials`, independently."""
    chance = jax.lax.stop_gradient(chance)
    p, n = jnp.minimum(chance, 1 - chance), _real(trials)
    rarer = _draw(key, _Law(p / (1 - p), (), (trials,), n * p, n * p * (1 - p), (n + 1) * p, n * jnp.log1p(-p)))
    return jnp.where(chance > 0.5, trials - rarer, rarer)


def hypergeometric(key: PRNGKeyArray, total: Array, marked: Array, draws: Array) -> Int[Array, "..."]:
    """Returns how many marked items come up in `draws` draws without replacement from `total`."""
    # Counting the unmarked, or those left behind, where they are fewer, makes 0 a possible count.
    kinds = jnp.minimum(marked, total - marked), jnp.minimum(draws, total - draws)
    few, many = jnp.minimum(*kinds), jnp.maximum(*kinds)
    rest = total - few - many
    size, small, large = jnp.maximum(_real(total), 1), _real(few), _real(many)
    mean = small * large / size
    variance = mean * (1 - small / size) * (size - large) / jnp.maximum(size - 1, 1)
    log_chance_of_zero = (
        small * jnp.log1p(-large / (_real(total - few) + 1))
        + _factorial_bend(_real(rest), small)
        - _factorial_bend(_real(total - few), small)
    )
    mode = (small + 1) * (large + 1) / (size + 2)
    count = _draw(key, _Law(1.0, (rest,), (few, many), mean, variance, mode, log_chance_of_zero))
    count = jnp.where(kinds[0] == marked, count, kinds[1] - count)
    return jnp.where(kinds[1] == draws, count, marked - count)


def _draw(key: PRNGKeyArray, law: _Law) -> Array:
    small = law.mean <= _LARGEST_INVERTED_MEAN

    def draw_with(method: Callable[..., Array], wanted: Array) -> Array:
        return jax.lax.cond(wanted.any(), lambda: method(key, law, wanted), lambda: jnp.zeros(wanted.shape, jnp.int32))

    return jnp.where(small, draw_with(_invert, small), draw_with(_reject, ~small))


def _invert(key: PRNGKeyArray, law: _Law, wanted: Bool[Array, "..."]) -> Array:
    """Counts the `x` at which a uniform number is below the chance of exceeding `x`."""
    rising, falling = [_real(a) for a in law.rising], [_real(b) for b in law.falling]
    # Working from the upper tail keeps the chance of a nonzero count accurate, however small it is.
    words = random_words(key, _INVERSION_STREAM, ((wanted.size + 1) // 2,))
    uniform = _fine_uniform(jnp.concatenate(words)[: wanted.size].reshape(wanted.shape))
    tail = -jnp.expm1(law.log_chance_of_zero)

    def goes_on(search: tuple[Array, ...]) -> Array:
        x, chance, margin, _ = search
        # Rounding leaves a sliver of the tail unspent, so the search also ends once nothing is left to take.
        return ((margin > 0) & ((chance > 1e-7 * tail) | (x < law.mean))).any()

    def steps(search: tuple[Array, ...]) -> tuple[Array, ...]:
        x, chance, margin, count = search
        for _ in range(_STEPS_PER_CHECK):
            count += (margin > 0).astype(jnp.int32)
            chance *= math.prod(b - x for b in falling) * (
                law.odds / math.prod((a + x + 1 for a in rising), start=x + 1)
            )
            x, margin = x + 1, margin - chance
        return x, chance, margin, count

    margin, zero = jnp.where(wanted, tail - uniform, -1), jnp.zeros((), float_dtype())
    first = zero, jnp.exp(law.log_chance_of_zero), margin, jnp.zeros(wanted.shape, jnp.int32)
    return functools.reduce(jnp.minimum, law.falling, jax.lax.while_loop(goes_on, steps, first)[3])


def _reject(key: PRNGKeyArray, law: _Law, wanted: Bool[Array, "..."]) -> Array:
    """Proposes from a hat with a flat top, and accepts about three proposals in four."""
    mode = jnp.floor(law.mode).astype(jnp.int32)
    center = law.mean - _real(mode) + 0.5
    width = 2 * math.sqrt(2 / math.e) * jnp.sqrt(law.variance + 0.5) + 3 - 2 * math.sqrt(3 / math.e)
    rising, falling = [_real(a + mode) for a in (0, *law.rising)], [_real(b - mode) for b in law.falling]

    def attempt(search: tuple[Array, Array]) -> tuple[Array, Array]:
        stream, count = search
        first, second = random_words(key, stream, wanted.shape)
        height = _fine_uniform(first)
        offset = jnp.floor(center + width * (as_uniform(second) - 0.5) / height)
        possible = jnp.stack([offset >= -rising[0], *(offset <= b for b in falling)]).all(0)
        offset = jnp.where(possible, offset, 0)
        slope = jnp.log(law.odds * math.prod(b + 1 for b in falling) / math.prod(a + 1 for a in rising))
        bends = [_factorial_bend(a, offset) for a in rising] + [_factorial_bend(b, -offset) for b in falling]
        accepted = possible & (2 * jnp.log(height) <= offset * slope - sum(bends))
        return stream + 1, jnp.where((count < 0) & accepted, mode + offset.astype(jnp.int32), count)

    # A law that is not a number would reject for ever.
    first = jnp.int32(_FIRST_REJECTION_STREAM), jnp.where(wanted & (law.variance > 0), jnp.int32(-1), 0)
    return jax.lax.while_loop(lambda search: (search[1] < 0).any(), attempt, first)[1]


def _factorial_bend(n: Array, d: Array) -> Array:
    """`log((n + d)! / n!) - d · log(n + 1)`, from Stirling's series, with no cancellation when `n` is large."""
    z = n + 1
    x = d / z
    log = jnp.log((z + d) / z)
    # These series for `(1 + x) log(1 + x) - x` and for the logarithm itself are in `v = x / (2 + x)`.
    v = x / (2 + x)
    odd = 2 * v**3 * (1 / 3 + v**2 * (1 / 5 + v**2 * (1 / 7 + v**2 / 9)))
    near = jnp.abs(v) < 0.15
    deviance = jnp.where(near, x * v + (1 + x) * odd, (1 + x) * log - x)
    return z * deviance - jnp.where(near, 2 * v + odd, log) / 2 + _stirling_error(z + d) - _stirling_error(z)


def _stirling_error(z: Array) -> Array:
    """What Stirling's formula misses of `log Γ(z)`, for whole `z`."""
    inverse = 1 / z
    error = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    for small in (1, 2, 3):
        exact = math.lgamma(small) - (small - 0.5) * math.log(small) + small - math.log(2 * math.pi) / 2
        error = jnp.where(z == small, exact, error)
    return error


def _fine_uniform(bits: UInt32[Array, "..."]) -> Array:
    """A number in (0, 1] that resolves 5e-10 near 0."""
    return (_real((bits >> np.uint32(1)).astype(jnp.int32)) + 0.5) * 2.0**-31


def _real(count: Array) -> Array:
    return count.astype(float_dtype())
