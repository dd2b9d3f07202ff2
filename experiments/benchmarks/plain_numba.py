"""The jobs as an expert would write them in numba: float32, `prange`, `fastmath` and constant sizes."""

import functools

import numba
import numpy as np

F = np.float32
inlined = numba.njit(fastmath=True, inline="always", error_model="numpy")


@inlined
def next_uniform(seed):
    """A linear congruential generator: far cheaper than np.random, or than Threefry."""
    seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return seed, F(np.int32(seed >> np.uint64(40))) * F(2.0**-24)


@inlined
def binomial(trials, uniform, chance_of_zero, step):
    """Inversion from tabulated factors, which at these sizes is twice as fast as np.random.binomial."""
    chance, count = chance_of_zero[trials], 0
    while uniform >= chance and count < trials:
        uniform -= chance
        chance *= F(trials - count) * step[count]
        count += 1
    return count


@functools.cache
def _compile(k, sampled, beliefs=False, size=0, bandit=False, internal=False):
    """Plays `softmax(sharpness * scores)`.

    Scores move by `scores = keep * scores + gain * payoffs`, or are the payoffs that beliefs expect. Beliefs
    move the same way, or are the counts in a memory of `size`, which loses each with probability `gain`. A bandit
    explores with `gain`. An internal rule plays the invariant measure of `exp(sharpness * pairwise regrets)`.
    """

    @inlined
    def expect(table, weights, scale, out, player, other):
        for i in range(k):
            out[player, i] = 0
        for j in range(k):
            weight = F(weights[other, j]) * scale
            for i in range(k):
                out[player, i] += table[player, j, i] * weight

    @inlined
    def softmax(scores, sharpness, out, player):
        top = scores[player, 0]
        for i in range(1, k):
            top = max(top, scores[player, i])
        total = F(0)
        for i in range(k):
            out[player, i] = np.exp(sharpness * (scores[player, i] - top))
            total += out[player, i]
        scale = F(1) / total
        for i in range(k):
            out[player, i] *= scale

    @inlined
    def invariant_measure(regrets, sharpness, rates, out, player):
        # Elimination on plain rates: one exp per pair, though unlike logarithms it fails when they underflow.
        for i in range(k):
            for j in range(k):
                if i != j:
                    rates[i, j] = np.exp(sharpness * regrets[player, i, j]) + F(1e-18)
        for last in range(k - 1, 0, -1):
            leaving = F(0)
            for j in range(last):
                leaving += rates[last, j]
            for i in range(last):
                rates[i, last] /= leaving
                for j in range(last):
                    rates[i, j] += rates[i, last] * rates[last, j]
        out[player, 0], total = F(1), F(1)
        for last in range(1, k):
            mass = F(0)
            for i in range(last):
                mass += out[player, i] * rates[i, last]
            out[player, last] = mass
            total += mass
        for i in range(k):
            out[player, i] /= total

    @inlined
    def choose(scores, regrets, rates, sharpness, gain, out, player):
        if internal:
            invariant_measure(regrets, sharpness, rates, out, player)
        else:
            softmax(scores, sharpness, out, player)
        if bandit:
            for i in range(k):
                out[player, i] = (F(1) - gain) * out[player, i] + gain * F(1 / k)

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def play(a, b, sharpness, keep, gain, rounds):
        games = len(a)
        strategy, average = np.empty((games, 2, k), F), np.empty((games, 2, k), F)
        payoff, regret = np.empty((games, 2), F), np.empty((games, 2), F)
        chance_of_zero, step = (keep ** np.arange(size + 1)).astype(F), (gain / keep / np.arange(1, size + 2)).astype(F)
        for game in numba.prange(games):
            # table[player, the other's action, own action], so that inner loops are contiguous.
            table = np.empty((2, k, k), F)
            for i in range(k):
                for j in range(k):
                    table[0, j, i], table[1, i, j] = a[game, i, j], b[game, i, j]
            scores, played, totals = np.zeros((2, k), F), np.zeros((2, k), F), np.zeros((2, k), F)
            p, u, earned = np.empty((2, k), F), np.empty((2, k), F), np.zeros(2, F)
            seed = np.uint64(game + 1) * np.uint64(0x9E3779B97F4A7C15)
            belief, counts = np.full((2, k), 1 / k, F), np.full((2, k), size // k, np.int32)
            regrets, rates, drawn = np.zeros((2, k, k), F), np.zeros((k, k), F), np.zeros(2, np.int32)
            if beliefs:
                expect(table, belief, F(1), scores, 0, 0)
                expect(table, belief, F(1), scores, 1, 1)
            for _ in range(rounds):
                choose(scores, regrets, rates, sharpness, gain, p, 0)
                choose(scores, regrets, rates, sharpness, gain, p, 1)
                for player in range(2):
                    if sampled:
                        seed, uniform = next_uniform(seed)
                        below, action = F(0), 0
                        for j in range(k - 1):
                            below += p[1 - player, j]
                            action += below <= uniform
                        for i in range(k):
                            u[player, i] = table[player, action, i]
                        if bandit:
                            drawn[1 - player] = action
                    else:
                        expect(table, p, F(1), u, player, 1 - player)
                    if size:
                        for j in range(k):
                            if j != action:
                                seed, uniform = next_uniform(seed)
                                lost = binomial(counts[player, j], uniform, chance_of_zero, step)
                                counts[player, j] -= lost
                                counts[player, action] += lost
                        expect(table, counts, F(1 / size), scores, player, player)
                    elif beliefs:
                        for j in range(k):
                            belief[player, j] = keep * belief[player, j] + gain * F(j == action)
                        expect(table, belief, F(1), scores, player, player)
                for player in range(2):
                    mean = F(0)
                    if bandit:
                        scores[player, drawn[player]] += u[player, drawn[player]] / p[player, drawn[player]]
                    for i in range(k):
                        if internal:
                            for j in range(k):
                                regrets[player, i, j] += p[player, i] * (u[player, j] - u[player, i])
                        elif not (beliefs or bandit):
                            scores[player, i] = keep * scores[player, i] + gain * u[player, i]
                        played[player, i] += p[player, i]
                        totals[player, i] += u[player, i]
                        mean += p[player, i] * u[player, i]
                    earned[player] += mean
            for player in range(2):
                choose(scores, regrets, rates, sharpness, gain, strategy[game], player)
                best = totals[player, 0]
                for i in range(k):
                    average[game, player, i] = played[player, i] / rounds
                    best = max(best, totals[player, i])
                payoff[game, player], regret[game, player] = (earned[player] / rounds, (best - earned[player]) / rounds)
        return strategy, average, payoff, regret

    return play


def _by_player(results):
    return tuple((array[:, 0], array[:, 1]) for array in results)


def hedge(a, b, rate, rounds, decay=1.0):
    return _by_player(_compile(a.shape[1], False)(a, b, F(rate), F(decay), F(1), rounds))


def smooth_fictitious_play(a, b, temperature, recency, rounds):
    return _by_player(_compile(a.shape[1], True)(a, b, F(1 / temperature), F(1 - recency), F(recency), rounds))


def fictitious_play(a, b, temperature, recency, rounds, size=0):
    play = _compile(a.shape[1], True, True, size)
    return _by_player(play(a, b, F(1 / temperature), F(1 - recency), F(recency), rounds))


def exp3(a, b, exploration, rounds):
    k = a.shape[1]
    return _by_player(_compile(k, True, bandit=True)(a, b, F(exploration / k), F(1), F(exploration), rounds))


def internal_hedge(a, b, rate, rounds):
    return _by_player(_compile(a.shape[1], False, internal=True)(a, b, F(rate), F(1), F(1), rounds))
