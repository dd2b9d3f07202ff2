"""The jobs as an expert would write them in JAX: `jit(vmap(scan))`.

Each function returns the strategies, averages, payoffs and regrets of both players, as a default run does.
"""

import functools

import diffrax
import jax
import jax.numpy as jnp


def _play(a, b, rounds, strategy, update, key=None, states=None):
    """`update` takes a state, the payoffs, the strategy and the action drawn."""

    def step(carry, uniforms):
        p, q = (strategy(state) for state, *_ in carry)
        if uniforms is None:
            i, j, payoffs = None, None, (a @ q, p @ b)
        else:
            i, j = (jnp.sum(jnp.cumsum(s)[:-1] <= u) for s, u in zip((p, q), uniforms, strict=True))
            payoffs = a[:, j], b[i]
        return tuple(
            (update(state, u, s, action), played + s, totals + u, earned + s @ u)
            for (state, played, totals, earned), s, u, action in zip(carry, (p, q), payoffs, (i, j), strict=True)
        ), None

    states = states or [jnp.zeros(k) for k in a.shape]
    start = tuple((state, jnp.zeros(k), jnp.zeros(k), 0.0) for state, k in zip(states, a.shape, strict=True))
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
        return _play(a, b, rounds, lambda s: jax.nn.softmax(rate * s), lambda s, u, *_: decay * s + u)

    return jax.vmap(one)(a, b)


@functools.partial(jax.jit, static_argnames=("rounds", "believe"))
def smooth_fictitious_play(a, b, temperature, recency, rounds, key, believe=False):
    """With `believe`, scores start at what a uniform belief expects, which makes this play on recursive beliefs."""

    def one(a, b, key):
        return _play(
            a,
            b,
            rounds,
            lambda z: jax.nn.softmax(z / temperature),
            lambda z, u, *_: z + recency * (u - z),
            key,
            believe and [a.mean(1), b.mean(0)],
        )

    return jax.vmap(one)(a, b, jax.random.split(key, len(a)))


@functools.partial(jax.jit, static_argnames="rounds")
def exp3(a, b, exploration, rounds, key):
    k = a.shape[1]

    def strategy(scores):
        return (1 - exploration) * jax.nn.softmax(exploration / k * scores) + exploration / k

    def update(scores, u, p, action):
        return scores + jnp.where(jnp.arange(k) == action, u / p, 0)

    return jax.vmap(lambda a, b, key: _play(a, b, rounds, strategy, update, key))(a, b, jax.random.split(key, len(a)))


@functools.partial(jax.jit, static_argnames="rounds")
def internal_hedge(a, b, rate, rounds):
    """For three actions, by the Markov chain tree theorem, which is much faster than a linear solve."""

    def strategy(regrets):
        r = jnp.exp(rate * regrets) + 1e-18
        trees = jnp.stack(
            [r[j, i] * (r[k, i] + r[k, j]) + r[j, k] * r[k, i] for i, j, k in [(0, 1, 2), (1, 2, 0), (2, 0, 1)]]
        )
        return trees / trees.sum()

    def update(regrets, u, p, _):
        return regrets + p[:, None] * (u - u[:, None])

    return jax.vmap(lambda a, b: _play(a, b, rounds, strategy, update, states=[jnp.zeros((3, 3))] * 2))(a, b)


@jax.jit
def replicator(a, b, duration, tolerance):
    """A plain `vmap` of `diffeqsolve`, on the scores and the integrals that a run reports."""

    def one(a, b):
        def field(t, state, _):
            p, q = jax.nn.softmax(state[0])
            strategies, payoffs = jnp.stack([p, q]), jnp.stack([a @ q, p @ b])
            earned = (strategies * payoffs).sum(1)
            return payoffs - earned[:, None], strategies, earned

        controller = diffrax.PIDController(rtol=tolerance, atol=tolerance)
        start = jnp.zeros((2, len(a))), jnp.zeros((2, len(a))), jnp.zeros(2)
        solved = diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Tsit5(), 0, duration, None, start, stepsize_controller=controller
        )
        regrets, played, earned = (array[0] for array in solved.ys)
        return tuple(
            map(tuple, (jax.nn.softmax(regrets), played / duration, earned / duration, regrets.max(1) / duration))
        )

    return jax.vmap(one)(a, b)
