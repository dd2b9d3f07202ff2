"""Feedback that comes late."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import count_field
from jaxlearn.core.learner import Feedback, Problem
from jaxlearn.core.states import next_state
from jaxlearn.learners.wrapper import Wrapper


class Waiting(NamedTuple):
    """The feedback not yet shown, in a ring with a slot for each round of delay."""

    payoffs: Array
    strategy: Array
    action: Array
    outcome: Array | None


class DelayedState(NamedTuple):
    inner: Any
    waiting: Waiting


class Delayed(Wrapper):
    """Shows any learner the feedback of round `t` only after round `t + delay`.

        >>> run = jl.play(jl.Stream([[1.0, 0.0], [0.0, 9.0]]), jl.Delayed(jl.Hedge(math.log(3)), delay=1))
        >>> print(run.strategy[0].round(2))
        [0.75 0.25]

    The learner counts the rounds that it has seen. `delay` shapes the state, so it cannot have batch axes.
    """

    delay: int = count_field("delay")

    def init(self, problem: Problem) -> DelayedState:
        uniform = jnp.full((self.delay, problem.actions), 1 / problem.actions)
        outcome = None if problem._utility is None else jnp.full((self.delay, problem.outcomes), 1 / problem.outcomes)
        return DelayedState(
            super().init(problem), Waiting(0 * uniform, uniform, jnp.zeros(self.delay, jnp.int32), outcome)
        )

    def inner(self, state: DelayedState) -> Any:
        return state.inner

    def log_strategy(self, state: DelayedState) -> Float[Array, " actions"]:
        return self.learner.log_strategy(state.inner)

    def update(self, state: DelayedState, feedback: Feedback) -> DelayedState:
        if not self.delay:
            return state._replace(inner=self.learner.update(state.inner, feedback))
        slot = (feedback.round - 1) % self.delay

        def exchange(ring: Array | None, new: Array | None) -> tuple[Any, Any]:
            if ring is None or new is None:
                return None, ring
            old = jax.lax.dynamic_index_in_dim(ring, slot, keepdims=False)
            return old, jax.lax.dynamic_update_index_in_dim(ring, new.astype(ring.dtype), slot, 0)

        now = feedback.payoffs, feedback.strategy, feedback._action, feedback._outcome
        (payoffs, strategy, action, outcome), rings = zip(*map(exchange, state.waiting, now), strict=True)
        round = jnp.maximum(feedback.round - self.delay, 1)
        late = Feedback(payoffs, strategy, round, action, outcome, feedback._key, feedback._utility)
        after = next_state(state.inner, self.learner.update(state.inner, late), self.learner)
        inner = jax.tree.map(lambda *both: jnp.where(feedback.round > self.delay, *both), after, state.inner)
        return DelayedState(inner, Waiting(*rings))
