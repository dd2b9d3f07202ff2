"""Proposition 5.2: seeing only its own payoff, Exp3 has regret of order n^(-1/3) under both of the paper's tunings."""

import jax
import numpy as np
from _report import Report

import jaxlearn as jl

ACTIONS, RUNS = 3, 128
LENGTHS = np.array([300, 3000, 30_000, 300_000])
opponents = {"one good arm": jl.Game([1.0, 0.0, 0.0]), "punish the likeliest": jl.adversaries.PunishLikeliest(ACTIONS)}
keys, measures = jax.random.split(jax.random.key(0), RUNS), {"each": jl.measures.WeightedRegret(0, per_action=True)}

report = Report("Exp3's expected regret against its bound", panels=3, sharey=True)
titles = {"definition": "rate γ / K", "analysis": "rate γ²", "best": "tuned for n^(-1/2)"}
rows, slopes = [], {}
for axes, (tuning, title) in zip(report.axes, titles.items(), strict=True):
    learners = [jl.Exp3.tuned(n, ACTIONS, tuning) for n in LENGTHS]
    bounds = [
        float(jl.bounds.bandit_regret(n, ACTIONS, own.exploration, own.rate))
        for n, own in zip(LENGTHS, learners, strict=True)
    ]
    found = {
        name: [
            float(jl.play(opponent, learner, n, key=keys, measures=measures).measures["each"][0].mean(0).max())
            for n, learner in zip(LENGTHS, learners, strict=True)
        ]
        for name, opponent in opponents.items()
    }
    rows += [
        {"tuning": tuning, "n": n, **{name: own[i] for name, own in found.items()}, "bound": bounds[i]}
        for i, n in enumerate(LENGTHS)
    ]
    slopes[tuning] = np.polyfit(np.log(LENGTHS), np.log(found["one good arm"]), 1)[0]
    for name, own in found.items():
        axes.loglog(LENGTHS, own, "o-", label=name)
    axes.loglog(LENGTHS, bounds, "k--", label="bound")
    axes.set(title=f"{title}: slope {slopes[tuning]:.2f}", xlabel="rounds n")
report.axes[0].set(ylabel="expected average regret")
report.axes[0].legend()

report.table(rows)
report.claim(
    all(row[name] <= row["bound"] for row in rows for name in opponents), "regret is within the bound throughout"
)
report.claim(
    -0.45 < slopes["definition"] < -0.32 and abs(slopes["analysis"] + 1 / 3) < 0.02,
    "the paper's tunings fall as n^(-1/3), or faster while n is small",
)
report.claim(abs(slopes["best"] + 0.5) < 0.02, "the best tuning falls as n^(-1/2)")
report.finish()
