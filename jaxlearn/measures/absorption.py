"""When sticky play settles for good, and where."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxlearn.core.measure import Measure, Round


class Absorbed(NamedTuple):
    """`round` is the number of rounds played when the test first held. It and `profile` are -1 until then."""

    absorbed: Bool[Array, "*batch"]
    round: Int[Array, "*batch"]
    profile: Int[Array, "*batch players"]


class Absorption(Measure):
    """Whether `StickyPlay` has reached a state that it can never leave, which is a strict equilibrium.

    Every player must be stuck, with a memory full of what the others are stuck on. Being stuck is not
    enough: two players can each be stuck on the action that the other has just left.
    """

    def init(self, example: Round) -> Absorbed:
        if not all(hasattr(state, "stuck") for state in example.states):
            raise TypeError("Absorption needs every player to use StickyPlay")
        if example.environment.members is not None:
            raise TypeError(f"Absorption needs a Game or a Population, got a {type(example.environment).__name__}")
        unabsorbed = jnp.full(len(example.states), -1, jnp.int32)
        return _test(Absorbed(jnp.array(False), jnp.int32(-1), unabsorbed), example, jnp.int32(0))

    def update(self, state: Absorbed, round: Round) -> Absorbed:
        return _test(state, round, round.moves.round)


def _test(before: Absorbed, round: Round, played: Any) -> Absorbed:
    strategies, first = [state.strategy for state in round.states], ~before.absorbed
    for player, state in enumerate(round.states):
        outcome = round.environment.outcome_of(player, strategies)
        if outcome is None:
            raise TypeError(f"Absorption needs a Game or a Population, got a {type(round.environment).__name__}")
        first &= state.stuck & ~((state.beliefs > 0) & (outcome == 0)).any()
    profile = jnp.stack([jnp.argmax(strategy) for strategy in strategies]).astype(jnp.int32)
    return Absorbed(
        before.absorbed | first, jnp.where(first, played, before.round), jnp.where(first, profile, before.profile)
    )
