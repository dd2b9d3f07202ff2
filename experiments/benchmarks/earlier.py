"""Races this checkout against an earlier commit, each in a process of its own, in turn.

python experiments/benchmarks/earlier.py COMMIT [a pattern for the rows' names]
"""

import contextlib
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
REPEATS = 5
LEAST_SECONDS = 0.05


def main_jobs():
    """Yields each job's name, and a function that prepares its call."""
    import jax
    import layers
    import recurrent
    from run import Cautious

    import jaxlearn as jl

    key = jax.random.key(1)
    hedge = jl.Hedge(0.1)

    def games(runs, *actions):
        return jl.games.random(jax.random.key(0), actions, runs)

    def played(runs, actions, rounds, learner=hedge, **options):
        return lambda: functools.partial(jl.play, games(runs, *actions), learner, rounds, **options)

    def jitted(function, *make):
        return lambda: functools.partial(jax.jit(function), *(own() for own in make))

    def regret(rounds):
        return lambda learner, games: jl.play(games, learner, rounds).regret[0].mean()

    yield "Hedge, 4,096 of 2×2", played(4096, (2, 2), 10_000)
    yield "Hedge, 4,096 of 3×3", played(4096, (3, 3), 10_000)
    yield "Sampled, 4,096 of 3×3", played(4096, (3, 3), 10_000, jl.SmoothFictitiousPlay(0.1, 0.05), key=key)
    yield "Own rule, 4,096 of 3×3", played(4096, (3, 3), 10_000, Cautious(0.1))
    for actions in ((4, 4), (7, 7), (10, 10), (16, 16), (17, 17), (23, 23), (30, 30), (4, 30), (9, 20)):
        yield f"Hedge, 3,001 of {actions[0]}×{actions[1]}", played(3001, actions, 20_000 // max(actions))
    yield "Inside jit, 4,096 of 3×3", jitted(lambda own: jl.play(own, hedge, 10_000), lambda: games(4096, 3, 3))
    for runs, size, rounds in ((4096, 3, 1000), (1000, 10, 500), (1, 3, 20_000), (16, 100, 200)):
        for argument, name in enumerate(("rate", "payoffs")):
            make = functools.partial(games, runs, size, size)
            gradient = jax.grad(regret(rounds), argument)
            yield f"Gradient in the {name}, {runs:,} of {size}×{size}", jitted(gradient, lambda: hedge, make)
    yield "flow, 4,096 of 3×3", lambda: functools.partial(jl.flow, games(4096, 3, 3), jl.Hedge(1.0), 50.0)
    for size in (21, 999):
        forgetful = jl.FictitiousPlay(jl.beliefs.LimitedMemory(size, 0.05), jl.responses.Logit(0.1))
        yield f"Memory of {size}, 4,096 of 3×3", played(4096, (3, 3), 1000, forgetful, key=key)

    def fit():
        learner = jl.ExperienceWeighted(0.5, 0.5, 0.5, 1.0, 0.0)
        choices = layers.lab_choices()[1]
        return lambda: jl.fit(learner, choices, layers.FOUR, by="subject").log_likelihood

    def aggregate():
        forecasts = jax.random.normal(key, (100_000, 5))
        return functools.partial(jl.aggregate, forecasts, forecasts.mean(-1) + forecasts[:, 0])

    yield "fit of 144 subjects apart", fit
    yield "aggregate of one series", aggregate
    yield "A short eager call", played((), (4, 4), 1000)
    for size in (2, 3, 4):
        yield f"Hedge, one game of {size}×{size}", played((), (size, size), 1_000_000)
    network = functools.partial(recurrent.Recurrent.random, 3, 16)
    yield "GRU, 1,024 of 3×3", jitted(regret(200), network, lambda: games(1024, 3, 3))
    yield "GRU's gradient, 1,024 of 3×3", jitted(jax.grad(regret(200)), network, lambda: games(1024, 3, 3))


def all_jobs(folder):
    import features
    import survey

    def surveyed(make, rounds, rate=survey.RATE, record=False, door=lambda call: call):
        call = door(functools.partial(survey.with_jaxlearn, rounds=rounds, record=record))
        return functools.partial(call, make(), rate)

    yield from ((f"main: {name}", prepare) for name, prepare in main_jobs())
    for name, make, rounds, options in survey.races():
        yield f"survey: {name}", functools.partial(surveyed, make, rounds, **options)
    for name, job in features.jobs(folder):
        yield f"feature: {name}", lambda job=job: job(10_000)[1]


def serve(wanted):
    """Prints each job's name. For each line of input it then prints the time of a call, the first one included."""
    from timing import seconds

    with tempfile.TemporaryDirectory() as folder:
        for name, prepare in all_jobs(Path(folder)):
            if re.search(wanted, name):
                call = prepare()
                print(name, flush=True)
                input()
                print(seconds(call), flush=True)
                for _ in range(REPEATS):
                    input()
                    times = [seconds(call)]
                    while sum(times) < LEAST_SECONDS:
                        times.append(seconds(call))
                    print(statistics.mean(times), flush=True)


def ask(server):
    # Idle workers of the other process spin for a moment, and would take a core from this one.
    time.sleep(0.05)
    print(file=server.stdin, flush=True)
    return float(server.stdout.readline())


def main(commit, wanted=""):
    with tempfile.TemporaryDirectory() as earlier, contextlib.ExitStack() as stack:
        archive = subprocess.run(["git", "archive", commit, "jaxlearn"], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive.stdout, check=True)
        command = [sys.executable, __file__, "--serve", wanted]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        servers = [
            stack.enter_context(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(path)}, **pipes))
            for path in (ROOT, earlier)
        ]
        print(f"| Job | Now, ms | {commit}, ms | Speedup | First calls, s |\n|---|--:|--:|--:|--:|")
        while name := min(server.stdout.readline().strip() for server in servers):
            first, *rest = [[ask(server) for server in servers] for _ in range(1 + REPEATS)]
            now, then = (1e3 * statistics.median(times) for times in zip(*rest, strict=True))
            print(
                f"| {name} | {now:.3g} | {then:.3g} | {then / now:.2f}× | {first[0]:.2f} / {first[1]:.2f} |", flush=True
            )


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1] == "--serve" else main(*sys.argv[1:])
