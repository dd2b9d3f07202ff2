"""Contenders take turns in one process, warmed up, on every core. Each time is a median."""

import statistics
import time

import jax

REPEATS = 5


def seconds(call, *arguments):
    began = time.perf_counter()
    jax.block_until_ready(call(*arguments))
    return time.perf_counter() - began


def take_turns(calls, *arguments):
    """Returns each contender's median time."""
    times = {name: [] for name in calls}
    for _ in range(REPEATS):
        for name, call in calls.items():
            # Idle workers of the last contender spin for a moment, and would take a core from the next.
            time.sleep(0.05)
            times[name].append(seconds(call, *arguments))
    return {name: statistics.median(own) for name, own in times.items()}
