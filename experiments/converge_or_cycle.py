"""Smooth fictitious play with recency converges in rock-paper-scissors and cycles in Shapley's game (section 6)."""

import numpy as np
from _report import Report

import jaxlearn as jl

ROUNDS, START = 20_000, [[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]]

report = Report("Smooth fictitious play with recency: the row player's strategy", panels=3)
*triangles, over_time = report.axes
learner, rows = jl.SmoothFictitiousPlay(temperature=0.1, recency=0.005), []
for axes, color, game in zip(
    triangles, ("C0", "C1"), (jl.games.rock_paper_scissors(), jl.games.shapley()), strict=True
):
    history = jl.play(game, learner, ROUNDS, start=START, record=range(ROUNDS + 1)).history
    path = np.asarray(history.strategy[0])
    distance = np.linalg.norm(path - 1 / 3, axis=1)
    late = distance[ROUNDS // 2 :]
    rows.append(
        {
            "game": game.title,
            "distance from equilibrium: first": distance[0],
            "late, least": late.min(),
            "late, most": late.max(),
        }
    )

    jl.plot.trajectories(history, color=color, linewidth=0.9, ax=axes).set_title(game.title)
    over_time.plot(distance[:6000], color=color, label=game.title)
over_time.set(xlabel="round", ylabel="distance from equilibrium", ylim=(0, 1))
over_time.legend(loc="upper right")

report.table(rows)
report.claim(rows[0]["late, most"] < 1e-4, "play converges in rock-paper-scissors")
report.claim(
    rows[1]["late, least"] > 0.2 and rows[1]["late, most"] > rows[1]["late, least"] + 0.1,
    "it keeps cycling in Shapley's game",
)
report.finish()
