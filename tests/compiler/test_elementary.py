"""The elementary functions, against wider arithmetic and against JAX.

They are compiled here on their own, for this processor and for one of its family that has no fused multiply-add.
"""

import ctypes
import functools
import itertools
import math
import platform

import jax
import llvmlite.binding as llvm
import numpy as np
import pytest
from jax import lax
from scipy import special

from jaxlearn.compiler import elementary, ir

DTYPES = [np.float32, np.float64]
PROCESSORS = ["host", "x86-64"] if platform.machine() == "x86_64" else ["host"]
LANES = 8
SAMPLES = 2**15
WIDER = {np.float32: np.float64, np.float64: np.longdouble}


@functools.cache
def build(name, dtypes, processor, lanes):
    """An engine with a loop that applies the function to arrays, and stores the results in the first of them."""
    module = {}
    code = ir.Code(module)
    arrays = [ir.Value(code, f"%array{index}", ir.POINTER) for index in range(len(dtypes))]
    with code.loop(ir.Value(code, "%size", ir.INT64), lanes) as start:
        addresses = [code.address(array, start, dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
        operands = [code.load(address, dtype, lanes) for address, dtype in zip(addresses, dtypes, strict=True)]
        code.store(addresses[0], elementary.FUNCTIONS[name](*operands))
    code.do("ret void")
    code.define("apply", f"void @apply(i64 %size, {', '.join(array.typed for array in arrays)})")

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ""
    if processor == "host":
        processor = llvm.get_host_cpu_name()
        features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(processor, features, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(module.values())), machine)
    engine.finalize_object()
    return engine


def flushed(numbers):
    """Replaces subnormal numbers by zero, as a kernel does."""
    return np.where(abs(numbers) < np.finfo(numbers.dtype).tiny, np.copysign(0, numbers), numbers)


def evaluate(name, *operands, processor="host", lanes=LANES):
    size = len(operands[0])
    padded = [np.resize(operand, size + -size % lanes) for operand in operands]
    engine = build(name, tuple(operand.dtype for operand in operands), processor, lanes)
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(operands))
    signature(engine.get_function_address("apply"))(len(padded[0]), *[array.ctypes.data for array in padded])
    return flushed(padded[0][:size])


def in_jax(name, *operands):
    with jax.enable_x64():
        return np.asarray(getattr(lax, name)(*operands))


def neighbors(number, dtype, count=8):
    """The floats around a number."""
    bits = np.array(number, dtype).view(f"i{np.dtype(dtype).itemsize}")
    return (bits + np.arange(-count, count + 1, dtype=bits.dtype)).view(dtype)


def sweep(dtype, samples=SAMPLES):
    """Normal numbers of every size and both signs, with more of them wherever some function changes its ways."""
    random = np.random.default_rng(0)
    limits = np.finfo(dtype)
    landmarks = [math.log(limits.max), math.log(limits.tiny), limits.minexp, limits.maxexp, 1, math.sqrt(0.5)]
    pieces = [
        2 ** random.uniform(limits.minexp, limits.maxexp - 1e-3, samples),
        2 ** random.uniform(-limits.nmant - 4, 0, samples),
        1 - 2 ** random.uniform(-limits.nmant, 0, samples),
        random.uniform(0, 2, 2 * samples),
        random.uniform(0, 24, samples),
        random.uniform(0, limits.maxexp + 2, samples),
        [limits.tiny, limits.max],
        *[neighbors(landmark, dtype) for landmark in landmarks],
    ]
    numbers = np.concatenate(pieces).astype(dtype)
    return np.concatenate([numbers, -numbers])


def special_values(dtype):
    limits = np.finfo(dtype)
    sizes = np.array([0, 0.5, 1, 2, 2.5, 3, 1e4, 1e30, limits.max, np.inf, np.nan], dtype)
    nan_with_all_bits_set = np.array([-1], f"i{sizes.itemsize}").view(dtype)
    return np.concatenate([sizes, -sizes, nan_with_all_bits_set])


def largest_error(results, exact):
    """The largest error in ulps. A result that is not a normal number must be exactly right."""
    rounded = flushed(exact.astype(results.dtype))
    is_normal = np.isfinite(rounded) & (rounded != 0)
    np.testing.assert_array_equal(results[~is_normal], rounded[~is_normal])
    _, exponents = np.frexp(exact[is_normal])
    errors = np.ldexp(results[is_normal] - exact[is_normal], np.finfo(results.dtype).nmant + 1 - exponents)
    return float(abs(errors).max())


def wide_erf_inv(x):
    """The inverse of erf in long doubles: SciPy's, improved by a step of Newton's method."""
    root = special.erfinv(x.astype(float)).astype(np.longdouble)
    square = root * root
    density = np.exp(-square) / np.sqrt(np.arctan(np.longdouble(1)))  # The derivative of erf.

    series = np.ones_like(root)
    for index in range(40, 0, -1):
        series = 1 + series * square / (index + 0.5)
    fraction = abs(root)
    for index in range(150, 0, -1):
        fraction = abs(root) + index / 2 / fraction
    by_series = root * series - x / density
    by_fraction = np.sign(x) * ((1 - abs(x)) / density - 0.5 / fraction)
    return np.where(abs(x) < 1, root - np.where(abs(root) < 1.5, by_series, by_fraction), root)


def exact_erf_inv(x):
    """The exact result, but for the rounding of x² if XLA makes it. That moves erf_inv(x) / x along its slope."""
    wide = x.astype(WIDER[x.dtype.type])
    exact = special.erfinv(wide) if x.dtype == np.float32 else wide_erf_inv(wide)
    if not elementary.xla_rounds_the_square():
        return exact
    gap = (1 - wide) * (1 + wide)
    shift = (gap - (1 - (x * x).astype(wide.dtype))) / (2 * wide)
    slope = np.exp(exact * exact) * math.sqrt(math.pi) / 2
    change = shift * (slope - exact / wide) + exact * (shift * slope) ** 2
    return np.where((abs(x) > 0.1) & (abs(x) < 1), exact + change, exact)


REFERENCES = {
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
}


@functools.cache
def cases(name, dtype, samples=SAMPLES):
    """The operands of a sweep, and the exact results."""
    x = sweep(dtype, samples)
    wide = x.astype(WIDER[dtype])
    if name == "erf_inv":
        x = x[abs(x) < 1.001][::2]
        return [x], exact_erf_inv(x)
    if name == "pow":
        random = np.random.default_rng(1)
        y = random.uniform(-1.1, 1.1, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(wide))
        y = np.where(x < 0, y.round(), y).astype(dtype)
        return [x, y], np.power(wide, y)
    return [x], REFERENCES[name](wide)


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", elementary.ULPS)
def test_error_is_within_its_bound(name, dtype, processor):
    if np.finfo(WIDER[dtype]).nmant == np.finfo(dtype).nmant:
        pytest.skip("This platform has no float that is wider than float64.")
    with np.errstate(all="ignore"):
        operands, exact = cases(name, dtype)
        results = evaluate(name, *operands, processor=processor)
        if name == "exp":
            # It flushes up to √2 times the least normal number, as its docstring says.
            exact = np.where((results == 0) & (exact < 1.415 * np.finfo(dtype).tiny), 0, exact)
        assert largest_error(results, exact) <= elementary.ULPS[name]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", elementary.FUNCTIONS)
def test_special_values_match_jax(name, dtype):
    arity = 2 if name in ("pow", "atan2") else 1
    operands = np.array(list(itertools.product(special_values(dtype), repeat=arity))).T
    expected = in_jax(name, *operands)
    if name == "lgamma":  # JAX 0.10 is inexact near the roots: its lgamma(1) is not 0.
        expected = np.where(np.isfinite(expected), special.gammaln(*operands.astype(float)), expected)
    for lanes in (1, LANES):
        results = evaluate(name, *operands, lanes=lanes)
        np.testing.assert_allclose(results, expected, rtol=16 * np.finfo(dtype).eps)
        is_zero = expected == 0
        np.testing.assert_array_equal(np.signbit(results[is_zero]), np.signbit(expected[is_zero]))


def test_erf_inv_agrees_with_xla():
    """In float64 the two cannot agree as closely, because JAX 0.10 is itself 21 ulps off."""
    x = sweep(np.float32)
    x = x[(abs(x) < 1) & (abs(x) > 1e-30)]
    np.testing.assert_array_max_ulp(evaluate("erf_inv", x), in_jax("erf_inv", x), maxulp=6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_simple_results_are_exact(dtype):
    zero = np.zeros(1, dtype)
    assert evaluate("exp", zero) == 1
    assert evaluate("logistic", zero) == 0.5
    assert evaluate("log", zero + 1) == 0
    exponents = np.arange(np.finfo(dtype).minexp, np.finfo(dtype).maxexp)
    np.testing.assert_array_equal(evaluate("exp2", exponents.astype(dtype)), np.ldexp(dtype(1), exponents))
    assert abs(evaluate("tanh", sweep(dtype))).max() == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_representable_powers_are_exact(dtype):
    x = sweep(dtype)
    np.testing.assert_array_equal(evaluate("pow", x, np.ones_like(x)), x)
    np.testing.assert_array_equal(evaluate("pow", x, np.zeros_like(x)), 1)
    bases, exponents = np.mgrid[-15:16, 0:7].reshape(2, -1)
    for exponent_dtype in (dtype, np.int32):
        results = evaluate("pow", bases.astype(dtype), exponents.astype(exponent_dtype))
        np.testing.assert_array_equal(results, bases**exponents)
    roots = np.arange(4096, dtype=dtype)
    np.testing.assert_array_equal(evaluate("pow", roots**2, np.full_like(roots, 0.5)), roots)
