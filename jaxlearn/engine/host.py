"""Runs a program from a plain call on one CPU device, with a thread for each core."""

import functools
import math
import os
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxlearn.engine import kernel, slabs
from jaxlearn.engine.layout import Layout
from jaxlearn.engine.placement import Placement, default_device
from jaxlearn.engine.program import Program
from jaxlearn.engine.progress import ProgressBar
from jaxlearn.engine.recording import Recording, Results
from jaxlearn.engine.spans import Spans

_ALIGNMENT, _WORTH_ALIGNING = 64, 2**16
_OVERSLEEP = 0.02


def count_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_on_host(
    program: Program, placement: Placement, inputs: list[Array], recording: Recording, progress: bool | None
) -> Results:
    """Plays the batch. How the work is cut up has no effect on the results."""
    assert placement.mesh is not None
    workers, shape, (device,) = count_cores(), placement.shape, placement.mesh.devices.flat
    chosen = any(array.committed for array in inputs) or device != default_device()
    inputs = jax.device_put(inputs, device) if chosen else inputs
    layout = Layout.of(program, shape, inputs, "cpu", workers)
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
    return jax.device_put(results, device if chosen else None)


class _Call:
    """The state of one call. Each slab writes its own rows of `results`."""

    def __init__(
        self, program: Program, layout: Layout, inputs: list[Array], recording: Recording, bar: ProgressBar
    ) -> None:
        self.layout, self.inputs, self.bar = layout, inputs, bar
        self.spans = Spans(program, recording, layout.rows)
        # Workers only execute: they do not inherit contexts such as `jax.enable_x64`.
        given = tuple((array.shape, array.dtype, array.sharding if array.committed else None) for array in inputs)
        device = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
        self.begin, self.advance = _compile(program, layout, given, self.spans.slots, device)

        def empty(variables: Any, *leading: int) -> list[Any]:
            return [_aligned((layout.runs, *leading, *var.aval.shape), var.aval.dtype) for var in variables]

        reports = program.report.outputs
        history = empty(reports, len(recording.stops)) if recording.wanted else []
        self.results = Results(empty(program.begin.outputs if recording.keeps_carry else []), empty(reports), history)
        self.cancelled = threading.Event()

    def play_slab(self, offset: int) -> None:
        runs = min(self.layout.rows, self.layout.runs - offset)
        rows, carry, reports = slice(offset, offset + runs), [], []
        for span in self.spans.each():
            if self.cancelled.is_set():
                return
            carry = carry or self.begin(self.inputs, np.int32(offset))
            carry, reports = self.advance(self.inputs, np.int32(offset), carry, span.played, span.stops)
            if self.spans.program.traits.loop_bound and not self._await(carry[0]):
                return
            reports = [np.asarray(array)[:runs] for array in jax.block_until_ready((carry, reports))[1]]
            for history, array in zip(self.results.history, reports, strict=False):
                history[rows, span.entries] = array[:, : span.keep]
            self.bar.advance(runs * span.rounds)
        for result, array in zip(self.results.carry, carry, strict=False):
            result[rows] = np.asarray(array)[:runs]
        for result, array in zip(self.results.report, reports, strict=True):
            result[rows] = array[:, -1]

    def _await(self, array: Array) -> bool:
        """Waits for a span that may be long, and gives up on it if the call is cancelled."""
        began = time.perf_counter()
        while not array.is_ready():  # pyright: ignore[reportAttributeAccessIssue]
            if self.cancelled.wait((time.perf_counter() - began) * _OVERSLEEP):
                return False
        return True


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array that JAX can adopt without a copy."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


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
