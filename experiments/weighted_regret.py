"""Theorem 2: a smoothed response to recursive beliefs has small weighted regret, and a best response does not."""

import jax.numpy as jnp
import numpy as np
from _report import Report
from _sequences import PENNIES, fixed_sequences

import jaxlearn as jl

ROUNDS = 200_000
RECENCIES, ZETAS = np.geomspace(1e-4, 0.1, 13)[:, None], np.geomspace(0.003, 1, 16)
TEMPERATURES = ZETAS / np.log(2)


class WorstRegret(jl.Measure):
    """The largest weighted regret in the second half of the run, and its largest share of the bound in any round."""

    regret: jl.measures.WeightedRegret
    temperature: jnp.ndarray = jl.field(domain="positive")

    def init(self, example):
        return self.regret.init(example), -jnp.inf, -jnp.inf

    def update(self, state, round):
        totals, t = self.regret.update(state[0], round), round.moves.round
        (now,) = self.regret.result(totals, t)
        share = now / jl.bounds.recency_regret(t, PENNIES, self.temperature, self.regret.recency)
        return totals, jnp.where(t > ROUNDS // 2, jnp.maximum(state[1], now), state[1]), jnp.maximum(state[2], share)

    def result(self, state, rounds):
        return state[1:]


report = Report("Weighted regret in matching pennies, as a share of its bound", panels=4, sharey=True)
measures = {"worst": WorstRegret(jl.measures.WeightedRegret(RECENCIES), TEMPERATURES)}
bound = np.asarray(jl.bounds.recency_regret(ROUNDS // 2, PENNIES, TEMPERATURES, RECENCIES))
printed = np.asarray(jl.bounds.recency_regret_in_paper(ROUNDS // 2, 2, 1, ZETAS, RECENCIES))
tuned, rows = bound[0].argmin(), []
environments = fixed_sequences(ROUNDS) | {"adaptive": jl.adversaries.PunishLikeliest(PENNIES)}
for axes, (name, environment) in zip(report.axes, environments.items(), strict=True):
    (smooth, share), (best, _) = (
        jl.play(
            environment, jl.FictitiousPlay(jl.beliefs.Recursive(RECENCIES), response), ROUNDS, measures=measures
        ).measures["worst"]
        for response in (jl.responses.Logit(TEMPERATURES), jl.responses.Best())
    )
    rows.append(
        {
            "outcomes": name,
            "largest share of the bound": float(share.max()),
            "at μ = 1e-4: bound": bound[0, tuned],
            "as printed": printed[0, tuned],
            "logit": float(smooth[0, tuned]),
            "best response": float(best[0, tuned]),
        }
    )
    mesh = axes.pcolormesh(ZETAS, RECENCIES[:, 0], smooth / bound, vmin=0, vmax=1)
    axes.plot(np.log(2) * jl.bounds.best_temperature(PENNIES, RECENCIES), RECENCIES, "w--", label="lowest bound")
    axes.set(
        title=f"{name} outcomes",
        xlabel="smoothing ζ",
        xscale="log",
        yscale="log",
        xlim=ZETAS[[0, -1]],
        ylim=RECENCIES[[0, -1], 0],
    )
report.axes[0].set(ylabel="recency μ")
report.axes[0].legend(labelcolor="white", loc="upper left")
report.figure.colorbar(mesh, ax=report.axes, label="worst late regret / bound", pad=0.01)

report.table(rows)
report.claim(
    all(row["largest share of the bound"] <= 1 for row in rows),
    "the logit is within the bound at every round, over the grid",
)
report.claim((bound <= printed).all(), "that bound is tighter than the printed one")
report.claim(
    all(row["best response"] > row["as printed"] for row in rows[2:]),
    "the best response exceeds both, on alternating and adaptive outcomes",
)
report.finish()
