"""Plain float64 loops, straight from the definitions, and small helpers for comparing with them."""

import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import jaxlearn as jl

FIELDS = ("strategy", "average", "payoff", "regret")


def softmax(x):
    weights = np.exp(x - np.max(x))
    return weights / weights.sum()


# A rule maps the payoff vectors seen and the strategies played so far, as (t, K) arrays, to the next strategy.


def hedge(rate, prior=1.0, optimism=0.0):
    def rule(seen, played):
        now = rate(len(seen) + 1) if callable(rate) else rate
        weights = np.asarray(prior) * softmax(now * (seen.sum(0) + optimism * seen[-1:].sum(0)))
        return weights / weights.sum()

    return rule


def smooth_fictitious_play(temperature, recency=None):
    def rule(seen, played):
        if recency is None:
            return softmax(seen.sum(0) / max(len(seen), 1) / temperature)
        return softmax(recency * (1 - recency) ** np.arange(len(seen))[::-1] @ seen / temperature)

    return rule


def matching(regrets):
    positive = np.maximum(regrets, 0)
    return positive / positive.sum() if positive.any() else np.full(len(regrets), 1 / len(regrets))


def regret_matching(plus=False, predictive=False):
    def rule(seen, played):
        regrets = latest = np.zeros(seen.shape[1])
        for payoffs, strategy in zip(seen, played, strict=True):
            latest = payoffs - strategy @ payoffs
            regrets = np.maximum(regrets + latest, 0) if plus else regrets + latest
        return matching(regrets + predictive * latest)

    return rule


def discounted_regret_matching(alpha, beta):
    def rule(seen, played):
        regrets = np.zeros(seen.shape[1])
        for t, (payoffs, strategy) in enumerate(zip(seen, played, strict=True), start=1):
            regrets += payoffs - strategy @ payoffs
            regrets *= np.where(regrets > 0, t**alpha / (t**alpha + 1), t**beta / (t**beta + 1))
        return matching(regrets)

    return rule


def gradient_ascent(rate, optimism=0.0):
    def project(point):
        """Michelot's method: drop what falls below 0, and spread the excess again."""
        kept = np.ones(len(point), bool)
        while (kept & (point < (level := (point[kept].sum() - 1) / kept.sum()))).any():
            kept &= point >= level
        return np.maximum(point - level, 0)

    def rule(seen, played):
        point = np.full(seen.shape[1], 1 / seen.shape[1])
        for payoffs in seen:
            point = project(point + rate * payoffs)
        return project(point + optimism * rate * seen[-1:].sum(0))

    return rule


def swap_hedge(rate):
    return lambda seen, played: invariant_measure(np.log([softmax(rate * row) for row in played.T @ seen]))


def experience_weighted(phi, rho, delta, sensitivity, first_experience, first_attractions=0.0):
    def rule(seen, played):
        attractions, experience = first_attractions + np.zeros(seen.shape[1]), first_experience
        for payoffs, chosen in zip(seen, played, strict=True):
            attractions = phi * experience * attractions + (delta + (1 - delta) * chosen) * payoffs
            experience = rho * experience + 1
            attractions /= experience
        return softmax(sensitivity * attractions)

    return rule


def ada_hedge(seen, played):
    gap, actions = 0.0, seen.shape[1]
    for payoffs, strategy in zip(seen, played, strict=True):
        rate = np.log(actions) / gap if gap else None
        mixed = payoffs.max() + (np.log(strategy @ np.exp(rate * (payoffs - payoffs.max()))) / rate if gap else 0)
        gap += mixed - strategy @ payoffs
    return softmax(seen.sum(0) * (np.log(actions) / gap if gap else 0))


def ml_pol(seen, played):
    regrets = seen - (seen * played).sum(1, keepdims=True)
    if not (regrets.sum(0) > 0).any():
        return np.full(seen.shape[1], 1 / seen.shape[1])
    weights = np.maximum(regrets.sum(0), 0) / (np.max(regrets**2) + np.sum(regrets**2, 0))
    return weights / weights.sum()


def fixed_share(rate, share):
    def rule(seen, played):
        if not len(seen):
            return np.full(seen.shape[1], 1 / seen.shape[1])
        return (1 - share) * softmax(np.log(played[-1]) + rate * seen[-1]) + share / seen.shape[1]

    return rule


def invariant_measure(matrix):
    rates = np.exp(matrix) * (1 - np.eye(len(matrix)))
    system = np.vstack([rates.T - np.diag(rates.sum(1)), np.ones(len(matrix))])
    return np.linalg.lstsq(system, np.eye(len(matrix) + 1)[-1])[0]


def internal_hedge(rate):
    return lambda seen, played: invariant_measure(rate * (played.T @ seen - (played * seen).sum(0)[:, None]))


def potential(gradient):
    def rule(seen, played):
        weights = gradient(seen.sum(0) - (seen * played).sum())
        return weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))

    return rule


def restarting(rule_for):
    """`rule_for` takes the length of a block."""

    def rule(seen, played):
        began = 0
        for length in (4**phase for phase in itertools.count() for _ in range(4 * 2**phase)):
            if len(seen) < began + length:
                return rule_for(length)(seen[began:], played[began:])
            began += length

    return rule


def payoff_vector(payoffs, player, mixtures):
    vector = np.zeros(payoffs.shape[player])
    for profile in itertools.product(*map(range, payoffs.shape)):
        chance = np.prod([mixtures[other][action] for other, action in enumerate(profile) if other != player])
        vector[profile[player]] += chance * payoffs[profile]
    return vector


def simulate(sizes, respond, rules, rounds, alternating=False):
    """`respond(t, player, strategies)` gives a payoff vector, with `t` counted from 0."""
    seen, played = ([np.zeros((0, size)) for size in sizes] for _ in range(2))

    def latest():
        return [rule(*history) for rule, *history in zip(rules, seen, played, strict=True)]

    for t in range(rounds):
        strategies = latest()
        for player in range(len(sizes)):
            vector = respond(t, player, latest() if alternating else strategies)
            seen[player] = np.vstack([seen[player], vector])
            played[player] = np.vstack([played[player], strategies[player]])
    payoff = [(u * p).sum(1).mean() for u, p in zip(seen, played, strict=True)]
    regret = [u.mean(0).max() - earned for u, earned in zip(seen, payoff, strict=True)]
    average = [p.mean(0) for p in played]
    return SimpleNamespace(strategy=latest(), average=average, payoff=payoff, regret=regret, seen=seen, played=played)


def play_game(payoffs, rules, rounds, actions=None, alternating=False):
    """Expected play, or with `actions[player][t]`, play against those draws."""
    payoffs = [np.asarray(array, float) for array in payoffs]
    sizes = payoffs[0].shape

    def respond(t, player, strategies):
        if actions is not None:
            moved = [t + (alternating and other < player) for other in range(len(sizes))]
            strategies = [np.eye(size)[own[when]] for size, own, when in zip(sizes, actions, moved, strict=True)]
        return payoff_vector(payoffs[player], player, strategies)

    return simulate(sizes, respond, rules, rounds, alternating)


def play_stream(rows, rule):
    rows = np.asarray(rows, float)
    return simulate(rows.shape[1:], lambda t, *_: rows[t], [rule], len(rows))


def assert_matches(run, expected, index=(), tolerance=2e-6):
    """Compares the four fields of `run`, at `index` of its batch, with those of `expected`."""
    for field in FIELDS:
        for ours, theirs in zip(getattr(run, field), getattr(expected, field), strict=True):
            ours = np.asarray(ours)[index]
            assert np.shape(ours) == np.shape(theirs), field
            np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0, err_msg=field)


def assert_trees_close(ours, theirs, tolerance=2e-6):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=0)


def random_game(actions, batch=(), seed=0):
    shape = (len(actions), *np.atleast_1d(batch).astype(int), *actions)
    return jl.Game(*np.random.default_rng(seed).uniform(size=shape))


def member(game, index):
    return jl.Game(*(np.asarray(array)[index] for array in game.payoffs))


class Cautious(jl.Learner):
    """A rule as a user would write it."""

    rate: jax.Array = jl.field(domain="positive")

    def init(self, problem):
        return jnp.zeros(problem.actions)

    def strategy(self, state):
        return jax.nn.softmax(self.rate * state)

    def update(self, state, feedback):
        return 0.99 * state + feedback.payoffs


class Reinforcer(Cautious):
    """Sees only the payoff of the action that it drew."""

    def update(self, state, feedback):
        return state.at[feedback.action].add(feedback.payoffs[feedback.action])


class Jittery(Cautious):
    """Uses its own key."""

    def update(self, state, feedback):
        return state + feedback.payoffs + jax.random.normal(feedback.key, state.shape)
