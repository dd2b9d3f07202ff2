"""A user's code means in the engine what it means in plain JAX."""

import logging
import os
import sys
import threading
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import Cautious, assert_trees_close, random_game

import jaxlearn as jl
from jaxlearn.compiler.kernel import Kernel

KEY = jax.random.key(0)
ONE_BETTER = jl.Game([1.0, 0.0])
each_path = pytest.mark.parametrize("fused", [True, False], ids=["fused", "xla"])


def measured(function, runs, **options):
    """`function` of a vector that each run computes, as a measure gives it."""

    class Custom(jl.Measure):
        def init(self, example):
            return jnp.zeros_like(function(example.feedback[0].payoffs))

        def update(self, state, round):
            return function(round.feedback[0].payoffs)

    game = jl.Game(np.tile([0.25, 0.5, 0.75], (runs, 1)))
    run = jl.play(game, jl.Hedge(0.1), 3, measures={"it": Custom()}, **options)
    return run.measures["it"], run.path


@pytest.mark.parametrize("runs", [1, 64])
def test_the_largest_flag_and_a_function_applied_at_an_index(runs):
    flags, path = measured(lambda x: (x > 5).max(), runs)
    assert not flags.any() and path.name == "fused"
    applied, path = measured(lambda x: x.at[1].apply(jnp.exp), runs)
    np.testing.assert_allclose(applied, [[0.25, np.exp(0.5), 0.75]] * runs, rtol=1e-6)
    assert path.name == "fused"


def test_checks_and_callbacks_are_as_under_vmap():
    checked, _ = measured(lambda x: eqx.error_if(x, x[0] > 5, "too large"), 64)
    assert checked.tolist() == [[0.25, 0.5, 0.75]] * 64

    def doubled(x):
        return jax.pure_callback(lambda x: 2 * x, jax.ShapeDtypeStruct(x.shape, x.dtype), x, vmap_method="sequential")

    called, path = measured(doubled, 64)
    assert called.tolist() == [[0.5, 1.0, 1.5]] * 64
    assert path.name == "xla" and "pure_callback" in path.reason


@each_path
def test_a_state_may_carry_its_key(fused):
    class Splitting(Cautious):
        def init(self, problem):
            return problem.key, jnp.zeros(problem.actions)

        def strategy(self, state):
            return jax.nn.softmax(state[1])

        def update(self, state, feedback):
            key, used = jax.random.split(state[0])
            return key, state[1] + jax.random.uniform(used, state[1].shape)

    keys = jax.random.split(KEY, 40)
    begun, run = (jl.play(ONE_BETTER, Splitting(1.0), rounds, key=keys, fused=fused) for rounds in (0, 4))
    state = begun.state[0]
    for _ in range(4):
        state = jax.vmap(lambda own: Splitting(1.0).update(own, None))(state)
    assert (run.state[0][0] == state[0]).all()
    np.testing.assert_allclose(run.state[0][1], state[1], rtol=1e-6)


@each_path
@pytest.mark.parametrize("record", [None, [7, 101]], ids=["to the end", "recorded"])
def test_no_round_past_the_end_is_played_in_reverse_mode(record, fused):
    class Countdown(Cautious):
        def update(self, state, feedback):
            return state + feedback.payoffs / (101 - feedback.round + 1)

    def ours(payoffs):
        return jl.play(jl.Game(payoffs), Countdown(1.0), 101, record=record, fused=fused).strategy[0][0]

    def closed_form(payoffs):
        return jax.nn.softmax(payoffs * np.sum(1 / np.arange(1, 102)))[0]

    payoffs = jnp.array([0.3, 0.1, 0.2, 0.0, 0.25])
    np.testing.assert_allclose(jax.grad(ours)(payoffs), jax.grad(closed_form)(payoffs), rtol=1e-4)


@each_path
@pytest.mark.parametrize("record", [[5], [5, 1000]], ids=str)
def test_an_early_entry_has_its_gradient_though_later_play_is_chaotic(record, fused):
    def ours(rate):
        routes = jl.Population([[-0.3, 0], [0, -0.7]])
        return jl.play(routes, jl.Hedge(rate), 1000, record=record, fused=fused).history.strategy[0][0, 0]

    def by_hand(rate):
        lead = 0.0
        for _ in range(5):
            lead += 0.7 - 1 / (1 + np.exp(-rate * lead))
        return 1 / (1 + np.exp(-rate * lead))

    expected = (by_hand(16 + 1e-6) - by_hand(16 - 1e-6)) / 2e-6
    assert expected == pytest.approx(-0.2509, abs=1e-4)
    assert jax.grad(ours)(16.0) == pytest.approx(expected, rel=1e-3)


def test_a_zero_cotangent_still_has_a_second_derivative():
    def share(rate):
        return jl.play(ONE_BETTER, jl.Hedge(rate), 5).strategy[0][0]

    # At a rate of 0 the share is a half, and its slope is 5/4.
    assert jax.hessian(lambda rate: (share(rate) - 0.5) ** 2)(0.0) == pytest.approx(2 * 1.25**2)


def test_a_name_cannot_turn_off_the_guard_of_expectation():
    @jax.jit
    def scored(chance, key):
        return jax.ad_checkpoint.checkpoint_name(jax.random.uniform(key) < chance, "a scored draw")

    class Moody(Cautious):
        def update(self, state, feedback):
            return state + scored(self.rate, feedback.key) * feedback.payoffs

    def payoff(rate):
        return jl.expectation(lambda run: run.payoff[0], ONE_BETTER, Moody(rate), 3, key=KEY)

    with pytest.raises(TypeError, match="discrete draw of its own"):
        jax.grad(payoff)(0.5)


def test_a_table_in_a_state_is_never_copied_within_a_run(monkeypatch):
    class Tabular(Cautious):
        def init(self, problem):
            return jnp.zeros((3375, problem.actions)), jnp.int32(0)

        def strategy(self, state):
            return jax.nn.softmax(state[0][state[1]])

        def update(self, state, feedback):
            table, row = state
            return table.at[row].add(feedback.payoffs), (15 * row + feedback.action) % len(table)

    kernels = []
    run = Kernel.run
    monkeypatch.setattr(Kernel, "run", lambda self, *given: kernels.append(self) or run(self, *given))
    games = random_game((15,), 64)
    fused, plain = (jl.play(games, Tabular(1.0), 200, key=KEY, fused=own) for own in (True, False))
    assert_trees_close(fused.state, plain.state)
    # A copy would need room for a second table.
    assert kernels[0].scratch_bytes < 1.5 * kernels[0].lanes * 3375 * 15 * 4


RATE = 0.0
TABLE = np.zeros(2)
SETTINGS = {"rates": [0.0]}
configuration = types.ModuleType("configuration")


class Holder:
    __slots__ = ("rate",)


HOLDER = Holder()
LOCKED = types.SimpleNamespace(lock=threading.Lock(), rate=0.0)


def helper():
    return RATE


def imported():
    import configuration

    return configuration.rate


class Reading(jl.Learner):
    """Hedge, at the rate that a function of no arguments returns."""

    read: object = eqx.field(static=True)

    def init(self, problem):
        return jnp.zeros(problem.actions)

    def strategy(self, state):
        return jax.nn.softmax(self.read() * state)

    def update(self, state, feedback):
        return state + feedback.payoffs


READERS = {
    "a global": lambda: RATE,
    "a helper's global": lambda: helper(),
    "an edited array": lambda: jnp.asarray(TABLE)[1],
    "a list in a dict": lambda: SETTINGS["rates"][0],
    "a module's attribute": lambda: configuration.rate,
    "an import": imported,
    "an object's slot": lambda: HOLDER.rate,
    "a class's attribute": lambda: Holder.shared,
    "an object that cannot be inspected": lambda: LOCKED.rate,
    "the environment": lambda: float(os.getenv("A_RATE")),
    "a name looked up": lambda: globals()["RATE"],
}


@pytest.fixture
def set_rate(monkeypatch):
    monkeypatch.setitem(sys.modules, "configuration", configuration)

    def change(rate):
        monkeypatch.setitem(globals(), "RATE", rate)
        monkeypatch.setenv("A_RATE", str(rate))
        TABLE[1] = SETTINGS["rates"][0] = configuration.rate = HOLDER.rate = Holder.shared = LOCKED.rate = rate

    return change


def after_five_rounds(rate):
    return pytest.approx(1 / (1 + np.exp(-5 * rate)), rel=1e-5)


@pytest.mark.parametrize("name", READERS)
def test_a_rule_sees_what_has_changed_outside_it(name, set_rate):
    for rate in (0.01, 1.0, 0.01):
        set_rate(rate)
        assert jl.play(ONE_BETTER, Reading(READERS[name]), 5).strategy[0][0] == after_five_rounds(rate)


def test_every_interface_sees_what_has_changed(set_rate):
    class Mine(Cautious):
        def strategy(self, state):
            return jax.nn.softmax(RATE * state)

        def update(self, state, feedback):
            return state + feedback.payoffs

    def weighted(prediction, target):
        return RATE * (prediction - target) ** 2

    def schedule(_):
        return rate

    def share(payoffs, learner, **options):
        return jl.play(jl.Game(payoffs), learner, 5, **options).strategy[0][0]

    payoffs = jnp.array([1.0, 0.0])
    choices = jl.Choices([0, 0], [[5.0, 0.0]] * 2)
    for rate in (0.01, 1.0):
        set_rate(rate)
        expected = after_five_rounds(rate)
        assert share(payoffs, Mine(1.0), fused=False) == expected
        assert share(payoffs, jl.Hedge(schedule)) == expected
        assert jax.jit(lambda payoffs: share(payoffs, Mine(1.0)))(payoffs) == expected
        assert jl.online(Mine(1.0), 2).update([5.0, 0.0]).strategy[0] == expected
        assert 2 * np.exp(jl.log_likelihood(Mine(1.0), choices)[0]) == expected
        assert jl.aggregate([[1.0, 3.0]], [0.0], loss=weighted).losses[0] == pytest.approx(4 * rate)
        slope = 5 * rate * expected.expected * (1 - expected.expected)
        assert jax.grad(share)(payoffs, Mine(1.0))[0] == pytest.approx(slope, rel=1e-4)


def test_an_edited_array_is_seen_by_flows_and_gradients(set_rate):
    def share(payoffs):
        return jl.play(jl.Game(payoffs), Reading(READERS["an edited array"]), 5).strategy[0][0]

    class Weighted(jl.Hedge):
        def drift(self, state, feedback):
            return super().drift(state, feedback.with_only(TABLE * feedback.payoffs, feedback.strategy))

    for rate in (0.01, 0.3):
        set_rate(rate)
        expected = after_five_rounds(rate)
        assert jl.flow(jl.Game([0.0, 1.0]), Weighted(1.0), 5.0).strategy[0][1] == expected
        slope = 5 * rate * expected.expected * (1 - expected.expected)
        assert jax.grad(share)(jnp.array([1.0, 0.0]))[0] == pytest.approx(slope, rel=1e-4)


def test_a_rule_is_not_traced_again_while_nothing_has_changed():
    traces = []

    network = eqx.nn.MLP(2, 2, 4, 1, key=KEY)
    log = logging.getLogger("a rule")

    class Counting(Cautious):
        def update(self, state, feedback):
            log.debug("tracing")
            state = network(state)
            traces.append(np.ones(2) * RATE)
            return super().update(state, feedback)

    jl.play(ONE_BETTER, Counting(0.1), 5)
    count = len(traces)
    jl.play(ONE_BETTER, Counting(0.2), 9)
    assert len(traces) == count > 0
