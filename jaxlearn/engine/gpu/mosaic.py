"""All that is particular to Pallas's Mosaic GPU back end, whose interface is not stable."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jaxtyping import Array, Int

# The threads of a warpgroup.
WIDTH = 128
OLDEST_CARD = 9.0

# Takes two bounds, each array's rows as vectors, and a function that gives a vector the one layout that a loop can
# carry. It returns the rows of the results.
Body = Callable[[Sequence[Array], list[list[Array]], Callable[[Array], Array]], list[list[Array]]]


def launch(body: Body, bounds: Int[Array, "2"], arrays: Sequence[Array], results: Sequence[Any]) -> list[Array]:
    """Runs `body` as one kernel, on `WIDTH` columns at a time of arrays of shape `(rows, runs)`."""
    from jax.experimental import pallas
    from jax.experimental.pallas import mosaic_gpu

    layout = mosaic_gpu.Layout.WG_STRIDED((WIDTH,), vec_size=1)

    def kernel(limits: Any, *references: Any) -> None:
        given, written = references[: len(arrays)], references[len(arrays) :]
        columns = pallas.ds(lax.axis_index("block") * WIDTH, WIDTH)
        rows = [[own[row, columns] for row in range(own.shape[0])] for own in given]
        found = body((limits[0], limits[1]), rows, lambda vector: mosaic_gpu.layout_cast(vector, layout))
        for reference, vectors in zip(written, found, strict=True):
            for row, vector in enumerate(vectors):
                reference[row, columns] = vector

    shapes = [jax.ShapeDtypeStruct(own.shape, own.dtype) for own in results]
    return list(
        mosaic_gpu.kernel(kernel, out_type=shapes, grid=(arrays[0].shape[1] // WIDTH,), grid_names=("block",))(
            bounds, *arrays
        )
    )
