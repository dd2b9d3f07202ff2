"""As Hedge's rate grows, traffic on two routes doubles its period into chaos, and stays at equilibrium on average."""

import numpy as np
from _report import Report

import jaxlearn as jl

report = Report("One population on two routes with unequal costs", panels=2)
# A route costs its slope times its share of the traffic, so 0.7 on the first is the equilibrium.
routes, rates = jl.Population([[-0.3, 0], [0, -0.7]]), np.linspace(5, 30, 1001)
run = jl.play(routes, jl.Hedge(rates), 20_000, record=np.arange(19_873, 20_001))
shares, average = np.asarray(run.history.strategy[0][..., 0]), np.asarray(run.average[0][:, 0])
exponents = np.asarray(jl.analysis.lyapunov_exponent(routes, jl.Hedge(rates), 5000))

report.axes[0].plot(rates, shares, ",", color="C0", alpha=0.3, rasterized=True)
report.axes[0].plot(rates, average, color="C1", label="time average")
report.axes[0].set(xlabel="rate", ylabel="share on the first route")
report.axes[0].legend(loc="lower left")
report.axes[1].axhline(0, color="0.6", linewidth=0.8)
report.axes[1].plot(rates, exponents, linewidth=0.9)
report.axes[1].set(xlabel="rate", ylabel="Lyapunov exponent", ylim=(-1.5, 0.6))

logits = np.log(shares / np.asarray(run.history.strategy[0][..., 1]))
onsets = {
    period: rates[np.argmax(abs(logits[:, period // 2 :] - logits[:, : -period // 2]).max(1) > 1e-2)]
    for period in (2, 4, 8)
}
chaos = rates[np.argmax(exponents > 0.02)]
report.table([{**{f"period {period} from": rate for period, rate in onsets.items()}, "chaos from": chaos}])
report.claim(abs(onsets[2] - 2 / 0.21) < 0.05, "the equilibrium loses stability at the rate 2 / (0.3 · 0.7)")
report.claim(onsets[2] < onsets[4] < onsets[8] < chaos, "the period doubles again and again before chaos")
report.claim(abs(average - 0.7).max() < 1e-3, "the time average is at equilibrium at every rate")
report.finish()
