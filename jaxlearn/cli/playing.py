"""`jaxlearn play` and `jaxlearn flow`."""

import functools
import time
from typing import Annotated, Any

import typer

import jaxlearn as jl
from jaxlearn.cli.common import AsJson, Learners, Measures, Starts, echo_json

_LEAST_BYTES_PER_RUN = 100

Spelled = Annotated[str, typer.Argument(metavar="GAME", help="An .nfg, .gam or .csv file, or a named game.")]
Runs = Annotated[int | None, typer.Option(help="Draw actions, in this many independent runs.")]
Seed = Annotated[int | None, typer.Option(help="Draw actions, with this seed. It is 0 with --runs alone.")]


def play(
    game: Spelled,
    learner: Learners,
    rounds: Annotated[int, typer.Option(help="How many rounds to play.")],
    runs: Runs = None,
    seed: Seed = None,
    start: Starts = None,
    measure: Measures = None,
    alternating: Annotated[bool, typer.Option("--alternating", help="Let the players update in turn.")] = False,
    as_json: AsJson = False,
) -> None:
    """Play a game and print each player's average play, payoff and regret.

    Without --runs or --seed, each player sees its expected payoffs and nothing is random.

    \b
    jaxlearn play stag_hunt --learner 'Hedge(rate=0.1)' --rounds 1000
    """
    verb = functools.partial(jl.play, order="alternating" if alternating else None)
    _run(verb, {"rounds": rounds}, game, learner, runs, seed, start, measure, as_json)


def flow(
    game: Spelled,
    learner: Learners,
    duration: Annotated[float, typer.Option(help="How long to run. One unit of time is one round.")],
    runs: Runs = None,
    seed: Seed = None,
    start: Starts = None,
    measure: Measures = None,
    rtol: Annotated[float | None, typer.Option(help="The relative tolerance of each step.")] = None,
    atol: Annotated[float | None, typer.Option(help="The absolute one, in units of the largest payoff.")] = None,
    as_json: AsJson = False,
) -> None:
    """Let learners follow their drift in continuous time, and print what play does.

    \b
    jaxlearn flow chicken --learner 'Hedge(rate=1)' --duration 50
    """
    verb = functools.partial(jl.flow, rtol=rtol, atol=atol)
    _run(verb, {"duration": duration}, game, learner, runs, seed, start, measure, as_json)


def _run(
    verb: Any,
    length: dict[str, Any],
    game: str,
    learner: list[str],
    runs: int | None,
    seed: int | None,
    start: list[str] | None,
    measure: list[str] | None,
    as_json: bool,
) -> None:
    from jaxlearn.cli import catalog
    from jaxlearn.engine.packing import Batch
    from jaxlearn.reports import text

    chosen, learners = catalog.game(game), catalog.learners(learner)
    starts = catalog.starts(start)
    seed = 0 if seed is None and runs is not None else seed
    key = None if seed is None else _keys(seed, runs)
    if key is not None and runs is not None:
        key = key.reshape(runs, *[1] * len(Batch.of(chosen).shape))
    began = time.perf_counter()
    run = verb(chosen, learners, **length, key=key, start=starts, measures=catalog.measures(measure))
    seconds = time.perf_counter() - began

    if as_json:
        setting = {"game": chosen.title or game, "learners": learner, **length, "runs": run.ok.size, "seed": seed}
        measured = {"measures": text.summarize_measures(run)} if measure else {}
        echo_json({**setting, "seconds": seconds, "players": text.summarize(run), **measured})
        return
    typer.echo(f"{text.printable(chosen.title or game, longest=100)}\n{run}")
    if "rounds" in length:
        typer.echo(f"{run.ok.size * length['rounds'] / seconds:,.0f} rounds per second, compilation included", err=True)


def _keys(seed: int, runs: int | None) -> Any:
    import jax

    from jaxlearn.core.memory import check_fits
    from jaxlearn.core.values import as_count

    key = jax.random.key(as_count(seed, "--seed"), impl="threefry2x32")
    if runs is None:
        return key
    check_fits(as_count(runs, "--runs", least=1) * _LEAST_BYTES_PER_RUN, f"{runs:,} runs", "ask for fewer")
    return jax.random.split(key, runs)
