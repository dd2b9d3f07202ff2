"""The two regions of the plane that strategies are drawn in: the square and the triangle."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from jaxlearn.core.environment import Names
from jaxlearn.plot.style import literal

_CORNERS = np.array([[0, 0], [1, 0], [0.5, 3**0.5 / 2]])


class Region(NamedTuple):
    """The square of two players' chances of their first action, or else the triangle of one player's three actions."""

    names: Names
    player: int | None

    @staticmethod
    def of(names: Names, player: int | None) -> "Region":
        sizes = tuple(map(len, names.actions))
        if sizes == (2, 2) and player is None:
            return Region(names, None)
        if (player or 0) not in range(len(sizes)) or sizes[player or 0] != 3:
            raise ValueError(f"this figure needs two players of two actions, or a player of three, got actions {sizes}")
        return Region(names, player or 0)

    def points(self, strategies: Sequence[Any]) -> np.ndarray:
        """Where profiles lie, on a last axis of 2."""
        if self.player is None:
            return np.stack([np.asarray(own)[..., 0] for own in strategies], -1)
        return np.asarray(strategies[self.player]) @ _CORNERS

    def cells(self, count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """A tiling with `count` cells along a side: each cell's corners, and the profile at its center.

        In the triangle, every player of three actions gets the same strategy, and any other a uniform one.
        """
        lower = np.indices((count, count)).reshape(2, -1).T[:, None]
        if self.player is None:
            corners = (lower + np.array([[0, 0], [1, 0], [1, 1], [0, 1]])) / count
            starts = [np.stack([own, 1 - own], -1) for own in corners.mean(1).T]
        else:
            steps = np.concatenate(
                [lower + np.array(shape) for shape in ([[0, 0], [1, 0], [0, 1]], [[1, 1], [1, 0], [0, 1]])]
            )
            steps = steps[steps.sum(2).max(1) <= count]
            shares = np.concatenate([count - steps.sum(2, keepdims=True), steps], 2) / count
            sizes, corners = map(len, self.names.actions), shares @ _CORNERS
            starts = [shares.mean(1) if size == 3 else np.full((len(shares), size), 1 / size) for size in sizes]
        return corners, [own if self.names.members is None else own[:, None] for own in starts]

    def legend(self, ax: Axes, **options: Any) -> None:
        """Puts a legend beside the region."""
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1.02 if self.player is None else 0.72, 1), **options)

    def frame(self, ax: Axes) -> None:
        """Draws and labels the region, once."""
        if any(patch.get_gid() == "region" for patch in ax.patches):
            return
        players, actions, _ = self.names
        outline = [[0, 0], [1, 0], [1, 1], [0, 1]] if self.player is None else _CORNERS
        ax.add_patch(
            Polygon(outline, fill=False, edgecolor="0.15", linewidth=0.9, gid="region", zorder=2.5, clip_on=False)
        )
        ax.set_aspect("equal")
        if self.player is None:
            across, up = (
                literal(f"{player}: probability of {own[0]}") for player, own in zip(players, actions, strict=True)
            )
            ax.set(xlim=(0, 1), ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlabel=across, ylabel=up)
            return
        ax.set(xlim=(-0.08, 1.08), ylim=(-0.08, 0.95))
        ax.set_axis_off()
        for corner, name, rise in zip(_CORNERS, actions[self.player], (-1, -1, 1), strict=True):
            ax.annotate(
                literal(name),
                corner,
                (0, 5 * rise),
                textcoords="offset points",
                ha="center",
                va="top" if rise < 0 else "bottom",
            )
