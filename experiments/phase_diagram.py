"""Where learning settles, over the payoffs' correlation and the learners' recency, from a million runs."""

import jax
import numpy as np
from _report import Report

import jaxlearn as jl

GAMES, ROUNDS, TEMPERATURE = 1600, 2000, 0.1
report = Report("A phase diagram of smooth fictitious play in random 5×5 games")


class Motion(jl.Measure):
    """How far the first player's strategy has lately moved each round."""

    def init(self, example):
        return example.moves.strategies[0], 0.0

    def update(self, state, round):
        before, motion = state
        now = round.moves.strategies[0]
        return now, 0.98 * motion + 0.02 * abs(now - before).sum()

    def result(self, state, rounds):
        return state[1]


results = jl.sweep(
    lambda correlation: jl.games.correlated(jax.random.key(0), (5, 5), correlation, batch=GAMES),
    jl.SmoothFictitiousPlay(TEMPERATURE),
    ROUNDS,
    over={"correlation": np.linspace(-1, 1, 25), "recency": np.geomspace(0.01, 1, 25)},
    measures={"motion": Motion()},
)
settled = (results["measures.motion"] < 0.01 * results["recency"]).mean("game")
jl.plot.heatmap(settled, label="share of games that settle", ax=report.axes, vmin=0, vmax=1)

print(f"{results['ok'].size:,} runs of {ROUNDS:,} rounds. The share that settle:")
report.table(settled[::6, ::6].to_pandas().rename(columns="recency {:.2g}".format).reset_index())
slow, middling = settled.isel(recency=0), settled.sel(recency=0.2, method="nearest")
report.claim(slow[0] > 0.95 and slow[-1] > 0.95, "with little recency, zero-sum and common-interest games settle")
report.claim(slow.min() < min(slow[0], slow[-1]), "and some of those in between do not")
report.claim(middling[0] < 0.5 < 0.95 < middling[-1], "more recency unsettles the competitive games first")
report.finish()
