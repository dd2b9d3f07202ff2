"""Decides how a batch is cut up: into slabs for the cores, and blocks that fit the cache."""

import math
from typing import NamedTuple

import jax

from jaxlearn.engine.program import Program
from jaxlearn.engine.rewrites import SHORT

# LLVM unrolls narrower loops completely and then fails to vectorize them.
_NARROWEST = 64
_FEWEST_FOR_LANES = 4
# A slab is at most this much arithmetic a round, so that its state stays in the cache and calls stay short.
_SLAB_WORK = 4_000_000


class Layout(NamedTuple):
    """A batch of shape `shape`, flattened and cut into slabs of `blocks` blocks of `width` runs each.

    The runs of a block take one SIMD lane each and play their rounds together. The last slab is padded
    with copies of the last run.
    """

    shape: tuple[int, ...]
    width: int
    blocks: int
    on_cpu: bool

    @staticmethod
    def of(program: Program, shape: tuple[int, ...], workers: int | None = None) -> "Layout":
        """Chooses a layout: one slab, or a multiple of `workers` of them."""
        runs = math.prod(shape)
        if jax.default_backend() != "cpu":
            return Layout(shape, runs, 1, on_cpu=False)
        width = _width(program, runs)
        blocks = math.ceil(runs / width)
        if workers is not None:
            slabs = workers * math.ceil(blocks * width * program.work / _SLAB_WORK / workers)
            blocks = math.ceil(blocks / slabs)
        return Layout(shape, width, blocks, on_cpu=True)

    @property
    def runs(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> int:
        """The runs in a slab."""
        return self.width * self.blocks


def _width(program: Program, runs: int) -> int:
    if runs < _FEWEST_FOR_LANES or program.actions > SHORT:
        return 1
    return 2 * _NARROWEST if program.actions <= 4 and runs >= 1024 else _NARROWEST
