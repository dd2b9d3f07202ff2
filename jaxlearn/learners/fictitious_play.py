"""Fictitious play: a belief about the outcome, and a response to it."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float

from jaxlearn.beliefs.discounting import Empirical
from jaxlearn.beliefs.process import Beliefs, begin_beliefs
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.values import require
from jaxlearn.responses.rules import Best, Response, respond_to_belief


class FictitiousPlayState(NamedTuple):
    beliefs: Any
    strategy: Float[Array, " actions"]


class FictitiousPlay(Learner):
    """Tracks outcomes with a `jl.beliefs` process, and answers their expected payoffs with a `jl.responses` rule.

    In a game, the outcome is the other players' joint action. The defaults give Brown's rule. With
    `Recursive` beliefs and a `Logit` response, the weighted regret obeys `jl.bounds.recency_regret`.

        >>> learner = jl.FictitiousPlay(jl.beliefs.Recursive(0.1), jl.responses.Best())
        >>> run = jl.play(jl.games.matching_pennies(), learner, rounds=2, start=[[1, 0], [1, 0]])
        >>> [round(float(p), 2) for p in learner.beliefs.belief(run.state[0].beliefs)]
        [0.81, 0.19]

    Under `start=`, the beliefs start at the other players' starts, and the player's own start is the
    current action that a tie may keep.

    Brown (1951), "Iterative solution of games by fictitious play", and Fudenberg and Levine (2014), "Recency,
    consistent learning, and Nash equilibrium".
    """

    beliefs: Beliefs = Empirical()
    response: Response = Best()

    def __check_init__(self) -> None:
        require(self.beliefs, Beliefs, "beliefs", "a jl.beliefs process")
        require(self.response, Response, "response", "a jl.responses rule")

    def init(self, problem: Problem) -> FictitiousPlayState:
        current = None if problem.outcome_start is None else problem.start
        return self._respond(begin_beliefs(self.beliefs, problem), problem.utility, current)

    def strategy(self, state: FictitiousPlayState) -> Float[Array, " actions"]:
        return state.strategy

    def update(self, state: FictitiousPlayState, feedback: Feedback) -> FictitiousPlayState:
        return self._respond(self.beliefs.update(state.beliefs, feedback), feedback.utility, state.strategy)

    def drift(self, state: FictitiousPlayState, feedback: Feedback) -> Any:
        if isinstance(self.response, Best):
            raise TypeError("FictitiousPlay has no continuous form with a Best response, which jumps: use Logit")
        return FictitiousPlayState(self.beliefs.drift(state.beliefs, feedback), None)  # pyright: ignore[reportArgumentType]

    def refresh(self, state: FictitiousPlayState, round: Array, utility: Any) -> FictitiousPlayState:
        return self._respond(state.beliefs, utility, state.strategy)

    def _respond(self, beliefs: Any, utility: Array, current: Array | None) -> FictitiousPlayState:
        return FictitiousPlayState(
            beliefs, respond_to_belief(self.response, self.beliefs.belief(beliefs), utility, current)
        )
