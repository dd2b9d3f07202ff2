import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from reference import Cautious, assert_matches, random_game

import jaxlearn as jl

KEY, RULE = jax.random.key(0), reference.hedge(0.7)
UTILITY = np.random.default_rng(1).uniform(size=(3, 4))


class Believer(Cautious):
    """Hedge again, but from the outcomes and the utility table."""

    def init(self, problem):
        return problem.utility, jnp.zeros(problem.outcomes)

    def strategy(self, state):
        return jax.nn.softmax(self.rate * state[0] @ state[1])

    def update(self, state, feedback):
        return state[0], state[1] + feedback.outcome


@pytest.mark.parametrize(
    "environment",
    [
        random_game((2, 3, 4)),
        jl.Population(UTILITY[:, :3]),
        jl.Stream.from_outcomes(UTILITY, [0, 3, 1, 1, 2, 0]),
        jl.adversaries.PunishLast(UTILITY),
    ],
    ids=lambda environment: type(environment).__name__,
)
@pytest.mark.parametrize("key", [None, KEY], ids=["expected", "sampled"])
def test_outcomes_and_utility_give_the_payoffs(environment, key):
    assert_matches(jl.play(environment, Believer(0.7), 6, key=key), jl.play(environment, jl.Hedge(0.7), 6, key=key))


def test_outcomes_are_the_others_actions_in_row_major_order():
    run = jl.play(random_game((2, 3, 4)), Believer(1.0), 1, key=KEY, measures={"a": jl.measures.Action()})
    a, b, c = run.measures["a"]
    assert [counts.argmax() for _, counts in run.state] == [4 * b + c, 4 * a + c, 3 * a + b]


def test_zero_sum_and_symmetric_games():
    table = np.arange(8.0).reshape(2, 2, 2)
    np.testing.assert_array_equal(jl.Game.zero_sum(table).payoffs, [table, -table])
    np.testing.assert_array_equal(jl.Game.symmetric(table).payoffs, [table, table.transpose(0, 2, 1)])


def test_a_batch_of_outcome_streams():
    outcomes = np.random.default_rng(0).integers(4, size=(20, 15))
    run = jl.play(jl.Stream.from_outcomes(UTILITY, outcomes), jl.Hedge(0.7))
    assert_matches(run, reference.play_stream(UTILITY.T[outcomes[13]], RULE), 13)


def test_a_traced_outcome_out_of_range_fails_its_run():
    play = jax.jit(lambda outcomes: jl.play(jl.Stream.from_outcomes(UTILITY, outcomes), jl.Hedge(0.7)).ok)
    assert play(jnp.array([[0, 3], [4, 0], [0, -1]])).tolist() == [True, False, False]


def test_a_population_meets_its_own_strategy():
    table = UTILITY[:, :3]
    expected = reference.simulate((3,), lambda t, player, strategies: table @ strategies[0], [RULE], 20)
    assert_matches(jl.play(jl.Population(table), jl.Hedge(0.7), 20), expected)


def test_a_sampled_population_meets_an_independent_draw():
    measures = {"matched": jl.measures.Payoff(realized=True)}
    run = jl.play(jl.Population(np.eye(2)), jl.Hedge(0, [0.3, 0.7]), 100_000, key=KEY, measures=measures)
    assert run.measures["matched"][0] == pytest.approx(0.3**2 + 0.7**2, abs=0.007)


def test_rock_paper_scissors_minus_five_stays_on_the_simplex():
    table = np.asarray(jl.games.rock_paper_scissors().payoffs[0]) - 5
    history = jl.play(jl.Population(table), jl.Hedge(0.01), 10_000, start=[[0.6, 0.3, 0.1]], record=100).history
    np.testing.assert_allclose(history.strategy[0].sum(-1), 1, atol=1e-6)


def test_punishing_the_likeliest_action():
    def respond(t, player, strategies):
        return UTILITY[:, UTILITY[strategies[0].argmax()].argmin()]

    run = jl.play(jl.adversaries.PunishLikeliest(UTILITY), jl.Hedge(0.7), 30)
    assert_matches(run, reference.simulate((3,), respond, [RULE], 30))


def test_punishing_the_last_action():
    run = jl.play(
        jl.adversaries.PunishLast(3), jl.Hedge(0.7), 30, key=KEY, record=1, measures={"a": jl.measures.Action()}
    )
    last = np.vstack([np.full(3, 1 / 3), np.eye(3)[run.history.measures["a"][0][:-1]]])
    assert_matches(run, reference.play_stream(1 - last, RULE))


def test_an_adversary_remembers_across_a_resume():
    adversary, learner, start = jl.adversaries.PunishLast(2), jl.Hedge(0.7), [[0.9, 0.1]]
    resumed = jl.play(adversary, learner, 3, resume=jl.play(adversary, learner, 2, start=start))
    seen = [np.array([0.5, 0.5])]

    def respond(t, player, strategies):
        seen.append(strategies[0])
        return 1 - seen[-2]

    assert_matches(resumed, reference.simulate((2,), respond, [reference.hedge(0.7, start[0])], 5))


def test_a_users_own_environment():
    class Depleting(jl.Environment):
        """Each action pays its stock, and playing it uses the stock up."""

        wear: jax.Array = jl.field(domain="unit")

        @property
        def actions(self):
            return (2,)

        def init(self):
            return jnp.array([1.0, 0.5])

        def observe(self, state, moves, player):
            return jl.Observation(state)

        def update(self, state, moves):
            return state * (1 - self.wear * moves.played(0))

    run = jl.play(Depleting([0.0, 0.2]), jl.Hedge(0.0), 10)
    np.testing.assert_allclose(run.payoff[0], [0.75, 0.75 * (1 - 0.9**10)], atol=1e-6)
