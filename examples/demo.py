"""4,096 pairs of forgetful learners play Shapley's game. Prints a table and saves a figure.

python examples/demo.py [figure.png]
"""

import sys
import time
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxlearn as jl

RUNS, ROUNDS = 4096, 10_000


def main(path):
    game = jl.read_game(Path(__file__).with_name("shapley.nfg"))
    learner = jl.SmoothFictitiousPlay(temperature=0.1, recency=0.05)
    keys = jax.random.split(jax.random.key(0), RUNS)
    record = np.unique(np.geomspace(1, ROUNDS, 60).round())

    seconds = []
    for _ in ("with compilation", "without"):
        began = time.perf_counter()
        run = jax.block_until_ready(jl.play(game, learner, ROUNDS, key=keys, record=record))
        seconds.append(time.perf_counter() - began)
    print(f"{game.title}: smooth fictitious play, temperature 0.1, recency 0.05\n{run}\n")
    print(
        f"{RUNS * ROUNDS / seconds[1]:,.0f} rounds per second ({seconds[0]:.1f} s for the first call, which compiles)"
    )

    # A run's draws depend only on its key, so the first can be replayed alone in full detail.
    first = jl.play(game, learner, 600, key=keys[0], record=1)
    figure = Figure(figsize=(13, 3.9), layout="constrained")
    figure.suptitle(f"{game.title}: learners with recency cycle")
    cycle, triangle, regret = figure.subplots(1, 3, width_ratios=[5, 4, 5])
    jl.plot.strategies(first, ax=cycle).set_title("One run")
    jl.plot.trajectories(first, linewidth=0.6, ax=triangle).set_title("The same run's path")
    jl.plot.regret(run, player=0, ax=regret).set(title=f"{RUNS:,} runs: their mean and middle 80%", xscale="log")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out/demo.png"))
