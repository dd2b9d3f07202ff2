"""The batch-last interpreter against `jax.vmap`, plainly and inside a single kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.random import threefry2x32_p
from reference import random_game

import jaxlearn as jl
from jaxlearn.core.graph import Value
from jaxlearn.engine import kernel
from jaxlearn.engine.lanes import Lanes

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="these are the CPU's own loops")
WIDTH = 64


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda primals, tangents: (jnp.round(*primals), *tangents))

# Each takes a vector, a matrix and an index that may be out of range. These must fit in one kernel.
FUSED = {
    "arithmetic": lambda x, m, i: (jax.nn.softmax(x) * i, jnp.clip(m, -0.5, x[None]), x**2, jnp.tanh(x) > 0, 2.0),
    "reductions": lambda x, m, i: (m.sum(0), m.max(1), m.min(), (m > 0).sum(), (m > 0).any(0), x.argmax(), m.argmin(1)),
    "not a number": lambda x, m, i: (jnp.log(m).max(0), jnp.log(m).min(1)),
    "long reductions": lambda x, m, i: (jnp.tile(x, 41).sum(), jnp.tile(m, (1, 23)).max(1), jnp.tile(x > 0, 50).sum()),
    "products": lambda x, m, i: (m @ x, m.T @ m, x @ x, jnp.outer(x, x), jnp.einsum("ij,ik->kij", m, m)),
    "shapes": lambda x, m, i: (m.reshape(2, 6), m.T, m[1:, ::2], jnp.stack([x, -x], 1), jnp.pad(x, 1), x[::-1]),
    "joins": lambda x, m, i: (jnp.concatenate([x, jnp.ones(2)]), *jnp.unstack(m, axis=1), *jnp.split(m, 2), x.cumsum()),
    "reading": lambda x, m, i: (x[i], m[:, i], m[i, i], (m > 0)[i], jnp.take(x, i), lax.dynamic_slice(x, (i,), (2,))),
    "writing": lambda x, m, i: (
        lax.dynamic_update_index_in_dim(m, x, i, 0),
        x.at[i].add(2.0),
        m.at[:, i].set(m[:, 0]),
        m.at[i, 1].set(9.0, mode="clip"),
    ),
    "custom derivatives": lambda x, m, i: (jax.nn.relu(x), straight_through(m), jnp.logaddexp(x, 0)),
    "branches": lambda x, m, i: (
        lax.switch(i, [jnp.sum, jnp.max, jnp.min], x),
        lax.cond(i > 0, lambda: x, lambda: m[0]),
    ),
    "scan": lambda x, m, i: lax.scan(lambda c, row: (c + row * x, c.sum()), jnp.zeros(3), m, reverse=True),
    "while": lambda x, m, i: lax.while_loop(lambda c: c[0] < i, lambda c: (c[0] + 1, c[1] + x.sum()), (0, 1.0)),
    "keys": lambda x, m, i: jax.random.normal(jax.random.split(jax.random.fold_in(jax.random.key(0), i + 9))[1], (3,)),
    "hashes": lambda x, m, i: threefry2x32_p.bind(*(jnp.uint32(7919 * (i + k)) ** 3 for k in (9, 20, 31, 42))),
    "searches": lambda x, m, i: lax.cond(
        i > 4, lambda: lax.while_loop(lambda c: c < 9, lambda c: c + 2 + x[0] ** 2, m[0, 0]), x.sum
    ),
    "barrier": lambda x, m, i: lax.optimization_barrier((x, i, m > 0)),
}
UNFUSED = {
    "slots": lambda x, m, i: lax.dynamic_update_index_in_dim(m, x, i, 0),
    "sorting": lambda x, m, i: (jnp.sort(m, 0), jnp.argsort(x), lax.top_k(x, 2)[0]),
    "linear algebra": lambda x, m, i: jnp.linalg.solve(m.T @ m + jnp.eye(3), x),
    "scatters": lambda x, m, i: (x.at[jnp.array([0, 0, 2])].add(x), x.at[i].mul(2.0), m.cumsum(1), m.prod(0)),
    "long products": lambda x, m, i: jnp.tile(m, (1, 20)) @ jnp.tile(x, 20) / 20,
}


def in_lanes(function, lanes, flags, *arrays):
    one = [array[0] if flag else array for array, flag in zip(arrays, flags, strict=True)]
    values = [Value(jnp.moveaxis(a, 0, -1) if flag else a, flag) for a, flag in zip(arrays, flags, strict=True)]
    return [jnp.moveaxis(out, -1, 0) for out in lanes.arrays(lanes.call(jax.make_jaxpr(function)(*one), values))]


def arguments(flags):
    generator = np.random.default_rng(0)
    arrays = (generator.normal(size=(WIDTH, 3)), generator.normal(size=(WIDTH, 4, 3)), generator.integers(-5, 6, WIDTH))
    return [jnp.asarray(array if flag else array[0]) for array, flag in zip(arrays, flags, strict=True)]


@pytest.mark.parametrize("flags", [(True, True, True), (True, False, False), (False, False, True)], ids=str)
@pytest.mark.parametrize("name", [*FUSED, *UNFUSED])
def test_equals_vmap(name, flags):
    function, arrays, lanes = ((FUSED | UNFUSED)[name], arguments(flags), Lanes(WIDTH, kernel.SUBSTITUTES, False))
    tuned = jax.jit(lambda *arrays: kernel.as_one_kernel(lambda *own: in_lanes(function, lanes, flags, *own), *arrays))
    expected = jax.jit(jax.vmap(function, [0 if flag else None for flag in flags]))(*arrays)
    for ours, theirs in zip(tuned(*arrays), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        tolerance = 1e-5 if ours.dtype == np.float32 else 0
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    if name in FUSED:
        assert "xla_cpu_small_call" in tuned.lower(*arrays).as_text()


@pytest.mark.parametrize("name", ["products", "reading", "writing", "custom derivatives", "branches", "scan"])
def test_derivatives_equal_those_of_vmap(name):
    flags = (True, True, True)
    x, m, i = arguments(flags)

    def gradient(mapped):
        return jax.jit(
            jax.grad(lambda x, m: sum(jnp.sin(1.0 * out).sum() for out in jax.tree.leaves(mapped(x, m, i % 3))), (0, 1))
        )

    ours = gradient(lambda *arrays: in_lanes(FUSED[name], Lanes(WIDTH), flags, *arrays))(x, m)
    for mine, theirs in zip(ours, gradient(jax.vmap(FUSED[name]))(x, m), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("learner", [jl.Hedge(0.1), jl.SmoothFictitiousPlay(0.1, 0.1), jl.RegretMatching()])
def test_the_built_in_rules_compile_to_one_kernel(learner):
    play = jax.jit(lambda games, key: jl.play(games, learner, 100, key=key).regret)
    program = play.lower(random_game((10, 10), 128), jax.random.key(0)).compile().as_text()
    assert any(
        " call(" in line and 'xla_cpu_small_call="true"' in line and "f32[10,10,64]" in program
        for line in program.splitlines()
    )
    assert "ynn" not in program
