"""Starts the command."""

import contextlib
import os

import platformdirs

from jaxlearn.cli.main import app


def main() -> None:
    """Runs the command with JAX's cache of compilations, which a library must not turn on for its caller."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = platformdirs.user_cache_path("jaxlearn")
        # With no home to write to, every command compiles.
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    app(prog_name="jaxlearn")


if __name__ == "__main__":
    main()
