"""All that is particular to XLA's CPU compiler. None of it changes a result, only the speed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import eval_jaxpr
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array

from jaxlearn.core.graph import all_equations
from jaxlearn.core.values import float_dtype
from jaxlearn.engine.lanes import ELEMENTWISE
from jaxlearn.engine.rewrites import SHORT, unrolled_threefry

# What XLA's single-kernel emitter is known to handle. It fails on scatters, sorts and library calls.
_EMITTABLE = ELEMENTWISE | frozenset(
    """argmax argmin bitcast_convert_type broadcast_in_dim concatenate cond dynamic_slice dynamic_update_slice
    gather iota jit pad random_bits random_fold_in random_split random_seed random_unwrap random_wrap reduce reduce_and
    reduce_or reshape rev scan slice split squeeze stack tile transpose unstack while""".split()  # noqa: SIM905
)
_LONG_ARRAY = 4096
# Without lanes, each step of a reduction waits for the last.
_SHORT_CHAIN = 8


def as_one_kernel(function: Callable[..., Any], *arguments: Any, room: Sequence[Any] = ()) -> Any:
    """Calls `function`, compiled with its loops into a single native function where XLA can do that.

    XLA otherwise dispatches some fifty kernels a round, which takes longer than their arithmetic. It does
    this for tiny loops by itself, and marks them with the attribute used here.

    `room` holds its last arguments, if they are large and it writes parts of each. From jax 0.12, XLA gives up a kernel
    that has anything for its threads to share: making or copying a large array, or two uses of such arrays that could
    run side by side.
    """
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments, *room)
    operands, room = (closed.consts, jax.tree.leaves(arguments)), jax.tree.leaves(room)

    def call(operands: tuple[list[Array], list[Array]], room: list[Array]) -> list[Array]:
        return eval_jaxpr(closed.jaxpr, operands[0], *operands[1], *room)

    if not _is_emittable(closed.jaxpr):
        return jax.tree.structure(shapes).unflatten(call(operands, room))
    # XLA aborts on a kernel with an unused operand. So the kernel returns its operands too, and barriers keep
    # them from being pruned, or replaced by a caller's constants.
    echoing = jax.jit(lambda operands, room: lax.optimization_barrier((call(operands, room), operands)))
    both = echoing(*lax.optimization_barrier((operands, room)))
    results, _ = lax.optimization_barrier(set_xla_metadata(both, xla_cpu_small_call="true", inlineable="false"))
    return jax.tree.structure(shapes).unflatten(results)


def after(first: Array, value: Array) -> Array:
    """`value`, which XLA cannot have before `first`. LLVM then removes the test, which never holds."""
    return lax.select(jnp.real(first.ravel()[0]).astype(float_dtype()) > np.inf, jnp.zeros_like(value), value)


def compile_wide(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compiles for 512-bit vectors, which only an outermost computation can ask for."""
    try:
        return lowered.compile({"xla_cpu_prefer_vector_width": 512})  # pyright: ignore[reportArgumentType]
    except jax.errors.JaxRuntimeError as error:
        if "xla_cpu_prefer_vector_width" not in str(error):
            raise
        return lowered.compile()


def _is_emittable(jaxpr: Any) -> bool:
    equations = all_equations(jaxpr.eqns)
    return all(equation.primitive.name in _EMITTABLE or _is_matrix_times_vector(equation) for equation in equations)


def _is_matrix_times_vector(equation: Any) -> bool:
    real = all(var.aval.dtype == float_dtype() for var in (*equation.invars, *equation.outvars))
    return equation.primitive.name == "dot_general" and real and sorted(v.aval.ndim for v in equation.invars) == [1, 2]


def _reduce(combine: Callable[..., Array], identity: float, array: Array, *, axes: Sequence[int], **_: Any) -> Array:
    if jnp.issubdtype(array.dtype, jnp.integer):
        identity = min(max(identity, np.iinfo(array.dtype).min), np.iinfo(array.dtype).max)
    if len(axes) == 1 and array.shape[axes[0]] > (_SHORT_CHAIN if array.ndim == 1 else SHORT):
        # LLVM vectorizes neither a long reduction nor the loop around it, so the axis is folded first.
        length, size = array.shape[axes[0]], array.shape[axes[0]] // 4
        *quarters, rest = lax.split(array, [size] * 4 + [length - 4 * size], axes[0])
        folded = _reduce(combine, identity, *_store(functools.reduce(combine, quarters)), axes=axes)
        return combine(folded, _reduce(combine, identity, rest, axes=axes)) if rest.size else folded
    return lax.reduce(array, np.array(identity, array.dtype), combine, axes)


def _dot_general(left: Array, right: Array, **params: Any) -> Array:
    """A CPU's products are at full precision anyway, and from jax 0.12 asking for it makes them ten times slower."""
    return lax.dot_general_p.bind(left, right, **params | {"precision": None})


def _dynamic_slice(array: Array, *starts: Array, slice_sizes: Sequence[int]) -> Array:
    """A row of a long array is read once and stored, or each of its uses would be one of that array."""
    row = lax.dynamic_slice(array, starts, slice_sizes, allow_negative_indices=False)
    return _store(row)[0] if array.size >= _LONG_ARRAY else row


def _store(*arrays: Array) -> list[Array]:
    """Computes `arrays` once, and those of one shape in one loop.

    XLA drops barriers before it fuses on the CPU, and gives each result a loop of its own that repeats
    whatever it needs. A reduction is the exception: it is always stored, and may have many results.
    """
    stored = list(arrays)
    plain = [i for i, array in enumerate(arrays) if not jnp.issubdtype(array.dtype, jax.dtypes.prng_key)]
    for shape in dict.fromkeys(arrays[i].shape for i in plain):
        group = {i: lax.broadcast(arrays[i], (2,)) for i in plain if arrays[i].shape == shape}
        zeros = {i: np.zeros((), array.dtype) for i, array in group.items()}
        for i, array in lax.reduce(group, zeros, lambda _, last: last, (0,)).items():
            stored[i] = array
    return stored


# XLA hands a plain sum, maximum or minimum of 4,096 numbers or more to a library that is ten times slower
# on short axes and cannot be part of a kernel. It does not recognize these spellings of them.
_REDUCTIONS = {
    "reduce_or": functools.partial(_reduce, lax.bitwise_or, 0),
    "reduce_sum": functools.partial(_reduce, lambda a, b: a - (-b), -0.0),
    "reduce_max": functools.partial(_reduce, lambda a, b: lax.select((a > b) | (a != a), a, b), -np.inf),
    "reduce_min": functools.partial(_reduce, lambda a, b: lax.select((a < b) | (a != a), a, b), np.inf),
}

DIFFERENTIABLE_SUBSTITUTES: dict[str, Callable[..., Any]] = {"dot_general": _dot_general}
SUBSTITUTES: dict[str, Callable[..., Any]] = {
    **DIFFERENTIABLE_SUBSTITUTES,
    **_REDUCTIONS,
    "dynamic_slice": _dynamic_slice,
    "optimization_barrier": _store,
    # JAX compiles its hash for the CPU as a loop through memory.
    "threefry2x32": lambda *words: _store(*unrolled_threefry(*words)),
}
