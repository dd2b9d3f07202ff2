"""Coordinates in which a step of 1 is a large change to any parameter, whatever its unit and its domain.

They are logarithmic near the bounds of a domain and far from 0. The logarithm starts a little beyond a bound that
is allowed, so that the bound itself has a finite coordinate and a slope that does not vanish.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.optimize.parameters import Parameters

_BEYOND = 0.02
# How far a coordinate may go toward a bound that is not allowed, or toward infinity. Float32 can tell both apart.
_NEAREST, _FARTHEST = 15.0, 30.0


class Coordinates(NamedTuple):
    """For each entry, a map from the box `[least, most]` onto the domain `[low, high]`.

    With two bounds it is `origin + scale · sigmoid(u)`, with one `origin + scale · exp(u)`, and with none
    `scale · sinh(u)`, or `u` itself where `linear`.
    """

    bounds: np.ndarray
    origin: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    least: np.ndarray
    most: np.ndarray
    linear: bool

    @staticmethod
    def around(parameters: Parameters, unit: float = 1.0, linear: bool = False) -> "Coordinates":
        """Scales each coordinate to its field's values. `unit` is the scale of an unbounded field that is all 0."""
        rows = []
        for own in parameters.free:
            (low, high), (low_allowed, high_allowed) = own.domain.interval, own.domain.closed
            values, bounds = parameters.values[own.entries], int(np.isfinite([low, high]).sum())
            if bounds == 2:
                origin = low - _BEYOND * (high - low) * low_allowed
                scale = high + _BEYOND * (high - low) * high_allowed - origin
            elif bounds == 1:
                edge, sign = (low, 1) if np.isfinite(low) else (high, -1)
                scale = sign * (_size(values - edge) or 1.0)
                origin = edge - _BEYOND * scale * (low_allowed or high_allowed)
            else:
                origin, scale = 0.0, _size(values) or unit
            allowed = (low_allowed, high_allowed)[:: 1 if scale > 0 else -1]
            rows.append(np.tile([bounds, origin, scale, low, high, *allowed], (len(values), 1)))
        bounds, origin, scale, low, high, first_allowed, last_allowed = np.concatenate(rows).T
        loose = Coordinates(
            bounds, origin, scale, low, high, np.full_like(low, -np.inf), np.full_like(low, np.inf), linear
        )
        first, last = (loose.of(np.where(scale > 0, *ends)) for ends in ((low, high), (high, low)))
        start, unlimited = loose.of(parameters.values), (bounds == 0) & linear
        reach = np.where(unlimited, np.inf, np.where((bounds == 2) | (origin != 0), _NEAREST, _FARTHEST))
        least = np.where(first_allowed, first, np.minimum(-reach, start))
        return loose._replace(least=least, most=np.where(last_allowed, last, np.maximum(reach, start)))

    def of(self, values: np.ndarray) -> np.ndarray:
        """The coordinates of `values`."""
        with np.errstate(all="ignore"):
            share = (values - self.origin) / self.scale
            free = values if self.linear else np.arcsinh(share)
            point = np.select([self.bounds == 2, self.bounds == 1], [np.log(share / (1 - share)), np.log(share)], free)
        return np.clip(point, self.least, self.most)

    def values(self, point: Any) -> Any:
        """The values at `point`, in NumPy or in JAX. On the edge of the box they are exactly the bounds."""
        xp, fixed = (np, np.asarray) if isinstance(point, np.ndarray) else (jnp, jax.lax.stop_gradient)
        grown = xp.exp(xp.where((self.bounds == 0) & self.linear, 0, point))
        share = xp.where(
            self.bounds == 2, grown / (1 + grown), xp.where(self.bounds == 1, grown, (grown - 1 / grown) / 2)
        )
        values = xp.where((self.bounds == 0) & self.linear, point, self.origin + self.scale * share)
        exact = xp.clip(fixed(values), self.low, self.high)
        for edge, bound in zip(self.edges(point), (self.low, self.high), strict=True):
            exact = xp.where(edge, bound, exact)
        return exact + (values - fixed(values))

    def slopes(self, point: np.ndarray) -> np.ndarray:
        """The derivative of each value in its coordinate."""
        grown = np.exp(point)
        return self.scale * np.select(
            [self.bounds == 2, self.bounds == 1], [grown / (1 + grown) ** 2, grown], np.cosh(point)
        )

    def edges(self, point: Any) -> tuple[Any, Any]:
        """Whether each entry is on an allowed lower bound, and on an allowed upper one."""
        first, last = point <= self.least, point >= self.most
        beyond = self.origin + self.scale * (self.bounds == 2)
        low_allowed = np.isfinite(self.low) & (self.origin < self.low)
        high_allowed = np.isfinite(self.high) & (beyond > self.high)
        rising = self.scale > 0
        return first & low_allowed, ((last & rising) | (first & ~rising)) & high_allowed


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))
