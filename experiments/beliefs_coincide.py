"""Recursive weights, weighted sampling and base-rate neglect give one belief (sections 3.2 to 3.4)."""

import numpy as np
from _report import Report

from jaxlearn import beliefs

RECENCY, ROUNDS = 0.1, 120
report = Report("Three models of recency give one belief")
outcomes = (np.random.default_rng(0).random(ROUNDS) < np.repeat([0.15, 0.85, 0.4], ROUNDS // 3)).astype(int)

# The definition of weighted sampling, summed as it stands, in float64.
growth = beliefs.growth_from_recency(RECENCY)
weights, prior_weight = growth ** np.arange(1, ROUNDS + 1), growth / (growth - 1)
defined = (np.cumsum(weights * outcomes) + prior_weight / 2) / (np.cumsum(weights) + prior_weight)

retention = beliefs.retention_from_recency(RECENCY)
models = {
    "recursive, μ = 0.1": (beliefs.Recursive(RECENCY), {"linewidth": 6, "alpha": 0.35}),
    "weighted sample, λ = 1 / (1 − μ)": (beliefs.WeightedSample(growth), {}),
    "base-rate neglect's mode, ν = 1 − μ": (beliefs.BaseRateNeglect(retention), {"linestyle": "", "marker": "."}),
    "base-rate neglect's mean": (beliefs.BaseRateNeglect(retention, estimate="mean"), {"linestyle": "--"}),
    "weighted sample, λ = 1 / μ as printed": (beliefs.WeightedSample(1 / RECENCY), {"color": "0.8", "zorder": 0}),
}
gaps = []
for name, (process, style) in models.items():
    belief = beliefs.track(process, outcomes, num_outcomes=2)[:, 1]
    report.axes.plot(np.arange(1, ROUNDS + 1), belief, label=name, **style)
    gaps.append(float(abs(belief - defined).max()))
report.axes.set(xlabel="round", ylabel="belief in outcome 1")
report.figure.legend(loc="outside lower center", ncols=2)

report.table({"model": list(models), "largest gap to the definition": gaps})
report.claim(max(gaps[:3]) < 1e-6, "the three models agree to float32's precision")
report.claim(min(gaps[3:]) > 0.01, "the posterior mean, and the printed λ = M / pk, give other beliefs")
report.finish()
