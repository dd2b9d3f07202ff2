"""The losses of a forecast. Each takes one prediction and one target."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.values import require_choice

NAMES = ("square", "absolute", "pinball", "log")
# Float32 can still tell this from 0 beside 1.
_LEAST_PROBABILITY = 1e-7


class Loss(eqx.Module):
    """One of `NAMES`, or a function."""

    kind: str | Callable[[Array, Array], Array] = eqx.field(static=True)
    quantile: Float[Array, "*batch"] | None = field(domain="(0, 1)", default=None)

    def __check_init__(self) -> None:
        if not callable(self.kind):
            require_choice(self.kind, NAMES, "loss")
        if (self.kind == "pinball") != (self.quantile is not None):
            raise ValueError("the pinball loss needs a quantile, and no other loss takes one")

    def __call__(self, prediction: Float[Array, ""], target: Float[Array, ""]) -> Float[Array, ""]:
        error = prediction - target
        if callable(self.kind):
            if jnp.shape(loss := self.kind(prediction, target)):
                raise ValueError(
                    f"loss must give one number for one prediction and target, got shape {jnp.shape(loss)}"
                )
            return jnp.asarray(loss, error.dtype)
        if self.kind == "square":
            return error**2
        if self.kind == "absolute":
            return error * jnp.sign(error)
        if self.quantile is not None:
            return error * (jnp.where(error > 0, 1, 0) - self.quantile)
        likely = _LEAST_PROBABILITY + (1 - 2 * _LEAST_PROBABILITY) * jnp.clip(
            jnp.stack([prediction, 1 - prediction]), -1e-8, 2
        )
        return -target * jnp.log(likely[0]) - (1 - target) * jnp.log(likely[1])

    def check(self, values: Any, name: str) -> None:
        """Raises unless the loss is defined for these forecasts or targets, in which NaN marks a gap."""
        if self.kind == "log" and (outside := (values < 0) | (values > 1)).any():
            place = np.argwhere(outside)[0].tolist()
            raise ValueError(f"the log loss needs {name} from 0 to 1, got {values[*place]:g} at index {place}")
