"""JAX's factorizations and solvers for small matrices, as scans over their rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from jaxlearn.compiler.ir import Unsupported

# With a lane for each run, a matrix of this size fills the second-level cache. LAPACK's blocked code suits larger ones.
MOST_ROWS = 64

_entry = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_with_entry = functools.partial(lax.dynamic_update_index_in_dim, allow_negative_indices=False)


def lu(matrices: Array) -> tuple[Array, Array, Array]:
    """The packed factors, the row swapped with each row, and the permutation that those swaps make."""
    _require_small(matrices)
    return _over_batch(_lu, matrices.shape[:-2], matrices)


def lu_pivots_to_permutation(pivots: Array, *, permutation_size: int) -> Array:
    def permutation(swaps: Array) -> Array:
        def swap(order: Array, rows: tuple[Array, Array]) -> tuple[Array, None]:
            return _swapped(order, *rows), None

        start = lax.iota(np.int32, permutation_size)
        return lax.scan(swap, start, (lax.iota(np.int32, len(swaps)), swaps))[0]

    return _over_batch(permutation, pivots.shape[:-1], pivots)


def triangular_solve(
    matrices: Array,
    targets: Array,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Array:
    """Solves A X = B, or X A = B as its transpose. Real matrices are their own conjugates."""
    _require_small(matrices)
    if targets.size == 0:
        return targets
    if transpose_a == left_side:
        matrices = matrices.mT
        lower = not lower
    substitute = functools.partial(_substitute, lower=lower, unit_diagonal=unit_diagonal)
    if left_side:
        return _over_batch(substitute, matrices.shape[:-2], matrices, targets)
    return _over_batch(substitute, matrices.shape[:-2], matrices, targets.mT).mT


def cholesky(matrices: Array) -> Array:
    """The lower factor, from the lower triangle. It is all NaN unless the matrix is positive definite."""
    _require_small(matrices)
    return _over_batch(_cholesky, matrices.shape[:-2], matrices)


def custom_linear_solve(*operands: Array, const_lengths: Any, jaxprs: Any) -> list[Array]:
    """Calls the solver. The operands are the constants of four functions, of which it is the third, and the target."""
    start = const_lengths.matvec + const_lengths.vecmat
    constants = operands[start : start + const_lengths.solve]
    return jaxpr_as_fun(jaxprs.solve)(*constants, *operands[sum(const_lengths) :])


def _require_small(matrices: Array) -> None:
    if max(matrices.shape[-2:]) > MOST_ROWS:
        raise Unsupported(f"it factors or solves a matrix of more than {MOST_ROWS} rows or columns")
    if matrices.size == 0:
        raise Unsupported("it factors or solves an empty matrix")


def _over_batch(function: Callable[..., Any], batch: tuple[int, ...], *operands: Array) -> Any:
    """Loops over the leading axes `batch`. Under `vmap`, each update of a row would become a scatter."""
    if not batch:
        return function(*operands)
    flat = [operand.reshape(math.prod(batch), *operand.shape[len(batch) :]) for operand in operands]
    results = lax.map(lambda members: function(*members), flat)
    return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)


def _swapped(vector: Array, first: Array, second: Array) -> Array:
    """Exchanges two entries. A selection is used for `second`, which differs between runs."""
    is_second = lax.iota(np.int32, len(vector)) == second
    moved = lax.select(is_second, lax.broadcast(_entry(vector, first), vector.shape), vector)
    return _with_entry(moved, _entry(vector, second), first, 0)


def _lu(matrix: Array) -> tuple[Array, Array, Array]:
    """Gaussian elimination with partial pivoting. As in LAPACK, a column of zeros is left as it is."""
    rows = lax.iota(np.int32, matrix.shape[0])
    columns = lax.iota(np.int32, matrix.shape[1])
    by_row = functools.partial(lax.broadcast_in_dim, shape=matrix.shape, broadcast_dimensions=[0])
    by_column = functools.partial(lax.broadcast_in_dim, shape=matrix.shape, broadcast_dimensions=[1])

    def eliminate(state: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], Array]:
        factors, order = state
        column = _entry(factors, step, 1)
        pivot = lax.argmax(lax.select(rows >= step, lax.abs(column), lax.full_like(column, -1)), 0, np.int32)
        pivot_row = _entry(factors, pivot)
        column = _swapped(column, step, pivot)
        divisor = _entry(column, step)
        multipliers = lax.select((rows > step) & (divisor != 0), column / divisor, column)

        factors = lax.select(by_row(rows == pivot), by_column(_entry(factors, step)), factors)
        remains = by_row(rows > step) & by_column(columns > step)
        factors = lax.select(remains, factors - by_row(multipliers) * by_column(pivot_row), factors)
        factors = _with_entry(factors, pivot_row, step, 0)
        factors = _with_entry(factors, multipliers, step, 1)
        return (factors, _swapped(order, step, pivot)), pivot

    (factors, order), pivots = lax.scan(eliminate, (matrix, rows), lax.iota(np.int32, min(matrix.shape)))
    return factors, pivots, order


def _substitute(matrix: Array, targets: Array, lower: bool, unit_diagonal: bool) -> Array:
    """Solves for one row of the result at a time. The other triangle of `matrix` has no effect."""
    rows = lax.iota(np.int32, len(matrix))

    def solve_row(solution: Array, step: Array) -> tuple[Array, None]:
        row = _entry(matrix, step)
        is_solved = rows < step if lower else rows > step
        weights = lax.select(is_solved, row, lax.full_like(row, 0))
        unknowns = _entry(targets, step) - _combination(weights, solution)
        if not unit_diagonal:
            unknowns = unknowns / _entry(row, step)
        return _with_entry(solution, unknowns, step, 0), None

    return lax.scan(solve_row, lax.full_like(targets, 0), rows, reverse=not lower)[0]


def _cholesky(matrix: Array) -> Array:
    """Computes the factor a column at a time, and keeps those columns as the rows of its transpose."""
    rows = lax.iota(np.int32, len(matrix))

    def add_column(upper: Array, step: Array) -> tuple[Array, Array]:
        column = _entry(matrix, step, 1) - _combination(_entry(upper, step, 1), upper)
        diagonal = lax.sqrt(_entry(column, step))
        column = lax.select(rows > step, column / diagonal, lax.full_like(column, 0))
        return _with_entry(upper, _with_entry(column, diagonal, step, 0), step, 0), diagonal

    upper, diagonals = lax.scan(add_column, lax.full_like(matrix, 0), rows)
    return lax.select(jnp.all(diagonals > 0), upper.T, lax.full_like(matrix, np.nan))


def _combination(weights: Array, matrix: Array) -> Array:
    """The weighted sum of a matrix's rows."""
    return lax.reduce_sum(lax.broadcast_in_dim(weights, matrix.shape, [0]) * matrix, [0])
