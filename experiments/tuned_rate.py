"""The rate that does best against the worst of many hostile sequences is near the theory's, and obeys its bound."""

import numpy as np
from _report import Report

import jaxlearn as jl

report = Report("The tuned rate against √(8 log K / n)", panels=2)


def hostile(rounds, actions):
    """For each length, that many rounds of seesaw between halves of the actions, and then a lead for the last."""
    seesaw = (np.arange(rounds)[:, None] + np.arange(actions)) % 2
    lead = np.eye(actions)[-1]
    lengths = np.linspace(0, rounds, 41).astype(int) // 2 * 2
    return jl.Stream(np.where(np.arange(rounds)[:, None] < lengths[:, None, None], seesaw, lead))


rows = []
for actions in (2, 10):
    for rounds in (100, 400, 1600):
        stream, theory = hostile(rounds, actions), jl.Hedge.tuned(rounds, actions)
        tuned = jl.tune(
            lambda learner, stream=stream: jl.play(stream, learner).regret[0].max(), jl.Hedge(5.0), steps=100
        )
        rows.append(
            {
                "K": actions,
                "n": rounds,
                "tuned rate": float(tuned.params.rate),
                "theory's rate": float(theory.rate),
                "tuned regret": tuned.value,
                "theory's regret": float(jl.play(stream, theory).regret[0].max()),
                "bound": np.sqrt(np.log(actions) / (2 * rounds)),
            }
        )
    own = [row for row in rows if row["K"] == actions]
    for axes, (found, given) in zip(
        report.axes, [("tuned rate", "theory's rate"), ("tuned regret", "bound")], strict=True
    ):
        (line,) = axes.loglog([r["n"] for r in own], [r[found] for r in own], "o", label=f"{found}, K = {actions}")
        axes.loglog([r["n"] for r in own], [r[given] for r in own], "--", color=line.get_color(), label=given)
        axes.set(xlabel="rounds", ylabel=found.removeprefix("tuned "))
        axes.set_xticks([100, 400, 1600], ["100", "400", "1,600"])
        axes.tick_params("x", which="minor", bottom=False, labelbottom=False)
        axes.legend()

report.table(rows)
report.claim(
    all(0.5 < row["tuned rate"] / row["theory's rate"] < 2 for row in rows), "the rates agree within a factor of 2"
)
report.claim(
    all(row["tuned regret"] <= row["theory's regret"] <= row["bound"] for row in rows),
    "tuning does no worse, and both obey the bound",
)
report.finish()
