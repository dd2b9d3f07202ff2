"""Races `jl.play` against plain JAX at sizes, and through doors, that nothing was tuned to.

python experiments/benchmarks/survey.py [a pattern for the rows' names]
"""

import functools
import math
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from timing import seconds, take_turns

import jaxlearn as jl

RATE = 0.01
SIZES = [
    *((runs, (size, size)) for size in (4, 7, 23) for runs in (1, 7, 3001)),
    *((runs, (300, 300)) for runs in (1, 7, 70)),
    (1, (2, 2)),
    (1, (1000, 1000)),
    (1_000_000, (4, 4)),
    *(
        (runs, actions)
        for actions in ((2, 100), (5, 13), (4, 3, 5), (3, 3, 3, 3, 3), (23, 23, 23))
        for runs in (1, 301)
    ),
]


@functools.partial(jax.jit, static_argnums=(2, 3))
def plain_hedge(payoffs, rate, rounds, record):
    """Hedge for one game of any number of players, or for one stream, as a user would write it."""
    streamed = not isinstance(payoffs, tuple)

    def against(table, player, strategies):
        for other in reversed(range(len(strategies))):
            table = table if other == player else jnp.tensordot(table, strategies[other], (other, 0))
        return table

    def report(carry, count):
        return tuple(
            zip(
                *((jax.nn.softmax(rate * s), p / count, e / count, (s.max() - e) / count) for s, p, e in carry),
                strict=True,
            )
        )

    def step(carry, now):
        strategies = [jax.nn.softmax(rate * scores) for scores, _, _ in carry]
        vectors = [now[1]] if streamed else [against(own, i, strategies) for i, own in enumerate(payoffs)]
        carry = [
            (s + u, played + p, e + p @ u) for (s, played, e), p, u in zip(carry, strategies, vectors, strict=True)
        ]
        return carry, report(carry, now[0]) if record else None

    first = [(jnp.zeros(size), jnp.zeros(size), 0.0) for size in (payoffs.shape[1:] if streamed else payoffs[0].shape)]
    carry, history = jax.lax.scan(
        step, first, (jnp.arange(1, rounds + 1) if record else None, payoffs if streamed else None), rounds
    )
    return history if record else report(carry, rounds)


def with_jaxlearn(environment, rate, rounds, record=False):
    run = jl.play(environment, jl.Hedge(rate), rounds, record=1 if record else None, progress=False)
    kept = run.history or run
    return kept.strategy, kept.average, kept.payoff, kept.regret


def race(name, environment, rounds, rate=RATE, record=False, door=lambda call: call):
    ours = functools.partial(with_jaxlearn, rounds=rounds, record=record)

    def plain(environment, rate):
        return plain_hedge(environment.payoffs, rate, rounds, record)

    rank = 2 if isinstance(environment, jl.Stream) else len(environment.actions)
    batch = np.shape(rate) or jax.tree.leaves(environment)[0].shape[:-rank]
    plain = jax.jit(jax.vmap(plain, (None, 0) if np.ndim(rate) else (0, None)) if batch else plain)
    calls = {"ours": door(ours), "plain": plain}
    first = [seconds(call, environment, rate) for call in calls.values()]
    # Long runs drift apart by rounding, but both must have small and similar regrets.
    mine, theirs = (np.asarray(call(environment, rate)[3][0]) for call in calls.values())
    assert np.median(abs(mine - theirs)) < 2e-3, f"{name} disagrees"
    mine, theirs = (math.prod(batch) * rounds / own / 1e6 for own in take_turns(calls, environment, rate).values())
    print(
        f"| {name} | {rounds:,} | {mine:.3g} | {theirs:.3g} | {mine / theirs:.1f}× | {first[0]:.1f} / {first[1]:.1f} |",
        flush=True,
    )


def rounds_for(runs, actions):
    """About a tenth of a second's worth."""
    return int(np.clip(3e8 / (runs * (math.prod(actions) * len(actions) / 4 + 30) + 200), 20, 1e6))


def races():
    def games(runs, actions):
        return jl.games.random(jax.random.key(0), actions, runs if runs > 1 else ())

    def streams(runs, rounds, actions):
        return jl.Stream(jax.random.uniform(jax.random.key(0), (runs, rounds, actions)[runs == 1 :]))

    for runs, actions in SIZES:
        yield (
            f"{runs:,} of {'×'.join(map(str, actions))}",
            functools.partial(games, runs, actions),
            rounds_for(runs, actions),
            {},
        )
    for runs, size in ((7, 300), (301, 300), (3001, 23)):
        options = {"rate": np.linspace(0, RATE, runs, dtype=np.float32)}
        yield (
            f"{runs:,} rates on one {size}×{size}",
            functools.partial(games, 1, (size, size)),
            4 * rounds_for(runs, (size, size)),
            options,
        )
    for runs, rounds in ((1, 500_000), (7, 100_000), (3001, 500)):
        yield f"{runs:,} streams of 7", functools.partial(streams, runs, rounds, 7), rounds, {}
        yield (
            f"{runs:,} of 7×7, recording every round",
            functools.partial(games, runs, (7, 7)),
            rounds // 2,
            {"record": True},
        )
    for runs, size in ((1, 7), (7, 7), (3001, 7), (7, 300)):
        make, rounds = functools.partial(games, runs, (size, size)), rounds_for(runs, (size, size))
        yield f"{runs:,} of {size}×{size}, inside jit", make, rounds, {"door": jax.jit}
    yield (
        "3,001 of 7×7, inside jit and vmap",
        functools.partial(games, 3001, (7, 7)),
        400,
        {"door": lambda call: jax.jit(jax.vmap(call, (0, None)))},
    )
    yield "1 of 4×4, a short call", functools.partial(games, 1, (4, 4)), 1000, {}


def main(wanted=""):
    print(f"jax {jax.__version__}, in {jnp.zeros(()).dtype}. Speeds are in millions of rounds a second.\n")
    print("| Hedge | Rounds | jaxlearn | JAX | Ratio | First calls, s |\n|---|--:|--:|--:|--:|--:|")
    for name, make, rounds, options in races():
        if re.search(wanted, name):
            race(name, make(), rounds, **options)


if __name__ == "__main__":
    main(*sys.argv[1:])
