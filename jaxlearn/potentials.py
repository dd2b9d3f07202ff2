"""Functions of the summed regrets, for `jl.Potential`."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field

__all__ = ["Blackwell", "Exponential", "Polynomial", "PotentialFunction"]


class PotentialFunction(eqx.Module):
    """A differentiable function that never falls as a regret rises. Declare its parameters with `jl.field`."""

    @abc.abstractmethod
    def __call__(self, regrets: Float[Array, " actions"]) -> Float[Array, ""]: ...

    def direction(self, regrets: Float[Array, " actions"]) -> Float[Array, " actions"]:
        """Returns the gradient, or any positive multiple of it."""
        return jax.grad(self)(regrets)


class Exponential(PotentialFunction):
    """`Σ exp(rate · R)`, which gives `Hedge(rate)`."""

    rate: Float[Array, "*batch"] = field(domain="nonnegative", default=1.0)

    def __call__(self, regrets: Array) -> Array:
        return jnp.sum(jnp.exp(self.rate * regrets))

    def direction(self, regrets: Array) -> Array:
        return jnp.exp(self.rate * (regrets - jax.lax.stop_gradient(jnp.max(regrets))))


class Polynomial(PotentialFunction):
    """`Σ max(R + offset, 0) ** power`. `flow` needs a positive offset, or the gradient vanishes at the start."""

    power: Float[Array, "*batch"] = field(domain="(1, inf)")
    offset: Float[Array, "*batch"] = field(domain="nonnegative", default=0.0)

    def __call__(self, regrets: Array) -> Array:
        return jnp.sum(jnp.maximum(regrets + self.offset, 0) ** self.power)

    def direction(self, regrets: Array) -> Array:
        shifted = regrets + self.offset
        logs = jnp.log(jnp.where(shifted > 0, shifted, 1))
        # Dividing by the largest first keeps a high power from overflowing.
        largest = jax.lax.stop_gradient(jnp.max(jnp.where(shifted > 0, logs, jnp.finfo(logs.dtype).min)))
        return jnp.where(shifted > 0, jnp.exp((self.power - 1) * jnp.where(shifted > 0, logs - largest, 0)), 0)


class Blackwell(PotentialFunction):
    """`Σ max(R + offset, 0)²`. With no offset it gives regret matching; `flow` needs a positive one."""

    offset: Float[Array, "*batch"] = field(domain="nonnegative", default=0.0)

    def __call__(self, regrets: Array) -> Array:
        shifted = regrets + self.offset
        return jnp.sum(jnp.where(shifted > 0, shifted, 0) ** 2)


class FromFunction(PotentialFunction):
    """A user's plain function."""

    function: Callable[[Array], Any] = eqx.field(static=True)

    def __call__(self, regrets: Array) -> Array:
        return self.function(regrets)
