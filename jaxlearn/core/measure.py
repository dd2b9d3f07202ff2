"""The measure protocol: what folds the rounds of a run into a statistic, in constant memory."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxlearn.core.environment import Environment, Moves
from jaxlearn.core.learner import Feedback
from jaxlearn.core.sums import Sum
from jaxlearn.core.values import float_dtype

# A plain float32 sum of this many rounds is still accurate.
SETTLE_EVERY = 64


class Round(eqx.Module):
    """What happened in one round of one run.

    Attributes:
        moves: The players' strategies and actions, and the number of the round.
        feedback: What each player saw.
        states: The learners' states after their updates.
        environment: The environment of this run.
    """

    moves: Moves
    feedback: tuple[Feedback, ...]
    states: tuple[Any, ...]
    environment: Environment


class Ending(NamedTuple):
    """Where a run stands when it reports: its rounds or time, each player's next and mean strategy, its environment."""

    rounds: Array
    strategy: tuple[Array, ...]
    average: tuple[Array, ...]
    environment: Environment


class Measure(eqx.Module):
    """A statistic of a run, written for one run. Declare its arrays with `jl.field`."""

    @abc.abstractmethod
    def init(self, example: Round) -> Any:
        """Returns the state before any round. `example` has the learners' first states; the rest is for its shapes."""

    @abc.abstractmethod
    def update(self, state: Any, round: Round) -> Any:
        """Returns the state with `round` folded in."""

    def drift(self, state: Any, round: Round) -> Any:
        """Returns the rate of change of `state`, for `flow`, in the form of a learner's drift."""
        raise TypeError(f"{type(self).__name__} has no continuous form: flow needs a measure that defines drift")

    def settle(self, state: Any) -> Any:
        """Does work that can wait: it runs at least every 64 rounds, and before each `result`."""
        return state

    def result(self, state: Any, rounds: Int[Array, ""]) -> Any:
        """Returns the statistic after `rounds` rounds, or units of time: any pytree of arrays."""
        return state

    def conclude(self, state: Any, ending: Ending) -> Any:
        """Returns `result`. Define this in its place for a statistic of how the run ends."""
        return self.result(state, ending.rounds)


class Mean(Measure):
    """A measure that averages `value` over the rounds, accurately at any horizon.

    Rounds add to a short plain sum, which is cheap; `settle` moves that into a compensated one.
    """

    @abc.abstractmethod
    def value(self, round: Round) -> Any:
        """Returns what to average: any pytree of arrays."""

    def init(self, example: Round) -> Any:
        recent = jax.tree.map(lambda value: jnp.zeros(jnp.shape(value), float_dtype()), self.value(example))
        return recent, jax.tree.map(Sum.of, recent)

    def update(self, state: Any, round: Round) -> Any:
        recent, totals = state
        return jax.tree.map(lambda old, new: old + jnp.asarray(new, old.dtype), recent, self.value(round)), totals

    def drift(self, state: Any, round: Round) -> Any:
        return None, self.value(round)

    def settle(self, state: Any) -> Any:
        recent, totals = state
        totals = jax.tree.map(lambda part, total: total.add(part), recent, totals)
        return jax.tree.map(jnp.zeros_like, recent), totals

    def result(self, state: Any, rounds: Int[Array, ""]) -> Any:
        count = jnp.where(rounds > 0, rounds, 1).astype(float_dtype())
        return jax.tree.map(lambda _, total: total.value / count, *state)
