"""In a zero-sum game Hedge spirals out, its flow cycles, and optimism converges."""

import numpy as np
from _report import Report

import jaxlearn as jl

report = Report("Three forms of Hedge in rock-paper-scissors", panels=3)
game, start = jl.games.rock_paper_scissors(), [[0.5, 0.3, 0.2]] * 2
options = {
    "start": start,
    "record": 1,
    "measures": {"last": jl.measures.NashGap(), "mean": jl.measures.NashGap(average=True)},
}
runs = {
    "in rounds": jl.play(game, jl.Hedge(0.2), 400, **options),
    "in continuous time": jl.flow(game, jl.Hedge(0.2), 400.0, **options),
    "with optimism": jl.play(game, jl.Hedge(0.2, optimism=1), 1500, **options),
}
rows = []
for axes, (name, run) in zip(report.axes, runs.items(), strict=True):
    jl.plot.vector_field(game, jl.Hedge(0.01), ax=axes)
    jl.plot.trajectories(run, ax=axes).set_title(name)
    # The divergence from the equilibrium, which the flow conserves.
    first, last = (-np.log(3 * np.asarray(own)).mean() for own in (start, run.strategy))
    gaps = {f"gap of {which} play": float(gap) for which, gap in run.measures.items()}
    rows.append({"Hedge": name, "divergence, last over first": last / first, **gaps})

report.table(rows)
rounds, flow, optimism = (row["divergence, last over first"] for row in rows)
report.claim(rounds > 10, "play moves away from the equilibrium")
report.claim(abs(flow - 1) < 1e-3, "the flow keeps its distance")
report.claim(abs(optimism) < 1e-3, "optimism converges")
report.claim(all(row["gap of mean play"] < 0.15 for row in rows), "average play is near the equilibrium in all three")
report.finish()
