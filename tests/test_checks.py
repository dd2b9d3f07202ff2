"""`check_learner` passes sound rules, and catches each fault that it claims to."""

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from reference import Cautious, Jittery, Reinforcer

import jaxlearn as jl


class Unnormalized(Cautious):
    def strategy(self, state):
        return 1.0001 * jax.nn.softmax(state)


class Overflowing(Cautious):
    def strategy(self, state):
        return jnp.exp(state) / jnp.exp(state).sum()


class Branching(Cautious):
    def strategy(self, state):
        return jax.nn.softmax(state) if state[0] > 0 else jnp.ones(3) / 3


class HalfPrecision(Cautious):
    def init(self, problem):
        return jnp.zeros(problem.actions), jnp.float16(0)

    def strategy(self, state):
        return jax.nn.softmax(state[0])

    def update(self, state, feedback):
        return state[0] + feedback.payoffs, state[1]


class Static(Cautious):
    decay: float = eqx.field(static=True, default=0.9)


class Whole(Cautious):
    decay: float = 1


class SharpGradient(Cautious):
    def strategy(self, state):
        return jax.nn.softmax(state / (1 + jnp.linalg.norm(self.rate * state)))


class BatchDependent(Cautious):
    def strategy(self, state):
        @jax.custom_batching.custom_vmap
        def sharpen(x):
            return x

        sharpen.def_vmap(lambda size, mapped, x: (2 * x, True))
        return jax.nn.softmax(sharpen(state))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Cautious, Reinforcer, Jittery])
def test_sound_rules_pass(kind):
    jl.check_learner(kind(0.5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Unnormalized, "stay on the simplex: with payoffs from 0 to 1 it played"),
        (Overflowing, "stay on the simplex: with payoffs from 0 to 1,000 it played .*nan"),
        (Branching, "be traceable"),
        (HalfPrecision, "keep the working precision: it used float16"),
        (Static, "compile once.*decay=0.9"),
        (Whole, "compile once.*decay=1"),
        (BatchDependent, "(give the same results alone and in a batch|work under jit and vmap)"),
        (SharpGradient, "work under grad: its gradient is not finite"),
    ],
)
def test_faults_are_named(kind, message):
    with pytest.raises(AssertionError, match=f"{kind.__name__} must {message}"):
        jl.check_learner(kind(0.5))


def test_it_takes_one_learner():
    with pytest.raises(ValueError, match=r"Hedge.rate has batch shape \(2,\)"):
        jl.check_learner(jl.Hedge([1, 2]))
