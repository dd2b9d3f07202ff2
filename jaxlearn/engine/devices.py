"""Runs a program from a plain call on an accelerator, or on many devices and hosts, with its state kept there."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core import memory
from jaxlearn.engine import slabs
from jaxlearn.engine.layout import Layout
from jaxlearn.engine.placement import Placement, gather
from jaxlearn.engine.program import Program
from jaxlearn.engine.progress import ProgressBar
from jaxlearn.engine.recording import Recording, Results
from jaxlearn.engine.spans import Spans

_ACCELERATOR_POWER = 64
# A run's arrays are on the device several times over: as given, in lanes, and in XLA's temporaries.
_COPIES = 4


def run_on_devices(
    program: Program, placement: Placement, inputs: list[Array], recording: Recording, progress: bool | None
) -> Results:
    """Plays the batch. One that the devices cannot hold goes through in blocks, and its results to the host."""
    assert placement.mesh is not None
    pairs = zip(inputs, program.ranks, strict=True)
    given = sum(own.nbytes for own, rank in pairs if placement.axis_in(own, rank) is not None) // placement.length
    each = program.carry_bytes + program.report_bytes * (1 + len(recording.stops)) + program.largest * 8
    place_bytes = _COPIES * (given + each * math.prod(placement.shape) // placement.length)
    room = memory.device_bytes(placement.mesh.local_devices[0])
    length = int(min(placement.length, max(room / place_bytes // 1, 1) * placement.path.devices if room else math.inf))

    firsts = range(0, placement.length, length)
    with ProgressBar(len(firsts) * recording.rounds, progress) as bar, jax.set_mesh(placement.mesh):
        blocks = (_play_block(program, placement, inputs, recording, bar, first, length) for first in firsts)
        if len(firsts) == 1:
            even = placement.shape and placement.length % placement.path.devices == 0
            return next(blocks) if even else jax.block_until_ready(_trimmed(placement, next(blocks)))
        parts = [jax.device_get(gather(block)) for block in blocks]
    results = jax.tree.map(lambda *own: placement.trimmed(np.concatenate(own, placement.axis)), *parts)
    return jax.device_put(results, jax.local_devices(backend="cpu")[0])


@functools.partial(jax.jit, static_argnums=0)
def _trimmed(placement: Placement, results: Results) -> Results:
    """The hosts exchange results in one computation, since several at once could each wait for another."""
    return jax.tree.map(placement.trimmed, results)


def _play_block(
    program: Program,
    placement: Placement,
    inputs: list[Array],
    recording: Recording,
    bar: ProgressBar,
    first: int,
    length: int,
) -> Results:
    assert placement.mesh is not None
    pairs = list(zip(inputs, program.ranks, strict=True))
    specs = tuple(placement.spec(placement.axis_in(*pair)) for pair in pairs)
    with jax.set_mesh(None):
        pieces = [placement.piece(*pair, first, length) for pair in pairs]
        pieces = jax.device_put(pieces, [jax.NamedSharding(placement.mesh, spec) for spec in specs])
    layout = Layout.of(program, placement.share(length), pieces, placement.path.name)
    begin, advance, shaped = _compile(program, layout, placement, specs)
    power = 1 if placement.path.name == "cpu" else _ACCELERATOR_POWER

    carry, last, entries = begin(pieces), [], []
    for span in Spans(program, recording, layout.rows, power, timed=not placement.mesh.is_multi_process).each():
        carry, reports, last = jax.block_until_ready(advance(pieces, carry, span.played, span.stops))
        if recording.wanted and (span.keep or not entries):
            entries.append([own[:, : span.keep] for own in reports])
        bar.advance(span.rounds)
    history = [jnp.concatenate(own, 1) for own in zip(*entries, strict=True)]
    return shaped(Results(carry if recording.keeps_carry else [], last, history))


@functools.lru_cache(maxsize=256)
def _compile(program: Program, layout: Layout, placement: Placement, specs: tuple[jax.P, ...]) -> tuple[Any, ...]:
    """Each device's share is one slab. Between the steps, the slabs lie end to end on a first axis."""
    rows, whole, zero = placement.spec(0), placement.spec(None), np.int32(0)

    def advance(inputs: list[Array], carry: list[Array], played: Array, stops: Array) -> Any:
        carry, reports = slabs.advance(program, layout, inputs, zero, carry, played, stops)  # pyright: ignore[reportArgumentType]
        return carry, reports, [own[:, -1] for own in reports]

    def shaped(results: Results) -> Results:
        return jax.tree.map(lambda own: own[: layout.runs].reshape(layout.shape + own.shape[1:]), results)

    def shared(function: Any, given: Any, returned: Any) -> Any:
        return jax.jit(
            jax.shard_map(function, mesh=placement.mesh, in_specs=given, out_specs=returned, check_vma=False)
        )

    return (
        shared(lambda inputs: slabs.begin(program, layout, inputs, zero), (list(specs),), rows),  # pyright: ignore[reportArgumentType]
        shared(advance, (list(specs), rows, whole, whole), rows),
        shared(shaped, (rows,), placement.spec(placement.axis)),
    )
