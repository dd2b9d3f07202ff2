"""Theorem 3's other half: sticky play's weighted regret is small in expectation, given a large enough memory."""

import jax
import numpy as np
from _report import Report
from _sequences import PENNIES, fixed_sequences

import jaxlearn as jl

EPSILON, ROUNDS, RUNS = 0.5, 4000, 1024
report = Report("Sticky play's expected weighted regret stays under its bound", panels=2)
over_time, by_size = report.axes
keys = jax.random.split(jax.random.key(0), RUNS)


def history(environment, learner, rounds, record):
    measures = {"regret": jl.measures.WeightedRegret(learner.memory.recency)}
    return jl.play(environment, learner, rounds, key=keys, record=record, measures=measures).history


learner, rows = jl.StickyPlay.from_theorem(EPSILON, psi=0.5, payoff_bound=1, actions=2, outcomes=2), []
record = np.arange(101, ROUNDS, 13)
bounds = {
    adaptive: np.asarray(
        jl.bounds.memory_regret(record, PENNIES, learner.temperature, learner.memory, learner.slack, adaptive)
    )
    for adaptive in (False, True)
}
adversaries = {
    "punish last": jl.adversaries.PunishLast(PENNIES),
    "punish likeliest": jl.adversaries.PunishLikeliest(PENNIES),
}
for name, environment in (fixed_sequences(ROUNDS) | adversaries).items():
    played = history(environment, learner, ROUNDS, record)
    mean, bound = np.mean(played.measures["regret"][0], 0), bounds[name in adversaries]
    rows.append(
        {
            "outcomes": name,
            "last regret": mean[-1],
            "last bound": bound[-1],
            "largest share of the bound": (mean / bound).max(),
        }
    )
    jl.plot.regret(played, measure="regret", band=0, label=name, ax=over_time)
over_time.plot(record, bounds[False], "k-", label="bound, fixed")
over_time.plot(record, bounds[True], "k--", label="bound, adaptive")
over_time.set(title=f"The parameters for ε = {EPSILON}", ylabel="mean weighted regret", ylim=(-0.05, 1))
over_time.legend(ncols=2, fontsize=9, loc="upper right")
report.table(rows)

# The paper's own recipe for ε = 0.1, with the memory that its proof allows and with others.
sizes, temperature, recency, slack = np.array([400, 1600, 3200, 12_800]), 5.15e-3, 6.44e-5, 0.025
printed = jl.StickyPlay(jl.beliefs.LimitedMemory(sizes[:, None], recency), temperature, slack)
keys = keys[:64]
found = history(adversaries["punish last"], printed, 150_000, [150_000]).measures["regret"][0].mean((1, 2))
bound = np.asarray(jl.bounds.memory_regret(150_000, PENNIES, temperature, printed.memory, slack, adaptive=True))[:, 0]
by_size.loglog(sizes, found, "o-", label="punish last")
by_size.loglog(sizes, bound, "k--", label="bound, adaptive")
by_size.axhline(0.1, color="0.5", linestyle=":", label="ε")
by_size.set_xticks(sizes, sizes)
by_size.set_xticks([], minor=True)
by_size.set(
    title="The paper's recipe for ε = 0.1 allows M = 1600", xlabel="memory size M", ylabel="mean weighted regret"
)
by_size.legend()
report.table({"M, in the paper's recipe for ε = 0.1": sizes, "regret": found, "bound": bound})

report.claim(
    all(row["largest share of the bound"] <= 1 for row in rows) and (found <= bound).all(),
    "mean regret is within the bound throughout",
)
report.claim(all(row["last bound"] <= EPSILON for row in rows), "the derived parameters bring that bound below ε")
report.claim(found[1] > 0.1, "the paper's memory of 1600 is too small for its ε")
report.finish()
