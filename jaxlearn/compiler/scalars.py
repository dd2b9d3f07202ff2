"""JAX's elementwise primitives on single entries, with XLA's results at the edges."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxlearn.compiler import elementary
from jaxlearn.compiler.ir import BOOL, UINT32, Value, intrinsic, suffix, where

_THREEFRY_PARITY = 0x1BD11BDA
_THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def add(x: Value, y: Value) -> Value:
    return x | y if x.dtype == BOOL else x + y


def multiply(x: Value, y: Value) -> Value:
    return x & y if x.dtype == BOOL else x * y


def maximum(x: Value, y: Value) -> Value:
    return intrinsic("maximum", x, y) if x.dtype.kind == "f" else where(x > y, x, y)


def minimum(x: Value, y: Value) -> Value:
    return intrinsic("minimum", x, y) if x.dtype.kind == "f" else where(x < y, x, y)


def _safe_divisor(x: Value, y: Value) -> Value:
    """1 in place of a divisor that would stop the processor."""
    traps = y.eq(0)
    if y.dtype.kind == "i":
        traps |= x.eq(np.iinfo(x.dtype).min) & y.eq(-1)
    return where(traps, 1, y)


def _divide(x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return x / y
    return where(y.eq(0), ~x.like(0), x // _safe_divisor(x, y))


def _remainder(x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return x % y
    return where(y.eq(0), x, x % _safe_divisor(x, y))


def _shift(direction: Callable[[Value, Value], Value], kind: str, x: Value, y: Value) -> Value:
    """Shifts `x` as a signed or an unsigned number. A shift by its whole width or more leaves nothing of it."""
    bits = 8 * x.dtype.itemsize
    amount = y.view(f"u{y.dtype.itemsize}")
    within = amount < bits
    shifted = x.view(f"{kind}{x.dtype.itemsize}")
    shifted = direction(shifted, where(within, amount, bits - 1).view(shifted.dtype))
    return (shifted if kind == "i" else where(within, shifted, 0)).view(x.dtype)


def _sign(x: Value) -> Value:
    negative = x if x.dtype.kind == "u" else where(x < 0, -1, x)
    return where(x > 0, 1, negative)


def _round(x: Value, *, rounding_method: Any) -> Value:
    return intrinsic("roundeven" if rounding_method else "round", x)


def convert(x: Value, *, new_dtype: Any) -> Value:
    """A float that is too large for an integer gives the nearest one, and NaN gives 0."""
    dtype = np.dtype(new_dtype)
    converted = x.astype(dtype)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return converted
    limits = np.iinfo(dtype)
    converted = where(x >= float(limits.max), limits.max, converted)
    converted = where(x <= float(limits.min), limits.min, converted)
    return where(x.ne(x), 0, converted)


def _integer_power(x: Value, *, y: int) -> Value:
    if y <= 0:
        return _divide(x.like(1), _integer_power(x, y=-y)) if y else x.like(1)
    if y == 1:
        return x
    half = _integer_power(x * x, y=y // 2)
    return x * half if y % 2 else half


def _select(which: Value, *cases: Value) -> Value:
    if which.dtype == BOOL and len(cases) == 2:
        return where(which, cases[1], cases[0])
    chosen = cases[0]
    for number, case in enumerate(cases[1:], 1):
        chosen = where(which >= number, case, chosen)
    return chosen


def _leading_zeros(x: Value) -> Value:
    zero_is_undefined = x.code.constant(False, BOOL)
    return x.code.call(f"llvm.ctlz.{suffix(x.dtype, x.lanes)}", x.dtype, x, zero_is_undefined, lanes=x.lanes)


def threefry(first_key: Value, second_key: Value, left: Value, right: Value) -> Sequence[Value]:
    """The hash of Salmon, Moraes, Dror and Shaw (2011), with 20 rounds, behind JAX's default keys."""
    keys = first_key, second_key, first_key ^ second_key ^ _THREEFRY_PARITY
    left += keys[0]
    right += keys[1]
    for stage in range(1, 6):
        for bits in _THREEFRY_ROTATIONS[(stage - 1) % 2]:
            left += right
            right = left ^ intrinsic("fshl", right, right, right.code.constant(bits, UINT32))
        left += keys[stage % 3]
        right += keys[(stage + 1) % 3] + stage
    return left, right


_ONE_INSTRUCTION: dict[str, Callable[..., Value]] = {
    "abs": lambda x: abs(x),
    "add": add,
    "add_any": add,
    "and": lambda x, y: x & y,
    "bitcast_convert_type": lambda x, *, new_dtype: x.view(new_dtype),
    "ceil": lambda x: intrinsic("ceil", x),
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "clz": _leading_zeros,
    "convert_element_type": convert,
    "div": _divide,
    "eq": lambda x, y: x.eq(y),
    "floor": lambda x: intrinsic("floor", x),
    "ge": lambda x, y: x >= y,
    "gt": lambda x, y: x > y,
    "integer_pow": _integer_power,
    "is_finite": lambda x: abs(x) < np.inf,
    "le": lambda x, y: x <= y,
    "lt": lambda x, y: x < y,
    "max": maximum,
    "min": minimum,
    "mul": lambda x, y, *, out_dtype=None: multiply(x.astype(out_dtype or x.dtype), y.astype(out_dtype or y.dtype)),
    "name": lambda x, *, name: x,
    "ne": lambda x, y: x.ne(y),
    "neg": lambda x: -x,
    "not": lambda x: ~x,
    "or": lambda x, y: x | y,
    "population_count": lambda x: intrinsic("ctpop", x),
    "rem": _remainder,
    "round": _round,
    "rsqrt": lambda x: 1 / intrinsic("sqrt", x),
    "select_n": _select,
    "shift_left": lambda x, y: _shift(operator.lshift, "u", x, y),
    "shift_right_arithmetic": lambda x, y: _shift(operator.rshift, "i", x, y),
    "shift_right_logical": lambda x, y: _shift(operator.rshift, "u", x, y),
    "sign": _sign,
    "sqrt": lambda x: intrinsic("sqrt", x),
    "square": functools.partial(_integer_power, y=2),
    "sub": lambda x, y: x - y,
    "xor": lambda x, y: x ^ y,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {**_ONE_INSTRUCTION, **elementary.FUNCTIONS, "threefry2x32": threefry}


def cost(name: str) -> int:
    """Roughly how many instructions a primitive takes for each entry."""
    if name == "threefry2x32":
        return 75
    return 15 if name in elementary.FUNCTIONS else 1
