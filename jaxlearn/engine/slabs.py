"""Plays a slab of the batch, block by block. Arrays come and go with one leading axis of runs."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jaxlearn.core.graph import Graph, Value
from jaxlearn.engine import kernel
from jaxlearn.engine.checkpoints import play_differentiably
from jaxlearn.engine.lanes import Lanes
from jaxlearn.engine.layout import Layout
from jaxlearn.engine.loops import play_tuned
from jaxlearn.engine.packing import source_index
from jaxlearn.engine.program import Program


def begin(program: Program, layout: Layout, inputs: Sequence[Array], offset: Int[Array, ""]) -> list[Array]:
    """Returns the first carry of the slab that starts at run `offset`."""
    lanes = Lanes(layout.rows)
    values = _fetch(program, layout, inputs, offset, layout.rows, [program.begin])
    return [_runs_first(array, layout.rows) for array in lanes.arrays(lanes.evaluate(program.begin, values))]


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
    tuned = layout.path == "cpu" and longest is None
    lanes = Lanes(
        layout.width,
        kernel.SUBSTITUTES if tuned else kernel.DIFFERENTIABLE_SUBSTITUTES if layout.path == "cpu" else {},
        longest is not None,
        None if longest is None else program.traits.loop_bound,
    )

    def play_block(block: tuple[Array, list[Array]]) -> Any:
        first, carry = block
        graphs = [program.step, program.settle, program.report]
        values = _fetch(program, layout, inputs, first, layout.width, graphs)
        carry = [_runs_last(array) for array in carry]
        if longest is None:
            results = play_tuned(program, layout, lanes, values, carry, start, stops)
        else:
            results = play_differentiably(program, lanes, values, carry, stops, longest)
        return jax.tree.map(lambda array: _runs_first(array, layout.width), results)

    firsts = offset + layout.width * jnp.arange(layout.blocks, dtype=jnp.int32)
    blocks = [array.reshape(layout.blocks, layout.width, *array.shape[1:]) for array in carry]
    # Outside a kernel, runs that have no lanes are fastest all together.
    together = layout.width == 1 < layout.blocks and not tuned and not lanes.loop_bound
    results = jax.vmap(play_block)((firsts, blocks)) if together else lax.map(play_block, (firsts, blocks))
    return jax.tree.map(lambda array: array.reshape(layout.rows, *array.shape[2:]), results)


def _fetch(
    program: Program, layout: Layout, inputs: Sequence[Array], first: Array, width: int, graphs: Sequence[Graph]
) -> list[Value | None]:
    """Gathers the inputs that `graphs` read, for `width` runs. Only here is anything broadcast."""
    runs = jnp.minimum(first + jnp.arange(width, dtype=jnp.int32), layout.runs - 1)

    def gather(array: Array, rank: int) -> Value:
        batch, own = array.shape[: array.ndim - rank], array.shape[array.ndim - rank :]
        if math.prod(batch) == 1:
            return Value(array.reshape(own), False)
        flat, source = array.reshape(math.prod(batch), *own), source_index(runs, layout.shape, batch)
        if width == 1:
            return Value(lax.dynamic_index_in_dim(flat, source[0], keepdims=False), False)
        return Value(_runs_last(flat.at[source].get(mode="promise_in_bounds", wrap_negative_indices=False)), True)

    return [
        gather(array, rank) if any(graph.inputs[index] in graph.reads for graph in graphs) else None
        for index, (array, rank) in enumerate(zip(inputs, program.ranks, strict=True))
    ]


def _runs_last(array: Array) -> Array:
    """A single run gets no axis of lanes."""
    return jnp.moveaxis(array, 0, -1) if len(array) > 1 else array[0]


def _runs_first(array: Array, width: int) -> Array:
    return jnp.moveaxis(array, -1, 0) if width > 1 else array[None]
