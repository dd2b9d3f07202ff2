"""The one way to run a task over a batch."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core import memory
from jaxlearn.core.values import in_trace, require
from jaxlearn.engine import spans
from jaxlearn.engine.functions import Function, Traced, trace
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.paths import Choice, Path, choose, count_cores, vmapped
from jaxlearn.engine.placement import Placement, default_device, gather, has_mesh
from jaxlearn.engine.primitive import launch
from jaxlearn.engine.progress import ProgressBar
from jaxlearn.engine.tasks import Derivative, Recording, Results, Task

# With this many runs for each core, a kernel's count of finished runs is fine enough for a progress bar.
_RUNS_FOR_PROGRESS = 512
# A kernel of fewer instructions than this is over in a blink, and needs no watch for Ctrl-C.
_BRIEF_WORK = 10**9
# Under `jax.vmap` every search waits for the slowest, so a CPU takes only so many at a time.
_UNEVEN_RUNS = 64
# A run's arrays are on an accelerator several times over: as given, as results, and in XLA's temporaries.
_COPIES = 6
# Handing over many small arrays is five times faster through a jitted function than by `jax.device_put`.
_FEW_ARRAYS = 4
_SMALL_RESULTS_BYTES = 2**16
_copied = jax.jit(lambda arrays: arrays)


@dataclasses.dataclass(frozen=True)
class Wishes:
    """How the caller wants a batch to be run.

    Attributes:
        devices: A mesh, a device or a list of them, or `None` for the default.
        fused: Whether to use a kernel where there is one.
        progress: Whether to show a bar, or `None` to show one for a long call at a terminal.
        numpy: Whether the results of a task that is no loop may be NumPy's arrays, which saves handing them to JAX.
    """

    devices: Any = None
    fused: bool = True
    progress: bool | None = None
    numpy: bool = False

    def __post_init__(self) -> None:
        require(self.fused, bool, "fused", "True or False")


def run_batch(tasks: Batch, wishes: Wishes, recording: Recording | None = None) -> tuple[Any, Path]:
    """Runs each member of a batch of tasks, and returns their results with the batch axes first, and how they ran.

    With a `recording` the tasks are loops, and the results are `Results`. How the work is cut up and placed changes
    them only by rounding.
    """
    stops = None if recording is None else recording.stops
    traced = in_trace((tasks.arrays, stops)) or jax.config.jax_disable_jit  # pyright: ignore[reportAttributeAccessIssue]
    if not traced:
        try:
            return _Eager(tasks, wishes, recording).run()
        except _ReadsTracers:
            pass
    whole = _trace_whole(tasks, recording, traced=True)
    inputs = [*_inputs(tasks, recording, traced=True), *whole.closure]
    placement = Placement.of(tasks.shape, inputs, wishes.devices, traced=True)
    choice = _choose(whole.function, inputs, placement, wishes.fused)
    return whole.results.unpack(launch(whole.function, placement, wishes.fused, *inputs)), choice.path(
        placement.devices
    )


def call_each(tasks: Batch) -> Any:
    """Runs tasks that are too small to repay a kernel, with `jax.vmap`. A caller's trace sees their plain code."""
    tasks = tasks.with_keys("key") if "key" in tasks.paths else tasks
    traced = trace(tasks, _call)
    return traced.results.unpack(_jitted_vmap(traced.function, tasks.shape, *tasks.arrays, *traced.closure))


_jitted_vmap = jax.jit(vmapped, static_argnums=(0, 1))


class _ReadsTracers(Exception):
    """The user's code closes over a value that a caller is differentiating, so the call is not eager after all."""


def _call(task: Task, derivative: Derivative | None) -> Any:
    return task()


def _trace_whole(tasks: Batch, recording: Recording | None, traced: bool) -> Traced:
    if recording is None:
        return trace(tasks, _call)
    whole = trace(tasks, spans.Whole.of(recording, traced), (spans.shape_of_stops(recording, traced),))
    _check_room(whole, tasks.shape, len(recording.stops))
    return whole


def _inputs(tasks: Batch, recording: Recording | None, traced: bool) -> list[Array]:
    return tasks.arrays if recording is None else [*tasks.arrays, spans.all_stops(recording, traced)]


def _check_room(traced: Traced, shape: tuple[int, ...], entries: int) -> None:
    """Raises unless a loop's results fit in memory."""
    runs = math.prod(shape)
    if runs * traced.function.output_bytes * (entries + 1) < memory.SURELY_FITS:
        return
    carry, report = (runs * _bytes(part) for part in _carry_and_report(traced))
    memory.check_fits(carry + report, f"the results of a batch of shape {shape}", "run it in parts")
    advice = "thin it with a larger record=, or list what to keep"
    memory.check_fits(entries * report, f"a history of {entries:,} entries", advice)


def _carry_and_report(traced: Traced) -> list[list[jax.ShapeDtypeStruct]]:
    numbered = traced.results.numbered()
    return [[traced.function.outputs[index] for index in jax.tree.leaves(part)] for part in numbered[:2]]


def _bytes(arrays: Sequence[Any]) -> int:
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)


def _choose(function: Function, inputs: Sequence[Any], placement: Placement, fused: bool) -> Choice:
    """The path that each device takes."""
    if placement.devices == 1:
        return choose(function, inputs, placement.shape, placement.device.platform, fused)
    shares = []
    for array, one in zip(inputs, function.inputs, strict=True):
        shape = list(array.shape)
        axis = placement.axis_in(array, len(one.shape))
        if axis is not None:
            shape[axis] = placement.share[placement.axis]
        shares.append(jax.ShapeDtypeStruct(shape, array.dtype))
    return choose(function, shares, placement.share, placement.device.platform, fused)


class _Eager:
    """A call whose arguments are all concrete."""

    def __init__(self, tasks: Batch, wishes: Wishes, recording: Recording | None) -> None:
        self.tasks = tasks
        self.fused = wishes.fused
        self.numpy = wishes.numpy
        self.recording = recording
        self.kind = tasks.skeleton.structure.node_data()[0]
        self.steps = 1 if recording is None else recording.steps
        self.placement = Placement.of(tasks.shape, tasks.arrays, wishes.devices, traced=False)
        self.on_one_cpu = self.placement.devices == 1 and self.placement.device.platform == "cpu"
        self.committed = self.placement.devices > 1 or self.placement.device != default_device()
        self.committed = self.committed or any(getattr(array, "committed", False) for array in tasks.arrays)
        self.bar = ProgressBar(math.prod(tasks.shape) * self.steps, wishes.progress)
        self.path = Path("xla", "", self.placement.devices)

    def run(self) -> tuple[Any, Path]:
        with self.bar:
            # A kernel on the host can be stopped at any moment, so only a bar over few runs makes it need spans.
            counts_runs = not self.bar.wanted or math.prod(self.tasks.shape) >= _RUNS_FOR_PROGRESS * count_cores()
            if self.recording is None or (self.fused and self.on_one_cpu and counts_runs):
                whole = _concrete(_trace_whole(self.tasks, self.recording, traced=False))
                inputs = _inputs(self.tasks, self.recording, traced=False)
                choice = _choose(whole.function, inputs, self.placement, self.fused)
                if self.on_one_cpu and choice.kernel:
                    results = self._launch(whole.function, inputs, self.placement, self.steps, choice)
                    return whole.results.unpack(results), self.path
                if self.recording is None:
                    return self._in_blocks(whole, whole.function.output_bytes), self.path

            outline = _concrete(trace(self.tasks, spans.outline))
            entries = len(self.recording.stops)
            _check_room(outline, self.tasks.shape, entries)
            carry, report = map(_bytes, _carry_and_report(outline))
            return self._in_blocks(outline, carry + report * (1 + entries)), self.path

    def _in_blocks(self, traced: Traced, result_bytes: int) -> Any:
        """A batch that the devices cannot hold goes through in blocks, and its results to the host."""
        placement = self.placement
        length = self._block_length(result_bytes)
        if length >= placement.length:
            return self._block(traced, self.tasks, placement)
        parts = []
        for first in range(0, placement.length, length):
            # The last block repeats its last run, so that it needs no compilation of its own.
            places = np.minimum(np.arange(first, first + length), placement.length - 1)
            pairs = zip(self.tasks.arrays, map(placement.axis_in, self.tasks.arrays, self.tasks.ranks), strict=True)
            arrays = [array if axis is None else jnp.take(array, places, axis) for array, axis in pairs]
            block = placement.shortened(length)
            results = self._block(traced, self.tasks._replace(arrays=arrays, shape=block.shape), block)
            parts.append(jax.device_put(gather(results), jax.local_devices(backend="cpu")[0]))
        return jax.tree.map(lambda *own: placement.trimmed(jnp.concatenate(own, placement.axis)), *parts)

    def _block_length(self, result_bytes: int) -> int:
        placement = self.placement
        runs_across = math.prod(placement.shape) // placement.length
        if self.kind.uneven and self.on_one_cpu and self.recording is None:
            return max(_UNEVEN_RUNS // runs_across, 1)
        room = memory.device_bytes(placement.device)
        if room is None:
            return placement.length
        pairs = zip(self.tasks.arrays, self.tasks.ranks, strict=True)
        given = _bytes([array for array, rank in pairs if placement.axis_in(array, rank) is not None])
        needed = _COPIES * (given // placement.length + runs_across * result_bytes)
        return max(room // max(needed, 1), 1) * placement.devices

    def _block(self, traced: Traced, tasks: Batch, placement: Placement) -> Any:
        if self.committed:
            # Moving them once saves each span from doing it.
            tasks = tasks._replace(arrays=list(map(placement.put, tasks.arrays, tasks.ranks)))
        if self.recording is None:
            return traced.results.unpack(self._launch(traced.function, tasks.arrays, placement, 1))
        return self._in_spans(traced, tasks, placement, self.recording)

    def _in_spans(self, outline: Traced, tasks: Batch, placement: Placement, recording: Recording) -> Results:
        assert placement.mesh is not None
        runs = math.prod(tasks.shape)
        carried, reported = _carry_and_report(outline)
        slots = spans.count_slots(recording, runs * _bytes(reported) // placement.devices)
        scalars = [jax.ShapeDtypeStruct(*own) for own in (((), np.bool_), ((), np.int32), ((slots,), np.int32))]
        traced = trace(tasks, spans.one_span, (*scalars, *carried))
        count = len(carried) + len(reported)
        carry = [np.zeros(tasks.shape + one.shape, one.dtype) for one in carried]
        results: list[Any] = []
        parts = []
        for span in spans.cut(recording, slots, self.kind.grain, runs, timed=not placement.mesh.is_multi_process):
            inputs = [*tasks.arrays, np.bool_(not results), np.int32(span.done), span.stops, *carry]
            results = self._launch(traced.function, inputs, placement, int(span.stops[-1]) - span.done)
            carry = results[: len(carried)]
            if span.entries or not parts:
                parts.append((results[count:], span.entries))
        history = _joined(parts, len(tasks.shape))
        results = traced.results.unpack([*results[:count], *history])
        return results if recording.keeps_carry else results._replace(carry=None)

    def _launch(
        self, function: Function, inputs: Sequence[Any], placement: Placement, steps: int, choice: Choice | None = None
    ) -> list[Array]:
        """Runs the function once over a block, and waits for it."""
        runs = math.prod(placement.shape)
        choice = choice or _choose(function, inputs, placement, self.fused)
        self.path = choice.path(placement.devices)
        kernel = choice.kernel
        if kernel is not None and self.on_one_cpu:
            cores = count_cores()
            memory.check_fits(kernel.threads_for(runs, cores) * kernel.scratch_bytes, "the work of a run", "shrink it")

            before = self.bar.done

            def watch(finished: int) -> None:
                self.bar.reach(before + finished * steps)

            brief = not self.kind.uneven and runs * steps * kernel.work < _BRIEF_WORK
            results = kernel.run(inputs, placement.shape, cores, None if brief else watch)
            self.bar.reach(before + runs * steps)
            if self.numpy:
                return results
            if (
                not self.committed
                and len(results) > _FEW_ARRAYS
                and sum(own.nbytes for own in results) < _SMALL_RESULTS_BYTES
            ):
                return _copied(results)
            return jax.device_put(results, placement.device if self.committed else None)

        if self.committed:
            inputs = [placement.put(array, len(one.shape)) for array, one in zip(inputs, function.inputs, strict=True)]
        alone = placement._replace(mesh=None) if placement.devices == 1 else placement
        with jax.set_mesh(alone.mesh) if has_mesh() else contextlib.nullcontext():
            results = jax.block_until_ready(launch(function, alone, self.fused, *inputs))
        self.bar.advance(runs * steps)
        return results


def _concrete(traced: Traced) -> Traced:
    if traced.closure:
        raise _ReadsTracers
    return traced


def _joined(parts: Sequence[tuple[list[Array], int]], axis: int) -> list[Array]:
    """The history, from the first entries of each span's reports."""
    history = []
    for number, example in enumerate(parts[0][0]):
        pieces = [(stacks[number], (slice(None),) * axis + (slice(entries),)) for stacks, entries in parts]
        if len(example.sharding.device_set) > 1:
            history.append(jnp.concatenate([stack[index] for stack, index in pieces], axis))
        else:
            # NumPy needs no compilation for each number of spans.
            whole = np.concatenate([np.asarray(stack)[index] for stack, index in pieces], axis)
            history.append(jax.device_put(whole, example.sharding if example.committed else None))
    return history
