"""Each expansion, through the compiler, against `jax.vmap`, or against SciPy where that is the more accurate."""

import itertools
import math

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled import compiled
from jax import lax, random
from scipy import special

from jaxlearn.compiler.ir import Unsupported
from jaxlearn.compiler.linear_algebra import MOST_ROWS
from jaxlearn.compiler.sorting import LONGEST_COUNTED

RUNS = 19
SEEDS = np.arange(RUNS, dtype=np.int32) * 7919 - 5
AWKWARD = [0.0, -0.0, 1, -1, 2.5, np.inf, -np.inf, np.nan, -np.nan]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def strict_ranks():
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(params=[np.float32, slow(np.float64)])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=(RUNS, *shape)).astype(dtype)


def awkward(*shape, dtype=np.float32):
    """Many ties. Later runs draw from more of `AWKWARD`, so only the last ones have NaN."""
    limits = np.linspace(2, len(AWKWARD), RUNS).astype(int)
    generator = np.random.default_rng(1)
    return np.array([generator.choice(AWKWARD[:limit], shape) for limit in limits], dtype)


def grid(*axes, dtype):
    return np.array(list(itertools.product(*axes)), dtype).T


def check(function, *arrays, epsilons=0, **options):
    """Asserts the results of `jax.vmap`: to the sign of a zero, or within some epsilons of 1 plus their size."""
    results = jax.tree.leaves(compiled(function, *arrays, **options))
    expected = jax.tree.leaves(jax.jit(jax.vmap(function))(*arrays))
    for index, (result, wanted) in enumerate(zip(results, map(np.asarray, expected), strict=True)):
        message = f"result {index}"
        if epsilons and wanted.dtype.kind == "f":
            tolerance = epsilons * np.finfo(wanted.dtype).eps
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, err_msg=message, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, err_msg=message, strict=True)
            np.testing.assert_array_equal(np.signbit(result[wanted == 0]), np.signbit(wanted[wanted == 0]), message)


@pytest.mark.parametrize("partitionable", [True, slow(False)])
def test_keys_and_bits_are_identical(partitionable, dtype):
    def draw(seed):
        key = random.clone(random.fold_in(random.key(seed), seed))
        keys = random.split(key, (2, 3))
        folded = jax.vmap(random.fold_in, (0, None))(keys[0], 7)
        spread = jax.vmap(random.fold_in, (None, 0))(key, jnp.arange(2))
        bits = jax.vmap(lambda key: random.bits(key, (7,)))(folded)
        return random.key_data(spread), bits, random.bits(key, (3,), np.uint8), random.uniform(key, (), dtype)

    with jax.threefry_partitionable(partitionable):
        check(draw, SEEDS)


@pytest.mark.parametrize("draw", [lambda seed: random.key(seed, impl="rbg"), lambda seed: random.key(0, impl="rbg")])
def test_other_generators_are_refused(draw):
    with pytest.raises(Unsupported):
        compiled(lambda seed: random.bits(random.fold_in(draw(seed), seed)), SEEDS)


@pytest.mark.parametrize("sampler", [random.gamma, slow(random.loggamma), slow(random.dirichlet)])
def test_gamma_draws_are_the_same(sampler, dtype):
    concentrations = np.array([0.3, 1, 2.5, 40], dtype)
    check(lambda seed: sampler(random.key(seed), concentrations), SEEDS, epsilons=64)


@pytest.mark.slow
def test_common_samplers_are_the_same():
    def draw(seed):
        key = random.key(seed)
        weights = jnp.array([0.2, 0.5, 0.3])
        return (
            random.normal(key, (3,)),
            random.truncated_normal(key, -1, 2),
            random.categorical(key, jnp.log(weights)),
            random.choice(key, 3, (2,), p=weights),
            random.choice(key, 3, (2,), replace=False, p=weights),
            random.permutation(key, 6),
            random.randint(key, (2,), -3, 10),
            random.bernoulli(key, weights),
            random.beta(key, 0.5, 2),
            random.multivariate_normal(key, weights, jnp.eye(3) + 1),
        )

    check(draw, SEEDS, epsilons=64)


@pytest.mark.parametrize("shape", [(3, 4), (2, 21)])
def test_positions_of_extremes(shape, dtype):
    def positions(x):
        return x.argmax(1), x.argmin(1), x.argmax(0), (x > 0).argmax(1), (x > 0).astype(np.uint8).argmin(1)

    check(positions, awkward(*shape, dtype=dtype))


@pytest.mark.parametrize("shape", [(1, 4), (2, 21)])
def test_running_totals(shape, dtype):
    def totals(x):
        counts = (x > 0).astype(np.int32) - 2
        return (
            lax.cumsum(x, 1),
            lax.cumprod(x, 0),
            lax.cummax(x, 1, reverse=True),
            lax.cummin(x, 1),
            lax.cumlogsumexp(x, 1),
            lax.cumsum(counts, 1, reverse=True),
            lax.cummax(counts, 1),
            lax.cummin(counts, 0),
        )

    check(totals, awkward(*shape, dtype=dtype), epsilons=8)


@pytest.mark.parametrize("length", [1, 4, LONGEST_COUNTED, LONGEST_COUNTED + 1, slow(128), slow(3000)])
def test_sorting_is_stable_and_total(length, dtype):
    def order(x):
        positions = jnp.arange(length)
        return jnp.argsort(x), lax.sort([x > 0, x[::-1], positions], num_keys=2), lax.top_k(x, min(length, 3))

    check(order, awkward(length, dtype=dtype))


@pytest.mark.parametrize("lanes", [None, slow(1)])
@pytest.mark.parametrize("length", [3, LONGEST_COUNTED + 7])
def test_sorting_along_any_axis(length, lanes):
    check(lambda x: (jnp.sort(x, axis=1), lax.top_k(x, 2, axis=1)), normal(2, length, 2), lanes=lanes)


@pytest.mark.parametrize("method", ["scan", "compare_all", slow("sort")])
def test_searching(method, dtype):
    def search(table, x):
        return [jnp.searchsorted(table, x, side, method=method) for side in ("left", "right")]

    check(search, np.sort(awkward(7, dtype=dtype)), np.tile(np.array(AWKWARD, dtype), (RUNS, 1)))


def test_reduction_by_any_function():
    def larger(left, right):
        return jax.tree.map(lambda first, second: jnp.where(left[0] > right[0], first, second), left, right)

    def reduce(x):
        return lax.reduce((x, 2 * x), (-np.inf, 0.0), larger, (2, 0)), lax.reduce(x, 0.0, jnp.hypot, (0, 1, 2))

    check(reduce, normal(2, 3, 4), epsilons=8)


def test_bitcasts_between_sizes(dtype):
    def recast(x):
        parts = lax.bitcast_convert_type(x, np.int8)
        return parts, lax.bitcast_convert_type(parts[:, ::-1], np.uint32 if dtype is np.float32 else np.int64)

    check(recast, normal(3, dtype=dtype))


def test_reduced_precision(dtype):
    ties = 1 + np.arange(8) / 16
    x = np.concatenate([AWKWARD, ties, -ties * 2**15, ties * 2**-15, [65519, 65520, 3.4e38], normal()]).astype(dtype)
    formats = [(5, 10), (5, 2), (8, 7), (8, 23), (2, 0), (11, 52)]
    check(lambda x: [lax.reduce_precision(x, *widths) for widths in formats], x)


def test_next_floats(dtype):
    limits = np.finfo(dtype)
    values = [*AWKWARD, limits.max, -limits.tiny, limits.smallest_subnormal]
    starts, targets = grid(values, values, dtype=dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(compiled(lax.nextafter, starts, targets), np.nextafter(starts, targets))


@pytest.mark.parametrize("integer", [np.int8, np.int32, np.uint32, slow(np.int64), slow(np.uint64)])
def test_high_halves_of_products(integer):
    limits = np.iinfo(integer)
    values = [limits.min, limits.min // 3, 0, 1, 77, limits.max // 5, limits.max]
    left, right = grid(values, values, dtype=integer)
    with jax.enable_x64(limits.bits == 64):
        results = compiled(lax.mulhi, left, right)
    assert results.tolist() == [first * second >> limits.bits for first, second in itertools.product(values, values)]


def well_conditioned(*shape, dtype):
    """Matrices with one dominant entry in each row and column, which pivoting has to find."""
    matrices = normal(*shape, dtype=dtype) + 4 * np.sqrt(shape[-1], dtype=dtype) * np.eye(*shape[-2:], dtype=dtype)
    generator = np.random.default_rng(2)
    return np.array([generator.permutation(matrix, axis=-2) for matrix in matrices])


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 3, 7), slow((7, 3)), slow((MOST_ROWS, MOST_ROWS))])
def test_lu(shape, dtype):
    def factor(matrix):
        factors, pivots, order = lax.linalg.lu(matrix)
        return factors, pivots, order, lax.linalg.lu_pivots_to_permutation(pivots, shape[-2])

    check(factor, well_conditioned(*shape, dtype=dtype), epsilons=64)


def test_singular_matrices():
    matrices = np.float32([np.zeros((4, 4)), np.ones((4, 4)), np.diag([1, 0, 2, 4])[::-1], np.eye(4, k=1)])
    check(lambda matrix: (lax.linalg.lu(matrix), jnp.linalg.slogdet(matrix)), matrices, epsilons=1)
    solutions = compiled(lambda matrix: jnp.linalg.solve(matrix, jnp.arange(1.0, 5)), matrices)
    assert not np.isfinite(solutions).all(axis=1).any()


@pytest.mark.parametrize(("size", "lanes"), [(9, None), slow(4, None), slow(9, 1), slow(MOST_ROWS, None)])
def test_solving(size, lanes, dtype):
    def solve(matrix, target):
        return jnp.linalg.solve(matrix, target), jnp.linalg.slogdet(matrix), jnp.linalg.inv(matrix)

    check(solve, well_conditioned(size, size, dtype=dtype), normal(size, dtype=dtype), epsilons=16, lanes=lanes)


@pytest.mark.slow
def test_gradients_of_solving(dtype):
    def objective(matrix, target):
        return jnp.linalg.solve(matrix, target).sum() + jnp.linalg.det(matrix / 8)

    check(jax.grad(objective, (0, 1)), well_conditioned(5, 5, dtype=dtype), normal(5, dtype=dtype), epsilons=16)


@pytest.mark.parametrize(("left_side", "lower"), [(True, False), (False, True), slow(True, True), slow(False, False)])
def test_triangular_solves_read_one_triangle(left_side, lower):
    def solve(matrix, targets):
        options = {"left_side": left_side, "lower": lower}
        return (
            lax.linalg.triangular_solve(matrix, targets, **options, transpose_a=True),
            lax.linalg.triangular_solve(matrix, targets, **options, unit_diagonal=True),
        )

    is_read = np.tri(5, dtype=bool) if lower else np.tri(5, dtype=bool).T
    matrices = np.where(is_read, normal(2, 5, 5) / 4 + 2 * np.eye(5, dtype=np.float32), np.nan)
    check(solve, matrices, normal(2, 5, 3) if left_side else normal(2, 3, 5), epsilons=8)


@pytest.mark.parametrize("size", [2, 6, slow(MOST_ROWS)])
def test_cholesky(size, dtype):
    roots = well_conditioned(size, size, dtype=dtype)
    matrices = roots @ roots.mT
    matrices[0, -1, -1] = -1
    matrices[1] = 1
    matrices[2, 0, -1] = 1e6
    check(lambda matrix: lax.linalg.cholesky(matrix, symmetrize_input=False), matrices, epsilons=32)


@pytest.mark.parametrize("function", [jnp.linalg.slogdet, jnp.linalg.cholesky])
def test_large_matrices_are_refused(function):
    with pytest.raises(Unsupported, match="more than 64 rows"):
        compiled(function, normal(MOST_ROWS + 1, MOST_ROWS + 1))


@np.vectorize
def exact_digamma(x):
    """SciPy's reflection loses digits, 18 epsilons at -30.75, so a negative argument goes up by the recurrence."""
    steps = 1 - math.floor(x) if math.isfinite(x) and x < 0 and x % 1 else 0
    return math.fsum([special.digamma(x + steps), *(-1 / (x + step) for step in range(steps))])


SIZES = [1e-3, 0.3, 1, 2.5, 7, 19.5, 20.5, 60]
SIGNED = [*SIZES, 1e6, -0.3, -2.25, -30.75]
EDGES = [0, -1, 1, 2, np.inf, np.nan]

# Each function, SciPy's, the arguments to compare with SciPy at, the relative error in epsilons, and the edge cases.
# The incomplete functions take the exponential of terms of up to 500, whose rounding errors they inherit.
SPECIAL_FUNCTIONS = {
    "digamma": (lax.digamma, exact_digamma, [SIGNED], 16, [[*EDGES, -np.inf]]),
    "zeta": (lax.zeta, special.zeta, [[1.1, 2, 3.5, 12], SIZES], 16, [[0.5, 1, 2, 3, np.nan], [0, -1, -1.5, np.nan]]),
    "polygamma": (lax.polygamma, special.polygamma, [[0, 1, 2, 5], SIZES], 32, [[-1, 0.5, 1, 2], [0, -1.25, np.nan]]),
    "bessel_i0e": (lax.bessel_i0e, special.i0e, [SIGNED], 16, [[*EDGES, -np.inf]]),
    "bessel_i1e": (lax.bessel_i1e, special.i1e, [SIGNED], 16, [[*EDGES, -np.inf]]),
    "igamma": (lax.igamma, special.gammainc, [SIZES, SIZES], 512, [EDGES, EDGES]),
    "igammac": (lax.igammac, special.gammaincc, [SIZES[1:], SIZES], 512, [EDGES, EDGES]),
    "betainc": (
        lax.betainc,
        special.betainc,
        [SIZES[1:], SIZES[1:], [0.01, 0.4, 0.9]],
        512,
        [EDGES, EDGES, [*EDGES, 0.5]],
    ),
}


@pytest.mark.parametrize("name", SPECIAL_FUNCTIONS)
def test_special_functions_are_accurate(name, dtype):
    function, reference, axes, epsilons, _ = SPECIAL_FUNCTIONS[name]
    operands = grid(*axes, dtype=dtype)
    limits = np.finfo(dtype)
    exact = reference(*operands.astype(float))
    np.testing.assert_allclose(compiled(function, *operands), exact, rtol=epsilons * limits.eps, atol=1e3 * limits.tiny)


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECIAL_FUNCTIONS)
def test_special_functions_at_their_edges(name):
    """JAX 0.10 has other values for digamma(0) and for an infinite shape. JAX 0.12 agrees with SciPy on them."""
    function, reference, _, epsilons, edges = SPECIAL_FUNCTIONS[name]
    operands = grid(*edges, dtype=np.float32)
    if name in ("digamma", "igamma", "igammac"):
        np.testing.assert_allclose(compiled(function, *operands), reference(*operands), rtol=epsilons * 2.0**-23)
    else:
        check(function, *operands, epsilons=epsilons)


@pytest.mark.parametrize("kind", ["lax", slow("checkpointed"), slow("bounded")])
def test_equinox_loops_of_different_lengths(kind):
    def record(rate, steps):
        def step(state):
            count, value, history = state
            return count + 1, value * rate, history.at[count, 1:].set(value)

        start = (0, jnp.ones_like(rate), jnp.zeros((6, 3)))
        options = {"max_steps": 6, "buffers": lambda state: state[2], "kind": kind}
        _, value, history = eqxi.while_loop(lambda state: state[0] < steps, step, start, **options)
        return value + history.sum(), history

    function = record if kind == "lax" else jax.value_and_grad(record, has_aux=True)
    check(function, normal(), SEEDS % 8, epsilons=16)


def test_functions_that_newer_versions_of_jax_make_primitives(dtype):
    def functions(x):
        slopes = [jax.grad(lambda x, f=f: f(x).sum())(x) for f in (jnp.tanh, jax.scipy.special.erf)]
        return jnp.log2(abs(x)), jnp.polyval(x, x), jax.scipy.special.ndtr(x), slopes

    x = normal(4, dtype=dtype)
    for result, wanted in zip(*map(jax.tree.leaves, (compiled(functions, x), jax.vmap(functions)(x))), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=30 * np.finfo(dtype).eps, atol=8 * np.finfo(dtype).eps)
    edges = np.array([0, 0.25, 1, 8, np.inf, -1, np.nan], dtype)
    np.testing.assert_array_equal(compiled(jnp.log2, edges), [-np.inf, -2, 0, 3, np.inf, np.nan, np.nan])


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("members", [3, 20])
def test_a_loop_under_a_vmap_within_a_run(members, lanes):
    def count_up(limit, row):
        return lax.while_loop(lambda own: own[0] < limit, lambda own: (own[0] + 1, own[1] + row), (0, row))

    limits = np.random.default_rng(0).integers(-1, 6, (RUNS, members))
    rows = np.arange(RUNS * members * 2, dtype=np.int32).reshape(RUNS, members, 2)
    counts, totals = compiled(jax.vmap(count_up), limits, rows, lanes=lanes)
    np.testing.assert_array_equal(counts, np.maximum(limits, 0))
    np.testing.assert_array_equal(totals, rows * (1 + counts[..., None]))
