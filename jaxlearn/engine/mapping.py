"""Calls a function that is written for one game on a whole batch."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.engine.packing import Batch, Skeleton


def call_each(calls: Batch) -> Any:
    """Calls each member of a batch of modules that take no arguments. The results lead with the batch axes."""
    calls = calls.with_keys("key") if "key" in calls.paths else calls
    return _broadcast_call(calls.skeleton, calls.ranks, calls.shape, calls.arrays)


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
