"""Lets one rule stand for all the like players of a role."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array

from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.states import begin_learner, next_state, strategy_of


class Crowd(Learner):
    """Maps a learner over a leading axis of `members`, which every array but the round has."""

    learner: Learner
    members: int = eqx.field(static=True)
    actions: int = eqx.field(static=True)

    def init(self, problem: Problem) -> Any:
        return self._each(lambda own: begin_learner(self.learner, own), problem)

    def strategy(self, state: Any) -> Array:
        return self._each(lambda own: strategy_of(self.learner, own, (self.actions,)), state)

    def update(self, state: Any, feedback: Feedback) -> Any:
        return self._with_feedback(
            lambda own, seen: next_state(own, self.learner.update(own, seen), self.learner), state, feedback
        )

    def drift(self, state: Any, feedback: Feedback) -> Any:
        return self._with_feedback(self.learner.drift, state, feedback)

    def refresh(self, state: Any, round: Array, utility: Array | None) -> Any:
        return self._each(lambda own, table: self.learner.refresh(own, round, table), state, utility)

    def _with_feedback(self, method: Any, state: Any, feedback: Feedback) -> Any:
        timeless = dataclasses.replace(feedback, round=None)
        return self._each(
            lambda own, seen: method(own, dataclasses.replace(seen, round=feedback.round)), state, timeless
        )

    def _each(self, function: Any, *arguments: Any) -> Any:
        return jax.vmap(function, axis_size=self.members)(*arguments)
