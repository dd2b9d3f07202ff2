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
COLORS = ["#0072B2", "#E69F00", "#009E73"]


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
    figure.suptitle(f"{game.title}: learners with recency cycle, and earn more than in equilibrium")
    cycle, cloud, earnings = figure.subplots(1, 3, width_ratios=[5, 4, 5])
    draw_cycle(cycle, first)
    draw_cloud(cloud, run)
    draw_earnings(earnings, run.history)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    print(f"Saved {path}")


def draw_cycle(axes, run):
    for action, name in enumerate(run.names.actions[0]):
        axes.plot(run.history.round, run.history.strategy[0][:, action], color=COLORS[action], label=name)
    axes.set(title="Row's strategy in one run", xlabel="round", ylabel="probability", ylim=(0, 1.15))
    axes.legend(ncols=3, frameon=False, loc="upper center")
    axes.spines[["top", "right"]].set_visible(False)


def draw_cloud(axes, run):
    corners = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
    axes.fill(*corners.T, fill=False, edgecolor="0.4")
    axes.scatter(*(np.asarray(run.strategy[0]) @ corners).T, s=3, alpha=0.35, linewidths=0, color=COLORS[0])
    axes.plot(*corners.mean(0), "k+")
    axes.annotate("equilibrium", corners.mean(0), (0, -13), textcoords="offset points", ha="center")
    for name, corner, lift in zip(run.names.actions[0], corners, (-13, -13, 5), strict=True):
        axes.annotate(name, corner, (0, lift), textcoords="offset points", ha="center")
    axes.set(title=f"Row's last strategy in {RUNS:,} runs", aspect="equal", ylim=(-0.08, 0.96))
    axes.set_axis_off()


def draw_earnings(axes, history):
    for name, color in (("payoff", COLORS[0]), ("regret", COLORS[1])):
        low, median, high = np.percentile(getattr(history, name)[0], [5, 50, 95], axis=0)
        axes.fill_between(history.round, low, high, color=color, alpha=0.25, linewidth=0)
        axes.plot(history.round, median, color=color, label=f"average {name}")
    axes.axhline(1 / 3, color="0.4", linestyle=":", label="equilibrium payoff")
    axes.set(title="Row's results: median and 5–95% of runs", xlabel="round", xscale="log")
    axes.legend(frameon=False, loc="center right", bbox_to_anchor=(1, 0.35))
    axes.spines[["top", "right"]].set_visible(False)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out/demo.png"))
