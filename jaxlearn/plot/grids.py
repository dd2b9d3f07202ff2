"""Figures of sweeps."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from jaxlearn.core.values import require
from jaxlearn.plot import style


def heatmap(
    values: xr.DataArray,
    x: str | None = None,
    y: str | None = None,
    *,
    label: str | None = None,
    ax: Axes | None = None,
    **mesh: Any,
) -> Axes:
    """One variable of a sweep over two of its axes, by default the first two, as a mean over all the others.

    An axis whose values grow by a constant factor is logarithmic. `mesh` is passed to `Axes.pcolormesh`.
    """
    require(values, xr.DataArray, "values", "one variable of a sweep, such as results['regret']")
    spare = iter([dim for dim in values.dims if dim not in (x, y)])
    dims = [x or next(spare, None), y or next(spare, None)]
    if len({*dims} & {*values.dims}) < 2:
        raise ValueError(
            f"x and y must be two of the axes {', '.join(map(str, values.dims))}, got {dims[0]} and {dims[1]}"
        )
    ax, edges = style.prepared(ax, (5.2, 4)), []
    means = values.astype(float).mean([dim for dim in values.dims if dim not in dims], skipna=False)
    means = means.sortby([dim for dim in dims if means[dim].dtype.kind in "iuf"]).transpose(*dims[::-1])
    for dim, axis, set_scale in zip(dims, (ax.xaxis, ax.yaxis), (ax.set_xscale, ax.set_yscale), strict=True):
        centers = means[dim].values
        if centers.dtype.kind not in "iuf" or len(centers) == 1:
            edges.append(np.arange(len(centers) + 1) - 0.5)
            axis.set_ticks(range(len(centers)), list(map(style.literal, centers)))
        elif centers[0] > 0 and _unevenness(np.log(centers)) < _unevenness(centers) / 2 - 1e-6:
            edges.append(np.exp(_edges(np.log(centers))))
            set_scale("log")
        else:
            edges.append(_edges(centers))
        axis.set_label_text(style.literal(dim))
    drawn = ax.pcolormesh(*edges, means.values, **{"cmap": "viridis", "rasterized": True} | mesh)
    bar = ax.figure.colorbar(drawn, ax=ax, label=style.literal(label or values.name or ""))
    bar.outline.set_visible(False)  # pyright: ignore[reportCallIssue]
    return ax


def _edges(centers: np.ndarray) -> np.ndarray:
    padded = np.pad(centers.astype(float), 1, "reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


def _unevenness(values: np.ndarray) -> float:
    return float(np.std(np.diff(values)) / np.mean(np.diff(values)))
