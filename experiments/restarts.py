"""Theorem 2.1: restarting on longer and longer blocks takes realized regret to 0, with no horizon known."""

import jax
import numpy as np
from _report import Report

import jaxlearn as jl

ACTIONS, RUNS, ROUNDS, RISK = 3, 256, 1_000_000, 1e-6
record, keys = np.unique(np.geomspace(10, ROUNDS, 120).round()), jax.random.split(jax.random.key(0), RUNS)
opponents = {"one good action": jl.Game([0.9, 0.4, 0.1]), "punish the last action": jl.adversaries.PunishLast(ACTIONS)}
bound = np.asarray(jl.bounds.restart_regret(record, ACTIONS) + jl.bounds.sampling_margin(record, RISK))

report = Report(
    f"Realized regret under restarts: mean and range of {RUNS} runs, and a bound that fails once in a million",
    panels=2,
    sharey=True,
)
rows = []
for axes, (name, opponent) in zip(report.axes, opponents.items(), strict=True):
    measures = {"realized": jl.measures.Regret(realized=True)}
    history = jl.play(
        opponent, jl.Restarting.exponential_weights(), ROUNDS, key=keys, record=record, measures=measures
    ).history
    regrets = np.asarray(history.measures["realized"][0])
    worst = regrets.max(0)
    rows.append(
        {
            "opponent": name,
            **{f"worst at {n:,}": np.interp(n, record, worst) for n in (100, 10_000, ROUNDS)},
            "largest share of the bound": (worst / bound).max(),
        }
    )
    jl.plot.regret(history, bound, measure="realized", band=1, label="realized regret", ax=axes)
    axes.set(title=name, xscale="log", yscale="log", ylim=(1e-3, 3), ylabel="average regret")

report.table(rows)
report.claim(all(row["largest share of the bound"] <= 1 for row in rows), "every run is within the bound")
report.claim(
    all(row[f"worst at {ROUNDS:,}"] < min(0.03, row["worst at 10,000"] / 3) for row in rows),
    "even the worst run's regret tends to 0",
)
report.finish()
