"""Runs any loop over the rows of recorded data on the engine, for the layers on top."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.core.draws import Dice, as_key_data
from jaxlearn.core.fields import Declaration, declare
from jaxlearn.engine.execute import run_program
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.placement import Wishes
from jaxlearn.engine.program import Program, Traits
from jaxlearn.engine.recording import plan_recording


class Fold(eqx.Module):
    """A loop written for one sequence. Declare its arrays as a learner's; their leading axes are batch axes."""

    @property
    @abc.abstractmethod
    def actions(self) -> int:
        """The length of the vectors that it works on."""

    @abc.abstractmethod
    def begin(self) -> Any:
        """Returns the first state."""

    @abc.abstractmethod
    def step(self, state: Any, row: Int[Array, ""], uniform: Float[Array, ""] | None) -> tuple[Any, Any]:
        """Returns the next state, and what to keep of this row, if anything. `uniform` needs a key."""

    def result(self, state: Any) -> Any:
        return state


def fold(loop: Fold, rows: int, key: Array | None = None) -> tuple[Any, Any]:
    """Returns the loop's last result, and what it kept, with an axis of rows after the batch axes."""
    jobs = Batch.of(_Folding(loop, as_key_data(key)))
    program = Program.of(jobs)
    kept = bool(program.report.outputs)
    recording = plan_recording(1 if kept else None, 0, rows, int(np.prod(jobs.shape)) * program.report_bytes)
    results, _ = run_program(program, jobs if key is None else jobs.with_keys("key"), recording, None, Wishes())
    return program.carry_skeleton.unpack(results.carry)[2], program.report_skeleton.unpack(results.history)


class _Folding(eqx.Module):
    """The four stages of a program. The carry is the state, the latest row's details and the result."""

    loop: Fold
    key: Array | None = declare(Declaration((2,)))

    @property
    def traits(self) -> Traits:
        return Traits(self.loop.actions)

    def begin(self) -> Any:
        state = jax.tree.map(jnp.asarray, self.loop.begin())
        details = jax.eval_shape(lambda: self._step(state, jnp.int32(0))[1])
        return state, jax.tree.map(jnp.zeros_like, details), self.loop.result(state)

    def step(self, carry: Any, row: Array) -> Any:
        return *self._step(carry[0], row), carry[2]

    def settle(self, carry: Any) -> Any:
        return *carry[:2], self.loop.result(carry[0])

    def report(self, carry: Any, rows: Array) -> Any:
        return carry[1]

    def _step(self, state: Any, row: Array) -> tuple[Any, Any]:
        return self.loop.step(state, row, None if self.key is None else Dice(self.key, row + 1).uniform(0))
