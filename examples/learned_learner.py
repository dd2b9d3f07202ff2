"""A small network is trained, end to end through `play`, to be a learning rule for a world that keeps changing."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxlearn as jl


class Neural(jl.Learner):
    """Keeps a score for each action, which one network updates from the score and the action's regret."""

    network: eqx.nn.MLP = jl.field(shared=True)

    def init(self, problem):
        return jnp.zeros(problem.actions)

    def strategy(self, state):
        return jax.nn.softmax(5 * state)

    def update(self, state, feedback):
        return jnp.tanh(state + jax.vmap(self.network)(jnp.stack([state, feedback.regrets], axis=1)))


def streams(key, runs):
    """Noisy payoffs for three actions, of which another is the best every 20 rounds."""
    best_key, noise_key = jax.random.split(key)
    best = jax.nn.one_hot(jax.random.randint(best_key, (runs, 5), 0, 3), 3).repeat(20, axis=1)
    return jl.Stream(0.5 * best + 0.5 * jax.random.normal(noise_key, best.shape))


def loss(learner, key, runs=64):
    return -jl.play(streams(key, runs), learner).payoff[0].mean()


def main():
    network = eqx.nn.MLP(2, "scalar", width_size=8, depth=1, activation=jnp.tanh, key=jax.random.key(0))
    contenders = {"Hedge, at its best rate": (jl.Hedge(1.0), None), "the network": (Neural(network), optax.adam(0.02))}
    payoffs = []
    for name, (learner, optimizer) in contenders.items():
        trained = jl.tune(loss, learner, optimizer=optimizer, key=jax.random.key(1)).params
        payoffs.append(-float(loss(trained, jax.random.key(2), runs=4096)))
        print(f"{name:24} earns {payoffs[-1]:.3f} a round on new streams")
    return payoffs


if __name__ == "__main__":
    main()
