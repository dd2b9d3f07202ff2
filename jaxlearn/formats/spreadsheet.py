"""CSV files as spreadsheets save them: their cells, their numbers, and text that must stay text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import clevercsv
import numpy as np
import pandas as pd

# Tuples, unlike lists, cost the garbage collector nothing after its first look.
Rows = dict[int, tuple[str, ...]]

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 100, 50_000
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", ".")
_SPACES = "[ '\u00a0\u202f]"
# A spreadsheet would take these for the start of a formula, or of an escape.
_FORMULA = re.compile(r"'*\s*[=+\-@]|[\t\r]")


def read_cells(text: str) -> tuple[Rows, str]:
    """Returns the trimmed cells of each row that has any, by the row's number from 1, and the delimiter."""
    if "\0" in text:
        raise ValueError(
            f"line {text.count(chr(10), 0, text.index(chr(0))) + 1}: it holds a NUL byte, which is not text"
        )
    sample = "\n".join(line for line in text[:_SNIFFED_CHARACTERS].split("\n")[:_SNIFFED_LINES] if line.strip())
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=[",", ";", "\t", "|"]) if sample else None
    delimiter = (dialect and dialect.delimiter) or ","
    reader, rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True), {}
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            if any(trimmed := tuple(map(str.strip, cells))):
                rows[number] = trimmed
    except csv.Error as error:
        raise ValueError(f"row {number + 1}: a quoted cell is not closed properly ({error})") from None
    if not rows:
        raise ValueError("row 1: the file is empty")
    return rows, delimiter


def is_missing(cells: pd.Series) -> np.ndarray:
    """Which cells are empty, or say that they are."""
    codes, distinct = pd.factorize(cells)
    return np.array([str(cell).strip().lower() in _MISSING for cell in distinct] + [True])[codes]


def parse_numbers(
    cells: Sequence[str], decimal: str | None, delimiter: str, fail: Callable[[int, str], Exception]
) -> np.ndarray:
    """Reads numbers that share a style, with NaN for a missing one. `fail` makes the error for a cell's position."""
    codes, distinct = pd.factorize(np.asarray(cells, object))
    text = pd.Series(distinct, dtype=object).str.replace("\u2212", "-")
    numbers = np.asarray(pd.to_numeric(text, errors="coerce"), float)
    plain = np.isfinite(numbers) | (missing := is_missing(text))

    def first(flags: Any) -> int:
        return int(np.argmax(np.asarray(flags)[codes]))

    if not (plain.all() and (decimal == "." or (decimal is None and delimiter == ","))):
        fits = {mark: text.str.fullmatch(_number_pattern(mark)).to_numpy(bool) | missing for mark in ".,"}
        if decimal is None:
            decimal = "," if fits[","].sum() > fits["."].sum() else "."
            unclear = text.str.contains("," if delimiter in ",\t|" else "[.,]").to_numpy(bool) & ~missing
            if (fits["."] == fits[","]).all() and (unclear := unclear & fits["."]).any():
                raise fail(first(unclear), "may have decimals or thousands: say which mark is the decimal one")
        if not fits[decimal].all():
            style = f" with the decimal mark {decimal!r}" * bool((fits["."] | fits[","])[codes[first(~fits[decimal])]])
            raise fail(first(~fits[decimal]), f"is not a number{style}")
        text = text.str.replace(f"{_SPACES}|[{'.,'.replace(decimal, '')}]", "", regex=True).str.replace(",", ".")
    # Python's own conversion rounds correctly, and pandas's does not.
    numbers = np.where(missing, "nan", text.to_numpy(object)).astype(float)
    if np.isinf(numbers).any():
        raise fail(first(np.isinf(numbers)), "is too large")
    return numbers[codes]


def looks_numeric(cell: str) -> bool:
    """Whether a cell is a number in either style."""
    return any(re.fullmatch(_number_pattern(mark), cell.replace("\u2212", "-")) for mark in ".,")


def as_text(label: Any) -> Any:
    """Puts an apostrophe before a string that a spreadsheet would evaluate. `from_text` undoes it."""
    return f"'{label}" if isinstance(label, str) and _FORMULA.match(label) else label


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def write_csv(table: pd.DataFrame, path: Any) -> None:
    """Writes the columns of `table`, with every label kept as text."""
    safe = table.rename(columns=as_text)
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, table.iloc[:, position].map(as_text))  # pyright: ignore[reportArgumentType]
    safe.to_csv(path, index=False, encoding="utf-8", lineterminator="\n")


def _number_pattern(decimal: str) -> str:
    group = f"(?:{_SPACES}|[{'.,'.replace(decimal, '')}])"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    return f"[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
