"""Runs a call whose arguments are all concrete: with progress and Ctrl-C, and in blocks if it is too large."""

import contextlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core import memory
from jaxlearn.engine import entries, spans
from jaxlearn.engine.functions import Function, Traced
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.paths import Path, choose_for, count_cores
from jaxlearn.engine.placement import Placement, default_device, gather, has_mesh
from jaxlearn.engine.primitive import launch
from jaxlearn.engine.progress import ProgressBar
from jaxlearn.engine.tasks import Recording, Results, Wishes

if TYPE_CHECKING:
    from jaxlearn.compiler.kernel import Kernel

# With this many runs for each core, a kernel's count of finished runs is fine enough for a progress bar.
_RUNS_FOR_PROGRESS = 512
# A kernel of fewer instructions than this is over in a blink, and needs no watch for Ctrl-C.
_BRIEF_WORK = 10**9
# Under `jax.vmap` every search waits for the slowest, so a CPU takes only so many at a time.
_UNEVEN_RUNS = 64
# A run's arrays are on an accelerator several times over: as given, as results, and in XLA's temporaries.
_COPIES = 6
# Many small arrays reach JAX five times faster through a jitted function than by `jax.device_put`.
_FEW_ARRAYS = 4
_SMALL_RESULTS_BYTES = 2**16
_copied = jax.jit(lambda arrays: arrays)


class ReadsTracers(Exception):
    """The user's code closes over a value that a caller is differentiating, so the call is not eager after all."""


class Eager:
    """One call of `run_batch`."""

    def __init__(self, tasks: Batch, wishes: Wishes, recording: Recording | None, numpy: bool) -> None:
        self._tasks = tasks
        self._fused = wishes.fused
        self._recording = recording
        self._numpy = numpy
        self._kind = tasks.skeleton.structure.node_data()[0]
        self._steps = 1 if recording is None else recording.steps
        self._placement = placement = Placement.of(tasks.shape, tasks.arrays, wishes.devices, traced=False)
        self._on_one_cpu = placement.devices == 1 and placement.device.platform == "cpu"
        elsewhere = placement.devices > 1 or placement.device != default_device()
        self._committed = elsewhere or any(getattr(array, "committed", False) for array in tasks.arrays)
        self._bar = ProgressBar(math.prod(tasks.shape) * self._steps, wishes.progress)
        self._path = Path("xla", "", placement.devices)

    def run(self) -> tuple[Any, Path]:
        # The placement has what matters of the caller's mesh, whose explicit axes the loops could not use.
        with self._bar, jax.set_mesh(None) if has_mesh() else contextlib.nullcontext():
            return self._results(), self._path

    def _results(self) -> Any:
        recording = self._recording
        # A kernel on the host can be stopped at any moment, so only a bar over few runs makes it need spans.
        counts_runs = not self._bar.wanted or math.prod(self._tasks.shape) >= _RUNS_FOR_PROGRESS * count_cores()
        if recording is None or (self._fused and self._on_one_cpu and counts_runs):
            whole, inputs = entries.trace_whole(self._tasks, recording, traced=False)
            if whole.closure:
                raise ReadsTracers
            kernel = self._host_kernel(whole.function, inputs, self._placement)
            if kernel is not None:
                return whole.results.unpack(self._on_host(kernel, inputs, self._placement, self._steps))
            if recording is None:
                return self._in_blocks(whole, whole.function.output_bytes)

        outline = entries.trace_outline(self._tasks, recording)
        carry, report = map(memory.count_bytes, entries.carry_and_report(outline))
        return self._in_blocks(outline, carry + report * (1 + len(recording.stops)))

    def _in_blocks(self, traced: Traced, result_bytes: int) -> Any:
        """A batch that the devices cannot hold goes through in blocks, and its results to the host."""
        tasks = self._tasks
        placement = self._placement
        length = self._block_length(result_bytes)
        if length >= placement.length:
            return self._block(traced, tasks, placement)
        block = placement.shortened(length)
        axes = list(map(placement.axis_in, tasks.arrays, tasks.ranks))
        parts = []
        for first in range(0, placement.length, length):
            # The last block repeats its last run, so that it needs no compilation of its own.
            places = np.minimum(np.arange(first, first + length), placement.length - 1)
            pairs = zip(tasks.arrays, axes, strict=True)
            arrays = [array if axis is None else jnp.take(array, places, axis) for array, axis in pairs]
            results = self._block(traced, tasks._replace(arrays=arrays, shape=block.shape), block)
            parts.append(jax.device_put(gather(results), jax.local_devices(backend="cpu")[0]))
        return jax.tree.map(lambda *arrays: placement.trimmed(jnp.concatenate(arrays, placement.axis)), *parts)

    def _block_length(self, result_bytes: int) -> int:
        placement = self._placement
        runs_across = math.prod(placement.shape) // placement.length
        if self._kind.uneven and placement.device.platform == "cpu" and self._recording is None:
            return max(_UNEVEN_RUNS // runs_across, 1) * placement.devices
        room = memory.device_bytes(placement.device)
        if room is None:
            return placement.length
        pairs = zip(self._tasks.arrays, self._tasks.ranks, strict=True)
        given = memory.count_bytes([array for array, rank in pairs if placement.axis_in(array, rank) is not None])
        needed = _COPIES * (given // placement.length + runs_across * result_bytes)
        return max(room // max(needed, 1), 1) * placement.devices

    def _block(self, traced: Traced, tasks: Batch, placement: Placement) -> Any:
        if self._committed:
            # Moving them once saves each span from doing it.
            tasks = tasks._replace(arrays=list(map(placement.put, tasks.arrays, tasks.ranks)))
        if self._recording is None:
            return traced.results.unpack(self._launch(traced.function, tasks.arrays, placement, 1))
        return self._in_spans(traced, tasks, placement, self._recording)

    def _in_spans(self, outline: Traced, tasks: Batch, placement: Placement, recording: Recording) -> Results:
        assert placement.mesh is not None
        runs = math.prod(tasks.shape)
        carried, reported = entries.carry_and_report(outline)
        slots = spans.count_slots(recording, runs * memory.count_bytes(reported) // placement.devices)
        traced = entries.trace_span(tasks, slots, carried)
        if traced.closure:
            raise ReadsTracers

        # The results are the carry, the last report, and then the stacked reports.
        last: list[Any] = [np.zeros(tasks.shape + one.shape, one.dtype) for one in carried]
        parts: list[tuple[list[Array], int]] = []
        for span in spans.cut(recording, slots, self._kind.grain, runs, timed=not placement.mesh.is_multi_process):
            inputs = [*tasks.arrays, np.bool_(not parts), np.int32(span.done), span.stops, *last[: len(carried)]]
            arrays = self._launch(traced.function, inputs, placement, int(span.stops[-1]) - span.done)
            last = arrays[: len(carried) + len(reported)]
            if span.entries or not parts:
                parts.append((arrays[len(last) :], span.entries))
        results = traced.results.unpack([*last, *_joined(parts, len(tasks.shape))])
        return results if recording.keeps_carry else results._replace(carry=None)

    def _host_kernel(self, function: Function, inputs: Sequence[Any], placement: Placement) -> "Kernel | None":
        """Notes the path that the function takes, and returns its kernel if Python can launch that directly."""
        choice = choose_for(function, inputs, placement, self._fused)
        self._path = choice.path(placement.devices)
        return choice.kernel if self._on_one_cpu else None

    def _launch(self, function: Function, inputs: Sequence[Any], placement: Placement, steps: int) -> list[Any]:
        """Runs the function once over a block, and waits for it."""
        kernel = self._host_kernel(function, inputs, placement)
        if kernel is not None:
            return self._on_host(kernel, inputs, placement, steps)
        if self._committed:
            inputs = [placement.put(array, len(one.shape)) for array, one in zip(inputs, function.inputs, strict=True)]
        shared = placement._replace(mesh=None) if placement.devices == 1 else placement
        results = jax.block_until_ready(launch(function, shared, self._fused, *inputs))
        self._bar.advance(math.prod(placement.shape) * steps)
        return results

    def _on_host(self, kernel: "Kernel", inputs: Sequence[Any], placement: Placement, steps: int) -> list[Any]:
        runs = math.prod(placement.shape)
        cores = count_cores()
        scratch = kernel.threads_for(runs, cores) * kernel.scratch_bytes
        memory.check_fits(scratch, "the working arrays of the runs in progress", "make a run's state smaller")
        before = self._bar.done

        def watch(finished: int) -> None:
            self._bar.reach(before + finished * steps)

        brief = not self._kind.uneven and runs * steps * kernel.work < _BRIEF_WORK
        results = kernel.run(inputs, placement.shape, cores, None if brief else watch)
        watch(runs)
        if self._numpy:
            return results
        if self._committed:
            return jax.device_put(results, placement.device)
        small = len(results) > _FEW_ARRAYS and sum(array.nbytes for array in results) < _SMALL_RESULTS_BYTES
        return _copied(results) if small else jax.device_put(results)


def _joined(parts: Sequence[tuple[list[Array], int]], axis: int) -> list[Array]:
    """The history, from the first entries of each span's reports."""
    history = []
    for number, example in enumerate(parts[0][0]):
        pieces = [(stacks[number], (slice(None),) * axis + (slice(count),)) for stacks, count in parts]
        if not any(count for _, count in parts):
            history.append(jnp.zeros((*example.shape[:axis], 0, *example.shape[axis + 1 :]), example.dtype))
        elif len(example.sharding.device_set) > 1:
            history.append(jnp.concatenate([stack[index] for stack, index in pieces], axis))
        else:
            # NumPy needs no compilation for each number of spans.
            whole = np.concatenate([np.asarray(stack)[index] for stack, index in pieces], axis)
            history.append(jax.device_put(whole, example.sharding if example.committed else None))
    return history
