"""Calls a function that is written for one game on a whole batch."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.values import in_trace, is_local
from jaxlearn.engine.packing import Batch, Skeleton, source_index
from jaxlearn.engine.placement import default_device

_GROUP, _SPAN = 8, 64


def call_each(calls: Batch) -> Any:
    """Calls each member of a batch of modules that take no arguments. The results lead with the batch axes."""
    calls = calls.with_keys("key") if "key" in calls.paths else calls
    return _broadcast_call(calls.skeleton, calls.ranks, calls.shape, calls.arrays)


def search_each(calls: Batch) -> Any:
    """`call_each`, for searches of uneven length. Under `vmap` all wait for the slowest, so a CPU takes a few."""
    count = math.prod(calls.shape)
    if count <= _GROUP or default_device().platform != "cpu":
        return call_each(calls)
    call = functools.partial(_call_members, calls.skeleton, calls.ranks, calls.shape, calls.arrays)
    if count <= _SPAN or in_trace(calls.arrays) or not is_local(calls.arrays):
        results = call(np.minimum(np.arange(count + -count % _GROUP), count - 1))
    else:
        # Between spans, Ctrl-C takes effect.
        members = np.minimum(np.arange(count + -count % _SPAN), count - 1).reshape(-1, _SPAN)
        spans = [jax.device_get(call(own)) for own in members]
        results = jax.device_put(jax.tree.map(lambda *parts: np.concatenate(parts), *spans))
    return jax.tree.map(lambda own: own[:count].reshape(calls.shape + own.shape[1:]), results)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _call_members(
    skeleton: Skeleton, ranks: tuple[int, ...], shape: tuple[int, ...], arrays: list[Array], members: Array
) -> Any:
    def call(member: Array) -> Any:
        def own(array: Array, rank: int) -> Array:
            batch = array.shape[: array.ndim - rank]
            return array.reshape(math.prod(batch), *array.shape[len(batch) :])[source_index(member, shape, batch)]

        return skeleton.unpack(list(map(own, arrays, ranks)))()

    return jax.lax.map(call, members, batch_size=_GROUP)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _broadcast_call(skeleton: Skeleton, ranks: tuple[int, ...], shape: tuple[int, ...], arrays: list[Array]) -> Any:
    batched = [array.ndim > rank for array, rank in zip(arrays, ranks, strict=True)]
    arrays = [
        jnp.broadcast_to(array, shape + array.shape[array.ndim - rank :]) if flag else array
        for array, rank, flag in zip(arrays, ranks, batched, strict=True)
    ]

    def call(arrays: list[Array]) -> Any:
        return skeleton.unpack(arrays)()

    for _ in shape:
        call = jax.vmap(call, in_axes=([0 if flag else None for flag in batched],))
    return call(arrays)
