"""Feedback with errors in it."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.draws import as_uniform, random_words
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
        # Each uniform number is moved to the middle of its cell, so that none is 0.
        uniforms = as_uniform(random_words(feedback.key, 1, feedback.payoffs.shape)[0])
        noise = math.sqrt(2) * jax.lax.erf_inv((2 * uniforms - 1) + 2.0**-24)
        seen = feedback.with_only(feedback.payoffs + self.noise * noise, feedback.strategy)
        inner_key = jax.random.wrap_key_data(jnp.stack(random_words(feedback.key, 2, ())), impl="threefry2x32")
        return self.learner.update(state, dataclasses.replace(seen, _key=inner_key))
