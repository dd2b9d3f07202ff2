"""Takes a learner through a subject's recorded rounds, on the engine's loops."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.draws import pick
from jaxlearn.core.fields import Declaration, check_sizes, declare
from jaxlearn.core.learner import Feedback, Learner, Problem, Setting, safe_log
from jaxlearn.core.states import begin_learner, next_state, strategy_of
from jaxlearn.core.sums import Sum
from jaxlearn.core.values import float_dtype, require
from jaxlearn.engine.sequences import Fold, fold
from jaxlearn.environments.tables import select
from jaxlearn.fitting.choices import Choices

_PER_ROUND = Declaration(("rounds",))
# This stands for the logarithm of 0, which a compensated sum would turn into NaN.
_IMPOSSIBLE = -1e28


class Record(eqx.Module):
    """The arrays of `Choices`, with `None` for those that say nothing. Subjects are the batch axis."""

    actions: Int[Array, " rounds"] = declare(_PER_ROUND)
    payoffs: Float[Array, "rounds actions"] = declare(Declaration(("rounds", "actions")))
    utility: Float[Array, "tables actions outcomes"] | None = declare(Declaration(("tables", "actions", "outcomes")))
    outcomes: Int[Array, " rounds"] | None = declare(_PER_ROUND)
    mask: Bool[Array, " rounds"] = declare(_PER_ROUND)
    scored: Bool[Array, " rounds"] = declare(_PER_ROUND)
    restart: Bool[Array, " rounds"] | None = declare(_PER_ROUND)

    @staticmethod
    def of(choices: Choices, learner: Learner) -> "Record":
        """Checks that `learner` can play these choices."""
        require(learner, Learner, "learner", "a jl.Learner")
        require(choices, Choices, "choices", "a jl.Choices")
        utility, actions = choices.utility, choices.payoffs.shape[-1]
        check_sizes(learner, {"actions": actions, "outcomes": None if utility is None else utility.shape[-1]})
        learner.validate(Setting(actions, choices.payoffs))  # pyright: ignore[reportArgumentType]
        restart = choices.restart if choices.restart[:, 1:].any() else None
        arrays = choices.actions, choices.payoffs, utility, choices.outcomes, choices.mask, choices.scored, restart
        return Record(*jax.tree.map(jnp.asarray, arrays))


class Replay(Fold):
    """Scores each recorded action and then shows it to the learner. Given a key, it draws the actions itself.

    Attributes:
        tremble: The share of choices that are made uniformly at random.
        detailed: Whether to keep each round's probabilities and action.
    """

    learner: Learner
    record: Record
    tremble: Array | None = declare(Declaration())
    detailed: bool = eqx.field(static=True, default=False)

    def run(self, key: Array | None = None) -> tuple[Array, Any]:
        """Returns the log-likelihood, and any details."""
        return fold(self, self.record.actions.shape[-1], key)

    def begin(self) -> Any:
        return self._afresh(jnp.int32(0)), jnp.int32(0), Sum.of(jnp.zeros(()))

    def step(self, state: Any, row: Array, uniform: Array | None) -> tuple[Any, Any]:
        inner, played, total = state
        record, learner = self.record, self.learner
        if record.restart is not None:
            fresh = self._afresh(row), jnp.int32(0)
            inner, played = _where(_at(record.restart, row), fresh, (inner, played))

        logs = learner.log_strategy(inner)
        if self.tremble is not None:
            logs = safe_log((1 - self.tremble) * jnp.exp(logs) + self.tremble / self.actions)
        action = _at(record.actions, row) if uniform is None else pick(jnp.exp(logs), uniform)
        total = total.add(jnp.where(_at(record.scored, row), jnp.maximum(_at(logs, action), _IMPOSSIBLE), 0))

        utility, outcome = self._utility(row), None
        if utility is not None:
            outcome = jax.nn.one_hot(_at(record.outcomes, row), utility.shape[1], dtype=utility.dtype)
        strategy = strategy_of(learner, inner, (self.actions,))
        feedback = Feedback(_at(record.payoffs, row), strategy, played + 1, action, outcome, None, utility)
        after = next_state(inner, learner.update(inner, feedback), learner), played + 1
        details = (jnp.exp(logs), action) if self.detailed else None
        return (*_where(_at(record.mask, row), after, (inner, played)), total), details

    def result(self, state: Any) -> Array:
        return jnp.where(state[2].value <= _IMPOSSIBLE / 2, -jnp.inf, state[2].value)

    @property
    def actions(self) -> int:
        return self.record.payoffs.shape[-1]

    def _utility(self, row: Array) -> Array | None:
        tables = self.record.utility
        return None if tables is None else tables[0] if len(tables) == 1 else _at(tables, row)

    def _afresh(self, row: Array) -> Any:
        state = begin_learner(self.learner, Problem(self.actions, None, self._utility(row)))
        # A learner written for float32 is still fitted in float64.
        return jax.tree.map(lambda array: array.astype(float_dtype()) if eqx.is_inexact_array(array) else array, state)


def _at(array: Any, index: Array) -> Array:
    return select(array, {0: index})


def _where(flag: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda *both: jnp.where(flag, *both), chosen, otherwise)
