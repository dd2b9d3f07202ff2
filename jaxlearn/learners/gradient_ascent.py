"""Projected gradient ascent, plain and optimistic."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import normalized
from jaxlearn.schedules import Schedule, as_schedule


class GradientAscentState(NamedTuple):
    point: Sum
    ahead: Float[Array, " actions"] | None


class GradientAscent(Learner):
    """`z ← Π(z + rate · payoffs)`, where `Π` is the nearest point of the simplex. It plays `z`.

    With `optimism` it plays `Π(z + optimism · rate · payoffs)`, a step further along the latest payoffs. Without,
    from a uniform start and with payoffs in [0, 1], the average regret after `n` rounds is at most
    `1 / (2 · rate · n) + rate · K / 8`.

        >>> print(jl.play(jl.Stream([[1.0, 0.0]]), jl.GradientAscent(rate=0.5)).strategy[0])
        [0.75 0.25]

    Zinkevich (2003), "Online convex programming and generalized infinitesimal gradient ascent", and Rakhlin and
    Sridharan (2013), "Optimization, learning, and games with predictable sequences".

    Attributes:
        rate: A number or a schedule, whose value for round `t` applies to that round's payoffs.
        optimism: 1 gives optimistic gradient ascent, whose play converges in zero-sum games at small rates.
    """

    rate: Float[Array, "*batch"] | Schedule = field(domain="nonnegative", converter=as_schedule)
    optimism: Float[Array, "*batch"] | None = field(domain="nonnegative", default=None)

    def init(self, problem: Problem) -> GradientAscentState:
        first = jnp.full(problem.actions, 1 / problem.actions) if problem.start is None else problem.start
        return GradientAscentState(Sum.of(first), None if self.optimism is None else first)

    def strategy(self, state: GradientAscentState) -> Float[Array, " actions"]:
        return normalized(state.point.value if state.ahead is None else state.ahead)

    def update(self, state: GradientAscentState, feedback: Feedback) -> GradientAscentState:
        rate: Any = self.rate(feedback.round) if isinstance(self.rate, Schedule) else self.rate
        step = rate * feedback.centered
        point = _projected(state.point, step)
        return GradientAscentState(
            point, None if self.optimism is None else _projected(point, self.optimism * step).value
        )


def _projected(point: Sum, step: Array) -> Sum:
    """The nearest distribution to `point + step`, which lowers the entries that stay positive by a common amount."""
    target = jax.lax.stop_gradient(point.value + step)
    counts = jnp.arange(1, len(target) + 1, dtype=target.dtype)
    levels = (jnp.cumsum(jnp.sort(target, descending=True)) - 1) / counts
    kept = target > jnp.max(levels)
    # Summing the point and the step apart keeps a small step from drowning in rounding.
    excess = (jnp.sum(jnp.where(kept, point.value, 0)) - 1) + jnp.sum(jnp.where(kept, step, 0))
    moved = point.add(step - excess / jnp.sum(kept.astype(target.dtype)))
    return jax.tree.map(lambda part: jnp.where(kept & (moved.value > 0), part, 0), moved)
