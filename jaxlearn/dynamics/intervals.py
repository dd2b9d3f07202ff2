"""What an interval of `flow` does, for one run: adaptive steps, each with its own control of the error."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Int

from jaxlearn.core.draws import pick
from jaxlearn.core.environment import Moves
from jaxlearn.core.fields import Declaration, declare
from jaxlearn.core.graph import traced_once
from jaxlearn.core.learner import Feedback
from jaxlearn.core.measure import Round
from jaxlearn.core.sums import Sum, move
from jaxlearn.core.values import float_dtype
from jaxlearn.dynamics.checkpoints import bounded_while
from jaxlearn.dynamics.departures import step_for_derivatives
from jaxlearn.dynamics.grid import Grid
from jaxlearn.dynamics.job import Carry, Job, Report
from jaxlearn.dynamics.solver import error_order, take_step
from jaxlearn.engine.tasks import Derivative

_SOLVED, _TOO_MANY_STEPS, _STEP_TOO_SMALL = 0, 1, 2


class Solve(NamedTuple):
    """The solver's state, which stands in a carry where an environment's would."""

    proposal: Array  # The length of the next step, or 0 before the first.
    unit: Array  # The largest payoff so far, which is the unit of `atol`.
    status: Array
    draws: Array
    actions: tuple[Array, ...] | None
    chances: tuple[Array, ...] | None


class Intervals(Job):
    """A job whose steps are the intervals of a grid.

    Attributes:
        derivative: The mode that it is being differentiated in, if it is.
    """

    uneven: ClassVar[bool] = True
    grain: ClassVar[int] = 1

    grid: Grid = declare(Declaration(shared=True), kw_only=True)
    rtol: Array = declare(Declaration(), kw_only=True)
    atol: Array = declare(Declaration(), kw_only=True)
    fixed_step: Array | None = declare(Declaration(), kw_only=True)
    solver: Any = eqx.field(static=True, kw_only=True)
    max_steps: int = eqx.field(static=True, kw_only=True)
    derivative: Derivative | None = eqx.field(static=True, kw_only=True, default=None)

    def under_derivative(self, derivative: Derivative) -> Self:
        return dataclasses.replace(self, derivative=derivative)

    @property
    def _duration(self) -> Array:
        """For sizing steps, which takes no part in derivatives."""
        return jax.lax.stop_gradient(self.grid.duration)

    def clock(self, steps: Int[Array, ""]) -> Array:
        return self.grid.times[steps]

    def step(self, carry: Carry, step: Int[Array, ""]) -> Carry:
        length, solve = self.grid.lengths[step], carry.environment
        tables = (self.environment.utility_of(player) for player in range(len(self.learners)))
        sizes = [jnp.max(jnp.abs(table)) for table in tables if table is not None]
        unit = jax.lax.stop_gradient(jnp.max(jnp.stack([solve.unit, *sizes])))
        first = 1e-4 * self._duration
        solve = solve._replace(unit=unit, proposal=jnp.where(solve.proposal > 0, solve.proposal, first))
        if self.sample:
            solve = jax.tree.map(
                lambda *both: jnp.where(self.grid.draws[step], *both), self._draw(carry.states, solve), solve
            )

        def goes_on(progress: tuple[Carry, Array, Array]) -> Array:
            carry, elapsed, _ = progress
            return (elapsed < length) & (carry.environment.status == _SOLVED)

        def attempt(progress: tuple[Carry, Array, Array]) -> tuple[Carry, Array, Array]:
            carry, elapsed = self._attempt(*progress[:2], step)
            steps, solve = progress[2] + 1, carry.environment
            spent = (steps >= self.max_steps) & (elapsed < length) & (solve.status == _SOLVED)
            status = jnp.where(spent, _TOO_MANY_STEPS, solve.status)
            return carry._replace(environment=solve._replace(status=status)), elapsed, steps

        progress = carry._replace(environment=solve), jnp.zeros_like(length), jnp.int32(0)
        if self.derivative == "reverse":
            return super().settle(bounded_while(goes_on, attempt, progress, self.max_steps)[0])
        return super().settle(jax.lax.while_loop(goes_on, attempt, progress)[0])

    def settle(self, carry: Carry) -> Carry:
        """Each interval settles itself, so that a call can be cut after any one without a change in rounding."""
        return carry

    def report(self, carry: Carry, steps: Int[Array, ""]) -> Report:
        # A solve that stopped early has numbers that look sound, and a traced call cannot raise.
        statistics, ok = super().report(carry, steps)
        spoil = jnp.where(self._finished(carry), 1, jnp.nan)
        return Report(jax.tree.map(lambda own: own * spoil if eqx.is_inexact_array(own) else own, statistics), ok)

    def _first(self, states: tuple[Any, ...]) -> tuple[Any, Round]:
        zero = jnp.zeros((), float_dtype())
        solve = Solve(zero, zero, jnp.int32(_SOLVED), jnp.int32(0), None, None)
        if self.sample:
            solve = self._draw(states, solve)._replace(draws=solve.draws)
        return solve, self._instant(states, solve, self.played, jnp.int32(0))

    def _finished(self, carry: Carry) -> Array:
        return carry.environment.status == _SOLVED

    def _draw(self, states: tuple[Any, ...], solve: Solve) -> Solve:
        """The `n`-th draw uses the random numbers of round `n` of `play`."""
        dice, strategies = self._dice(solve.draws + 1), self.strategies(states)
        assert dice is not None
        actions = tuple(
            pick(strategy, dice.uniform(player, self.environment.members)) for player, strategy in enumerate(strategies)
        )
        drawn = (Feedback(own, own, solve.draws, action) for own, action in zip(strategies, actions, strict=True))
        chances = tuple(seen.chance for seen in drawn)
        return solve._replace(draws=solve.draws + 1, actions=actions, chances=chances)

    def _instant(self, states: tuple[Any, ...], solve: Solve, time: Array, step: Array) -> Round:
        dice, seat = self._dice(solve.draws), len(states)
        key = dice and dice.key(seat)
        moves = Moves(self.strategies(states), solve.actions, time + 1, self.grid.rows[step], None, key, time)
        chances = solve.chances or (None,) * seat
        feedback = tuple(self._feedback(player, None, moves, moves, dice, chances[player]) for player in range(seat))
        return Round(moves, feedback, states, self.environment)

    def drift(self, carry: Carry, time: Array, step: Array) -> Carry:
        now = self._instant(carry.states, carry.environment, time, step)
        states = tuple(own.drift(*seen) for own, *seen in zip(self.rules, carry.states, now.feedback, strict=True))
        tallies = tuple(own.drift(tally, now) for own, tally in zip(self._all_measures, carry.tallies, strict=True))
        return jax.tree.map(lambda rate: jnp.asarray(rate, float_dtype()), Carry(states, None, tallies))

    def moved(self, carry: Carry, change: Carry, time: Array) -> Carry:
        carry = move(carry, change)
        pairs = enumerate(zip(self.rules, carry.states, strict=True))
        return carry._replace(
            states=tuple(own.refresh(state, time + 1, self.environment.utility_of(i)) for i, (own, state) in pairs)
        )

    def _attempt(self, carry: Carry, elapsed: Array, step: Array) -> tuple[Carry, Array]:
        """Tries one step. It solves for the change from `carry`, so that compensated sums keep their accuracy."""
        solve, length = carry.environment, self.grid.lengths[step]
        began, end = self.grid.times[step], self.grid.times[step + 1]
        wanted = solve.proposal if self.fixed_step is None else self.fixed_step
        if self.fixed_step is None and self.environment.varies_with_time:
            # Over a flat stretch steps would grow without limit, and miss whatever comes next.
            wanted = jnp.minimum(wanted, self._duration / 100)
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: self.drift(carry, began, step)))

        drift = traced_once(lambda time, change: self.drift(self.moved(carry, change, time), time, step), began, zero)

        if self.fixed_step is None and self.derivative is not None:
            states, unravel = ravel_pytree(zero.states)
            time = began + (elapsed + jnp.minimum(wanted, length - elapsed) / 2)

            def of_states(change: Array) -> Array:
                return ravel_pytree(drift(time, zero._replace(states=unravel(change))).states)[0]

            wanted = jnp.minimum(wanted, step_for_derivatives(self.solver, of_states, len(states), elapsed, self.rtol))
        # A step that would leave a sliver of the interval takes the sliver too.
        last = elapsed + 1.001 * wanted >= length
        reached = jnp.where(last, length, elapsed + wanted)
        span = reached - elapsed
        # Keeping off the ends shows a signal only its values on this side of a jump.
        margin = jax.lax.stop_gradient(jnp.minimum(2 * jnp.finfo(span.dtype).eps * end, length / 2))

        def field(offset: Array, change: Carry) -> Carry:
            return drift(jnp.minimum(jnp.maximum(began + (elapsed + offset), began + margin), end - margin), change)

        change, error = take_step(self.solver, field, zero, span, self.rtol)
        after = self.moved(carry, change, began + reached)
        judged = jax.lax.stop_gradient((carry, change, error, span, began + reached))
        excess, unit = self._excess(*judged)
        finite = jnp.stack([jnp.isfinite(part).all() for part in jax.tree.leaves(change)]).all()
        accepted = finite & (excess <= 1 if self.fixed_step is None else True)

        proposal, stuck = solve.proposal, ~accepted
        if self.fixed_step is None:
            growth = 0.9 * jnp.maximum(excess, 1e-30) ** (-1 / error_order(self.solver))
            proposal = judged[3] * jnp.where(jnp.isfinite(growth), jnp.clip(growth, 0.2, 10), 0.2)
            # A step that the end of the interval cut short says little about the next.
            proposal = jnp.where(accepted & last, jnp.maximum(proposal, solve.proposal), proposal)
            stuck = ~(accepted & last) & (elapsed + proposal <= elapsed + jnp.finfo(span.dtype).tiny)
        status = jnp.where(stuck, _STEP_TOO_SMALL, solve.status)
        solve = solve._replace(proposal=proposal, unit=jnp.where(accepted, unit, solve.unit), status=status)
        after, reached = jax.tree.map(lambda *both: jnp.where(accepted, *both), (after, reached), (carry, elapsed))
        return after._replace(environment=solve), reached

    def _excess(self, carry: Carry, change: Carry, error: Carry, span: Array, time: Array) -> tuple[Array, Array]:
        """Returns the largest ratio of an error to its tolerance, and the unit of payoff."""
        earned = jax.tree.leaves(change.tallies[1:3])
        unit = jnp.max(jnp.stack([carry.environment.unit, *(jnp.max(jnp.abs(part)) / span for part in earned)]))
        floor = self.atol * unit + jnp.finfo(span.dtype).tiny

        def ratio(part: Array | None, wrong: Array | None, old: Any) -> Array | None:
            if part is None or wrong is None:
                return None
            value = old.value if isinstance(old, Sum) else old
            return jnp.max(jnp.abs(wrong) / (floor + self.rtol * jnp.maximum(jnp.abs(value), jnp.abs(value + part))))

        ratios = jax.tree.leaves(jax.tree.map(ratio, change, error, carry, is_leaf=lambda node: node is None))
        # A large rate turns a small error in a state into a large one in a strategy, so that is checked too.
        # The share of the time so far keeps rounding in a strategy from shrinking the step for ever.
        allowed = (self.atol + self.rtol) * jnp.maximum(span, 1e-3 * time)
        ratios += [jnp.max(jnp.abs(wrong)) / allowed for wrong in jax.tree.leaves(error.tallies[0])]
        return jnp.max(jnp.stack(ratios)), unit
