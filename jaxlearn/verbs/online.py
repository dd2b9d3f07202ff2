"""Steps a learner one observation at a time, inside the caller's own loop."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.core.draws import as_key, as_key_data
from jaxlearn.core.fields import Declaration, check_sizes, declare
from jaxlearn.core.learner import Feedback, Learner, Problem, Setting
from jaxlearn.core.states import begin_learner, next_state, strategy_of
from jaxlearn.core.values import as_array, as_count, as_index, as_shape, concrete, constant, require
from jaxlearn.engine.door import call_each
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.tasks import Task
from jaxlearn.environments.tables import against_outcome
from jaxlearn.verbs.arguments import as_start


class Online(eqx.Module):
    """A learner with its state. It is a pytree, so it can be carried through `jit` and `scan`.

    Attributes:
        strategy: The mixed strategy to play now, of shape `(*batch, K)`.
        round: The number of updates so far.
    """

    learner: Learner
    state: Any = declare(Declaration(lambda online, array: array.shape[online.strategy.ndim - 1 :]))
    strategy: Float[Array, "*batch actions"] = declare(Declaration(("actions",)))
    round: Int[Array, ""] = declare(Declaration())
    utility: Float[Array, "*batch actions outcomes"] | None = declare(Declaration(("actions", "outcomes")))

    def update(
        self, payoffs: Any = None, action: Any = None, key: Array | None = None, *, outcome: Any = None
    ) -> "Online":
        """Returns the learner after it has seen one more round.

        Args:
            payoffs: What each action would have earned, of shape `(*batch, K)`.
            action: The action that was played, for learners that read it.
            key: A fresh key, for learners that read one. In a batch, one key is split.
            outcome: In place of `payoffs`, the column of `utility` that came up.
        """
        *batch, actions = self.strategy.shape
        if (payoffs is None) == (outcome is None):
            raise TypeError("an update takes either payoffs or outcome=")
        if payoffs is not None:
            payoffs = as_array(payoffs, "payoffs")
            if payoffs.shape[-1:] != (actions,):
                raise ValueError(f"payoffs must have shape (*batch, {actions}), got {payoffs.shape}")
            self.learner.validate(Setting(actions, concrete(payoffs)))
        elif self.utility is None:
            raise ValueError("outcome= needs a table of payoffs: give jl.online a utility=")
        else:
            outcome = as_index(outcome, "outcome", self.utility.shape[-1])
        action = None if action is None else as_index(action, "action", actions)
        updates = Batch.of(_Update(self, payoffs, outcome, action, as_key_data(key)))
        if updates.shape != tuple(batch):
            raise ValueError(
                f"this learner has batch shape {tuple(batch)}, but the update has {updates.shape}: "
                "give jl.online that batch="
            )
        state, strategy = call_each(updates)
        return Online(self.learner, state, strategy, self.round + 1, self.utility)


def online(
    learner: Learner,
    actions: int,
    batch: int | Sequence[int] = (),
    *,
    utility: Any = None,
    start: Any = None,
    key: Array | None = None,
) -> Online:
    """Starts a learner that the caller feeds one payoff vector at a time.

        >>> player = jl.online(jl.Hedge(rate=math.log(3)), actions=2)
        >>> print(player.update([1.0, 0.0]).strategy.round(2))
        [0.75 0.25]

    Args:
        learner: The rule. The batch axes of its hyperparameters broadcast with `batch`.
        actions: The number of actions.
        batch: The shape of a batch of independent copies.
        utility: The payoff of each action and outcome, `(*batch, K, Y)`, for learners that track outcomes.
        start: The first strategy, of shape `(*batch, K)`.
        key: A key for learners whose first state is random.
    """
    require(learner, Learner, "learner", "a jl.Learner")
    actions = as_count(actions, "actions", least=1)
    if utility is not None:
        utility = as_array(utility, "utility")
        if utility.shape[-2:-1] != (actions,):
            raise ValueError(f"utility must have shape (*batch, {actions}, outcomes), got {utility.shape}")
    check_sizes(learner, {"actions": actions, "outcomes": None if utility is None else utility.shape[-1]})
    start = None if start is None else as_start(start, actions, "start")
    learner.validate(Setting(actions, concrete(utility), concrete(start)))
    copies = np.zeros(as_shape(batch, "batch"), bool)
    state, strategy = call_each(Batch.of(_Start(learner, actions, copies, utility, start, as_key_data(key))))
    return Online(learner, state, strategy, constant(np.int32(0)), utility)


class _Start(Task):
    learner: Learner
    actions: int
    batch: np.ndarray = declare(Declaration())
    utility: Array | None = declare(Declaration(("actions", "outcomes")))
    start: Array | None = declare(Declaration(("actions",)))
    key: Array | None = declare(Declaration((2,)))

    def __call__(self) -> tuple[Any, Array]:
        key = None if self.key is None else as_key(self.key)
        state = begin_learner(self.learner, Problem(self.actions, self.start, self.utility, key))
        return state, strategy_of(self.learner, state, (self.actions,))


class _Update(Task):
    online: Online
    payoffs: Array | None = declare(Declaration(("actions",)))
    outcome: Array | None = declare(Declaration())
    action: Array | None = declare(Declaration())
    key: Array | None = declare(Declaration((2,)))

    def __call__(self) -> tuple[Any, Array]:
        now, key = self.online, None if self.key is None else as_key(self.key)
        seen: Any = (self.payoffs, None)
        if self.outcome is not None and now.utility is not None:
            seen = against_outcome(now.utility, self.outcome)
        feedback = Feedback(seen[0], now.strategy, now.round + 1, self.action, seen[1], key, now.utility)
        state = next_state(now.state, now.learner.update(now.state, feedback), now.learner)
        return state, strategy_of(now.learner, state, now.strategy.shape)
