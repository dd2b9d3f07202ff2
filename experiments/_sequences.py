"""Fixed sequences of outcomes for a player of matching pennies."""

import numpy as np

import jaxlearn as jl

PENNIES = np.array([[1.0, -1], [-1, 1]])


def fixed_sequences(rounds):
    t = np.arange(rounds)
    outcomes = {
        "i.i.d.": np.random.default_rng(0).random(rounds) < 0.4,
        "switching": t // (rounds // 10) % 2,
        # Starting with outcome 1 also catches a best response that breaks its first tie toward action 0.
        "alternating": 1 - t % 2,
    }
    return {name: jl.Stream.from_outcomes(PENNIES, sequence) for name, sequence in outcomes.items()}
