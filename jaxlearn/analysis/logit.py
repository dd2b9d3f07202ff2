"""Logit equilibria, by following the branch that begins at uniform play."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.draws import irregular
from jaxlearn.core.environment import Environment, Moves
from jaxlearn.core.fields import field
from jaxlearn.core.values import is_traced, require
from jaxlearn.engine.door import run_batch
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.placement import gather
from jaxlearn.engine.tasks import Task, Wishes
from jaxlearn.measures.equilibrium import require_fixed_game

_MOST_STEPS = 2000
_CORRECTIONS = 4


def logit_equilibrium(game: Environment, temperature: Any) -> tuple[Float[Array, "*batch _actions"], ...]:
    """The profile in which each player plays `softmax(expected payoffs / temperature)`, on the principal branch.

    That branch starts at uniform play, at an infinite temperature. It is followed around its turns and straight through
    its crossings, to where it first reaches `temperature`. The result is differentiable in the payoffs and temperature.

        >>> ochs = jl.Game([[1.1141, 0], [0, 0.2785]], [[0, 1.1141], [1.1141, 0]])
        >>> [round(float(strategy[0]), 4) for strategy in jl.analysis.logit_equilibrium(ochs, temperature=1.0)]
        [0.5868, 0.4518]

    McKelvey and Palfrey (1995), "Quantal response equilibria for normal form games".

    Raises:
        FloatingPointError: The branch was lost, as float32 can lose it at a tiny temperature. A traced call gives NaN.
    """
    require(game, Environment, "game", "a jl.Game or another environment")
    require_fixed_game(game, "logit_equilibrium")
    strategies = gather(run_batch(Batch.of(_Solve(game.unnamed(), temperature)), Wishes())[0])
    if not is_traced(strategies) and (lost := np.isnan(strategies[0])).any():
        place = f" at index {np.argwhere(lost)[0, :-1].tolist()}" * (lost.ndim > 1)
        raise FloatingPointError(
            f"the branch was lost{place}: raise the temperature, or enable float64 with jax_enable_x64"
        )
    return strategies


class _Solve(Task):
    uneven: ClassVar[bool] = True

    game: Environment
    temperature: Float[Array, "*batch"] = field(domain="positive")

    def __call__(self) -> tuple[Array, ...]:
        shapes = self.game.shapes
        uniform = jnp.concatenate([jnp.full(shape, -np.log(shape[-1])).ravel() for shape in shapes])
        fixed = jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if eqx.is_array(leaf) else leaf, self)
        # Measuring payoffs by how much they can differ makes the steps independent of their unit.
        tilted = irregular(len(uniform), 0)
        unit = jnp.max(jnp.stack([jnp.abs(own).max() for k in (0, 3, -3) for own in fixed._payoffs(k * tilted)]))
        unit = jnp.where(unit > 0, unit, 1)
        logs = _follow(lambda point: fixed._miss(point[:-1], point[-1] / unit), uniform, unit / fixed.temperature)

        def solve_linear(apply: Callable[[Array], Array], right: Array) -> Array:
            return jnp.linalg.solve(jax.jacfwd(apply)(right), right)

        logs = jax.lax.custom_root(
            lambda own: self._miss(own, 1 / self.temperature), logs, lambda _, found: found, solve_linear
        )
        return self._strategies(logs)

    def _strategies(self, logs: Array) -> tuple[Array, ...]:
        parts = jnp.split(logs, np.cumsum([np.prod(shape) for shape in self.game.shapes])[:-1])
        return tuple(jax.nn.softmax(part.reshape(shape)) for part, shape in zip(parts, self.game.shapes, strict=True))

    def _payoffs(self, logs: Array) -> list[Array]:
        moves = Moves(self._strategies(logs), None, jnp.int32(1), jnp.int32(0))
        payoffs = (self.game.observe(None, moves, player).payoffs for player in range(len(moves.strategies)))
        return [own - own.mean(-1, keepdims=True) for own in payoffs]

    def _miss(self, logs: Array, precision: Array) -> Array:
        return logs - jnp.concatenate([jax.nn.log_softmax(precision * own).ravel() for own in self._payoffs(logs)])


class _Path(NamedTuple):
    point: Array  # The log probabilities, and then the precision.
    direction: Array
    orientation: Array
    length: Array
    steps: Array
    arrived: Array


def _follow(miss: Callable[[Array], Array], first: Array, target: Array) -> Array:
    """Steps along the tangent and corrects by Newton's method, with steps as long as keep it on its own branch."""
    upward, rounding = jnp.zeros(len(first) + 1).at[-1].set(1), jnp.finfo(first.dtype).eps

    def bordered(point: Array, row: Array) -> Array:
        return jnp.vstack([jax.jacfwd(miss)(point), row])

    def tangent(point: Array, earlier: Array) -> tuple[Array, Array]:
        matrix = bordered(point, earlier)
        direction = jnp.linalg.solve(matrix, upward)
        return direction / jnp.linalg.norm(direction), jnp.linalg.slogdet(matrix)[0]

    def advance(path: _Path) -> _Path:
        last = path.point[-1] + path.length * path.direction[-1] >= target
        length = jnp.where(last, (target - path.point[-1]) / path.direction[-1], path.length)
        guess, across = path.point + length * path.direction, jnp.where(last, upward, path.direction)

        def correct(point: Array, _: None) -> tuple[Array, Array]:
            step = jnp.linalg.solve(bordered(point, across), jnp.append(miss(point), 0))
            return point - step, jnp.abs(step).max()

        point, corrections = jax.lax.scan(correct, guess, length=_CORRECTIONS)
        direction, orientation = tangent(point, path.direction)
        noise = 30 * rounding * (1 + jnp.abs(point).max())
        converged = (corrections[-1] < jnp.maximum(rounding**0.5, noise)) | (jnp.abs(miss(point)).max() < noise / 10)
        near = (corrections[0] < 0.1 * jnp.abs(length) + 10 * noise) & (
            jnp.abs(jnp.exp(point[:-1]) - jnp.exp(path.point[:-1])).max() < 0.1
        )
        # The orientation flips where branches truly cross, and also after a leap to another branch.
        loyal = (orientation == path.orientation) | (length < 100 * noise**0.5 * rounding**0.25 + 10 * noise)
        sound = converged & near & loyal & (direction @ path.direction > 0.95) & (last | (point[-1] <= target))
        moved = _Path(point, direction, orientation, 1.6 * path.length, path.steps + 1, last)
        return jax.tree.map(
            lambda *both: jnp.where(sound, *both), moved, path._replace(length=length / 2.5, steps=moved.steps)
        )

    origin = jnp.append(first, 0)
    path = _Path(origin, *tangent(origin, upward), jnp.asarray(0.1, first.dtype), jnp.int32(0), jnp.array(False))
    path = jax.lax.while_loop(lambda path: ~path.arrived & (path.steps < _MOST_STEPS), advance, path)
    return jnp.where(path.arrived, path.point[:-1], jnp.nan)
