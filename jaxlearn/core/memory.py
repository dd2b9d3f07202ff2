"""Refuses work that cannot fit in memory, before any of it is done."""

import jax
import numpy as np
import psutil

# Below this, asking the system about its memory would cost more than it could save.
_SURELY_FITS = 2**26


def check_fits(size: int, what: str, advice: str) -> None:
    """Raises unless there is room for `size` bytes, and for the copy that hands them over."""
    if size < _SURELY_FITS:
        return
    device = jax.local_devices()[0].memory_stats() or {}
    free = min(psutil.virtual_memory().available, device.get("bytes_limit", np.inf))
    if 2 * size > free:
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, and there is room for {free / 2e9:,.1f} GB: {advice}"
        )
