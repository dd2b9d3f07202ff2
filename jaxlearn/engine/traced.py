"""Runs a program as one JAX computation, under the caller's `jit`, `vmap`, `grad` or `scan`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from jaxlearn.engine import slabs
from jaxlearn.engine.layout import Layout
from jaxlearn.engine.program import Program
from jaxlearn.engine.recording import Recording, Results

Shape = tuple[int, ...]


def run_traced(program: Program, shape: Shape, inputs: list[Array], recording: Recording) -> Results:
    """Plays the batch of shape `shape`."""
    stops = jnp.append(jnp.asarray(recording.stops, jnp.int32), jnp.int32(recording.rounds))
    return _run(program, shape, recording.longest, inputs, stops)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(program: Program, shape: Shape, longest: int, inputs: list[Array], stops: Array) -> Results:
    carry, reports = _play(program, shape, longest, inputs, stops)
    time = (slice(None),) * len(shape)
    return Results(carry, [array[*time, -1] for array in reports], [array[*time, :-1] for array in reports])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _play(program: Program, shape: Shape, longest: int, inputs: list[Array], stops: Array) -> Any:
    """The tuned loops, which JAX must neither batch nor differentiate by its own rules."""

    @custom_vmap
    def tuned(inputs: list[Array], stops: Array) -> Any:
        return _whole_batch(program, shape, None, inputs, stops)

    @tuned.def_vmap
    def _(size: int, mapped: Any, inputs: list[Array], stops: Array) -> Any:
        if mapped[1]:
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(mapped))
            results = jax.vmap(functools.partial(_whole_batch, program, shape, longest), axes)(inputs, stops)
        else:
            # The caller's axis becomes one more batch axis, and so gets lanes too.
            inputs = [
                jnp.expand_dims(array, range(1, len(shape) + rank + 2 - array.ndim)) if flag else array
                for array, flag, rank in zip(inputs, mapped[0], program.ranks, strict=True)
            ]
            results = _play(program, (size, *shape), longest, inputs, stops)
        return results, jax.tree.map(lambda _: True, results)

    return tuned(inputs, stops)


@functools.partial(_play.defjvp, symbolic_zeros=True)
def _(program: Program, shape: Shape, longest: int, primals: Any, tangents: Any) -> Any:
    if program.draws_matter:
        raise TypeError(
            "this run cannot be differentiated: its results depend on random draws, and the plain derivative "
            "would ignore how they respond, so it would not be the derivative of the expectation. "
            "Differentiate expected play, by leaving out key=."
        )
    inputs, stops = primals
    moving = [index for index, tangent in enumerate(tangents[0]) if not isinstance(tangent, SymbolicZero)]

    def play_with(*arrays: Array) -> Any:
        given = dict(zip(moving, arrays, strict=True))
        return _whole_batch(program, shape, longest, [given.get(i, x) for i, x in enumerate(inputs)], stops)

    return jax.jvp(play_with, [inputs[i] for i in moving], [tangents[0][i] for i in moving])


def _whole_batch(
    program: Program, shape: Shape, longest: int | None, inputs: list[Array], stops: Array
) -> Any:
    layout, zero = Layout.of(program, shape, inputs, differentiable=longest is not None), jnp.int32(0)
    carry = slabs.begin(program, layout, inputs, zero)
    results = slabs.advance(program, layout, inputs, zero, carry, zero, stops, longest)
    return jax.tree.map(lambda array: array[: layout.runs].reshape(shape + array.shape[1:]), results)
