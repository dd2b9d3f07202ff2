import jax
import numpy as np
import pytest
import reference
from reference import assert_matches, member, random_game

import jaxlearn as jl
from jaxlearn.beliefs import Empirical, LimitedMemory, Recursive, Window
from jaxlearn.responses import Best, Logit

UTILITY, SEEN, PRIOR = [[1, -1, 0], [-0.5, 0.5, 0.25]], [0, 2, 2, 1, 0, 2], [0.5, 0.25, 0.25]
PENNIES = np.array([[1.0, -1], [-1, 1]])


def beliefs_of(learner, run, player):
    return np.asarray(learner.beliefs.belief(run.state[player].beliefs))


def test_independently_derived_values(float64):
    learner, measures = jl.FictitiousPlay(Recursive(0.25, PRIOR), Logit(0.5)), {"c": jl.measures.WeightedRegret(0.25)}
    stream = jl.Stream.from_outcomes(UTILITY, SEEN)
    run = jl.play(stream, learner, measures=measures, record=range(7))
    strategies = np.asarray(run.history.strategy[0][:-1])
    weights = (4 / 3) ** np.arange(1, 7)
    earned = (strategies * np.transpose(UTILITY)[SEEN]).sum(1) @ weights / weights.sum()
    against_belief = (np.array(UTILITY) @ beliefs_of(learner, run, 0)).max() - earned
    ours = [strategies[5, 0], earned, run.measures["c"][0], against_belief]
    np.testing.assert_allclose(ours, [0.6106566477944, 0.03062368127448, 0.09857144792065, 0.1200721195068], atol=1e-12)
    np.testing.assert_allclose(jl.bounds.recency_regret(6, UTILITY, 0.5, 0.25, PRIOR), 1.051771733230, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("key", [None, jax.random.key(0)], ids=["expected", "sampled"])
def test_three_players_believe_in_joint_actions(key, float64):
    games, measures = random_game((2, 3, 4), 20), None if key is None else {"a": jl.measures.Action()}
    run = jl.play(games, jl.FictitiousPlay(Recursive(0.3), Logit(0.05)), 12, key=key, measures=measures, record=1)
    game = [np.asarray(array) for array in member(games, 7).payoffs]

    def rule(player):
        # Expected payoffs are linear in the joint belief, and so follow the same recursion.
        first = np.moveaxis(game[player], player, 0).mean((1, 2))
        return lambda seen, _: reference.softmax(
            (0.7 ** len(seen) * first + 0.3 * 0.7 ** np.arange(len(seen))[::-1] @ seen) / 0.05
        )

    drawn = None if key is None else [own[7] for own in run.history.measures["a"]]
    assert_matches(run, reference.play_game(game, [rule(player) for player in range(3)], 12, drawn), 7, 1e-11)


@pytest.mark.parametrize("gain", [None, 0.1])
def test_equals_quantecon(gain):
    game_theory = pytest.importorskip("quantecon.game_theory")
    learner = jl.FictitiousPlay(Empirical() if gain is None else Recursive(gain))
    tables = [np.stack(random_game((3, 3), seed=seed).payoffs, -1) for seed in range(3)]
    # The classic games are full of exact ties, which rounding must not break.
    tables += [np.stack(game().payoffs, -1) for game in (jl.games.shapley, jl.games.rock_paper_scissors)]
    for table in tables:
        theirs = game_theory.FictitiousPlay(np.asarray(table, float), gain).play((0, 1), num_reps=300)
        run = jl.play(jl.Game(table[..., 0], table[..., 1]), learner, 300, start=[[1, 0, 0], [0, 1, 0]])
        np.testing.assert_allclose([beliefs_of(learner, run, 1), beliefs_of(learner, run, 0)], theirs, atol=1e-6)


def test_quantecons_published_sequence():
    learner = jl.FictitiousPlay(Recursive(0.1))
    for rounds, expected in enumerate([[1, 0], [0.9, 0.1], [0.81, 0.19]]):
        run = jl.play(jl.games.matching_pennies(), learner, rounds, start=[[1, 0], [1, 0]])
        np.testing.assert_allclose(beliefs_of(learner, run, 0), expected, atol=1e-6)


def test_float32_breaks_ties_as_whole_numbers_would():
    table, counts, played = np.array([[0, -1, 3], [1, 0, -2], [-3, 2, 0]]), np.ones(3, int), []
    for _ in range(20_000):
        played.append(np.argmax(table @ counts))
        counts[played[-1]] += 3
    run = jl.play(jl.Population(table / 7), jl.FictitiousPlay(), 20_000, record=range(20_000))
    np.testing.assert_array_equal(run.history.strategy[0].argmax(-1), played)


def test_a_tie_can_keep_the_start():
    game, start = jl.Game(np.zeros((3, 3)), np.zeros((3, 3))), [[0, 0, 1], [0, 1, 0]]
    run = jl.play(game, [jl.FictitiousPlay(response=Best(ties)) for ties in ("keep", "lowest")], 10, start=start)
    assert np.array(run.average).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_a_window_of_mixed_outcomes_does_not_drift():
    learners = [jl.FictitiousPlay(Window(7)), jl.Hedge(0.1)]
    run = jl.play(
        jl.games.rock_paper_scissors(),
        learners,
        1_000_003,
        record=range(999_996, 1_000_003),
        start=[None, [0.5, 0.3, 0.2]],
    )
    np.testing.assert_allclose(run.state[0].beliefs.total / 7, run.history.strategy[1].mean(0), atol=1e-6)


@pytest.mark.slow
def test_weighted_regret_is_its_definition_and_never_overflows():
    outcomes = np.tile([0, 1], 1_000_000)
    measures = {"c": jl.measures.WeightedRegret([0.1, 0.0, 1.0]), "r": jl.measures.WeightedRegret(0, per_action=True)}
    run = jl.play(
        jl.Stream.from_outcomes(PENNIES, outcomes), jl.FictitiousPlay(Recursive(0.1), Logit(0.5)), measures=measures
    )
    loss = np.tanh(0.1 / (1.9 * 0.5))
    np.testing.assert_allclose(run.measures["c"][0], [0.157507668696, run.regret[0][0], 1 + loss], atol=1e-6)
    np.testing.assert_allclose(run.measures["r"][0], loss, atol=1e-6)


def test_realized_weighted_regret():
    rows = np.random.default_rng(0).uniform(size=(20, 3))
    measures = {"c": jl.measures.WeightedRegret(0.2, realized=True), "a": jl.measures.Action()}
    history = jl.play(
        jl.Stream(rows), jl.Hedge(1.0), key=jax.random.key(0), measures=measures, record=range(21)
    ).history
    earned, weights = rows[range(20), history.measures["a"][0][1:]], 1.25 ** np.arange(20)
    expected = (weights @ (rows - earned[:, None])).max() / weights.sum()
    np.testing.assert_allclose(history.measures["c"][0][::20], [0, expected], atol=1e-6)


def test_bad_input():
    many = jl.Game(*np.zeros((3, 2, 300, 300)))
    for learner in (jl.FictitiousPlay(), jl.StickyPlay(LimitedMemory(4, 0.5), 0.1, 0.1)):
        with pytest.raises(ValueError, match=r"90,000 outcomes.*at most 50,000. Use SmoothFictitiousPlay"):
            jl.play(many, learner, 1, key=jax.random.key(0))
    with pytest.raises(ValueError, match="from_outcomes"):
        jl.play(jl.Stream(np.eye(2)), jl.FictitiousPlay())
    with pytest.raises(ValueError, match="cannot honor start="):
        jl.play(jl.Stream.from_outcomes(UTILITY, SEEN), jl.FictitiousPlay(response=Best("keep")), start=[[1, 0]])
    with pytest.raises(TypeError, match=r"beliefs must be a jl\.beliefs process, got Logit"):
        jl.FictitiousPlay(Logit(0.1))
