"""Reads forecasts and their targets from CSV files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlearn.formats.spreadsheet import looks_numeric
from jaxlearn.formats.table import Table


def read_series(
    path: Path,
    targets_path: Path | None,
    target: str | None,
    forecasts: Sequence[str],
    time: str | None,
    decimal: str | None,
) -> tuple[pd.DataFrame, pd.Series]:
    """Returns the forecasts and the targets, indexed and sorted by `time`, or else numbered in the file's order."""
    if targets_path is None and target is None:
        raise ValueError("name the column of targets with --target, or give their file after that of the forecasts")
    table = Table.of(path, [name for name in (*forecasts, time, None if targets_path else target) if name], decimal)
    source = (
        table if targets_path is None else Table.of(targets_path, [name for name in (time, target) if name], decimal)
    )
    if target is None:
        if len(candidates := _other_columns(source, time)) != 1:
            raise ValueError(
                f"{source.source} has {len(candidates)} columns that could be the targets: name one with --target"
            )
        target = candidates[0]
    names = list(forecasts) or _other_columns(table, time, target if source is table else None)
    if not names:
        raise ValueError(f"{path} has no column of forecasts")
    if source is table and table.find(target) in map(table.find, names):
        raise ValueError(f"{target} is the target, so it cannot also be a forecast")
    if time is None and len(table.cells) != len(source.cells):
        raise ValueError(f"{path} has {len(table.cells):,} rows of data, but {source.source} has {len(source.cells):,}")
    if not forecasts:
        _check_no_clock(table, names)

    if source is table:
        numbers = table.numbers([*names, target], gaps=True)
        given, actual = numbers[:, :-1], numbers[:, -1]
    else:
        given, actual = table.numbers(names, gaps=True), source.numbers([target], gaps=True)[:, 0]
    frame = pd.DataFrame(given, _clock(table, time), pd.Index(names)).sort_index()
    return frame, pd.Series(actual, _clock(source, time)).sort_index()


def _other_columns(table: Table, *taken: str | None) -> list[str]:
    """A first column with no name is the row numbers that R and pandas write."""
    skipped = {table.find(name) for name in taken if name is not None} | (
        {0} if table.cells.columns[0] == "" else set()
    )
    for position, name in enumerate(table.cells.columns):
        if position not in skipped and name == "" and any(table.cells.iloc[:, position]):
            raise ValueError(f"{table.source}: column {position + 1} has no name")
    return [name for position, name in enumerate(table.cells.columns) if position not in skipped and name != ""]


def _check_no_clock(table: Table, names: Sequence[str]) -> None:
    for name in names:
        cells = table.column(name)
        counts = (
            len(cells) > 2
            and cells.str.fullmatch(r"[0-9]{1,18}").all()
            and (np.diff(np.sort(cells.astype(int))) == 1).all()
        )
        if counts or not (table.missing(name).all() or any(map(looks_numeric, cells))):
            raise ValueError(
                f"{table.source}: the column {name!r} does not look like forecasts. Give it as --time, "
                "or list the forecasters with --forecasts"
            )


def _clock(table: Table, time: str | None) -> pd.Index:
    if time is None:
        return pd.RangeIndex(1, len(table.cells) + 1, name="round")
    cells = table.column(time)
    if looks_numeric(cells.iloc[0]):
        numbers = table.numbers([time])[:, 0]
        index = pd.Index(numbers.astype(int) if (numbers % 1 == 0).all() and abs(numbers).max() < 2**53 else numbers)
    else:
        index = pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)).tz_localize(None)
        if index.hasnans:
            row = np.argmax(index.isna())
            raise table.error(
                row, f"{time} is {cells.iloc[row]!r:.40}, which is neither a number nor a date such as 2024-01-31"
            )
    if not index.is_unique:
        row = np.argmax(index.duplicated())
        raise table.error(row, f"{time} {cells.iloc[row]} is already in {table.row(np.argmax(index == index[row]))}")
    return index.rename(time)
