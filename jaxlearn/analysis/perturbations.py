"""The part of a run's state that can be nudged."""

from typing import Any

import equinox as eqx
import jax

from jaxlearn.core.sums import Sum
from jaxlearn.dynamics.intervals import Intervals
from jaxlearn.dynamics.job import Carry, Job


def movable(job: Job, carry: Carry) -> Any:
    """The real arrays of the learners' and the environment's states, with `None` for the rest."""

    def real(node: Any) -> Any:
        return node.value if isinstance(node, Sum) else node if eqx.is_inexact_array(node) else None

    # In `flow`, the environment's place is taken by the solver.
    parts = Carry(carry.states, None if isinstance(job, Intervals) else carry.environment, None)  # pyright: ignore[reportArgumentType]
    return jax.tree.map(real, parts, is_leaf=lambda node: isinstance(node, Sum))
