"""Times each learner, environment, measure and layer, to find what is out of line. Nothing here has a baseline.

python experiments/benchmarks/features.py [a pattern for the rows' names]
"""

import functools
import re
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from timing import seconds

import jaxlearn as jl

KEY, HEDGE = jax.random.key(0), jl.Hedge(0.1)
LEARNERS = [
    HEDGE,
    jl.AdaHedge(),
    jl.AdaptivePlay(jl.beliefs.Window(12), 5, 0.05),
    jl.BestResponseDynamics(0.5, 0.05),
    jl.Delayed(HEDGE, 5),
    jl.DiscountedRegretMatching(),
    jl.Exp3(0.1),
    jl.ExperienceWeighted(0.9, 0.6, 0.3, 2.0),
    jl.FictitiousPlay(),
    jl.FixedShare(0.1, 0.01),
    jl.GradientAscent(0.1, 1.0),
    jl.InternalHedge(0.1),
    jl.LogitDynamics(0.1, 0.5),
    jl.MLpol(),
    jl.Noisy(HEDGE, 0.5),
    jl.Potential(jl.potentials.Polynomial(3.0)),
    jl.PredictiveRegretMatching(),
    jl.RegretMatching(),
    jl.Restarting.exponential_weights(),
    jl.SmoothFictitiousPlay(0.1, 0.05),
    jl.StickyPlay(jl.beliefs.LimitedMemory(20, 0.1), 0.1, 0.1),
    jl.SwapRegret(HEDGE),
]
MEASURES = [
    jl.measures.Action(),
    jl.measures.InternalRegret(),
    jl.measures.JointPlay(),
    jl.measures.NashGap(),
    jl.measures.WeightedAverage(),
    jl.measures.WeightedRegret(0.1),
]


def games(runs, actions=7):
    return jl.games.random(KEY, (actions, actions), runs)


def ring(players):
    return np.stack([np.arange(players), (np.arange(players) + 1) % players], 1)


def uniform(*shape):
    return jax.random.uniform(KEY, shape)


def played(make, learner=HEDGE, rounds=200, key=KEY, **options):
    """A job of `size` runs or players: its work in rounds, and the call."""
    return lambda size: (size * rounds, functools.partial(jl.play, make(size), learner, rounds, key=key, **options))


def layers(folder):
    def fit(size):
        choices = jl.simulate_choices(HEDGE, jl.Choices(np.zeros((size, 50)), uniform(size, 50, 4)), KEY)
        return (
            50 * size,
            lambda: (
                jl.fit(jl.ExperienceWeighted(0.9, None, 0.9, 1.0), choices, ("decay", "sensitivity")).log_likelihood
            ),
        )

    def table(size):
        rows, path = np.indices((size, 50)).reshape(2, -1), folder / f"{size}.csv"
        pd.DataFrame({"subject": rows[0], "round": rows[1], "pair": rows[0] // 2, "action": rows.sum(0) % 2}).to_csv(
            path
        )
        return 50 * size, lambda: jl.Choices.from_table(path, game=jl.games.chicken(), group="pair").actions

    def game_file(suffix, size):
        jl.write_game(jl.games.random(KEY, (size, 20)), path := folder / f"{size}{suffix}")
        return 40 * size, lambda: jl.read_game(path).payoffs

    def of_games(work, call):
        return lambda size: (size * work, functools.partial(call, games(size, 4)))

    return {
        "flow, a unit of time": of_games(20, lambda own: jl.flow(own, jl.Hedge(1.0), 20.0)),
        "lyapunov_exponent": of_games(200, lambda own: jl.analysis.lyapunov_exponent(own, HEDGE, 200)),
        "logit_equilibrium, a game": of_games(1, lambda own: jl.analysis.logit_equilibrium(own, 0.05)),
        "sweep": of_games(
            2000, lambda own: jl.sweep(own, HEDGE, 200, over={"rate": np.linspace(0, 1, 10)})["ok"].values
        ),
        "tune, 20 steps": of_games(
            2000, lambda own: jl.tune(lambda rule: jl.play(own, rule, 100).regret[0].mean(), HEDGE, steps=20).value
        ),
        "aggregate": lambda size: (
            size * 200,
            functools.partial(jl.aggregate, uniform(size, 200, 7), uniform(size, 200)),
        ),
        "fit, a choice": fit,
        "Choices.from_table, a row": table,
        **{
            f"read_game of {suffix}, a payoff": functools.partial(game_file, suffix)
            for suffix in (".nfg", ".gam", ".csv")
        },
    }


def jobs(folder):
    square = uniform(4, 4)
    yield from ((type(learner).__name__, played(games, learner)) for learner in LEARNERS)
    yield from ((f"Hedge with {type(own).__name__}", played(games, measures={"": own})) for own in MEASURES)
    for name, make in {
        "Stream": lambda size: jl.Stream(uniform(size, 200, 7)),
        "Population": lambda size: jl.Population(uniform(size, 7, 7)),
        "PunishLast": lambda size: jl.adversaries.PunishLast(uniform(size, 7, 7)),
        "Network, a player": lambda size: jl.Network(ring(size), square),
        "Polymatrix, a player": lambda size: jl.Polymatrix(ring(size), uniform(size, 4, 4), uniform(size, 4, 4)),
        "Congestion, a player": lambda size: jl.Congestion(square > 0.5, square[:, :3] / size, size),
        "Rematched, a player": lambda size: jl.Rematched(jl.Game.symmetric(square), size, roles=1),
    }.items():
        yield name, played(make)
    yield from layers(folder).items()


def main(wanted=""):
    print(
        f"jax {jax.__version__}, in {jax.numpy.zeros(()).dtype}. Play is sampled, in games of 7×7. Times are for a "
        "round.\n"
    )
    print("| Feature | ns, at size 1,000 | ns, at size 10,000 | First call, s |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs(Path(folder)):
            if re.search(wanted, name):
                calls = [job(size) for size in (1000, 10_000)]
                first, _ = (seconds(call) for _, call in calls)
                times = (1e9 * min(seconds(call) for _ in range(2)) / work for work, call in calls)
                print(f"| {name} | {' | '.join(f'{own:,.0f}' for own in times)} | {first:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
