"""Proposition 5.4 bounds internal regret by 1 / log n. A direct argument, with a higher rate, gives 1 / √n."""

import numpy as np
from _report import Report

import jaxlearn as jl

ACTIONS, LENGTHS = 3, np.array([100, 1000, 10_000, 100_000])
adversaries = jl.adversaries.PunishLikeliest(np.random.default_rng(0).integers(0, 2, (256, ACTIONS, 4)))
lipschitz = float(jl.bounds.invariant_measure_lipschitz(ACTIONS))

rows = []
for n in LENGTHS:
    rates = [[np.log(n) / (4 * lipschitz * n)], [np.sqrt(8 * np.log(ACTIONS * (ACTIONS - 1)) / n)]]
    run = jl.play(adversaries, jl.InternalHedge(rates), n, measures={"internal": jl.measures.InternalRegret()})
    printed, tuned = np.asarray(run.measures["internal"][0]).max(1)
    rows.append(
        {
            "n": n,
            "the paper's rate": printed,
            "Proposition 5.4": float(jl.bounds.internal_regret_in_paper(n, ACTIONS)),
            "the best rate": tuned,
            "direct bound": float(jl.bounds.internal_regret(n, ACTIONS)),
            "√(log K / n)": np.sqrt(np.log(ACTIONS) / n),
        }
    )

report = Report("The largest internal regret against 256 adaptive adversaries")
column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
for name, style in [
    ("Proposition 5.4", "C0--"),
    ("the paper's rate", "C0o-"),
    ("direct bound", "C1--"),
    ("the best rate", "C1o-"),
]:
    report.axes.loglog(LENGTHS, column[name], style, label=name)
report.axes.set(xlabel="rounds n", ylabel="average internal regret")
report.axes.legend()

slope = np.polyfit(np.log(LENGTHS), np.log(column["the best rate"]), 1)[0]
report.table(rows)
report.claim((column["the paper's rate"] <= column["Proposition 5.4"]).all(), "the paper's rate is within its bound")
report.claim(
    ((column["the best rate"] <= column["direct bound"]) & (column["direct bound"] <= column["√(log K / n)"])).all(),
    "the best rate is within the direct one",
)
report.claim(abs(slope + 0.5) < 0.03, f"its regret falls as n to the power {slope:.3f}")
report.finish()
