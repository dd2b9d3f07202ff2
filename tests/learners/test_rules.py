"""Each built-in rule against its definition, and through the contract that all must meet."""

import jax
import numpy as np
import optax
import pytest
import reference
from reference import assert_matches, random_game

import jaxlearn as jl

PRIOR = [0.5, 0.0, 0.5]
RULES = {
    "discounted regret matching": (jl.DiscountedRegretMatching, reference.discounted_regret_matching(1.5, 0)),
    "predictive regret matching+": (jl.PredictiveRegretMatching, reference.regret_matching(plus=True, predictive=True)),
    "gradient ascent": (lambda: jl.GradientAscent(0.3), reference.gradient_ascent(0.3)),
    "swap regret": (lambda: jl.SwapRegret(jl.Hedge(0.5)), reference.swap_hedge(0.5)),
    "delayed": (lambda: jl.Delayed(jl.Hedge(0.3), 4), lambda seen, played: reference.hedge(0.3)(seen[:-4], None)),
    "experience-weighted": (
        lambda: jl.ExperienceWeighted(0.9, 0.6, 0.3, 2.0, 0.5, [0.0, 0.2, -0.1]),
        reference.experience_weighted(0.9, 0.6, 0.3, 2.0, 0.5, [0.0, 0.2, -0.1]),
    ),
    "adahedge": (jl.AdaHedge, reference.ada_hedge),
    "mlpol": (jl.MLpol, reference.ml_pol),
    "fixed share": (lambda: jl.FixedShare(0.5, 0.1), reference.fixed_share(0.5, 0.1)),
    "a steep fixed share": (lambda: jl.FixedShare(100.0, 0.1), reference.fixed_share(100.0, 0.1)),
    "hedge": (lambda: jl.Hedge(0.3), reference.hedge(0.3)),
    "hedge with a prior and optimism": (lambda: jl.Hedge(0.3, PRIOR, 0.7), reference.hedge(0.3, PRIOR, 0.7)),
    "hedge on a power schedule": (lambda: jl.Hedge(jl.schedules.Power(2, -0.5)), reference.hedge(lambda t: 2 / t**0.5)),
    "hedge on an optax schedule": (
        lambda: jl.Hedge(optax.linear_schedule(1.0, 0.0, 128)),
        reference.hedge(lambda t: 1 - (t - 1) / 128),
    ),
    "smooth fictitious play": (lambda: jl.SmoothFictitiousPlay(0.2), reference.smooth_fictitious_play(0.2)),
    "with recency": (lambda: jl.SmoothFictitiousPlay(0.2, 0.1), reference.smooth_fictitious_play(0.2, 0.1)),
    "regret matching": (jl.RegretMatching, reference.regret_matching()),
    "internal hedge": (lambda: jl.InternalHedge(0.5), reference.internal_hedge(0.5)),
    "polynomial potential": (
        lambda: jl.Potential(jl.potentials.Polynomial(3.0)),
        reference.potential(lambda r: np.maximum(r, 0) ** 2),
    ),
    "restarts": (jl.Restarting.exponential_weights, reference.restarting(lambda n: reference.hedge(np.log1p(n**-0.5)))),
    "regret matching+": (lambda: jl.RegretMatching(plus=True), reference.regret_matching(plus=True)),
}
CHECKED = [
    jl.DiscountedRegretMatching(),
    jl.PredictiveRegretMatching(),
    jl.GradientAscent(jl.schedules.Power(1, -0.5), optimism=1.0),
    jl.SwapRegret(jl.Hedge(0.5)),
    jl.LogitDynamics(0.2, 0.5, 0.1),
    jl.BestResponseDynamics(0.5, 0.1),
    jl.AdaptivePlay(jl.beliefs.Window(5), 2, 0.1),
    jl.Noisy(jl.Hedge(0.5), 0.3),
    jl.Delayed(jl.RegretMatching(), 2),
    jl.ExperienceWeighted(0.9, 0.6, 0.3, 2.0, 0.5, [0.0, 0.2, -0.1]),
    jl.AdaHedge(),
    jl.MLpol(),
    jl.FixedShare(0.5, 0.1),
    jl.Hedge(jl.schedules.Power(2, -0.5), PRIOR, optimism=0.7),
    jl.SmoothFictitiousPlay(0.2, 0.1),
    jl.RegretMatching(plus=True),
    jl.InternalHedge(0.5),
    jl.Potential(jl.potentials.Polynomial(3.0)),
    jl.Restarting.exponential_weights(),
    jl.Exp3(0.1),
    jl.Bandit(jl.RegretMatching(), 0.2, payoff_range=(-1, 2)),
    jl.FictitiousPlay(),
    jl.FictitiousPlay(jl.beliefs.Window(5), jl.responses.Smoothed(0.1, jl.responses.Tsallis(0.5))),
    jl.FictitiousPlay(jl.beliefs.BaseRateNeglect(0.9, estimate="mean"), jl.responses.Logit(0.1)),
    jl.StickyPlay(jl.beliefs.LimitedMemory(6, 0.5), 0.1, 0.1),
]
each_rule = pytest.mark.parametrize(("make", "rule"), RULES.values(), ids=RULES)


@each_rule
def test_matches_its_definition_in_float64(make, rule, float64):
    games = random_game((3, 3), 16)
    run = jl.play(games, make(), 70)
    assert run.regret[0].dtype == np.float64
    for index in (0, 15):
        assert_matches(run, reference.play_game([a[index] for a in games.payoffs], [rule] * 2, 70), index, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("learner", CHECKED, ids=lambda learner: " ".join(repr(learner).split()))
def test_meets_the_contract(learner):
    jl.check_learner(learner)


def test_every_built_in_learner_is_listed():
    assert {type(learner).__name__ for learner in CHECKED} == set(jl.learners.__all__)


@pytest.mark.parametrize(
    ("learner", "strategy", "total"),
    [
        (jl.Hedge(0.5), [0.359867467323, 0.359867467323, 0.280265065353], 1.94917652231),
        (jl.RegretMatching(), [0.4180543383, 0.4180543383, 0.163891323401], 1.4275862069),
        (jl.SmoothFictitiousPlay(0.5), [0.359867467323, 0.359867467323, 0.280265065353], 1.73917047261),
    ],
)
def test_independently_derived_values(learner, strategy, total):
    run = jl.play(jl.Stream([[1, 0, 0.5], [0, 1, 0.25], [0.25, 0.75, 1], [1, 0.5, 0]]), learner)
    np.testing.assert_allclose(run.strategy[0], strategy, atol=1e-6)
    np.testing.assert_allclose(4 * run.payoff[0], total, atol=1e-6)


def test_regret_matching_equals_open_spiel(float64):
    pyspiel = pytest.importorskip("pyspiel")
    from open_spiel.python.algorithms import cfr

    game = random_game((3, 4), seed=3)
    theirs = pyspiel.convert_to_turn_based(pyspiel.create_matrix_game(*(a.tolist() for a in game.payoffs)))
    first = theirs.new_initial_state()
    for order, plus in [("simultaneous", False), ("alternating", True)]:
        solver = cfr._CFRSolver(theirs, order == "alternating", linear_averaging=False, regret_matching_plus=plus)
        for _ in range(50):
            solver.evaluate_and_update_policy()
        run = jl.play(game, jl.RegretMatching(plus), 50, order=order)
        for player, state in enumerate([first, first.child(0)]):
            for ours, policy in [(run.strategy, solver.current_policy()), (run.average, solver.average_policy())]:
                np.testing.assert_allclose(ours[player], list(policy.action_probabilities(state).values()), atol=1e-10)


@pytest.mark.parametrize(
    ("learner", "bound"),
    [
        (jl.Hedge(0.1), np.log(3) / (0.1 * 400) + 0.1 / 8),
        (jl.RegretMatching(), np.sqrt(2 / 400)),
        (jl.AdaHedge(), np.sqrt(np.log(3) / 400) + (4 / 3 * np.log(3) + 2) / 400),
        (jl.GradientAscent(0.05), 1 / (2 * 0.05 * 400) + 0.05 * 3 / 8),
        (jl.SmoothFictitiousPlay(0.05), 0.05 * np.log(3) + (2 / 3 + (1 + np.log(400)) / (8 * 0.05)) / 400),
    ],
)
def test_regret_stays_within_its_guarantee_against_an_adversary(learner, bound):
    utility = np.random.default_rng(0).integers(0, 2, (200, 3, 4))
    regret = jl.play(jl.adversaries.PunishLikeliest(utility), learner, 400).regret[0]
    assert bound / 10 < regret.max() <= bound


@pytest.mark.parametrize("learner", [jl.Hedge(1.0), jl.SmoothFictitiousPlay(0.1, 0.1), jl.RegretMatching()])
def test_start_is_the_first_strategy(learner):
    start = [np.array([[0.7, 0.2, 0.1], [0, 1, 0]]), [0.1, 0.1, 0.8]]
    run = jl.play(jl.games.rock_paper_scissors(), learner, 1, start=start, record=[0, 1])
    for player in range(2):
        np.testing.assert_allclose(
            run.history.strategy[player][:, 0], np.broadcast_to(start[player], (2, 3)), atol=1e-6
        )
        np.testing.assert_allclose(run.average[player], np.broadcast_to(start[player], (2, 3)), atol=1e-6)


def test_hedge_takes_its_start_as_its_prior():
    game, start = random_game((3, 3)), [[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]]
    run = jl.play(game, jl.Hedge(0.3, prior=PRIOR), 20, start=start)
    assert_matches(run, reference.play_game(game.payoffs, [reference.hedge(0.3, own) for own in start], 20))


def test_optimism_converges_where_plain_hedge_spirals_out():
    learner = jl.Hedge(0.1, optimism=[0.0, 1.0])
    run = jl.play(jl.games.matching_pennies(), learner, 3000, start=[[0.6, 0.4]] * 2)
    distance = sum(abs(strategy[:, 0] - 0.5) for strategy in run.strategy)
    assert distance[0] > 0.45 and distance[1] < 1e-4


def test_a_schedule_batches_like_any_hyperparameter():
    rows = np.random.default_rng(0).uniform(size=(20, 3))
    run = jl.play(jl.Stream(rows), jl.Hedge(jl.schedules.Power([[1.0], [2.0]], [0.0, -0.5, -1.0])))
    assert_matches(run, reference.play_stream(rows, reference.hedge(lambda t: 2 / t)), (1, 2))


def test_a_learner_on_an_optax_schedule_passes_through_jit():
    learner = jl.Hedge(optax.constant_schedule(0.5))
    run = jax.jit(lambda learner: jl.play(jl.Stream([[1.0, 0.0]]), learner))(learner)
    np.testing.assert_allclose(run.strategy[0], reference.softmax(np.array([0.5, 0])), atol=1e-6)
