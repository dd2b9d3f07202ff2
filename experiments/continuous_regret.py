"""Theorem 3.1 and Proposition 5.3: in continuous time, total regret is bounded, because a potential is conserved."""

import jax
import jax.numpy as jnp
import numpy as np
from _report import Report

import jaxlearn as jl

jax.config.update("jax_enable_x64", True)
ACTIONS, RUNS, DURATION, RTOL = 3, 64, 30.0, 1e-8


def waves(t, speeds, phases, weights):
    return 0.5 + 0.5 * jnp.sin(speeds * t + phases) @ weights


generator = np.random.default_rng(0)
# The rough signal is a Weierstrass function, cut off after ten octaves.
octaves = {"smooth": np.arange(2), "rough": np.arange(10)}
signals = {
    name: jl.Signal(
        waves,
        generator.uniform(0.05, 0.5, (RUNS, ACTIONS, 1)) * 2.0**own,
        generator.uniform(0, 2 * np.pi, (RUNS, ACTIONS, len(own))),
        0.8**own / np.sum(0.8**own),
        ranks=[2, 2, 1],
    )
    for name, own in octaves.items()
}
signals["step"] = jl.Stream(generator.random((RUNS, 60, ACTIONS)) < generator.random((RUNS, 1, ACTIONS)))

report = Report("In continuous time, total regret never passes log K", panels=3, sharey=True)
measures = {"each": jl.measures.WeightedRegret(0, per_action=True), "pairs": jl.measures.InternalRegret(per_pair=True)}
rows = []
for axes, (name, signal) in zip(report.axes, signals.items(), strict=True):
    external, internal = (
        jl.flow(signal, learner, DURATION, record=0.1, measures=measures, rtol=RTOL).history
        for learner in (jl.Hedge(1.0), jl.InternalHedge(1.0))
    )
    time = np.asarray(external.time)
    regrets, pairs = external.measures["each"][0] * time[:, None], internal.measures["pairs"][0] * time[:, None, None]
    rows.append(
        {
            "signal": name,
            "most regret": float(regrets.max()),
            "log K": np.log(ACTIONS),
            "drift of Σ exp R": float(abs(np.exp(regrets).sum(-1) / ACTIONS - 1).max()),
            "most internal regret": float(pairs.max()),
            "its bound": DURATION * float(jl.bounds.internal_flow_regret(DURATION, ACTIONS)),
            "drift of Σ exp S": float(abs(np.exp(pairs).sum((-2, -1)) / ACTIONS**2 - 1).max()),
        }
    )
    axes.plot(time, np.asarray(regrets).max(-1)[:16].T, color="C0", linewidth=0.7, alpha=0.7)
    axes.axhline(DURATION * jl.bounds.flow_regret(DURATION, ACTIONS), color="k", linestyle="--")
    axes.set(title=f"16 {name} signals", xlabel="time")
report.axes[0].set(ylabel="total regret, under its bound (dashed)")

report.table(rows)
report.claim(
    all(row["most regret"] <= row["log K"] + 10 * RTOL for row in rows), "regret is within Theorem 3.1's bound"
)
report.claim(
    all(row["most internal regret"] <= row["its bound"] for row in rows), "internal regret is within Proposition 5.3's"
)
drift = max(max(row["drift of Σ exp R"], row["drift of Σ exp S"]) for row in rows)
report.claim(drift < 10 * RTOL, f"both sums are conserved to within ten times the tolerance of one step, {RTOL:g}")
report.finish()
