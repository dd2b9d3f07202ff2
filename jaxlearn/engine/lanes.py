"""Runs code written for one game on many, with the batch on the last axis.

`jax.vmap` puts the batch first, which leaves the processor a loop of two or three actions to vectorize.
This interpreter gives the same results with the batch last, so that each game takes one SIMD lane.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, Literal
from jaxtyping import Array

from jaxlearn.core.graph import Graph, Value
from jaxlearn.engine.control_flow import CONTROL_FLOW
from jaxlearn.engine.rewrites import rewrite

ELEMENTWISE = frozenset(
    """abs add add_any and atan2 cbrt ceil clamp convert_element_type copy cos div eq erf
    erf_inv exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt max min mul ne neg
    nextafter not or pow rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign
    sin sqrt square stop_gradient sub tan tanh threefry2x32 xor""".split()  # noqa: SIM905
)

# These name the axes that they work on, so one more axis at the end changes nothing.
_AXISWISE = frozenset(
    """argmax argmin concatenate cumsum reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rev
    optimization_barrier split squeeze stack unstack""".split()  # noqa: SIM905
)
_LARGE_PRODUCT = 128


class Lanes(NamedTuple):
    """An interpreter for `width` runs at once.

    Attributes:
        width: The length of the last axis of batched values.
        substitutes: Functions to call in place of the primitives of those names.
        differentiable: Whether custom derivatives must survive.
        loop_bound: If given, `while` loops end within it, and become loops that reverse mode can pass through.
    """

    width: int
    substitutes: Mapping[str, Callable[..., Any]] = {}
    differentiable: bool = True
    loop_bound: int | None = None

    def evaluate(self, graph: Graph, inputs: Sequence[Value | None]) -> list[Value]:
        """Returns the outputs of `graph`. An input that it does not read may be `None`."""
        known: dict[Any, Any] = dict(zip(graph.inputs, inputs, strict=True))
        known.update((var, Value(jnp.asarray(array), False)) for var, array in graph.constants)

        def read(var: Any) -> Value:
            return Value(_constant(var), False) if isinstance(var, Literal) else known[var]

        for equation in graph.equations:
            outputs = self._apply(equation, [read(var) for var in equation.invars])
            known.update(zip(equation.outvars, outputs, strict=True))
        return [read(var) for var in graph.outputs]

    def stage(
        self,
        graph: Graph,
        inputs: Sequence[Value | None],
        carry: Sequence[Array],
        count: Array,
        more: Sequence[Value] = (),
    ) -> list[Array]:
        """Evaluates one of a program's stages on a carry."""
        return self.arrays(self.evaluate(graph, [*inputs, *self.values(carry), Value(count, False), *more]))

    def stored(self, arrays: list[Array]) -> list[Array]:
        """Has `arrays` computed once, where there is a way to ask for that."""
        return self.substitutes.get("optimization_barrier", lambda *own: list(own))(*arrays)

    def values(self, arrays: Sequence[Array]) -> list[Value]:
        """Marks `arrays` as having lanes. With a width of 1, nothing has an axis of lanes."""
        return [Value(array, self.width > 1) for array in arrays]

    def arrays(self, values: Sequence[Value]) -> list[Array]:
        """Gives all `values` lanes and a fixed type, as a loop's carry needs."""
        arrays = [self._spread(value) if self.width > 1 else value.array for value in values]
        return [array.astype(array.dtype) if jax.typeof(array).weak_type else array for array in arrays]

    def _spread(self, value: Value, shape: Sequence[int] | None = None) -> Array:
        """Broadcasts `value` to `(*shape, width)`. `shape` defaults to its own."""
        rank = value.array.ndim - value.batched
        return self._broadcast(value, value.array.shape[:rank] if shape is None else shape, range(rank))

    def _broadcast(self, value: Value, shape: Sequence[int], axes: Sequence[int]) -> Array:
        lane_axis = [len(shape)] if value.batched else []
        return lax.broadcast_in_dim(value.array, (*shape, self.width), (*axes, *lane_axis))

    def call(self, closed: Any, inputs: Sequence[Value]) -> list[Value]:
        """Evaluates a closed jaxpr."""
        return self.evaluate(Graph.of(closed), inputs)

    def _apply(self, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
        primitive, params = equation.primitive, equation.params
        name, flags = primitive.name, [value.batched for value in inputs]
        if name == "jit":
            return self.call(params["jaxpr"], inputs)
        if name in ("custom_jvp_call", "custom_vjp_call") and not self.differentiable:
            return self.call(params["call_jaxpr"], inputs)
        if name in CONTROL_FLOW:
            inner = self if any(flags) else self._replace(width=1)
            if (arrays := CONTROL_FLOW[name](inner, equation, inputs)) is not None:
                return inner.values(arrays)
        # With no lanes, the derivatives of a large product are fastest as products.
        whole = name == "dot_general" and self.differentiable and self.width == 1
        whole = whole and max(value.array.size for value in inputs) >= _LARGE_PRODUCT
        if not whole and (simpler := rewrite(equation, flags)) is not None:
            return self.call(simpler, inputs)

        bind = functools.partial(self.substitutes.get(name, primitive.bind), **primitive.get_bind_params(params))
        arrays = [value.array for value in inputs]
        if not any(flags):
            result = bind(*arrays)
        elif name in ELEMENTWISE:
            result = bind(*(self._spread(value, _result_shape(equation)) for value in inputs))
        elif name in _AXISWISE:
            result = bind(*map(self._spread, inputs))
        elif name == "broadcast_in_dim":
            result = self._broadcast(inputs[0], params["shape"], params["broadcast_dimensions"])
        elif name == "dynamic_slice" and len(arrays) > 1 and not any(flags[1:]):
            result = bind(*arrays, jnp.zeros_like(arrays[1]), slice_sizes=(*params["slice_sizes"], self.width))
        elif name == "dynamic_update_slice" and not any(flags[2:]):
            # `vmap` would make this a scatter.
            result = bind(*map(self._spread, inputs[:2]), *arrays[2:], jnp.zeros_like(arrays[2]))
        elif name == "reshape" and params["dimensions"] is None:
            result = lax.reshape(arrays[0], (*_result_shape(equation), self.width))
        else:
            result = jax.vmap(bind, in_axes=tuple(-1 if flag else None for flag in flags), out_axes=-1)(*arrays)
        return [Value(array, any(flags)) for array in (result if primitive.multiple_results else [result])]


def _result_shape(equation: Any) -> tuple[int, ...]:
    return equation.outvars[0].aval.shape


def _constant(literal: Any) -> Array:
    return jnp.asarray(literal.val, literal.aval.dtype)
