"""Players who now and then revise their action, with an eye only to the latest round."""

import abc
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.sums import Sum
from jaxlearn.responses.rules import Best, logit


class Revising(Learner):
    """Keeps its action with probability `inertia`. Otherwise it responds, or with probability `mutation` errs.

    In expected play and in `flow` its strategy stands for its action, which gives the mean dynamic of a population.
    """

    inertia: eqx.AbstractVar[Float[Array, "*batch"]]
    mutation: eqx.AbstractVar[Float[Array, "*batch"]]

    @abc.abstractmethod
    def respond(self, feedback: Feedback) -> Float[Array, " actions"]: ...

    def init(self, problem: Problem) -> Sum:
        return Sum.of(jnp.full(problem.actions, 1 / problem.actions) if problem.start is None else problem.start)

    def strategy(self, state: Sum) -> Float[Array, " actions"]:
        # Rounding can leave a probability that has faded away just below 0.
        return jnp.where(state.value < 0, 0, state.value)

    def drift(self, state: Sum, feedback: Feedback) -> Float[Array, " actions"]:
        return (1 - self.inertia) * (self._revised(feedback) - state.value)

    def update(self, state: Sum, feedback: Feedback) -> Sum:
        if feedback._action is None:
            return state.add(self.drift(state, feedback))
        return Sum.of(self.inertia * feedback.played + (1 - self.inertia) * self._revised(feedback))

    def _revised(self, feedback: Feedback) -> Float[Array, " actions"]:
        return (1 - self.mutation) * self.respond(feedback) + self.mutation / len(feedback.payoffs)


class LogitDynamics(Revising):
    """Revises to `softmax(payoffs / temperature)`, for the latest round's payoffs.

    Its rest points are the logit equilibria. As `inertia` nears 1 in a potential game, sampled play visits each
    profile in proportion to `exp(potential / temperature)`.

        >>> learner = jl.LogitDynamics(temperature=1 / math.log(3), inertia=0.5)
        >>> round(float(jl.play(jl.Stream([[1.0, 0.0]]), learner).strategy[0][0]), 3)
        0.625

    Blume (1993), "The statistical mechanics of strategic interaction".

    Attributes:
        inertia: The chance of keeping the last action, without revising.
        mutation: The chance that a revision is uniformly random.
    """

    temperature: Float[Array, "*batch"] = field(domain="positive")
    inertia: Float[Array, "*batch"] = field(domain="unit", default=0.0)
    mutation: Float[Array, "*batch"] = field(domain="unit", default=0.0)

    def respond(self, feedback: Feedback) -> Float[Array, " actions"]:
        return logit(feedback.payoffs, self.temperature)


class BestResponseDynamics(Revising):
    """Revises to a best response to the latest round. With no inertia or mutation it is Cournot's rule.

        >>> run = jl.play(jl.games.matching_pennies(), jl.BestResponseDynamics(), rounds=1, start=[[1, 0], [1, 0]])
        >>> print(*run.strategy)
        [1. 0.] [0. 1.]

    Kandori, Mailath and Rob (1993), "Learning, mutation, and long run equilibria in games".

    Attributes:
        inertia, mutation: As in `LogitDynamics`.
        ties: As in `jl.responses.Best`.
    """

    inertia: Float[Array, "*batch"] = field(domain="unit", default=0.0)
    mutation: Float[Array, "*batch"] = field(domain="unit", default=0.0)
    ties: Literal["lowest", "uniform", "keep"] = eqx.field(static=True, default="keep")

    def __check_init__(self) -> None:
        Best(self.ties)

    def respond(self, feedback: Feedback) -> Any:
        if feedback.continuous:
            raise TypeError(
                "BestResponseDynamics has no continuous form, since a best response jumps: use LogitDynamics"
            )
        rounding = 2 * jnp.finfo(feedback.payoffs.dtype).eps * jnp.abs(feedback.payoffs)
        return Best(self.ties)(feedback.payoffs, feedback.played, rounding)
