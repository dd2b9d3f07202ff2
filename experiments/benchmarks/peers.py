"""Other libraries' nearest jobs. They play one game at a time, each by a rule of its own."""

import numpy as np


def nashpy(a, b, rounds):
    import nashpy

    *_, (counts, _) = nashpy.Game(a, b).stochastic_fictitious_play(iterations=rounds, etha=0.1)
    assert counts[0].sum() == rounds


def quantecon(a, b, rounds):
    from quantecon import game_theory

    game = game_theory.NormalFormGame(np.stack([a, b], -1))
    beliefs = game_theory.FictitiousPlay(game, gain=0.05).play(num_reps=rounds)
    assert np.isclose(beliefs[0].sum(), 1)


def open_spiel(a, b, rounds):
    import pyspiel

    game = pyspiel.convert_to_turn_based(pyspiel.create_matrix_game(a.tolist(), b.tolist()))
    solver = pyspiel.CFRSolver(game)
    for _ in range(rounds):
        solver.evaluate_and_update_policy()


PEERS = {
    "Nashpy, stochastic fictitious play": nashpy,
    "QuantEcon, fictitious play with constant gain": quantecon,
    "OpenSpiel, regret matching (CFR in C++)": open_spiel,
}
