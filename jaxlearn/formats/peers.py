"""Games from other libraries, known by what they can do, so that none need be installed."""

from typing import Any

import numpy as np

from jaxlearn.environments.game import Game


def as_game(game: Any) -> Game:
    """Converts a game in strategic form from Nashpy, QuantEcon, OpenSpiel or pygambit, with its names."""
    if isinstance(game, Game):
        return game
    if hasattr(game, "payoff_matrices"):
        return Game(*game.payoff_matrices)
    if hasattr(game, "to_nfg") and hasattr(game, "polymatrix"):
        game = game.to_nfg()
    if hasattr(game, "payoff_profile_array"):
        return Game(*np.moveaxis(game.payoff_profile_array, -1, 0))
    if hasattr(game, "to_arrays"):
        return _from_gambit(game)
    if hasattr(game, "new_initial_state"):
        return _from_open_spiel(game)
    raise TypeError(f"expected a game from Nashpy, QuantEcon, OpenSpiel or pygambit, got {type(game).__name__}")


def _from_gambit(game: Any) -> Game:
    def label(part: Any) -> str:
        return part if isinstance(part, str) else part.label

    players = list(game.players)
    strategies = [game.get_strategies(own) if isinstance(own, str) else own.strategies for own in players]
    return Game(
        *game.to_arrays(dtype=float),
        player_names=list(map(label, players)),
        action_names=[list(map(label, own)) for own in strategies],
        title=game.title,
    )


def _from_open_spiel(game: Any) -> Game:
    state, players = game.new_initial_state(), range(game.num_players())
    if hasattr(game, "row_utilities"):
        payoffs = [game.row_utilities(), game.col_utilities()]
    elif hasattr(game, "player_utilities"):
        payoffs = [game.player_utilities(player) for player in players]
    else:
        raise TypeError(
            "an OpenSpiel game must be a matrix or tensor game: see pyspiel.load_matrix_game and load_tensor_game"
        )
    actions = [[state.action_to_string(player, action) for action in state.legal_actions(player)] for player in players]
    return Game(*payoffs, action_names=actions, title=game.get_type().long_name)
