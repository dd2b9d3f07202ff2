"""The log-likelihood of each subject, and its gradient, as a function of the free parameters. It needs float64."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.learner import Learner
from jaxlearn.engine.host import count_cores
from jaxlearn.engine.kernel import compile_wide
from jaxlearn.engine.packing import Skeleton, pack
from jaxlearn.engine.placement import default_device
from jaxlearn.fitting.replay import Record, Replay
from jaxlearn.optimize.coordinates import Coordinates
from jaxlearn.optimize.parameters import Parameter, Parameters
from jaxlearn.optimize.trust_region import Evaluate

# One compilation serves every call. It takes room for a chunk of subjects, and works on as many blocks as they fill.
_CHUNK, _BLOCK_BYTES = 1024, 2**27
_LANES = 64


class Surface:
    """Evaluates many points, each on its own subjects. `parameters` is over a learner and its tremble."""

    def __init__(self, parameters: Parameters, record: Record, pool: Executor) -> None:
        self._arrays, skeleton = pack((parameters.tree, record))
        each, size = (
            sum(array.nbytes for array in jax.tree.leaves(record)) // len(record.actions),
            len(parameters.values),
        )
        # On a CPU, a block's subjects times their directions of forward mode fill one set of lanes.
        wanted = _LANES // size or _LANES if default_device().platform == "cpu" else _CHUNK
        self._block, self._pool = int(np.clip(_BLOCK_BYTES // each, 1, wanted)), pool
        self._chunk = _CHUNK // self._block * self._block
        given = tuple(jax.ShapeDtypeStruct(own.shape, own.dtype) for own in self._arrays)
        self._scores = _compile(
            skeleton, parameters.free, given, (self._chunk // self._block, self._block, size), default_device()
        )

    def each(self, values: np.ndarray, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood of `subjects[i]` at `values[i]`, and its gradient."""

        def chunk(rows: np.ndarray) -> np.ndarray:
            padded = np.resize(rows, self._chunk).reshape(-1, self._block)
            blocks = np.int32(math.ceil(len(rows) / self._block))
            with jax.enable_x64(True):
                scores = self._scores(self._arrays, values[padded], subjects[padded].astype(np.int32), blocks)
            return np.asarray(scores).reshape(self._chunk, -1)[: len(rows)]

        workers = min(count_cores(), math.ceil(len(subjects) / self._block / 4))
        first, *rest = np.array_split(
            np.arange(len(subjects)), workers * math.ceil(len(subjects) / self._chunk / workers)
        )
        others = self._pool.map(chunk, rest)
        scores = np.concatenate([chunk(first), *others])
        return scores[:, 0], scores[:, 1:]

    def summed(self, values: np.ndarray, samples: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The same, with `values[i]` evaluated on all the subjects in `samples[i]`."""
        sizes = np.array([len(sample) for sample in samples])
        totals, slopes = self.each(np.repeat(values, sizes, 0), np.concatenate(samples))
        firsts = np.cumsum(sizes) - sizes
        with np.errstate(invalid="ignore", over="ignore"):
            return np.add.reduceat(totals, firsts), np.add.reduceat(slopes, firsts)

    def loss(self, coordinates: Coordinates, samples: Sequence[np.ndarray]) -> Evaluate:
        """Minus the log-likelihood of each sample, in `coordinates`."""

        def evaluate(points: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            totals, slopes = self.summed(coordinates.values(points), [samples[index] for index in which])
            with np.errstate(invalid="ignore", over="ignore"):
                return -totals, -slopes * coordinates.slopes(points)

        return evaluate


@functools.lru_cache(maxsize=64)
def _compile(
    skeleton: Skeleton, free: tuple[Parameter, ...], given: tuple[Any, ...], shape: tuple[int, ...], device: Any
) -> jax.stages.Compiled:
    """Compiles for values of `shape`. The default `device` is part of what it is cached by."""

    def scores(arrays: list[Array], values: Array, subjects: Array, blocks: Array) -> Array:
        model, record = skeleton.unpack(arrays)

        def one(values: Array, subject: Array) -> Array:
            filled: tuple[Learner, Array | None] = Parameters(model, free, np.empty(0)).fill(values)
            own = jax.tree.map(lambda array: array[subject], record)
            return Replay(filled[0], own, filled[1]).run()[0]

        def block(index: Array, scores: Array) -> Array:
            return scores.at[index].set(
                jnp.column_stack(jax.vmap(jax.value_and_grad(one))(values[index], subjects[index]))
            )

        return jax.lax.fori_loop(np.int32(0), blocks, block, jnp.zeros((*shape[:2], shape[2] + 1)))

    return compile_wide(jax.jit(scores).lower(list(given), np.zeros(shape), np.zeros(shape[:2], np.int32), np.int32(0)))
