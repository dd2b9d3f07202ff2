"""Play by the gradient of a potential of the regrets."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.fields import is_dynamic, leaves
from jaxlearn.core.learner import Feedback, Learner, Problem, Setting
from jaxlearn.core.sums import Sum
from jaxlearn.core.values import as_module, is_traced
from jaxlearn.potentials import FromFunction, PotentialFunction
from jaxlearn.responses.rules import normalized


class Potential(Learner):
    """`p ∝ ∇P(R)`, where `R` sums `payoffs - <strategy, payoffs>`, or uniform where the gradient is 0.

    In `flow`, `P(R)` never changes. So regret stays bounded if the set where `P ≤ P(0)` is bounded above.

        >>> learner = jl.Potential(lambda regrets: jax.nn.softplus(regrets).sum())
        >>> run = jl.flow(jl.Game([1.0, 0.0]), learner, duration=100.0)
        >>> round(float(learner.potential(run.state[0].value)) / math.log(2), 4)
        2.0

    Sorin (2009), "Exponential weight algorithm in continuous time", Proposition 3.1.

    Attributes:
        potential: A `jl.potentials` object, or any differentiable function of the regrets whose gradient is never
            negative. A run fails if it is.
    """

    potential: PotentialFunction = eqx.field(
        converter=lambda value: as_module(value, PotentialFunction, FromFunction, "potential", "the regrets")
    )

    def validate(self, setting: Setting) -> None:
        if not setting.continuous or is_traced(self):
            return
        # No built-in gradient at 0 shrinks as a parameter grows, so the least of each is the one to try.
        lowest = iter([np.asarray(leaf.value).min(tuple(range(len(leaf.batch)))) for leaf in leaves(self.potential)])
        least = jax.tree.map(lambda leaf: next(lowest) if is_dynamic(leaf) else leaf, self.potential)
        with jax.ensure_compile_time_eval():
            direction = least.direction(jnp.zeros(setting.actions))
        if not is_traced(direction) and not np.asarray(direction).any():
            raise ValueError(
                "this potential's gradient is 0 at zero regret, so its flow has no solution: give it a positive offset"
            )

    def init(self, problem: Problem) -> Sum:
        return Sum.of(jnp.zeros(problem.actions))

    def strategy(self, state: Sum) -> Float[Array, " actions"]:
        direction = self.potential.direction(state.value)
        return normalized(jnp.where(direction < 0, jnp.nan, direction))

    def drift(self, state: Sum, feedback: Feedback) -> Float[Array, " actions"]:
        if feedback.continuous:
            # A traced potential escapes `validate`, so the solve must fail instead.
            return jnp.where(self.potential.direction(state.value).any(), feedback.regrets, jnp.nan)
        return feedback.regrets
