"""Decides how a batch is cut up: into slabs for the cores, and blocks that fit the cache."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxtyping import Array

from jaxlearn.engine.gpu import mosaic
from jaxlearn.engine.program import Program, count_bytes
from jaxlearn.engine.rewrites import SHORT

# LLVM unrolls narrower loops completely and then fails to vectorize them.
_NARROWEST = 64
_CACHE_BYTES = 2**20
_LARGEST_BLOCK_BYTES = 2**28
# A slab is at most this much arithmetic a round, so that its state stays in the cache and calls stay short.
_SLAB_WORK = 4_000_000
_UNROLL, _SHORT_STEP = 8, 400


class Layout(NamedTuple):
    """A batch of shape `shape`, flattened and cut into slabs of `blocks` blocks of `width` runs each.

    The runs of a block take one SIMD lane each and play their rounds together. The last slab is padded
    with copies of the last run. `path` is the name of a `Path`.
    """

    shape: tuple[int, ...]
    width: int
    blocks: int
    path: str
    unroll: int = 1

    @staticmethod
    def of(
        program: Program,
        shape: tuple[int, ...],
        inputs: Sequence[Array],
        path: str,
        workers: int | None = None,
        differentiable: bool = False,
    ) -> "Layout":
        """Chooses a layout: one slab, or a multiple of `workers` of them."""
        runs = math.prod(shape)
        if path == "fused":
            return Layout(shape, math.ceil(runs / mosaic.WIDTH) * mosaic.WIDTH, 1, path)
        if path == "xla":
            # An accelerator waits for the host on each turn of a loop, so a short step takes several rounds a turn.
            return Layout(
                shape,
                runs,
                1,
                path,
                _UNROLL if program.equations <= _SHORT_STEP and not program.traits.loop_bound else 1,
            )
        pairs = zip(inputs, program.begin.inputs, strict=True)
        own_bytes = sum(count_bytes([var]) for array, var in pairs if array.size > var.aval.size)
        width = (
            _differentiable_width(program, runs)
            if differentiable
            else _width(program, own_bytes, runs / (workers or 1))
        )
        blocks = math.ceil(runs / width)
        if workers is not None:
            slabs = workers * math.ceil(blocks * width * program.work / _SLAB_WORK / workers)
            blocks = math.ceil(blocks / slabs)
        return Layout(shape, width, blocks, path)

    @property
    def runs(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        """The runs in a slab."""
        return self.width * self.blocks


def _width(program: Program, own_bytes: int, runs: float) -> int:
    """The lanes per block for a core's `runs` runs, each with `own_bytes` of inputs that it does not share."""
    # A run alone vectorizes over its actions, the better the more it has.
    actions = program.traits.actions
    too_few = runs < min(3.5 + actions / 4, _NARROWEST / 2)
    # A round reads all of a game in expected play, but only a row of a stream.
    read_bytes = own_bytes if actions > SHORT else min(own_bytes, 4 * program.work)
    too_large = _NARROWEST * read_bytes > _CACHE_BYTES or _NARROWEST * own_bytes > _LARGEST_BLOCK_BYTES
    too_large |= actions > _NARROWEST and own_bytes > 8 * actions
    if too_few or too_large:
        return 1
    return 2 * _NARROWEST if actions <= 4 and runs >= 512 else _NARROWEST


def _differentiable_width(program: Program, runs: int) -> int:
    """Derivatives bring plain sums, which XLA makes slow from 4,096 numbers up, so blocks stay below that."""
    if program.traits.loop_bound:
        return min(runs, _NARROWEST)
    width = min(4095 // program.largest // 16 * 16, runs)
    return width if width >= 32 else 1
