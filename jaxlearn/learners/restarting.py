"""Restarts a learner on longer and longer blocks, so that it need not know its horizon."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.states import begin_learner, first_state, next_state
from jaxlearn.learners.hedge import Hedge
from jaxlearn.learners.wrapper import Wrapper


class RestartingState(NamedTuple):
    inner: Any
    phase: Array
    blocks: Array  # Finished in this phase.
    rounds: Array  # Played in this block.
    starts: tuple[Array | None, Array | None]


class Restarting(Wrapper):
    """Plays phases `j = 0, 1, ...`, each of `4 · 2**j` blocks of `4**j` rounds, and starts each block afresh.

    `Restarting.exponential_weights()` is the rule of Sorin's Theorem 2.1, whose regret tends to 0 almost surely.

        >>> learner = jl.Restarting(jl.Hedge(1.0), retune=lambda hedge, rounds: jl.Hedge(hedge.rate / rounds**0.5))
        >>> int(jl.play(jl.Game([1.0, 0.0]), learner, rounds=36).state[0].phase)
        2

    Attributes:
        learner: Any learner. In each block it counts its rounds from 1.
        retune: Takes `learner` and the length of a block, as an array, and returns the learner for that block.
    """

    retune: Callable[[Any, Array], Learner] | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        if self.retune is not None and not callable(self.retune):
            raise TypeError(f"retune must be a function of the learner and a block's length, got {self.retune!r:.60}")

    @classmethod
    def exponential_weights(cls) -> Self:
        """EW*(1 / √n) on each block of `n` rounds."""
        return cls(Hedge.star(1.0), _star_for_block)

    def init(self, problem: Problem) -> RestartingState:
        zero = jnp.int32(0)
        inner = begin_learner(self._learner(zero), problem)
        return RestartingState(inner, zero, zero, zero, (problem.start, problem.outcome_start))

    def strategy(self, state: RestartingState) -> Float[Array, " actions"]:
        return self._learner(state.phase).strategy(state.inner)

    def update(self, state: RestartingState, feedback: Feedback) -> RestartingState:
        rounds, learner = state.rounds + 1, self._learner(state.phase)
        inner = next_state(
            state.inner, learner.update(state.inner, dataclasses.replace(feedback, round=rounds)), learner
        )
        restart = rounds == 1 << 2 * state.phase
        blocks = state.blocks + restart.astype(jnp.int32)
        promote = blocks == 4 << state.phase
        phase = state.phase + promote.astype(jnp.int32)
        fresh = first_state(self._learner(phase).init(feedback.as_problem(*state.starts)), learner)
        inner = jax.tree.map(lambda new, old: jnp.where(restart, new, old), fresh, inner)
        return RestartingState(inner, phase, jnp.where(promote, 0, blocks), jnp.where(restart, 0, rounds), state.starts)

    def _learner(self, phase: Array) -> Learner:
        return self.learner if self.retune is None else self.retune(self.learner, (1 << 2 * phase).astype(float))


def _star_for_block(_: Learner, rounds: Array) -> Learner:
    return Hedge.star(1 / jnp.sqrt(rounds))
