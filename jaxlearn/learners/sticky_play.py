"""The limited-memory rule of Fudenberg and Levine's Theorem 3."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.beliefs.limited_memory import LimitedMemory
from jaxlearn.beliefs.process import begin_beliefs
from jaxlearn.core.fields import field
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.values import LARGEST_COUNT, as_array, as_count, is_traced, require
from jaxlearn.responses.rules import logit


class StickyPlayState(NamedTuple):
    beliefs: Int[Array, " outcomes"]
    strategy: Float[Array, " actions"]
    stuck: Bool[Array, ""]


class StickyPlay(Learner):
    """The logit response to a limited memory, made pure while the player is stuck. It needs a key.

    A player is stuck when its whole memory is one outcome and the logit response gives one action at least
    `1 - slack`. If the game has an equilibrium strict enough for that, play is absorbed in a strict
    equilibrium with probability one. Expected weighted regret obeys `jl.bounds.memory_regret`.

        >>> learner = jl.StickyPlay(jl.beliefs.LimitedMemory(20, 0.1), temperature=0.1, slack=0.1)
        >>> measures = {"end": jl.measures.Absorption()}
        >>> run = jl.play(jl.games.coordination(), learner, 500, key=jax.random.key(0), measures=measures)
        >>> bool(run.measures["end"].absorbed)
        True

    Fudenberg and Levine (2014), "Recency, consistent learning, and Nash equilibrium", Theorem 3.

    Attributes:
        memory: A `jl.beliefs.LimitedMemory` of at least two observations, which does not always discard them all.
        temperature: The noise in the response, in units of payoff.
        slack: The paper's ε₂.
    """

    memory: LimitedMemory
    temperature: Float[Array, "*batch"] = field(domain="positive")
    slack: Float[Array, "*batch"] = field(domain="(0, 0.5)")

    def __check_init__(self) -> None:
        require(self.memory, LimitedMemory, "memory", "a jl.beliefs.LimitedMemory")
        size, candidates, discard = self.memory.size, self.memory.candidates, self.memory.discard
        if not is_traced(size) and (np.asarray(size) < 2).any():
            raise ValueError("the memory's size must be at least 2: with 1, play may never be absorbed")
        if not is_traced((size, candidates, discard)):
            whole = candidates is None or np.asarray(candidates) == np.asarray(size)
            if (whole & (np.asarray(discard) == 1)).any():
                raise ValueError(
                    "discard=1 needs fewer candidates than the memory's size: a memory that is wiped every round "
                    "gives Cournot's best response, which can cycle for ever"
                )

    @classmethod
    def from_theorem(cls, epsilon: float, psi: float, payoff_bound: float, *, actions: int, outcomes: int) -> Self:
        """The rule whose expected weighted regret ends below `epsilon`, and for which ψU-strict equilibria absorb.

            >>> int(jl.StickyPlay.from_theorem(0.5, 0.5, 1.0, actions=2, outcomes=2).memory.size)
            200

        The guarantee is for the worst case, so these parameters learn slowly.

        Args:
            epsilon: The regret to allow, in units of payoff.
            psi: An equilibrium absorbs if every deviation from it loses at least `psi · payoff_bound`.
            payoff_bound: The paper's U: no payoff is larger in absolute value.
            actions: The number of the player's actions.
            outcomes: The number of its outcomes: in a game, of the other players' joint actions.
        """
        for name, value in {"epsilon": epsilon, "psi": psi, "payoff_bound": payoff_bound}.items():
            if as_array(value, name, "positive").ndim:
                raise ValueError(f"{name} must be one number")
        actions, outcomes = as_count(actions, "actions", least=2), as_count(outcomes, "outcomes", least=1)
        # The bound has four lasting terms and a sampling error, and each gets a fifth of epsilon.
        share = epsilon / 5
        slack = min(share / (2 * payoff_bound), 1 / 4)
        # The margin keeps an equilibrium that is exactly ψU-strict absorbing, in spite of rounding.
        sticks = (1 - 1e-5) * psi * payoff_bound / math.log((actions - 1) * (1 - slack) / slack)
        temperature = min(share / math.log(actions), sticks)
        recency = min(share * temperature / (2 * payoff_bound**2), 1 / 2)
        size = math.ceil(round(max(1 / recency, outcomes * (payoff_bound / share) ** 2), 6))
        if size > LARGEST_COUNT:
            raise ValueError(f"these need a memory of {size:.3g}, more than {LARGEST_COUNT:,}: raise epsilon or psi")
        return cls(LimitedMemory(size, recency), temperature, slack)  # pyright: ignore[reportArgumentType]

    def init(self, problem: Problem) -> StickyPlayState:
        return self._respond(begin_beliefs(self.memory, problem), problem.utility)

    def strategy(self, state: StickyPlayState) -> Float[Array, " actions"]:
        return state.strategy

    def update(self, state: StickyPlayState, feedback: Feedback) -> StickyPlayState:
        return self._respond(self.memory.update(state.beliefs, feedback), feedback.utility)

    def _respond(self, counts: Array, utility: Array) -> StickyPlayState:
        smooth = logit(jnp.dot(utility, self.memory.belief(counts), precision="highest"), self.temperature)
        # Testing the other actions' total stays right where `1 - slack` would round to 1.
        favorite = smooth > 0.5
        stuck = (jnp.max(counts) == self.memory.size) & (jnp.sum(jnp.where(favorite, 0, smooth)) <= self.slack)
        return StickyPlayState(counts, jnp.where(stuck, favorite.astype(smooth.dtype), smooth), stuck)
