"""`jaxlearn play`."""

import time
from typing import Annotated, Any

import typer

import jaxlearn as jl
from jaxlearn.cli.common import AsJson, echo_json
from jaxlearn.cli.spelling import literal

_LEAST_BYTES_PER_RUN = 100


def play(
    game: Annotated[str, typer.Argument(metavar="GAME", help="A Gambit .nfg file or a named game.")],
    learner: Annotated[
        list[str], typer.Option(help="A learner, spelled as in Python: one for all, or one per player.")
    ],
    rounds: Annotated[int, typer.Option(help="How many rounds to play.")],
    runs: Annotated[int | None, typer.Option(help="Draw actions, in this many independent runs.")] = None,
    seed: Annotated[int | None, typer.Option(help="Draw actions, with this seed. It is 0 with --runs alone.")] = None,
    start: Annotated[list[str] | None, typer.Option(help="A first strategy, such as 0.9,0.1: one per player.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play a game and print each player's average play, payoff and regret.

    Without --runs or --seed, each player sees its expected payoffs and nothing is random.

    \b
    jaxlearn play stag_hunt --learner 'Hedge(rate=0.1)' --rounds 1000
    """
    from jaxlearn.cli import catalog
    from jaxlearn.reports import text

    chosen, learners = catalog.game(game), [catalog.learner(spelled) for spelled in learner]
    starts = [literal(spelled, "start") for spelled in start] if start else None
    seed = 0 if seed is None and runs is not None else seed
    key = None if seed is None else _keys(seed, runs)
    began = time.perf_counter()
    run = jl.play(chosen, learners if len(learners) > 1 else learners[0], rounds, key=key, start=starts)
    seconds = time.perf_counter() - began

    if as_json:
        setting = {"game": chosen.title or game, "learners": learner, "rounds": rounds, "runs": run.ok.size}
        echo_json({**setting, "seed": seed, "seconds": seconds, "players": text.summarize(run)})
    else:
        typer.echo(f"{text.printable(chosen.title or game, longest=100)}\n{run}")
        typer.echo(f"{run.ok.size * rounds / seconds:,.0f} rounds per second, compilation included", err=True)


def _keys(seed: int, runs: int | None) -> Any:
    import jax

    from jaxlearn.core.memory import check_fits
    from jaxlearn.core.values import as_count

    key = jax.random.key(as_count(seed, "--seed"), impl="threefry2x32")
    if runs is None:
        return key
    check_fits(as_count(runs, "--runs", least=1) * _LEAST_BYTES_PER_RUN, f"{runs:,} runs", "ask for fewer")
    return jax.random.split(key, runs)
