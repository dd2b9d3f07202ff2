"""Recency costs a little while the world stands still, and wins it back many times over when the world changes."""

import numpy as np
from _report import Report
from _sequences import PENNIES

import jaxlearn as jl

RUNS, ROUNDS, CHANGE = 2000, 2000, 1000
report = Report("After a change of regime, recency beats plain averaging")
chance = np.where(np.arange(ROUNDS) < CHANGE, 0.25, 0.75)
stream = jl.Stream.from_outcomes(PENNIES, np.random.default_rng(0).random((RUNS, ROUNDS)) < chance)

processes = {"plain average": jl.beliefs.Empirical()} | {
    f"μ = {mu}": jl.beliefs.Recursive(mu) for mu in (0.01, 0.05, 0.3)
}
rows = []
for name, process in processes.items():
    history = jl.play(stream, jl.FictitiousPlay(process, jl.responses.Logit(0.1)), record=20).history
    totals = np.asarray(history.payoff[0]).mean(0) * np.asarray(history.round)
    lately = np.diff(totals, prepend=0) / 20
    report.axes.plot(history.round, lately, label=name)
    rows.append(
        {"beliefs": name, "payoff before": lately[: CHANGE // 20].mean(), "payoff after": lately[CHANGE // 20 :].mean()}
    )
report.axes.axvline(CHANGE, color="0.6", linestyle=":")
report.axes.set(xlabel="round", ylabel=f"payoff per round, mean of {RUNS:,} runs")
report.axes.legend(loc="lower left")

report.table(rows)
plain, *recent = rows
report.claim(
    all(row["payoff after"] > plain["payoff after"] + 0.5 for row in recent),
    "every recency earns far more after the change",
)
report.claim(all(row["payoff before"] < plain["payoff before"] for row in recent), "and somewhat less before it")
report.finish()
