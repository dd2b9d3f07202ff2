"""The rules of play, for one run: how it begins, what a round does and what it reports."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxlearn.core.draws import Dice, pick
from jaxlearn.core.environment import Environment, Moves
from jaxlearn.core.fields import Declaration, check_sizes, declare
from jaxlearn.core.learner import Feedback, Learner, Problem
from jaxlearn.core.measure import Measure, Round
from jaxlearn.core.values import float_dtype
from jaxlearn.engine.graph import depends_on
from jaxlearn.engine.states import first_state, next_state, strategy_of
from jaxlearn.measures import Average, Payoff, Regret

_STANDARD = (Average(), Payoff(), Regret())


class Carry(NamedTuple):
    """All that one round hands to the next. `tallies` are the states of the measures."""

    states: tuple[Any, ...]
    environment: Any
    tallies: tuple[Any, ...]


class Report(NamedTuple):
    """What a run returns if it stops here. `statistics` holds the four fields and the measures, by name."""

    statistics: dict[str, Any]
    ok: Array


class Job(eqx.Module):
    """The arguments of a call to `play`. The methods see one member of the batch.

    Attributes:
        played: The rounds played by earlier calls.
        key: The data of the run's key.
        resume: Where the earlier calls left off. Its arrays have `resume_rank` batch axes.
    """

    environment: Environment
    learners: tuple[Learner, ...]
    measures: dict[str, Measure]
    played: Int[Array, ""]
    sample: bool
    alternating: bool
    resume_rank: int
    start: tuple[Array | None, ...] | None = declare(Declaration(("actions",)))
    key: UInt32[Array, "*batch 2"] | None = declare(Declaration((2,)))
    resume: Carry | None = declare(Declaration(lambda job, array: array.shape[job.resume_rank :]))

    def begin(self) -> Carry:
        """Returns the carry before this call's first round."""
        problems = [self._problem(player) for player in range(len(self.learners))]
        if self.resume is not None:
            return self.resume
        states = tuple(map(begin_learner, self.learners, problems))
        carry = Carry(states, first_state(self.environment.init(), self.environment), ())
        example = dataclasses.replace(self._play_round(carry, jnp.zeros((), jnp.int32)), states=states)
        return carry._replace(tallies=tuple(first_state(m.init(example), m) for m in self._all_measures))

    def step(self, carry: Carry, step: Int[Array, ""]) -> Carry:
        """Plays one round, after `step` others in this call."""
        round = self._play_round(carry, step)
        moved = self.environment.update(carry.environment, round.moves)
        pairs = zip(self._all_measures, carry.tallies, strict=True)
        return Carry(
            round.states,
            next_state(carry.environment, moved, self.environment),
            tuple(next_state(tally, measure.update(tally, round), measure) for measure, tally in pairs),
        )

    def settle(self, carry: Carry) -> Carry:
        """Lets the measures do their occasional work."""
        pairs = zip(self._all_measures, carry.tallies, strict=True)
        return carry._replace(tallies=tuple(next_state(tally, m.settle(tally), m) for m, tally in pairs))

    def report(self, carry: Carry, steps: Int[Array, ""]) -> Report:
        """Summarizes a settled carry, after `steps` rounds of this call."""
        rounds = self.played + steps
        pairs = zip(self._all_measures, carry.tallies, strict=True)
        average, payoff, regret, *others = (jax.tree.map(jnp.asarray, m.result(t, rounds)) for m, t in pairs)
        strategy = tuple(map(strategy_of, self.learners, carry.states, self.environment.actions))
        healthy = [_is_distribution(p) for p in strategy]
        healthy += [_is_distribution(p) | (rounds == 0) for p in average]
        healthy += [jnp.isfinite(value) for value in (*payoff, *regret)]
        healthy += [~jnp.isnan(x).any() for x in jax.tree.leaves(carry.states) if eqx.is_inexact_array(x)]
        statistics = {"strategy": strategy, "average": average, "payoff": payoff, "regret": regret}
        statistics["measures"] = dict(zip(sorted(self.measures), others, strict=True))
        return Report(statistics, jax.tree.reduce(jnp.logical_and, healthy))

    @property
    def _all_measures(self) -> tuple[Measure, ...]:
        return (*_STANDARD, *(self.measures[name] for name in sorted(self.measures)))

    def _dice(self, round: Array | int) -> Dice | None:
        return None if self.key is None else Dice(self.key, round)

    def _problem(self, player: int) -> Problem:
        actions, utility = self.environment.actions[player], self.environment.utility_of(player)
        sizes = {"actions": actions, "outcomes": None if utility is None else utility.shape[1]}
        check_sizes(self.learners[player], sizes, f" for player {player}")
        dice = self._dice(0)
        starts = self.start or (None,) * len(self.learners)
        outcome_start = None
        if any(start is not None for other, start in enumerate(starts) if other != player or len(starts) == 1):
            pairs = zip(starts, self.environment.actions, strict=True)
            strategies = [jnp.full(size, 1 / size) if start is None else start for start, size in pairs]
            outcome_start = self.environment.outcome_of(player, strategies)
        return Problem(actions, starts[player], utility, dice and dice.key(player), outcome_start)

    def _play_round(self, carry: Carry, step: Int[Array, ""]) -> Round:
        round = self.played + step + 1
        dice = self._dice(round)
        states, feedback = list(carry.states), []
        moves = facing = self._moves(states, [dice] * len(states), round, step)
        for player, learner in enumerate(self.learners):
            if self.alternating and player:
                # Those who have updated already show their next move, drawn with the next round's dice.
                turns = [self._dice(round + 1)] * player + [dice] * (len(states) - player)
                facing = self._moves(states, turns, round, step)
            payoffs, outcome = self.environment.observe(carry.environment, facing, player)
            strategy, action = moves.strategies[player], None if moves.actions is None else moves.actions[player]
            payoffs = jnp.asarray(payoffs, float_dtype())
            if payoffs.shape != strategy.shape:
                name = type(self.environment).__name__
                raise ValueError(f"{name}.observe must give payoffs of shape {strategy.shape}, got {payoffs.shape}")
            utility = self.environment.utility_of(player)
            seen = Feedback(payoffs, strategy, round, action, outcome, dice and dice.key(player), utility)
            states[player] = next_state(states[player], learner.update(states[player], seen), learner)
            feedback.append(seen)
        return Round(moves, tuple(feedback), tuple(states), self.environment)

    def _moves(self, states: Sequence[Any], dice: Sequence[Dice | None], round: Array, step: Array) -> Moves:
        strategies = tuple(map(strategy_of, self.learners, states, self.environment.actions))
        own, seat = dice[-1], len(states)
        if own is None or not self.sample:
            return Moves(strategies, None, round, step, None, own and own.key(seat))
        actions = tuple(pick(strategies[i], theirs.uniform(i)) for i, theirs in enumerate(dice) if theirs)
        return Moves(strategies, actions, round, step, own.uniform(seat), own.key(seat))


def begin_learner(learner: Learner, problem: Problem) -> Any:
    """Returns the learner's first state, or raises if it would ignore the start that it was given."""

    def init(starts: tuple[Array | None, Array | None]) -> Any:
        return first_state(
            learner.init(dataclasses.replace(problem, start=starts[0], outcome_start=starts[1])), learner
        )

    if problem.start is not None and not depends_on(init, (problem.start, problem.outcome_start)):
        raise ValueError(
            f"{type(learner).__name__} cannot honor start=: its first state uses neither problem.start "
            "nor the other players' starts"
        )
    return first_state(learner.init(problem), learner)


def _is_distribution(strategy: Float[Array, " actions"]) -> Bool[Array, ""]:
    return (jnp.min(strategy) > -1e-5) & (jnp.abs(jnp.sum(strategy) - 1) < 1e-3)
