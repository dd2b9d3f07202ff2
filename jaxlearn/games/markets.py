"""Markets and auctions on a grid. Their numbers, other than the grid, may have batch axes and be differentiated."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.core.broadcasting import broadcasting
from jaxlearn.core.memory import check_fits
from jaxlearn.core.values import as_array, as_count, is_traced
from jaxlearn.environments.game import MOST_PLAYERS, Game


@broadcasting
def bertrand(
    prices: Sequence[float], cost: Any = 0.0, intercept: Any = 1.0, slope: Any = 0.0, players: int = 2
) -> Game:
    """The firms with the lowest price share the demand `max(intercept - slope · price, 0)`, at a unit `cost`.

    >>> print(jl.games.bertrand([1, 2]).payoffs[0])
    [[0.5 1. ]
     [0.  1. ]]
    """
    own = _profiles(prices, "prices", players, cost, intercept, slope)
    cost, intercept, slope = _numbers(len(own), cost=cost, intercept=intercept, slope=slope)
    shares = _shares(own == own.min(0))
    payoffs = (
        share * (price - cost) * jnp.maximum(intercept - slope * price, 0)
        for price, share in zip(own, shares, strict=True)
    )
    return Game(*payoffs, **_named("Bertrand", "firm", prices, len(own)))


@broadcasting
def cournot(
    quantities: Sequence[float], cost: Any = 0.0, intercept: Any = 1.0, slope: Any = 1.0, players: int = 2
) -> Game:
    """Each firm sells its quantity at the price `max(intercept - slope · total, 0)`, at a unit `cost`."""
    own = _profiles(quantities, "quantities", players, cost, intercept, slope)
    cost, intercept, slope = _numbers(len(own), cost=cost, intercept=intercept, slope=slope)
    margin = jnp.maximum(intercept - slope * own.sum(0), 0) - cost
    return Game(*(quantity * margin for quantity in own), **_named("Cournot", "firm", quantities, len(own)))


@broadcasting
def first_price_auction(bids: Sequence[float], values: Any = (1.0, 1.0)) -> Game:
    """The highest bid wins and is paid, with ties broken evenly. `values` has a last axis of bidders."""
    values = as_array(values, "values")
    if not values.ndim:
        raise ValueError("values must have one entry for each bidder, got one number")
    own = _profiles(bids, "bids", values.shape[-1], values[..., 0])
    shares, worth = _shares(own == own.max(0)), (_numbers(len(own), value=values[..., i])[0] for i in range(len(own)))
    payoffs = (share * (value - bid) for share, value, bid in zip(shares, worth, own, strict=True))
    return Game(*payoffs, **_named("First-price auction", "bidder", bids, len(own)))


def _profiles(grid: Any, name: str, players: Any, *numbers: Any) -> Array:
    """Each player's own number at every profile, of shape `(players, K, ..., K)`."""
    grid, players = as_array(grid, name), as_count(players, "players", least=1)
    if grid.ndim != 1 or not grid.size or players > MOST_PLAYERS:
        raise ValueError(
            f"{name} must be a list of numbers, for at most {MOST_PLAYERS} players, got shape {grid.shape} and "
            f"{players}"
        )
    games = int(np.prod(np.broadcast_shapes(*map(np.shape, numbers))))
    check_fits(
        (games + 3) * players * len(grid) ** players * grid.itemsize,
        f"{players} players with {len(grid):,} {name}",
        "use a coarser grid",
    )
    return jnp.stack(jnp.meshgrid(*[grid] * players, indexing="ij"))


def _numbers(players: int, **given: Any) -> list[Array]:
    return [as_array(value, name)[(..., *[None] * players)] for name, value in given.items()]


def _shares(winners: Array) -> Array:
    return winners / winners.sum(0)


def _named(title: str, role: str, grid: Any, players: int) -> dict[str, Any]:
    labels = None if is_traced(grid) else [[f"{number:.7g}" for number in np.asarray(grid, float)]] * players
    return {"title": title, "player_names": [f"{role} {i}" for i in range(players)], "action_names": labels}
