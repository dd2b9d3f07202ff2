"""The rules from the wider literature, against peers, exact chains and their theorems."""

import itertools

import jax
import numpy as np
import pytest
import reference
from reference import random_game, softmax

import jaxlearn as jl

KEY = jax.random.key(0)


@pytest.mark.parametrize("name", ["CFR+", "DCFR", "linear CFR"])
def test_alternating_updates_with_weighted_averages_equal_open_spiel(name, float64):
    pyspiel = pytest.importorskip("pyspiel")
    from open_spiel.python.algorithms import cfr, discounted_cfr

    make, learner, power = {
        "CFR+": (cfr.CFRPlusSolver, jl.RegretMatching(plus=True), 1),
        "DCFR": (discounted_cfr.DCFRSolver, jl.DiscountedRegretMatching(), 2),
        "linear CFR": (discounted_cfr.LCFRSolver, jl.DiscountedRegretMatching(1, 1), 1),
    }[name]
    game = jl.Game.zero_sum(np.random.default_rng(1).normal(size=(4, 5)))
    theirs = pyspiel.convert_to_turn_based(pyspiel.create_matrix_game(*(a.tolist() for a in game.payoffs)))
    solver, first = make(theirs), theirs.new_initial_state()
    for _ in range(50):
        solver.evaluate_and_update_policy()
    run = jl.play(game, learner, 50, order="alternating", measures={"mean": jl.measures.WeightedAverage(power)})
    for ours, state in zip(run.measures["mean"], [first, first.child(0)], strict=True):
        np.testing.assert_allclose(ours, list(solver.average_policy().action_probabilities(state).values()), atol=1e-10)


def test_weighted_averages_in_both_verbs(float64):
    measures = {"mean": jl.measures.WeightedAverage(2.5), "gap": jl.measures.NashGap(power=2.5)}
    game, times = random_game((2, 3)), np.arange(1, 81)
    run = jl.play(game, jl.Hedge(0.5), 80, measures=measures)
    played = reference.play_game(game.payoffs, [reference.hedge(0.5)] * 2, 80).played
    np.testing.assert_allclose(run.measures["mean"][1], np.average(played[1], 0, times**2.5), rtol=1e-12)
    assert run.measures["gap"] == pytest.approx(float(jl.analysis.nash_gap(game, run.measures["mean"])))

    times = (np.arange(4000) + 0.5) / 1000
    flowed = jl.flow(jl.Game([1.0, 0.0]), jl.Hedge(1.0), 4.0, measures=measures).measures["mean"][0][0]
    assert flowed == pytest.approx(np.average(1 / (1 + np.exp(-times)), weights=(times + 1) ** 2.5), rel=1e-6)


@pytest.mark.parametrize("actions", [5, 40])
def test_projection_on_few_and_many_actions_with_ties(actions, float64):
    rows = np.random.default_rng(0).integers(-2, 3, (12, actions)) * np.geomspace(0.01, 10, 12)[:, None]
    expected = reference.play_stream(rows, reference.gradient_ascent(0.5, 1.0))
    reference.assert_matches(jl.play(jl.Stream(rows), jl.GradientAscent(0.5, 1.0)), expected, tolerance=1e-11)


def test_optimism_and_prediction_converge_where_the_plain_rules_do_not():
    game, gap = jl.Game.zero_sum([[0, -1, 2], [1, 0, -1], [-1, 1, 0]]), {"gap": jl.measures.NashGap()}
    plain, optimistic = jl.play(game, jl.GradientAscent(0.1, optimism=[0, 1]), 2000, measures=gap).measures["gap"]
    assert plain > 0.5 and optimistic < 1e-5
    assert jl.play(game, jl.PredictiveRegretMatching(), 2000, order="alternating", measures=gap).measures["gap"] < 1e-5


def test_swap_regret_is_low_where_hedges_is_not():
    rounds, start = 5000, [[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]]
    measures = {"swap": jl.measures.SwapRegret()}
    wrapped, plain = (
        jl.play(jl.games.shapley(), learner, rounds, start=start, measures=measures).measures["swap"][0]
        for learner in (jl.SwapRegret(jl.RegretMatching()), jl.RegretMatching())
    )
    # The copies' squared shares of a round sum to at most 1.
    assert wrapped < np.sqrt(3 * 2 / rounds) < plain


def stationary(transitions):
    return np.linalg.matrix_power(transitions, 2**20)[0]


@pytest.mark.parametrize("logit", [True, False], ids=["logit", "best response"])
def test_revision_has_the_stationary_law_of_its_chain(logit):
    a, b, inertia, mutation = np.array([[2.0, 0.0], [1.0, 1.5]]), np.array([[1.0, 0.5], [0.0, 2.0]]), 0.4, 0.2

    def chances(payoffs, current):
        response = softmax(payoffs / 0.7) if logit else np.eye(2)[payoffs.argmax()]
        return inertia * np.eye(2)[current] + (1 - inertia) * ((1 - mutation) * response + mutation / 2)

    chain = [np.outer(chances(a[:, j], i), chances(b[i], j)).ravel() for i, j in itertools.product(range(2), repeat=2)]
    learner = jl.LogitDynamics(0.7, inertia, mutation) if logit else jl.BestResponseDynamics(inertia, mutation)
    run = jl.play(
        jl.Game(a, b), learner, 20_000, key=jax.random.split(KEY, 64), measures={"joint": jl.measures.JointPlay()}
    )
    np.testing.assert_allclose(run.measures["joint"].mean(0).ravel(), stationary(np.array(chain)), atol=0.006)


def test_logit_dynamics_rest_at_the_published_logit_equilibrium():
    ochs = jl.Game([[1.1141, 0], [0, 0.2785]], [[0, 1.1141], [1.1141, 0]])
    run = jl.play(ochs, jl.LogitDynamics(0.5, inertia=0.8), 200)
    np.testing.assert_allclose([own[0] for own in run.strategy], [0.6175219458, 0.3719816648], atol=1e-6)


def test_adaptive_play_samples_without_replacement_from_the_latest_outcomes():
    stream = jl.Stream.from_outcomes(np.eye(2), [1, 1, 1, 0, 1, 1, 0, 0])
    run = jl.play(stream, jl.AdaptivePlay(jl.beliefs.Window(5), 3, 0.2), key=jax.random.split(KEY, 20_000))
    # Three of the last five are 0, and 7 of the 10 samples hold two of them or more.
    assert run.strategy[0][:, 0].mean() == pytest.approx(0.8 * 0.7 + 0.1, abs=0.01)
    assert np.unique(run.strategy[0].round(4)).tolist() == pytest.approx([0.1, 0.9])


def test_noise_has_its_size_and_leaves_the_statistics_true():
    run = jl.play(jl.Game([1.0, 0.0]), jl.Noisy(reference.Cautious(1.0), 2.0), 1, key=jax.random.split(KEY, 20_000))
    np.testing.assert_allclose(np.cov(run.state[0].T), 4 * np.eye(2), atol=0.15)
    np.testing.assert_allclose(run.state[0].mean(0), [1, 0], atol=0.05)
    assert (run.regret[0] == 0.5).all()
    with pytest.raises(TypeError, match="learns from outcomes"):
        jl.play(jl.Game([1.0, 0.0]), jl.Noisy(jl.FictitiousPlay(), 1.0), 1, key=KEY)


@pytest.mark.parametrize("delay", [0, 3])
def test_a_delay_shows_actions_and_outcomes_late(delay):
    choices = jl.Choices([0, 1, 1, 0, 1, 0, 0, 1], utility=[[1.0, 0.2], [0.0, 0.7]], outcomes=[1, 1, 0, 1, 0, 0, 1, 0])
    for learner in (jl.Exp3(0.3), jl.FictitiousPlay(jl.beliefs.Window(2), jl.responses.Logit(0.5)))[delay > 0 :]:
        prompt, late = (jl.predict_choices(own, choices)[0] for own in (learner, jl.Delayed(learner, delay)))
        np.testing.assert_allclose(late, prompt[np.maximum(np.arange(8) - delay, 0)], atol=1e-6)
    reinforced = jl.ExperienceWeighted.reinforcement(0.9, 1.0)
    prompt, late = (jl.predict_choices(own, choices)[0] for own in (reinforced, jl.Delayed(reinforced, delay)))
    np.testing.assert_allclose(late[delay:], prompt[: 8 - delay], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        (jl.GradientAscent(4e-4), lambda lead: 0.5 + 2e-4 * lead),
        (jl.FixedShare(1e-3, 0.0), lambda lead: 1 / (1 + np.exp(-1e-3 * lead))),
        (jl.ExperienceWeighted(1.0, 0.0, 1.0, 1e-3), lambda lead: 1 / (1 + np.exp(-1e-3 * lead))),
        (
            jl.LogitDynamics(1e-4, inertia=1 - 2**-20),
            lambda lead: 1 / (1 + np.exp(-lead / 1e3)) - 0.231 * np.exp(-1e7 / 2**20),
        ),
    ],
)
def test_float32_after_ten_million_rounds(learner, expected):
    lead = 1e7 * (float(np.float32(0.5001)) - 0.5)
    assert jl.play(jl.Game([0.5, 0.5001]), learner, 10**7).strategy[0][1] == pytest.approx(expected(lead), abs=1e-5)
