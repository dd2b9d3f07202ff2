"""What the figures draw is what the runs hold."""

import io

import jax
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import jaxlearn as jl


@pytest.fixture
def ax():
    figure = Figure(layout="constrained")
    yield figure.subplots()
    figure.savefig(io.BytesIO())


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def runs():
    game = jl.Game.symmetric([[0, -1], [1, -10]], player_names=["_a", r"$\oops$"], action_names=[["$1", "$2"]] * 2)
    return jl.play(game, jl.Hedge(0.1), 40, key=jax.random.split(jax.random.key(0), 50), record=10)


def test_regret_with_its_band_and_bound(ax, runs):
    assert jl.plot.regret(runs, lambda rounds: 1 / rounds, ax=ax) is ax
    regrets = np.asarray(runs.history.regret[1])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), regrets.mean(0), rtol=1e-6)
    heights = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert heights.max() == pytest.approx(np.quantile(regrets, 0.9, axis=0).max())
    assert ax.lines[2].get_xydata()[0].tolist() == [10, 0.1] and legend(ax) == [" _a", r"\$\oops\$", "bound"]


def test_strategies_and_trajectories(ax, runs):
    jl.plot.strategies(runs, player=1, average=True, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.mean(runs.history.average[1][..., 0], 0), rtol=1e-6)
    ax.clear()
    jl.plot.trajectories(runs, ax=ax)
    np.testing.assert_array_equal(ax.lines[7].get_xydata().T, [own[7, :, 0] for own in runs.history.strategy])


def test_a_vector_field_on_the_triangle_points_at_the_dominant_action(ax):
    jl.plot.vector_field(jl.Population([[0] * 3, [0] * 3, [1] * 3]), jl.Hedge(0.1), ax=ax)
    (arrows,) = ax.collections
    np.testing.assert_allclose(
        np.arctan2(arrows.V, arrows.U), np.arctan2(3**0.5 / 2 - arrows.Y, 0.5 - arrows.X), atol=1e-3
    )
    assert len(arrows.X) == 121


def test_the_basins_of_a_symmetric_game_split_the_square_evenly(ax):
    jl.plot.basins(jl.games.battle_of_the_sexes(), jl.Hedge(0.1), 500, grid=10, ax=ax)
    assert legend(ax) == ["no pure profile", "opera, opera", "football, football"]
    faces = ax.collections[0].get_facecolor()
    assert sorted(np.unique(faces, axis=0, return_counts=True)[1]) == [10, 45, 45]
    np.testing.assert_allclose(faces[-1], ax.get_legend().get_patches()[1].get_facecolor())


def test_a_heat_map_sorts_averages_and_finds_the_scale(ax):
    values = xr.DataArray(
        np.arange(12).reshape(3, 2, 2), {"rate": [1, 0.01, 0.1], "game": ["b", "a"]}, ("rate", "game", "seed")
    )
    jl.plot.heatmap(values, ax=ax)
    assert ax.collections[0].get_array().tolist() == [[4.5, 8.5, 0.5], [6.5, 10.5, 2.5]]
    assert (ax.get_xscale(), ax.get_xlabel(), ax.get_yticklabels()[0].get_text()) == ("log", "rate", "b")


def test_fitted_against_observed(ax):
    choices = jl.Choices([[0, 0], [1, 0], [1, 0], [1, 1]], [[[1, 0], [1, 0]]] * 4, action_names=["in", "out"])
    jl.plot.fitted(jl.fit(jl.Hedge(1.0), choices), ax=ax)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines[:2]], [[0.5, 0.75], [0.25, 0.75]], atol=1e-5)
    assert legend(ax) == ["in", "out", "fitted", "observed"]


def test_what_cannot_be_drawn(ax):
    with pytest.raises(ValueError, match="record="):
        jl.plot.regret(jl.play(jl.games.chicken(), jl.Hedge(0.1), 1), ax=ax)
    with pytest.raises(ValueError, match="a player of three"):
        jl.plot.vector_field(jl.games.coordination(4), jl.Hedge(0.1), ax=ax)
    with pytest.raises(ValueError, match="one game and one learner"):
        jl.plot.basins(jl.games.chicken(), jl.Hedge([0.1, 0.2]), 5, ax=ax)
