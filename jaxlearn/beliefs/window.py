"""The memory of Young (1993): exactly the latest observations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.beliefs.process import Beliefs, first_belief, proportions
from jaxlearn.core.fields import count_field
from jaxlearn.core.learner import Feedback


class WindowState(NamedTuple):
    slots: Float[Array, "size outcomes"]
    total: Float[Array, " outcomes"]
    lap: Float[Array, " outcomes"]  # The sum since the first slot was last written.


class Window(Beliefs):
    """The frequencies of the last `size` observations, or of all of them while there are fewer.

        >>> print(jl.beliefs.track(jl.beliefs.Window(2), [0, 1, 1], num_outcomes=2))
        [[1.  0. ]
         [0.5 0.5]
         [0.  1. ]]

    Before any observation the belief is uniform. `size` shapes the state, so it cannot have batch axes.
    """

    size: int = count_field("size", least=1)

    def init(self, outcomes: int, start: Array | None) -> WindowState:
        # The first belief sits in the first slot, so the first observation replaces it.
        first = first_belief(outcomes, start)
        return WindowState(jnp.zeros((self.size, outcomes)).at[0].set(first), first, jnp.zeros(outcomes))

    def belief(self, state: WindowState) -> Float[Array, " outcomes"]:
        return proportions(state.total)

    def update(self, state: WindowState, feedback: Feedback) -> WindowState:
        slot, lap = (feedback.round - 1) % self.size, state.lap + feedback.outcome
        # Subtracting leaves rounding errors behind, so after each lap the fresh sum takes over.
        complete = slot == self.size - 1
        total = jnp.where(complete, lap, (state.total - state.slots[slot]) + feedback.outcome)
        slots = jax.lax.dynamic_update_index_in_dim(state.slots, feedback.outcome, slot, 0)
        return WindowState(slots, total, jnp.where(complete, 0, lap))
