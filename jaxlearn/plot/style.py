"""What the figures share. Nothing here changes Matplotlib's settings."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxlearn.core.values import as_count
from jaxlearn.verbs.run import History, Run

# Okabe and Ito's colors, which readers with any kind of color vision can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000", "#B8A800")
GRAY = "0.4"


def prepared(ax: Axes | None, size: tuple[float, float] = (5.5, 3.6)) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def next_color(ax: Axes) -> str:
    """The first color that no line on `ax` has."""
    used = [line.get_color() for line in ax.lines]
    return min(COLORS, key=used.count)


def literal(name: Any) -> str:
    """A user's label, which Matplotlib must neither read as mathematics nor hide from a legend."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def history_of(run: Any) -> History:
    history = run.history if isinstance(run, Run) else run
    if not isinstance(history, History) or not history.round.size:
        raise ValueError("this figure needs a run with a history: play it with record=")
    return history


def clock(history: History) -> tuple[np.ndarray, str]:
    """The recorded rounds or times, and what to call them."""
    return np.asarray(history.round).reshape(-1, history.round.shape[-1])[0], "time" if history.continuous else "round"


def by_run(history: History, arrays: Any, player: int, vectors: bool) -> np.ndarray:
    """One player's history with the axes `(runs, entries)`, or also `actions`. Like players count as runs."""
    if as_count(player, "player") >= len(arrays):
        raise ValueError(f"player must be from 0 to {len(arrays) - 1}, got {player}")
    array = np.asarray(arrays[player]) if vectors else np.asarray(arrays[player])[..., None]
    array = array if history.names.members is None else array.swapaxes(-2, -3)
    array = array.reshape(-1, *array.shape[-2:])
    return array if vectors else array[..., 0]


def band(ax: Axes, times: np.ndarray, runs: np.ndarray, share: float, **style: Any) -> None:
    """Draws the mean of `runs`, and shades where the middle `share` of them lie."""
    (line,) = ax.plot(times, runs.mean(0), **{"color": next_color(ax), "linewidth": 1.6} | style)
    if len(runs) > 1 and share:
        ends = np.quantile(runs, [(1 - share) / 2, (1 + share) / 2], axis=0)
        ax.fill_between(times, *ends, color=line.get_color(), alpha=0.18, linewidth=0)
