"""The jobs as an expert would write them in JAX: `jit(vmap(scan))`.

Each function returns the strategies, averages, payoffs and regrets of both players, as a default run does.
"""

import functools

import jax
import jax.numpy as jnp


def _play(a, b, rounds, strategy, update, key=None, believe=False):
    def step(carry, uniforms):
        p, q = (strategy(state) for state, *_ in carry)
        if uniforms is None:
            payoffs = a @ q, p @ b
        else:
            i, j = (jnp.sum(jnp.cumsum(s)[:-1] <= u) for s, u in zip((p, q), uniforms, strict=True))
            payoffs = a[:, j], b[i]
        return tuple(
            (update(state, u), played + s, totals + u, earned + s @ u)
            for (state, played, totals, earned), s, u in zip(carry, (p, q), payoffs, strict=True)
        ), None

    start = tuple((jnp.zeros(k), jnp.zeros(k), jnp.zeros(k), 0.0) for k in a.shape)
    if believe:
        start = tuple((first, *rest) for first, (_, *rest) in zip((a.mean(1), b.mean(0)), start, strict=True))
    # Drawing every number beforehand is several times faster than splitting a key each round.
    uniforms = None if key is None else jax.random.uniform(key, (rounds, 2))
    carry, _ = jax.lax.scan(step, start, uniforms, length=rounds)
    results = [
        (strategy(state), played / rounds, earned / rounds, (totals.max() - earned) / rounds)
        for state, played, totals, earned in carry
    ]
    return tuple(zip(*results, strict=True))


@functools.partial(jax.jit, static_argnames=("rounds", "decay"))
def hedge(a, b, rate, rounds, decay=1.0):
    def one(a, b):
        return _play(a, b, rounds, lambda s: jax.nn.softmax(rate * s), lambda s, u: decay * s + u)

    return jax.vmap(one)(a, b)


@functools.partial(jax.jit, static_argnames=("rounds", "believe"))
def smooth_fictitious_play(a, b, temperature, recency, rounds, key, believe=False):
    """With `believe`, scores start at what a uniform belief expects, which makes this play on recursive beliefs."""

    def one(a, b, key):
        return _play(
            a, b, rounds, lambda z: jax.nn.softmax(z / temperature), lambda z, u: z + recency * (u - z), key, believe
        )

    return jax.vmap(one)(a, b, jax.random.split(key, len(a)))
