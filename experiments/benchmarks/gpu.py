"""Races jaxlearn against plain `jit(vmap(scan))` on the same card, and finds where the card overtakes the CPU.

python experiments/benchmarks/gpu.py [divisor of the batch sizes and rounds, for a quick try]
"""

import functools
import os
import sys

import jax
import numpy as np
import plain_jax
from layers import race_gradients
from timing import seconds, take_turns

import jaxlearn as jl

KEY = jax.random.key(1)
HEDGE, SMOOTH = jl.Hedge(0.1), jl.SmoothFictitiousPlay(0.1, 0.05)
JOBS = [
    ("Hedge", 3, 4096, 10_000),
    ("Hedge", 3, 2**20, 2000),
    ("Smooth FP, sampled", 3, 4096, 10_000),
    ("Smooth FP, sampled", 3, 2**20, 1000),
    ("Hedge", 100, 4096, 500),
]


def fields(games, learner, rounds, **options):
    run = jl.play(games, learner, rounds, progress=False, **options)
    return run.strategy, run.average, run.payoff, run.regret


def race(rule, actions, runs, rounds):
    games, sampled = jl.games.random(jax.random.key(0), (actions, actions), runs), "sampled" in rule
    ours = functools.partial(
        fields, games, SMOOTH if sampled else HEDGE, key=KEY if sampled else None, devices=jax.devices()[0]
    )
    plain = functools.partial(plain_jax.hedge, *games.payoffs, 0.1)
    if sampled:
        plain = functools.partial(plain_jax.smooth_fictitious_play, *games.payoffs, 0.1, 0.05, key=KEY)
    calls = {"jaxlearn": ours, "JAX": plain}

    with jax.default_matmul_precision("highest"):
        gap = np.subtract(*(np.asarray(call(50)[3][0]) for call in calls.values()))
        assert abs(gap.mean()) < 5 * gap.std() / np.sqrt(runs) if sampled else abs(gap).max() < 1e-4, "JAX disagrees"
        first = " / ".join(f"{seconds(call, rounds):.1f}" for call in calls.values())
        mine, theirs = (runs * rounds / own / 1e6 for own in take_turns(calls, rounds).values())
    job = f"{rule}, {runs:,} of {actions}×{actions} | {rounds:,}"
    print(f"| {job} | {mine:,.0f} | {theirs:,.0f} | {mine / theirs:.1f}× | {first} |", flush=True)


def race_flow(runs):
    games = jl.games.random(jax.random.key(0), (3, 3), runs)
    calls = {
        "ours": lambda: jl.flow(games, jl.Hedge(1.0), 50.0, rtol=1e-5, atol=1e-5, progress=False).regret,
        "plain": lambda: plain_jax.replicator(*games.payoffs, 50.0, 1e-5)[3],
    }
    assert np.median(abs(calls["ours"]()[0] - calls["plain"]()[0])) < 1e-4, "the flows disagree"
    ours, plain = take_turns(calls).values()
    print(
        f"\nflow on {runs:,} games of 3×3 takes {1e3 * ours:.0f} ms, which is {plain / ours:.1f}× a vmap of "
        "diffeqsolve."
    )


def find_crossover(sizes, rounds):
    print(f"\n| Games of 3×3, {rounds:,} rounds | CPU | GPU | Memory of 21: CPU | GPU |\n|--:|--:|--:|--:|--:|")
    cpu, card = {"devices": jax.devices("cpu")[0]}, {"devices": jax.devices()[0]}
    forgetful = jl.FictitiousPlay(jl.beliefs.LimitedMemory(21, 0.05), jl.responses.Logit(0.1))
    for runs in sizes:
        play = functools.partial(fields, jl.games.random(jax.random.key(0), (3, 3), runs), rounds=rounds)
        calls = [functools.partial(play, HEDGE, **own) for own in (cpu, card)]
        calls += [functools.partial(play, forgetful, key=KEY, **own) for own in (cpu, card)]
        # The median passes over each one's first call, which compiles.
        times = take_turns(dict(enumerate(calls))).values()
        print(f"| {runs:,} | {' | '.join(f'{runs * rounds / own / 1e6:,.1f}' for own in times)} |", flush=True)


def main(divisor="1"):
    def less(count):
        return max(count // int(divisor), 16)

    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, with {os.cpu_count()} CPU cores")
    print("Speeds are in millions of rounds a second. First calls include compilation.\n")
    print("| Job | Rounds | jaxlearn | JAX | Ratio | First calls, s |\n|---|--:|--:|--:|--:|--:|")
    for rule, actions, runs, rounds in JOBS:
        race(rule, actions, less(runs), less(rounds))
    race_flow(less(4096))
    find_crossover(sorted({less(4**power) for power in range(3, 9)}), less(1000))
    race_gradients()


if __name__ == "__main__":
    main(*sys.argv[1:])
