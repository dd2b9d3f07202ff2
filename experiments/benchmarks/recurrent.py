"""A GRU as the learning rule, through jaxlearn and by hand."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jaxlearn as jl


class Recurrent(jl.Learner):
    cell: eqx.nn.GRUCell = jl.field(shared=True)
    readout: eqx.nn.Linear = jl.field(shared=True)

    @staticmethod
    def random(actions, hidden):
        first, second = jax.random.split(jax.random.key(0))
        return Recurrent(eqx.nn.GRUCell(actions, hidden, key=first), eqx.nn.Linear(hidden, actions, key=second))

    def init(self, problem):
        return jnp.zeros(self.cell.hidden_size)

    def strategy(self, state):
        return jax.nn.softmax(self.readout(state))

    def update(self, state, feedback):
        return self.cell(feedback.payoffs, state)


def with_jaxlearn(learner, games, rounds):
    return jl.play(games, learner, rounds, progress=False).regret[0].mean()


def by_hand(learner, games, rounds):
    def regret(a, b):
        def step(carry, _):
            row, column, regrets = carry
            p, q = learner.strategy(row), learner.strategy(column)
            payoffs = a @ q
            return (learner.cell(payoffs, row), learner.cell(p @ b, column), regrets + payoffs - p @ payoffs), None

        state = jnp.zeros(learner.cell.hidden_size)
        return jax.lax.scan(step, (state, state, jnp.zeros(len(a))), length=rounds)[0][2].max() / rounds

    return jax.vmap(regret)(*games.payoffs).mean()
