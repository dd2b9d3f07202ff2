"""Young's adaptive play leaves the efficient convention for the risk-dominant one."""

import jax
import numpy as np
from _report import Report

import jaxlearn as jl

report = Report("Adaptive play selects the risk-dominant convention", panels=3)
game = jl.games.stag_hunt()
learner = jl.AdaptivePlay(jl.beliefs.Window(12), sample=5, mutation=0.05)
stag = [[1, 0]] * 2

jl.plot.basins(game, jl.Hedge(0.1), rounds=2000, ax=report.axes[0]).set_title("Hedge, without errors")
jl.plot.vector_field(game, jl.Hedge(0.1), grid=10, ax=report.axes[0])
runs = jl.play(game, learner, 3000, key=jax.random.split(jax.random.key(0), 1000), start=stag, record=10)
jl.plot.strategies(runs, band=0, ax=report.axes[1]).set_title("Adaptive play from stag: 1,000 runs")

results = jl.sweep(
    game,
    learner,
    100_000,
    over={"mutation": np.geomspace(0.03, 0.9, 8), "sample": [2, 3, 4, 5, 6]},
    seeds=16,
    start=stag,
)
hare = results["average"].sel(action=1).mean(["seed", "player"])
jl.plot.heatmap(hare, label="share of hare", ax=report.axes[2]).set_title("In the long run")

report.table(hare.sel(sample=5).to_series().rename("share of hare").reset_index())
report.claim((hare.sel(sample=5).diff("mutation") < 0).all(), "the rarer the errors, the more hare is played")
report.claim((hare.isel(mutation=0) > 0.95).all(), "with rare errors it is nearly all, at every sample size")
report.finish()
