"""Gradient ascent finds a sequence of payoffs on which Hedge comes close to its bound, and cannot pass it."""

import numpy as np
from _report import Report

import jaxlearn as jl

ROUNDS, STARTS = 100, 8
report = Report("An adversarial sequence found by gradient ascent", panels=2)
learner, bound = jl.Hedge.tuned(ROUNDS, 2), np.sqrt(np.log(2) / (2 * ROUNDS))
random = jl.Stream(np.random.default_rng(0).uniform(size=(STARTS, ROUNDS, 2)))
tuned = jl.tune(
    lambda stream: -jl.play(stream, learner).regret[0].mean(), random, domains={"payoffs": "unit"}, steps=400
)
regrets = np.asarray(jl.play(tuned.params, learner).regret[0])
worst = jl.play(jl.Stream(tuned.params.payoffs[regrets.argmax()]), learner, record=1)

report.axes[0].plot(-tuned.trace, label=f"mean over {STARTS} searches")
report.axes[0].axhline(bound, color="0.4", linestyle="--", label="bound")
report.axes[0].set(xlabel="step of ascent", ylabel="average regret")
report.axes[0].legend(loc="lower right")
jl.plot.strategies(worst, ax=report.axes[1]).set(xlabel="round of the worst sequence")
report.table([{"random": -tuned.trace[0], "worst found": regrets.max(), "bound": bound}])
report.claim(regrets.max() <= bound, "the bound holds")
report.claim(regrets.max() > 0.8 * bound, "and the sequence reaches four fifths of it")
report.finish()
