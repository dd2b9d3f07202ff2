"""The log-likelihood of each subject, and its gradient, as a function of the free parameters. It needs float64."""

import functools
from collections.abc import Sequence
from concurrent.futures import Executor

import jax
import numpy as np
from jaxtyping import Array

from jaxlearn.core.learner import Learner
from jaxlearn.engine.packing import Skeleton, pack
from jaxlearn.fitting.replay import Record, Replay
from jaxlearn.optimize.coordinates import Coordinates
from jaxlearn.optimize.parameters import Parameter, Parameters
from jaxlearn.optimize.trust_region import Evaluate

# One compilation serves every call, which goes through in chunks of this many subjects.
_CHUNK, _CHUNK_BYTES = 128, 2**27


class Surface:
    """Evaluates many points, each on its own subjects. `parameters` is over a learner and its tremble."""

    def __init__(self, parameters: Parameters, record: Record, pool: Executor) -> None:
        self._arrays, self._skeleton = pack((parameters.tree, record))
        self._free, self._pool = parameters.free, pool
        each = sum(array.nbytes for array in jax.tree.leaves(record)) // len(record.actions)
        self._chunk = int(np.clip(_CHUNK_BYTES // each, 1, _CHUNK))

    def each(self, values: np.ndarray, subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood of `subjects[i]` at `values[i]`, and its gradient."""

        def chunk(first: int) -> tuple[np.ndarray, np.ndarray]:
            rows = np.minimum(first + np.arange(self._chunk), len(subjects) - 1)
            with jax.enable_x64(True):
                return jax.device_get(_scores(self._skeleton, self._free, self._arrays, values[rows], subjects[rows]))

        # The first chunk compiles, if any must, before the threads share out the rest.
        parts = [chunk(0), *self._pool.map(chunk, range(self._chunk, len(subjects), self._chunk))]
        totals, slopes = (np.concatenate(part)[: len(subjects)] for part in zip(*parts, strict=True))
        return totals, slopes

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


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scores(
    skeleton: Skeleton, free: tuple[Parameter, ...], arrays: list[Array], values: Array, subjects: Array
) -> tuple[Array, Array]:
    model, record = skeleton.unpack(arrays)

    def one(values: Array, subject: Array) -> Array:
        filled: tuple[Learner, Array | None] = Parameters(model, free, np.empty(0)).fill(values)
        own = jax.tree.map(lambda array: array[subject], record)
        return Replay(filled[0], own, filled[1]).run()[0]

    return jax.vmap(jax.value_and_grad(one))(values, subjects)
