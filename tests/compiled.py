"""Maps a function of one run over a batch through the compiler alone."""

import jax
import numpy as np

from jaxlearn.compiler import machine
from jaxlearn.compiler.kernel import Kernel
from jaxlearn.compiler.program import Program


def build(function, *arrays, shared=(), lanes=None, processor=None):
    """Returns the kernel, the arrays as JAX would see them, the number of runs, and the structure of the results."""
    arrays = [np.asarray(array, jax.dtypes.canonicalize_dtype(np.asarray(array).dtype)) for array in arrays]
    batched = [index not in shared for index in range(len(arrays))]
    one = [jax.ShapeDtypeStruct(array.shape[flag:], array.dtype) for array, flag in zip(arrays, batched, strict=True)]
    closed, results = jax.make_jaxpr(lambda *own: function(*own), return_shape=True)(*one)
    processor = processor or machine.host()
    kernel = Kernel(Program(closed), [(flag,) for flag in batched], 1, lanes or processor.vector_bytes // 4, processor)
    return kernel, arrays, len(arrays[batched.index(True)]), jax.tree.structure(results)


def compiled(function, *arrays, **options):
    """As `jax.vmap(function)(*arrays)`. Arguments numbered in `shared` have no batch axis; `lanes=1` is run by run."""
    kernel, arrays, runs, structure = build(function, *arrays, **options)
    return structure.unflatten(kernel.run(arrays, (runs,), threads=2))
