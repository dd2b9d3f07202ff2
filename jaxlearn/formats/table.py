"""A table with named columns, from a CSV file or a DataFrame, whose errors name the row."""

import difflib
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxlearn.core.values import require_choice
from jaxlearn.formats.spreadsheet import Rows, is_missing, looks_numeric, parse_numbers, read_cells
from jaxlearn.formats.text_files import read_text

_HEADER_WITHIN = 100


class Table(NamedTuple):
    """`cells` is indexed by the rows' names: in a file, their numbers as a spreadsheet shows them."""

    cells: pd.DataFrame
    source: str
    decimal: str | None = None
    delimiter: str = ","

    @staticmethod
    def of(table: Any, wanted: Sequence[str] = (), decimal: str | None = None) -> "Table":
        """Reads a DataFrame or a path. A file's header is the row with most of `wanted`, or that above its numbers."""
        if decimal is not None:
            require_choice(decimal, (".", ","), "decimal")
        if isinstance(table, pd.DataFrame):
            named = [name for name in table.index.names if name is not None and name not in table.columns]
            cells = table.assign(**{str(name): table.index.get_level_values(name) for name in named})
            # Labels that repeat, as after a concatenation, could not name a row.
            found = Table(cells if table.index.is_unique else cells.reset_index(drop=True), "the table", decimal)
        elif isinstance(table, str | os.PathLike):
            found = _read(Path(table), wanted, decimal)
        else:
            raise TypeError(
                f"the table must be a pandas DataFrame or the path of a CSV file, got {type(table).__name__}"
            )
        if found.cells.empty:
            raise ValueError(f"{found.source} has no rows of data")
        return found

    def error(self, position: Any, message: str) -> ValueError:
        """The error to raise about the row at `position`."""
        return ValueError(f"{self.source}, {self.row(position)}: {message}")

    def row(self, position: Any) -> str:
        return f"row {self.cells.index[int(position)]}"

    def find(self, name: Any) -> int:
        """The position of a column. Letter case and the spaces in its name count only if they tell columns apart."""
        names = list(self.cells.columns)
        places = [i for i, own in enumerate(names) if own == name]
        places = places or [i for i, own in enumerate(names) if _plain(own) == _plain(name)]
        if len(places) > 1:
            raise ValueError(f"{self.source} has {len(places)} columns named {name!r}: rename all but one")
        if not places:
            close = difflib.get_close_matches(str(name), list(map(str, names)), 1)
            hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(map(repr, names[:30]))}"
            raise ValueError(f"{self.source} has no column {name!r}: {hint}")
        return places[0]

    def column(self, name: Any) -> pd.Series:
        return self.cells.iloc[:, self.find(name)]

    def labels(self, name: Any) -> np.ndarray:
        """A column of names with no gaps. Spellings of one name, such as `07` and `7.0`, all become the same."""
        column = self.column(name)
        self.require(column.notna().to_numpy() & (column != "").to_numpy(bool, na_value=False), f"{name} is empty")
        return as_labels(column)

    def numbers(self, names: Sequence[Any], gaps: bool = False) -> np.ndarray:
        """Columns of numbers, of shape `(rows, len(names))`. With `gaps`, a missing one is NaN."""
        columns = [self.column(name) for name in names]
        typed = [pd.api.types.is_numeric_dtype(column) for column in columns]
        numbers, text = np.empty((len(self.cells), len(names))), np.flatnonzero(np.logical_not(typed))
        for index in np.flatnonzero(typed):
            numbers[:, index] = columns[index].to_numpy(float, na_value=np.nan)
        if len(text):
            cells = np.stack(
                [columns[i].astype(object).where(columns[i].notna(), "").map(str) for i in text], 1
            ).ravel()

            def fail(position: int, problem: str) -> ValueError:
                row, index = divmod(position, len(text))
                return self.error(row, f"{names[text[index]]} is {cells[position]!r:.40}, which {problem}")

            numbers[:, text] = parse_numbers(cells, self.decimal, self.delimiter, fail).reshape(-1, len(text))  # pyright: ignore[reportArgumentType]
        for name, column in zip(names, numbers.T, strict=True):
            self.require(~np.isinf(column), f"{name} is infinite")
            self.require(gaps | ~np.isnan(column), f"{name} is missing")
        return numbers

    def missing(self, name: Any) -> np.ndarray:
        return is_missing(self.column(name))

    def require(self, holds: np.ndarray, complaint: str) -> None:
        """Raises about the first row for which `holds` is false."""
        if not holds.all():
            raise self.error(np.argmin(holds), complaint)


def label_key(label: Any) -> int | str:
    """What the spellings of a label have in common: its whole number, or its text in lower case."""
    text = " ".join(unicodedata.normalize("NFC", str(label)).split())
    whole = re.fullmatch(r"([+-]?[0-9]{1,30})(?:[.,]0{0,2})?", text)
    return int(whole[1]) if whole else text.casefold()


def as_labels(column: Any) -> np.ndarray:
    """Gives each label as a whole number, or else in the spelling that it first has."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    keys, first = [label_key(label) for label in distinct], {}
    spelled = [
        first.setdefault(key, key if isinstance(key, int) else str(own).strip())
        for key, own in zip(keys, distinct, strict=True)
    ]
    return np.array(spelled, object)[codes]


def _plain(name: Any) -> str:
    return re.sub(r"[\s_]+", " ", str(name)).strip().casefold()


def _read(path: Path, wanted: Sequence[str], decimal: str | None) -> Table:
    text = read_text(path)
    try:
        rows, delimiter = read_cells(text)
        top = _header(dict(list(rows.items())[:_HEADER_WITHIN]), wanted)
        body = {number: cells for number, cells in rows.items() if number > top}
        header = rows[top][: max(index for index, name in enumerate(rows[top]) if name) + 1]
        for number, cells in body.items():
            if len(cells) < len(header) or any(cells[len(header) :]):
                raise ValueError(
                    f"row {number}: it has {len(cells)} cells, but the header, row {top}, has {len(header)}"
                )
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from None
    cells = pd.DataFrame([cells[: len(header)] for cells in body.values()], list(body), header, dtype=object)  # pyright: ignore[reportArgumentType]
    return Table(cells, str(path), decimal, delimiter)


def _header(rows: Rows, wanted: Sequence[str]) -> int:
    """The number of the row that names the columns, which may have titles above it."""
    named = {number: len({*map(_plain, cells)} & {*map(_plain, wanted)}) for number, cells in rows.items()}
    if any(named.values()):
        return max(named, key=lambda number: (named[number], sum(map(bool, rows[number]))))
    filled = {}
    for number, cells in rows.items():
        if 2 * sum(map(looks_numeric, cells)) >= sum(map(bool, cells)):
            break
        filled[number] = sum(map(bool, cells))
    if not filled:
        raise ValueError(f"row {next(iter(rows))}: it holds numbers, where a header should name the columns")
    return max(filled, key=filled.__getitem__) if max(filled.values()) > 1 else max(filled)
