"""JAX's primitives on random keys, in terms of the Threefry hash. The draws are the ones that JAX makes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry_prng_impl as threefry

from jaxlearn.compiler.ir import Unsupported

# Marsaglia and Tsang accept a normal draw x, with no logarithm, if a uniform draw is below 1 - 0.0331 x⁴.
_SQUEEZE = 0.0331


def _require_threefry(generator: Any) -> None:
    if generator != threefry.name:
        raise Unsupported(f"it has random keys of the kind {generator}")


def _words(keys: Array) -> Array:
    """The two 32-bit words of each key, along a new last axis."""
    _require_threefry(jax.random.key_impl(keys))
    return jax.random.key_data(keys)


def _keys(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl=threefry.name)


def _mapped(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """Maps `function` over the first `axes` axes of its arguments."""
    for _ in range(axes):
        function = jax.vmap(function)
    return function


def random_seed(seeds: Array, *, impl: Any) -> Array:
    _require_threefry(impl.name)
    return _keys(_mapped(threefry.seed, seeds.ndim)(seeds))


def random_split(keys: Array, *, shape: tuple[int, ...]) -> Array:
    split = _mapped(lambda words: threefry.split(words, shape), keys.ndim)
    return _keys(split(_words(keys)))


def random_fold_in(keys: Array, messages: Array) -> Array:
    shape = np.broadcast_shapes(keys.shape, messages.shape)
    words = jax.numpy.broadcast_to(_words(keys), (*shape, *threefry.key_shape))
    messages = jax.numpy.broadcast_to(messages, shape)
    return _keys(_mapped(threefry.fold_in, len(shape))(words, messages))


def random_bits(keys: Array, *, bit_width: int, shape: tuple[int, ...], num_streams: int = 1) -> Array:
    if num_streams != 1:
        raise Unsupported("it draws several streams of random bits at once")
    draw = _mapped(lambda words: threefry.random_bits(words, bit_width, shape), keys.ndim)
    return draw(_words(keys))


def iota_2x32_shape(*, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The high and the low word of each entry's position, which Threefry hashes."""
    size = math.prod(shape)
    if size > 2**32:
        raise Unsupported("it draws more than 2³² random numbers at once")
    return lax.full(shape, 0, np.uint32), lax.iota(np.uint32, size).reshape(shape)


def random_gamma(keys: Array, concentrations: Array, *, log_space: bool) -> Array:
    """Gamma draws, or their logarithms. Each key is split among the concentrations that it serves."""
    if concentrations.size == 0:
        return concentrations
    draws_per_key = math.prod(concentrations.shape[keys.ndim :])
    keys = random_split(keys, shape=(draws_per_key,))
    draw = functools.partial(_draw_gamma, log_space=log_space)
    draws = lax.map(lambda pair: draw(*pair), (keys.reshape(-1), concentrations.reshape(-1)))
    return draws.reshape(concentrations.shape)


def _draw_gamma(key: Array, concentration: Array, log_space: bool) -> Array:
    """One draw by the rejection method of Marsaglia and Tsang (2000), with the keys split as JAX splits them.

    The method needs a concentration a of at least 1. A smaller one takes a draw for a + 1, times a uniform draw to
    the power 1/a.
    """
    dtype = concentration.dtype
    zero = np.zeros((), dtype)
    is_large = concentration >= 1
    center = lax.select(is_large, concentration, concentration + 1) - 1 / 3
    spread = (1 / 3) / lax.sqrt(center)

    def draw_normal(state: tuple[Any, ...]) -> tuple[Any, ...]:
        next_key, normal_key = jax.random.split(state[0])
        normal = jax.random.normal(normal_key, (), dtype)
        return next_key, normal, 1 + normal * spread

    def propose(state: tuple[Any, ...]) -> tuple[Any, ...]:
        next_key, normal_key, uniform_key = jax.random.split(state[0], 3)
        _, normal, root = lax.while_loop(lambda drawn: drawn[2] <= 0, draw_normal, (normal_key, zero, zero))
        square = normal * normal
        cube = root * root * root
        uniform = jax.random.uniform(uniform_key, (), dtype)
        fails_squeeze = uniform >= 1 - _SQUEEZE * (square * square)
        fails_test = lax.log(uniform) >= square / 2 + center * (1 - cube + lax.log(cube))
        return next_key, cube, fails_squeeze & fails_test

    proposal_key, shrink_key = jax.random.split(key)
    _, cube, _ = lax.while_loop(lambda state: state[2], propose, (proposal_key, zero, np.True_))
    if log_space:
        log_uniform = -jax.random.exponential(shrink_key, (), dtype)
        log_shrink = lax.select(is_large | (log_uniform == 0), zero, log_uniform * (1 / concentration))
        return lax.log(center) + lax.log(cube) + log_shrink
    uniform = 1 - jax.random.uniform(shrink_key, (), dtype)
    shrink = lax.select(is_large, zero + 1, lax.pow(uniform, 1 / concentration))
    return center * cube * shrink
