"""Saves a sweep's results, with what made them."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from jaxlearn.core.values import require
from jaxlearn.formats.spreadsheet import write_csv
from jaxlearn.formats.text_files import replacing

_ROWS_AT_ONCE = 2**16


def save_sweep(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Writes the results of `sweep` as NetCDF (`.nc`), `.parquet` or `.csv`, whole or not at all.

    The two tables have a row for each run and recorded round. The dataset's attributes are in a Parquet file's
    metadata, which pandas reads as `attrs`, and as JSON in the first cell of a CSV file's last column, `provenance`.
    """
    require(dataset, xr.Dataset, "dataset", "the result of jl.sweep")
    with saving(path) as write:
        write(dataset)


@contextlib.contextmanager
def saving(path: str | os.PathLike[str]) -> Iterator[Callable[[xr.Dataset], None]]:
    """Checks the path, and gives the function that writes to it."""
    writers = {".nc": _write_netcdf, ".parquet": _write_parquet, ".csv": _write_csv}
    if (write := writers.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"{path}: the name of a sweep's file must end in {', '.join(writers)}")
    with replacing(path) as draft:
        yield lambda dataset: write(dataset, draft)


def _write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    dataset.to_netcdf(path, engine="h5netcdf")


def _write_parquet(dataset: xr.Dataset, path: Path) -> None:
    table = _table(dataset)
    table.attrs = json.loads(_attributes(dataset))
    table.to_parquet(path, index=False, row_group_size=_ROWS_AT_ONCE)


def _write_csv(dataset: xr.Dataset, path: Path) -> None:
    table = _table(dataset)
    table["provenance"] = pd.Categorical.from_codes(
        np.minimum(np.arange(len(table)), 1), pd.Index([_attributes(dataset), ""])
    )
    write_csv(table, path)


def _attributes(dataset: xr.Dataset) -> str:
    return json.dumps(dataset.attrs, default=lambda value: value.tolist())


def _table(dataset: xr.Dataset) -> pd.DataFrame:
    """A column for each axis of the runs, and for each number that a run gives, such as `average[row, stag]`."""
    own = {dim for dim in dataset.dims if dim in ("player", "action") or ".axis_" in str(dim)}
    runs = {dim: size for dim, size in dataset.sizes.items() if dim not in own}

    def column(variable: xr.DataArray) -> np.ndarray:
        return variable.variable.set_dims(runs).transpose(*runs).values.ravel()

    columns = {str(dim): column(dataset[dim]) for dim in runs}
    for name, variable in dataset.data_vars.items():
        dims = [dim for dim in variable.dims if dim in own]
        for place in itertools.product(*(range(variable.sizes[dim]) for dim in dims)):
            part = variable.isel(dict(zip(dims, place, strict=True)))
            if "action" in dims and "num_actions" in part.coords and part["action"] >= part["num_actions"]:
                continue
            named = [str(part[f"{dim}_name"].item()) if f"{dim}_name" in part.coords else "" for dim in dims]
            title = (
                f"{name}[{', '.join(label or str(i) for label, i in zip(named, place, strict=True))}]"
                if dims
                else str(name)
            )
            # Names may repeat, and numbers cannot.
            columns[f"{title} {list(place)}" if title in columns else title] = column(part)
    return pd.DataFrame(columns, copy=False)
