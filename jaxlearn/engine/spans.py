"""Runs a loop whole, or cuts it into short spans, between which an eager call shows progress and can stop."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.values import is_traced
from jaxlearn.engine.packing import conformed, pack
from jaxlearn.engine.tasks import Derivative, Loop, Recording, Results, Spacing

_SPAN_SECONDS = 0.25
_SPAN_HISTORY_BYTES = 2**24
_GROWTH = 16
# Processes must agree on their spans, so they cannot go by the clock. Theirs are this many steps of all runs.
_UNTIMED_STEPS = 2**24
# Up to this length, a history has the end as a spare entry even if it is recorded, so that its trace serves either way.
_SHORT_HISTORY = 1000


class Whole(NamedTuple):
    """The entry for all of a loop, which takes the stops. The last is the end, and the first `entries` are kept."""

    entries: int
    keeps_carry: bool
    spacing: Spacing | None

    @staticmethod
    def of(recording: Recording, traced: bool) -> "Whole":
        """Only a traced call can be differentiated, so only its trace depends on the number of steps."""
        steps, stops, longest, keeps_carry = recording
        exact = not is_traced(stops) and steps == longest * _count_stops(recording, traced)
        return Whole(len(stops), keeps_carry, Spacing(longest, exact) if traced else None)

    def __call__(self, loop: Loop, derivative: Derivative | None, stops: Array) -> Results:
        carry = conformed(loop.begin())
        if derivative == "reverse" and self.spacing is not None:
            carry, reports = loop.advance_reversibly(carry, stops, self.spacing)
        else:
            carry, reports = loop.advance(carry, jnp.int32(0), stops)
        last = jax.tree.map(lambda stack: stack[len(stops) - 1], reports)
        history = jax.tree.map(lambda stack: stack[: self.entries], reports)
        return Results(carry if self.keeps_carry else None, last, history)


def _count_stops(recording: Recording, traced: bool) -> int:
    stops = recording.stops
    ends_on_one = (
        len(stops) > (0 if traced else _SHORT_HISTORY) and not is_traced(stops) and stops[-1] == recording.steps
    )
    return len(stops) + (not ends_on_one)


def shape_of_stops(recording: Recording, traced: bool) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((_count_stops(recording, traced),), np.int32)


def all_stops(recording: Recording, traced: bool) -> Any:
    """The stops of the history, and then the end if that takes one more."""
    stops = recording.stops
    if is_traced(stops):
        return jnp.append(stops.astype(jnp.int32), jnp.int32(recording.steps))
    return _padded(stops, recording.steps, _count_stops(recording, traced))


def _padded(stops: Any, end: int, length: int) -> np.ndarray:
    padded = np.full(length, end, np.int32)
    padded[: len(stops)] = as_steps(stops)
    return padded


def as_steps(stops: Any) -> Any:
    """Turns a range into an array."""
    return np.arange(stops.start, stops.stop, stops.step, np.int32) if isinstance(stops, range) else stops


def outline(loop: Loop, derivative: Derivative | None) -> Results:
    """The entry that is traced only for the shapes of a carry and a report."""
    carry = conformed(loop.begin())
    return Results(carry, loop.report(carry, jnp.int32(0)), None)


def one_span(
    loop: Loop, derivative: Derivative | None, first: Array, done: Array, stops: Array, *given: Array
) -> Results:
    """The entry for a span. It goes on from the `given` carry, unless it is the `first`."""
    skeletons = []

    def begin() -> list[Array]:
        arrays, skeleton = pack(loop.begin())
        skeletons.append(skeleton)
        return arrays

    arrays = jax.lax.cond(first, begin, lambda: list(given))
    carry = skeletons[0].unpack(arrays)
    carry, reports = loop.advance(carry, done, stops)
    return Results(carry, jax.tree.map(lambda stack: stack[len(stops) - 1], reports), reports)


class Span(NamedTuple):
    """From `done` steps to each of `stops`, which are padded with its end. The first `entries` are for the history."""

    done: int
    stops: np.ndarray
    entries: int


def count_slots(recording: Recording, entry_bytes: int) -> int:
    """The length of each span's stops, if an entry of the history takes `entry_bytes`."""
    return min(len(recording.stops), max(_SPAN_HISTORY_BYTES // max(entry_bytes, 1), 1)) + 1


def cut(recording: Recording, slots: int, grain: int, runs: int, timed: bool) -> Iterator[Span]:
    """Yields the spans. The caller must have finished one when it asks for the next."""
    steps = recording.steps
    wanted = _padded(recording.stops, steps, len(recording.stops))
    length = 0 if timed else _UNTIMED_STEPS // runs
    done = 0
    kept = 0
    while True:
        end = min(done + (length // grain + 1) * grain, steps)
        near = wanted[kept : kept + slots]
        due = near[near <= end][: slots - 1]
        if len(due) and (end < steps or kept + len(due) < len(wanted)):
            # Grains count from the last stop, so a span that passes one ends on one.
            end = int(due[-1])
        began = time.perf_counter()
        yield Span(done, _padded(due, end, slots), len(due))
        if timed:
            fitting = int((end - done) * _SPAN_SECONDS / (time.perf_counter() - began))
            length = min(fitting, _GROWTH * max(length, grain))
        done = end
        kept += len(due)
        if done == steps and kept == len(wanted):
            return
