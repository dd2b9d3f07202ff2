"""Runs a program from a plain call: on every core, in short spans, so that it shows progress and can stop."""

import functools
import os
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxlearn.core.measure import SETTLE_EVERY
from jaxlearn.engine import kernel, slabs
from jaxlearn.engine.layout import Layout
from jaxlearn.engine.program import Program
from jaxlearn.engine.progress import ProgressBar
from jaxlearn.engine.recording import Recording, Results

_FIRST_SPAN_WORK = 1_000_000_000
_SPAN_SECONDS = 0.25
_SPAN_HISTORY_BYTES = 2**22


def count_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_on_host(
    program: Program, shape: tuple[int, ...], inputs: list[Array], recording: Recording, progress: bool | None
) -> Results:
    """Plays the batch of shape `shape`. How the work is cut up has no effect on the results."""
    workers = count_cores()
    layout = Layout.of(program, shape, inputs, workers)
    with ProgressBar(layout.runs * recording.rounds, progress) as bar:
        call = _Call(program, layout, inputs, recording, bar)
        offsets = range(0, layout.runs, layout.rows)
        if len(offsets) == 1:
            call.play_slab(0)
        else:
            with ThreadPoolExecutor(workers) as pool:
                try:
                    waiting = [pool.submit(call.play_slab, offset) for offset in offsets]
                    while waiting:
                        # A signal that another thread receives does not end a wait, hence the timeout.
                        finished, waiting = wait(waiting, 0.1, FIRST_EXCEPTION)
                        for slab in finished:
                            slab.result()
                finally:
                    call.cancelled.set()
    results = jax.tree.map(lambda array: array.reshape(shape + array.shape[1:]), call.results)
    chosen = {device for array in inputs if array.committed for device in array.devices()}
    return jax.device_put(results, chosen.pop() if len(chosen) == 1 else None)


class _Call:
    """The state of one call. Each slab writes its own rows of `results`."""

    def __init__(
        self, program: Program, layout: Layout, inputs: list[Array], recording: Recording, bar: ProgressBar
    ) -> None:
        self.layout, self.inputs, self.recording, self.bar = layout, inputs, recording, bar
        # Each span gathers its inputs anew, so long streams get long spans and room to record them.
        room = max(_SPAN_HISTORY_BYTES // layout.rows, program.input_bytes) // max(program.report_bytes, 1)
        self.slots = min(len(recording.stops), max(room, 1)) + 1
        self.first_span = max(_FIRST_SPAN_WORK // layout.rows, 4 * program.input_bytes) // program.work
        # Workers only execute: they do not inherit contexts such as `jax.enable_x64`.
        given = tuple((array.shape, array.dtype, array.sharding if array.committed else None) for array in inputs)
        device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
        self.begin, self.advance = _compile(program, layout, given, self.slots, device)

        def empty(variables: Any, *leading: int) -> list[Any]:
            return [np.empty((layout.runs, *leading, *var.aval.shape), var.aval.dtype) for var in variables]

        reports = program.report.outputs
        history = empty(reports, len(recording.stops)) if recording.wanted else []
        self.results = Results(empty(program.begin.outputs if recording.keeps_carry else []), empty(reports), history)
        self.cancelled = threading.Event()

    def play_slab(self, offset: int) -> None:
        runs = min(self.layout.rows, self.layout.runs - offset)
        rows, rounds = slice(offset, offset + runs), self.recording.rounds
        carry, played, kept, span = None, 0, 0, self.first_span
        while not self.cancelled.is_set():
            began = time.perf_counter()
            stops, keep = self._next_stops(played, kept, span)
            carry = carry or self.begin(self.inputs, np.int32(offset))
            carry, reports = self.advance(self.inputs, np.int32(offset), carry, np.int32(played), stops)
            reports = [np.asarray(array)[:runs] for array in reports]
            for history, array in zip(self.results.history, reports, strict=False):
                history[rows, kept : kept + keep] = array[:, :keep]
            gained = int(stops[-1]) - played
            span = max(span, int(gained * _SPAN_SECONDS / (time.perf_counter() - began)))
            played, kept = played + gained, kept + keep
            self.bar.advance(runs * gained)
            if played == rounds and kept == len(self.recording.stops):
                carry = carry[: len(self.results.carry)]
                finals = [*(np.asarray(array)[:runs] for array in carry), *(array[:, -1] for array in reports)]
                for result, array in zip([*self.results.carry, *self.results.report], finals, strict=True):
                    result[rows] = array
                return

    def _next_stops(self, played: int, kept: int, span: int) -> tuple[np.ndarray, int]:
        """Returns the next span's stops, padded with its end, and how many of them are to be recorded."""
        # A span ends where the measures would settle anyway, so that its length cannot affect rounding.
        end = min(played + (span // SETTLE_EVERY + 1) * SETTLE_EVERY, self.recording.rounds)
        wanted = self.recording.stops[kept : kept + self.slots]
        due = wanted[wanted <= end][: self.slots - 1]
        if len(due) and (end < self.recording.rounds or kept + len(due) < len(self.recording.stops)):
            end = due[-1]
        stops = np.full(self.slots, end, np.int32)
        stops[: len(due)] = due
        return stops, len(due)


@functools.lru_cache(maxsize=256)
def _compile(program: Program, layout: Layout, given: tuple[Any, ...], slots: int, device: Any) -> tuple[Any, Any]:
    """Compiles the two steps of a slab. The default `device` is part of what they are cached by."""
    inputs = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype, sharding in given]
    count, stops = np.int32(0), np.zeros(slots, np.int32)
    begin = jax.jit(functools.partial(slabs.begin, program, layout), keep_unused=True).lower(inputs, count).compile()
    pairs = zip(begin.out_info, begin.output_shardings, strict=True)
    carry = [jax.ShapeDtypeStruct(out.shape, out.dtype, sharding=sharding) for out, sharding in pairs]
    advance = jax.jit(functools.partial(slabs.advance, program, layout), out_shardings=(begin.output_shardings, None))
    return begin, kernel.compile_wide(advance.lower(inputs, count, carry, count, stops))
