"""Rates that change with the round."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxlearn.core.fields import field
from jaxlearn.core.values import float_dtype

__all__ = ["Power", "Schedule", "as_schedule"]


class Schedule(eqx.Module):
    """A function of the round whose parameters, declared with `jl.field`, batch and differentiate."""

    @abc.abstractmethod
    def __call__(self, round: Int[ArrayLike, ""]) -> Float[Array, ""]:
        """Returns the value for `round`, counted from 1."""


class Power(Schedule):
    """`scale * round ** exponent`. A negative exponent decays.

    >>> float(jl.schedules.Power(scale=2.0, exponent=-0.5)(4))
    1.0
    """

    scale: Float[Array, "*batch"] = field(domain="nonnegative")
    exponent: Float[Array, "*batch"] = field(domain="real")

    def __call__(self, round: Int[ArrayLike, ""]) -> Float[Array, ""]:
        return self.scale * jnp.asarray(round, self.scale.dtype) ** self.exponent


class FromSteps(Schedule):
    """An optax schedule: a function of the number of updates made so far, which starts at 0."""

    function: Callable[[Any], Any] = eqx.field(static=True)

    def __call__(self, round: Int[ArrayLike, ""]) -> Float[Array, ""]:
        return jnp.asarray(self.function(round - 1), float_dtype())


def as_schedule(value: Any) -> Any:
    """Wraps a plain function, which is no pytree of arrays, and leaves anything else as it is."""
    if isinstance(value, Schedule) or not (callable(value) or isinstance(value, eqx.Module)):
        return value
    if isinstance(value, eqx.Module | type):
        raise TypeError(f"a rate must be a number, a jl.schedules object or a function of the step, got {value!r:.60}")
    return FromSteps(value)
