"""Runs a program as one JAX computation, under the caller's `jit`, `vmap`, `grad` or `scan`.

The loops are a JAX primitive, because JAX's own rules would spoil the tuned ones: `vmap` would put its
axis in front of the lanes, and reverse mode cannot pass through a loop of unknown length.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from jaxlearn.core.graph import has_forward_mode
from jaxlearn.engine import slabs
from jaxlearn.engine.influence import check_draws
from jaxlearn.engine.layout import Layout
from jaxlearn.engine.placement import Placement
from jaxlearn.engine.program import Program
from jaxlearn.engine.recording import Recording, Results
from jaxlearn.engine.tangents import jvp_in, real_indices, with_tangents

Shape = tuple[int, ...]

# Forward mode costs a tuned run for each number that moves. That beats reverse mode while they are few, or while
# they only fill lanes that a small batch leaves empty.
_FEW_DIRECTIONS = 3
_SPARE_LANES = 64


def run_traced(program: Program, placement: Placement, inputs: list[Array], recording: Recording) -> Results:
    """Plays the batch."""
    stops = jnp.append(jnp.asarray(recording.stops, jnp.int32), jnp.int32(recording.rounds))
    return _run(program, placement, recording.longest, inputs, stops)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(program: Program, placement: Placement, longest: int, inputs: list[Array], stops: Array) -> Results:
    play = functools.partial(_play_p.bind, program=program, longest=longest, path=placement.path.name)
    if placement.mesh is None:
        arrays = play(stops, *inputs, shape=placement.shape)
    else:
        pairs = list(zip(inputs, program.ranks, strict=True))
        own = functools.partial(play, shape=placement.share(placement.length))
        specs = (placement.spec(None), *(placement.spec(placement.axis_in(*pair)) for pair in pairs))
        shared = jax.shard_map(
            own, mesh=placement.mesh, in_specs=specs, out_specs=placement.spec(placement.axis), check_vma=False
        )
        arrays = list(
            map(placement.trimmed, shared(stops, *(placement.piece(*pair, 0, placement.length) for pair in pairs)))
        )
    carry, reports = arrays[: len(program.begin.outputs)], arrays[len(program.begin.outputs) :]
    batch = (slice(None),) * len(placement.shape)
    return Results(carry, [array[*batch, -1] for array in reports], [array[*batch, :-1] for array in reports])


def _play(stops: Array, *inputs: Array, program: Program, shape: Shape, longest: int | None, path: str) -> list[Array]:
    """Returns the carry's arrays and then the reports'. Without `longest`, the loops are the tuned ones."""
    layout, zero = Layout.of(program, shape, inputs, path, differentiable=longest is not None), jnp.int32(0)
    carry = slabs.begin(program, layout, inputs, zero)
    carry, reports = slabs.advance(program, layout, inputs, zero, carry, zero, stops, longest)
    return [array[: layout.runs].reshape(shape + array.shape[1:]) for array in (*carry, *reports)]


def _tuned(*arrays: Array, longest: int, **params: Any) -> list[Array]:
    return _play(*arrays, longest=None, **params)


def _on_cpu(*arrays: Array, path: str, **params: Any) -> list[Array]:
    return _tuned(*arrays, **params, path="cpu")


def _on_accelerator(*arrays: Array, path: str, **params: Any) -> list[Array]:
    return _tuned(*arrays, **params, path="fused" if path == "fused" else "xla")


def _shapes(stops: Any, *_: Any, program: Program, shape: Shape, **params: Any) -> tuple[list[Any], Any]:
    stages = [(program.begin, shape), (program.report, shape + stops.shape)]
    results = [ShapedArray(lead + v.aval.shape, v.aval.dtype) for graph, lead in stages for v in graph.outputs]
    return results, {effect for equation in program.step.equations for effect in equation.effects}


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[list[Array], list[int]]:
    if axes[0] is not None:
        # Runs that stop at different rounds cannot share a loop.
        mapped = {i: jnp.moveaxis(arrays[i], axis, 0) for i, axis in enumerate(axes) if axis is not None}
        results = jax.lax.map(lambda own: _play_p.bind(*_replace(arrays, own), **params), mapped)
        return results, [0] * len(results)

    # The caller's axis becomes one more batch axis, and so gets lanes too.
    stops, *inputs = arrays
    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    shape = params["shape"]
    for index, (array, axis, rank) in enumerate(zip(inputs, axes[1:], params["program"].ranks, strict=True)):
        if axis is not None:
            missing = 1 + len(shape) + rank - array.ndim
            inputs[index] = jnp.expand_dims(jnp.moveaxis(array, axis, 0), range(1, 1 + missing))
    results = _play_p.bind(stops, *inputs, **params | {"shape": (size, *shape)})
    return results, [0] * len(results)


def _differentiate(primals: Sequence[Array], tangents: Sequence[Any], *, program: Program, **params: Any) -> Any:
    stops, *inputs = primals
    # A tangent of the stops, which are whole numbers, is always zero.
    moving = {index: tangent for index, tangent in enumerate(tangents[1:]) if not isinstance(tangent, ad.Zero)}
    origin, params["path"] = program.origin or program, "cpu" if params["path"] == "cpu" else "xla"
    check_draws(origin, [index for index in moving if index < len(origin.ranks)])
    if program.flag_index is not None:
        inputs[program.flag_index] = jnp.ones((), bool)
    directions, runs = sum(program.begin.inputs[index].aval.size for index in moving), math.prod(params["shape"])
    stages = (program.begin, program.step, program.settle, program.report)
    if 0 < directions <= max(_FEW_DIRECTIONS, _SPARE_LANES / runs) and all(
        has_forward_mode(g.equations) for g in stages
    ):
        return _through_jacobian(program, stops, inputs, moving, **params)
    return jvp_in(functools.partial(_play, stops, program=program, **params), inputs, moving)


def _through_jacobian(
    program: Program, stops: Array, inputs: list[Array], moving: dict[int, Array], shape: Shape, **params: Any
) -> Any:
    """Plays the batch once for each number that moves, on a new batch axis, and combines the slopes.

    The tangents enter only that last step, so reverse mode has nothing else to transpose.
    """
    owns = [program.begin.inputs[index].aval for index in moving]
    edges = np.cumsum([0, *(own.size for own in owns)])
    count = int(edges[-1])
    basis = [
        jnp.eye(count, own.size, -first, own.dtype).reshape(count, *[1] * len(shape), *own.shape)
        for own, first in zip(owns, edges, strict=False)
    ]
    derived = with_tangents(program, tuple(moving))
    arrays = iter(_play_p.bind(stops, *inputs, *basis, program=derived, shape=(count, *shape), **params))
    flat = [
        jnp.broadcast_to(tangent, shape + own.shape).reshape(*shape, own.size)
        for tangent, own in zip(moving.values(), owns, strict=True)
    ]
    weights = jnp.moveaxis(jnp.concatenate(flat, -1), -1, 0)

    results, slopes = [], []
    for graph in (program.begin, program.report):
        values = [next(arrays)[0] for _ in graph.outputs]
        own_slopes: list[Any] = [ad.Zero(jax.typeof(value).to_tangent_aval()) for value in values]
        for index in real_indices(graph.outputs):
            jacobian = next(arrays)
            own_slopes[index] = jnp.sum(jacobian * jnp.expand_dims(weights, range(weights.ndim, jacobian.ndim)), 0)
        results, slopes = results + values, slopes + own_slopes
    return results, slopes


def _replace(arrays: Sequence[Array], by_index: dict[int, Array]) -> list[Array]:
    return [by_index.get(index, array) for index, array in enumerate(arrays)]


_play_p = Primitive("jaxlearn_play")
_play_p.multiple_results = True
_play_p.def_impl(_tuned)
_play_p.def_effectful_abstract_eval(_shapes)
# Only now is it certain where a caller's `jit` will run.
mlir.register_lowering(_play_p, mlir.lower_fun(_on_accelerator))
mlir.register_lowering(_play_p, mlir.lower_fun(_on_cpu), platform="cpu")
batching.primitive_batchers[_play_p] = _batch
ad.primitive_jvps[_play_p] = _differentiate
