"""Which starts of rock-paper-scissors are chaotic: the table of Sato, Akiyama and Farmer (2002)."""

import jax
import numpy as np
from _report import Report

import jaxlearn as jl

jax.config.update("jax_enable_x64", True)
report = Report("Chaos in rock-paper-scissors, where a tie pays 0.5 to one player and -0.5 to the other", panels=2)
PUBLISHED = {0.25: [49.0, 35.3, 16.6, 0.4, 0.4], 0.5: [61.6, 35.0, 28.1, 12.1, 0.2]}


def game(tie):
    names = {"action_names": jl.games.rock_paper_scissors().action_names}
    wins, ties = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]), np.multiply.outer(tie, np.eye(3))
    return jl.Game.zero_sum(wins + ties, **names)


def start(k):
    return [np.stack([0.5 + 0 * k, 0.01 * k, 0.5 - 0.01 * k], -1), [0.5, 0.25, 0.25]]


ties, ks = np.array(list(PUBLISHED))[:, None], np.arange(1, 6)
exponents = 1000 * np.asarray(
    jl.analysis.lyapunov_exponent(game(ties), jl.Hedge(1.0), duration=30_000.0, start=start(ks))
)
for axes, k in zip(report.axes, (1, 5), strict=True):
    run = jl.flow(game(0.5), jl.Hedge(1.0), 1500.0, start=start(np.array(k)), record=0.1)
    jl.plot.trajectories(run, ax=axes, linewidth=0.3).set_title(
        f"k = {k}: an exponent of {exponents[1, k - 1] / 1000:.4f}"
    )

rows = [
    {"tie": tie, "k": k, "exponent × 1000": exponents[i, k - 1], "published": PUBLISHED[tie][k - 1]}
    for i, tie in enumerate(PUBLISHED)
    for k in ks
]
report.table(rows)
report.claim(all((row["exponent × 1000"] > 2) == (row["published"] > 2) for row in rows), "the same starts are chaotic")
report.claim(
    abs(np.log(run.strategy).sum() - np.log(start(np.array(5))).sum()) < 1e-4,
    "the sum of the log probabilities is conserved",
)
report.finish()
