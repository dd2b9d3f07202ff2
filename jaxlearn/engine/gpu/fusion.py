"""A program's rounds as one GPU kernel, generated from its own step, and the reasons why some cannot be."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from jaxlearn.core.graph import Graph, Value
from jaxlearn.core.measure import in_segments
from jaxlearn.engine.gpu import mosaic, scalars
from jaxlearn.engine.program import Program

# A thread has 255 registers. Some of these numbers are needed only when the measures settle.
MOST_NUMBERS = 320


def play_rounds(
    program: Program, values: Sequence[Value | None], carry: list[Array], done: Array, stop: Array
) -> list[Array]:
    """Takes a carry with a last axis of runs from `done` rounds to `stop`."""
    runs, read = carry[0].shape[-1], _read(program)
    given = [own.array if own.batched else own.array[..., None] for index in read if (own := values[index])]
    shapes = [own.shape[:-1] for own in (*given, *carry)]
    # Memory holds a flag as a whole number.
    arrays = [
        jnp.broadcast_to(own.astype(jnp.int32) if own.dtype == bool else own, (*shape, runs)).reshape(-1, runs)
        for own, shape in zip((*given, *carry), shapes, strict=True)
    ]

    def body(bounds: Sequence[Array], rows: list[list[Array]], fix: Callable[[Array], Array]) -> list[list[Array]]:
        width = len(rows[0][0])

        def unpacked(vectors: Sequence[Array], like: Array) -> np.ndarray:
            return scalars.held([own != 0 if like.dtype == bool else own for own in vectors], like.shape[:-1])

        inputs = dict(zip(read, map(unpacked, rows, given), strict=False))

        def call(graph: Graph, state: list[list[Array]], count: Array) -> list[list[Array]]:
            counted = scalars.held([fix(lax.broadcast(count, (width,)))], ())
            known = [*map(inputs.get, range(len(program.ranks))), *map(unpacked, state, carry), counted]
            pairs = zip(scalars.evaluate(graph, known, width), arrays[len(given) :], strict=True)
            return [
                [fix(scalars.as_vector(number, width).astype(like.dtype)) for number in own.flat] for own, like in pairs
            ]

        def segment(first: Array, length: Array, state: Any) -> Any:
            state = lax.fori_loop(np.int32(0), length, lambda i, state: call(program.step, state, first + i), state)
            return call(program.settle, state, first)

        return in_segments(bounds[0], bounds[1], segment, [list(map(fix, own)) for own in rows[len(given) :]])

    results = mosaic.launch(body, jnp.stack([done, stop]), arrays, arrays[len(given) :])
    return [own.reshape(like.shape).astype(like.dtype) for own, like in zip(results, carry, strict=True)]


def obstacle(program: Program, device: Any) -> str | None:
    """Why the kernel cannot run this program on this device, if it cannot."""
    if device.platform != "gpu" or "nvidia" not in device.device_kind.lower():
        return f"it needs an NVIDIA GPU, and this is a {device.device_kind}"
    if float(device.compute_capability) < mosaic.OLDEST_CARD:
        return f"it needs compute capability {mosaic.OLDEST_CARD}, and this card has {device.compute_capability}"
    return program_obstacle(program)


@functools.lru_cache(maxsize=256)
def program_obstacle(program: Program) -> str | None:
    """Why no card could. The last test is to lower the kernel, which needs no GPU."""
    inputs = [program.begin.inputs[index].aval for index in _read(program)]
    carry = [var.aval for var in program.begin.outputs]
    if program.traits.loop_bound:
        return "it does not solve differential equations"
    if any(own.dtype.itemsize > 4 for own in (*inputs, *carry)):
        return "it works in float32 only"
    if (count := sum(own.size for own in (*inputs, *carry))) > MOST_NUMBERS:
        return f"a run holds {count:,} numbers, and it has room for {MOST_NUMBERS}"

    def trial(inputs: list[Array], carry: list[Array], done: Array, stop: Array) -> list[Array]:
        values = dict(zip(_read(program), (Value(own, True) for own in inputs), strict=True))
        return play_rounds(program, list(map(values.get, range(len(program.ranks)))), carry, done, stop)

    shapes = (
        [jax.ShapeDtypeStruct((*own.shape, mosaic.WIDTH), own.dtype) for own in group] for group in (inputs, carry)
    )
    try:
        jax.jit(trial).trace(*shapes, np.int32(0), np.int32(0)).lower(lowering_platforms=("cuda",))
    except scalars.Unsupported as error:
        return f"it cannot take this rule: {error}"
    except Exception as error:  # Pallas has no one kind of error for what it lacks.
        return f"Pallas cannot lower this rule: {str(error).strip().partition(chr(10))[0]:.90}"
    return None


def _read(program: Program) -> list[int]:
    graphs = (program.step, program.settle)
    return [index for index in range(len(program.ranks)) if any(own.inputs[index] in own.reads for own in graphs)]
