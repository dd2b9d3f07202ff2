"""`jaxlearn aggregate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxlearn as jl
from jaxlearn.cli.common import AsJson, Decimal, echo_json, output_file, split_names


def aggregate(
    table: Annotated[Path, typer.Argument(metavar="FORECASTS", help="A CSV file with a row for each round.")],
    targets: Annotated[
        Path | None, typer.Argument(metavar="[TARGETS]", help="The targets, if they have a file of their own.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What was forecast. An empty cell is yet to come.")
    ] = None,
    forecasts: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMNS", help="The forecasters, between commas; by default the other columns."),
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Numbers or ISO dates to sort and match the rows by.")
    ] = None,
    learner: Annotated[str, typer.Option(help="The rule, spelled as in Python.")] = "MLpol()",
    loss: Annotated[str | None, typer.Option(help="square (the default), absolute, pinball or log.")] = None,
    quantile: Annotated[float | None, typer.Option(help="That of the pinball loss.")] = None,
    linearize: Annotated[
        bool, typer.Option(help="Compete with the best mixture, or else with the best forecaster.")
    ] = True,
    decimal: Decimal = None,
    output: Annotated[
        Path | None, typer.Option(help="Write each round's prediction and weights to this CSV file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Combine forecasters online, and print how each of them and the combination did.

    \b
    jaxlearn aggregate load.csv --target actual --time week --output combined.csv
    """
    import jax

    from jaxlearn.cli import catalog
    from jaxlearn.formats.spreadsheet import write_csv
    from jaxlearn.pipelines.files import read_series
    from jaxlearn.reports import forecasts as report

    with jax.enable_x64(True), output_file(output, table, targets) as draft:
        rule = catalog.learner(learner)
        given, actual = read_series(table, targets, target, split_names(forecasts), time, decimal)
        result: Any = jl.aggregate(given, actual, rule, loss=loss, quantile=quantile, linearize=linearize)
        scores = report.score(result, given, actual)
        if draft is not None:
            columns = result.predictions.to_frame().join(result.weights.add_prefix("weight of "))
            write_csv(columns.reset_index(allow_duplicates=True), draft)
    if as_json:
        echo_json(scores | {"predictions": result.predictions.to_numpy()})
    else:
        typer.echo(report.describe(scores))
