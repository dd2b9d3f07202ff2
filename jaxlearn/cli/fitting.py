"""`jaxlearn fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxlearn as jl
from jaxlearn.cli.common import AsJson, Decimal, echo_json, output_file, split_names

_DEFAULT = "ExperienceWeighted(decay=0.8, experience_decay=0.5, imagination=0.5, sensitivity=1)"


def _column(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=meaning)


def fit(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV file with a row for each choice.")],
    learner: Annotated[
        list[str] | None,
        typer.Option(
            help="A learner with its first values; repeat it to compare models. By default, ExperienceWeighted."
        ),
    ] = None,
    free: Annotated[
        list[str] | None,
        typer.Option(help="The fields to estimate, between commas, or 'all' (the default): once for each learner."),
    ] = None,
    game: Annotated[
        list[str] | None, typer.Option(help="A game file or a named game; with --treatment, LABEL=GAME for each.")
    ] = None,
    subject: Annotated[str, _column("Who chose.")] = "subject",
    round: Annotated[str, _column("When.")] = "round",
    action: Annotated[str, _column("What: a label, or a number from 0 or 1.")] = "action",
    group: Annotated[str | None, _column("The rows of one session, round and group played each other.")] = None,
    opponent: Annotated[str | None, _column("The opponent's action, in place of --group.")] = None,
    payoffs: Annotated[
        list[str] | None, _column("What each action would have paid, between commas, in place of --game.")
    ] = None,
    session: Annotated[str | None, _column("Subjects and groups are numbered afresh in each.")] = None,
    match: Annotated[str | None, _column("Learning starts afresh in each.")] = None,
    treatment: Annotated[str | None, _column("Which of the games a row played.")] = None,
    role: Annotated[str | None, _column("Which player a row is, in a game that is not symmetric.")] = None,
    player: Annotated[int | None, typer.Option(help="Fit only this role, from 0.")] = None,
    actions: Annotated[
        list[str] | None, typer.Option(help="The actions as the table spells them, in order, between commas.")
    ] = None,
    skip_missing: Annotated[
        bool, typer.Option("--skip-missing", help="Skip rounds with no choice, in place of stopping.")
    ] = False,
    decimal: Decimal = None,
    by: Annotated[str | None, _column("Fit groups of subjects apart; 'subject' fits each.")] = None,
    cluster: Annotated[str | None, _column("The clusters for standard errors; by default the subjects.")] = None,
    tremble: Annotated[
        float | None, typer.Option(help="The share of random choices. Free 'tremble' to estimate it.")
    ] = None,
    starts: Annotated[int, typer.Option(help="How many points to search from.")] = 4,
    folds: Annotated[int | None, typer.Option(help="Cross-validate over this many parts of the clusters.")] = None,
    recover: Annotated[
        int | None, typer.Option(help="Simulate the study this often at the estimates, and refit.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write every estimate to this CSV file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Estimate learning rules from recorded choices, by maximum likelihood.

    \b
    jaxlearn fit lab.csv --game stag_hunt --round period --group pair
    """
    import jax

    from jaxlearn.cli import catalog

    spelled = learner or [_DEFAULT]
    if free and len(free) != len(spelled):
        raise ValueError(f"give --free once for each of the {len(spelled)} learners, with commas between its fields")
    if recover is not None and by is not None:
        raise ValueError("--recover needs one set of estimates to simulate, so it cannot go with --by")
    with jax.enable_x64(True), output_file(output, table) as draft:
        names = [own if spelled.count(own) == 1 else f"{own} #{index + 1}" for index, own in enumerate(spelled)]
        fields = [None if own == "all" else split_names([own]) for own in free or ["all"] * len(spelled)]
        models = dict(zip(names, zip(map(catalog.learner, spelled), fields, strict=True), strict=True))
        choices = jl.Choices.from_table(
            table, subject=subject, round=round, action=action, game=_games(game, treatment), group=group,
            opponent=opponent, payoffs=split_names(payoffs) or None, session=session, match=match, treatment=treatment,
            role=role, player=player, cluster=cluster, actions=split_names(actions) or None, skip_missing=skip_missing,
            decimal=decimal,
        )  # fmt: skip
        by = "subject" if by == subject else by
        fits = {
            name: jl.fit(rule, choices, own, by=by, tremble=tremble, starts=starts, folds=folds)
            for name, (rule, own) in models.items()
        }
        recoveries = {
            name: jl.recover(
                own.learner,
                choices,
                models[name][1],
                key=jax.random.key(0),
                repeats=recover,
                tremble=own.tremble,
                starts=starts,
            )
            for name, own in fits.items()
            if recover is not None
        }
        if draft is not None:
            _write(fits, draft)
    if as_json:
        _print_json(fits, recoveries)
    else:
        _print_tables(fits, recoveries)


def _games(spelled: list[str] | None, treatment: str | None) -> Any:
    from jaxlearn.cli import catalog

    if not spelled:
        return None
    if treatment is None:
        if len(spelled) > 1:
            raise ValueError("several games need --treatment, the column that tells them apart")
        return catalog.game(spelled[0])
    labeled = dict(own.split("=", 1) for own in spelled if "=" in own)
    if len(labeled) < len(spelled):
        raise ValueError("with --treatment, give each game a label of its own, as in --game 'low=stag_hunt'")
    return {label: catalog.game(own) for label, own in labeled.items()}


def _write(fits: dict[str, Any], path: Path) -> None:
    import pandas as pd

    from jaxlearn.formats.spreadsheet import write_csv

    write_csv(
        pd.concat({name: own.to_pandas() for name, own in fits.items()}, names=["model"]).reset_index(
            allow_duplicates=True
        ),
        path,
    )


def _print_tables(fits: dict[str, Any], recoveries: dict[str, Any]) -> None:
    parts = []
    for name, own in fits.items():
        parts.append(repr(own))
        if name in recoveries:
            parts.append(f"Recovery by simulation\n{recoveries[name].to_string(float_format='{:.4g}'.format)}")
    if len(fits) > 1:
        parts.append(jl.compare_fits(fits).to_string(float_format="{:.2f}".format))
    typer.echo("\n\n".join(parts))


def _print_json(fits: dict[str, Any], recoveries: dict[str, Any]) -> None:
    totals, choices = jl.compare_fits(fits), next(iter(fits.values())).choices
    models = [
        {
            "learner": name,
            **totals.loc[name].to_dict(),
            "estimates": own.to_pandas().reset_index(allow_duplicates=True).to_dict("records"),
            "doubts": own.doubts(),
        }
        | ({"recovery": recoveries[name].reset_index().to_dict("records")} if recoveries else {})
        for name, own in fits.items()
    ]
    echo_json({"choices": len(choices), "subjects": len(choices.subjects), "models": models})
