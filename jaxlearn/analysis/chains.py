"""Stationary laws of Markov chains."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.values import as_array
from jaxlearn.learners.internal_hedge import log_invariant_measure


def invariant_measure(matrix: Any) -> Float[Array, "*batch K"]:
    """Sorin's ψ: the stationary law of the chain that jumps from `k` to `l` at the rate `exp(matrix[k, l])`.

    It stays accurate and differentiable when entries differ by hundreds.

        >>> [round(float(p), 4) for p in jl.analysis.invariant_measure([[0, 500], [500 + math.log(3), 0]])]
        [0.75, 0.25]
    """
    matrix = as_array(matrix, "matrix")
    if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2] or not matrix.shape[-1]:
        raise ValueError(f"matrix must have shape (*batch, K, K), got {matrix.shape}")
    return _invariant_measures(matrix)


_invariant_measures = jax.jit(
    jnp.vectorize(lambda own: jax.nn.softmax(log_invariant_measure(own)), signature="(k,k)->(k)")
)
