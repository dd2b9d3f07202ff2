"""The command's options and output."""

import inspect
import json
import math
import re
import time
from typing import Annotated, Any

import jax
import typer

import jaxlearn as jl
from jaxlearn import learners as learner_classes
from jaxlearn.cli.spelling import build, literal, signature
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import as_count
from jaxlearn.engine.packing import Batch
from jaxlearn.reports import text


def _can_be_built(part: Any) -> bool:
    return isinstance(part, type) and not inspect.isabstract(part)


_LEARNERS = {name: getattr(learner_classes, name) for name in learner_classes.__all__}
_PARTS = {
    heading: {name: part for name in module.__all__ if _can_be_built(part := getattr(module, name))}
    for heading, module in {
        "Beliefs": jl.beliefs,
        "Responses and regularizers": jl.responses,
        "Potentials": jl.potentials,
        "Schedules": jl.schedules,
    }.items()
}
_GAMES = {name: getattr(jl.games, name) for name in jl.games.__all__ if name != "random"}
_LEAST_BYTES_PER_RUN = 100

# Click keeps the line breaks of a paragraph that starts with \b.
_CATALOG = "\n\n".join(
    "\n  ".join([f"\b\n{heading}:", *lines])
    for heading, lines in {
        "Learners": [signature(name, maker) for name, maker in _LEARNERS.items()],
        **{heading: [signature(*part) for part in parts.items()] for heading, parts in _PARTS.items()},
        "Named games": [signature(name, maker).removesuffix("()") for name, maker in _GAMES.items()],
        "Examples": [
            "jaxlearn play stag_hunt --learner 'Hedge(rate=0.1)' --rounds 1000",
            "jaxlearn play game.nfg --learner 'SmoothFictitiousPlay(0.1, recency=0.05)' \\",
            "    --rounds 10000 --runs 4096 --seed 0 --json",
        ],
    }.items()
)

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False, epilog=_CATALOG
)


@app.callback()
def main() -> None:
    """Simulate learning in games."""


@app.command(epilog=_CATALOG)
def play(
    game: Annotated[str, typer.Argument(metavar="GAME", help="A Gambit .nfg file or a named game.")],
    learner: Annotated[
        list[str], typer.Option(help="A learner, spelled as in Python: one for all, or one per player.")
    ],
    rounds: Annotated[int, typer.Option(help="How many rounds to play.")],
    runs: Annotated[int | None, typer.Option(help="Draw actions, in this many independent runs.")] = None,
    seed: Annotated[int | None, typer.Option(help="Draw actions, with this seed. It is 0 with --runs alone.")] = None,
    start: Annotated[list[str] | None, typer.Option(help="A first strategy, such as 0.9,0.1: one per player.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
) -> None:
    """Play a game and print each player's average play, payoff and regret.

    Without --runs or --seed, each player sees its expected payoffs and nothing is random.
    """
    try:
        chosen = _game(game)
        learners = [_learner(spelled) for spelled in learner]
        starts = [literal(spelled, "start") for spelled in start] if start else None
        seed = 0 if seed is None and runs is not None else seed
        key = None if seed is None else _keys(seed, runs)
        began = time.perf_counter()
        run = jl.play(chosen, learners if len(learners) > 1 else learners[0], rounds, key=key, start=starts)
        seconds = time.perf_counter() - began
    except (OSError, TypeError, ValueError, jl.RunFailed) as error:
        message = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)
        if "jax.random.key" in message:
            message = "this learner needs random draws: pass --seed or --runs"
        typer.echo(f"Error: {text.printable(message, longest=500)}", err=True)
        raise typer.Exit(1) from None

    if as_json:
        setting = {"game": chosen.title or game, "learners": learner, "rounds": rounds, "runs": run.ok.size}
        typer.echo(json.dumps({**setting, "seed": seed, "seconds": seconds, "players": text.summarize(run)}, indent=2))
    else:
        typer.echo(f"{text.printable(chosen.title or game, longest=100)}\n{run}")
        typer.echo(f"{run.ok.size * rounds / seconds:,.0f} rounds per second, compilation included", err=True)


def _game(spelled: str) -> jl.Game:
    if re.fullmatch(r"(jl\.games\.)?\w+(\(.*\))?", spelled, re.DOTALL):
        return build(spelled, _GAMES, {}, "game")
    return jl.read_game(spelled)


def _learner(spelled: str) -> jl.Learner:
    parts = {name: part for group in _PARTS.values() for name, part in group.items()}
    learner = build(spelled, _LEARNERS, parts | _LEARNERS, "learner")
    if shape := Batch.of(learner).shape:
        raise ValueError(f"{spelled:.60} spells {math.prod(shape)} learners: give each hyperparameter one value")
    return learner


def _keys(seed: int, runs: int | None) -> Any:
    key = jax.random.key(as_count(seed, "--seed"), impl="threefry2x32")
    if runs is None:
        return key
    check_fits(as_count(runs, "--runs", least=1) * _LEAST_BYTES_PER_RUN, f"{runs:,} runs", "ask for fewer")
    return jax.random.split(key, runs)
