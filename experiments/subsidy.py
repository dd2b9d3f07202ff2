"""A small subsidy, found by its gradient, steers learners from the risk-dominant equilibrium to the efficient one."""

import jax.numpy as jnp
import numpy as np
from _report import Report

import jaxlearn as jl

report = Report("Steering a stag hunt with a subsidy")
PAYOFFS, ROUNDS = np.array([[1, 0], [0.6, 0.6]]), 400


def play(subsidy, **options):
    return jl.play(
        jl.Game.symmetric(PAYOFFS + subsidy),
        jl.Hedge(0.2),
        ROUNDS,
        measures={"joint": jl.measures.JointPlay()},
        **options,
    )


def net_loss(design):
    """Minus a player's mean payoff from the game itself, plus what is paid out, plus a cost of what is promised."""
    joint = play(design["subsidy"]).measures["joint"]
    return jnp.sum(joint * (design["subsidy"] - PAYOFFS)) + 0.5 * design["subsidy"].sum()


# Without a subsidy the gradient sees only the hare's basin, so the search starts from a lavish one.
first = {"subsidy": np.array([[0.5, 0.5], [0.1, 0.1]])}
subsidy = np.asarray(jl.tune(net_loss, first, domains={"subsidy": "nonnegative"}).params["subsidy"])
rows = []
for name, own in {"no subsidy": 0 * subsidy, "tuned subsidy": subsidy}.items():
    run = play(own, record=1)
    report.axes.plot(run.history.round, run.history.strategy[0][:, 0], label=name)
    rows.append(
        {
            "": name,
            "stag at the end": float(run.strategy[0][0]),
            "paid a round": float(np.sum(run.measures["joint"] * own)),
        }
    )
report.axes.set(xlabel="round", ylabel="probability of hunting stag")
report.axes.legend()

print(f"The subsidy, by own action and the other's:\n{subsidy.round(3)}")
report.table(rows)
report.claim(
    rows[0]["stag at the end"] < 0.01 and rows[1]["stag at the end"] > 0.99,
    "the subsidy changes the equilibrium reached",
)
report.claim(rows[1]["paid a round"] < 0.05, "it pays out under an eighth of the 0.4 that each player gains")
report.claim(np.count_nonzero(subsidy) == 1 and subsidy[0, 1] > 0, "it only insures a stag hunter who is left alone")
report.claim(0.2 < subsidy[0, 1] < 0.3, "by a little more than the 0.2 at which uniform play would stay put")
report.finish()
