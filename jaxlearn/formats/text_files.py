"""Reads text files, and writes files whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


def read_text(path: Path) -> str:
    """Returns the text of a UTF-8 file."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: the text is not UTF-8; save the file with that encoding") from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block ends well.

    Entering the block raises if `path` cannot be written, so long work can go inside it.
    """
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(0, "it is not a file that can be replaced", str(path))
    try:
        folder = tempfile.TemporaryDirectory(dir=target.parent, prefix=".jaxlearn-")
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    with folder:
        draft = Path(folder.name) / target.name
        yield draft
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
