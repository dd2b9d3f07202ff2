"""Games of many like players against the dense tensors that they stand for."""

import itertools

import jax
import numpy as np
import pytest
import reference

import jaxlearn as jl

KEY, GENERATOR = jax.random.key(0), np.random.default_rng(0)
EDGES = [(0, 1), (2, 1), (0, 2), (3, 0)]
FIRST, SECOND = GENERATOR.normal(size=(2, 4, 2, 2))
ROUTES, COSTS = np.array([[1, 0, 1], [0, 1, 1]]), GENERATOR.uniform(size=(3, 5)) / [1, 2, 8, 30, 100]
STARTS = GENERATOR.dirichlet([2, 2], size=4)
WEIGHTS = np.array([1.0, 2.0, 0.5, 3.0])


def on_edges(tables):
    def payoff(profile, player):
        pairs = enumerate(EDGES)
        return sum(
            tables(e)[pair.index(player)][profile[pair[0]], profile[pair[1]]] for e, pair in pairs if player in pair
        )

    return payoff


def congestion(profile, player):
    loads = ROUTES[list(profile)].sum(0)
    return -sum(np.polyval(COSTS[r, ::-1], loads[r]) for r in np.flatnonzero(ROUTES[profile[player]]))


def mean_over_neighbors(profile, player):
    degree = sum(weight for weight, pair in zip(WEIGHTS, EDGES, strict=True) if player in pair)
    return on_edges(lambda e: WEIGHTS[e] * np.stack([FIRST[0], FIRST[0].T]))(profile, player) / degree


CASES = {
    "polymatrix": (lambda: jl.Polymatrix(EDGES, FIRST, SECOND), on_edges(lambda e: (FIRST[e], SECOND[e]))),
    "network": (lambda: jl.Network(EDGES, FIRST[0]), on_edges(lambda e: (FIRST[0], FIRST[0].T))),
    "weighted means": (lambda: jl.Network(EDGES, FIRST[0], WEIGHTS, average=True), mean_over_neighbors),
    "congestion": (lambda: jl.Congestion(ROUTES, COSTS, players=4), congestion),
    "rematched": (
        lambda: jl.Rematched(jl.Game.symmetric(FIRST[0]), players=4, roles=1),
        lambda profile, player: np.mean([FIRST[0][profile[player], profile[i]] for i in range(4) if i != player]),
    ),
}


def dense(payoff):
    profiles = list(itertools.product(range(2), repeat=4))
    return [np.reshape([payoff(profile, player) for profile in profiles], (2,) * 4) for player in range(4)]


def assert_same(run, expected, index=(), tolerance=1e-11):
    for field in reference.FIELDS:
        np.testing.assert_allclose(getattr(run, field)[0][index], np.stack(getattr(expected, field)), atol=tolerance)


@pytest.mark.parametrize(("make", "payoff"), CASES.values(), ids=CASES)
def test_expected_play_is_that_of_the_dense_game(make, payoff, float64):
    run = jl.play(make(), jl.Hedge(np.full(9, 0.3)), 8, start=[STARTS], measures={"gap": jl.measures.NashGap()})
    expected = reference.play_game(dense(payoff), [reference.hedge(0.3, start) for start in STARTS], 8)
    assert_same(run, expected, 8)
    vectors = (reference.payoff_vector(own, i, expected.strategy) for i, own in enumerate(dense(payoff)))
    assert run.measures["gap"][8] == pytest.approx(
        sum(u.max() - u @ p for u, p in zip(vectors, expected.strategy, strict=True))
    )


@pytest.mark.parametrize("name", ["polymatrix", "congestion"])
def test_sampled_play_is_that_of_the_dense_game(name, float64):
    measures = {
        "action": jl.measures.Action(),
        "realized": jl.measures.Regret(realized=True),
        "swap": jl.measures.SwapRegret(),
    }
    run = jl.play(CASES[name][0](), jl.SmoothFictitiousPlay(2.0), 20, key=KEY, record=1, measures=measures)
    actions = np.asarray(run.history.measures["action"][0]).T
    expected = reference.play_game(dense(CASES[name][1]), [reference.smooth_fictitious_play(2.0)] * 4, 20, actions)
    assert_same(run, expected)
    seen, played = np.array(expected.seen), np.array(expected.played)
    earned = np.take_along_axis(seen, actions[..., None], -1)
    np.testing.assert_allclose(run.measures["realized"][0], (seen - earned).mean(1).max(-1), atol=1e-11)
    gains = np.einsum("ntk,ntl->nkl", played, seen) - (played * seen).sum(1)[..., None]
    np.testing.assert_allclose(run.measures["swap"][0], gains.max(-1).sum(-1) / 20, atol=1e-11)


@pytest.mark.parametrize("name", ["network", "weighted means"])
def test_beliefs_about_neighbors_are_beliefs_about_their_profile(name, float64):
    learner = jl.FictitiousPlay(jl.beliefs.Recursive(0.3), jl.responses.Logit(0.5))
    expected = jl.play(jl.Game(*dense(CASES[name][1])), learner, 8, start=list(STARTS))
    assert_same(jl.play(CASES[name][0](), learner, 8, start=[STARTS]), expected)


@pytest.mark.slow
def test_flow_and_gradients(float64):
    ours, theirs = jl.Polymatrix(EDGES, FIRST, SECOND), jl.Game(*dense(CASES["polymatrix"][1]))
    assert_same(
        jl.flow(ours, jl.Hedge(1.0), 3.0, start=[STARTS]),
        jl.flow(theirs, jl.Hedge(1.0), 3.0, start=list(STARTS)),
        (),
        1e-7,
    )

    def payoff(first):
        return jl.play(jl.Polymatrix(EDGES, first, SECOND), jl.Hedge(0.5), 5).payoff[0][1]

    slope = (payoff(FIRST * 1.00001) - payoff(FIRST * 0.99999)) / 2e-5
    assert np.sum(jax.grad(payoff)(FIRST) * FIRST) == pytest.approx(float(slope), rel=1e-6)


class Met(jl.Measure):
    def init(self, example):
        return self.update(None, example)

    def update(self, state, round):
        return tuple(seen.outcome.argmax(-1) for seen in round.feedback)


@pytest.mark.parametrize("roles", [1, 2])
def test_rematching_pairs_everyone_mutually_and_evenly(roles):
    # Each subject's action is its own number, so its outcome names its partner.
    lab = jl.Rematched(jl.games.coordination(4), players=4 * roles, roles=roles)
    run = jl.play(lab, jl.Hedge(0.0), 3000, key=KEY, start=[np.eye(4)] * roles, record=1, measures={"met": Met()})
    first, second = (np.asarray(run.history.measures["met"][role]) for role in (0, -1))
    assert (np.take_along_axis(second, first, 1) == np.arange(4)).all()
    expected = np.full((4, 4), 1 / 4) if roles == 2 else (1 - np.eye(4)) / 3
    np.testing.assert_allclose(np.eye(4)[first].mean(0), expected, atol=0.035)


def test_members_draw_independently_and_have_keys_of_their_own():
    ring = jl.Network([(i, (i + 1) % 2000) for i in range(2000)], np.zeros((2, 2)))
    run = jl.play(ring, reference.Jittery(1e-9), 2, key=KEY, record=1, measures={"action": jl.measures.Action()})
    first, second = np.asarray(run.history.measures["action"][0])
    assert abs(first.mean() - 0.5) < 0.04 and abs((first == second).mean() - 0.5) < 0.04
    assert np.std(run.state[0]) == pytest.approx(2**0.5, rel=0.05)
    assert "2,000 players in each role" in repr(run) and run.history.to_xarray()["average"].dims == (
        "round",
        "member",
        "player",
        "action",
    )
    assert len(run.to_pandas()) == 4000


@pytest.mark.parametrize(
    "make",
    [
        lambda n: jl.Network([(i, (i + 1) % n) for i in range(n)], FIRST[0]),
        lambda n: jl.Congestion(ROUTES, COSTS, players=n),
        lambda n: jl.Rematched(jl.games.chicken(), players=n),
    ],
)
def test_the_program_does_not_grow_with_the_players(make):
    def lines(players):
        return (
            jax.jit(lambda game: jl.play(game, jl.Hedge(0.1), 5, key=KEY).regret)
            .lower(make(players))
            .as_text()
            .count("\n")
        )

    assert lines(1000) < 1.5 * lines(10)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jl.Network([(0, 1), (2, 2)], FIRST[0]), "edge 1 joins player 2 to itself"),
        (lambda: jl.Network([(0, 5)], FIRST[0], players=3), "from 0 to 2"),
        (lambda: jl.Network(np.ones((3, 3)), FIRST[0]), "pairs of players"),
        (lambda: jl.Polymatrix(EDGES, FIRST[:3], SECOND), "a table for each edge"),
        (lambda: jl.Congestion(ROUTES, COSTS[:2], players=4), "for each resource"),
        (lambda: jl.Congestion(ROUTES / 2, COSTS, players=4), "whole number"),
        (lambda: jl.Rematched(jl.games.chicken(), players=5), "even number"),
        (lambda: jl.Rematched(jl.games.matching_pennies(), players=4, roles=1), "symmetric"),
        (lambda: jl.play(CASES["network"][0](), jl.Hedge(1.0), 1, start=[STARTS[:3]]), "4 or 1"),
        (
            lambda: jl.play(CASES["network"][0](), jl.Hedge(1.0), 1, measures={"joint": jl.measures.JointPlay()}),
            "too many",
        ),
    ],
)
def test_bad_input(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
