"""Figures of strategies: on the square for a 2×2 game, and on the triangle for a player of three actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from jaxlearn.core.environment import Environment
from jaxlearn.core.learner import Learner
from jaxlearn.core.values import as_count, require
from jaxlearn.engine.packing import Batch
from jaxlearn.plot import style
from jaxlearn.plot.regions import Region
from jaxlearn.verbs.either import prepare
from jaxlearn.verbs.execute import execute
from jaxlearn.verbs.run import History, Run

_SIZE = (4.6, 4.2)
_MOST_PATHS = 200
_NEARLY_PURE = 0.9


def trajectories(
    run: Run | History,
    *,
    player: int | None = None,
    average: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """The path of each run's strategies, or of their `average`, from an open circle to a dot. It draws at most 200.

    `line` is passed to `Axes.plot`.
    """
    history, ax = style.history_of(run), style.prepared(ax, _SIZE)
    region, arrays = Region.of(history.names, player), history.average if average else history.strategy
    begun = (style.clock(history)[0] > 0) | (not average)
    paths = region.points(
        [style.by_run(history, arrays, own, vectors=True)[:_MOST_PATHS, begun] for own in range(len(arrays))]
    )
    region.frame(ax)
    line = {"color": style.next_color(ax), "linewidth": 1.1 if len(paths) < 10 else 0.6} | line
    drawn = ax.plot(*paths.T, **line)
    for end, face in ((0, "white"), (-1, line["color"])):
        ax.plot(
            *paths[:, end].T, "o", color=line["color"], markerfacecolor=face, markersize=4.5, clip_on=False, zorder=3
        )
    if label is not None:
        drawn[0].set_label(style.literal(label))
        region.legend(ax)
    return ax


def vector_field(
    environment: Environment,
    learners: Learner | Sequence[Learner],
    *,
    player: int | None = None,
    grid: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Arrows for how one round of expected play moves the strategies, from each start of a grid.

    At small rates that is also the field of `flow`. An arrow's length grows as the square root of the speed.
    """
    region, ax = _region(environment, learners, player), style.prepared(ax, _SIZE)
    count = (15 if region.player is None else 11) if grid is None else as_count(grid, "grid", least=1)
    history = execute(
        prepare(environment, learners, 1, None, start=region.cells(count)[1], record=[0, 1], progress=False)
    ).history
    assert history is not None
    before, after = np.moveaxis(region.points(_of_roles(history.strategy, environment)), 1, 0)
    speeds = np.linalg.norm(after - before, axis=1, keepdims=True)
    arrows = (
        (after - before) / (np.sqrt(speeds * speeds.max()) + 1e-30) * (0.85 if region.player is None else 0.55) / count
    )
    region.frame(ax)
    ax.quiver(
        *before.T,
        *arrows.T,
        angles="xy",
        scale_units="xy",
        scale=1,
        pivot="middle",
        color=style.GRAY,
        width=0.004,
        headwidth=4,
    )
    return ax


def basins(
    environment: Environment,
    learners: Learner | Sequence[Learner],
    rounds: int | None = None,
    *,
    duration: Any = None,
    player: int | None = None,
    grid: int = 120,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Colors each start by the pure profile that `play`, or with `duration` the `flow`, ends near.

    Near means that each player gives one action at least 0.9. `options` are those of the verb.
    """
    region, ax = _region(environment, learners, player), style.prepared(ax, _SIZE)
    cells, starts = region.cells(as_count(grid, "grid", least=1))
    ends = _of_roles(
        execute(prepare(environment, learners, rounds, duration, start=starts, **options)).strategy,
        environment,
    )
    settled = np.all([own.max(-1) >= _NEARLY_PURE for own in ends], 0)
    profiles, which = np.unique(
        np.where(settled[:, None], np.stack([own.argmax(-1) for own in ends], 1), -1), axis=0, return_inverse=True
    )
    colors, handles, palette = [], [], iter(style.COLORS * len(profiles))
    for profile in profiles:
        named = ", ".join(own[action] for own, action in zip(region.names.actions, profile, strict=True))
        colors.append(0.45 * np.array(to_rgb("0.7" if profile[0] < 0 else next(palette))) + 0.55)
        handles.append(Patch(color=colors[-1], label="no pure profile" if profile[0] < 0 else style.literal(named)))
    faces = np.array(colors)[which.ravel()]
    ax.add_collection(
        PolyCollection(list(cells), facecolors=faces, edgecolors=faces, linewidths=0.3, rasterized=True, zorder=0)
    )
    region.frame(ax)
    region.legend(ax, handles=handles, title="ends at")
    return ax


def _region(environment: Environment, learners: Any, player: int | None) -> Region:
    require(environment, Environment, "environment", "a jl.Game or a jl.Population")
    if shape := Batch.of((environment, learners)).shape:
        raise ValueError(f"this figure is of one game and one learner for each player, got a batch of shape {shape}")
    return Region.of(environment.names, player)


def _of_roles(strategies: Sequence[Any], environment: Environment) -> list[np.ndarray]:
    """A role's like players count by their mean."""
    return [np.asarray(own) if environment.members is None else np.asarray(own).mean(-2) for own in strategies]
