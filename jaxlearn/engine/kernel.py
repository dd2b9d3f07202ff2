"""All that is particular to XLA's CPU compiler. None of it changes a result, only the speed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params
from jaxtyping import Array

from jaxlearn.engine.lanes import ELEMENTWISE
from jaxlearn.engine.rewrites import SHORT

# What XLA's single-kernel emitter is known to handle. It fails on scatters, sorts and library calls.
_EMITTABLE = ELEMENTWISE | frozenset(
    """argmax argmin bitcast_convert_type broadcast_in_dim concatenate cond dynamic_slice dynamic_update_slice
    gather iota jit pad random_bits random_fold_in random_split random_seed random_unwrap random_wrap reduce reduce_and
    reduce_or reshape rev scan slice split squeeze stack tile transpose unstack while""".split()  # noqa: SIM905
)


def as_one_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function`, compiled with its loops into a single native function where XLA can do that.

    XLA otherwise dispatches some fifty kernels a round, which takes longer than their arithmetic. It does
    this for tiny loops by itself, and marks them with the attribute used here.
    """
    compiled = jax.jit(function)
    if not _is_emittable(compiled.trace(*arguments).jaxpr.jaxpr):
        return function(*arguments)
    # Where JAX forwards an argument as a result, the mark lands on the barrier and does no harm.
    results = compiled(*lax.optimization_barrier(arguments))
    return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")


def compile_wide(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compiles for 512-bit vectors, which only an outermost computation can ask for."""
    try:
        return lowered.compile({"xla_cpu_prefer_vector_width": 512})  # pyright: ignore[reportArgumentType]
    except jax.errors.JaxRuntimeError as error:
        if "xla_cpu_prefer_vector_width" not in str(error):
            raise
        return lowered.compile()


def _is_emittable(jaxpr: Any) -> bool:
    return all(
        (equation.primitive.name in _EMITTABLE or _is_matrix_times_vector(equation))
        and all(map(_is_emittable, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _is_matrix_times_vector(equation: Any) -> bool:
    return equation.primitive.name == "dot_general" and sorted(v.aval.ndim for v in equation.invars) == [1, 2]


def _reduce(combine: Callable[..., Array], identity: float, array: Array, *, axes: Sequence[int], **_: Any) -> Array:
    if jnp.issubdtype(array.dtype, jnp.integer):
        identity = min(max(identity, np.iinfo(array.dtype).min), np.iinfo(array.dtype).max)
    if len(axes) == 1 and array.shape[axes[0]] > SHORT:
        # LLVM vectorizes neither a long reduction nor the loop around it, so the axis is folded first.
        length, size = array.shape[axes[0]], array.shape[axes[0]] // 4
        *quarters, rest = lax.split(array, [size] * 4 + [length - 4 * size], axes[0])
        folded = _reduce(combine, identity, *_store(functools.reduce(combine, quarters)), axes=axes)
        return combine(folded, _reduce(combine, identity, rest, axes=axes)) if rest.size else folded
    return lax.reduce(array, np.array(identity, array.dtype), combine, axes)


def _store(*arrays: Array) -> list[Array]:
    """XLA drops barriers before it fuses on the CPU, but it does store the result of any reduction."""
    return [
        array
        if jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
        else lax.reduce(lax.broadcast(array, (2,)), np.zeros((), array.dtype), lambda _, last: last, (0,))
        for array in arrays
    ]


# XLA hands a plain sum, maximum or minimum of 4,096 numbers or more to a library that is ten times slower
# on short axes and cannot be part of a kernel. It does not recognize these spellings of them.
SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "optimization_barrier": _store,
    "reduce_sum": functools.partial(_reduce, lambda a, b: a - (-b), -0.0),
    "reduce_max": functools.partial(_reduce, lambda a, b: lax.select((a > b) | (a != a), a, b), -np.inf),
    "reduce_min": functools.partial(_reduce, lambda a, b: lax.select((a < b) | (a != a), a, b), np.inf),
}
