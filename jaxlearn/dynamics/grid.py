"""Cuts a call to `flow` into intervals, within which nothing jumps, is drawn or is recorded."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.environment import Environment
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import as_array, constant, float_dtype, is_traced

_BYTES_PER_INTERVAL = 100


class Grid(eqx.Module):
    """Interval `i` starts at `times[i]`, reads row `rows[i]` of a stream, and begins with a draw if `draws[i]`."""

    times: Array
    lengths: Array
    rows: Array
    draws: Array
    duration: Array


class Cut(NamedTuple):
    """A grid, the intervals after which to record, the times of those entries, and whether they were in range."""

    grid: Grid
    stops: Any
    entries: Array | None
    ok: Any


def cut(environment: Environment, began: Any, duration: Any, record: Any, hold: Any, sample: bool) -> Cut:
    """Returns the grid from time `began` for `duration`. Concrete times are worked out in float64."""
    traced = is_traced((began, duration, record, environment.jumps))
    xp: Any = jnp if traced else np
    began, duration = (x if is_traced(x) else float(x) for x in (began, _number(duration, "duration", "nonnegative")))
    count = environment.horizon or 1
    row_starts = duration * xp.arange(count, dtype=float) / count
    # Times from here on count from `began`.
    entries, ok = _entries(xp, began, duration, record)
    jumps = xp.zeros(0) if environment.jumps is None else xp.asarray(environment.jumps, float) - began
    if not traced:
        jumps = jumps[(jumps > 0) & (jumps < duration)]
    draws = xp.zeros(0)
    if sample and (hold is not None or environment.horizon is None):
        draws = xp.asarray(_multiples(began, duration, 1.0 if hold is None else hold, "hold", from_start=True))
    groups = [xp.zeros(1), entries, jumps, row_starts[1:], draws, xp.full(1, duration)]

    points = xp.clip(xp.concatenate(groups), 0, duration)
    kinds = xp.asarray(np.repeat(np.arange(len(groups)), [len(group) for group in groups]))
    order = xp.argsort(points, stable=True)
    points, kinds = points[order], kinds[order]
    new_row = kinds[:-1] == 3
    drawn = kinds[:-1] == 4 if hold is not None or environment.horizon is None else new_row | (kinds[:-1] == 0)
    stops = xp.argsort(order)[1 : 1 + len(entries)].astype(np.int32)

    def finish(array: Any, dtype: Any) -> Array:
        return array.astype(dtype) if is_traced(array) else constant(np.asarray(array, dtype))

    real = float_dtype()
    grid = Grid(
        finish(began + points, real),
        finish(xp.diff(points), real),
        finish(xp.cumsum(new_row), np.int32),
        finish(drawn, bool),
        finish(points[-1], real),
    )
    return Cut(grid, stops, None if record is None else finish(began + entries, real), ok)


def _entries(xp: Any, began: Any, duration: Any, record: Any) -> tuple[Any, Any]:
    if record is None:
        return xp.zeros(0), True
    if as_array(record, "record", "nonnegative").ndim == 0:
        return xp.asarray(_multiples(began, duration, record, "record", from_start=False)), True
    entries = xp.asarray(record, float) - began
    if entries.ndim != 1:
        raise ValueError(f"record must be a number or a list of times, got shape {entries.shape}")
    slack = _slack(began, duration)
    ok = (xp.diff(entries) >= 0).all() & (entries >= -slack).all() & (entries <= duration + slack).all()
    if not is_traced(ok) and not ok:
        raise ValueError(
            f"record must list times from {began:g} to {began + duration:g} in increasing order, "
            f"got {np.array2string(np.asarray(record), threshold=8)}"
        )
    return xp.clip(entries, 0, duration), ok if is_traced(ok) else True


def _multiples(began: Any, duration: Any, period: Any, name: str, from_start: bool) -> np.ndarray:
    """The multiples of `period` within the call: with its start if `from_start`, and otherwise with its end."""
    if is_traced((began, duration, period)):
        raise ValueError(
            f"the period {name}= needs a concrete duration and starting time, or the number of its multiples "
            "would be unknown"
        )
    period, slack = float(_number(period, name, "positive")), _slack(began, duration)
    slack = min(slack, period / 4)
    if from_start:
        first, end = (math.ceil((time - slack) / period) for time in (began, began + duration))
    else:
        first, end = (math.floor((time + slack) / period) + 1 for time in (began, began + duration))
    check_fits((end - first) * _BYTES_PER_INTERVAL, f"{end - first:,} multiples of {name}={period:g}", f"raise {name}")
    return np.clip(period * np.arange(first, end) - began, 0, duration)


def _slack(began: Any, duration: Any) -> Any:
    """Times that differ by less than this differ only by rounding."""
    return 4 * float(np.finfo(float_dtype()).eps) * (began + duration)


def _number(value: Any, name: str, domain: str) -> Any:
    if shape := as_array(value, name, domain).shape:
        raise ValueError(f"{name} must be one number for the whole batch, got shape {shape}")
    return value
