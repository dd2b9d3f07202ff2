"""In Shapley's game, InternalHedge reaches a correlated equilibrium in self-play, and Hedge only a coarse one."""

import numpy as np
from _report import Report

import jaxlearn as jl

ROUNDS, RATE, START = 1_000_000, 0.01, [[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]]
game, record = jl.games.shapley(), np.unique(np.geomspace(10, ROUNDS, 200).round())

report = Report("Self-play in Shapley's game: how far the joint play is from equilibrium", panels=2, sharey=True)
rows = []
for axes, learner in zip(report.axes, (jl.Hedge(RATE), jl.InternalHedge(RATE)), strict=True):
    history = jl.play(
        game, learner, ROUNDS, start=START, record=record, measures={"joint": jl.measures.JointPlay()}
    ).history
    gaps = {
        "correlated": jl.analysis.correlated_gap(game, history.measures["joint"]),
        "coarse correlated": jl.analysis.coarse_correlated_gap(game, history.measures["joint"]),
    }
    rows.append({"learner": type(learner).__name__, **{f"{name} gap": float(gap[-1]) for name, gap in gaps.items()}})
    rows[-1]["least correlated gap since round 10,000"] = float(gaps["correlated"][record >= 10_000].min())
    for name, gap in gaps.items():
        axes.semilogx(record, gap, label=f"gap to {name} equilibrium")
    axes.set(title=type(learner).__name__, xlabel="round")
report.axes[0].set(ylabel="largest gain from deviating")
report.figure.legend(*report.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)

hedge, internal = rows
report.table(rows)
report.claim(internal["correlated gap"] < 0.002, "InternalHedge reaches a correlated equilibrium")
report.claim(
    hedge["coarse correlated gap"] < 0.002 and hedge["least correlated gap since round 10,000"] > 0.05,
    "Hedge reaches a coarse one, and stays far from the others",
)
report.finish()
