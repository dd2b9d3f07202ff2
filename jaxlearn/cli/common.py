"""What the commands share: their errors, their help and their output."""

import contextlib
import json
import math
import os
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from jaxlearn.formats.text_files import replacing

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Learners = Annotated[list[str], typer.Option(help="A learner, spelled as in Python: one for all, or one per player.")]
Starts = Annotated[list[str] | None, typer.Option(help="A first strategy, such as 0.9,0.1: one per player.")]
Measures = Annotated[list[str] | None, typer.Option(help="A measure, such as 'NashGap(average=True)'.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, . or , where the numbers could have either.")]

_SEEDING = {"play": ": pass --seed or --runs", "flow": ": pass --seed or --runs", "sweep": ": pass --seeds"}


class Command(TyperCommand):
    """Turns bad input into one line on standard error, and ends its help with what can be spelled."""

    def invoke(self, ctx: Any) -> Any:
        try:
            with warnings.catch_warnings():
                # What a fit or a sweep warns of is in its table.
                warnings.simplefilter("ignore", RuntimeWarning)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (OSError, TypeError, ValueError, FloatingPointError) as error:
            from jaxlearn.reports.text import printable

            message = (
                f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.strerror else str(error)
            )
            if "jax.random.key" in message:
                message = "this learner needs random draws" + _SEEDING.get(self.name or "", "")
            typer.echo(f"Error: {printable(message, longest=500)}", err=True)
            raise typer.Exit(1) from None

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from jaxlearn.cli.catalog import describe

        self.epilog = describe()
        super().format_epilog(ctx, formatter)


def output_file(path: Path | None, *inputs: Path | None) -> contextlib.AbstractContextManager[Path | None]:
    """Gives a draft of the output, if there is to be one."""
    require_not_an_input(path, *inputs)
    return contextlib.nullcontext() if path is None else replacing(path)


def require_not_an_input(path: Path | None, *inputs: Path | str | None) -> None:
    """An input may be a spelled game, which is no file and may be too long to name one."""
    files = [own for own in inputs if own is not None and os.path.exists(own)]
    if path is not None and path.exists() and any(map(path.samefile, files)):
        raise ValueError(f"{path} is an input: choose another file for the output")


def split_names(given: list[str] | None) -> list[str]:
    """The names in an option that may be repeated, or hold several between commas."""
    return [name.strip() for names in given or [] for name in names.split(",") if name.strip()]


def echo_json(result: Any) -> None:
    """Prints JSON, with `null` for a number that is not finite."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, dict):
            return {str(key): plain(own) for key, own in value.items()}
        if isinstance(value, list | tuple):
            return [plain(own) for own in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    typer.echo(json.dumps(plain(result), indent=2))
