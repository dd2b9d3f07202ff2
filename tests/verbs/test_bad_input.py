"""Bad input gets an error that names the cause, before anything is compiled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import Cautious, random_game

import jaxlearn as jl
from jaxlearn.engine import eager

GAME, HEDGE, KEY = random_game((2, 3)), jl.Hedge(0.1), jax.random.key(0)


class Undeclared(Cautious):
    weights: jax.Array = None


class Growing(Cautious):
    def update(self, state, feedback):
        return jnp.append(state, 1.0)


class Forgetful(Cautious):
    def update(self, state, feedback):
        pass


class Lopsided(Cautious):
    def strategy(self, state):
        return jnp.ones(5) / 5


class Believer(Cautious):
    def update(self, state, feedback):
        return state + feedback.outcome


CASES = {
    r"player 1's payoffs must be finite, got nan at index \[0, 1\]": lambda: jl.Game(np.eye(2), [[0, np.nan], [0, 0]]),
    "payoffs must fit in float32, got 1e\\+50": lambda: jl.Stream([[1e50, 0]]),
    r"agree in their last 2 axes.*\(2, 3\) and \(3, 2\)": lambda: jl.Game(np.ones((2, 3)), np.ones((3, 2))),
    "needs 3 action axes": lambda: jl.Game(*np.ones((3, 2, 2))),
    "batch axes must broadcast": lambda: jl.Game(np.ones((4, 2, 2)), np.ones((5, 2, 2))),
    "rows differ in length": lambda: jl.Game([[1, 2], [3]], np.eye(2)),
    "must be real numbers": lambda: jl.Game([["a"]], [[1j]]),
    "at least one action": lambda: jl.Game(np.ones((0, 2)), np.ones((0, 2))),
    "one payoff array per player": lambda: jl.Game(),
    r"action_names\[1\] must list 2 names": lambda: jl.Game(np.eye(2), np.eye(2), action_names=[["a", "b"], "ab"]),
    r"must have shape \(\*batch, K, K\), got \(2, 3\)": lambda: jl.Population(np.ones((2, 3))),
    r"payoffs must have shape \(\*batch, rounds, actions\), got \(3,\)": lambda: jl.Stream([1, 2, 3]),
    "from 0 to 1, got 2": lambda: jl.Stream.from_outcomes(np.eye(2), [0, 2]),
    r"outcomes must be a whole number, at least 0, got -1 at index \[1\]": lambda: jl.Stream.from_outcomes(
        np.eye(2), [0, -1]
    ),
    "whole number, at least 0, got 0.5": lambda: jl.Stream.from_outcomes(np.eye(2), [0.5]),
    "rate must be at least 0, got -0.1": lambda: jl.Hedge(-0.1),
    "rate must be at least 0, got -2": lambda: jax.jit(lambda: jl.Hedge(-2))(),
    "rate must be real numbers, got None": lambda: jl.Hedge(None),
    "rate must be finite": lambda: jl.Hedge(np.inf),
    "temperature must be positive, got 0": lambda: jl.SmoothFictitiousPlay(0),
    "temperature must be positive, got 1e-45": lambda: jl.SmoothFictitiousPlay(1e-45),
    r"recency must be between 0 and 1, got 1.5 at index \[1\]": lambda: jl.SmoothFictitiousPlay(1, [0.5, 1.5]),
    "recency must be real numbers": lambda: jl.SmoothFictitiousPlay(1, jl.schedules.Power(1, -1)),
    "prior must be at least 0 with a positive sum, got a sum of 0": lambda: jl.Hedge(1, [0, 0]),
    "plus must be True or False": lambda: jl.RegretMatching(0.1),
    "domain must be one of": lambda: jl.field(domain="positiv"),
    r"Hedge.prior has shape \(2,\).*3 actions for player 1": lambda: jl.play(GAME, jl.Hedge(1, [1, 1]), 5),
    "a list of 2, one per player, got 3": lambda: jl.play(GAME, [HEDGE] * 3, 5),
    "learners is the class Hedge: call it": lambda: jl.play(GAME, jl.Hedge, 5),
    "environment must be a jl.Game.*got ndarray": lambda: jl.play(np.eye(2), HEDGE, 5),
    r"environment.payoffs.0 has \(4,\), learners.0.rate has \(3,\)": lambda: jl.play(
        random_game((2, 2), 4), jl.Hedge([1, 2, 3]), 5
    ),
    "the batch is empty": lambda: jl.play(GAME, jl.Hedge([]), 5),
    "rounds is required": lambda: jl.play(GAME, HEDGE),
    "rounds must be a whole number from 0 to .*, got -1": lambda: jl.play(GAME, HEDGE, -1),
    "rounds must be a whole number from 0 to .*, got 2.5": lambda: jl.play(GAME, HEDGE, 2.5),
    "rounds must be a whole number from 0 to 2,147,483,647": lambda: jl.play(GAME, HEDGE, 10**400),
    "rounds must be a concrete": lambda: jax.jit(lambda n: jl.play(GAME, HEDGE, n))(5),
    "rounds=4 is more than the Stream's length of 3": lambda: jl.play(jl.Stream(np.eye(3)), HEDGE, 4),
    r"key must be a JAX key, such as jax.random.key\(0\), got 0": lambda: jl.play(GAME, HEDGE, 5, key=0),
    "key must be a Threefry key": lambda: jl.play(GAME, HEDGE, 5, key=jax.random.key(0, impl="rbg")),
    "sample=True needs a key": lambda: jl.play(GAME, HEDGE, 5, sample=True),
    "order must be": lambda: jl.play(GAME, HEDGE, 5, order="random"),
    "start must be a list with one strategy per player": lambda: jl.play(GAME, HEDGE, 5, start=[0.5, 0.5]),
    r"start\[0\] must be at least 0 and sum to 1, got a sum of 1.1": lambda: jl.play(
        GAME, HEDGE, 5, start=[[0.5, 0.6], None]
    ),
    r"start\[1\] must have shape \(\*batch, 3\)": lambda: jl.play(GAME, HEDGE, 5, start=[[0.5, 0.5]] * 2),
    "Cautious cannot honor start=": lambda: jl.play(GAME, Cautious(1), 5, start=[[0.5, 0.5], None]),
    "record must be a whole number from 1": lambda: jl.play(GAME, HEDGE, 5, record=0),
    "record must list rounds from 0 to 5 in increasing order": lambda: jl.play(GAME, HEDGE, 5, record=[2, 6]),
    r"in increasing order, got \[3 2\]": lambda: jl.play(GAME, HEDGE, 5, record=[3, 2]),
    r"history of 2,000,000,000 entries would take 114,000.0 GB.*larger record=": lambda: jl.play(
        random_game((2, 3), 1000), HEDGE, 2e9, record=1
    ),
    r"batch of shape \(1000000, 100000\) would take": lambda: jl.play(
        GAME, jl.Hedge(np.ones((10**6, 1)), optimism=np.ones(10**5)), 1, key=KEY
    ),
    r"measures\['a'\] is the class Action": lambda: jl.play(GAME, HEDGE, 5, measures={"a": jl.measures.Action}),
    "no action was drawn": lambda: jl.play(GAME, HEDGE, 5, measures={"a": jl.measures.Action()}),
    r"weights has shape \(3,\) but is not declared.*jl.field": lambda: jl.play(GAME, Undeclared(1, jnp.ones(3)), 5),
    r"Growing.update must keep the shape and dtype of state, float32\[2\], got float32\[3\]": lambda: jl.play(
        GAME, Growing(1), 5
    ),
    "Forgetful.update must return a state with the structure": lambda: jl.play(GAME, Forgetful(1), 5),
    r"Lopsided.strategy must have shape \(2,\)": lambda: jl.play(GAME, Lopsided(1), 5),
    "feedback.outcome was read.*from_outcomes": lambda: jl.play(jl.Stream(np.eye(3)), Believer(1)),
}


@pytest.mark.parametrize("message", CASES)
def test_is_refused_with_its_cause(message, monkeypatch):
    monkeypatch.setattr(eager.Eager, "_host_kernel", lambda *_: pytest.fail("it went on to compile"))
    with pytest.raises((TypeError, ValueError), match=message):
        CASES[message]()


def test_a_run_resumes_only_in_its_own_setting():
    run = jl.play(GAME, HEDGE, 5)
    for message, arguments in {
        r"actions \(2, 3\), and cannot go on with a Game with actions \(2, 2\)": {"environment": jl.games.chicken()},
        r"cannot go on with learners Hedge\(rate, optimism\)": {"learners": jl.Hedge(0.1, optimism=1)},
        "cannot go on with measures {'j': JointPlay": {"measures": {"j": jl.measures.JointPlay()}},
        "start= cannot be given with resume=": {"start": [None, None]},
        "fewer than 2,147,483,647 rounds in all": {"rounds": 2**31 - 3},
    }.items():
        with pytest.raises(ValueError, match=message):
            jl.play(**{"environment": GAME, "learners": HEDGE, "rounds": 5, "resume": run, **arguments})
