"""A run or its history as an xarray dataset and a pandas table."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

_FIELDS = ["strategy", "average", "payoff", "regret"]
RESERVED = (*_FIELDS, "ok", "round", "time", "member", "player", "action", "player_name", "action_name", "num_actions")


def to_dataset(statistics: Any, timed: bool, batch: Sequence[str] | None = None, ok: Any = None) -> xr.Dataset:
    """Labels the arrays of a `Run` or `History`. A player with fewer actions than others is padded with NaN."""
    players, actions, members = statistics.names
    like = ["member"] * (members is not None)
    rank = statistics.payoff[0].ndim - timed - len(like)
    leading = list(batch) if batch is not None else ["run"] if rank == 1 else [f"batch_{axis}" for axis in range(rank)]
    rounds, clock = np.asarray(statistics.round), "time" if statistics.continuous else "round"
    # `vmap` and `scan` stack the round too, and it then leads with some of the batch axes.
    round_axes = leading[: rounds.ndim - timed] + ["entry"] * timed
    leading += ["entry"] * timed

    most = max(map(len, actions))
    variables: dict[str, Any] = {}
    for field in ("strategy", "average"):
        variables[field] = ([*leading, *like, "player", "action"], _padded(getattr(statistics, field), most))
    for field in ("payoff", "regret"):
        variables[field] = ([*leading, *like, "player"], np.stack(getattr(statistics, field), -1))
    if (ok := getattr(statistics, "ok", ok)) is not None:
        variables["ok"] = (leading[:rank], np.asarray(ok))
    for path, array in jax.tree.leaves_with_path({"measures": statistics.measures}):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        own = [f"{name}.axis_{axis}" for axis in range(array.ndim - len(leading))]
        variables[name] = ([*leading, *own], np.asarray(array))

    coordinates = {
        "player": np.arange(len(players)),
        "action": np.arange(most),
        "player_name": ("player", list(players)),
        "action_name": (["player", "action"], [[*own, *[""] * (most - len(own))] for own in actions]),
        "num_actions": ("player", list(map(len, actions))),
        clock: (round_axes, rounds),
    }
    dataset = xr.Dataset(variables, coordinates)
    return dataset.swap_dims(entry=clock) if round_axes == ["entry"] else dataset


def to_table(dataset: xr.Dataset) -> pd.DataFrame:
    """Flattens the four fields of such a dataset, without the padding."""
    table = dataset[_FIELDS].to_dataframe(dim_order=list(dataset["strategy"].dims)).reset_index()
    clock = "time" if "time" in dataset.coords else "round"
    labels = [axis for axis in dataset["strategy"].dims if axis not in (clock, "player", "action")]
    columns = [*labels, clock, "player", "player_name", "action", "action_name", *_FIELDS]
    return table.loc[table["action"] < table["num_actions"], columns].reset_index(drop=True)


def _padded(arrays: Sequence[Any], length: int) -> np.ndarray:
    padded = np.full((*arrays[0].shape[:-1], len(arrays), length), np.nan, arrays[0].dtype)
    for player, array in enumerate(arrays):
        padded[..., player, : array.shape[-1]] = array
    return padded
