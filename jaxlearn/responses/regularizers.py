"""Concave functions of a strategy, which smooth the best response."""

import abc
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.values import as_module
from jaxlearn.responses.newton import maximize_on_simplex

# A payoff this far below the best gets no weight to speak of, and an infinite gap would give NaN.
_WIDEST_GAP = 1e30


class Regularizer(eqx.Module):
    """A smooth, strictly concave function of a strategy. Declare its parameters with `jl.field`."""

    @abc.abstractmethod
    def __call__(self, strategy: Float[Array, " actions"]) -> Float[Array, ""]: ...

    def maximize(self, payoffs: Float[Array, " actions"]) -> Float[Array, " actions"]:
        """Returns the `p` that maximizes `<p, payoffs> + self(p)`, for payoffs whose maximum is 0."""
        return maximize_on_simplex(self, jnp.maximum(payoffs, -_WIDEST_GAP))


class Entropy(Regularizer):
    """`-Σ p log p`, which gives the logit response."""

    def __call__(self, strategy: Array) -> Array:
        return -jnp.sum(strategy * jnp.log(jnp.where(strategy > 0, strategy, 1)))

    def maximize(self, payoffs: Array) -> Array:
        weights = jnp.exp(payoffs)
        return weights / jnp.sum(weights)


class LogBarrier(Regularizer):
    """`Σ log p`. An action's probability falls only as the inverse of its loss."""

    def __call__(self, strategy: Array) -> Array:
        return jnp.sum(jnp.log(strategy))

    def maximize(self, payoffs: Array) -> Array:
        return _inverse_power(-payoffs, 1.0)


class Tsallis(Regularizer):
    """`(Σ p**q - 1) / (1 - q)`. It tends to the entropy as `q` tends to 1."""

    q: Float[Array, "*batch"] = field(domain="(0, 1)", default=0.5)

    def __call__(self, strategy: Array) -> Array:
        return (jnp.sum(strategy**self.q) - 1) / (1 - self.q)

    def maximize(self, payoffs: Array) -> Array:
        return _inverse_power(-payoffs * (1 - self.q) / self.q, 1 / (1 - self.q))


class FromFunction(Regularizer):
    """A user's plain function."""

    function: Callable[[Array], Any] = eqx.field(static=True)

    def __call__(self, strategy: Array) -> Array:
        return self.function(strategy)


def as_regularizer(value: Any) -> Regularizer:
    return as_module(value, Regularizer, FromFunction, "regularizer", "a strategy")


def _inverse_power(gaps: Array, power: Array | float) -> Array:
    """Returns `(1 + shift + gaps) ** -power`, with the shift that makes it sum to 1."""
    gaps = jnp.minimum(gaps, _WIDEST_GAP)

    def weights(shift: Array) -> Array:
        return jnp.exp(-power * jnp.log1p(shift + gaps))

    def improve(_: Any, shift: Array) -> Array:
        # Newton's step on `total ** (-1 / power)`, which is concave and nearly linear, so it never overshoots.
        terms = weights(shift)
        total = jnp.sum(terms)
        return shift + jnp.expm1(jnp.log(total) / power) * total / jnp.sum(terms / (1 + shift + gaps))

    steps = 4 + math.ceil(math.log2(len(gaps)))
    terms = weights(jax.lax.fori_loop(0, steps, improve, jnp.zeros((), gaps.dtype)))
    return terms / jnp.sum(terms)
