"""Refuses work that cannot fit in memory, before any of it is done."""

import math
from collections.abc import Iterable
from typing import Any

import psutil

# Below this, asking the system about its memory would cost more than it could save.
SURELY_FITS = 2**26


def check_fits(size: int, what: str, advice: str) -> None:
    """Raises unless there is room for `size` bytes, and for the copy that hands them over."""
    if size < SURELY_FITS:
        return
    free = psutil.virtual_memory().available
    if 2 * size > free:
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, and there is room for {free / 2e9:,.1f} GB: {advice}"
        )


def count_bytes(arrays: Iterable[Any]) -> int:
    """The size of arrays, or of their descriptions."""
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)


def device_bytes(device: Any) -> int | None:
    """The memory that an accelerator may use. It is the same on every host, as what is free would not be."""
    return (device.memory_stats() or {}).get("bytes_limit")
