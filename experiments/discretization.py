"""Proposition 4.1 and Lemma 4.1: EW(T / n) converges to CTEW, and inherits its bound on regret."""

import jax
import numpy as np
from _report import Report

import jaxlearn as jl

jax.config.update("jax_enable_x64", True)
SEQUENCES, ACTIONS, DURATION = 2000, 3, 8.0
LENGTHS = np.array([16, 64, 256, 1024, 4096])

report = Report(f"CTEW against EW(T / n), over {SEQUENCES:,} sequences", panels=2)
converging, regrets = report.axes
generator, rows, inside = np.random.default_rng(0), [], True
means = generator.uniform(0.05, 0.95, (SEQUENCES, 1, ACTIONS))
for n in LENGTHS:
    stream = jl.Stream(generator.random((SEQUENCES, n, ACTIONS)) < means)
    fixed = jl.compare_discretization(stream, DURATION)
    inside &= bool(((fixed.lower <= fixed.ode.payoff) & (fixed.ode.payoff <= fixed.upper)).all())
    growing = jl.compare_discretization(stream, np.sqrt(n))
    rows.append(
        {
            "n": n,
            "solver's error": float(abs(fixed.ode.payoff - fixed.exact.payoff).max()),
            "mean gap": float(fixed.gap.mean()),
            "largest gap": float(fixed.gap.max()),
            "T / 8n": DURATION / (8 * n),
            "sandwich's width": float((fixed.upper - fixed.lower).mean()),
            "largest regret at T = √n": float(growing.discrete.regret.max()),
            "CTEW's": float(growing.ode.regret.max()),
            "Lemma 4.1": float(jl.bounds.hedge_regret(n, ACTIONS, n**-0.5)),
        }
    )
column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
slopes = {
    name: np.polyfit(np.log(LENGTHS), np.log(column[name]), 1)[0] for name in ("mean gap", "largest regret at T = √n")
}
for name, style in [("sandwich's width", "k:"), ("T / 8n", "k--"), ("largest gap", "s-"), ("mean gap", "o-")]:
    converging.loglog(LENGTHS, column[name], style, label=name)
converging.set(
    title=f"T = {DURATION:g}: the gap falls as n to the {slopes['mean gap']:.2f}",
    xlabel="n",
    ylabel="CTEW's payoff minus EW's",
)
for name, label, style in [
    ("Lemma 4.1", "Lemma 4.1", "k--"),
    ("largest regret at T = √n", "EW(T / n)", "o-"),
    ("CTEW's", "CTEW", "s-"),
]:
    regrets.loglog(LENGTHS, column[name], style, label=label)
regrets.set(
    title=f"T = √n: regret falls as n to the {slopes['largest regret at T = √n']:.2f}",
    xlabel="n",
    ylabel="largest average regret",
)
for axes in report.axes:
    axes.legend()

report.table(rows)
report.claim(column["solver's error"].max() < 1e-8, "the ODE solver agrees with the closed form")
report.claim(
    inside and (column["largest gap"] <= column["T / 8n"]).all(),
    "every sequence is inside the sandwich, and the sharper one",
)
report.claim(abs(slopes["mean gap"] + 1) < 0.05, f"the gap is of first order: its slope is {slopes['mean gap']:.3f}")
report.claim(
    (column["largest regret at T = √n"] <= column["Lemma 4.1"]).all(), "at T = √n, regret is within Lemma 4.1's bound"
)
report.claim(
    abs(slopes["largest regret at T = √n"] + 0.5) < 0.03, f"and its slope is {slopes['largest regret at T = √n']:.3f}"
)
report.finish()
