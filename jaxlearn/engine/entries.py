"""The ways into a task, each traced as a function of one run: all of it, or one span of a loop."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core import memory
from jaxlearn.core.values import is_traced
from jaxlearn.engine.functions import Traced, trace
from jaxlearn.engine.packing import Batch, conformed, pack
from jaxlearn.engine.spans import padded
from jaxlearn.engine.tasks import Derivative, Loop, Recording, Results, Spacing, Task

# Up to this length, an eager call's history has the end as a spare entry even if it is recorded, so that one trace
# serves either way. A longer one is not worth the copy.
_SHORT_HISTORY = 1000


def trace_whole(tasks: Batch, recording: Recording | None, traced: bool) -> tuple[Traced, list[Any]]:
    """The function that runs a task from beginning to end, and its inputs."""
    if recording is None:
        whole = trace(tasks, _call)
        return whole, [*tasks.arrays, *whole.closure]

    steps, stops, longest, keeps_carry = recording
    known = not is_traced(stops)
    ends_on_a_stop = known and len(stops) > (0 if traced else _SHORT_HISTORY) and stops[-1] == steps
    count = len(stops) + (not ends_on_a_stop)
    # Only a traced call can be differentiated, so only its trace depends on the number of steps.
    spacing = Spacing(longest, exact=known and steps == longest * count) if traced else None
    whole = trace(tasks, _WholeLoop(len(stops), keeps_carry, spacing), (jax.ShapeDtypeStruct((count,), np.int32),))
    _check_room(whole, tasks.shape, len(stops))
    stops = padded(stops, steps, count) if known else jnp.append(stops.astype(jnp.int32), jnp.int32(steps))
    return whole, [*tasks.arrays, stops, *whole.closure]


def trace_outline(tasks: Batch, recording: Recording) -> Traced:
    """A function that is traced only for the shapes of a loop's carry and report."""
    outline = trace(tasks, _outline)
    _check_room(outline, tasks.shape, len(recording.stops))
    return outline


def trace_span(tasks: Batch, slots: int, carry: Sequence[jax.ShapeDtypeStruct]) -> Traced:
    """The function for a span. It also takes whether it is the first, the steps done, its stops and a carry."""
    first = jax.ShapeDtypeStruct((), np.bool_)
    done = jax.ShapeDtypeStruct((), np.int32)
    stops = jax.ShapeDtypeStruct((slots,), np.int32)
    return trace(tasks, _span, (first, done, stops, *carry))


def _call(task: Task, derivative: Derivative | None) -> Any:
    return task()


class _WholeLoop(NamedTuple):
    """The last of its stops is the end, and the first `entries` are for the history."""

    entries: int
    keeps_carry: bool
    spacing: Spacing | None

    def __call__(self, loop: Loop, derivative: Derivative | None, stops: Array) -> Results:
        carry = conformed(loop.begin())
        if derivative == "reverse" and self.spacing is not None:
            carry, reports = loop.advance_reversibly(carry, stops, self.spacing)
        else:
            carry, reports = loop.advance(carry, jnp.int32(0), stops)
        history = jax.tree.map(lambda stack: stack[: self.entries], reports)
        return Results(carry if self.keeps_carry else None, _last(reports), history)


def _outline(loop: Loop, derivative: Derivative | None) -> Results:
    carry = conformed(loop.begin())
    return Results(carry, loop.report(carry, jnp.int32(0)), None)


def _span(loop: Loop, derivative: Derivative | None, first: Array, done: Array, stops: Array, *given: Array) -> Results:
    skeletons = []

    def begin() -> list[Array]:
        arrays, skeleton = pack(loop.begin())
        skeletons.append(skeleton)
        return arrays

    arrays = jax.lax.cond(first, begin, lambda: list(given))
    carry, reports = loop.advance(skeletons[0].unpack(arrays), done, stops)
    return Results(carry, _last(reports), reports)


def _last(reports: Any) -> Any:
    return jax.tree.map(lambda stack: stack[len(stack) - 1], reports)


def carry_and_report(traced: Traced) -> list[list[jax.ShapeDtypeStruct]]:
    """The arrays of one run's carry, and those of its report."""
    numbered = traced.results.numbered()
    parts = numbered.carry, numbered.report
    return [[traced.function.outputs[index] for index in jax.tree.leaves(part)] for part in parts]


def _check_room(traced: Traced, shape: tuple[int, ...], entries: int) -> None:
    """Raises unless a loop's results fit in memory."""
    runs = math.prod(shape)
    if runs * traced.function.output_bytes * (entries + 1) < memory.SURELY_FITS:
        return
    carry, report = (runs * memory.count_bytes(part) for part in carry_and_report(traced))
    memory.check_fits(carry + report, f"the results of a batch of shape {shape}", "run it in parts")
    advice = "thin it with a larger record=, or list what to keep"
    memory.check_fits(entries * report, f"a history of {entries:,} entries", advice)
