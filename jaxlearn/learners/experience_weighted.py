"""Experience-weighted attraction."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import log_of_start


class ExperienceWeightedState(NamedTuple):
    logits: Sum  # `sensitivity` times the attractions, less a common shift that keeps the leader near 0.
    experience: Sum


class ExperienceWeighted(Learner):
    """Camerer and Ho's rule, which spans reinforcement and belief learning. It plays `softmax(λ · A)`, where

        A ← (φ · N · A + (δ + (1 - δ) · chosen) · payoffs) / (ρ · N + 1),    N ← ρ · N + 1.

    `chosen` marks the action drawn, or is the mixed strategy in expected play. Unless δ is 1, adding a constant to the
    payoffs changes play. `start=` takes the place of the initial attractions.

        >>> learner = jl.ExperienceWeighted.weighted_fictitious_play(decay=1.0, sensitivity=math.log(3))
        >>> print(jl.play(jl.Stream([[2.0, 0.0]]), learner).strategy[0].round(2))
        [0.75 0.25]

    Camerer and Ho (1999), "Experience-weighted attraction learning in normal form games".

    Attributes:
        decay: φ, the share of the attractions that lasts a round.
        experience_decay: ρ, likewise for the experience. `None` ties it to `decay`.
        imagination: δ, the weight on the payoffs of the actions not chosen.
        sensitivity: λ, per unit of payoff.
        initial_experience: The first N.
        initial_attractions: The first A; 0 by default. Only their differences matter.
    """

    decay: Float[Array, "*batch"] = field(domain="unit")
    experience_decay: Float[Array, "*batch"] | None = field(domain="unit", optional=True)
    imagination: Float[Array, "*batch"] = field(domain="unit")
    sensitivity: Float[Array, "*batch"] = field(domain="nonnegative")
    initial_experience: Float[Array, "*batch"] = field(domain="nonnegative", default=1.0)
    initial_attractions: Float[Array, "*batch actions"] | None = field("actions", "scores", default=None)

    @classmethod
    def reinforcement(cls, decay: Any, sensitivity: Any) -> Self:
        """Cumulative reinforcement, `A ← φ · A + chosen · payoffs`: δ = ρ = 0 and N = 1."""
        return cls(decay, 0.0, 0.0, sensitivity)  # pyright: ignore[reportArgumentType]

    @classmethod
    def weighted_fictitious_play(cls, decay: Any, sensitivity: Any, initial_experience: Any = 1.0) -> Self:
        """The logit response to beliefs that weigh a round `n` rounds old by `φ ** n`: δ = 1 and ρ = φ."""
        return cls(decay, None, 1.0, sensitivity, initial_experience)  # pyright: ignore[reportArgumentType]

    def init(self, problem: Problem) -> ExperienceWeightedState:
        attractions = jnp.zeros(problem.actions) if self.initial_attractions is None else self.initial_attractions
        logits = self.sensitivity * attractions if problem.start is None else log_of_start(problem.start)
        return ExperienceWeightedState(Sum.of(logits), Sum.of(self.initial_experience))

    def strategy(self, state: ExperienceWeightedState) -> Float[Array, " actions"]:
        return jax.nn.softmax(state.logits.value)

    def log_strategy(self, state: ExperienceWeightedState) -> Float[Array, " actions"]:
        return jax.nn.log_softmax(state.logits.value)

    def update(self, state: ExperienceWeightedState, feedback: Feedback) -> ExperienceWeightedState:
        logits, before = state.logits.value, state.experience.value
        retention = self.decay if self.experience_decay is None else self.experience_decay
        experience = state.experience.add(1 - (1 - retention) * before)
        earned = self.imagination * feedback.centered + (1 - self.imagination) * feedback.played * feedback.payoffs
        # The rule is written as a change, so that the compensated sums keep what rounding would drop.
        change = (((self.decay - retention) * before - 1) * logits + self.sensitivity * earned) / experience.value
        return ExperienceWeightedState(state.logits.add(change - jax.lax.stop_gradient(jnp.max(logits))), experience)
