"""Turns low external regret into low swap regret."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.learner import Feedback, Problem, Setting
from jaxlearn.core.states import begin_learner
from jaxlearn.learners.internal_hedge import log_invariant_measure
from jaxlearn.learners.wrapper import Wrapper

# This stands for the logarithm of 0. It makes every chain irreducible, at a cost that float64 cannot see.
_NEVER = -100.0


class SwapRegret(Wrapper):
    """Keeps a copy of a payoff-based learner for each action, and plays the stationary law of their strategies.

    Copy `k` is shown the payoffs times the probability of action `k`. The swap regret is at most the sum of the
    copies' regrets, so players who all use it approach the correlated equilibria.

        >>> run = jl.play(jl.Stream([[2.0, 0.0]]), jl.SwapRegret(jl.Hedge(math.log(3))))
        >>> [round(float(p), 4) for p in run.strategy[0]]
        [0.75, 0.25]

    Blum and Mansour (2007), "From external to internal regret".
    """

    def validate(self, setting: Setting) -> None:
        self.learner.validate(setting._replace(payoffs=None))

    def init(self, problem: Problem) -> Any:
        def begin(index: Array) -> Any:
            own = problem.with_only(problem.start)
            return begin_learner(self.learner, dataclasses.replace(own, _key=_key_for(own._key, index)))

        return jax.vmap(begin)(jnp.arange(problem.actions))

    def strategy(self, state: Any) -> Float[Array, " actions"]:
        return jax.nn.softmax(log_invariant_measure(jnp.maximum(jax.vmap(self.learner.log_strategy)(state), _NEVER)))

    def update(self, state: Any, feedback: Feedback) -> Any:
        return self._each(self.learner.update, state, feedback)

    def drift(self, state: Any, feedback: Feedback) -> Any:
        return self._each(self.learner.drift, state, feedback)

    def refresh(self, state: Any, round: Array, utility: Array | None) -> Any:
        return jax.vmap(lambda own: self.learner.refresh(own, round, None))(state)

    def _each(self, method: Any, state: Any, feedback: Feedback) -> Any:
        def copy(own: Any, share: Array, index: Array) -> Any:
            # The action was not drawn from this copy's strategy, so the copy is not shown it.
            seen = Feedback(
                share * feedback.payoffs,
                self.learner.strategy(own),
                feedback.round,
                _key=_key_for(feedback._key, index),
            )
            return method(own, seen)

        return jax.vmap(copy)(state, feedback.strategy, jnp.arange(len(feedback.strategy)))


def _key_for(key: Array | None, index: Array) -> Array | None:
    return None if key is None else jax.random.fold_in(key, index)
