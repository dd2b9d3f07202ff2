"""Rules that turn expected payoffs into a mixed strategy."""

import abc
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxlearn.core.fields import field
from jaxlearn.core.values import as_array, require_choice
from jaxlearn.responses.regularizers import Entropy, Regularizer, as_regularizer


class Response(eqx.Module):
    """A map from one payoff vector to a mixed strategy."""

    @abc.abstractmethod
    def __call__(self, payoffs: Any, current: Array | None = None, error: ArrayLike = 0.0) -> Float[Array, " actions"]:
        """Returns the response to `payoffs`.

        Args:
            payoffs: The expected payoff of each action.
            current: The strategy played last, if there is one.
            error: How far rounding may have moved each payoff.
        """


class Best(Response):
    """The best response. Payoffs that differ only by rounding are tied.

        >>> print(jl.responses.Best(ties="uniform")([1.0, 0.0, 1.0]))
        [0.5 0.  0.5]

    Attributes:
        ties: `"lowest"` takes the lowest index and `"uniform"` mixes equally. `"keep"` stays with the current
            action if it is among the best, and otherwise takes the lowest.
    """

    ties: Literal["lowest", "uniform", "keep"] = eqx.field(static=True, default="lowest")

    def __check_init__(self) -> None:
        require_choice(self.ties, ("lowest", "uniform", "keep"), "ties")

    def __call__(self, payoffs: Any, current: Array | None = None, error: ArrayLike = 0.0) -> Float[Array, " actions"]:
        payoffs = _as_vector(payoffs)
        best, index = payoffs + error >= jnp.max(payoffs - error), jnp.arange(len(payoffs))
        chosen = best if self.ties == "uniform" else index == jnp.min(jnp.where(best, index, len(index)))
        weights = chosen.astype(payoffs.dtype)
        if self.ties == "keep" and current is not None:
            kept = jnp.where(best, jnp.asarray(current), 0)
            weights = jnp.where(jnp.sum(kept) > 0, kept, weights)
        return weights / jnp.sum(weights)


class Logit(Response):
    """`softmax(payoffs / temperature)`: the smoothed best response of the entropy."""

    temperature: Float[Array, "*batch"] = field(domain="positive")

    def __call__(self, payoffs: Any, current: Array | None = None, error: ArrayLike = 0.0) -> Float[Array, " actions"]:
        return logit(_as_vector(payoffs), self.temperature)


class Smoothed(Response):
    """The strategy `p` that maximizes `<p, payoffs> + temperature · regularizer(p)`. It is differentiable.

        >>> response = jl.responses.Smoothed(1.0, jl.responses.LogBarrier())
        >>> [round(float(p), 4) for p in response([8 / 3, 0.0])]
        [0.75, 0.25]

    Attributes:
        temperature: The paper's ζ.
        regularizer: The paper's ν: `Entropy()`, `LogBarrier()`, `Tsallis(q)`, or any smooth, strictly concave
            function of a strategy.
    """

    temperature: Float[Array, "*batch"] = field(domain="positive")
    regularizer: Regularizer = eqx.field(converter=as_regularizer, default=Entropy())

    def __call__(self, payoffs: Any, current: Array | None = None, error: ArrayLike = 0.0) -> Float[Array, " actions"]:
        return self.regularizer.maximize(_scaled(_as_vector(payoffs), self.temperature))


def respond_to_belief(
    response: Response, belief: Array, utility: Array, current: Array | None
) -> Float[Array, " actions"]:
    """The response to the payoffs that `belief` expects, given how far rounding may have moved them."""
    payoffs, size = (jnp.dot(table, belief, precision="highest") for table in (utility, jnp.abs(utility)))
    return response(payoffs, current, 2 * jnp.finfo(size.dtype).eps * size)


def logit(payoffs: Float[Array, " actions"], temperature: Float[Array, ""]) -> Float[Array, " actions"]:
    return Entropy().maximize(_scaled(payoffs, temperature))


def log_of_start(start: Float[Array, " actions"]) -> Float[Array, " actions"]:
    """A logit is never exactly pure, so a starting probability of 0 counts as 1e-30."""
    return jnp.log(jnp.maximum(start, 1e-30))


def normalized(weights: Float[Array, " actions"], default: Array | None = None) -> Float[Array, " actions"]:
    """`weights` over their sum, or `default` (uniform, if there is none) where they are all 0."""
    total = jnp.sum(weights)
    fallback = 1 / len(weights) if default is None else default
    return jnp.where(total == 0, fallback, weights / jnp.where(total == 0, 1, total))


def _scaled(payoffs: Array, temperature: Array) -> Array:
    if temperature.ndim:
        raise ValueError(f"a response answers one payoff vector: use jax.vmap for temperatures {temperature.shape}")
    # Shifting before dividing keeps a tiny temperature from overflowing.
    return (payoffs - jax.lax.stop_gradient(jnp.max(payoffs))) / temperature


def _as_vector(payoffs: Any) -> Array:
    payoffs = as_array(payoffs, "payoffs")
    if payoffs.ndim != 1:
        raise ValueError(f"a response answers one payoff vector: use jax.vmap for shape {payoffs.shape}")
    return payoffs
