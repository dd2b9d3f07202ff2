"""What Theorem 3 does not promise: a short wait, or anything in a game with no strict equilibrium."""

import jax
import numpy as np
from _report import Report

import jaxlearn as jl

END = {"end": jl.measures.Absorption()}
# Above a third or so, the equilibrium is too noisy to absorb at all.
TEMPERATURES = [0.3, 0.25, 0.2, 0.15]
# From the Markov chain of the two memories, solved exactly.
EXACT = {0.25: 1973, 0.15: 32_904}

report = Report("The limits of absorption", panels=2)
trap, pennies = report.axes
keys = jax.random.split(jax.random.key(0), 256)

# Matching pennies, with a third action that is the only strict equilibrium but is ruinous to try alone.
game = jl.Game([[0.5, -0.5, 0], [-0.5, 0.5, 0], [-1, -1, 1]], [[-0.5, 0.5, -1], [0.5, -0.5, -1], [0, 0, 1]])
rows = []
for temperature in TEMPERATURES:
    learner = jl.StickyPlay(jl.beliefs.LimitedMemory(4, 0.5, prior=[2, 2, 0]), temperature, slack=0.1)
    end = jl.play_until(
        lambda run: run.measures["end"].absorbed, game, learner, 10**7, key=keys, measures=END
    ).measures["end"]
    rows.append(
        {
            "temperature": temperature,
            "absorbed": float(end.absorbed.mean()),
            "mean wait": float(end.round.mean()),
            "exact": EXACT.get(temperature, np.nan),
            "lower bound": np.exp(1 / temperature) / 2,
        }
    )
report.table(rows)
for column, style in [("mean wait", "o-"), ("exact", "kx"), ("lower bound", "--")]:
    trap.semilogy([1 / row["temperature"] for row in rows], [row[column] for row in rows], style, label=column)
trap.set(title="A trap game: the wait grows exponentially", xlabel="1 / temperature", ylabel="rounds until absorbed")
trap.legend()

learner = jl.StickyPlay(jl.beliefs.LimitedMemory(4, 0.5), 0.25, slack=0.1)
first = jl.play(jl.games.matching_pennies(), learner, 40, key=keys, measures=END, record=1)
run = jl.play(jl.games.matching_pennies(), learner, 100_000, resume=first)
for name, strategies in zip(run.names.players, first.history.strategy, strict=True):
    pennies.step(first.history.round, strategies[0, :, 0], label=name)
pennies.set(
    title="Matching pennies: stuck often, absorbed never",
    xlabel="round",
    ylabel="probability of heads",
    ylim=(-0.03, 1.2),
)
pennies.legend(ncols=2, loc="upper center")
absorbed, stuck = int(run.measures["end"].absorbed.sum()), float(run.state[0].stuck.mean())
report.table(
    [{"game": "matching pennies", "rounds": int(run.round), "absorbed": absorbed, "row stuck at the end": stuck}]
)

report.claim(
    all(row["absorbed"] == 1 and row["mean wait"] > row["lower bound"] for row in rows),
    "the trap game absorbs, after more than exp(1 / temperature) / 2 rounds",
)
known = [row for row in rows if row["temperature"] in EXACT]
report.claim(
    all(abs(row["mean wait"] / row["exact"] - 1) < 4 / np.sqrt(len(keys)) for row in known),
    "the waits agree with the exact chains",
)
report.claim(absorbed == 0 and stuck > 0, "matching pennies never absorbs, though its players do get stuck")
report.finish()
