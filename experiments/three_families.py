"""Section 6: weights on sums, weights on averages and regret matching, each beside its continuous counterpart.

Rounds approach a flow in different ways. A rule on sums needs a small step, which here means small payoffs per
round. A rule on averages slows down by itself, so it nears its flow as time passes.
"""

import jax.numpy as jnp
import numpy as np
from _report import Report

import jaxlearn as jl

DURATION, STEPS, TEMPERATURE, OFFSET = 40, (1.0, 0.1, 0.01), 0.1, 0.5


def payoffs(t):
    return 0.5 + 0.5 * jnp.stack([jnp.sin(0.4 * t), jnp.cos(0.25 * t), 0.2 + 0 * t], -1)


def in_rounds(learner, step):
    """The first action's probability at each whole time, in rounds of length `step`."""
    rows = step * payoffs(step * (np.arange(round(DURATION / step)) + 0.5))
    rounds = jl.play(jl.Stream(rows), learner, record=round(1 / step)).history
    return np.asarray(rounds.strategy[0][:, 0])


report = Report("Three families of rules, in rounds and in continuous time", panels=3, sharey=True)
sums, averages, matching = report.axes
signal, times, rows = jl.Signal(payoffs), np.arange(1, DURATION + 1), []
blackwell = jl.Potential(jl.potentials.Blackwell(OFFSET))
for axes, name, learner in [
    (sums, "EW, on sums", jl.Hedge(1.0)),
    (matching, "Regret matching, with an offset", blackwell),
]:
    history = jl.flow(signal, learner, DURATION, record=0.125).history
    axes.plot(history.time, history.strategy[0][:, 0], "k", label="flow")
    paths = [in_rounds(learner, step) for step in STEPS]
    axes.plot(times, paths[0], "C0.", label="rounds of length 1")
    axes.set(title=name, xlabel="time")
    gaps = [float(abs(path - history.strategy[0][7::8, 0]).max()) for path in paths]
    rows.append({"rule": name, "coarse": gaps[0], "10 times finer": gaps[1], "100 times finer": gaps[2]})
matching.plot(times, in_rounds(jl.RegretMatching(), 0.01), "C1:", label="no offset, short rounds")

# Stretching the signal over more rounds leaves the averages the same, and shortens each round's step.
learner, gaps = jl.SmoothFictitiousPlay(TEMPERATURE), []
for step in STEPS:
    count, slow = round(1 / step), jl.Signal(lambda t, step: payoffs(step * t), step)
    flowing = jl.flow(slow, learner, DURATION * count, record=count / 8).history
    stream = jl.Stream(payoffs(step * (np.arange(DURATION * count) + 0.5)))
    path = jl.play(stream, learner, record=count).history.strategy[0][:, 0]
    gaps.append(float(abs(path - flowing.strategy[0][7::8, 0]).max()))
    if step == 1:
        averages.plot(flowing.time, flowing.strategy[0][:, 0], "k")
        averages.plot(times, path, "C0.")
averages.set(title="Smooth fictitious play, on averages", xlabel="time")
rows.append(
    {"rule": "Smooth fictitious play", "coarse": gaps[0], "10 times finer": gaps[1], "100 times finer": gaps[2]}
)
sums.set(ylabel="probability of the first action", ylim=(-0.03, 1.03))
report.figure.legend(*matching.get_legend_handles_labels(), loc="outside lower center", ncols=3)

limits = {
    type(own).__name__: float(jl.play(jl.Game([0.13, 0.0]), own, 100_000).regret[0])
    for own in (jl.Hedge.anytime(2), learner, jl.RegretMatching())
}
report.table(rows)
report.table({"rule": list(limits), "regret after 100,000 rounds of payoffs (0.13, 0)": list(limits.values())})
report.claim(
    all(row["100 times finer"] < min(0.01, row["coarse"] / 10) for row in rows),
    "each rule approaches its flow as its rounds get finer",
)
report.claim(
    abs(limits.pop("SmoothFictitiousPlay") - 0.2785 * TEMPERATURE) < 1e-4,
    "weights on averages keep a regret of 0.2785 times the temperature",
)
report.claim(max(limits.values()) < 1e-3, "the other two have regret that vanishes")
report.finish()
