"""`jaxlearn sweep`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxlearn as jl
from jaxlearn.cli.common import AsJson, Learners, Measures, Starts, echo_json, require_not_an_input
from jaxlearn.cli.spelling import build, literal

_MOST_VALUES = 1_000_000
_MOST_ROWS = 40


def sweep(
    games: Annotated[list[str], typer.Argument(metavar="GAME...", help="Game files, named games or a generator.")],
    learner: Learners,
    over: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUES",
            help="An axis: a field of the learners or an argument of the game, with values such as 0.1,0.2 or "
            "linspace(0,1,11) or geomspace(0.01,1,9).",
        ),
    ] = None,
    rounds: Annotated[int | None, typer.Option(help="How many rounds to play.")] = None,
    duration: Annotated[float | None, typer.Option(help="How long to flow, in place of --rounds.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Draw actions, with the seeds from 0 to this less 1.")] = None,
    game_seed: Annotated[int, typer.Option(help="The seed of a generator's games.")] = 0,
    start: Starts = None,
    measure: Measures = None,
    record: Annotated[float | None, typer.Option(help="Keep every so many rounds, or units of time.")] = None,
    output: Annotated[Path | None, typer.Option(help="Write every run to this .nc, .parquet or .csv file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play every combination of games, hyperparameters and seeds, and print the means at each point.

    \b
    jaxlearn sweep 'random((3, 3), batch=100)' --learner 'Hedge(0.1)' \\
        --over 'rate=geomspace(0.01, 1, 5)' --rounds 1000 --output rates.nc
    """
    from jaxlearn.cli import catalog
    from jaxlearn.reports.text import printable
    from jaxlearn.sweeps.files import saving

    if (rounds is None) == (duration is None):
        raise ValueError("give either --rounds or --duration")
    require_not_an_input(output, *games)
    axes = dict(map(_axis, over or []))
    if len(axes) < len(over or []) or len(set(games)) < len(games):
        raise ValueError("each axis and each game must be given once")
    environment = (
        catalog.game_along(games[0], list(axes), game_seed)
        if len(games) == 1
        else {own: catalog.game(own, game_seed) for own in games}
    )
    starts = catalog.starts(start)
    with contextlib.nullcontext() if output is None else saving(output) as write:
        results = jl.sweep(
            environment, catalog.learners(learner), rounds, duration=duration, over=axes, seeds=seeds, start=starts,
            measures=catalog.measures(measure), record=record,
        )  # fmt: skip
        results.attrs |= {"games": json.dumps(games), "game_seed": game_seed}
        if write is not None:
            write(results)

    means, failed = _means(results, [*axes, *["game"] * (len(games) > 1)]), int((~results["ok"]).sum())
    if as_json:
        echo_json({**results.attrs, "runs": results["ok"].size, "failed": failed, "means": means.to_dict("records")})
        return
    shown = means.map(lambda cell: printable(cell) if isinstance(cell, str) else cell).rename(columns=printable)
    typer.echo(f"Means of {results['ok'].size:,} runs, over the players too" + f"; {failed:,} failed" * bool(failed))
    typer.echo(shown.to_string(index=False, float_format="{:.4g}".format, max_rows=_MOST_ROWS))


def _axis(spelled: str) -> tuple[str, Any]:
    import numpy as np

    from jaxlearn.core.values import as_count

    def spaced(space: Any) -> Any:
        def values(first: float, last: float, count: int) -> Any:
            if as_count(count, "an axis's count", least=1) > _MOST_VALUES:
                raise ValueError(f"an axis has at most {_MOST_VALUES:,} values, got {count:,}")
            return space(first, last, int(count))

        return values

    name, _, values = (part.strip() for part in spelled.partition("="))
    if not (name and values):
        raise ValueError(f"--over takes NAME=VALUES, as in rate=0.1,0.2, got {spelled!r:.60}")
    if values[0].isalpha():
        return name, build(values, {"linspace": spaced(np.linspace), "geomspace": spaced(np.geomspace)}, {}, "axis")
    return name, np.atleast_1d(literal(values, "axis"))


def _means(results: Any, axes: list[str]) -> Any:
    """The last payoff and regret, and each measure that is one number, at each point of `axes`."""
    import pandas as pd

    last = results.isel({clock: -1 for clock in ("round", "time") if clock in results.dims})
    names = [
        "payoff",
        "regret",
        *(name for name, own in last.items() if name.startswith("measures.") and own.dims == last["ok"].dims),
    ]
    means = last[names].reset_coords(drop=True).mean([dim for dim in last[names].dims if dim not in axes], skipna=False)
    table = (
        means.to_dataframe(axes).reset_index() if axes else pd.DataFrame([{name: float(means[name]) for name in names}])
    )
    return table.rename(columns=lambda name: name.removeprefix("measures."))
