"""One batch on four CPU devices, and on two processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from reference import assert_matches, assert_trees_close, random_game

import jaxlearn as jl
from jaxlearn.core import memory
from jaxlearn.engine import spans

KEY, CPUS = jax.random.key(0), jax.devices("cpu")
LEARNER = jl.SmoothFictitiousPlay(0.3, 0.1)


def pieces(array):
    return sorted(shard.data.shape for shard in array.addressable_shards)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [(8,), (7,), (3, 8), ()], ids=str)
def test_the_same_results_as_on_one_device(batch):
    games, options = random_game((2, 3), batch), {"key": KEY, "record": 30, "measures": {"last": jl.measures.Action()}}
    alone, shared = (jl.play(games, LEARNER, 70, devices=own, **options) for own in (CPUS[0], CPUS))
    assert_trees_close(jax.device_get(shared.history), jax.device_get(alone.history))
    assert (alone.path.devices, shared.path.devices) == (1, 4)
    if batch[-1:] == (8,):
        assert pieces(shared.regret[0]) == [(*batch[:-1], 2)] * 4 and pieces(shared.history.average[1])[0][-3:] == (
            2,
            2,
            3,
        )
        assert_matches(jl.play(games, LEARNER, 5, resume=shared), jl.play(games, LEARNER, 5, resume=alone))


@pytest.mark.slow
def test_where_a_batch_goes_by_default():
    games, mesh = random_game((2, 2), 8), jax.make_mesh((2, 1), ("hosts", "cards"), devices=CPUS[2:])
    expected = jl.play(games, LEARNER, 10)

    def devices_of(run):
        assert_matches(run, expected)
        return run.regret[0].devices()

    with jax.default_device(None):
        assert devices_of(jl.play(games, LEARNER, 10)) == set(jax.local_devices())
        assert jl.play(random_game((2, 2)), LEARNER, 10).path.devices == 1
    assert devices_of(jl.play(jax.device_put(games, CPUS[1]), LEARNER, 10)) == {CPUS[1]}
    assert devices_of(jl.play(games, LEARNER, 10, devices=mesh)) == set(CPUS[2:])
    assert devices_of(jl.play(jax.device_put(games, jax.NamedSharding(mesh, jax.P("hosts"))), LEARNER, 10)) == set(
        CPUS[2:]
    )
    with jax.set_mesh(mesh):
        assert devices_of(jl.play(games, LEARNER, 10)) == set(CPUS[2:])
    with pytest.raises(TypeError, match="devices must be"):
        jl.play(games, LEARNER, 10, devices=4)


@pytest.mark.parametrize("argument", [0, pytest.param(1, marks=pytest.mark.slow)], ids=["rates", "payoffs"])
def test_gradients_of_an_uneven_broadcast_batch(argument):
    def gradient(devices):
        def regret(rates, games):
            return jl.play(games, jl.Hedge(rates), 20, devices=devices).regret[0].sum()

        return jax.device_get(jax.grad(regret, argument)(np.float32([0.1, 0.5]), random_game((3, 3), (23, 1))))

    assert_trees_close(gradient(CPUS), gradient(None), 2e-5)


def test_under_jit_results_stay_sharded_and_no_device_waits_for_another():
    play = jax.jit(lambda games: jl.play(games, LEARNER, 20, devices=CPUS).regret[0])
    games = random_game((2, 2), 8)
    assert pieces(play(games)) == [(2,)] * 4 and "all-" not in play.lower(games).compile().as_text()


@pytest.mark.slow
def test_a_batch_too_large_for_the_devices_goes_in_blocks(monkeypatch):
    games, learner = random_game((2, 3), (37, 1)), jl.Hedge([0.1, 0.4])
    whole = jl.play(games, learner, 200, key=KEY, record=90)
    monkeypatch.setattr(memory, "device_bytes", lambda _: 20_000)
    for name in ("_SPAN_SECONDS", "_SPAN_HISTORY_BYTES"):
        monkeypatch.setattr(spans, name, 0)
    blocks = jl.play(games, learner, 200, key=KEY, record=90, devices=CPUS)
    assert_trees_close(
        jax.device_get((blocks.history, blocks.state)), jax.device_get((whole.history, whole.state)), 1e-5
    )
    assert blocks.regret[0].devices() == {CPUS[0]}


@pytest.mark.slow
def test_the_other_verbs_and_layers():
    games = random_game((2, 2), 8)
    assert_matches(jl.flow(games, jl.Hedge(1.0), 3.0, devices=CPUS), jl.flow(games, jl.Hedge(1.0), 3.0), tolerance=1e-5)

    def layers():
        choices = jl.simulate_choices(jl.Hedge(1.0), jl.Choices(np.zeros((8, 2)), np.asarray(games.payoffs[0])), KEY)
        return [
            jl.sweep(games, LEARNER, 10, over={"recency": [0.1, 0.2]}, seeds=3)["regret"].values,
            jl.aggregate(games.payoffs[0], games.payoffs[1][..., 0]).predictions,
            jl.expectation(lambda run: run.payoff[0], games, LEARNER, 5, key=KEY),
            jl.analysis.lyapunov_exponent(games, LEARNER, 50),
            jl.analysis.nash_gap(games, jl.play_until(lambda run: run.round > 100, games, LEARNER, 500).strategy),
            jl.log_likelihood(jl.Hedge(0.5), choices),
        ]

    with jax.default_device(None):
        spread = layers()
    assert_trees_close(jax.device_get(spread), jax.device_get(layers()), 1e-5)


@pytest.mark.slow
def test_two_processes_on_loopback(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = Path(__file__).with_name("two_hosts.py")
    # A proxy must not come between the two.
    settings = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    commands = [[sys.executable, script, str(port), str(rank), tmp_path / f"{rank}.npz"] for rank in range(2)]
    hosts = [subprocess.Popen(command, env=settings | {"JAX_PLATFORMS": "cpu"}) for command in commands]
    try:
        assert [host.wait(120) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()

    games = jl.games.random(KEY, (2, 3), 12)
    run = jl.play(games, LEARNER, 100, key=KEY)
    slope = jax.grad(lambda rate: jl.play(games, jl.Hedge(rate), 20).regret[0].mean())(0.1)
    for rank in range(2):
        found = np.load(tmp_path / f"{rank}.npz")
        np.testing.assert_allclose(found["own"], run.regret[0][6 * rank : 6 * rank + 6], atol=1e-6)
        np.testing.assert_allclose(found["whole"], run.regret[0], atol=1e-6)
        np.testing.assert_allclose(
            found["uneven"], jl.play(jl.games.random(KEY, (2, 3), 7), LEARNER, 9).regret[0], atol=1e-6
        )
        np.testing.assert_allclose(found["slope"], slope, rtol=1e-5)
