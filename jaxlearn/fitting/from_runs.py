"""Finds the choices in a recorded run."""

from typing import Any

import numpy as np
import pandas as pd

from jaxlearn.core.environment import Environment
from jaxlearn.core.values import as_count, require
from jaxlearn.engine.packing import thaw
from jaxlearn.environments.game import Game
from jaxlearn.environments.stream import Stream
from jaxlearn.environments.tables import own_action_first
from jaxlearn.measures import Action
from jaxlearn.verbs.run import Run


def choices_in_run(run: Run, environment: Environment, player: int | None) -> dict[str, Any]:
    """Returns the arguments of `Choices`."""
    require(run, Run, "run", "a Run")
    if not isinstance(environment, Game | Stream):
        raise TypeError(f"environment must be the Game or Stream that was played, got {type(environment).__name__}")
    if environment.actions != (played := tuple(own.shape[-1] for own in run.strategy)):
        raise ValueError(f"the run has actions {played}, but the environment has {environment.actions}")
    drawn, batch, rounds = _drawn(run), run.ok.shape, int(run.round)
    players = range(len(drawn)) if player is None else [as_count(player, "player")]
    if players[-1] >= len(drawn):
        raise ValueError(f"player must be from 0 to {len(drawn) - 1}, got {player}")
    if len({played[own] for own in players}) > 1:
        raise ValueError(f"the players have different numbers of actions, {played}: choose one with player=")

    def by_run(array: Any, rank: int) -> np.ndarray:
        own = np.shape(array)[-rank:]
        return np.broadcast_to(array, batch + own).reshape(-1, *own)

    def seen(own: int) -> dict[str, np.ndarray]:
        if isinstance(environment, Game):
            others = [other for other in range(len(drawn)) if other != own]
            outcomes = np.ravel_multi_index(
                [0 * drawn[own], *(drawn[i] for i in others)], [1, *(played[i] for i in others)]
            )
            return {
                "utility": by_run(own_action_first(np.asarray(environment.payoffs[own]), own, len(drawn)), 2),
                "outcomes": outcomes,
            }
        if environment.payoffs is None:
            return {"utility": by_run(environment.utility, 2), "outcomes": by_run(environment.outcomes, 1)[:, :rounds]}
        return {"payoffs": by_run(environment.payoffs, 2)[:, :rounds]}

    parts = [{"actions": drawn[own], **seen(own)} for own in players]
    index = pd.MultiIndex.from_product([range(run.ok.size), players], names=["run", "player"])
    return {
        **{
            name: np.stack([part[name] for part in parts], 1).reshape(-1, *array.shape[1:])
            for name, array in parts[0].items()
        },
        "subjects": index.to_frame(),
        "cluster": "run",
        "action_names": environment.names.actions[players[0]],
    }


def _drawn(run: Run) -> list[np.ndarray]:
    """Each player's actions, of shape `(runs, rounds)`."""
    names = [name for name, measure in thaw(run.continuation.measures).items() if isinstance(measure, Action)]
    history, every = run.history, np.arange(1, int(run.round) + 1)
    if not names or history is None or run.continuous or not np.array_equal(history.round, every):
        raise ValueError(
            "the run must have kept every action: play it with a key, record=1 and "
            "measures={'action': jl.measures.Action()}"
        )
    if run.continuation.alternating:
        raise ValueError("the run must have simultaneous moves, not order='alternating'")
    return [np.asarray(own).reshape(run.ok.size, -1) for own in history.measures[names[0]]]
