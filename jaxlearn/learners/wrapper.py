"""What the learners that wrap another have in common."""

from typing import Any

from jaxtyping import Array, Float

from jaxlearn.core.learner import Learner, Problem, Setting
from jaxlearn.core.states import begin_learner
from jaxlearn.core.values import require


class Wrapper(Learner):
    """By default, it plays as the learner within it does."""

    learner: Learner

    def __check_init__(self) -> None:
        require(self.learner, Learner, "learner", "a jl.Learner")

    def validate(self, setting: Setting) -> None:
        self.learner.validate(setting)

    def init(self, problem: Problem) -> Any:
        return begin_learner(self.learner, problem)

    def strategy(self, state: Any) -> Float[Array, " actions"]:
        return self.learner.strategy(self.inner(state))

    def inner(self, state: Any) -> Any:
        """The wrapped learner's part of `state`."""
        return state
