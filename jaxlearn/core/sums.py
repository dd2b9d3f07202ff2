"""Running sums that stay accurate in float32."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike


class Sum(eqx.Module):
    """Kahan's compensated sum: `error` holds what rounding has dropped from `value` so far.

    A plain float32 sum stops growing once its terms fall below 1e-7 of it. This one does not.

        >>> total = jl.Sum.of(2.0**24)
        >>> int(total.add(1.0).add(1.0).value) - 2**24
        2
    """

    value: Array
    error: Array

    @staticmethod
    def of(value: ArrayLike) -> "Sum":
        """Starts a sum at `value`."""
        value = jnp.asarray(value)
        return Sum(value, jnp.zeros_like(value))

    def add(self, term: ArrayLike) -> "Sum":
        """Returns the sum with `term` added."""
        corrected = self.error + term
        value = self.value + corrected
        return Sum(value, jax.lax.stop_gradient(corrected - (value - self.value)))


def move(state: Any, change: Any) -> Any:
    """Adds `change` to `state`. It has `None` where nothing moves, and a plain array for a `Sum`."""

    def add(part: Any, old: Any) -> Any:
        return old if part is None else old.add(part) if isinstance(old, Sum) else old + part

    return jax.tree.map(add, change, state, is_leaf=lambda node: node is None)
