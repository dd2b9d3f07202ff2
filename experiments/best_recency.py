"""The faster the world switches, the more recency pays."""

import numpy as np
from _report import Report
from _sequences import PENNIES

import jaxlearn as jl

RUNS, ROUNDS = 256, 2000
report = Report("The best recency against how fast the world switches")
generator, switching = np.random.default_rng(0), np.geomspace(0.001, 0.1, 7)
regimes = np.cumsum(generator.random((RUNS, len(switching), ROUNDS)) < switching[:, None], axis=-1) % 2
worlds = jl.Stream.from_outcomes(PENNIES, generator.random(regimes.shape) < 0.25 + 0.5 * regimes)


def payoffs(recency):
    return jl.play(worlds, jl.SmoothFictitiousPlay(0.05, recency)).payoff[0]


# The worlds do not interact, so one search finds the best recency for each.
first = np.full(len(switching), 0.5)
best = np.asarray(
    jl.tune(
        lambda own: -payoffs(own["recency"]).mean(), {"recency": first}, domains={"recency": "unit"}, steps=100
    ).params["recency"]
)
grid = np.geomspace(0.01, 1, 60)
on_grid = np.asarray(payoffs(grid[:, None, None])).mean(1)
earned = np.asarray(payoffs(best)).mean(0)

report.axes.loglog(switching, grid[on_grid.argmax(0)], "s", color="0.7", markersize=10, label="best of a grid of 60")
report.axes.loglog(switching, best, "o-", label="tuned by gradient")
report.axes.set(xlabel="chance of a switch each round", ylabel="recency")
report.axes.legend()
report.table({"switching": switching, "recency": best, "payoff": earned, "best on the grid": on_grid.max(0)})
report.claim((np.diff(best) > 0).all(), "the best recency rises with the rate of switching")
report.claim((earned > on_grid.max(0) - 1e-4).all(), "tuning does as well as a search of the grid")
report.finish()
