"""Congestion games with polynomial costs."""

import functools
import math

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.polynomial import Polynomial

from jaxlearn.core.environment import Environment, Moves, Observation
from jaxlearn.core.fields import count_field, field
from jaxlearn.core.values import as_array

MOST_DEGREE = 8


class Congestion(Environment):
    """Like players each take a route, and pay for each resource on it a cost that rises with its load.

    The load is the number of players on a resource. Expected play is exact, and costs as much as sampled play.

        >>> roads = jl.Congestion(routes=[[1, 0], [0, 1]], costs=[[0, 1], [30, 0]], players=100)
        >>> round(float(jl.play(roads, jl.Hedge(0.01), rounds=200).strategy[0][:, 0].sum()))
        29

    Attributes:
        routes: 1 where a route uses a resource, and otherwise 0, of shape `(*batch, K, R)`.
        costs: Each resource's cost as a polynomial of its load, constant term first: `(*batch, R, degree + 1)`.
        players: Their number.
    """

    routes: Float[Array, "*batch actions resources"] = field(("actions", "resources"), "unit", tunable=False)
    costs: Float[Array, "*batch resources terms"] = field(("resources", "terms"))
    players: int = count_field("players", least=1)

    def __check_init__(self) -> None:
        as_array(self.routes, "routes", "index")
        if self.routes.shape[-1] != self.costs.shape[-2] or not (self.routes.size and self.costs.size):
            raise ValueError(
                f"routes must have a column, and costs a row, for each resource, got shapes {self.routes.shape} "
                f"and {self.costs.shape}"
            )
        if self.costs.shape[-1] > MOST_DEGREE + 1:
            raise ValueError(
                f"costs must be polynomials of degree at most {MOST_DEGREE}, got {self.costs.shape[-1]} terms"
            )

    @property
    def actions(self) -> tuple[int, ...]:
        return self.routes.shape[-2:-1]

    @property
    def members(self) -> int:
        return self.players

    def observe(self, state: None, moves: Moves, player: int) -> Observation:
        chances = jnp.dot(moves.played(0), self.routes, precision="highest")
        # The cumulants of independent players add, so taking one player out is a subtraction.
        cumulants, moments = [], [jnp.ones_like(chances)]
        for order in range(1, self.costs.shape[1]):
            own = functools.reduce(lambda total, term: total * chances + term, _bernoulli_cumulant(order))
            cumulants.append(own.sum(0, keepdims=True) - own + (order == 1))
            terms = (math.comb(order - 1, i) * cumulants[i] * moments[-1 - i] for i in range(order))
            moments.append(functools.reduce(jnp.add, terms))
        costs = sum(self.costs[None, :, order] * moment for order, moment in enumerate(moments))
        return Observation(-jnp.dot(costs, self.routes.T, precision="highest"))


def _bernoulli_cumulant(order: int) -> list:
    """Its coefficients as a polynomial of the chance, highest first."""
    cumulant = Polynomial([0, 1])
    for _ in range(order - 1):
        cumulant = Polynomial([0, 1, -1]) * cumulant.deriv()
    return cumulant.coef[::-1].tolist()
