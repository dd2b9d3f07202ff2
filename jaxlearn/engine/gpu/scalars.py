"""Runs a graph one number at a time, so that a kernel can hold each in a register.

An array of one run becomes a NumPy array of objects. Each is a vector with a lane for each run, or a NumPy scalar
where the number is known while tracing. Only arithmetic is left: moving numbers about costs nothing.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jaxlearn.core.graph import Graph
from jaxlearn.engine.control_flow import scan_parts
from jaxlearn.engine.lanes import ELEMENTWISE
from jaxlearn.engine.rewrites import SHORT, rewrite, unrolled_threefry

# A key is held as its two words, on a last axis.
_IDENTITIES = frozenset({"copy", "optimization_barrier", "random_unwrap", "random_wrap", "stop_gradient"})
_MOVES = frozenset(
    """broadcast_in_dim concatenate pad reshape rev slice split squeeze stack tile transpose
    unstack""".split()  # noqa: SIM905
)
_LOOKUPS = frozenset({"dynamic_slice", "gather"})
_REDUCTIONS = {
    "reduce_and": lax.and_p,
    "reduce_max": lax.max_p,
    "reduce_min": lax.min_p,
    "reduce_or": lax.or_p,
    "reduce_prod": lax.mul_p,
    "reduce_sum": lax.add_p,
}


class Unsupported(Exception):
    """The graph does something that has no scalar form. The message says what."""


def held(numbers: Sequence[Any], shape: Sequence[int]) -> np.ndarray:
    """Arranges vectors or known numbers as an array of one run."""
    return np.fromiter(numbers, object, len(numbers)).reshape(shape)


def as_vector(number: Any, width: int) -> Any:
    return lax.full((width,), np.asarray(number)) if isinstance(number, np.generic) else number


def evaluate(graph: Graph, inputs: Sequence[np.ndarray | None], width: int) -> list[np.ndarray]:
    """Returns the outputs of `graph`, for vectors of `width` lanes. An input that it does not read may be `None`."""
    values: dict[Any, Any] = dict(zip(graph.inputs, inputs, strict=True))
    values.update((var, _known(array)) for var, array in graph.constants)

    def read(var: Any) -> np.ndarray:
        aval = var.aval
        return _known(np.asarray(var.val, aval.dtype)) if isinstance(var, Literal) else values[var]

    for equation in graph.equations:
        values.update(
            zip(equation.outvars, _apply(equation, [read(var) for var in equation.invars], width), strict=True)
        )
    return [read(var) for var in graph.outputs]


def _apply(equation: Any, inputs: list[np.ndarray], width: int) -> list[np.ndarray]:
    primitive, params, name = equation.primitive, equation.params, equation.primitive.name
    bind = functools.partial(primitive.bind, **primitive.get_bind_params(params))
    if equation.effects:
        raise Unsupported("it prints or calls back")
    if name in _IDENTITIES:
        return inputs
    if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
        return evaluate(Graph.of(params["jaxpr" if name == "jit" else "call_jaxpr"]), inputs, width)
    if name == "scan" and params["length"] <= SHORT:
        return _unrolled(equation, inputs, width)
    if any(jnp.issubdtype(var.aval.dtype, jax.dtypes.prng_key) for var in (*equation.invars, *equation.outvars)):
        raise Unsupported(f"it uses {name} on a key")
    if name in _MOVES or (name in _LOOKUPS and all(map(_is_known, inputs[1:]))):
        return _moved(bind, equation, inputs)
    if name == "iota":
        return [_known(np.indices(params["shape"], params["dtype"])[params["dimension"]])]
    if name == "threefry2x32":
        return _each(unrolled_threefry, equation, inputs, width)
    if name in ELEMENTWISE:
        return _each(lambda *numbers: [bind(*numbers)], equation, inputs, width)
    if name in _REDUCTIONS:
        axes, shape = params["axes"], equation.outvars[0].aval.shape
        rows = np.moveaxis(inputs[0], axes, range(len(axes))).reshape(-1, *shape)

        def combine(*numbers: Any) -> list[Any]:
            return [functools.reduce(_REDUCTIONS[name].bind, numbers)]

        return _each(combine, equation, [rows[index, ...] for index in range(len(rows))], width)
    if (simpler := rewrite(equation, [True] * len(inputs))) is not None:
        return evaluate(Graph.of(simpler), inputs, width)
    raise Unsupported(f"it uses {name}" + " on a long axis" * (name in (*_LOOKUPS, "scan")))


def _each(
    function: Callable[..., Sequence[Any]], equation: Any, inputs: list[np.ndarray], width: int
) -> list[np.ndarray]:
    """Applies `function` to each set of corresponding numbers."""
    shape = equation.outvars[0].aval.shape

    def call(*numbers: Any) -> Sequence[Any]:
        if equation.primitive is lax.select_n_p and isinstance(numbers[0], np.generic):
            return [numbers[1 + int(numbers[0])]]
        if all(isinstance(number, np.generic) for number in numbers):
            with jax.ensure_compile_time_eval():
                return [np.asarray(result)[()] for result in function(*numbers)]
        return function(*(as_vector(number, width) for number in numbers))

    results = list(map(call, *(np.broadcast_to(array, shape).flat for array in inputs)))
    return [held([own[index] for own in results], shape) for index in range(len(equation.outvars))]


def _moved(bind: Callable[..., Any], equation: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Lets the primitive move the numbers' places about, in place of the numbers."""
    count = 1 if equation.primitive.name in _LOOKUPS else len(inputs)
    numbers = np.concatenate([array.ravel() for array in inputs[:count]])
    firsts = np.cumsum([0, *(own.size for own in inputs)])
    places = [
        np.arange(first, first + own.size, dtype=np.int32).reshape(own.shape)
        for own, first in zip(inputs[:count], firsts, strict=False)
    ]
    indices = [own.astype(var.aval.dtype) for own, var in zip(inputs[count:], equation.invars[count:], strict=True)]
    with jax.ensure_compile_time_eval():
        results = [np.asarray(own) for own in jax.tree.leaves(bind(*places, *indices))]
    if any((own < 0).any() for own in results):
        raise Unsupported("it reads beyond the end of an array")
    return [numbers[own.ravel()].reshape(own.shape) for own in results]


def _unrolled(equation: Any, inputs: list[np.ndarray], width: int) -> list[np.ndarray]:
    body, order = Graph.of(equation.params["jaxpr"]), slice(None, None, -1 if equation.params["reverse"] else 1)
    first, end = scan_parts(equation)
    carry, stacked = inputs[first:end], []
    for index in range(equation.params["length"])[order]:
        outputs = evaluate(body, [*inputs[:first], *carry, *(own[index, ...] for own in inputs[end:])], width)
        carry, stacked = outputs[: end - first], [*stacked, outputs[end - first :]]
    return [*carry, *(np.stack(own[order]) for own in zip(*stacked, strict=True))]


def _known(array: Any) -> np.ndarray:
    array = np.asarray(array)
    return held(list(array.flat), array.shape)


def _is_known(array: np.ndarray) -> bool:
    return all(isinstance(number, np.generic) for number in array.flat)
