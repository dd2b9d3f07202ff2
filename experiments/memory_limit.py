"""Theorem 1: a limited memory approaches the recursive belief as 1 / √M, uniformly in time."""

import jax
import jax.numpy as jnp
import numpy as np
from _report import Report

import jaxlearn as jl

RECENCY, ROUNDS, RUNS = 0.05, 2000, 512
SIZES = np.array([12, 120, 1200, 12_000, 120_000, 1_200_000])


class Distance(jl.Measure):
    """The L1 distance from the learner's memory to the recursive belief about the same outcomes."""

    def init(self, example):
        return jnp.full(3, 1 / 3), 0.0

    def update(self, state, round):
        recursive, counts = state[0] + RECENCY * (round.feedback[0].outcome - state[0]), round.states[0].beliefs
        return recursive, jnp.abs(counts / counts.sum() - recursive).sum()

    def result(self, state, rounds):
        return state[1]


report = Report("Limited memory approaches the recursive belief as 1 / √M", panels=2)
by_size, by_round = report.axes
utility, outcomes = 1 - np.eye(3), np.random.default_rng(0).integers(3, size=ROUNDS)
# Half of the memory is exposed each round, so both of the procedure's draws are at work.
memory = jl.beliefs.LimitedMemory(SIZES[:, None], discard=2 * RECENCY, candidates=SIZES[:, None] // 2)
learner, keys = jl.FictitiousPlay(memory, jl.responses.Logit(0.1)), jax.random.split(jax.random.key(0), RUNS)
record = np.unique(np.geomspace(1, ROUNDS, 40).round())

columns, results = {"M": SIZES}, {}
sequences = {"fixed": jl.Stream.from_outcomes(utility, outcomes), "adaptive": jl.adversaries.PunishLikeliest(utility)}
for name, environment in sequences.items():
    history = jl.play(environment, learner, ROUNDS, key=keys, record=record, measures={"gap": Distance()}).history
    distance = np.asarray(history.measures["gap"]).mean(1)
    worst, bound = distance.max(1), np.asarray(jl.bounds.memory_error(SIZES, 3, adaptive=name == "adaptive"))
    columns |= {f"{name}: worst round": worst, f"{name}: bound": bound}
    results[name] = worst, bound, np.polyfit(np.log(SIZES), np.log(worst), 1)[0]
    (line,) = by_size.loglog(
        SIZES, worst, "o", label=f"{name} outcomes", fillstyle="none" if name == "adaptive" else "full"
    )
    by_size.loglog(SIZES, bound, color=line.get_color(), label=f"bound, {name}")
    by_round.semilogx(record, (distance * np.sqrt(SIZES)[:, None]).T, color=line.get_color(), linewidth=0.8)
    by_round.axhline(bound[0] * np.sqrt(SIZES[0]), color=line.get_color(), linestyle="--")
by_size.set(xlabel="memory size M", ylabel="mean L1 distance, at the worst round")
by_size.legend()
by_round.set(xlabel="round", ylabel="mean L1 distance × √M", ylim=0, title="Every size, under its bound (dashed)")

report.table(columns)
for name, (worst, bound, slope) in results.items():
    report.claim(
        (worst <= bound).all(), f"on {name} outcomes, the distance is within its bound at every recorded round"
    )
    report.claim(abs(slope + 0.5) < 0.02, f"on {name} outcomes, it falls as M to the power {slope:.3f}")
report.finish()
