"""Runs a belief process over recorded outcomes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.beliefs.process import Beliefs
from jaxlearn.core.fields import check_sizes
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.measure import Measure, Round
from jaxlearn.core.values import as_count, require
from jaxlearn.environments.stream import Stream
from jaxlearn.verbs.play import play


def track(process: Beliefs, outcomes: Any, num_outcomes: int, key: Array | None = None) -> Float[Array, "*batch T Y"]:
    """Returns the belief after each observation.

    The batch axes of the process, the outcomes and the keys broadcast, as in `play`.

    Args:
        process: Any `jl.beliefs` process.
        outcomes: Whole numbers from 0 to `num_outcomes - 1`, of shape `(*batch, T)`.
        num_outcomes: The number of possible outcomes.
        key: A key, for a process that is random.
    """
    require(process, Beliefs, "process", "a jl.beliefs process")
    num_outcomes = as_count(num_outcomes, "num_outcomes", least=1)
    check_sizes(process, {"outcomes": num_outcomes})
    stream = Stream.from_outcomes(np.zeros((1, num_outcomes)), outcomes)
    history = play(stream, _Onlooker(process), key=key, sample=False, record=1, measures={"belief": _Belief()}).history
    assert history is not None
    return history.measures["belief"]


class _Onlooker(Learner):
    """Has one action, and so nothing to do but believe."""

    process: Beliefs

    def init(self, problem: Problem) -> tuple[Any, Array]:
        return self._with_belief(self.process.init(problem.outcomes, None))

    def strategy(self, state: tuple[Any, Array]) -> Array:
        return jnp.ones(1)

    def update(self, state: tuple[Any, Array], feedback: Feedback) -> tuple[Any, Array]:
        return self._with_belief(self.process.update(state[0], feedback))

    def _with_belief(self, state: Any) -> tuple[Any, Array]:
        return state, self.process.belief(state)


class _Belief(Measure):
    def init(self, example: Round) -> Array:
        return example.states[0][1]

    def update(self, state: Array, round: Round) -> Array:
        return round.states[0][1]
