"""The tuned loops of one block: over the stops, over the segments between them, and over rounds."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxlearn.core.graph import Value
from jaxlearn.core.measure import in_segments
from jaxlearn.core.values import float_dtype
from jaxlearn.engine import kernel
from jaxlearn.engine.gpu import fusion
from jaxlearn.engine.lanes import Lanes
from jaxlearn.engine.layout import Layout
from jaxlearn.engine.program import Program

# A kernel has one core, and XLA would give them all to the products of a single game this large.
_HUGE = 250_000


def play_tuned(
    program: Program,
    layout: Layout,
    lanes: Lanes,
    values: list[Value | None],
    carry: list[Array],
    start: Array,
    stops: Array,
) -> tuple[list[Array], list[Array]]:
    """Plays from `start` rounds to each of `stops`, and returns the carry and the reports."""
    as_kernel = layout.path == "cpu" and (layout.runs > 1 or program.largest < _HUGE)
    joins = as_kernel and len(stops) > 1

    def play_round(count: Array, carry: list[Array]) -> list[Array]:
        rows, turn = [], count
        for reading in program.readings:
            rows += lanes.evaluate(reading, [*values, Value(turn, False)])
            turn = kernel.after(rows[-1].array, count) if as_kernel else count
        return lanes.stage(program.rest, values, carry, count, rows)

    def segment(first: Array, length: Array, carry: list[Array]) -> list[Array]:
        carry = _repeat(length, lambda i, now: play_round(first + i, now), carry, layout.unroll)
        return lanes.stage(program.settle, values, carry, first)

    def play_until(index: Array, progress: tuple[list[Array], Array, Any]) -> Any:
        carry, done, entries = progress
        (stop,) = lanes.stored([lax.dynamic_index_in_dim(stops, index, keepdims=False, allow_negative_indices=False)])
        if layout.path == "fused":
            carry = fusion.play_rounds(program, values, carry, done, stop)
        else:
            carry = in_segments(done, stop, segment, carry)
        report = lanes.stage(program.report, values, carry, stop)
        write = functools.partial(lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False)
        return carry, stop, jax.tree.map(write, entries, _joined(report) if joins else report)

    def loop(carry: list[Array], entries: Any) -> Any:
        return lax.fori_loop(np.int32(0), np.int32(len(stops)), play_until, (carry, start, entries))

    blank = lanes.arrays([Value(jnp.zeros(var.aval.shape, var.aval.dtype), False) for var in program.report.outputs])
    entries = jax.tree.map(lambda own: lax.broadcast(own, stops.shape), _joined(blank) if joins else blank)
    if not as_kernel:
        carry, _, entries = loop(carry, entries)
    elif joins:
        carry, _, entries = kernel.as_one_kernel(loop, carry, room=[entries])
    else:
        carry, _, entries = kernel.as_one_kernel(functools.partial(loop, entries=entries), carry)
    return carry, _parted(entries, blank) if joins else entries


def _repeat(count: Array, body: Callable[[Array, Any], Any], carry: list[Array], unroll: int) -> list[Array]:
    """Applies `body` `count` times, `unroll` at a time while it can."""

    def several(group: Array, carry: list[Array]) -> list[Array]:
        return functools.reduce(lambda carry, i: body(group * unroll + i, carry), range(unroll), carry)

    if unroll == 1:
        return lax.fori_loop(np.int32(0), count, body, carry)
    return lax.fori_loop(
        count - count % unroll, count, body, lax.fori_loop(np.int32(0), count // unroll, several, carry)
    )


def _word(dtype: Any) -> np.dtype:
    """What holds a number of `dtype` in a joined entry: if it can, a whole number as wide as a float."""
    fits = dtype == float_dtype() or (dtype.kind in "biu" and dtype.itemsize <= float_dtype().itemsize)
    return np.dtype(f"i{float_dtype().itemsize}") if fits else dtype


def _recast(array: Array, dtype: Any) -> Array:
    return lax.bitcast_convert_type(array, dtype) if float_dtype() in (array.dtype, dtype) else array.astype(dtype)


def _joined(arrays: Sequence[Array]) -> dict[str, Array]:
    """Makes a report one vector, or as few as it can, since each write into a long history has a fixed cost."""
    words = [_recast(own, _word(own.dtype)).ravel() for own in arrays]
    names = dict.fromkeys(own.dtype.name for own in words)
    return {name: jnp.concatenate([own for own in words if own.dtype.name == name]) for name in names}


def _parted(joined: dict[str, Array], examples: Sequence[Array]) -> list[Array]:
    """Undoes `_joined`, on a second axis."""
    arrays, used = [], dict.fromkeys(joined, 0)
    for own in examples:
        name = _word(own.dtype).name
        words = joined[name][:, used[name] : used[name] + own.size]
        arrays.append(_recast(words, own.dtype).reshape(len(words), *own.shape))
        used[name] += own.size
    return arrays
