"""Figures of what happens over time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxlearn.core.values import as_array, require_choice
from jaxlearn.plot import style
from jaxlearn.verbs.run import History, Run


def regret(
    run: Run | History,
    bound: Callable[[np.ndarray], Any] | Any = None,
    *,
    player: int | None = None,
    measure: str | None = None,
    band: float = 0.8,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each player's average regret over time: its mean over the runs, in a band that holds the middle `band` of them.

    Args:
        bound: A number, a value for each entry of the history, or a function of the rounds.
        player: Draws only this one.
        measure: The name of a measure to draw in place of the regret.
        label: For the legend, in place of the player's name.
    """
    history, ax = style.history_of(run), style.prepared(ax)
    (times, unit), share = style.clock(history), float(as_array(band, "band", "unit"))
    if measure is not None:
        require_choice(measure, tuple(history.measures), "measure")
    values, begun = history.regret if measure is None else history.measures[measure], times > 0
    if isinstance(values, tuple):
        players = range(len(values)) if player is None else [player]
        lines = [(style.by_run(history, values, own, vectors=False), history.names.players[own]) for own in players]
    else:
        lines = [(np.asarray(values).reshape(-1, len(times)), measure)]
    for runs, name in lines:
        name = name if label is None else label if len(lines) == 1 else f"{label}, {name}"
        style.band(ax, times[begun], runs[:, begun], share, label=style.literal(name))
    if bound is not None:
        limit: Any = bound(times[begun]) if callable(bound) else np.broadcast_to(bound, times.shape)[begun]
        ax.plot(
            times[begun],
            np.broadcast_to(limit, times[begun].shape),
            "--",
            color=style.GRAY,
            linewidth=1.2,
            label="bound",
        )
    ax.set(xlabel=unit, ylabel="average regret" if measure is None else style.literal(measure))
    ax.margins(x=0)
    ax.legend(frameon=False)
    return ax


def strategies(
    run: Run | History, player: int = 0, *, average: bool = False, band: float = 0.8, ax: Axes | None = None
) -> Axes:
    """The probability of each action over time, or with `average` its mean so far, over the runs as in `regret`.

    Of many actions, it draws the eight that are played most.
    """
    history, ax = style.history_of(run), style.prepared(ax)
    (times, unit), share = style.clock(history), float(as_array(band, "band", "unit"))
    runs = style.by_run(history, history.average if average else history.strategy, player, vectors=True)
    begun = (times > 0) | (not average)
    for action in _most_played(runs.mean((0, 1))):
        style.band(
            ax, times[begun], runs[:, begun, action], share, label=style.literal(history.names.actions[player][action])
        )
    ax.set(xlabel=unit, ylabel="average play" if average else "probability", ylim=(-0.02, 1.02))
    ax.margins(x=0)
    ax.legend(
        frameon=False, title=style.literal(history.names.players[player]), loc="center left", bbox_to_anchor=(1, 0.5)
    )
    return ax


def fitted(fit: Any, choices: Any = None, *, window: int | None = None, ax: Axes | None = None) -> Axes:
    """The share of subjects who chose each action, as dots, and the share that a fit predicts, as lines.

    Args:
        choices: Others to draw, in place of those that were fitted.
        window: Pools this many rounds in each dot. By default there are at most 20 dots.
    """
    choices, ax = fit.choices if choices is None else choices, style.prepared(ax)
    rounds = np.flatnonzero(choices.scored.any(0))
    window = -(-len(rounds) // 20) if window is None else int(as_array(window, "window", "count"))
    firsts, scored = np.arange(0, len(rounds), window), choices.scored[:, rounds, None]

    def pooled(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.where(scored, values, 0).sum(0), firsts) / np.add.reduceat(scored.sum(0), firsts)

    predicted = pooled(fit.predict(choices)[:, rounds])
    observed = pooled(np.eye(predicted.shape[1])[choices.actions[:, rounds]])
    times = pooled(rounds[None, :, None] + 1.0)
    handles = []
    for action in _most_played(observed.mean(0)):
        color = style.next_color(ax)
        handles += ax.plot(times, predicted[:, action], color=color, label=style.literal(choices.action_names[action]))
        ax.plot(times, observed[:, action], "o", color=color, markersize=4)
    handles += [
        Line2D([], [], color=style.GRAY, label="fitted"),
        Line2D([], [], color=style.GRAY, marker="o", markersize=4, linestyle="", label="observed"),
    ]
    ax.set(xlabel="round", ylabel="share of choices", ylim=(0, None))
    ax.legend(handles=handles, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def _most_played(shares: np.ndarray) -> list[int]:
    """As many actions as there are colors, in their own order."""
    return sorted(np.argsort(-shares, kind="stable")[: len(style.COLORS)])
