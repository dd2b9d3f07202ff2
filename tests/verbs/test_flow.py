"""`flow` against closed forms, SciPy and values derived independently."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import Cautious, assert_matches, assert_trees_close, random_game, softmax
from scipy import integrate, special

import jaxlearn as jl

ROWS = np.array([[1, 0, 0.5], [0, 1, 0.25], [0.25, 0.75, 1], [1, 0.5, 0]])
TIGHT, KEY = {"rtol": 1e-11, "atol": 1e-12}, jax.random.key(0)


def by_scipy(payoffs, strategy, drift, first, duration):
    """Solves a two-player game for states of shape (2, K). `drift` takes (time, state, payoffs, strategy)."""
    a, b = (np.asarray(array, float) for array in payoffs)

    def field(t, flat):
        states = flat.reshape(3, 2, -1)[0]
        p, q = map(strategy, states)
        seen = a @ q, p @ b
        drifts = [drift(t, *own) for own in zip(states, seen, (p, q), strict=True)]
        return np.ravel([drifts, [p, q], [u - s @ u for u, s in zip(seen, (p, q), strict=True)]])

    start = np.ravel([first, 0 * np.array(first), 0 * np.array(first)])
    states, played, regrets = (
        integrate.solve_ivp(field, (0, duration), start, "DOP853", rtol=1e-12, atol=1e-13).y[:, -1].reshape(3, 2, -1)
    )
    return [[strategy(own) for own in states], played / duration, regrets.max(1) / duration]


def assert_solves(run, expected, index=(), tolerance=1e-8):
    ours = [[own[index] for own in field] for field in (run.strategy, run.average, run.regret)]
    for mine, theirs in zip(ours, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=tolerance, rtol=0)


class Leaky(jl.Learner):
    """A user's rule that gives only its drift."""

    rate: jax.Array = jl.field(domain="positive")

    def init(self, problem):
        return jnp.zeros(problem.actions)

    def strategy(self, state):
        return jax.nn.softmax(self.rate * state)

    def drift(self, state, feedback):
        return feedback.payoffs - 0.01 * state


@pytest.mark.parametrize(
    ("make", "strategy", "drift"),
    [
        (lambda: jl.Hedge(2.0), lambda s: softmax(2 * s), lambda t, s, u, p: u),
        (
            lambda: jl.Hedge(jl.schedules.Power(2.0, -1.0)),
            lambda s: softmax(2 * s),
            lambda t, s, u, p: (u - s) / (t + 1),
        ),
        (lambda: jl.SmoothFictitiousPlay(0.1), lambda s: softmax(10 * s), lambda t, s, u, p: (u - s) / (t + 1)),
        (lambda: jl.SmoothFictitiousPlay(0.1, 0.3), lambda s: softmax(10 * s), lambda t, s, u, p: 0.3 * (u - s)),
        (lambda: Leaky(2.0), lambda s: softmax(2 * s), lambda t, s, u, p: u - 0.01 * s),
    ],
    ids=["replicator", "schedule", "plain average", "recency", "own"],
)
def test_games_match_scipy(make, strategy, drift, float64):
    game = random_game((3, 3))
    assert_solves(jl.flow(game, make(), 10.0, **TIGHT), by_scipy(game.payoffs, strategy, drift, np.zeros((2, 3)), 10))


def test_a_batch_at_the_default_tolerance_in_any_unit_of_payoff():
    payoffs, scales = np.float64(random_game((3, 3), 20).payoffs), np.array([[1], [1e-10], [1e10]])
    run = jl.flow(jl.Game(*(scales[..., None, None] * own[None] for own in payoffs)), jl.Hedge(2 / scales), 10.0)
    for index in (0, 19):
        strategies, averages, regrets = by_scipy(
            payoffs[:, index], lambda s: softmax(2 * s), lambda t, s, u, p: u, np.zeros((2, 3)), 10
        )
        for unit, (scale,) in enumerate(scales):
            np.testing.assert_allclose(
                [own[unit, index] for own in run.strategy + run.average], [*strategies, *averages], atol=2e-5
            )
            np.testing.assert_allclose([own[unit, index] / scale for own in run.regret], regrets, atol=1e-5)


def test_a_drift_also_serves_play():
    game = random_game((3, 3))
    assert_matches(jl.play(game, Leaky(0.4), 30), jl.play(game, Cautious(0.4), 30))


def test_published_and_derived_values(float64):
    replicator = jl.flow(jl.Population([[3, 2], [4, 2]]), jl.Hedge(1.0), 10.0, start=[[0.9, 0.1]])
    assert float(replicator.strategy[0][0]) == pytest.approx(0.14074972, abs=1e-7)  # Nashpy's documentation.

    learner = jl.FictitiousPlay(jl.beliefs.Recursive(1.0), jl.responses.Logit(0.5))
    logit = jl.flow(jl.games.matching_pennies(), learner, 1.0, start=[[0.9, 0.1], [0.2, 0.8]], **TIGHT)
    beliefs = [learner.beliefs.belief(state.beliefs)[0] for state in logit.state]
    np.testing.assert_allclose(beliefs, [0.337360134021, 0.401853777003], atol=1e-9)

    run = jl.flow(jl.Stream(ROWS), jl.Hedge(1.0), 2.0, record=0.25, **TIGHT)
    earned = np.diff((run.history.payoff[0] * run.history.time)[1::2], prepend=0)
    np.testing.assert_allclose(earned, [0.270725795738, 0.189318814196, 0.338362563037, 0.25], atol=1e-10)
    np.testing.assert_allclose(run.history.strategy[0][2], [0.383460592855, 0.298639409993, 0.317899997152], atol=1e-10)
    np.testing.assert_allclose(
        run.state[0].scores.value, [0.0765928270296, 0.0765928270296, -0.17340717297], atol=1e-10
    )

    blackwell = jl.flow(jl.Stream(ROWS), jl.Potential(jl.potentials.Blackwell(offset=1)), 2.0, **TIGHT)
    np.testing.assert_allclose(blackwell.state[0].value, [0.076364607318, 0.076364607318, -0.173635392682], atol=1e-9)


@pytest.mark.slow
def test_the_internal_flow(float64):
    run = jl.flow(
        jl.Stream(ROWS),
        jl.InternalHedge(1.0),
        2.0,
        measures={"pairs": jl.measures.InternalRegret(per_pair=True)},
        **TIGHT,
    )
    pairs = [
        [0, 0.00139415677, -0.086733346245],
        [-0.000913450109, 0, -0.084422258129],
        [0.079757845735, 0.077450238856, 0],
    ]
    np.testing.assert_allclose([run.state[0].regrets.value, 2 * run.measures["pairs"][0]], [pairs] * 2, atol=1e-9)
    np.testing.assert_allclose(run.strategy[0], [0.351028505999, 0.35107378722, 0.297897706781], atol=1e-9)
    two = jl.flow(jl.Game([0, 1]), jl.InternalHedge(1.0), 1.0, **TIGHT).state[0].regrets.value
    np.testing.assert_allclose(two, [[0, 0.379885493042], [-0.620114506958, 0]], atol=1e-9)


def test_a_long_stream_needs_no_more_steps_than_rows():
    rows = np.random.default_rng(0).uniform(size=(50_000, 3)).astype(np.float32)
    run = jl.flow(jl.Stream(rows), jl.Hedge(1.0), 200.0, max_steps=1)
    totals = 200 * rows.mean(0, dtype=float)
    np.testing.assert_allclose(run.strategy[0], softmax(totals), atol=2e-6)
    np.testing.assert_allclose(200 * run.regret[0], totals.max() - special.logsumexp(totals) + np.log(3), atol=1e-5)


def pulse(t, heights):
    return jnp.where((t >= 0.3) & (t < 0.3001), heights, jnp.array([jnp.sin(t), 0]))


def test_a_signal_with_batched_arguments_and_a_narrow_pulse(float64):
    heights = np.array([[0, 1e4], [5e3, 0]])
    run = jl.flow(jl.Signal(pulse, heights, ranks=1, jumps=[0.3001, 0.3, 7.0]), jl.Hedge(1.0), 2.0, **TIGHT)
    totals = heights * 1e-4 + np.array([[1 - np.cos(2) - np.cos(0.3) + np.cos(0.3001), 0]])
    np.testing.assert_allclose(run.strategy[0], special.softmax(totals, 1), atol=1e-9)
    np.testing.assert_allclose(2 * run.payoff[0], special.logsumexp(totals, 1) - np.log(2), atol=1e-9)


@pytest.mark.parametrize("solver", [diffrax.Dopri8(), diffrax.Kvaerno5()], ids=["explicit", "implicit"])
def test_other_solvers(solver):
    run = jl.flow(jl.Stream(np.stack([ROWS] * 16)), jl.Hedge(1.0), 2.0, solver=solver)
    np.testing.assert_allclose(2 * run.payoff[0], 1.04840717297, atol=1e-5)


def test_eulers_method_with_a_step_of_one_is_play():
    game, learner = random_game((2, 3)), jl.SmoothFictitiousPlay(0.2)
    assert_matches(jl.flow(game, learner, 20, solver=diffrax.Euler(), step=1), jl.play(game, learner, 20))


@pytest.mark.slow
def test_recording_resuming_and_reports(compilations):
    game = random_game((2, 3))
    learner = jl.Hedge(1.0)
    options = {"record": 0.1, "measures": {"c": jl.measures.WeightedRegret(0)}}
    whole, first = jl.flow(game, learner, 0.7, **options), jl.flow(game, learner, 0.3, **options)
    resumed = jl.flow(game, learner, 0.4, resume=first, record=0.1)
    np.testing.assert_allclose(whole.history.time, np.arange(1, 8) / 10, rtol=1e-6)
    assert_trees_close(resumed.history, whole.history)
    assert_matches(whole.history, first, 2)
    np.testing.assert_allclose(whole.measures["c"], whole.regret, atol=1e-6)
    assert "continuous play to time 0.7" in repr(whole) and len(whole.history.to_pandas().query("time > 0.65")) == 5
    with compilations() as seen:
        jl.flow(jl.Game(np.ones((2, 3)), np.eye(2, 3)), jl.Hedge(3), 0.75, rtol=1e-4, **options)
    assert not seen


@pytest.mark.slow
def test_derivatives_in_both_modes_and_in_the_duration(float64):
    def ours(rate, duration):
        return jl.flow(jl.Stream(ROWS), jl.Hedge(rate), duration).payoff[0]

    def exact(rate, duration):
        return (jax.nn.logsumexp(rate * duration * ROWS.mean(0)) - np.log(3)) / (rate * duration)

    np.testing.assert_allclose(jax.grad(ours, (0, 1))(1.5, 8.0), jax.grad(exact, (0, 1))(1.5, 8.0), rtol=1e-5)
    slopes = [jax.jvp(lambda rate, own=own: own(rate, 8.0), (1.5,), (1.0,))[1] for own in (ours, exact)]
    np.testing.assert_allclose(*slopes, rtol=1e-5)


@pytest.mark.slow
def test_a_failed_solve_names_its_runs_and_spares_the_others():
    signal = jl.Signal(
        lambda t, speed, edge: jnp.array([jnp.sin(speed * t), jnp.sqrt(edge - t)]), [1, 1e4, 1], [9, 9, 1]
    )

    def solve():
        return jl.flow(signal, jl.Hedge(1.0), 2.0, max_steps=500)

    with pytest.raises(jl.RunFailed, match=r"2 of 3 runs, first at index \[1\], could not be solved.*max_steps"):
        solve()
    run = jax.jit(solve)()
    assert run.status.tolist() == [0, 1, 2] and run.ok.tolist() == [True, False, False]
    np.testing.assert_allclose(run.strategy[0][0], softmax(np.array([1 - np.cos(2), 2 / 3 * (27 - 7**1.5)])), atol=1e-5)


@pytest.mark.slow
def test_a_held_arm_gives_the_discrete_rule_on_the_grid():
    rows, keys = np.random.default_rng(0).uniform(size=(30, 3)), jax.random.split(KEY, 10)
    held = jl.flow(jl.Stream(rows), jl.Exp3(0.3, rate=1.0), 15.0, key=keys)
    np.testing.assert_allclose(
        held.strategy[0], jl.play(jl.Stream(rows), jl.Exp3(0.3, rate=0.5), key=keys).strategy[0], atol=2e-5
    )


@pytest.mark.slow
def test_a_held_arm_whose_probability_moves(float64):
    measures = {"arms": jl.measures.JointPlay(), "earned": jl.measures.Payoff(realized=True)}
    learner, keys = jl.Exp3(0.3, rate=1.0, unbiased=False), jax.random.split(KEY, 4000)
    run = jl.flow(jl.Stream(ROWS), learner, 2.0, key=keys, measures=measures, record=0.5, **TIGHT)
    arms = np.diff(np.arange(1, 5)[None, :, None] * run.history.measures["arms"], axis=1, prepend=0).argmax(-1)
    scores = np.asarray(run.state[0].inner.scores.value)
    (found, *_) = np.flatnonzero((arms == [0, 1, 2, 0]).all(1))
    expected = np.array([2.52164108889, 1.47993437344, 1.79064827491])
    np.testing.assert_allclose(scores[found] - scores[found, 0], expected - expected[0], atol=1e-9)
    # The scores lag the summed estimates by a common amount, which Proposition 5.1's identity recovers.
    earned = np.asarray(run.measures["earned"][0])
    best = (scores.max(1) + 2 * earned - 0.7 * (special.logsumexp(scores, 1) - np.log(3)) - 0.1 * scores.sum(1)) / 2
    assert best[found] == pytest.approx(expected[0] / 2, abs=1e-9)
    assert (0.7 * best - earned <= jl.bounds.bandit_flow_shortfall(2.0, 3, 0.3)).all()


def test_compare_discretization(float64):
    both = jl.compare_discretization(jl.Stream(ROWS), 2.0, **TIGHT)
    assert_trees_close(both.ode, both.exact, 1e-10)
    np.testing.assert_allclose(
        [2 * both.exact.payoff, 4 * both.discrete.payoff], [1.04840717297, 1.94917652231], atol=1e-10
    )
    expected = [
        1.94917652231 / 4 * np.exp(-0.5),
        1.94917652231 / 4 * np.exp(0.5),
        1.04840717297 / 2 - 1.94917652231 / 4,
    ]
    np.testing.assert_allclose([both.lower, both.upper, both.gap], expected, atol=1e-10)


GAME = jl.games.stag_hunt()
CASES = {
    "Cautious has no continuous form": lambda: jl.flow(GAME, Cautious(1), 1),
    "RegretMatching has no continuous form.*Blackwell": lambda: jl.flow(GAME, jl.RegretMatching(), 1),
    "optimism has no continuous form": lambda: jl.flow(GAME, jl.Hedge(1, optimism=1), 1),
    "with a Best response": lambda: jl.flow(GAME, jl.FictitiousPlay(), 1),
    "Window beliefs have no continuous form": lambda: jl.flow(
        GAME, jl.FictitiousPlay(jl.beliefs.Window(2), jl.responses.Logit(1)), 1
    ),
    "gradient is 0 at zero regret": lambda: jl.flow(GAME, jl.Potential(jl.potentials.Polynomial(3, [1, 0])), 1),
    "Action has no continuous form": lambda: jl.flow(
        GAME, jl.Hedge(1), 1, key=KEY, measures={"a": jl.measures.Action()}
    ),
    "PunishLikeliest has no continuous form": lambda: jl.flow(jl.adversaries.PunishLikeliest(2), jl.Hedge(1), 1),
    "a Signal is for flow": lambda: jl.play(jl.Signal(lambda t: jnp.ones(2)), jl.Hedge(1), 1),
    r"one payoff vector, got shape \(\)": lambda: jl.Signal(jnp.sin),
    "duration must be at least 0": lambda: jl.flow(GAME, jl.Hedge(1), -1),
    "duration must be one number": lambda: jl.flow(GAME, jl.Hedge(1), [1, 2]),
    "record must list times from 0 to 1": lambda: jl.flow(GAME, jl.Hedge(1), 1, record=[0.5, 2]),
    "multiples of record=1e-12 would take": lambda: jl.flow(GAME, jl.Hedge(1), 1, record=1e-12),
    "rtol must be at least.*enable float64": lambda: jl.flow(GAME, jl.Hedge(1), 1, rtol=1e-10),
    "Euler gives no estimate.*step=": lambda: jl.flow(GAME, jl.Hedge(1), 1, solver=diffrax.Euler()),
    "solver is the class Tsit5": lambda: jl.flow(GAME, jl.Hedge(1), 1, solver=diffrax.Tsit5),
    "hold= needs a key": lambda: jl.flow(GAME, jl.Hedge(1), 1, hold=0.1),
    "cannot resume each other": lambda: jl.flow(GAME, jl.Hedge(1), 1, resume=jl.play(GAME, jl.Hedge(1), 1)),
    "the sandwich's payoffs must be between 0 and 1": lambda: jl.compare_discretization(jl.Stream(2 * ROWS), 1),
}


@pytest.mark.parametrize("message", CASES)
def test_bad_input(message):
    with pytest.raises((TypeError, ValueError), match=message):
        CASES[message]()


def test_a_bump_after_a_flat_stretch_is_noticed():
    bump = jl.Signal(lambda t, when: jnp.array([0, jnp.exp(-4 * (t - when) ** 2)]), np.linspace(5, 95, 64))
    np.testing.assert_allclose(
        jl.flow(bump, jl.Hedge(1.0), 100.0).strategy[0][:, 1], special.expit(np.sqrt(np.pi) / 2), atol=1e-5
    )
