"""Plays a slab of the batch, block by block. Arrays come and go with one leading axis of runs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxlearn.core.measure import SETTLE_EVERY
from jaxlearn.engine import kernel
from jaxlearn.engine.graph import Graph
from jaxlearn.engine.lanes import Lanes, Value
from jaxlearn.engine.layout import Layout
from jaxlearn.engine.program import Program


def begin(program: Program, layout: Layout, inputs: Sequence[Array], offset: Int[Array, ""]) -> list[Array]:
    """Returns the first carry of the slab that starts at run `offset`."""
    lanes = Lanes(layout.rows)
    values = _fetch(program, layout, inputs, offset, layout.rows, [program.begin])
    return [_runs_first(array, layout.rows) for array in _evaluate(lanes, program.begin, values)]


def advance(
    program: Program,
    layout: Layout,
    inputs: Sequence[Array],
    offset: Int[Array, ""],
    carry: list[Array],
    start: Int[Array, ""],
    stops: Int[Array, " stops"],
    longest: int | None = None,
) -> tuple[list[Array], list[Array]]:
    """Plays from `start` rounds to each of `stops` in turn, and returns the carry and a report per stop.

    `longest` bounds the rounds between two stops. Giving it makes the loops differentiable, and slower.
    """
    tuned = layout.on_cpu and longest is None
    lanes = Lanes(layout.width, kernel.REDUCTIONS if tuned else {}, differentiable=longest is not None)

    def play_block(block: tuple[Array, list[Array]]) -> Any:
        first, carry = block
        graphs = [program.step, program.settle, program.report]
        values = _fetch(program, layout, inputs, first, layout.width, graphs)

        def loop(carry: list[Array]) -> Any:
            return _play(program, lanes, values, carry, start, stops, longest)

        carry = [_runs_last(array) for array in carry]
        results = kernel.as_one_kernel(loop, carry) if tuned else loop(carry)
        return jax.tree.map(lambda array: _runs_first(array, layout.width), results)

    firsts = offset + layout.width * jnp.arange(layout.blocks, dtype=jnp.int32)
    blocks = [array.reshape(layout.blocks, layout.width, *array.shape[1:]) for array in carry]
    results = lax.map(play_block, (firsts, blocks))
    return jax.tree.map(lambda array: array.reshape(layout.rows, *array.shape[2:]), results)


def _play(
    program: Program,
    lanes: Lanes,
    values: list[Value | None],
    carry: list[Array],
    start: Array,
    stops: Array,
    longest: int | None,
) -> tuple[list[Array], list[Array]]:
    def call(graph: Graph, carry: list[Array], count: Array) -> list[Array]:
        state = [Value(array, lanes.width > 1) for array in carry]
        return _evaluate(lanes, graph, [*values, *state, Value(count, False)])

    def play_until(progress: tuple[list[Array], Array], stop: Array) -> Any:
        carry, done = progress

        def segment(index: Array, carry: list[Array]) -> list[Array]:
            first = done + index * SETTLE_EVERY
            length = jnp.minimum(stop - first, SETTLE_EVERY)
            most = None if longest is None else min(longest, SETTLE_EVERY)
            carry = _repeat(lambda i, carry: call(program.step, carry, first + i), carry, length, most)
            return call(program.settle, carry, first)

        segments = -((done - stop) // SETTLE_EVERY)
        if longest is None:
            carry = _repeat(segment, carry, segments, None)
        else:
            # Reverse mode then stores one carry per segment, and replays the rounds in between.
            carry = _repeat(jax.checkpoint(segment, prevent_cse=False), carry, segments, -(-longest // SETTLE_EVERY))
        return (carry, stop), call(program.report, carry, stop)

    (carry, _), reports = lax.scan(play_until, (carry, start), stops)
    return carry, reports


def _repeat(body: Callable[[Array, Any], Any], carry: Any, count: Array, most: int | None) -> Any:
    """Applies `body` `count` times. A fixed bound `most` on the count makes that a `scan`, for reverse mode."""
    if most is None:
        return lax.fori_loop(jnp.zeros_like(count), count, body, carry)

    def guarded(carry: Any, index: Array) -> tuple[Any, None]:
        return lax.cond(index < count, body, lambda _, carry: carry, index, carry), None

    return lax.scan(guarded, carry, jnp.arange(most, dtype=jnp.int32))[0]


def _evaluate(lanes: Lanes, graph: Graph, values: Sequence[Value | None]) -> list[Array]:
    outputs = lanes.evaluate(graph, values)
    arrays = [lanes.spread(value) if lanes.width > 1 else value.array for value in outputs]
    return [lax.convert_element_type(array, array.dtype) for array in arrays]


def _fetch(
    program: Program, layout: Layout, inputs: Sequence[Array], first: Array, width: int, graphs: Sequence[Graph]
) -> list[Value | None]:
    """Gathers the inputs that `graphs` read, for `width` runs. Only here is anything broadcast."""
    runs = jnp.minimum(first + jnp.arange(width, dtype=jnp.int32), layout.runs - 1)

    def gather(array: Array, rank: int) -> Value:
        batch, own = array.shape[: array.ndim - rank], array.shape[array.ndim - rank :]
        if math.prod(batch) == 1:
            return Value(array.reshape(own), False)
        rows = array.reshape(math.prod(batch), *own).at[_source(runs, layout.shape, batch)]
        return Value(_runs_last(rows.get(mode="promise_in_bounds", wrap_negative_indices=False)), width > 1)

    return [
        gather(array, rank) if any(var in graph.reads for graph in graphs) else None
        for array, rank, var in zip(inputs, program.ranks, program.begin.inputs, strict=True)
    ]


def _source(runs: Array, shape: tuple[int, ...], batch: tuple[int, ...]) -> Array:
    """The flat index into `batch` of each run of `shape`, the shape that it broadcasts to."""
    if math.prod(batch) == math.prod(shape):
        return runs
    index = jnp.zeros_like(runs)
    for axis, size in enumerate(batch, start=len(shape) - len(batch)):
        if size > 1:
            index = index * size + runs // math.prod(shape[axis + 1 :]) % size
    return index


def _runs_last(array: Array) -> Array:
    """A single run gets no axis of lanes."""
    return jnp.moveaxis(array, 0, -1) if len(array) > 1 else array[0]


def _runs_first(array: Array, width: int) -> Array:
    return jnp.moveaxis(array, -1, 0) if width > 1 else array[None]
