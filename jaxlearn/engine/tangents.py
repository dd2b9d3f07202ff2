"""Forward mode as a program of its own, which the tuned loops run in constant memory."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.core.graph import Graph, Value
from jaxlearn.engine.lanes import Lanes
from jaxlearn.engine.program import Program


@functools.lru_cache(maxsize=256)
def with_tangents(program: Program, moving: tuple[int, ...]) -> Program:
    """Returns the program that also takes a tangent for each of the inputs numbered `moving`, after the others.

    Its carry and its report are those of `program`, each followed by the tangents of its real arrays.
    """
    given = [*program.begin.inputs, *(program.begin.inputs[index] for index in moving)]
    count, carried, real = len(program.ranks), len(program.begin.outputs), real_indices(program.begin.outputs)
    carry = [*program.begin.outputs, *(program.begin.outputs[index] for index in real)]

    def derive(graph: Graph) -> Graph:
        def stage(*arrays: Array) -> list[Array]:
            inputs, rest = arrays[: len(given)], arrays[len(given) :]
            tangents = dict(zip(moving, inputs[count:], strict=True))
            tangents |= {count + index: tangent for index, tangent in zip(real, rest[carried:], strict=False)}
            return _push(graph, [*inputs[:count], *rest[:carried], *rest[-1:]], tangents)

        variables = given if graph is program.begin else [*given, *carry, graph.inputs[-1]]
        return Graph.of(jax.make_jaxpr(stage)(*(jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in variables)))

    stages = {name: derive(getattr(program, name)) for name in ("begin", "step", "settle", "report")}
    ranks = tuple(var.aval.ndim for var in given)
    return dataclasses.replace(program, **stages, ranks=ranks, constants=[], origin=program.origin or program)


def real_indices(variables: Sequence[Any]) -> list[int]:
    """Where the variables that can have tangents are."""
    return [index for index, var in enumerate(variables) if jnp.issubdtype(var.aval.dtype, jnp.inexact)]


def jvp_in(function: Callable[..., Any], arrays: Sequence[Array], tangents: dict[int, Array]) -> Any:
    """`jax.jvp` in those of the function's arguments that have a tangent."""

    def call(moving: dict[int, Array]) -> Any:
        return function(*(moving.get(index, array) for index, array in enumerate(arrays)))

    return jax.jvp(call, ({index: arrays[index] for index in tangents},), (tangents,))


def _push(graph: Graph, arrays: Sequence[Array], tangents: dict[int, Array]) -> list[Array]:
    def evaluate(*arrays: Array) -> list[Array]:
        return [value.array for value in Lanes(1).evaluate(graph, [Value(array, False) for array in arrays])]

    results, slopes = jvp_in(evaluate, arrays, tangents)
    return [*results, *(slopes[index] for index in real_indices(graph.outputs))]
