"""Races `jl.play` against hand-written JAX and numba, and times the peer libraries that are installed.

    python experiments/benchmarks/run.py [part of a job's name]

A time counts only once the contenders' results agree.
"""

import functools
import os
import platform
import statistics
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import plain_jax
import plain_numba
from layers import race_aggregation, race_fits, race_gradients, race_networks
from peers import PEERS
from timing import REPEATS, seconds, take_turns

import jaxlearn as jl

RATE, TEMPERATURE, RECENCY, DECAY, EXPLORATION = 0.1, 0.1, 0.05, 0.99, 0.1


class Cautious(jl.Learner):
    """A user's own rule, written with no thought for speed."""

    rate: jax.Array = jl.field(domain="positive")

    def init(self, problem):
        return jnp.zeros(problem.actions)

    def strategy(self, state):
        return jax.nn.softmax(self.rate * state)

    def update(self, state, feedback):
        return DECAY * state + feedback.payoffs


class Job(NamedTuple):
    rule: str
    actions: int
    games: int
    rounds: int
    in_jit: bool = False
    memory: int = 0

    @property
    def name(self):
        return f"{self.rule}{', inside jit' * self.in_jit}, {self.games:,} of {self.actions}×{self.actions}"


# Over more rounds than these, the weights in the numba loops become subnormal, which slows them.
JOBS = [
    Job("Hedge", 2, 4096, 2000),
    Job("Hedge", 3, 4096, 2000),
    Job("Hedge", 4, 3001, 2000),
    Job("Hedge", 7, 3001, 1000),
    Job("Hedge", 10, 4096, 1000),
    Job("Hedge", 100, 64, 2000),
    Job("Hedge", 3, 1, 200_000),
    Job("Smooth FP, sampled", 3, 4096, 2000),
    Job("Smooth FP, sampled", 10, 4096, 1000),
    Job("Recursive beliefs, sampled", 3, 4096, 2000),
    Job("Memory of 21, sampled", 3, 4096, 1000, memory=21),
    Job("Memory of 999, sampled", 3, 4096, 500, memory=999),
    Job("Exp3, sampled", 3, 4096, 2000),
    Job("InternalHedge", 3, 4096, 1000),
    Job("Own learner", 3, 4096, 2000),
    Job("Hedge", 3, 4096, 2000, in_jit=True),
    Job("Own learner", 3, 4096, 2000, in_jit=True),
]


def contenders(job):
    """Returns each contender as a function of the number of rounds."""
    games = jl.games.random(jax.random.key(0), (job.actions, job.actions), job.games)
    on_device, on_host, key = games.payoffs, [np.asarray(x) for x in games.payoffs], None
    if job.memory or "beliefs" in job.rule:
        beliefs = jl.beliefs.LimitedMemory(job.memory, RECENCY) if job.memory else jl.beliefs.Recursive(RECENCY)
        learner, key = jl.FictitiousPlay(beliefs, jl.responses.Logit(TEMPERATURE)), jax.random.key(1)
        in_jax = functools.partial(
            plain_jax.smooth_fictitious_play, *on_device, TEMPERATURE, RECENCY, key=key, believe=True
        )
        in_numba = functools.partial(plain_numba.fictitious_play, *on_host, TEMPERATURE, RECENCY, size=job.memory)
    elif "Exp3" in job.rule:
        learner, key = jl.Exp3(EXPLORATION), jax.random.key(1)
        in_jax = functools.partial(plain_jax.exp3, *on_device, EXPLORATION, key=key)
        in_numba = functools.partial(plain_numba.exp3, *on_host, EXPLORATION)
    elif job.rule == "InternalHedge":
        learner = jl.InternalHedge(RATE)
        in_jax = functools.partial(plain_jax.internal_hedge, *on_device, RATE)
        in_numba = functools.partial(plain_numba.internal_hedge, *on_host, RATE)
    elif "sampled" in job.rule:
        learner, key = jl.SmoothFictitiousPlay(TEMPERATURE, RECENCY), jax.random.key(1)
        in_jax = functools.partial(plain_jax.smooth_fictitious_play, *on_device, TEMPERATURE, RECENCY, key=key)
        in_numba = functools.partial(plain_numba.smooth_fictitious_play, *on_host, TEMPERATURE, RECENCY)
    else:
        learner, decay = (jl.Hedge(RATE), 1.0) if job.rule == "Hedge" else (Cautious(RATE), DECAY)
        in_jax = functools.partial(plain_jax.hedge, *on_device, RATE, decay=decay)
        in_numba = functools.partial(plain_numba.hedge, *on_host, RATE, decay=decay)

    def ours(games, learner, key, rounds):
        run = jl.play(games, learner, rounds, key=key, progress=False)
        return run.strategy, run.average, run.payoff, run.regret

    ours = jax.jit(ours, static_argnums=3) if job.in_jit else ours
    calls = {"jaxlearn": functools.partial(ours, games, learner, key), "JAX": in_jax, "numba": in_numba}
    if job.memory:
        del calls["JAX"]  # jax.random.binomial is too slow to be a contender.
    return calls


def check_agreement(job, calls):
    """Compares 100 rounds, before chaos can amplify rounding. Sampled runs agree only in distribution."""
    ours, *others = (jax.tree.leaves(call(100)) for call in calls.values())
    for theirs in others:
        for mine, other in zip(ours, theirs, strict=True):
            gap = np.asarray(mine) - np.asarray(other)
            if "sampled" in job.rule:
                assert np.all(abs(gap.mean(0)) < 5 * gap.std(0) / np.sqrt(job.games)), f"{job.name} disagrees"
                assert np.corrcoef(np.ravel(mine), np.ravel(other))[0, 1] > 0.2, f"{job.name} disagrees"
            else:
                assert abs(gap).max() < 1e-4, f"{job.name} disagrees by {abs(gap).max()}"


def race_flow(duration=50.0, tolerance=1e-5):
    games = jl.games.random(jax.random.key(0), (3, 3), 4096)

    def ours():
        run = jl.flow(games, jl.Hedge(1.0), duration, rtol=tolerance, atol=tolerance, progress=False)
        return run.strategy, run.average, run.payoff, run.regret

    calls = {"jl.flow": ours, "vmap of diffeqsolve": lambda: plain_jax.replicator(*games.payoffs, duration, tolerance)}
    first, times = {name: seconds(call) for name, call in calls.items()}, take_turns(calls)
    with jax.enable_x64(True):
        exact = jax.device_get(plain_jax.replicator(*(np.float64(x) for x in games.payoffs), duration, 1e-11))
    print("\n| Replicator, 4,096 of 3×3 to time 50 | Time, ms | Ratio | Median error | Largest error | First call, s |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, call in calls.items():
        pairs = zip(jax.tree.leaves(call()), jax.tree.leaves(exact), strict=True)
        errors = np.max([abs(np.asarray(own) - true).reshape(4096, -1).max(1) for own, true in pairs], 0)
        ratio = times["vmap of diffeqsolve"] / times[name]
        print(
            f"| {name} | {1e3 * times[name]:.1f} | {ratio:.1f}× "
            f"| {np.median(errors):.1e} | {errors.max():.1e} | {first[name]:.1f} |"
        )


def race(job):
    calls = contenders(job)
    first = {name: seconds(call, job.rounds) for name, call in calls.items()}
    check_agreement(job, calls)
    times = take_turns(calls, job.rounds)
    speed = {name: job.games * job.rounds / own / 1e6 for name, own in times.items()}
    ratio = speed["jaxlearn"] / max(own for name, own in speed.items() if name != "jaxlearn")
    speeds = " | ".join(f"{speed[name]:.3g}" if name in speed else "" for name in ("jaxlearn", "JAX", "numba"))
    firsts = " / ".join(f"{value:.1f}" for value in first.values())
    print(f"| {job.name} | {job.rounds:,} | {speeds} | {ratio:.1f}× | {firsts} |", flush=True)


def time_peers(rounds=5000):
    a, b = np.random.default_rng(0).uniform(size=(2, 3, 3))
    print("\n| Peer, on one game of 3×3 | Rounds a second |\n|---|--:|")
    for name, peer in PEERS.items():
        try:
            peer(a, b, 10)
        except ImportError:
            print(f"| {name} | not installed |")
        else:
            print(
                f"| {name} | {rounds / statistics.median(seconds(peer, a, b, rounds) for _ in range(REPEATS)):,.0f} |"
            )


def time_memory_sizes(games=4096, rounds=200):
    print(f"\n| Memory, {games:,} of 3×3 | Size 100 | Size 10⁶ | Cost ratio |\n|---|--:|--:|--:|")
    play = functools.partial(jl.play, jl.games.random(jax.random.key(0), (3, 3), games), key=jax.random.key(1))
    for name, share in {"k = M": None, "k = M / 2": 0.5}.items():
        times = []
        for size in (100, 10**6):
            memory = jl.beliefs.LimitedMemory(size, RECENCY, share and share * size)
            learner = jl.FictitiousPlay(memory, jl.responses.Logit(TEMPERATURE))
            times.append(statistics.median([seconds(play, learner, rounds) for _ in range(REPEATS + 1)][1:]))
        small, large = (games * rounds / own / 1e6 for own in times)
        print(f"| {name} | {small:.3g} | {large:.3g} | {small / large:.1f}× |")


def main(wanted=""):
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores, {platform.machine()}")
    print("Speeds are in millions of rounds a second. First calls include compilation.\n")
    print("| Job | Rounds | jaxlearn | JAX | numba | Ratio | First calls, s |\n|---|--:|--:|--:|--:|--:|--:|")
    for job in JOBS:
        if wanted in job.name:
            race(job)
    others = {
        "Memory": time_memory_sizes,
        "Replicator": race_flow,
        "grad": race_gradients,
        "GRU": race_networks,
        "fit": race_fits,
        "aggregate": race_aggregation,
    }
    for name, other in others.items():
        if wanted in name:
            other()
    if not wanted:
        time_peers()


if __name__ == "__main__":
    main(*sys.argv[1:])
