"""A loop over the rows of recorded data, for the layers on top."""

import abc
import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
from jaxtyping import Array

from jaxlearn.dynamics.checkpoints import replayed
from jaxlearn.engine.packing import conformed
from jaxlearn.engine.tasks import Derivative, Task


class Fold(Task):
    """A scan that is written for one sequence. It returns its result, and what it kept of each row."""

    reversible: bool = eqx.field(static=True, default=False, kw_only=True)

    @abc.abstractmethod
    def begin(self) -> Any:
        """Returns the first state."""

    @abc.abstractmethod
    def rows(self) -> Any:
        """Returns a pytree of arrays that lead with an axis of rows."""

    @abc.abstractmethod
    def step(self, state: Any, row: Any) -> tuple[Any, Any]:
        """Returns the next state, and what to keep of this row, if anything."""

    def result(self, state: Any) -> Any:
        return state

    def __call__(self) -> tuple[Any, Any]:
        def step(state: Any, row: Array) -> tuple[Any, Any]:
            return self.step(state, row)

        state, kept = jax.lax.scan(replayed(step) if self.reversible else step, conformed(self.begin()), self.rows())
        return self.result(state), kept

    def under_derivative(self, derivative: Derivative) -> Self:
        return dataclasses.replace(self, reversible=derivative == "reverse")
