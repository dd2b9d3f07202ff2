"""Feedback with errors in it."""

import dataclasses
from typing import Any

import jax
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Problem
from jaxlearn.learners.wrapper import Wrapper


class Noisy(Wrapper):
    """Shows a payoff-based learner each action's payoff plus independent Gaussian noise. It needs a key.

    The run's payoff and regret are the true ones. `sample=False` gives expected play with this noise alone.

        >>> learner = jl.Noisy(jl.Hedge(0.1), noise=2.0)
        >>> run = jl.play(jl.Game([1.0, 0.0]), learner, rounds=1000, key=jax.random.key(0))
        >>> bool(run.strategy[0][0] > 0.99)
        True

    Attributes:
        noise: Its standard deviation, in units of payoff.
    """

    noise: Float[Array, "*batch"] = field(domain="nonnegative")

    def init(self, problem: Problem) -> Any:
        try:
            return super().init(problem.with_only(problem.start))
        except ValueError as error:
            if "problem.utility" in str(error) or "problem.outcomes" in str(error):
                raise TypeError(
                    f"Noisy disturbs payoffs, and {type(self.learner).__name__} learns from outcomes"
                ) from None
            raise

    def update(self, state: Any, feedback: Feedback) -> Any:
        noise = jax.random.normal(feedback.key, feedback.payoffs.shape, feedback.payoffs.dtype)
        seen = feedback.with_only(feedback.payoffs + self.noise * noise, feedback.strategy)
        # The counter is far from those that the noise used.
        return self.learner.update(state, dataclasses.replace(seen, _key=jax.random.fold_in(feedback.key, 2**31)))
