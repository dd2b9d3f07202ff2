"""The accelerator's two paths: on the CPU as far as they can be, and on a GPU where there is one."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import Cautious, Jittery, Reinforcer, assert_matches, assert_trees_close, random_game

import jaxlearn as jl
from jaxlearn.engine import placement
from jaxlearn.engine.gpu import fusion, mosaic
from jaxlearn.engine.packing import Batch
from jaxlearn.engine.play import prepare_play
from jaxlearn.engine.program import Program

KEY, CPU = jax.random.key(0), jax.devices("cpu")[0]
H100 = SimpleNamespace(platform="gpu", device_kind="NVIDIA H100", compute_capability="9.0")
needs_a_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


each_job = pytest.mark.parametrize(
    ("learner", "key"),
    [
        (jl.Hedge([[0.1], [0.3]]), None),
        (jl.SmoothFictitiousPlay(0.3, 0.1), KEY),
        (jl.Exp3(0.2), KEY),
        slow(jl.Hedge(jl.schedules.Power(1, -0.5), [1, 0, 2], 1), KEY),
        slow(jl.RegretMatching(plus=True), KEY),
        slow(jl.RegretMatching(), None),
        slow(jl.FictitiousPlay(jl.beliefs.Recursive(0.1), jl.responses.Logit(0.3)), KEY),
        slow(Cautious(0.2), None),
        slow(Reinforcer(0.1), KEY),
    ],
    ids=lambda value: type(value).__name__,
)


def call(learner, key, **options):
    run = jl.play(random_game((3, 3), 37), learner, 100, key=key, record=[3, 70], **options)
    return run, jax.device_get((run.history, run.strategy, run.average, run.payoff, run.regret))


def take_path(monkeypatch, name):
    monkeypatch.setattr(placement, "choose_path", lambda *_: placement.Path(name, "it is being tested", 1))


@pytest.mark.slow
@pytest.mark.parametrize("runs", [(), 37])
def test_the_xla_path_gives_the_engines_results(monkeypatch, runs):
    def play():
        return jl.play(
            random_game((3, 3), runs), jl.SmoothFictitiousPlay(0.1, 0.1), 77, key=KEY, record=30, devices=CPU
        )

    tuned = play()
    take_path(monkeypatch, "xla")
    assert_trees_close(jax.device_get(play().history), jax.device_get(tuned.history))


@each_job
def test_the_scalar_program_gives_the_engines_results(monkeypatch, learner, key):
    def launch(body, bounds, arrays, results):
        return [jnp.stack(rows) for rows in body(bounds, [list(own) for own in arrays], lambda vector: vector)]

    _, expected = call(learner, key, devices=CPU)
    take_path(monkeypatch, "fused")
    monkeypatch.setattr(mosaic, "launch", launch)
    assert_trees_close(call(learner, key, devices=CPU)[1], expected, 1e-5)


@pytest.mark.slow
@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="Pallas's interpreter cannot yet run this kernel")
def test_the_kernel_itself_in_pallass_interpreter(monkeypatch):
    from jax.experimental.pallas import mosaic_gpu

    def play():
        return jl.play(random_game((2, 2), 200), jl.Exp3(0.1), 70, key=KEY, devices=CPU)

    expected = play()
    take_path(monkeypatch, "fused")
    monkeypatch.setattr(
        mosaic_gpu, "kernel", functools.partial(mosaic_gpu.kernel, interpret=mosaic_gpu.InterpretGPUParams())
    )
    assert_matches(play(), expected)


@each_job
def test_the_kernel_lowers_for_cuda(monkeypatch, learner, key):
    def lowered(fused):
        regret = jax.jit(lambda games: jl.play(games, learner, 100, key=key, fused=fused).regret)
        return regret.trace(random_game((3, 3), 300)).lower(lowering_platforms=("cuda",)).as_text()

    monkeypatch.setattr(placement, "default_device", lambda: H100)
    assert "mosaic_gpu" in lowered(True)
    assert "mosaic_gpu" not in (plain := lowered(False)) and "xla_cpu_small_call" not in plain


def test_a_derivative_takes_the_xla_path_at_full_precision(monkeypatch):
    class Mixing(Cautious):
        def strategy(self, state):
            return super().strategy(jnp.ones((40, 40)) @ state)

    def lowered(kind, actions):
        slope = jax.grad(lambda rate: jl.play(random_game(actions, 9), kind(rate), 10, fused=True).regret[0].sum())
        return jax.jit(slope).trace(0.1).lower(lowering_platforms=("cuda",)).as_text()

    monkeypatch.setattr(placement, "default_device", lambda: H100)
    assert "mosaic_gpu" not in lowered(jl.Hedge, (3, 3))
    products = [line for line in lowered(Mixing, (40, 40)).splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("actions", "learner", "device", "reason"),
    [
        ((3, 3), jl.Hedge(0.1), CPU, "needs an NVIDIA GPU"),
        ((3, 3), jl.Hedge(0.1), SimpleNamespace(**vars(H100) | {"compute_capability": "8.0"}), "this card has 8.0"),
        ((20, 20), jl.Hedge(0.1), H100, "has room for 320"),
        ((3, 3), Jittery(0.1), H100, "random_bits"),
        ((3, 3), jl.FictitiousPlay(jl.beliefs.LimitedMemory(5, 0.5)), H100, "cannot take this rule"),
    ],
)
def test_what_the_kernel_cannot_take_is_explained(actions, learner, device, reason):
    program = Program.of(Batch.of(prepare_play(random_game(actions), learner, 10, key=KEY).job))
    assert reason in fusion.obstacle(program, device)


def test_a_run_says_which_path_it_took():
    plain, asked = (jl.play(random_game((3, 3)), jl.Hedge(0.1), 10, fused=own, devices=CPU) for own in (False, True))
    assert (
        plain.path.name == asked.path.name == "cpu"
        and "not asked" in plain.path.reason
        and "NVIDIA" in asked.path.reason
    )
    assert jax.tree.structure(plain) == jax.tree.structure(asked)


@needs_a_gpu
@pytest.mark.parametrize("fused", [False, True])
@each_job
def test_a_gpu_gives_the_cpus_results(learner, key, fused):
    run, found = call(learner, key, fused=fused)
    assert run.path.name == ("fused" if fused else "xla"), run.path.reason
    assert_trees_close(found, call(learner, key, devices=CPU)[1], 2e-5)


@needs_a_gpu
@pytest.mark.parametrize("fused", [False, True])
def test_a_gpu_keeps_its_accuracy_over_a_million_rounds(fused):
    run = jl.play(jl.Game([0.5, 0.5001]), jl.Hedge(0.01), 10**6, fused=fused)
    assert run.strategy[0][1] == pytest.approx(1 / (1 + np.exp(-1e4 * (float(np.float32(0.5001)) - 0.5))), abs=1e-5)


@needs_a_gpu
def test_a_gpu_gives_the_cpus_large_games_flows_memories_and_gradients():
    def results():
        small, large = random_game((3, 3), 64), random_game((100, 100), 4)
        forgetful = jl.FictitiousPlay(jl.beliefs.LimitedMemory(21, 0.1), jl.responses.Logit(0.3))
        runs = [
            jl.play(large, jl.Hedge(0.1), 50),
            jl.flow(small, jl.Hedge(1.0), 5.0),
            jl.play(small, forgetful, 20, key=KEY),
        ]
        return runs, jax.device_get(jax.grad(lambda games: jl.play(games, jl.Hedge(0.1), 100).regret[0].sum())(small))

    runs, slopes = results()
    with jax.default_device(CPU):
        expected, expected_slopes = results()
    for run, own in zip(runs, expected, strict=True):
        assert_matches(run, own, tolerance=2e-5)
    assert_trees_close(slopes, expected_slopes, 2e-5)
