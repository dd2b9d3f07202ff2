"""Takes pandas labels off the arguments of `aggregate`, and puts them on its results."""

from typing import Any

import numpy as np
import pandas as pd

from jaxlearn.formats.table import Table


def unlabeled(forecasts: pd.DataFrame, targets: Any, earlier_weights: Any) -> tuple[pd.DataFrame, np.ndarray, Any]:
    """Returns the forecasts with their columns in any earlier call's order, their numbers, and the aligned targets."""
    if isinstance(earlier_weights, pd.Series):
        if sorted(map(str, forecasts.columns)) != sorted(map(str, earlier_weights.index)):
            raise ValueError(
                f"resume= has the forecasters {list(earlier_weights.index)}, "
                f"but forecasts has {list(forecasts.columns)}"
            )
        forecasts = forecasts.loc[:, earlier_weights.index]
    index = forecasts.index
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) and not (index.is_monotonic_increasing and index.is_unique):
        later = next(i for i in range(1, len(index)) if not index[i] > index[i - 1])  # pyright: ignore
        raise ValueError(
            f"the forecasts must be in order of time, but {index[later]} follows {index[later - 1]}: sort them"
        )
    if isinstance(targets, pd.DataFrame):
        if targets.shape[1] != 1:
            raise ValueError(f"targets must be one column, got {targets.shape[1]}")
        targets = targets.iloc[:, 0]
    if isinstance(targets, pd.Series):
        targets = Table(_aligned(targets, index).to_frame("the target"), "targets").numbers(["the target"], gaps=True)[
            :, 0
        ]
    return forecasts, Table(forecasts, "forecasts").numbers(list(forecasts.columns), gaps=True), targets


def labeled(result: Any, forecasts: pd.DataFrame) -> dict[str, Any]:
    """The result's arrays, as pandas objects."""
    if result.predictions.ndim > 1:
        raise ValueError("a DataFrame of forecasts is one series, with one learner and loss: for a batch, pass arrays")
    return {
        "predictions": pd.Series(np.array(result.predictions), forecasts.index, name="prediction"),
        "weights": pd.DataFrame(np.array(result.weights), forecasts.index, forecasts.columns),
        "losses": pd.Series(np.array(result.losses), forecasts.index, name="loss"),
        "next_weights": pd.Series(np.array(result.next_weights), forecasts.columns, name="weight"),
    }


def _aligned(targets: pd.Series, index: pd.Index) -> pd.Series:
    if targets.index.equals(index):
        return targets
    if not (targets.index.is_unique and index.is_unique):
        raise ValueError(
            "the forecasts and the targets have different indexes with repeated labels, so they cannot be aligned"
        )
    for name, own, other in (("forecast", index, targets.index), ("target", targets.index, index)):
        if len(alone := own.difference(other, sort=False)):
            raise ValueError(
                f"row {alone[0]} has only a {name}: give both the same index, with NaN for what is missing"
            )
    return targets.reindex(index)
