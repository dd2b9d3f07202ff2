"""Beliefs that are discounted counts of the outcomes: Fudenberg and Levine (2014), sections 3.2 to 3.4."""

import abc
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxlearn.beliefs.conversions import recency_from_growth, recency_from_retention
from jaxlearn.beliefs.process import Beliefs, first_belief, proportions
from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback
from jaxlearn.core.sums import Sum
from jaxlearn.core.values import as_array, is_traced, require_choice


def _apart_from_one(value: Any, name: str) -> Any:
    """The distance from 1 is the recency, so rounding must leave it nearly as it is."""
    if not is_traced(held := as_array(value, name)) and not isinstance(value, jax.Array):
        given = np.asarray(value, float)
        if (spoiled := np.abs(np.asarray(held, float) - given) > 0.01 * np.abs(given - 1)).any():
            raise ValueError(
                f"{name}={given[spoiled][0]:.12g} is so near 1 that float32 would change the recency by over 1%: "
                "give that recency to Recursive, or enable float64 with jax_enable_x64"
            )
    return value


class Discounting(Beliefs):
    """`counts ← (1 - decay) · counts + gain · observation`, with the belief proportional to the counts."""

    prior: eqx.AbstractVar[Float[Array, "*batch outcomes"] | None]

    @abc.abstractmethod
    def decay_and_gain(self) -> tuple[ArrayLike, ArrayLike]: ...

    def init(self, outcomes: int, start: Array | None) -> Sum:
        return Sum.of(first_belief(outcomes, start, self.prior))

    def belief(self, state: Sum) -> Float[Array, " outcomes"]:
        return proportions(state.value)

    def drift(self, state: Sum, feedback: Feedback) -> Float[Array, " outcomes"]:
        decay, gain = self.decay_and_gain()
        return feedback.outcome * gain - state.value * decay

    def update(self, state: Sum, feedback: Feedback) -> Sum:
        return state.add(self.drift(state, feedback))


class Empirical(Discounting):
    """Plain frequencies, in which the prior counts as one observation.

    >>> print(jl.beliefs.track(jl.beliefs.Empirical(), [0], num_outcomes=2))
    [[0.75 0.25]]
    """

    prior: Float[Array, "*batch outcomes"] | None = field("outcomes", "weights", default=None)

    def decay_and_gain(self) -> tuple[float, float]:
        return 0.0, 1.0


class Recursive(Discounting):
    """`φ += recency · (observation - φ)`, from `φ = prior`. `recency` is the paper's μ.

    >>> print(jl.beliefs.track(jl.beliefs.Recursive(0.5), [0, 1], num_outcomes=2))
    [[0.75  0.25 ]
     [0.375 0.625]]
    """

    recency: Float[Array, "*batch"] = field(domain="unit")
    prior: Float[Array, "*batch outcomes"] | None = field("outcomes", "weights", default=None)

    def decay_and_gain(self) -> tuple[Array, Array]:
        return self.recency, self.recency


class WeightedSample(Discounting):
    """Observation `t` weighs `growth ** t`, and the prior `growth / (growth - 1)`. `growth` is the paper's λ.

    Dividing by the total weight as it goes gives `Recursive(1 - 1 / growth)`, so nothing overflows.
    """

    growth: Float[Array, "*batch"] = field(domain="[1, inf)", converter=lambda value: _apart_from_one(value, "growth"))
    prior: Float[Array, "*batch outcomes"] | None = field("outcomes", "weights", default=None)

    def decay_and_gain(self) -> tuple[Array, Array]:
        recency = recency_from_growth(self.growth)
        return recency, recency


class BaseRateNeglect(Discounting):
    """Bayes's rule with the old density raised to the power `retention`, the paper's ν.

    A Dirichlet density stays Dirichlet, with `a ← 1 + retention · (a - 1) + observation`. The state is
    `a - 1`. By default `a` starts at `1 + prior / (1 - retention)`, and the mode is then
    `Recursive(1 - retention, prior)`. The mean is always nearer to uniform.

    Attributes:
        retention: From 0 to 1, which is ordinary Bayesian updating and needs a `concentration`.
        prior: The first mode.
        concentration: The first `a`, in place of `prior`. The mode needs it to be at least 1, and counts as
            uniform while the density is flat.
        estimate: `"mode"` or `"mean"`.
    """

    retention: Float[Array, "*batch"] = field(
        domain="unit", converter=lambda value: _apart_from_one(value, "retention")
    )
    prior: Float[Array, "*batch outcomes"] | None = field("outcomes", "weights", default=None)
    concentration: Float[Array, "*batch outcomes"] | None = field("outcomes", "positive", default=None)
    estimate: Literal["mode", "mean"] = eqx.field(static=True, default="mode")

    def __check_init__(self) -> None:
        require_choice(self.estimate, ("mode", "mean"), "estimate")
        if self.concentration is None:
            if not is_traced(self.retention) and (np.asarray(self.retention) == 1).any():
                raise ValueError("retention=1 gives the default prior infinite weight: pass concentration=")
        elif self.prior is not None:
            raise ValueError("BaseRateNeglect takes either prior or concentration")
        elif self.estimate == "mode" and not is_traced(self.concentration) and np.asarray(self.concentration).min() < 1:
            raise ValueError("a concentration below 1 has no mode, since its density is unbounded: use estimate='mean'")

    def decay_and_gain(self) -> tuple[Array, float]:
        return recency_from_retention(self.retention), 1.0

    def init(self, outcomes: int, start: Array | None) -> Sum:
        if self.concentration is None:
            return Sum.of(first_belief(outcomes, start, self.prior) / (1 - self.retention))
        if start is not None:
            raise ValueError("BaseRateNeglect cannot honor start= when its concentration is given")
        return Sum.of(self.concentration - 1)

    def belief(self, state: Sum) -> Float[Array, " outcomes"]:
        weights = self.posterior(state) if self.estimate == "mean" else state.value
        return proportions(jnp.where(jnp.sum(weights) > 0, weights, 1))

    def posterior(self, state: Sum) -> Float[Array, "*batch outcomes"]:
        """Returns the parameters `a` of the Dirichlet density."""
        return 1 + state.value
