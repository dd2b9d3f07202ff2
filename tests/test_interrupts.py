"""Ctrl-C ends calls that would otherwise take hours, as a `KeyboardInterrupt`."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

SCRIPT = """
import signal, jax, jaxlearn as jl
signal.signal(signal.SIGINT, signal.default_int_handler)
games = jl.Game.zero_sum(jax.random.normal(jax.random.key(0), (2000, 7, 7)))
def call(size):
    {}
call(1)
print("compiled", flush=True)
try:
    call(10**7)
except KeyboardInterrupt:
    raise SystemExit(130)
"""
CALLS = {
    "flow": "jl.flow(games, jl.Hedge(1.0), float(size), max_steps=10**9)",
    "tune": "jl.tune(lambda own: jl.play(games, own, 5000).regret[0].mean(), jl.Hedge(0.001), steps=size)",
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
@pytest.mark.parametrize("name", CALLS)
def test_a_long_call_stops(name):
    with subprocess.Popen([sys.executable, "-c", SCRIPT.format(CALLS[name])], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"compiled\n"
            times = psutil.Process(process.pid).cpu_times
            busy = times().user + 5
            while process.poll() is None and times().user < busy:
                time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
